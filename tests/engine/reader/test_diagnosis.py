import math
import shutil
from dataclasses import replace

import pytest

import resources
from engine.reader.diagnosis import diagnose, relevance_warning
from engine.reader.presenter import token_table
from engine.reader.queries import Document, Query
from engine.reader.result import Effects, Search, Skipped
from engine.reader.scoring import holds
from engine.reader.sentences import Sentence
from engine.runs.run_file import load_run
from tests.builders import query
from tests.engine.reader.samples import overriding
from tests.support import DATA, write_lines

EXAMPLE = DATA / "saved/run-v1/explained/answers.ascope"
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
    warning = relevance_warning(reading_of(answers, (0.97, 0.06, 0.09), weights))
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
    assert relevance_warning(reading_of(answers, relevance, weights, anchor)) == ""


def test_it_is_said_when_no_passage_seems_relevant(answers):
    assert relevance_warning(reading_of(answers, (0.5, 0.1, 0.1))).startswith(
        "No passage seems relevant: the highest is rated 50"
    )


def test_a_doubt_is_the_first_warning(cli, ask, other_model, monkeypatch):
    monkeypatch.setattr("engine.reader.diagnosis._RELEVANT", 1)
    first, second, *_ = cli.json(*overriding(*ask, "--model", other_model))["warnings"]
    assert first.startswith("No passage seems relevant")
    assert "not confirmed" in second


@pytest.mark.parametrize(
    ("weights", "cited"),
    [
        (None, None),
        ((0, 0, 0), "no document"),
        ((0, 8, 9), "[3] trip.md, line 3 and [2] people.csv, line 3"),
        ((7, 8, 9), "[3] trip.md, line 3, [2] people.csv, line 3 and 1 more"),
    ],
)
def test_the_verdict_cites_only_what_was_measured(answers, weights, cited):
    reading = reading_of(answers, (0.97, 0.06, 0.09), weights)
    assert dict(replace(answers, readings=(reading,)).summary().figures).get("Rests on") == cited


def test_a_report_puts_the_stop_token_in_words(cli, answers, tmp_path):
    [reading] = answers.readings
    plain = replace(reading.plain, tokens=("<b>", "<|im_end|>"), r2ag_answer="<b>")
    tokens = token_table(plain).columns[0]
    assert [tokens.cell(row) for row in range(2)] == ["“<b>”", "(end of answer)"]
    assert cli("export", EXAMPLE, "report.html").status == 0
    assert "im_end" not in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "words", "found"),
    [
        ("Ask Zoë Müller.", "zoe muller", True),
        ("The limit is €140.", "140", True),
        ("Meet at north car-park", "The north car park", True),
        ("会议在东京举行", "东京", True),
        ("It costs 12.50.", "12", False),
        ("It is 2.3.1.", "2.3", False),
        ("It is 1,900 m.", "1900", True),
        ("It is 1400.", "140", False),
        ("It is 42.", "4.2", False),
        ("It is.", "?", False),
    ],
)
def test_words_are_found_whole_however_they_are_dressed(text, words, found):
    assert holds(text, words) == found


@pytest.mark.parametrize(
    ("expected", "anchor", "weights", "cause", "words", "tried"),
    [
        ("ada", "Ada Brenn", (0, 9, 0), None, "The answer holds “ada”.", ()),
        ("Ivo", "Ada Brenn", (0, 9, 8), "misled", "comes from [2] people.csv, line 3 and [3]", ("boiler.md",)),
        ("Ivo", "Ada Brenn", (0, 0, 0), "misled", "comes from [2] people.csv", ("boiler.md",)),
        ("Ivo", "The driver", (0, 0, 9), "misled", "comes from [3] trip.md", ("boiler.md", "people.csv")),
        ("Ivo", "Nobody", (0, 1, 0), "ignored", "[1] boiler.md, line 3, and the model did not use it", ("boiler.md",)),
        ("Ivo", "The boiler", (9, 0, 0), "ignored", "took other words from it", ("boiler.md",)),
        ("Ada Brenn", "Ada", (0, 9, 0), "ignored", "is only a part of “Ada Brenn”", ()),
        ("555", "Ivo", (9, 0, 0), "cut_off", "[2] people.csv, line 3, past the part", ()),
        ("Jo", "Ivo", (9, 0, 0), "not_retrieved", "ranks 12 of 40", ("far", "boiler.md", "people.csv")),
        ("Kim", "Ivo", (9, 0, 0), "not_in_corpus", "what was skipped: 1 file", ()),
    ],
)
def test_the_step_that_lost_the_expected_answer_is_named(answers, expected, anchor, weights, cause, words, tried):
    reading = reading_of(answers, (0.9, 0.5, 0.1), weights, anchor)
    shown = [("", text[:10]) for text in NOTES.values()]
    search = Search("", 5, 40, 0, (Skipped("a.pdf", ""),), (Document("far", "Jo did.", rank=12),))
    diagnosis = diagnose(reading, expected, shown, search, is_chosen=False)
    assert (diagnosis.cause, diagnosis.try_documents) == (cause, tried)
    assert words in diagnosis.message


def test_a_passage_that_ranks_last_is_found_and_can_then_be_read(cli, artifact, models, tmp_path):
    notes = shutil.copytree(resources.EXAMPLE_NOTES, tmp_path / "notes")
    (notes / "mills.csv").write_text("text\n" + "".join(f"Mill m{number}\n" for number in range(20)))
    ask = "reader", "ask", artifact, *models, "--corpus", notes, "--question", "Which?", "--max-new-tokens", 1
    near = str(cli.json(*ask))
    far = next(f"m{number}" for number in range(20) if f"Mill m{number}'" not in near)
    output = cli.json(*ask, "--expected", far, "--out", "run", status=1)
    diagnosis, holder = output["results"][0]["diagnosis"], output["corpus"]["runners_up"][-1]
    assert (diagnosis["cause"], holder["text"], holder["rank"] > 9) == ("not_retrieved", f"Mill {far}", True)
    assert cli.json("show", "run", status=1) == output
    assert cli("export", "run", "report.md").status != 2
    assert "Not retrieved" in (tmp_path / "report.md").read_text(encoding="utf-8")
    choice = [word for own_id in diagnosis["try_documents"] for word in ("--document", own_id)]
    assert cli.json(*ask, "--expected", far, *choice, status=1)["results"][0]["diagnosis"]["cause"] in (
        "misled",
        "ignored",
    )
    assert "no letter or digit" in cli.refusal(*ask, "--expected", "?")


def test_an_expected_answer_is_for_one_query(cli, ask, queries):
    write_lines(queries, [query(), query(id="q2")])
    assert "is for one" in cli.refusal(*ask, "--expected", "1066")
    [result] = cli.json(*ask, "--expected", "1066", "--id", "q2", status=1)["results"]
    assert result["diagnosis"]["cause"] == "not_retrieved"


@pytest.mark.parametrize(("rating", "is_excused"), [(0.06, True), (0.8, False)])
def test_a_passage_that_is_beside_the_point_is_not_blamed(answers, rating, is_excused):
    reading, shown = reading_of(answers, (0.9, rating, 0.1), (0, 9, 0)), [("", text) for text in NOTES.values()]
    message = diagnose(reading, "Ivo", shown, None, is_chosen=False).message
    assert ("rated only 6.0 % relevant, so the model may be at fault" in message) == is_excused


@pytest.mark.parametrize(
    ("anchor", "invented"),
    [
        ("It was Ivo, on 555.", ""),
        ("It was Ivo, on 556.", "556"),
        ("Ask Ivor.", "Ivor"),
        ("Run fix_it.", "fix_it"),
        ("1. See Ivo: boiler reset", "boiler reset"),
    ],
)
def test_a_name_or_number_that_no_passage_has_is_doubted(answers, anchor, invented):
    reading = replace(reading_of(answers, (0.9, 0.9, 0.9), anchor=anchor), read=(Sentence(0, 0, 24),))
    assert relevance_warning(reading) == (
        invented and f"The answer may be wrong: “{invented}” is in none of the passages."
    )


def test_an_answer_that_only_repeats_the_question_is_doubted(answers):
    reading = reading_of(answers, (0.9, 0.9, 0.9), anchor="The boiler was serviced.")
    assert "takes no word" in relevance_warning(replace(reading, read=(Sentence(0, 0, 24),)))
