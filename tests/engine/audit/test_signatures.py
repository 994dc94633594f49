import base64
import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from model_signing import hashing

from engine.audit.digests.base import of_digests
from tests.engine.audit.downloads import WEIGHTS, audit, cut, failures, key_pair, said, sha256, sign
from tests.support import flip_byte, read_json


@pytest.fixture
def key(model, tmp_path):
    """The public key of a signature that is in the model's folder."""
    private, public = key_pair(tmp_path / "signer")
    sign(model, private)
    return public


@pytest.mark.parametrize(
    ("curve", "method", "options"),
    [
        (ec.SECP256R1, "file", {}),
        (ec.SECP384R1, "file", {"hashing_algorithm": "blake2"}),
        (ec.SECP521R1, "file", {"hashing_algorithm": "blake3"}),
        (ec.SECP256R1, "shard", {}),
        (ec.SECP256R1, "shard", {"shard_size": 70_001, "hashing_algorithm": "blake2"}),
    ],
)
def test_what_model_signing_makes_verifies_and_finds_damage(cli, model, tmp_path, curve, method, options):
    private, public = key_pair(tmp_path / "signer", curve)
    for name in ("empty", ".gitattributes"):
        (model / name).touch()
    signature = sign(model, private, hashing=getattr(hashing.Config(), f"use_{method}_serialization")(**options))
    for path in (model, signature, model / WEIGHTS):
        output = audit(cli, path, "--key", public, verdict="verified")
        assert output["authentic"]
        assert output["signer"] == read_json(signature)["verificationMaterial"]["publicKey"]["hint"]
    flip_byte(model / WEIGHTS, 200_000)
    cut(model / "chat_template.jinja")
    assert failures(cli, model, "--key", public).keys() == {WEIGHTS, "chat_template.jinja"}


def test_without_a_key_it_is_intact_but_not_authentic(cli, model, key):
    output = audit(cli, model, verdict="verified")
    assert not output["authentic"]
    assert "not authentic" in said(output, "not_checked")["model.sig"]
    assert "authentic" not in cli("audit", model).out.splitlines()[0]
    assert "intact and authentic" in cli("audit", model, "--key", key).out.splitlines()[0]


def test_another_key_fails_the_signature_and_not_the_files(cli, model, key, tmp_path):
    output = audit(cli, model, "--key", key_pair(tmp_path / "other")[1], verdict="failed")
    assert (list(said(output, "failed")), output["authentic"]) == (["model.sig"], False)
    assert "matches" in said(output, "ok")[WEIGHTS]


def test_digests_edited_to_fit_a_changed_file_pass_only_without_the_key(cli, model, key):
    before, bundle = sha256(model / WEIGHTS), read_json(model / "model.sig")
    flip_byte(model / WEIGHTS, -1)
    text = base64.b64decode(bundle["dsseEnvelope"]["payload"]).decode().replace(before, sha256(model / WEIGHTS))

    def write(statement):
        bundle["dsseEnvelope"]["payload"] = base64.b64encode(json.dumps(statement).encode()).decode()
        (model / "model.sig").write_text(json.dumps(bundle))

    write(statement := json.loads(text))
    assert "do not add up" in failures(cli, model)["model.sig"]
    digests = [resource["digest"] for resource in statement["predicate"]["resources"]]
    statement["subject"][0]["digest"]["sha256"] = of_digests(digests)
    write(statement)
    audit(cli, model, verdict="verified")
    assert "not valid for the key" in failures(cli, model, "--key", key)["model.sig"]


def test_an_added_file_or_a_removed_signature_fails(cli, model, key):
    (model / "extra.py").touch()
    assert "does not sign it" in failures(cli, model, "--key", key)["extra.py"]
    (model / "model.sig").unlink()
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    assert "no model signature" in failures(cli, model, "--key", key)["model.sig"]


def test_a_signed_folder_inside_does_not_vouch_for_the_one_round_it(cli, model, key, other_model, tmp_path):
    outer = shutil.copytree(other_model, tmp_path / "outer")
    model.rename(outer / "inner")
    assert "No signature covers it" in failures(cli, outer, "--key", key)[WEIGHTS]


def test_a_signature_may_be_kept_beside_a_folder_or_a_file(cli, model, tiny_gguf, tmp_path):
    private, public = key_pair(tmp_path / "signer")
    beside = sign(model, private, tmp_path / "model.sig")
    assert audit(cli, model, "--against", beside, "--key", public, verdict="verified")["authentic"]
    assert audit(cli, beside, "--key", public, verdict="verified")["authentic"]
    beside.unlink()
    of_file = sign(tiny_gguf, private, tmp_path / "tiny.gguf.sig")
    for path in (tiny_gguf, of_file):
        assert audit(cli, path, "--key", public, verdict="verified")["authentic"]
    audit(cli, shutil.copyfile(tiny_gguf, "renamed.gguf"), "--against", of_file, "--key", public, verdict="verified")
    (tmp_path / "unrelated.gguf").write_bytes(tiny_gguf.read_bytes()[:-1] + b"?")
    audit(cli, "unrelated.gguf", verdict="unverified")


def test_the_wrong_kind_of_key_is_named(cli, model, key):
    assert "private key" in cli.refusal("audit", model, "--key", key.with_suffix(".key"))
    assert "not a public key" in cli.refusal("audit", model, "--key", model / "config.json")


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_signature_never_crashes_or_vouches_for_changed_weights(cli, model, key, place, is_cut):
    signature, original = model / "model.sig", (model / "model.sig").read_bytes()
    offset = int(place * len(original))
    cut(signature, offset + 1) if is_cut else flip_byte(signature, offset)
    flip_byte(model / WEIGHTS, -1)
    assert not audit(cli, model, "--key", key, verdict="failed")["authentic"]
    flip_byte(model / WEIGHTS, -1)
    signature.write_bytes(original)
