"""The default models, on the questions that people bring."""

import re

import pytest

import resources
from engine.reader.request import MULTILINGUAL_ENCODER, MULTILINGUAL_RERANKER
from tests.support import needs_shipped_reader, write_lines

pytestmark = needs_shipped_reader


@pytest.fixture
def ask(cli):
    def asked(corpus, question, *more):
        output = cli.json("reader", "ask", "--corpus", corpus, "--question", question, "--device", "cpu", *more)
        return output["results"][0], output

    return asked


@pytest.mark.parametrize("arm", ["plain", "r2ag"])
def test_it_answers_from_the_sentence_that_it_cites(ask, arm):
    result, output = ask(resources.EXAMPLE_NOTES, "When did the Hallow Creek tide mill stop working?", "--arm", arm)
    assert "1928" in result["reader"]["anchor"]
    assert ("1928" in result["evidence"][0]["sentence"], result["evidence"][0]["file"]) == (True, "tide-mill.md")
    assert (output["base_model"], output["warnings"]) == ("confirmed", [])


def test_it_does_not_answer_what_the_documents_do_not_say(ask):
    assert not ask(resources.EXAMPLE_NOTES, "Who is the president of Chile?")[0]["found"]


def test_both_sentences_with_the_fact_are_behind_another_systems_answer(ask, tmp_path):
    texts = ["The ferry leaves at 9:40. Bring a coat.", "Tickets are sold on board. Departure of the boat is at 9:40."]
    corpus = write_lines(tmp_path / "ferry.jsonl", [{"title": "Ferry", "text": text} for text in texts])
    result, _ = ask(corpus, "When does the ferry leave?", "--answer", "At 9:40")
    first, second, third, _ = result["sentences"]
    assert "9:40" in first["text"]
    assert "9:40" in second["text"]
    assert second["effect"] > 2 * abs(third["effect"])


@pytest.mark.hub(MULTILINGUAL_ENCODER, "encoder")
@pytest.mark.hub(MULTILINGUAL_RERANKER, "reranker")
@pytest.mark.parametrize(
    ("question", "texts"),
    [
        ("差旅费用交给谁", ["出差的发票请提交到财务部。", "仓库的备用钥匙在保安室。", "食堂每天十一点半开门。"]),
        (
            "Wann öffnet die Kantine?",
            ["Die Kantine ist ab halb zwölf geöffnet.", "Der Schlüssel zum Lager liegt beim Pförtner im Erdgeschoss."],
        ),
    ],
)
def test_another_language_gets_multilingual_models(ask, tmp_path, question, texts):
    corpus = write_lines(tmp_path / "notes.jsonl", [{"text": text} for text in reversed(texts)])
    result, output = ask(corpus, question, "--max-new-tokens", 1)
    assert result["evidence"][0]["sentence"] == texts[0]
    pinned = (re.fullmatch(r"(.+)@[0-9a-f]{40}", entry["name"]) for entry in output["provenance"]["inputs"])
    assert {MULTILINGUAL_ENCODER, MULTILINGUAL_RERANKER} < {name[1] for name in pinned if name}


@pytest.mark.parametrize(
    ("question", "text", "words"),
    [
        ("Can visitors park in the garage?", "Visitors may not park in the garage.", "not"),
        ("Do you ship to Canada?", "Do you ship to Canada?\nNo. We ship only within Europe.", "no"),
        ("Did job 1042 succeed?", "job 1041 succeeded\njob 1042 failed", "failed"),
    ],
)
def test_the_answer_to_a_closed_question_is_not_always_yes(ask, tmp_path, question, text, words):
    (tmp_path / "notes.txt").write_text(text)
    anchor = ask("notes.txt", question)[0]["reader"]["anchor"]
    assert (words in anchor.lower(), "Yes" in anchor) == (True, False)


def test_an_answer_gives_every_step(ask, tmp_path):
    steps = "1. Stop the service:\n\n       systemctl stop vaultd\n\n2. Load the snapshot.\n3. Start the service again."
    (tmp_path / "manual.txt").write_text(f"To restore a backup, follow these steps:\n\n{steps}\n")
    anchor = ask("manual.txt", "How do I restore a backup?")[0]["reader"]["anchor"].lower()
    assert anchor.index("stop") < anchor.index("snapshot") < anchor.index("start")
