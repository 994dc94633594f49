from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from engine.reader.evaluation.job import derangement
from engine.reader.evaluation.result import area_under_curve, paired_means, paired_rates
from engine.reader.scoring import is_correct, word_f1
from engine.runs.run_file import load_run
from tests.builders import write_manifest
from tests.engine.reader.samples import hotpot_rows
from tests.support import DATA, write_lines


@pytest.mark.parametrize(
    ("output", "answers", "correct", "f1"),
    [
        ("The Tide-Mill.", ["tidemill"], True, 1),
        ("It was in 1928, they say", ["1793", "1928"], True, 2 / 7),
        ("\nA mill\n1928", ["1928"], False, 0),
        ("mill mill", ["tide mill"], False, 0.5),
        ("wheat", ["The The"], False, 0),
        ("", ["x"], False, 0),
    ],
)
def test_answers_are_scored_as_in_the_paper(output, answers, correct, f1):
    assert (is_correct(output, answers), word_f1(output, answers)) == (correct, pytest.approx(f1))


@given(st.lists(st.integers(0, 4), min_size=1), st.lists(st.integers(0, 4), min_size=1))
def test_the_area_is_mann_and_whitneys(positives, negatives):
    area = area_under_curve(positives + negatives, [True] * len(positives) + [False] * len(negatives))
    assert area == pytest.approx(stats.mannwhitneyu(positives, negatives).statistic / len(positives) / len(negatives))


def test_the_interval_of_f1_is_students():
    first, second = np.random.default_rng(0).random((2, 30)).tolist()
    assert paired_means(first, second).interval == pytest.approx(stats.ttest_rel(first, second).confidence_interval())
    assert paired_means(first[:5], second[:5]).interval is None


@pytest.mark.parametrize(("questions", "wins", "losses"), [(20, 0.1, 0.1), (50, 0.02, 0.0), (200, 0.2, 0.1)])
def test_the_interval_of_accuracy_covers_the_truth(questions, wins, losses):
    draws = np.random.default_rng(0).choice([1, -1, 0], (1000, questions), p=[wins, losses, 1 - wins - losses])
    intervals = [paired_rates(draw == 1, draw == -1).interval for draw in draws]
    assert np.mean([low <= wins - losses <= high for low, high in intervals]) >= 0.935
    assert paired_rates([True] * 3, [False] * 3).sign == 0
    assert paired_rates([True] * 12, [False] * 12).sign == 1


@given(st.integers(2, 30), st.integers(0, 99))
def test_shuffling_moves_every_row_of_features(length, seed):
    order = derangement(length, seed, "ab12")
    assert sorted(order) == list(range(length))
    assert all(place != source for place, source in enumerate(order))


def test_the_arms_answer_as_asking_does(cli, artifact, models, tmp_path):
    parts = torch.load(artifact / "checkpoint.pt")
    parts["r_former"]["input_layer.weight"] *= 100  # a random encoder's features hardly vary
    parts["llama_proj"]["weight"] *= 10
    torch.save(parts, artifact / "checkpoint.pt")
    write_manifest(artifact)
    rows = hotpot_rows(range(6), documents=3)
    settings = (*models, "--max-new-tokens", 5, "--explain")
    output = cli.json(
        "reader", "evaluate", artifact, write_lines(tmp_path / "qa.jsonl", rows), *settings, "--out", "run"
    )
    queries = [
        row | {"documents": [{"id": title, "title": title, "text": "".join(text)} for title, text in row["context"]]}
        for row in rows
    ]
    asked = cli.json("reader", "ask", artifact, "--queries", write_lines(tmp_path / "q.jsonl", queries), *settings)
    for trial, result in zip(output["results"], asked["results"], strict=True):
        for arm, answer in (("r2ag", result["reader"]["anchor"]), ("plain", result["plain"]["answer"])):
            assert trial["arms"][arm]["answer"] == answer.partition("\n")[0].strip()
    assert any(trial["arms"]["r2ag"] != trial["arms"]["shuffled_features"] for trial in output["results"])
    hits = [trial["supporting"][np.argmax(trial["effect"])] for trial in output["results"]]
    assert output["explanation"]["top_effect"] == pytest.approx(np.mean(hits))
    assert list(output["arms"]) == ["plain", "r2ag", "shuffled_features"]
    assert output["held_out"] is None
    assert cli.json("show", "run") == output


def test_questions_that_were_trained_on_are_left_out_or_flagged(cli, questions, models):
    cli.json("reader", "train", questions, *models, "--width", 8, "--steps", 0, "--out", "reader")
    evaluate = ("reader", "evaluate", "reader", questions, "--ranking-only")
    assert cli.json(*evaluate)["held_out"] is False
    write_lines(questions, hotpot_rows([20], documents=2) + hotpot_rows(range(9, 20)) + hotpot_rows([21], documents=2))
    output = cli.json(*evaluate, "--max-examples", 5)
    assert [trial["id"] for trial in output["results"]] == ["12", "13", "14", "15", "16"]
    assert [warning[:11] for warning in output["warnings"]] == ["Left out 3 ", "Skipped 1 q"]
    assert "time ran out after 1 of the 8" in cli.json(*evaluate, "--minutes", 1e-9)["warnings"][-1]
    write_lines(questions, hotpot_rows([20], documents=2))
    assert "has the 4 documents" in cli.refusal(*evaluate)


def test_the_questions_where_arms_differ_are_listed_and_exported(cli, tmp_path):
    saved = DATA / "saved/run-v1/evaluation.ascope"
    differing = [trial["question"] for trial in cli.json("show", saved)["results"] if trial["arms_differ"]]
    assert [cli("export", saved, f"report{suffix}").status for suffix in (".html", ".csv")] == [0, 0]
    assert differing
    for text in (cli("show", saved, "--rows").out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert all(question in text for question in differing)


def test_a_summary_says_when_it_cannot_tell():
    saved = load_run(DATA / "saved/run-v1/evaluation.ascope")
    trial = next(trial for trial in saved.trials if not trial.arms_differ)
    trial = replace(trial, supporting=(False,) * len(trial.supporting))
    few, many = (replace(saved, trials=(trial,) * times).summary() for times in (2, 30))
    assert few.badge == "Too few questions to tell"
    assert "too few questions to tell" in few.headline
    assert "make no measurable difference" in many.headline
    assert "no AUC, because no document that was read is a supporting one" in few.headline


def test_the_first_questions_of_a_folder_come_from_every_file(cli, artifact, models, tmp_path):
    (folder := tmp_path / "qa").mkdir()
    write_lines(folder / "a_dev.jsonl", hotpot_rows(range(5)))
    write_lines(folder / "b_dev.jsonl", hotpot_rows([9]))
    output = cli.json("reader", "evaluate", artifact, folder, *models, "--ranking-only", "--max-examples", 3)
    assert [trial["id"] for trial in output["results"]] == ["0", "9", "1"]


def test_forgotten_data_is_named(cli, artifact):
    assert "is a reader, and no questions were given" in cli.refusal("reader", "evaluate", artifact)
