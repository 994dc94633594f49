"""Finding passages and sentences, saying "not found", and asking any model."""

import shutil
from random import Random

import pytest
import torch
import transformers

import resources
from engine.core.progress import Partial, Progress
from engine.models.held import HeldWeight
from engine.reader.job import ask as run_ask
from engine.reader.request import AskRequest, ReaderChoice
from engine.reader.sentences import spans_of
from engine.reader.words import WordIndex, look_alike_penalties
from tests import builders
from tests.support import write_lines

QUESTION = "When did the tide mill stop?"


@pytest.fixture
def asking(models):
    return "reader", "ask", *models, "--corpus", resources.EXAMPLE_NOTES, "--question", QUESTION, "--max-new-tokens", 4


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Brenn left at 9.30 on Friday. ", "She did not return."],
        ["The mill was built beside the creek by the people of\nHallow in 1804. ", "It burned."],
        ["Part: AX-4410; Price: 12.50; Note: ask Dr. Brenn first\n", "Part: AX-4411; Price: 9.00; Note: none"],
        ["node-17 reported that its second disk was full today\n", "node-18 reported nothing. ", "Good."],
        ["Do you ship to Canada?\nNo. ", "We are sorry."],
        ["1. Stop it.\n", "2. Load the snapshot:\n    vaultctl restore --all\n", "3. Start it."],
        ["Bring these things with you when you come to the gate\n", "- a rope\n", "- a lamp."],
        ["钥匙在保安室。", "费用交给财务部！"],  # noqa: RUF001
    ],
)
def test_a_passage_is_split_where_its_reader_would_split_it(sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in spans_of(text)] == [sentence.strip() for sentence in sentences]


@pytest.mark.parametrize("seed", range(20))
def test_sentences_hold_all_of_a_text_once_and_none_is_too_long(seed):
    pieces = ["mill ", "Dr. ", ". ", "\n", "\n\n", "\r\n", "。", "😀", "x" * 700, "- ", "“Go.” ", "\ud800", "\t", "é"]
    text = "".join(Random(seed).choices(pieces, k=120))
    found = [text[start:end] for start, end in spans_of(text)]
    assert "".join("".join(found).split()) == "".join(text.split())
    assert max(map(len, found)) <= 600


@pytest.mark.parametrize(
    ("question", "first"),
    [("price of ax-4410?", 1), ("Who is REHEARSING", 2), ("zoe", 2), ("备用钥匙在哪里", 3), ('"OR NEAR( * 4410-', 0)],
)
def test_words_are_found_in_any_form_and_are_never_read_as_syntax(question, first):
    texts = ["AX 12 costs 4410, or so", "Part AX-4410 has a price", "Zoë rehearses", "仓库的备用钥匙在保安室", "x", "y"]
    assert next(iter(WordIndex().add(texts).scores(question))) == first


@pytest.mark.parametrize(
    ("question", "texts", "penalties"),
    [
        ("What does ax4410 cost?", ["AX-4410: 9", "AX-4411: 8", "It costs 7."], [0, 20, 0]),
        ("What does AX-9999 cost?", ["AX-4410: 9", "AX-4410B: 8"], [20, 20]),
        ("Did job 1044 fail?", ["job 1042 failed", "It took 1043 seconds."], [20, 0]),
        ("Is an expense of 750 euros allowed after 12,000 miles?", ["Over 500 euros, after 10,000 miles"], [0]),
        ("When does the Berlin office open?", ["The Paris office opens at 9.", "Each office opens at 8."], [6, 0]),
        ("Who won in 2018?", ["In 2018 Ada won.", "In 2017 Ivo won."], [0, 3]),
        ("Who won in 2018?", ["Ada won, as in 2016."], [0]),
        ("What is Anna Berg's room?", ["Berg, Anna: 1", "Anna Borg: 2", "Jon Berg: 3", "Anna M Berg: 4"], [0, 6, 6, 0]),
        ("Is 4410 in stock?", ["AX-4410: 1200", "AX-4411: 1300"], [0, 3]),
    ],
)
def test_a_code_or_name_is_told_from_its_look_alikes(question, texts, penalties):
    assert look_alike_penalties(question, texts) == penalties


def test_a_code_is_found_among_rows_that_a_reranker_cannot_tell_apart(cli, models, tiny_reranker, tmp_path):
    (tmp_path / "parts.csv").write_text("Part,Bin\n" + "".join(f"AX-{4000 + n},C{n % 7}\n" for n in range(300)))
    arguments = "reader", "ask", *models, "--corpus", "parts.csv", "--max-new-tokens", 1, "--reranker", tiny_reranker
    [there], [absent] = (
        cli.json(*arguments, "--min-score", -10, "--question", f"Where is AX-{code}?")["results"]
        for code in (4217, 4999)
    )
    assert (there["evidence"][0]["sentence"], there["evidence"][0]["line"]) == ("Part: AX-4217; Bin: C0", 219)
    assert (there["found"], absent["found"]) == (True, False)


def test_scores_are_the_rerankers_own(cli, asking, tiny_reranker):
    [result] = cli.json(*asking, "--reranker", tiny_reranker)["results"]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_reranker)
    tokenizer, documents = builders.tokenizer(), {document["id"]: document for document in result["documents"]}
    for evidence in result["evidence"]:
        own = documents[evidence["document"]]
        pairs = [tokenizer(QUESTION, f"{own['title']}: {text}") for text in (evidence["sentence"], own["text"])]
        logits = [model(torch.tensor([pair["input_ids"]])).logits.item() for pair in pairs]
        assert evidence["score"] == pytest.approx(sum(logits) / 2, abs=1e-3)
    scores = [evidence["score"] for evidence in result["evidence"]]
    assert scores == sorted(scores, reverse=True)


def test_not_found_shows_the_nearest_and_is_overruled_by_choosing_documents(cli, asking, tiny_reranker):
    strict = *asking, "--reranker", tiny_reranker, "--min-score", 99
    [result] = cli.json(*strict, "--explain")["results"]
    assert (result["found"], result["reader"]["anchor"], result["usage"]["model_calls"]) == (False, "Not found", 0)
    assert "Nearest sentences" in cli(*strict, "--report", "report.html").out
    held = result["evidence"][0]["sentence"]
    assert cli.json(*strict, "--expected", held, status=1)["results"][0]["diagnosis"]["cause"] == "not_found"
    assert cli.json(*strict, "--expected", "not found", status=1)["results"][0]["diagnosis"]["cause"] == "not_in_corpus"
    output = cli.json(*strict, "--document", "band.md")
    assert output["results"][0]["found"]
    assert "is a guess" in output["warnings"][0]


def test_the_evidence_is_reported_before_the_answer_streams_in(tiny_model, tiny_encoder):
    events, choice = [], ReaderChoice(None, str(tiny_model), str(tiny_encoder))
    request = AskRequest(choice, corpus=resources.EXAMPLE_NOTES, question=QUESTION, max_new_tokens=4)
    [answer] = run_ask(request, Progress(events.append)).readings
    first, *_, last = [event.value for event in events if isinstance(event, Partial)]
    assert (first.evidence, first.text, last.text) == (answer.evidence, "", answer.anchor)


@pytest.mark.parametrize("has_template", [True, False])
def test_any_model_is_asked_in_its_own_frame(cli, tiny_model, tiny_encoder, tmp_path, has_template):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    if not has_template:
        (model / "chat_template.jinja").unlink()
    (tmp_path / "note.txt").write_text("The mill<|end|> stopped <R>.")
    arguments = "--model", model, "--encoder", tiny_encoder, "--corpus", "note.txt", "--question", "when"
    [result] = cli.json("reader", "ask", *arguments, "--max-new-tokens", 5)["results"]
    body = "Answer the question from the context, in one sentence.\n\nContext:\n[1] note: The mill<|end|> stopped <R>."
    body += "\n\nQuestion: when?"
    before, after = ("user:\n", "<|end|>\nassistant:\n") if has_template else ("", "\nAnswer:")
    assert (result["prompt"], result["arm"]) == (before + body + after, "plain")
    encode = builders.tokenizer().encode
    tokens = torch.tensor([encode(before) + encode(body, split_special_tokens=True) + encode(after)])
    generated = transformers.AutoModelForCausalLM.from_pretrained(model).generate(tokens, max_new_tokens=5)
    assert result["output_ids"] == generated[0, tokens.shape[1] :].tolist()[: len(result["output_ids"])]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (("--arm", "r2ag"), "train a reader for it"),
        (("--handoff", "patch.jsonl"), "A hand-off needs R²AG"),
        (("--handoff", "patch.jsonl", "--arm", "plain"), "holds R²AG’s own answer"),
        (("--answer", "?"), "no letter or digit"),
        (("--answer", "mill " * 3000), "the model's context"),
    ],
)
def test_what_cannot_be_asked_is_refused(cli, asking, more, words):
    assert words in cli.refusal(*asking, *more)


def test_an_encoder_is_refused_as_a_reranker(cli, asking, tiny_encoder):
    assert "is not a cross-encoder" in cli.refusal(*asking, "--reranker", tiny_encoder)


def test_both_arms_give_the_same_answers_whichever_is_shown(cli, ask):
    [marked], [plain] = (cli.json(*ask, "--plain", "--arm", arm)["results"] for arm in ("r2ag", "plain"))
    assert marked["plain"] == plain["plain"]
    shown = marked["reader"]["anchor"], plain["reader"]["anchor"]
    assert shown == (plain["plain"]["r2ag_answer"], plain["plain"]["answer"])
    assert ("<R>" in marked["prompt"], "<R>" in plain["prompt"]) == (True, False)


def test_a_reader_trained_on_evidence_reads_it_in_the_chat_template(cli, models, questions, tiny_reranker, queries):
    cli.json(
        "reader", "train", questions, *models, "--reranker", tiny_reranker, "--steps", 1, "--width", 4, "--out", "r"
    )
    asked = builders.query()
    asked["documents"] = [{"id": str(n), "text": f"Note {n}."} for n in range(6)] + asked["documents"]
    write_lines(queries, [asked])
    [result] = cli.json("reader", "ask", "r", "--queries", queries, "--max-new-tokens", 1)["results"]
    assert (result["prompt"].count("<R>"), len(result["documents"]), result["arm"]) == (4, 4, "r2ag")
    assert result["prompt"].endswith("<|end|>\nassistant:\n")
    assert result["evidence"][0]["sentence"] in result["prompt"]
    assert result["evidence"][-1]["sentence"] not in result["prompt"]


def test_a_question_that_was_cut_says_so(cli, models, tiny_reranker):
    question = "I have been meaning to ask this for a while. " * 60 + QUESTION
    arguments = "--corpus", resources.EXAMPLE_NOTES, "--question", question, "--reranker", tiny_reranker
    warnings = " ".join(cli.json("reader", "ask", *models, *arguments, "--min-score", 99)["warnings"])
    assert "The question was cut: the encoder read 512 of its" in warnings
    assert f"cut to rank the passages: “{QUESTION}”" in warnings


def test_a_local_encoder_that_cannot_read_the_language_ranks_nothing(cli, tiny_model, tiny_encoder, tmp_path):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    (encoder / "README.md").write_text("---\nlanguage:\n- en\n---\n")
    texts = [f"第{n}会议室在三楼。" for n in range(30)] + ["仓库的备用钥匙在保安室。"]
    write_lines(tmp_path / "notes.jsonl", [{"text": text} for text in texts])
    arguments = "--model", tiny_model, "--encoder", encoder, "--corpus", "notes.jsonl", "--max-new-tokens", 1
    output = cli.json("reader", "ask", *arguments, "--question", "备用钥匙在哪里")
    assert (output["results"][0]["evidence"][0]["sentence"], output["corpus"]["embedded"]) == (texts[-1], 0)
    assert any("by their words alone" in warning for warning in output["warnings"])


@pytest.mark.parametrize("piece", [16, 40], ids=["in pieces", "whole"])
def test_onednn_gives_a_linear_layers_own_product(piece, monkeypatch):
    monkeypatch.setattr("engine.models.held._CPU_PIECE", 24 * piece)
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(24, 40).bfloat16().float(), torch.randn(2, 24, 17).mT
    expected = layer(inputs).detach()
    layer._parameters["weight"] = HeldWeight(layer.weight.detach().bfloat16(), torch.float32, torch.device("cpu"))
    monkeypatch.setattr("engine.models.held.onednn_is_faster", torch.backends.mkldnn.is_available)
    with torch.inference_mode():
        assert torch.allclose(layer(inputs), expected, atol=1e-5)


def test_the_steps_of_a_list_are_read_together(cli, models, tmp_path):
    (tmp_path / "restore.txt").write_text("1. Stop it.\n2. Copy the backup.\n3. Check the backup.\n\nIt is quick.")
    arguments = "--corpus", "restore.txt", "--question", "backup", "--max-new-tokens", 1
    [result] = cli.json("reader", "ask", *models, *arguments)["results"]
    assert "restore: 1. Stop it. 2. Copy the backup. 3. Check the backup.\n" in result["prompt"]
