import shutil

import pytest

from tests.engine.audit.downloads import WEIGHTS, audit, failures, key_pair, said, sha256, sign
from tests.support import flip_byte

PIN = "--expect-sha256"


def seal(cli, folder, out):
    return cli.json("seal", folder, "--out", out, "--force")["sha256"]


@pytest.mark.parametrize("empty", ["", " "])
def test_an_empty_digest_or_model_is_refused_for_every_kind(cli, model, evidence, empty):
    for path in (model, model / WEIGHTS, evidence):
        assert "64 hexadecimal digits" in cli.refusal("audit", path, PIN, empty)
        assert "empty" in cli.refusal("audit", path, "--model", empty)


@pytest.mark.parametrize("added", ["modeling.py", "adapter_model.safetensors", "inner/notes.txt"])
@pytest.mark.parametrize("is_outside", [False, True])
def test_a_file_added_after_a_pinned_seal_fails(cli, model, tmp_path, added, is_outside):
    sums = (tmp_path if is_outside else model) / "SHA256SUMS"
    flags = [PIN, seal(cli, model, sums), "--against", sums]
    for litter in (".DS_Store", "Thumbs.db", "._config.json"):
        (model / litter).write_bytes(b"\0\5\x16\7")
    assert audit(cli, model, *flags, verdict="verified")["pinned"] == "SHA256SUMS"
    (model / added).parent.mkdir(exist_ok=True)
    shutil.copyfile(model / WEIGHTS, model / added)
    assert list(failures(cli, model, *flags)) == [added]
    audit(cli, model, *flags[2:], verdict="unverified")


def test_a_name_like_macos_litter_does_not_hide_weights_from_a_pinned_seal(cli, model):
    pin = seal(cli, model, model / "SHA256SUMS")
    shutil.copyfile(model / WEIGHTS, model / "._more.safetensors")
    assert list(failures(cli, model, PIN, pin)) == ["._more.safetensors"]


def test_no_other_list_vouches_for_what_a_pinned_one_does_not(cli, model):
    pin = seal(cli, model, model / "SHA256SUMS")
    (model / "SHA256SUMS").rename(model / "old.py")
    flip_byte(model / WEIGHTS, -1)
    seal(cli, model, model / "SHA256SUMS")
    assert failures(cli, model, PIN, pin).keys() == {WEIGHTS, "SHA256SUMS"}


def test_a_pinned_seal_may_be_signed_afterwards(cli, model, tmp_path):
    pin, (private, public) = seal(cli, model, model / "SHA256SUMS"), key_pair(tmp_path / "signer")
    sign(model, private)
    assert audit(cli, model, PIN, pin, "--key", public, verdict="verified")["authentic"]


@pytest.mark.parametrize("is_sealed", [False, True])
def test_the_digest_of_any_file_pins_that_file(cli, sharded, is_sealed):
    digest = sha256(part := sharded / "model-00002-of-00003.safetensors")
    if is_sealed:
        seal(cli, sharded, sharded / "SHA256SUMS")
    output = audit(cli, sharded, PIN, digest, verdict="verified" if is_sealed else "unverified")
    assert (output["pinned"], output["incomplete"]) == (part.name, not is_sealed)
    assert "the digest that you gave" in said(output, "ok")[part.name]
    assert f"is that of {part.name}, and pins that file alone" in cli("audit", sharded, PIN, digest).out
    flip_byte(part, -1)
    assert list(failures(cli, sharded, PIN, digest)) == [part.name if is_sealed else sharded.name]


def test_a_side_files_digest_does_not_verify_a_model(cli, model):
    assert audit(cli, model, PIN, sha256(model / "config.json"), verdict="unverified")["pinned"] == "config.json"
