import hashlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.builders import file_hashes, write_manifest
from tests.engine.audit.downloads import failures
from tests.support import GOLDEN, flip_byte, read_json, shared


@pytest.fixture
def prior(cli, tmp_path):
    cli.json("prior", "fit", GOLDEN / "records.jsonl", "--out", "prior")
    return tmp_path / "prior"


@pytest.fixture(params=["artifact", "prior"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_a_sound_folder_verifies_and_is_left_untouched(cli, folder):
    before = file_hashes(folder)
    output = cli.json("audit", folder)
    assert output["verdict"] == "verified"
    assert "not_checked" in {finding["status"] for finding in output["findings"]}
    assert file_hashes(folder) == before


def test_each_changed_or_missing_file_is_named(cli, folder):
    for name in file_hashes(folder):
        original = (folder / name).read_bytes()
        flip_byte(folder / name, 0)
        assert name in failures(cli, folder)
        (folder / name).unlink()
        assert "missing" in failures(cli, folder)[name]
        (folder / name).write_bytes(original)


@pytest.mark.parametrize("name", [".hidden", "deep/er/artifact-manifest.json"])
def test_an_extra_file_is_named(cli, folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).touch()
    assert "not listed" in failures(cli, folder)[name]


def test_every_byte_of_a_priors_manifest_is_covered(cli, prior):
    path = prior / "prior-manifest.json"
    for offset in range(0, len(path.read_bytes()), 7):
        flip_byte(path, offset)
        assert path.name in failures(cli, prior)
        flip_byte(path, offset)


@pytest.mark.parametrize("name", ["checkpoint.pt", "tokenizer"])
def test_links_are_not_followed_even_to_the_right_bytes(cli, artifact, tmp_path, name):
    (artifact / name).symlink_to((artifact / name).rename(tmp_path / "outside"))
    assert name in failures(cli, artifact)


def test_a_listed_path_that_leaves_the_folder_is_not_read(cli, artifact, tmp_path):
    (tmp_path / "outside").write_bytes(b"x")
    listed = read_json(artifact / "artifact-manifest.json")["artifact_files"]
    write_manifest(artifact, artifact_files=listed | {"../outside": hashlib.sha256(b"x").hexdigest()})
    assert "leaves the folder" in failures(cli, artifact)["../outside"]


@pytest.mark.parametrize(
    "changes",
    [
        {"generated_anchor_is_evidence": 0},
        {"num_documents": True},
        {"num_documents": 1},
        {"rformer_heads": 3},
        {"feature_names": ["rerank", "precedent", "neighbor"]},
        {"modeling_source_sha256": "0" * 64},
    ],
    ids=str,
)
def test_a_manifest_that_breaks_a_rule_names_the_field(cli, artifact, changes):
    write_manifest(artifact, **changes)
    assert next(iter(changes)) in str(failures(cli, artifact))


def test_another_writers_closure_hash_is_not_confirmed_rather_than_failed(cli, artifact):
    write_manifest(artifact, artifact_closure_sha256="0" * 64)
    assert "not confirmed" in cli.json("audit", artifact)["warnings"][0]


def test_a_pin_finds_an_edited_manifest(cli, artifact):
    manifest = artifact / "artifact-manifest.json"
    pin = hashlib.sha256(manifest.read_bytes()).hexdigest()
    cli.json("audit", manifest, "--expect-sha256", pin)
    write_manifest(artifact, max_document_chars=5)
    assert manifest.name in failures(cli, artifact, "--expect-sha256", pin)


def test_any_file_can_be_checked_against_a_hash(cli, tmp_path):
    (tmp_path / "a").write_bytes(b"abc")
    assert cli.json("audit", "a", "--expect-sha256", hashlib.sha256(b"abc").hexdigest())["verdict"] == "verified"
    assert failures(cli, "a", "--expect-sha256", "0" * 64)
    assert "64 hexadecimal" in cli.refusal("audit", "a", "--expect-sha256", "abc")


@pytest.mark.parametrize(
    ("name", "kind"), [("predictor.json", "prior"), ("records.jsonl", "journal"), ("codebook.json", "codebook")]
)
def test_a_well_formed_file_with_no_digest_is_unverified_and_a_cut_one_fails(cli, tmp_path, name, kind):
    path = shutil.copyfile(GOLDEN / name, tmp_path / "renamed")
    output = cli.json("audit", path, status=3)
    assert (output["kind"], output["verdict"]) == (kind, "unverified")
    path.write_bytes(path.read_bytes()[:90])
    assert failures(cli, path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><p>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"a": 1}', "recognised"),
        (bytes(range(255)), "recognised"),
    ],
)
def test_the_wrong_file_is_named_for_what_it_is(cli, tmp_path, data, cause):
    (tmp_path / "receipt.json").write_bytes(data)
    assert cause in cli.refusal("audit", "receipt.json")


def test_a_missing_path_and_an_empty_folder_are_told_apart(cli, tmp_path):
    assert "does not exist" in cli.refusal("audit", "nowhere")
    assert "is empty" in cli.refusal("audit", tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_a_folder_is_a_finding(cli, artifact, evidence):
    for folder in (artifact, evidence):
        os.mkfifo(folder / "pipe")
        assert "pipe" in failures(cli, folder)


def test_the_oracles_artifact_verifies(cli):
    oracle = shared("r2ag/oracle")
    output = cli.json(
        "audit", oracle / "artifact", "--expect-sha256", read_json(oracle / "expected.json")["manifest_sha256"]
    )
    assert (output["verdict"], output["warnings"]) == ("verified", [])


def test_auditing_a_model_imports_neither_hf2q_nor_the_prior(tiny_model):
    code = "import sys; from engine.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code, "audit", tiny_model], capture_output=True, check=True)
    loaded = set(ran.stdout.splitlines()[-1].decode().split())
    assert loaded & {"engine.audit.job", "engine.hf2q.chain", "engine.prior"} == {"engine.audit.job"}
