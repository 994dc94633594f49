"""Checksums in the layouts in which publishers post them. An intact file is never called damaged for its list."""

import base64
import hashlib
import json
import random

import numpy as np
import pytest
from blake3 import blake3
from safetensors.numpy import save_file

from engine.audit.digests import layouts
from tests.engine.audit.downloads import audit, failures, pointer, said, sha256, small_gguf
from tests.support import flip_byte

FIRST, SECOND = NAMES = "tiny-1.5b_q4.safetensors", "my vae (2).safetensors"
COMMIT = "0123456789abcdef0123456789abcdef01234567"
TABLE = "## Files\n\nMade with llama.cpp\n\n| File | Size | SHA-256 |\n|:--|--:|---|\n"
POWERSHELL = "\nAlgorithm       Hash            Path\n---------       ----            ----\n"
CERTUTIL = "CertUtil: -hashfile command completed successfully."
WINDOWS = "C:\\Users\\A B\\Downloads\\"
# Each is what stands above the entries, and then the text of one entry.
LAYOUTS = {
    "name first": ("", "{name} {digest}"),
    "name, size and digest": ("", "{name}  {size}  {digest}"),
    "size between": ("", "{digest} {size} {name}"),
    "size after": ("", "{digest}  {name} (4.1 GB)"),
    "dash": ("", "{digest} - {name}"),
    "labelled": ("", "{name}: sha256:{digest}"),
    "label first": ("", "SHA-256 ({name}): {digest}"),
    "equals": ("[sha256]\n", '"{name}" = "{digest}"'),
    "hashdeep": ("%%%% HASHDEEP-1.0\n%%%% size,md5,sha256,filename\n## \n", "{size},{md5},{digest},./{name}"),
    "two tags": ("", "MD5 ({name}) = {md5}\nSHA256 ({name}) = {digest}\nRMD160 ({name}) = " + COMMIT),
    "absolute": ("", "{digest}  /home/someone/out/{name}"),
    "parent": ("", "{digest}  ../out/{name}"),
    "Windows": ("", "{digest} *" + WINDOWS + "{name}"),
    "address": ("", "{digest}  https://example.org/m/resolve/main/{quoted}?download=true"),
    "Get-FileHash": (POWERSHELL, "SHA256          {upper}       " + WINDOWS + "{name}"),
    "Get-FileHash, narrow": (POWERSHELL, "SHA256          {upper}       C:\\Users\\A B\\Downl..."),
    "Format-List": ("\n", "Algorithm : SHA256\nHash      : {upper}\nPath      : " + WINDOWS + "{name}\n"),
    "Export-Csv": ('#TYPE FileHash\n"Algorithm","Hash","Path"\n', '"SHA256","{upper}","' + WINDOWS + '{name}"'),
    "certutil": ("", "SHA256 hash of {name}:\n{digest}\n" + CERTUTIL),
    "old certutil": ("", "SHA256 hash of file " + WINDOWS + "{name}:\n{spaced}\n" + CERTUTIL),
    "German certutil": ("", "SHA256-Hash von " + WINDOWS + "{name}:\n{digest}"),
    "table": (TABLE, "| `{name}` | 4.1 GB | `{digest}` |"),
    "table of links": (TABLE, "| [Q4_K_M](https://example.org/" + COMMIT + "/{quoted}) | {size:,} | {digest} |"),
    "table with a commit": (TABLE, "| {name} | " + COMMIT + " | {digest} |"),
    "table of types": (TABLE, "| Q4_K_M | 4.1 GB | {digest} |"),
    "table in HTML": ("<table>\n", "<tr><td>{name}</td><td><code>{digest}</code></td></tr>"),
    "bullets": ("Checksums:\n", "- **{name}** (4.1 GB): `{digest}`"),
    "nested bullets": ("", "- `{name}`\n  - Size: {size}\n  - Commit: " + COMMIT + "\n  - SHA256: `{digest}`"),
    "headings": ("# Files\n", "### {name}\n\nMade with llama.cpp\n\n```\n{digest}\n```"),
    "the Hub's page": ("", "{name}\nSHA256: {digest}\nPointer size: 135 Bytes\nXet hash: " + "a" * 64),
    "YAML": ("files:\n", "  - sha256: {digest}\n    path: {name}\n    size: {size}"),
    "JSON Lines": ("", '{{"sha256": "{digest}", "path": "{name}"}}'),
    "digests alone": ("", "{digest}"),
}
DOCUMENTS = {
    "map": lambda digests: digests,
    "inverse map": lambda digests: {digest: name for name, digest in digests.items()},
    "by algorithm": lambda digests: {"name": "tiny", "revision": COMMIT, "sha256": digests},
    "nested": lambda digests: {name: {"size": 1, "hash": f"sha256:{digest}"} for name, digest in digests.items()},
    "records": lambda digests: {"files": [{"SHA256": digest, "Path": name} for name, digest in digests.items()]},
    "pairs": lambda digests: list(digests.items()),
    "lines": lambda digests: [f"{digest}  {name}" for name, digest in digests.items()],
    "tree": lambda digests: [{"path": name, "oid": COMMIT, "lfs": {"oid": one}} for name, one in digests.items()],
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "download").mkdir()
    for place, name in enumerate(NAMES):
        save_file({name: np.full(8, place, np.float32)}, folder / name)
    return folder


def written(folder, top, entry):
    def fields(name):
        data, digest = (folder / name).read_bytes(), sha256(folder / name)
        spelled = {"upper": digest.upper(), "spaced": bytes.fromhex(digest).hex(" "), "size": len(data)}
        quoted = name.replace(" ", "%20").replace("(", "%28").replace(")", "%29")
        return spelled | {"name": name, "quoted": quoted, "digest": digest, "md5": hashlib.md5(data).hexdigest()}

    return top + "".join(entry.format(**fields(name)) + "\n" for name in NAMES)


def check_both_ways(cli, folder, listing):
    """It verifies inside the folder and outside it, with no warning, and names only the file that is then damaged."""
    assert audit(cli, folder, verdict="verified")["warnings"] == []
    outside = listing.rename(folder.with_name("posted.txt"))
    for path in (folder, folder / SECOND):
        assert audit(cli, path, "--against", outside, verdict="verified")["warnings"] == []
    flip_byte(folder / SECOND, -1)
    assert list(failures(cli, folder, "--against", outside)) == [SECOND]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_verifies_and_finds_a_flipped_byte(cli, folder, layout):
    (listing := folder / "checksums.txt").write_text(written(folder, *LAYOUTS[layout]))
    check_both_ways(cli, folder, listing)


def test_a_table_copied_from_a_web_page_verifies(cli, folder):
    text = written(folder, "", "{name}\t4.1 GB\t{digest}").replace(" ", "\xa0")
    (listing := folder / "checksums.txt").write_text(text, encoding="utf-8")
    check_both_ways(cli, folder, listing)


@pytest.mark.parametrize("shape", DOCUMENTS)
def test_json_verifies_and_finds_a_flipped_byte(cli, folder, shape):
    document = DOCUMENTS[shape]({name: sha256(folder / name) for name in NAMES})
    (listing := folder / "checksums.json").write_text(json.dumps(document))
    check_both_ways(cli, folder, listing)


@pytest.mark.parametrize("layout", ["name first", "size between", "table", "certutil", "Export-Csv", "YAML"])
def test_a_missing_file_is_named_in_any_layout(cli, folder, layout):
    (folder / "SHA256SUMS").write_text(written(folder, *LAYOUTS[layout]))
    (folder / FIRST).unlink()
    found = failures(cli, folder)
    assert list(found) == [FIRST]
    assert "It is missing" in found[FIRST]


@pytest.mark.parametrize("hasher", [blake3, hashlib.sha3_256, hashlib.blake2b])
def test_an_algorithm_that_the_list_does_not_name_is_found(cli, folder, hasher):
    lines = [f"{hasher((folder / name).read_bytes()).hexdigest()}  {name}\n" for name in NAMES]
    (listing := folder / "checksums.txt").write_text("".join(lines))
    check_both_ways(cli, folder, listing)


def test_a_list_of_several_models_is_read_for_this_one(cli, folder, tmp_path):
    other = "".join(f"{'1' * 64}  models/13B/{name}\n" for name in NAMES)
    (listing := tmp_path / "SHA256SUMS").write_text(other + written(folder, "", "{digest}  models/7B/{name}"))
    assert "also gives 1 other digest" in audit(cli, folder, "--against", listing, verdict="verified")["warnings"][-1]
    folder = folder.rename(folder.with_name("7B"))
    [warning] = audit(cli, folder, "--against", listing, verdict="verified")["warnings"]
    assert "2 files of other folders" in warning
    assert failures(cli, folder.rename(folder.with_name("13B")), "--against", listing).keys() == set(NAMES)


def test_a_name_on_the_wrong_side_of_its_digest_fails_nothing(cli, folder):
    (folder / "SHA256SUMS").write_text(written(folder, "", "{digest}\n{name}"))
    assert "next to the name" in said(audit(cli, folder, verdict="verified"), "warning")[SECOND]


def test_swapped_files_fail(cli, folder):
    (folder / "SHA256SUMS").write_text(written(folder, *LAYOUTS["table"]))
    first, second = ((folder / name).read_bytes() for name in NAMES)
    (folder / FIRST).write_bytes(second)
    (folder / SECOND).write_bytes(first)
    assert failures(cli, folder).keys() == set(NAMES)


@pytest.mark.parametrize("name", ["tiny-1.5b_q4.sha256", f"{FIRST}.sha256.txt", "sha256.txt"])
def test_a_bare_digest_finds_its_file(cli, folder, name):
    (folder / SECOND).unlink()
    (folder / name).write_text(sha256(folder / FIRST))
    for path in (folder, folder / FIRST, folder / name):
        audit(cli, path, verdict="verified")
    flip_byte(folder / FIRST, -1)
    assert list(failures(cli, folder)) == [FIRST]


def test_a_bare_digest_of_another_download_fails_nothing(cli, folder):
    for name in ("other.gguf.sha256", "sha256.txt"):
        (folder / name).write_text("1" * 64)
    audit(cli, folder / FIRST, verdict="unverified")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("dataset.sha256", "{}"),
        ("checksums.json", '{{"dataset": "{}"}}'),
        ("data_checksums.csv", "train.parquet,{}"),
        ("manifest.json", '{{"sha256": "{}"}}'),
    ],
)
def test_digests_of_something_else_fail_no_weights(cli, folder, name, text):
    (folder / SECOND).unlink()
    (folder / name).write_text(text.format("1" * 64))
    audit(cli, folder, verdict="unverified")


def test_a_missing_file_of_a_seal_is_not_taken_for_a_size_and_another_name(cli, folder):
    (copy := folder / f"1 {FIRST}").write_bytes((folder / FIRST).read_bytes())
    cli.json("seal", folder, "--out", folder / "SHA256SUMS")
    copy.unlink()
    assert list(failures(cli, folder)) == [copy.name]


def test_a_model_card_vouches_for_files_but_fails_one_only_when_it_is_given(cli, folder):
    text = written(folder, "Words. " * 100 + "\n" + TABLE, LAYOUTS["table"][1]) + f"| big.gguf | 9 GB | {'1' * 64} |\n"
    (card := folder / "README.md").write_text(text)
    for arguments in ([folder], [folder / FIRST], [folder, "--against", card]):
        output = audit(cli, *arguments, verdict="verified")
        assert (output["evidence"], output["warnings"]) == (["README.md"], [])
    flip_byte(folder / FIRST, -1)
    assert f"Unverified: {FIRST} does not match the digest that README.md gives" in cli("audit", folder).out
    assert list(failures(cli, folder, "--against", card)) == [FIRST]
    assert cli.json("seal", folder, "--out", folder / "SHA256SUMS")["warnings"] == []
    assert audit(cli, folder, verdict="verified")["warnings"] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("<!DOCTYPE html>\n<html><body>Sign in</body></html>\n", "is a web page"),
        ('<?xml version="1.0"?>\n<!-- a -->\n<html>' + "1" * 64, "is a web page"),
        ("<Error><Code>AccessDenied</Code><RequestId>0123456789ABCDEF</RequestId></Error>", "checksum"),
    ],
)
def test_a_list_that_is_empty_or_a_web_page_is_named_as_that(cli, folder, text, cause):
    (listing := folder / "checklist.chk").write_text(text)
    assert cause in failures(cli, folder)[listing.name]
    assert cause in cli.refusal("audit", folder, "--against", listing.rename(folder.with_name("posted")))


def test_a_list_that_git_lfs_did_not_fetch_is_named_as_that(cli, folder):
    (folder / "checksums.json").write_bytes(pointer(folder / FIRST))
    assert "git lfs pull" in failures(cli, folder)["checksums.json"]


def test_a_signature_beside_a_list_is_not_taken_for_a_list(cli, folder):
    (folder / "SHA256SUMS").write_text(written(folder, "", "{digest}  {name}"))
    (folder / "SHA256SUMS.asc").write_text("-----BEGIN PGP SIGNATURE-----\n\niQEz\n-----END PGP SIGNATURE-----\n")
    assert audit(cli, folder, verdict="verified")["warnings"] == []


def test_a_shortened_digest_fails_the_list_and_not_the_file(cli, folder):
    (folder / "SHA512SUMS").write_text(f"{POWERSHELL}SHA512    {sha256(folder / FIRST)}... {FIRST}\n")
    assert list(failures(cli, folder)) == ["SHA512SUMS"]


def test_any_mixture_of_layouts_gives_only_digests_that_it_holds(folder):
    generator = random.Random(0)
    texts = [written(folder, *layout) for layout in LAYOUTS.values()]
    for _ in range(500):
        text = "".join(part[generator.randrange(len(part)) :][:150] for part in generator.sample(texts, 3))
        for entry in layouts.read(text, NAMES.__contains__).entries:
            assert entry.digest in text.lower().replace(" ", "")


def test_a_space_after_the_star_is_no_part_of_the_name(cli, folder):
    (listing := folder / "SHA256SUMS").write_text(written(folder, "", "{digest} * {name}"), encoding="utf-8")
    check_both_ways(cli, folder, listing)


def test_digests_in_base64_are_read(cli, folder):
    lines = [f"SHA256 ({name}) = {base64.b64encode(bytes.fromhex(sha256(folder / name))).decode()}\n" for name in NAMES]
    (listing := folder / "SHA256SUMS").write_text("".join(lines), encoding="utf-8")
    check_both_ways(cli, folder, listing)


def test_a_pointer_saved_as_a_files_checksum_is_its_digest(cli, folder):
    for name in NAMES:
        (folder / f"{name}.sha256").write_bytes(pointer(folder / name))
    audit(cli, folder, verdict="verified")
    flip_byte(folder / SECOND, -1)
    assert list(failures(cli, folder)) == [SECOND]


@pytest.mark.parametrize(
    ("lines", "tool"),
    [
        (f"sha256    {'a' * 64}  tiny.gguf:output.weight\nsha256    {'b' * 64}  tiny.gguf\n", "llama-gguf-hash"),
        (f"xxh64     {'a' * 16}  tiny.gguf\n", "llama-gguf-hash"),
        ("1234567890 416 tiny.gguf\n", "cksum"),
    ],
)
def test_another_tools_output_is_named_and_fails_nothing(cli, tmp_path, lines, tool):
    (folder := tmp_path / "download").mkdir()
    small_gguf(folder / "tiny.gguf")
    (folder / "tiny.gguf.sha256").write_text(lines)
    assert tool in said(audit(cli, folder, verdict="unverified"), "not_checked")["tiny.gguf.sha256"]
