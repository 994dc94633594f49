import errno
import gzip
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch

from engine.core.checkpoint import Checkpoint, Pieces
from engine.core.errors import AnchorscopeError, Cancelled
from engine.core.progress import Partial, Progress
from engine.models.devices import Compute
from engine.reader.artifact import Sizes
from engine.reader.datasets import data_files, is_training_data, read_examples, select_questions
from engine.reader.training.data import TrainingData
from engine.reader.training.job import train
from engine.reader.training.loop import Trainer, TrainingState
from engine.reader.training.request import TrainRequest
from engine.reader.training.result import Losses
from engine.runs.run_file import load_run
from tests.engine.reader.samples import as_musique, as_natural_questions, hotpot_rows, overriding
from tests.support import DATA, read_json, shared, write_lines

STEPS = 8
KILLED_IN_STEP_5 = """
import sys, psutil
from engine.cli.main import main
from engine.core.checkpoint import Checkpoint
from engine.reader.training.loop import Trainer
Checkpoint.is_due, run = True, Trainer.joint_step
Trainer.joint_step = lambda self, step, *rest: psutil.Process().kill() if step == 4 else run(self, step, *rest)
main(sys.argv[1:])
"""


@pytest.fixture
def fit(questions, models):
    return "reader", "train", questions, *models, "--width", 8, "--device", "cpu", "--steps", STEPS, "--out"


@pytest.fixture
def request_(questions, tiny_model, tiny_encoder, tmp_path):
    models = str(tiny_model), str(tiny_encoder)
    return TrainRequest(questions, *models, out=tmp_path / "stopped", width=8, steps=STEPS, compute=Compute("cpu"))


def weights(folder):
    return Path(folder, "checkpoint.pt").read_bytes()


def watching(on_step):
    """A progress that is told the number of each joint step as it ends."""
    steps = []

    def listen(event):
        if isinstance(event, Partial) and event.value.answer:
            steps.extend(event.value.answer)
            on_step(len(steps))

    return Progress(listen)


def test_every_layout_gives_the_same_examples(tmp_path):
    rows = hotpot_rows(range(3))
    (packed := tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(rows).encode("utf-16")))
    files = [
        packed,
        *(write_lines(tmp_path / f"{f.__name__}.jsonl", map(f, rows)) for f in (as_musique, as_natural_questions)),
    ]
    hotpot, musique, natural = (read_examples([file], Progress()) for file in files)
    assert hotpot == musique == [replace(example, has_no_split=False) for example in natural]
    assert [sum(example.supporting) for example in hotpot] == [1, 1, 1]
    assert all(map(is_training_data, [*files, tmp_path]))


def test_the_public_samples_are_read():
    folder = shared("qa")
    counts = {path.name[:10]: len(read_examples([path], Progress())) for path in folder.glob("*.json*")}
    assert sorted(counts.values()) == [2, 100, 100, 200, 200, 896]
    assert [path.name for path in data_files(folder, "evaluation")] == ["hotpotqa_dev.json.gz", "musique_dev.jsonl.gz"]


def test_training_lowers_the_answers_loss_and_writes_a_reader_that_audits_and_answers(cli, fit, questions, tiny_model):
    output = cli.json(*overriding(*fit, "reader", "--steps", 80, "--documents", 3, "--save-run", "run"))
    losses = output["losses"]["answer"]
    assert fmean(losses[-8:]) < 0.9 * fmean(losses[:8])
    audit = cli.json("audit", "reader", "--model", tiny_model, "--expect-sha256", output["manifest_sha256"])
    assert (audit["verdict"], audit["warnings"]) == ("verified", [])
    answers = cli.json("reader", "ask", "reader", "--corpus", questions, "--question", "Why?", "--max-new-tokens", 2)
    assert (answers["base_model"], len(answers["results"][0]["documents"])) == ("confirmed", 3)
    assert cli.json("show", "run") == output
    assert [cli("export", "run", f"run{suffix}").status for suffix in (".html", ".csv")] == [0, 0]
    assert not Path("reader.unfinished").exists()


def test_relevance_is_learned_with_standardising_folded_into_the_input_layer():
    features = np.random.default_rng(0).normal([0.8, 0.7, 0.9], 0.03, (30, 4, 5, 3)).astype(np.float32)
    training_data = TrainingData(np.zeros(0), features, (features[..., 0] > 0.8).astype(np.float32), 0)
    trainer = Trainer(Sizes(5, 16, 8), training_data, 0.1, seed=0)
    for step in range(150):
        trainer.warm_up_step(step)
    logits = trainer.averaged_conditioner()(torch.from_numpy(features[:, 0])).relevance_logits.numpy()
    assert ((logits > 0) == training_data.supporting[:, 0]).mean() > 0.9


def test_the_seed_decides_the_weights(cli, fit):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli.json(*overriding(*fit, name, "--seed", seed, "--batch", 2, "--steps", 3))
    assert weights("a") == weights("b") != weights("c")


def test_a_time_budget_ends_with_a_whole_artifact_and_says_how_to_repeat_it(cli, fit, questions):
    write_lines(questions, hotpot_rows(range(40)))
    output = cli.json(*fit, "short", "--minutes", 1e-6)
    assert "16 questions (--max-examples) and 1 step (--steps)" in output["warnings"][-1]
    cli.json(*overriding(*fit, "repeated", "--max-examples", 16, "--steps", 1))
    assert weights("short") == weights("repeated")


@pytest.mark.parametrize("fault", ["cancel", "ctrl-c", "full disk"])
def test_a_stopped_run_resumes_to_the_same_weights_from_where_it_was(cli, fit, request_, monkeypatch, fault):
    unbroken = cli.json(*fit, "unbroken")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def stop(step):
        if step == 5 and fault == "cancel":
            progress.cancel()
        elif step == 5 and fault == "ctrl-c":
            raise KeyboardInterrupt
        elif step == 5:
            patch.setattr("os.fsync", full)

    with monkeypatch.context() as patch, pytest.raises((Cancelled, KeyboardInterrupt, AnchorscopeError)):
        patch.setattr(Checkpoint, "is_due", fault != "cancel")
        train(request_, progress := watching(stop))
    assert not request_.out.exists()
    assert cli("audit", "stopped.unfinished").status != 0
    assert "--resume" in cli.refusal(*fit, "stopped")
    reports = []
    resumed = train(replace(request_, resume=True), watching(reports.append))
    assert reports == list(range(5, STEPS + 1))
    assert resumed.losses.answer == unbroken["losses"]["answer"]
    assert weights("stopped") == weights("unbroken")


def test_a_killed_run_resumes_to_the_same_weights(cli, fit):
    settings = ("--threads", torch.get_num_threads())
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_IN_STEP_5, *map(str, (*fit, "killed", *settings))], timeout=300
    )
    assert (killed.returncode != 0, Path("killed").exists()) == (True, False)
    assert len(Pieces(Path("killed.unfinished")).load("state", TrainingState).losses.answer) == 4
    cli.json(*fit, "killed", *settings, "--resume")
    cli.json(*fit, "unbroken", *settings)
    assert weights("killed") == weights("unbroken")


def test_changed_inputs_refuse_to_resume_by_name(cli, fit, request_, questions, other_model):
    with pytest.raises(Cancelled):
        train(request_, progress := watching(lambda step: progress.cancel()))
    for change, name in ((("--seed", 1), "the seed"), (("--model", other_model), "the base model")):
        assert f"{name} changed" in cli.refusal(*overriding(*fit, "stopped", "--resume", *change))
    write_lines(questions, hotpot_rows(range(1, 13)))
    assert "the data changed" in cli.refusal(*fit, "stopped", "--resume")


def test_a_file_with_no_split_keeps_a_fifth_for_evaluation(cli, fit, questions):
    write_lines(questions, map(as_natural_questions, hotpot_rows(range(40))))
    trained = cli.json(*overriding(*fit, "reader", "--steps", 0))["questions"]
    evaluation = cli.json("reader", "evaluate", "reader", questions, "--ranking-only")
    assert 0 < evaluation["questions"] == 40 - trained < 16


def test_questions_with_one_document_borrow_distractors(cli, fit, questions):
    rows = [
        {"question": f"Who is {n}?", "answers": [f"Jo{n}"], "ctxs": [{"text": f"Jo{n}, Jo{n + 1}", "isgold": True}]}
        for n in range(30)
    ]
    examples = read_examples([write_lines(questions, rows)], Progress())
    first, again, other = (select_questions(examples, examples, 20, None, seed, "")[0] for seed in (0, 0, 1))
    assert first == again != other
    assert len({example.supporting for example in first}) > 5
    for example in first:
        texts = [document.text for document in example.query.documents]
        assert len(set(texts)) == 20
        assert tuple(example.answers[0] in text.split(", ") for text in texts) == example.supporting
    trained = cli.json(*overriding(*fit, "reader", "--steps", 0))
    for output in (trained, cli.json("reader", "evaluate", "reader", questions, "--ranking-only")):
        assert any("up to 4 documents with distractors borrowed" in warning for warning in output["warnings"])
    assert "Give more questions" in cli.refusal(*fit, "other", "--documents", 40)


def test_documents_are_cut_to_fit_the_model_unless_their_length_is_given(cli, fit, questions, tmp_path):
    rows = hotpot_rows(range(3), documents=10)
    for row in rows:
        for _, sentences in row["context"]:
            sentences.append(" QZX" * 150)
    write_lines(questions, rows)
    fit = (*fit[:-1], "--prompt", "reference", fit[-1])
    refusal = cli.refusal(*fit, "reader", "--document-chars", 600)
    assert ("longer than 2,048" in refusal, "--resume" in refusal, list(tmp_path.glob("reader*"))) == (True, False, [])
    output = cli.json(*overriding(*fit, "reader", "--steps", 1))
    chars = read_json(tmp_path / "reader/artifact-manifest.json")["max_document_chars"]
    assert 100 < chars < 600
    assert f"cut to {chars} characters" in output["warnings"][0]
    assert output["lessons"] == cli.json("reader", "evaluate", "reader", questions)["questions"] == 3


def test_rows_past_the_last_question_used_are_not_counted_as_skipped(cli, fit, questions):
    write_lines(questions, hotpot_rows(range(4)) + hotpot_rows([4], documents=2))
    assert "Skipped" not in str(cli.json(*overriding(*fit, "reader", "--steps", 0, "--max-examples", 2))["warnings"])


@pytest.mark.parametrize(("answer", "rose"), [([1.0, 2.0], True), ([2.0, 1.0], False)])
def test_the_summary_counts_what_taught_answers_and_remarks_on_a_rising_loss(answer, rose):
    saved = load_run(DATA / "saved/run-v1/training.ascope")
    headline = replace(saved, questions=12, lessons=9, losses=Losses([], answer, answer)).summary().headline
    assert "12 questions taught relevance, and 2 taught answers" in headline
    assert ("loss rose" in headline) == rose


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--documents", 5), "the most is 4"),
        (("--minutes", "nan"), "`--minutes` is 'nan'. Give a number above 0"),
        (("--width", 6), "multiple of 4"),
        (("--out", "."), "which is an input"),
        (("--out", "elsewhere"), "holds other files"),
        (("--save-run", "reader/run"), "unlisted file"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_leave_nothing(cli, fit, more, cause, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/notes.txt").write_text("Mine.")
    assert cause in cli.refusal(*overriding(*fit, "reader", *more))
    assert not list(tmp_path.glob("reader*"))


def test_an_existing_reader_is_kept(cli, fit):
    cli.json(*overriding(*fit, "reader", "--steps", 0))
    assert "already exists" in cli.refusal(*fit, "reader")
    before = weights("reader")
    cli.json(*overriding(*fit, "reader", "--steps", 1, "--force"))
    assert weights("reader") != before


def test_an_fp8_model_is_refused(cli, fit, tiny_model, tmp_path):
    config = shutil.copytree(tiny_model, tmp_path / "fp8") / "config.json"
    config.write_text(json.dumps(read_json(config) | {"quantization_config": {"quant_method": "fp8"}}))
    assert "no gradient" in cli.refusal(*overriding(*fit, "reader", "--model", config.parent))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_cpus_first_loss(cli, fit):
    cuda, cpu = (
        cli.json(*overriding(*fit, device, "--device", device))["losses"]["answer"][0] for device in ("cuda", "cpu")
    )
    assert cuda == pytest.approx(cpu, rel=1e-3)
