import hashlib
import os
import shutil
import subprocess
import unicodedata

import pytest

from tests.builders import file_hashes
from tests.engine.audit.downloads import WEIGHTS, audit, cut, failures, said, sha256
from tests.support import DATA, GOLDEN, flip_byte

needs_sha256sum = pytest.mark.skipif(not shutil.which("sha256sum") or os.name == "nt", reason="needs GNU sha256sum")


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    (folder / "sub").mkdir()
    for name in ("a (1) = b.txt", "sub/café.dat"):
        (folder / name).write_bytes(name.encode() + b"\nmore\n")
    return folder


def listed(folder, line="{digest}  {name}", algorithm="sha256"):
    digests = {name: hashlib.new(algorithm, (folder / name).read_bytes()).hexdigest() for name in file_hashes(folder)}
    return "".join(
        line.format(digest=digest, upper=digest.upper(), name=name) + "\n" for name, digest in digests.items()
    )


@pytest.mark.parametrize(
    "line",
    [
        "{digest}  {name}",
        "{digest} *{name}",
        "{upper} ./{name}",
        "{digest}\t{name}  ",
        "# made today\n\n  {digest}  {name}",
        "SHA256 ({name}) = {digest}",
        "SHA256({name})= {digest}",
        "SHA2-256({name})= {digest}",
    ],
)
def test_every_style_of_line_verifies_and_finds_a_flipped_byte(cli, files, line):
    (files / "any name").write_text(listed(files, line), encoding="utf-8")
    for path in (files, files / "any name"):
        output = audit(cli, path, verdict="verified")
        assert (len(said(output, "ok")), output["warnings"]) == (2, [])
    flip_byte(files / "sub/café.dat", 0)
    assert list(failures(cli, files)) == ["sub/café.dat"]


def test_a_list_from_windows_or_macos_reads_the_same_where_any_spelling_finds_a_file(cli, files, monkeypatch):
    (files / "sub/café.dat").rename(files / unicodedata.normalize("NFD", "sub/café.dat"))
    text = unicodedata.normalize("NFC", listed(files)).replace("/", "\\")
    (files / "SHA256SUMS").write_text(text, encoding="utf-8")
    for finds in (os.path.lexists, lambda path: True):
        monkeypatch.setattr(os.path, "lexists", finds)
        output = audit(cli, files, verdict="verified")
        assert (len(said(output, "ok")), output["warnings"]) == (2, [])


def test_a_list_from_macos_and_one_signed_with_pgp_verify(cli, files):
    text = unicodedata.normalize("NFD", listed(files))
    armour = "-----BEGIN PGP SIGNATURE-----\n\niQEzBAEBCAAdFiEE\n-----END PGP SIGNATURE-----\n"
    (files / "SHA256SUMS.asc").write_bytes(
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}{armour}".encode()
    )
    output = audit(cli, files, verdict="verified")
    assert (len(said(output, "ok")), output["warnings"]) == (2, [])
    assert "PGP signature was not checked" in said(output, "not_checked")["SHA256SUMS.asc"]


@pytest.mark.parametrize("command", ["sha512sum", "sha384sum --tag", "b2sum", "b2sum --tag", "openssl dgst -sha3-256"])
def test_lists_that_the_real_tools_write_verify(cli, files, command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command}")
    text = subprocess.run([*command.split(), *file_hashes(files)], cwd=files, capture_output=True, check=True).stdout
    (files / f"{command.split()[0]}s".upper()).write_bytes(text)
    assert len(said(audit(cli, files, verdict="verified"), "ok")) == 2


@pytest.mark.parametrize("algorithm", ["md5", "sha1"])
def test_a_weak_digest_is_shown_as_weak_until_a_strong_one_joins_it(cli, files, algorithm):
    strong = listed(files)
    (files / "checklist.chk").write_text(listed(files, algorithm=algorithm), encoding="utf-8")
    assert "weak" in audit(cli, files, verdict="verified")["warnings"][0]
    assert audit(cli, files, verdict="verified")["weak"] is True
    assert "Verified, weakly" in cli("audit", files).out
    (files / "SHA256SUMS").write_text(strong, encoding="utf-8")
    assert "✓ Verified: files is intact: both files match" in cli("audit", files).out


def test_a_damaged_line_fails_and_a_title_only_warns(cli, files):
    text = listed(files)
    (files / "SHA256SUMS").write_text("Release 1\n" + text, encoding="utf-8")
    assert "Line 1" in audit(cli, files, verdict="verified")["warnings"][0]
    (files / "SHA256SUMS").write_text("g" + text[1:], encoding="utf-8")
    assert "Line 1 is a damaged checksum" in failures(cli, files)["SHA256SUMS"]
    (files / "SHA256SUMS").write_text("A line of the release notes\n" * 30 + text, encoding="utf-8")
    assert "Line 21 and 9 later lines" in audit(cli, files, verdict="verified")["warnings"][-1]
    (files / "SHA256SUMS").write_text("A line of the release notes\n" * 30 + "g" + text[1:], encoding="utf-8")
    assert "Line 21 and 10 later lines" in failures(cli, files)["SHA256SUMS"]


@pytest.mark.parametrize("text", ["", "# nothing\n", "no digests here\n"])
def test_a_list_of_nothing_is_never_a_pass(cli, files, text):
    (files / "SHA256SUMS").write_text(text)
    assert "SHA256SUMS" in failures(cli, files)
    kept = (files / "SHA256SUMS").rename(files.with_name("kept"))
    assert ("not a checksum list" if text else "is empty") in cli.refusal("audit", files, "--against", kept)


def test_a_listed_path_that_leaves_the_folder_is_not_read(cli, files, tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"x")
    (files / "door").symlink_to(tmp_path)
    names = ["../outside", str(outside), "door/outside"]
    (files / "SHA256SUMS").write_text("".join(f"{sha256(outside)}  {name}\n" for name in names))
    found = failures(cli, files)
    assert all("leaves the folder" in found[name] for name in names)


def test_missing_unlisted_and_converted_files_are_told_apart(cli, files):
    cli.json("seal", files, "--out", files / "SHA256SUMS")
    (files / "extra").touch()
    assert "does not list it" in said(audit(cli, files, verdict="verified"), "warning")["extra"]
    (files / "sub/café.dat").unlink()
    (text := files / "a (1) = b.txt").write_bytes(text.read_bytes().replace(b"\n", b"\r\n"))
    found = failures(cli, files)
    assert "missing" in found["sub/café.dat"]
    assert "only in its line endings" in found[text.name]


@pytest.mark.parametrize("sidecar", ["{digest}\n", "{digest}  -\n", "{digest} *tiny.gguf\n"])
def test_a_file_alone_finds_the_digest_beside_it(cli, tiny_gguf, sidecar):
    audit(cli, tiny_gguf, verdict="unverified")
    tiny_gguf.with_name("tiny.gguf.sha256").write_text(sidecar.format(digest=sha256(tiny_gguf)))
    tiny_gguf.with_name("SHA256SUMS").write_text(f"{'0' * 64}  some other download\n")
    audit(cli, tiny_gguf, verdict="verified")
    flip_byte(tiny_gguf, -1)
    assert list(failures(cli, tiny_gguf)) == ["tiny.gguf"]


def test_a_pasted_digest_pins_a_file_a_folders_weights_or_its_list(cli, model):
    digest = sha256(model / WEIGHTS)
    for pasted in (digest.upper(), f" sha256:{digest}\n", f"{digest}  {WEIGHTS}"):
        audit(cli, model / WEIGHTS, "--expect-sha256", pasted, verdict="verified")
    audit(cli, model, "--expect-sha256", digest, verdict="verified")
    pin = cli.json("seal", model, "--out", model / "SHA256SUMS")["sha256"]
    audit(cli, model, "--expect-sha256", pin, verdict="verified")
    flip_byte(model / WEIGHTS, -1)
    cli.json("seal", model, "--out", model / "SHA256SUMS", "--force")
    assert list(failures(cli, model, "--expect-sha256", pin)) == ["SHA256SUMS"]


def test_a_model_is_unverified_until_all_of_its_weights_have_a_digest(cli, sharded):
    (sharded / "training_args.bin").write_bytes(b"settings")

    def list_only(*names):
        (sharded / "SHA256SUMS").write_text("".join(f"{sha256(sharded / name)}  {name}\n" for name in names))

    for name in ("config.json", "training_args.bin"):
        list_only(name)
        assert audit(cli, sharded, verdict="unverified")["incomplete"] is False
        assert "1 of its 10 files matches SHA256SUMS" in cli("audit", sharded).out
    list_only("config.json", "model-00001-of-00003.safetensors")
    output = audit(cli, sharded, verdict="unverified")
    assert (output["incomplete"], output["weak"]) == (True, False)
    assert "Unverified: SHA256SUMS does not list model-00002" in cli("audit", sharded).out
    list_only("config.json", *(path.name for path in sharded.glob("model-*")))
    assert audit(cli, sharded, verdict="verified")["incomplete"] is True
    assert "Verified, but incomplete: No digest vouches for training_args.bin" in cli("audit", sharded).out


def test_weights_behind_a_link_that_was_not_followed_have_no_digest(cli, model, tmp_path):
    (model / WEIGHTS).symlink_to((model / WEIGHTS).rename(tmp_path / WEIGHTS))
    audit(cli, model, "--expect-sha256", sha256(model / "config.json"), verdict="unverified")


@pytest.mark.parametrize("made_from", ["my modèle/", "./models/my modèle/", "my modèle\\", "an older name/"])
def test_a_list_made_further_up_verifies_and_finds_a_flipped_byte(cli, model, made_from):
    (model / "SHA256SUMS").write_text(listed(model, "{digest}  " + made_from + "{name}"), encoding="utf-8")
    assert bool(audit(cli, model, verdict="verified")["warnings"]) == ("older" in made_from)
    audit(cli, model / WEIGHTS, verdict="verified")
    flip_byte(model / WEIGHTS, -1)
    assert list(failures(cli, model)) == [WEIGHTS]


def test_a_seal_in_a_subfolder_verifies_the_folder(cli, model):
    (model / "meta").mkdir()
    for folder in (model, model / "meta"):
        (folder / "README.md").write_text(folder.name, encoding="utf-8")
    pin = cli.json("seal", model, "--out", sums := model / "meta/SHA256SUMS")["sha256"]
    for flags in ([], ["--against", sums], ["--against", sums, "--expect-sha256", pin]):
        assert audit(cli, model, *flags, verdict="verified")["warnings"] == []
    (model / "tokenizer.json").unlink()
    assert list(failures(cli, model)) == ["tokenizer.json"]


def test_other_letter_case_warns_and_another_name_is_told_from_a_loss(cli, model):
    (model / "SHA256SUMS").write_text(listed(model).replace(WEIGHTS, WEIGHTS.title()))
    assert "letter case" in said(audit(cli, model, verdict="verified"), "warning")[WEIGHTS]
    (model / "tokenizer.json").rename(model / "tokenizer (1).json")
    assert "is called tokenizer (1).json. It is intact" in failures(cli, model)["tokenizer.json"]


def test_a_headline_counts_the_failures_and_a_report_starts_with_the_weights(cli, model, tmp_path):
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    flip_byte(model / WEIGHTS, -1)
    (model / "chat_template.jinja").unlink()
    (model / "notes.txt").touch()
    cause = f"Failed: {WEIGHTS}: Its SHA-256 does not match SHA256SUMS."
    headline = f"{cause} In all, 2 checks failed. Also at fault: chat_template.jinja."
    assert headline in cli("audit", model, "--report", "report.md").out
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert report.index("2 checks failed") < report.index("notes")


@needs_sha256sum
def test_sha256sum_and_audit_accept_a_seal_whatever_the_names(cli, files):
    for name in ("-", " lead", "*star", "back\\slash", "new\nline", "re\rturn", "#hash", "c:drive", "trail ", "empty"):
        (files / name).write_bytes(name.encode() * (name != "empty"))
    expected = file_hashes(files)
    for _ in range(2):  # the second list does not list the first
        assert cli.json("seal", files, "--out", files / "SHA256SUMS", "--force")["files"] == expected
    checked = subprocess.run(["sha256sum", "-c", "--strict", "SHA256SUMS"], cwd=files, capture_output=True, check=True)
    assert checked.stdout.count(b": OK") == len(expected)
    assert said(audit(cli, files, verdict="verified"), "ok").keys() == expected.keys()


def test_a_saved_seal_keeps_verifying_and_is_written_the_same(cli, files):
    saved = DATA / "saved/seal/SHA256SUMS"
    assert len(said(audit(cli, files, "--against", saved, verdict="verified"), "ok")) == 2
    assert cli.json("seal", files, "--out", "again")["sha256"] == sha256(saved)


def test_a_seal_kept_elsewhere_is_checked_with_against(cli, model):
    before = file_hashes(model)
    assert "--against kept" in cli("seal", model, "--out", "kept").out
    audit(cli, model, "--against", "kept", verdict="verified")
    audit(cli, model / WEIGHTS, "--against", "kept", verdict="verified")
    assert file_hashes(model) == before
    flip_byte(model / WEIGHTS, -1)
    assert list(failures(cli, model, "--against", "kept")) == [WEIGHTS]


def test_a_seal_keeps_what_exists_and_leaves_nothing_out(cli, model, tmp_path):
    assert "was kept" in cli.refusal("seal", model, "--out", model / WEIGHTS, "--force")
    cut(model / WEIGHTS)
    assert "truncated" in cli.json("seal", model, "--out", "sums")["warnings"][0]
    assert "already exists" in cli.refusal("seal", model, "--out", "sums")
    (model / "link").symlink_to(tmp_path / "sums")
    assert "link: It is a link that leaves" in cli.refusal("seal", model, "--out", "other")
    (tmp_path / "empty").mkdir()
    assert "holds no files" in cli.refusal("seal", "empty", "--out", "other")


def test_a_seal_is_also_checked_in_an_artifact_of_another_kind(cli, evidence):
    (evidence / "notes.txt").write_text("mine")
    cli.json("seal", evidence, "--out", evidence / "SHA256SUMS")
    assert audit(cli, evidence, verdict="verified")["kind"] == "hf2q"
    flip_byte(evidence / "notes.txt", 0)
    assert list(failures(cli, evidence)) == ["notes.txt"]


def test_a_lone_file_of_another_kind_finds_the_digest_beside_it(cli, tmp_path):
    journal = shutil.copyfile(GOLDEN / "records.jsonl", tmp_path / "records.jsonl")
    (tmp_path / "SHA256SUMS").write_text(f"{(digest := sha256(journal))}  records.jsonl\n")
    assert audit(cli, journal, verdict="verified")["kind"] == "journal"
    journal.write_bytes(journal.read_bytes().replace(b"\n", b"\r\n"))
    assert "only in its line endings" in failures(cli, journal)[journal.name]
    (tmp_path / "SHA256SUMS").unlink()
    assert "only in its line endings" in failures(cli, journal, "--expect-sha256", digest)[journal.name]


def test_files_with_no_digest_are_told_of_once_with_what_to_do(cli, model):
    printed = cli("audit", model).out
    assert (printed.count("There is no digest"), printed.count("(--expect-sha256)")) == (1, 1)
    assert all(path.name in printed for path in model.iterdir())
