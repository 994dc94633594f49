import csv
from pathlib import Path

import pytest

import resources
from engine.reader.answering import Answerer
from engine.reader.scorecard.questions import Question, read_questions
from tests.support import DATA, write_lines

QUESTION = "When did the tide mill stop?"


@pytest.fixture
def scoring(models):
    return "reader", "evaluate", "own.jsonl", *models, "--corpus", resources.EXAMPLE_NOTES, "--max-new-tokens", 4


@pytest.fixture
def own(cli, models, tmp_path):
    """The first question's known answer is what the tiny model says."""
    asking = "--corpus", resources.EXAMPLE_NOTES, "--question", QUESTION, "--max-new-tokens", 4
    said = cli.json("reader", "ask", *models, *asking)["results"][0]["reader"]["anchor"]
    rows = [(QUESTION, ["zebra", said]), ("Who keeps zebras?", ["zebra"]), ("Who is king?", [])]
    return write_lines(tmp_path / "own.jsonl", [{"question": text, "answers": known} for text, known in rows])


def test_wrong_answers_are_counted_by_cause_and_set_beside_an_earlier_run(cli, scoring, own, tiny_reranker):
    first = cli.json(*scoring, "--out", "first.ascope")
    assert [result["cause"] for result in first["results"]] == [None, "not_in_corpus", "unfounded"]
    assert first["causes"] == {"not_in_corpus": 1, "unfounded": 1}
    rates = first["rates"]
    assert [rates[key] for key in ("correct", "exact", "answered", "declined")] == [1 / 3, 0.5, 1, 0]

    strict = *scoring, "--reranker", tiny_reranker, "--min-score", 99, "--beside", "first.ascope"
    beside = cli.json(*strict, "--out", "second.ascope", "--report", "second.csv")["beside"]
    assert (beside["mended"], beside["broken"], beside["change"]["difference"]) == (["Who is king?"], [QUESTION], 0)
    assert "1 mended, 1 broken" in cli("show", "second.ascope", "--rows").out
    rows = list(csv.DictReader(Path("second.csv").read_text(encoding="utf-8-sig").splitlines(keepends=True)))
    assert [row["earlier_correct"] + row["correct"] for row in rows] == ["10", "00", "01"]
    assert [cli("export", "second.ascope", f"report{suffix}").status for suffix in (".html", ".pdf", ".md")] == [0] * 3


def test_a_stopped_evaluation_asks_only_what_is_left(cli, scoring, own, watching):
    whole = cli.json(*scoring)
    with watching(Answerer, "answer", stop_at=3):
        assert cli(*scoring, "--out", "run.ascope").status == 130
    with watching(Answerer, "answer") as calls:
        assert cli.json(*scoring, "--out", "run.ascope", "--resume")["results"] == whole["results"]
    assert len(calls) == 1


def test_what_cannot_be_set_beside_is_refused_before_any_question_is_asked(cli, scoring, own, watching):
    cli.json(*scoring, "--max-examples", 1, "--out", "first.ascope")
    write_lines(own, [{"question": "Another?", "answer": "yes"}])
    with watching(Answerer, "answer") as calls:
        assert "asked none of these" in cli.refusal(*scoring, "--beside", "first.ascope")
        assert "not an evaluation of a corpus" in cli.refusal(
            *scoring, "--beside", DATA / "saved/run-v1/answers.ascope"
        )
        assert "Add --corpus" in cli.refusal("reader", "evaluate", own, "--beside", "first.ascope")
    assert not calls


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", '{"question": "When, then?", "answers": [1928, "’28"]}\n{"Query": "Who?", "expected": null}'),
        ("q.csv", '\ufeffMy tests\r\nId,Question,Answer\r\n1,"When, then?",1928 | ’28\r\n2,Who?\r\n'),
        ("q.csv", "question;expected\nWhen, then?;1928|’28\nWho?;\n"),
    ],
)
def test_questions_are_read_as_people_keep_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_questions(tmp_path / name) == [Question("When, then?", ("1928", "’28")), Question("Who?", ())]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("q.jsonl", '{"question": "Who?"}', "line 1 lacks a question or its answers"),
        ("q.jsonl", '{"question": "Who?", "answers": {"text": ["Ada"]}}', "neither a text nor a number"),
        ("q.csv", "question,answer\nWhen, then?,1928\n", "line 2 has more cells"),
        ("q.csv", "question,answer\nWho?,-\n", "no letter or digit"),
        ("q.csv", "question,answer\n", "holds no questions"),
    ],
)
def test_a_bad_question_is_named(cli, tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    assert words in cli.refusal("reader", "evaluate", name, "--corpus", resources.EXAMPLE_NOTES)
