"""What the reader wrote at each version of its formats must keep working."""

import json
import shutil

import pytest

import resources
from engine.core.checkpoint import PIECE, Pieces
from engine.core.progress import Progress
from engine.models.locate import find_on_disk
from engine.reader.training.loop import TrainingState
from engine.runs.run_file import load_run
from tests.builders import write_manifest
from tests.engine.reader.samples import hotpot_rows
from tests.support import DATA, read_json, write_lines

SAVED = DATA / "saved"
DIAGNOSED = SAVED / "run-v1/diagnosed/answers.ascope"


@pytest.fixture
def trained(tmp_path):
    return shutil.copytree(SAVED / "reader-v1", tmp_path / "trained")


@pytest.fixture
def asking(trained, models):
    return (
        "reader",
        "ask",
        trained,
        *models,
        "--corpus",
        resources.EXAMPLE_NOTES,
        "--question",
        "?",
        "--max-new-tokens",
        2,
    )


def keys_of(value, above=()):
    """Every path of keys in parsed JSON."""
    if isinstance(value, list):
        return {path for item in value for path in keys_of(item, above)}
    items = value.items() if isinstance(value, dict) else ()
    return {above, *(path for key, item in items for path in keys_of(item, (*above, key)))}


def test_a_trained_reader_keeps_auditing_and_knows_its_questions(cli, trained, models, tmp_path):
    assert cli.json("audit", trained)["verdict"] == "verified"
    questions = write_lines(tmp_path / "questions.jsonl", hotpot_rows(range(8), documents=3))
    output = cli.json("reader", "evaluate", trained, questions, *models, "--max-new-tokens", 2)
    assert [trial["id"] for trial in output["results"]] == ["6", "7"]


def test_a_reader_of_a_newer_version_is_refused(cli, trained, asking):
    record = trained / "training.json"
    record.write_text(json.dumps(read_json(record) | {"version": 3, "questions": None}))
    write_manifest(trained)
    assert "version 3, which is newer than this program" in cli.refusal(*asking)


def test_a_reader_whose_line_endings_were_converted_is_refused_for_that(cli, trained, asking):
    record = trained / "training.json"
    record.write_bytes(record.read_bytes().replace(b"\n", b"\r\n"))
    assert "line endings" in cli.refusal(*asking)


def test_saved_training_keeps_resuming(cli, models, tiny_model, tiny_encoder, tmp_path):
    folder = shutil.copytree(SAVED / "training-progress-v1", tmp_path / "reader.unfinished")
    saved = Pieces(folder).load("state", TrainingState).losses
    inputs = Pieces(folder).load("inputs", dict) | {  # random models have other bytes with each version of torch
        "the base model": find_on_disk(str(tiny_model), "language model").tree_hash(Progress()),
        "the encoder": find_on_disk(str(tiny_encoder), "encoder").tree_hash(Progress()),
    }
    with PIECE.write(folder / "inputs.piece", {"value": inputs}, force=True):
        pass
    settings = "--width", 4, "--steps", 4, "--device", "cpu", "--resume"
    questions = (folder / "questions.jsonl").rename(tmp_path / "questions.jsonl")
    losses = cli.json("reader", "train", questions, *models, *settings, "--out", "reader")["losses"]
    assert (len(saved.answer), len(losses["answer"])) == (1, 4)
    assert (losses["warming"], losses["answer"][:1]) == (saved.warming, saved.answer)


def test_a_hand_off_keeps_its_keys(cli, asking, tmp_path):
    saved = SAVED / "handoff-v1/patch.jsonl"
    assert json.loads(load_run(DIAGNOSED).handoff_file()) == read_json(saved)
    cli.json(*asking, "--handoff", "patch.jsonl")
    assert keys_of(read_json(tmp_path / "patch.jsonl")) == keys_of(read_json(saved))


def test_a_saved_diagnosis_keeps_opening(cli):
    output, expected = cli.json("show", DIAGNOSED, status=1), read_json(DIAGNOSED.with_suffix(".json"))
    assert keys_of(output) >= keys_of(expected)
    assert output["results"][0]["diagnosis"] == expected["results"][0]["diagnosis"]
    assert output["corpus"] == expected["corpus"]


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_its_report_has_the_cause_and_the_skipped_files(cli, tmp_path, suffix):
    assert cli("export", DIAGNOSED, report := tmp_path / f"report{suffix}").status != 2
    assert all(words in report.read_text(encoding="utf-8") for words in ("Retrieved but ignored", "plan.pdf"))


@pytest.mark.parametrize(("version", "ending"), [(1, "\nAnswer:"), (2, "<|end|>\nassistant:\n")])
def test_a_trained_reader_keeps_the_prompt_that_it_learnt(cli, models, queries, version, ending):
    arguments = SAVED / f"reader-v{version}", *models, "--queries", queries, "--max-new-tokens", 1
    [result] = cli.json("reader", "ask", *arguments)["results"]
    assert (result["prompt"].endswith(ending), result["arm"]) == (True, "r2ag")
