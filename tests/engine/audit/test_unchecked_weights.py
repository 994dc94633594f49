"""An audit exits 0 only for weights that it checked."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from model_signing import hashing, signing

from engine.audit.weights import kinds
from tests.builders import write_manifest
from tests.engine.audit.downloads import (
    COMMIT,
    WEIGHTS,
    audit,
    cut,
    failures,
    first_sentence,
    hub_cache,
    key_pair,
    ollama_store,
    said,
    sealed,
    sha256,
    small_gguf,
)
from tests.support import flip_byte

PIN = "--expect-sha256"
ONNX = b"\x08\x08\x12\x04test\x3a\x80\x01" + bytes(range(128)) + b"\x42\x02\x10\x11"  # version, producer, graph, opset


def test_the_digest_of_one_shard_does_not_verify_a_corrupt_other(cli, sharded):
    first, second, _ = sorted(sharded.glob("model-*"))
    flip_byte(second, -5)
    output = audit(cli, sharded, PIN, sha256(first), verdict="unverified")
    assert (output["incomplete"], output["findings"][0]["subject"]) == (True, second.name)
    assert f"Unverified: No digest vouches for {second.name}" in first_sentence(cli, sharded, PIN, sha256(first))


def test_the_digest_of_one_part_does_not_verify_a_split_gguf_file(cli, tmp_path):
    (folder := tmp_path / "split").mkdir()
    small_gguf(folder / "a.gguf", split_max_tensors=1)
    first = min(folder.iterdir())
    audit(cli, first, PIN, sha256(first), verdict="unverified")
    audit(cli, sealed(cli, folder) / first.name, verdict="verified")


def test_a_list_that_lost_its_last_line_does_not_verify(cli, tmp_path):
    (folder := tmp_path / "quants").mkdir()
    for name in ("q4.gguf", "q8.gguf"):
        small_gguf(folder / name)
    sums = sealed(cli, folder) / "SHA256SUMS"
    sums.write_text(sums.read_text().splitlines()[0])
    audit(cli, folder, verdict="unverified")
    assert "SHA256SUMS does not list q8.gguf" in first_sentence(cli, folder)


@pytest.mark.parametrize(
    "name",
    [
        "more.safetensors",
        "q8.gguf",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "onnx/model.onnx.data",
        "onnx/model.onnx_data_1",
        "deep/er/last.ckpt",
        "variables/variables.data-00000-of-00001",
        "head.npy",
        "no suffix",
    ],
)
def test_weights_added_after_sealing_are_named_in_any_format(cli, model, tiny_gguf, name):
    added = sealed(cli, model) / name
    added.parent.mkdir(parents=True, exist_ok=True)
    source = {".safetensors": model / WEIGHTS, ".gguf": tiny_gguf, "": tiny_gguf}.get(added.suffix)
    added.write_bytes(source.read_bytes() if source else ONNX)
    for path in (model, model / "SHA256SUMS"):
        assert audit(cli, path, verdict="unverified")["findings"][0]["subject"] == name
    assert f"SHA256SUMS does not list {name}, which may have been added afterwards" in first_sentence(cli, model)


def test_a_large_binary_file_of_no_known_kind_may_be_weights(cli, model, monkeypatch):
    monkeypatch.setattr(kinds, "_LARGE_BYTES", 1000)
    (sealed(cli, model) / "train.log").write_text("step 1\n" * 1000)
    (model / "icon.png").write_bytes(bytes(999))
    audit(cli, model, verdict="verified")
    (model / "onnx__MatMul_7").write_bytes(np.ones(1000, np.float32).tobytes())
    audit(cli, model, verdict="unverified")


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json", "modeling_own.py"])
def test_a_file_that_changes_a_model_is_not_verified_when_added_after_sealing(cli, model, name):
    (model / name).unlink(missing_ok=True)
    (sealed(cli, model) / name).write_text("{}")
    audit(cli, model, verdict="unverified")
    assert f"does not list {name}" in first_sentence(cli, model)


def test_a_publishers_list_of_the_weights_alone_verifies(cli, sharded):
    names = ["config.json", *(path.name for path in sharded.glob("model-*"))]
    (sharded / "SHA256SUMS").write_text("".join(f"{sha256(sharded / name)}  {name}\n" for name in names))
    assert audit(cli, sharded, verdict="verified")["incomplete"] is False


def test_a_list_among_other_downloads_speaks_only_of_its_own_files(cli, tiny_gguf, tmp_path):
    (sums := tmp_path / "SHA256SUMS").write_text(f"{sha256(tiny_gguf)}  tiny.gguf\n")
    small_gguf(tmp_path / "unrelated.gguf")
    for path in (sums, tiny_gguf):
        audit(cli, path, verdict="verified")


def test_added_weights_cannot_bring_their_own_digest_past_a_list_kept_elsewhere(cli, model):
    cli.json("seal", model, "--out", "kept")
    added = small_gguf(model / "q8.gguf")
    (model / "q8.gguf.sha256").write_text(sha256(added))
    audit(cli, model, "--against", "kept", verdict="unverified")
    assert "kept does not list q8.gguf" in first_sentence(cli, model, "--against", "kept")


def test_weights_put_into_a_cache_a_download_or_an_ollama_store_are_not_verified(cli, model, tiny_gguf, tmp_path):
    snapshot = hub_cache(tmp_path / "hub", model, with_tree=True)
    ollama_store(store := tmp_path / "store", tiny_gguf)
    (records := model / ".cache/huggingface/download").mkdir(parents=True)
    (records / f"{WEIGHTS}.metadata").write_text(f"{COMMIT}\n{sha256(model / WEIGHTS)}\n0\n")
    for folder in (snapshot, store, model):
        audit(cli, folder, verdict="verified")
        shutil.copy(tiny_gguf, folder)
        audit(cli, folder, verdict="unverified")
        assert "No digest vouches for tiny.gguf" in first_sentence(cli, folder)


@pytest.mark.parametrize(
    ("name", "target", "verdict"),
    [
        ("q8.gguf", "../tiny.gguf", "unverified"),
        ("more", "../elsewhere", "unverified"),
        ("NOTES.md", "../notes.md", "verified"),
        ("latest", "inner", "verified"),
    ],
)
def test_a_link_that_was_not_followed_counts_if_it_may_lead_to_weights(cli, model, tiny_gguf, name, target, verdict):
    for folder in (model / "inner", model.with_name("elsewhere")):
        folder.mkdir()
        shutil.copy(tiny_gguf, folder)
    model.with_name("notes.md").write_text("mine")
    (sealed(cli, model) / name).symlink_to(target)
    assert audit(cli, model, verdict=verdict)["incomplete"] is True


def test_a_key_does_not_pass_weights_that_its_signature_ignores(cli, model, tmp_path):
    private, public = key_pair(tmp_path / "signer")
    ignoring = hashing.Config().set_ignored_paths(paths=[model / "model.sig", model / WEIGHTS])
    signer = signing.Config().use_elliptic_key_signer(private_key=private).set_hashing_config(ignoring)
    signer.sign(sealed(cli, model), model / "model.sig")
    assert "your key does not vouch" in failures(cli, model, "--key", public)[WEIGHTS]


@pytest.mark.parametrize("name", ["model.onnx", "model.keras", "weights.npz"])
def test_weights_that_were_damaged_before_sealing_fail_in_other_formats_too(cli, tmp_path, name):
    (folder := tmp_path / "other").mkdir()
    if (path := folder / name).suffix == ".onnx":
        path.write_bytes(ONNX)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("values", bytes(range(256)))
    output = audit(cli, sealed(cli, folder), "--scan", verdict="verified")
    assert "not scanned" in said(output, "not_checked")[name]
    cut(path, 40)
    assert "truncated" in failures(cli, sealed(cli, folder))[name]
    path.write_text("Entry not found")
    assert "server's refusal" in failures(cli, sealed(cli, folder))[name]


def test_weights_among_another_kind_of_artifact_need_a_digest_too(cli, evidence, tiny_gguf):
    shutil.copy(tiny_gguf, evidence)
    assert audit(cli, evidence, verdict="unverified")["kind"] == "hf2q"
    assert "No digest vouches for tiny.gguf" in first_sentence(cli, evidence)
    audit(cli, sealed(cli, evidence), verdict="verified")


def test_a_reader_is_not_verified_with_another_model_than_its_base(cli, artifact, other_model, tmp_path):
    audit(cli, artifact, "--model", other_model, "--report", "report.md", "--out", "run", verdict="unverified")
    cause = "is not the base model that the reader records"
    assert f"Unverified: {other_model.name} {cause}" in first_sentence(cli, artifact, "--model", other_model)
    assert cause in (tmp_path / "report.md").read_text(encoding="utf-8")
    assert cli.json("show", "run", status=3)["verdict"] == "unverified"


def test_a_readers_base_is_known_though_it_was_sealed_or_given_a_readme(cli, artifact, model):
    (sealed(cli, model) / "README.md").write_text("mine")
    (model / ".DS_Store").touch()
    assert audit(cli, artifact, "--model", model, verdict="verified")["warnings"] == []
    (model / "adapter_config.json").write_text(json.dumps({"r": 8}))
    audit(cli, artifact, "--model", model, verdict="unverified")
    (model / "adapter_config.json").unlink()
    flip_byte(model / WEIGHTS, -1)
    audit(cli, artifact, "--model", model, verdict="unverified")


def test_a_reader_whose_hash_is_of_another_definition_cannot_vouch_for_a_model(cli, artifact, tiny_model):
    write_manifest(artifact, base_model_load_set_sha256="0" * 64)
    audit(cli, artifact, verdict="verified")
    audit(cli, artifact, "--model", tiny_model, verdict="unverified")


@pytest.mark.parametrize("place", ["inside", "outside", "cache"])
def test_a_seal_names_the_files_that_an_older_digest_shows_to_have_changed(cli, model, tmp_path, place):
    folder = hub_cache(tmp_path / "hub", model) if place == "cache" else model
    sealing = ("seal", folder, "--out", (model if place == "inside" else tmp_path) / "SHA256SUMS", "--force")
    assert cli.json(*sealing)["warnings"] == cli.json(*sealing)["warnings"] == []
    flip_byte(folder / WEIGHTS, -1)
    older = "the Hugging Face cache" if place == "cache" else "SHA256SUMS"
    assert f"Sealed: {WEIGHTS} no longer matches {older}." in cli(*sealing).out
