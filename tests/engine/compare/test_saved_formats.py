"""What the comparator has ever written keeps opening, and what a newer program wrote is refused."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engine.compare.capture.file import CAPTURE
from engine.compare.capture.row_store import RowStore
from engine.compare.inputs.layout import Layout
from engine.core.checkpoint import PIECE, Pieces
from tests.support import DATA, kl_column, read_json

SAVED = DATA / "saved"


def test_a_capture(cli):
    output = cli.json("compare", SAVED / "capture-v1/tiny.capture", SAVED / "capture-v1/logits.npy", "--rows")
    assert kl_column(output) == pytest.approx([0] * 4, abs=1e-9)


def test_the_progress_of_a_capture():
    folder = SAVED / "progress-v1-capture"
    store = RowStore(pieces := Pieces(folder), Layout.without_tokens(2, 3))
    assert store.read(slice(0, 3)).tolist() == np.load(folder / "hidden.npy").tolist()
    assert pieces.load("inputs", dict[str, str])["--format"] == "capture"


def test_a_run_with_nonfinite_rows_and_a_cut_vocabulary(cli):
    path = SAVED / "run-v1/nonfinite/comparison.ascope"
    [found], [expected] = (
        output["candidates"]
        for output in (cli.json("show", path, "--rows", status=1), read_json(path.with_suffix(".json")))
    )
    assert [row.get("nonfinite_cause") for row in found["rows"]] == [None, "reference", "candidate"]
    assert (found["rows"], found["largest_left_out"]) == (expected["rows"], pytest.approx(0.25))


def test_newer_versions_are_refused(cli):
    shutil.copytree(SAVED / "progress-v1", "progress")
    for kind, name in ((CAPTURE, "new.capture"), (PIECE, "progress/outline.piece")):
        with replace(kind, version=kind.version + 1).write(Path(name), {}, force=True):
            pass
    assert "newer than this program" in cli.refusal("compare", "new.capture", "new.capture")
    assert "newer than this program" in cli.refusal("show", "progress")
