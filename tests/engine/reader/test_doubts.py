import math
from dataclasses import replace

import pytest

import resources
from engine.audit.formats.run import load_run
from engine.reader.doubts import doubt
from engine.reader.queries import Document, Query
from engine.reader.result import Effects

EXAMPLE = resources.EXAMPLES / "reader-answer.ascope"
NOTES = {"boiler.md": "Ivo serviced the boiler.", "people.csv": "Ada Brenn, 555", "sub/trip.md": "Ada Brenn drives."}


@pytest.fixture
def answers():
    return load_run(EXAMPLE)


def reading_of(answers, relevance, weights=None, anchor="Ada Brenn"):
    documents = tuple(Document(file, text, metadata={"file": file, "line": 3}) for file, text in NOTES.items())
    return replace(
        answers.readings[0],
        query=Query("1", "Who serviced the boiler?", documents),
        anchor=anchor,
        relevance_logits=tuple(math.log(share / (1 - share)) for share in relevance),
        effects=weights and Effects(0, 0, weights, weights),
    )


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ((0, 9, 0), "it rests on [2] people.csv, line 3, rated 6.0 %"),
        (None, "its words are only in [2] people.csv, line 3 and [3] trip.md, line 3, rated at most 9.0 %"),
        ((0, 0, 0), "its words are only in [2]"),
    ],
)
def test_a_distracted_answer_is_doubted_and_the_most_relevant_passage_is_shown(answers, weights, words):
    warning = doubt(reading_of(answers, (0.97, 0.06, 0.09), weights))
    assert words in warning
    assert "[1] boiler.md, line 3 is rated 97.0 % and says “Ivo serviced the boiler.”" in warning


@pytest.mark.parametrize(
    ("relevance", "weights", "anchor"),
    [
        ((0.97, 0.06, 0.09), (9, 8, 0), "Ada Brenn"),
        ((0.97, 0.8, 0.09), (0, 9, 0), "Ada Brenn"),
        ((0.97, 0.06, 0.09), None, "Ivo"),
        ((0.97, 0.06, 0.09), None, "Bren"),
    ],
)
def test_other_answers_are_not_doubted(answers, relevance, weights, anchor):
    assert doubt(reading_of(answers, relevance, weights, anchor)) == ""


def test_it_is_said_when_no_passage_seems_relevant(answers):
    assert doubt(reading_of(answers, (0.5, 0.1, 0.1))).startswith("No passage seems relevant: the highest is rated 50")


def test_a_doubt_is_the_first_warning(cli, ask, other_model, monkeypatch):
    monkeypatch.setattr("engine.reader.doubts._RELEVANT", 1)
    first, second, *_ = cli.json(*ask, "--model", other_model)["warnings"]
    assert first.startswith("No passage seems relevant")
    assert "not confirmed" in second


@pytest.mark.parametrize(
    ("weights", "cited"),
    [
        (None, "not measured"),
        ((0, 0, 0), "no document"),
        ((0, 8, 9), "[3] trip.md, line 3 and [2] people.csv, line 3"),
        ((7, 8, 9), "[3] trip.md, line 3, [2] people.csv, line 3 and 1 more"),
    ],
)
def test_the_verdict_cites_only_what_was_measured(answers, weights, cited):
    reading = reading_of(answers, (0.97, 0.06, 0.09), weights)
    assert replace(answers, readings=(reading,)).summary().figures[0] == ("Rests on", cited)


def test_a_report_puts_the_stop_token_in_words(cli, answers, tmp_path):
    [reading] = answers.readings
    plain = replace(reading.plain, tokens=("<b>", "<|im_end|>"))
    assert replace(reading, anchor="<b>", plain=plain).spelled_tokens == ["<b>", " (end of answer)"]
    assert cli("export", EXAMPLE, "report.html").status == 0
    assert "im_end" not in (tmp_path / "report.html").read_text(encoding="utf-8")
