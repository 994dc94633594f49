import os
import shutil
import subprocess
import sys

import huggingface_hub.constants
import pytest
from huggingface_hub.file_download import repo_folder_name

from engine.models.hub_cache import snapshot_of
from engine.models.hub_names import HubName
from tests.builders import file_hashes
from tests.engine.audit.downloads import (
    COMMIT,
    WEIGHTS,
    audit,
    cut,
    failures,
    hub_cache,
    key_pair,
    ollama_store,
    pointer,
    said,
    sha256,
    sign,
)
from tests.support import E5, SMOLLM2, flip_byte

SHARD = "model-00002-of-00003.safetensors"


@pytest.mark.parametrize(("with_links", "with_tree"), [(True, False), (True, True), (False, True)])
def test_a_cache_verifies_from_any_level_and_names_a_flipped_file(cli, model, tmp_path, with_links, with_tree):
    snapshot = hub_cache(tmp_path / "hub", model, with_links=with_links, with_tree=with_tree)
    levels = [snapshot / WEIGHTS, snapshot, snapshot.parents[1], tmp_path / "hub"]
    for path in levels:
        output = audit(cli, path, verdict="verified")
        assert (output["warnings"], output["evidence"]) == ([], ["the Hugging Face cache"])
        assert len(output["tensors"]) == 21
    flip_byte(snapshot / WEIGHTS, -1)
    for path in levels:
        assert [name.rpartition("/")[2] for name in failures(cli, path)] == [WEIGHTS]


def test_a_small_file_is_held_against_its_git_blob_id(cli, model, tmp_path):
    snapshot = hub_cache(tmp_path / "hub", model)
    assert "weaker evidence" in said(audit(cli, snapshot, verdict="verified"), "ok")["chat_template.jinja"]
    flip_byte(snapshot / "chat_template.jinja", 0)
    assert list(failures(cli, snapshot)) == ["chat_template.jinja"]


def test_a_cache_without_links_or_a_listing_has_nothing_to_check_against(cli, model, tmp_path):
    audit(cli, hub_cache(tmp_path / "hub", model, with_links=False), verdict="unverified")


def test_only_the_first_link_names_the_digest(cli, model, tmp_path):
    snapshot = hub_cache(tmp_path / "hub", model)
    blob, shared_blob = (snapshot / WEIGHTS).resolve(), tmp_path / "hub/blobs/ab" / ("ab" * 32)
    shared_blob.parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(shared_blob))
    for path in (snapshot, snapshot.parents[1], tmp_path / "hub"):
        output = audit(cli, path, verdict="verified")
        assert (list(said(output, "not_checked")), output["warnings"]) == (["tiny", "safety"], [])


def test_what_a_cache_lacks_is_named_with_its_cause(cli, model, sharded, tmp_path):
    snapshot = hub_cache(tmp_path / "hub", sharded, with_tree=True)
    assert "1 more file" in said(audit(cli, snapshot, verdict="verified"), "not_checked")["tiny"]
    blob = (snapshot / SHARD).resolve()
    blob.rename(blob.with_suffix(".incomplete"))
    assert "pruned" in failures(cli, snapshot)[SHARD]
    (snapshot / SHARD).unlink()
    assert "its download was interrupted" in failures(cli, snapshot)[SHARD]
    snapshot = hub_cache(tmp_path / "other", model)
    (snapshot / WEIGHTS).unlink()
    assert "no weights" in failures(cli, snapshot)[WEIGHTS]
    assert list(failures(cli, snapshot.parents[1])) == [f"snapshots/{COMMIT}/{WEIGHTS}"]


@pytest.mark.parametrize("with_tree", [False, True])
def test_a_deleted_link_is_seen_by_the_blob_that_it_leaves(cli, model, tmp_path, with_tree):
    snapshot = hub_cache(tmp_path / "hub", model, with_tree=with_tree)
    blob = (snapshot / "tokenizer.json").resolve()
    (snapshot / "tokenizer.json").unlink()
    for path in (snapshot, snapshot.parents[1]):
        warned = said(audit(cli, path, verdict="unverified"), "warning")
        assert "blob" in warned["tokenizer.json" if with_tree else f"blobs/{blob.name}"]
        assert ("Whether any other file is missing is not known" in cli("audit", path).out) != with_tree


def test_a_name_that_is_not_downloaded_is_said_to_be_neither(cli):
    assert "nor a downloaded model, and an audit or a diff downloads nothing" in cli.refusal(
        "audit", "someone/not-here"
    )


@pytest.mark.parametrize("name", ["someone/tiny", "https://huggingface.co/someone/tiny", "tiny"])
def test_a_repository_of_only_gguf_files_is_found_by_name(cli, tiny_gguf, tmp_path, monkeypatch, name):
    (folder := tmp_path / "quants").mkdir()
    tiny_gguf.rename(folder / "q8.gguf")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = hub_cache(tmp_path / "hub", folder).parents[1]
    repo_id = name.removeprefix("https://huggingface.co/")
    repository = repository.rename(repository.with_name(repo_folder_name(repo_id=repo_id, repo_type="model")))
    assert list(said(audit(cli, name, verdict="verified"), "ok")) == ["q8.gguf"]
    assert cli.json("diff", name, folder)["same"]["tensors"] == 21
    shutil.copytree(repository / "snapshots" / COMMIT, repository / "snapshots" / ("d" * 40), symlinks=True)
    assert "1 other snapshot" in said(audit(cli, name, verdict="verified"), "not_checked")["tiny"]
    (repository / "refs/main").unlink()
    assert len(said(audit(cli, name, verdict="verified"), "ok")) == 2
    assert "Give a snapshot's folder" in cli.refusal("diff", name, folder)


def test_a_person_reads_a_models_name_where_a_script_gets_the_snapshots_path(cli, model, tmp_path):
    snapshot = hub_cache(hub := tmp_path / "hub", model)
    flip_byte(snapshot / WEIGHTS, -1)
    assert list(failures(cli, hub)) == [f"models--someone--tiny/snapshots/{COMMIT}/{WEIGHTS}"]
    assert f"Failed: tiny/{WEIGHTS}: Its SHA-256" in cli("audit", hub).out
    assert f"Failed: {WEIGHTS}: Its SHA-256" in cli("audit", snapshot.parents[1]).out
    shutil.copytree(snapshot, snapshot.with_name("d" * 40), symlinks=True)
    assert f"failed  someone/tiny@ddddddd/{WEIGHTS}" in cli("audit", hub).out


def test_what_the_real_client_downloads_to_a_folder_verifies(cli, hub, tiny_model, tmp_path):
    fetch = "hub.hf_hub_download('someone/tiny', name, local_dir='got')"
    code = f"import sys, huggingface_hub as hub\nfor name in sys.argv[1:]: {fetch}"
    subprocess.run([sys.executable, "-c", code, *file_hashes(tiny_model)], check=True, capture_output=True)
    folder, before = tmp_path / "got", len(hub)
    assert said(audit(cli, folder, verdict="verified"), "ok").keys() == file_hashes(tiny_model).keys()
    flip_byte(folder / WEIGHTS, -1)  # after which the client would ignore its own record
    (folder / "tokenizer.json").unlink()
    (folder / ".cache/huggingface/download/config.json.metadata").write_text("?")
    untouched = file_hashes(folder)
    output = audit(cli, folder, verdict="failed")
    assert said(output, "failed").keys() == {WEIGHTS, "tokenizer.json"}
    assert "metadata is damaged" in said(output, "warning")["config.json"]
    assert list(failures(cli, folder / WEIGHTS)) == [WEIGHTS]
    assert (file_hashes(folder), len(hub)) == (untouched, before)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.hub(name, purpose))
        for name, purpose in ((SMOLLM2, "language model"), (E5, "encoder"))
    ],
)
def test_a_real_download_verifies_by_name_and_a_damaged_copy_fails(cli, tmp_path, name):
    output = audit(cli, name, verdict="verified")
    assert output["warnings"] == []
    assert "agrees with the tensors" in said(output, "ok")["config.json"]
    snapshot = snapshot_of(HubName(name))
    copy = shutil.copytree(snapshot.parents[1], tmp_path / "copy", symlinks=True) / "snapshots" / snapshot.name
    weights = copy / WEIGHTS
    if not (weights.is_file() and weights.resolve().is_relative_to(tmp_path)):
        pytest.skip("this cache keeps its blobs outside the repository's folder")
    flip_byte(weights, 50_000_000)
    assert list(failures(cli, copy)) == [WEIGHTS]


def test_a_pointer_in_place_of_weights_says_to_pull(cli, model):
    (model / WEIGHTS).write_bytes(pointer(model / WEIGHTS))
    for path in (model, model / WEIGHTS):
        assert "git lfs pull" in failures(cli, path)[WEIGHTS]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_clone_is_held_against_its_commit_and_committed_pointers(cli, model, is_packed):
    def git(*words):
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words], cwd=model, env=environment, check=True, capture_output=True)

    weights, config = (model / WEIGHTS).read_bytes(), model / "config.json"
    (model / WEIGHTS).write_bytes(pointer(model / WEIGHTS))
    for command in ("init", "add .", "commit -m model", *["gc"] * is_packed):
        git(*command.split())
    assert list(failures(cli, model)) == [WEIGHTS]
    (model / WEIGHTS).write_bytes(weights)
    config.write_bytes(config.read_bytes().replace(b"\n", b"\r\n"))
    output = audit(cli, model, verdict="verified")
    assert "SHA-256 matches the Git commit" in said(output, "ok")[WEIGHTS]
    assert "line endings" in said(output, "warning")["config.json"]
    flip_byte(model / WEIGHTS, -1)
    assert list(failures(cli, model)) == [WEIGHTS]
    for path in (path for path in (model / ".git/objects").rglob("*") if path.is_file()):
        path.chmod(0o600)
        cut(path, path.stat().st_size // 2)
    assert ".git" in said(audit(cli, model, verdict="unverified"), "warning")


def test_an_ollama_store_verifies_whole_by_model_and_by_blob(cli, tiny_gguf, tmp_path):
    manifest = ollama_store(store := tmp_path / ".ollama/models", tiny_gguf)
    blob = store / f"blobs/sha256-{sha256(tiny_gguf)}"
    (store / f"blobs/sha256-{'0' * 64}-partial").write_bytes(b"GGUF")
    for path in (store.parent, store, store / "blobs", manifest, manifest.parent, blob):
        assert len(audit(cli, path, verdict="verified")["tensors"]) == 21
    assert "did not end" in audit(cli, store, verdict="verified")["warnings"][0]
    flip_byte(blob, -1)
    assert list(failures(cli, blob)) == [blob.name]
    assert "pull tiny:latest again" in failures(cli, manifest)[f"blobs/{blob.name}"]
    blob.unlink()
    assert "missing" in failures(cli, store)[f"blobs/{blob.name}"]


def test_every_kind_of_evidence_is_checked_in_one_reading(cli, sharded, tmp_path, monkeypatch):
    from engine.audit import verification

    private, public = key_pair(tmp_path / "signer")
    cli.json("seal", sharded, "--out", sharded / "SHA256SUMS")
    sign(sharded, private)
    snapshot, streamed, stream = hub_cache(tmp_path / "hub", sharded), [], verification.stream
    monkeypatch.setattr(verification, "stream", lambda path, *rest: (streamed.append(path), stream(path, *rest)))
    output = audit(cli, snapshot, "--key", public, "--scan", verdict="verified")
    assert sorted(output["evidence"]) == ["SHA256SUMS", "model.sig", "the Hugging Face cache"]
    assert said(output, "ok")[SHARD].count("matches") == 3
    assert sorted(streamed) == sorted(path.resolve() for path in snapshot.iterdir())
