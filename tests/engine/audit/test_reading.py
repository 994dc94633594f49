"""The one pass over the files: the scan, progress, memory, and files that misbehave."""

import csv
import errno
import os
import re
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from engine.audit import verification
from engine.audit.weights.scan import NonFiniteScan
from engine.models import gguf_header
from engine.models.values import decode
from tests.builders import CHAT_TEMPLATE
from tests.engine.audit.downloads import WEIGHTS, audit, edit_tensors, failures, raw_safetensors, said, small_gguf
from tests.support import flip_byte, read_json


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("F8_E4M3", torch.float8_e4m3fn),
        ("F8_E5M2", torch.float8_e5m2),
        ("F8_E4M3FNUZ", torch.float8_e4m3fnuz),
        ("F8_E5M2FNUZ", torch.float8_e5m2fnuz),
        ("F8_E8M0", torch.float8_e8m0fnu),
        ("BF16", torch.bfloat16),
    ],
)
def test_every_bit_pattern_decodes_as_in_torch(name, kind):
    data = np.arange(2**16, dtype="<u2").tobytes()
    np.testing.assert_array_equal(decode(name, data), torch.frombuffer(bytearray(data), dtype=kind).float())


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e5m2])
def test_the_scan_counts_nans_and_infinities_only_on_request(cli, tmp_path, kind):
    values = torch.ones(700_001)
    values[[0, -1]], values[300_000] = torch.nan, -torch.inf
    mask = torch.tensor([-torch.inf])
    save_file(
        {"w": values.to(kind), "fine": torch.ones(3), "ids": torch.tensor([-1]), "causal_mask": mask}, tmp_path / "a"
    )
    audit(cli, "a", verdict="unverified")
    found = failures(cli, "a", "--scan")
    assert list(found) == ["w"]
    assert "2 NaNs and 1 infinite value among 700,001, in a" in found["w"]


@given(st.integers(1, 300))
def test_the_scan_finds_a_bad_block_however_the_file_is_cut_into_pieces(tmp_path, length):
    values = np.ones((3, 64), np.float32)
    tensors = {"a": values.astype(np.float16), "q": (values, gguf.GGMLQuantizationType.Q8_0), "z": values * np.inf}
    file = gguf_header.read(path := small_gguf(tmp_path / "a.gguf", tensors), "a.gguf")
    data, scan, scale = bytearray(path.read_bytes()), NonFiniteScan(file), file.tensors[1].start + 2 * 34
    data[scale : scale + 2] = np.float16("nan").tobytes()
    for start in range(0, len(data), length):
        scan.update(memoryview(data)[start : start + length])
    assert {tensor.name: counts for tensor, counts in scan.nonfinite.items()} == {"q": (32, 0), "z": (0, 192)}


def test_memory_does_not_grow_with_the_file(cli, tmp_path):
    length = 2**26
    for name, last in (("a", b"\0"), ("b", b"\1")):
        header = {"w": {"dtype": "BF16", "shape": [length // 2], "data_offsets": [0, length]}}
        raw_safetensors(tmp_path / name, header, bytes(length - 1) + last)
    tracemalloc.start()
    assert failures(cli, "a", "--scan", "--expect-sha256", "0" * 64)
    assert cli.json("diff", "a", "b", status=1)["changed"][0]["changed_share"] == 2 / length
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < length / 8


@pytest.fixture
def sealed(cli, model):
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    return model


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_loops_pipes_and_links_out_become_findings(cli, sealed, tmp_path):
    (sealed / "loop").symlink_to("loop")
    (sealed / "round").symlink_to(".")
    (sealed / "dangling").symlink_to("nothing")
    (sealed / "config.json").unlink()
    os.mkfifo(sealed / "config.json")
    (sealed / WEIGHTS).symlink_to((sealed / WEIGHTS).rename(tmp_path / "outside"))
    output = audit(cli, sealed, verdict="failed")
    causes = {"loop": "loop", "dangling": "missing", "config.json": "pipe", WEIGHTS: "leaves the folder"}
    assert {name: causes[name] in text for name, text in said(output, "failed").items()} == dict.fromkeys(causes, True)
    assert "not followed" in said(output, "warning")["round"]
    assert "matches" in said(output, "ok")["tokenizer.json"]


@pytest.mark.parametrize("name", [WEIGHTS, "config.json", "SHA256SUMS"])
def test_an_unreadable_file_is_a_finding(cli, sealed, monkeypatch, name):
    def refusing(path, *arguments, open_file=Path.open, **options):
        if path.name == name:  # permissions would not stop a test that runs as root
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", refusing)
    assert failures(cli, sealed) == {name: "It cannot be read: Permission denied. Check its permissions."}


def test_a_file_that_changes_after_its_header_was_read_is_a_finding(cli, sealed, monkeypatch):
    def after_a_write(path, *rest, stream=verification.stream):
        if path.name == WEIGHTS:
            path.write_bytes(path.read_bytes() + b"more")
        stream(path, *rest)

    monkeypatch.setattr(verification, "stream", after_a_write)
    found = failures(cli, sealed)
    assert list(found) == [WEIGHTS]
    assert "changed while it was being read" in found[WEIGHTS]


@pytest.mark.parametrize("suffix", [".html", ".md", ".pdf", ".csv", ".json"])
def test_an_audit_and_a_diff_export_as_reports(cli, sealed, tiny_model, tmp_path, suffix):
    from pypdf import PdfReader

    def text_of(path):
        return (
            " ".join(page.extract_text() for page in PdfReader(path).pages)
            if suffix == ".pdf"
            else path.read_text("utf-8")
        )

    edit_tensors(sealed / WEIGHTS, lambda tensors: tensors["model.norm.weight"].fill(2))
    flip_byte(sealed / "chat_template.jinja", 9)
    cli.json("audit", sealed, "--out", "run", status=1)
    cli.json("export", "run", report := tmp_path / f"audit{suffix}")
    assert "does not match SHA256SUMS" in text_of(report)
    assert ("model.norm.weight" in text_of(report)) == (suffix != ".csv")
    cli.json("diff", tiny_model, sealed, "--report", report := tmp_path / f"diff{suffix}", status=1)
    assert "model.norm.weight" in text_of(report)
    if suffix == ".csv":
        assert next(csv.DictReader(text_of(report).splitlines()))["relative_change"] == "1.0"
    if suffix == ".json":
        assert read_json(tmp_path / "audit.json")["documents"]["config.json"]["vocab_size"] == 384


def test_a_listed_file_in_an_unreadable_folder_is_not_called_missing(cli, sealed, monkeypatch):
    def refusing(path, scan=os.scandir):
        if Path(path).name == "closed":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scan(path)

    (sealed / "closed").mkdir()
    with (sealed / "SHA256SUMS").open("a") as listing:
        listing.write(f"{'0' * 64}  closed/file\n")
    monkeypatch.setattr(os, "scandir", refusing)
    assert list(failures(cli, sealed)) == ["closed"]


def test_a_report_gives_one_row_to_a_tensor_that_every_layer_has(cli, sealed, tmp_path):
    cli.json("audit", sealed, "--report", "audit.html")
    report = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert (report.count("up_proj"), "model.layers.0.mlp.up_proj.weight" in report) == (1, True)
    assert "… and 9 more tensors" in report


def test_tensors_prints_every_tensor_with_its_file_and_the_chat_template(cli, model):
    short, full = cli("audit", model).out, cli("audit", model, "--tensors").out
    assert ("up_proj" in short, CHAT_TEMPLATE in short) == (False, False)
    assert re.findall(rf"layers\.(\d)\.mlp\.up_proj\.weight +F32 +96 × 64 .* {WEIGHTS}", full) == ["0", "1"]
    assert (CHAT_TEMPLATE in full, "well-formed" in full, "vocab_size" in full) == (True, False, False)
