"""Each reader of users' files, against each way in which people really save one."""

import json
import re

import pytest
import transformers

from tests.engine.audit.downloads import (
    COMMIT,
    WEIGHTS,
    audit,
    failures,
    hub_cache,
    key_pair,
    ollama_store,
    pointer,
    said,
    sha256,
    sign,
)

FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: f"\n\n{text}\n \n".encode(),
}
each_form = pytest.mark.parametrize("form", FORMS)


def save_again(path, form):
    path.write_bytes(FORMS[form](path.read_text(encoding="utf-8")))


def outcome(output):
    return output["verdict"], output["authentic"], [(one["subject"], one["status"]) for one in output["findings"]]


@pytest.fixture
def sums(cli, model):
    (model / "notes, résumé.txt").write_text("mine")
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    return model / "SHA256SUMS"


@each_form
@pytest.mark.parametrize("name", ["SHA256SUMS", "Sha256Sums.TXT", "any name"])
def test_a_checksum_list(cli, sums, form, name):
    clean = outcome(cli.json("audit", sums.parent))
    save_again(sums.rename(sums.with_name(name)), form)
    assert outcome(cli.json("audit", sums.parent)) == clean


@pytest.mark.parametrize(
    "line", [r"\1\t\2", r'\1,"\2"', r"\1;\2", r"\1|\2", r'"\2","\1"', r"\2\t\1", r"\2: \1", r"\2   \1"]
)
@pytest.mark.parametrize("title", ["", "Checksums of release 1\nfile,sha256\n"])
def test_a_checksum_list_with_another_separator_or_a_title(cli, sums, tmp_path, line, title):
    model, clean = sums.parent, said(cli.json("audit", sums.parent), "ok").keys()
    sums.write_text(title + re.sub(r"(\w{64})  (.*)", line, sums.read_text(encoding="utf-8")), encoding="utf-8")
    output = audit(cli, model, verdict="verified")
    is_sha256sums_own = line == r"\1\t\2"  # where a title is out of place
    assert (said(output, "ok").keys(), len(output["warnings"])) == (
        clean,
        title.count("\n") if is_sha256sums_own else 0,
    )
    outside = sums.rename(tmp_path / "hashes.csv")
    output = audit(cli, model, "--against", outside, "--expect-sha256", sha256(outside), verdict="verified")
    assert said(output, "ok").keys() == {*clean, outside.name}


@each_form
def test_a_signature_and_its_key(cli, model, tmp_path, form):
    private, public = key_pair(tmp_path / "clé publique")
    signature = sign(model, private)
    clean = outcome(cli.json("audit", model, "--key", public))
    public.write_text("Our key\n" + public.read_text())
    for path in (signature, public):
        save_again(path, form)
    assert outcome(cli.json("audit", model, "--key", public)) == clean


@each_form
@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", f"{WEIGHTS}.index.json"])
def test_a_models_json(cli, sharded, form, name):
    """It is read in any form, and a warning comes exactly where the loaders' own reading fails."""
    path = sharded / name
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"note": "café"}, indent=1, ensure_ascii=False), "utf-8")
    clean = said(audit(cli, sharded, verdict="unverified"), "ok")
    save_again(path, form)
    output = audit(cli, sharded, verdict="unverified")
    assert said(output, "ok") == clean
    try:
        transformers.PreTrainedConfig._dict_from_json_file(path)
    except ValueError:
        assert "not plain UTF-8" in said(output, "warning")[name]
    else:
        assert output["warnings"] == []


@each_form
def test_the_records_of_a_cache_an_ollama_store_and_git_lfs(cli, model, tiny_gguf, tmp_path, form):
    repository = hub_cache(tmp_path / "hub", model, with_links=False, with_tree=True).parents[1]
    (repository / "snapshots/other").mkdir()
    manifest = ollama_store(tmp_path / "store", tiny_gguf)
    (stub := tmp_path / WEIGHTS).write_bytes(pointer(model / WEIGHTS))
    for path in (repository / "refs/main", repository / f"trees/{COMMIT}.json", manifest, stub):
        save_again(path, form)
    for path in (repository, manifest):
        assert audit(cli, path, verdict="verified")["warnings"] == []
    cli.json("diff", repository, model)
    assert "git lfs pull" in failures(cli, stub)[WEIGHTS]


@pytest.mark.parametrize(
    ("form", "status", "cause"),
    [
        ("byte-order mark", "failed", "byte-order mark"),
        ("UTF-16", "failed", "byte-order mark"),
        ("CRLF", "warning", "only in its line endings"),
        ("blank lines", "warning", "layout is not the one hf2q writes"),
    ],
)
def test_an_hf2q_document_stays_strict_and_says_why(cli, evidence, form, status, cause):
    save_again(path := evidence / "external-evidence.json", form)
    for given in (evidence, path):
        output = audit(cli, given, verdict="failed" if status == "failed" else "verified")
        assert cause in said(output, status)[path.name]


@each_form
def test_other_files_beside_hf2q_evidence(cli, evidence, form):
    (evidence / "notes.json").write_bytes(FORMS[form]('{\n"by": "Zoé"}'))
    (evidence / "._external-evidence.json").write_bytes(b"\0\5\x16\7")
    audit(cli, evidence, verdict="verified")


def test_weights_with_a_suffix_in_capitals(cli, sharded, tiny_gguf):
    assert audit(cli, tiny_gguf.rename(tiny_gguf.with_suffix(".GGUF")), verdict="unverified")["kind"] == "gguf"
    (sharded / f"{WEIGHTS}.index.json").unlink()
    first, _, last = (path.rename(path.with_suffix(".SafeTensors")) for path in sorted(sharded.glob("model-*")))
    first.write_bytes(b"")
    last.unlink()
    assert failures(cli, sharded).keys() == {first.name, last.name}
