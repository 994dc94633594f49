"""What the comparator has ever written keeps opening, and what a newer program wrote is refused."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engine import api
from engine.compare.gates import Gate
from engine.compare.inputs.layout import Layout
from engine.compare.running.replay import RowStore
from engine.compare.sources.capture_file import CAPTURE
from engine.core.checkpoint import PIECE, Pieces
from tests import builders
from tests.support import DATA, kl_column, read_json

SAVED = DATA / "saved"


@pytest.mark.parametrize("folder", ["capture-v1", "capture-v2"])
def test_a_capture(cli, folder):
    output = cli.json("compare", SAVED / folder / "tiny.capture", SAVED / folder / "logits.npy", "--rows")
    assert kl_column(output) == pytest.approx([0] * 4, abs=1e-9)


def test_a_capture_still_judges_a_candidate(cli, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "a.gguf", eos_token_id=7, tokenizer_pre="", chat_template="")
    [candidate] = cli.json("compare", SAVED / "capture-v2/tiny.capture", path)["candidates"]
    assert {mismatch["kind"] for mismatch in candidate["mismatches"]} == set(candidate["checked"])
    assert len(candidate["checked"]) == 4


def test_a_run_of_version_1_keeps_its_intervals_until_it_is_gated():
    saved = api.load_run(SAVED / "run-v1/explained.ascope")
    gated = Gate.of({"max_mean_kl": 1}).apply(saved)
    assert gated.pairs[0].interval[1] > saved.pairs[0].interval[1]
    assert gated.candidates[0].aggregate.mean_kl_interval[1] > saved.candidates[0].aggregate.mean_kl_interval[1]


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
