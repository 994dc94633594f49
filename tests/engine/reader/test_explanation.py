from pathlib import Path

import pytest
import torch
import transformers

import resources
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.reader.backbone import Backbone
from engine.reader.explanation import Ablations
from engine.reader.layouts import reference
from engine.reader.queries import Document, Query
from engine.reader.result import Effects
from engine.reader.rformer import load_conditioner
from engine.reader.sentences import keeping, sentences_of
from engine.reader.templates import EVIDENCE
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import query
from tests.engine.reader.samples import overriding
from tests.support import write_lines

LEARNED = transformers.GPT2Config(vocab_size=384, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
SLIDING = transformers.MistralConfig(**builders.LLAMA, sliding_window=24)


def after(prompt, result, model, artifact):
    """Log-probabilities at each token of the result's answer, from one whole pass with no cache."""
    tokens = transformers.AutoTokenizer.from_pretrained(artifact / "tokenizer").encode(prompt)
    ids = torch.tensor(tokens + result["output_ids"])
    is_marker = ids == builders.VOCABULARY
    embeddings = model.get_input_embeddings()(ids.masked_fill(is_marker, 0)).detach()
    if is_marker.any():
        conditioner = load_conditioner(reference.audit(artifact, AuditLog(), Progress()))
        embeddings[is_marker] = conditioner(torch.tensor([[[*row.values()] for row in result["features"]]])).projection[
            0
        ]
    return model(inputs_embeds=embeddings[None]).logits[0, len(tokens) - 1 : -1].detach().log_softmax(-1)


@pytest.mark.parametrize("config", [None, LEARNED, SLIDING], ids=["packed", "shared prefixes", "a sliding window"])
@pytest.mark.parametrize("waste", [1, 100], ids=["one at a time", "one batch"])
def test_effects_and_kl_are_those_of_separate_passes(cli, ask, artifact, tmp_path, monkeypatch, config, waste):
    monkeypatch.setattr("engine.reader.scorer._MOST_WASTE", {"cpu": waste})
    monkeypatch.setattr("engine.reader.scorer._MOST_PACKED_TOKENS", 100 * waste)
    folder = builders.language_model(tmp_path / "model", config)
    [result] = cli.json(*overriding(*ask, "--model", folder, "--explain", "--device", "cpu"))["results"]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)

    def score(blanked):
        prompt = result["prompt"]
        for document in blanked:
            prompt = prompt.replace(document["text"], "")
        return float(after(prompt, result, model, artifact)[range(6), result["output_ids"]].sum())

    documents = result["documents"]
    assert result["log_probability"] == pytest.approx(score([]), abs=1e-3)
    for document in documents:
        others = [other for other in documents if other is not document]
        assert document["effect"] == pytest.approx(score([]) - score([document]), abs=1e-3)
        assert document["effect_alone"] == pytest.approx(score(others) - score(documents), abs=1e-3)
    plain = result["prompt"].replace(" relevance: <R>", "").replace("retrieval signals and ", "")
    ours, theirs = (after(prompt, result, model, artifact) for prompt in (result["prompt"], plain))
    assert result["plain"]["kl"] == pytest.approx((ours.exp() * (ours - theirs)).sum(-1).tolist(), abs=1e-3)


def test_explaining_runs_fewer_tokens_than_a_pass_for_each_document(cli, ask, monkeypatch):
    shapes, run = [], Backbone.last_logits
    monkeypatch.setattr(
        Backbone,
        "last_logits",
        lambda self, rows, *rest, **more: shapes.append(rows.shape) or run(self, rows, *rest, **more),
    )
    [result] = cli.json(*ask, "--explain")["results"]
    assert 0 < sum(batch * length for batch, length, _ in shapes) < 3 * result["usage"]["input_tokens"]


def test_explaining_changes_nothing_else_and_an_empty_text_has_no_effect(cli, ask, queries):
    asked = query()
    asked["documents"][1]["text"] = ""
    write_lines(queries, [asked])
    [bare], [explained] = (cli.json(*ask, *more)["results"] for more in ((), ("--explain",)))
    assert explained["reader"] == bare["reader"]
    assert "effect" not in bare["documents"][0]
    assert (explained["documents"][1]["effect"], explained["documents"][1]["effect_alone"]) == (0, 0)


@pytest.mark.parametrize(
    ("effect", "alone", "rests_on"),
    [((0.1, 6, 0), (0.2, 7, 1), [1]), ((0.1, 0.9, 0.2), (8, 0.3, 9), [2, 0]), ((0.1, -1, 0), (0.3, 0, 0), [])],
    ids=["one passage", "two with the same fact", "none"],
)
def test_what_an_answer_rests_on(effect, alone, rests_on):
    assert Effects(0, 0, effect, alone).rests_on == rests_on


@pytest.mark.parametrize("suffix", [".html", ".pdf", ".md", ".csv"])
def test_an_explained_answer_is_exported(cli, tmp_path, suffix):
    assert cli("export", resources.EXAMPLES / "reader-answer.ascope", f"report{suffix}").status == 0
    assert suffix == ".pdf" or "tide-mill.md, line 5" in (tmp_path / f"report{suffix}").read_text(
        encoding="utf-8"
    ).replace("\\", "")


def test_the_shipped_reader_is_small_and_passes_its_audit(cli):
    assert cli.json("audit", resources.READER)["verdict"] == "verified"
    assert sum(path.stat().st_size for path in resources.READER.parent.rglob("*") if path.is_file()) < 3e6


@pytest.mark.parametrize("given", [(), ("--answer", "It stopped in 1928, after a storm.")], ids=["own", "another's"])
def test_the_effects_of_sentences_and_their_faithfulness_are_those_of_separate_passes(cli, models, tiny_model, given):
    asking = "--corpus", resources.EXAMPLE_NOTES, "--question", "When did the tide mill stop?", "--max-new-tokens", 6
    [result] = cli.json("reader", "ask", *models, *asking, "--explain", *given, "--out", "run.ascope")["results"]
    [answer] = load_run(Path("run.ascope")).readings
    tokenizer, model = builders.tokenizer(), transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    tried, documents = [own.sentence for own in answer.attribution.sentences], answer.query.documents

    def by_token(kept):
        shown = [own for own in keeping(answer.query, kept).documents if own.text]
        context = "".join(f"\n[{number}] {own.title}: {own.text}" for number, own in enumerate(shown, 1))
        body = f"{EVIDENCE.opening}{context}\n\nQuestion: {result['question']}"
        prompt = [*tokenizer.encode("user:\n"), *tokenizer.encode(body), *tokenizer.encode("<|end|>\nassistant:\n")]
        rows = model(torch.tensor([prompt + result["output_ids"]])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        return rows[range(len(rows)), result["output_ids"]].detach().numpy()

    assert by_token(answer.read).sum() == pytest.approx(result["log_probability"], abs=1e-3)
    for own, listed in zip(answer.attribution.sentences, result["sentences"], strict=True):
        among_all = by_token(tried) - by_token(set(tried) - {own.sentence})
        assert own.by_token == pytest.approx((by_token([own.sentence]) - by_token([]) + among_all) / 2, abs=1e-3)
        assert (listed["text"], listed["read"]) == (own.sentence.text(documents), own.sentence in answer.read)
    assert len(tried) == 6
    assert result["fresh_ablations"] == 10
    assert given[1:] in [(), (result["reader"]["anchor"],)]
    assert answer.attribution.token_ends[-1] == len(answer.anchor)


@pytest.mark.parametrize(
    ("score", "found", "faithfulness"),
    [
        (lambda kept: sum(2.0**own for own in kept), [5, 4, 3, 2, 1, 0], lambda value: value == pytest.approx(1)),
        (lambda kept: 9 * bool({1, 4} & kept), [1, 4], lambda value: value > 0.6),
        (lambda kept: sum(kept) * (1 if len(kept) in (1, 5, 6) else -1), [5], lambda value: value < -0.9),
    ],
    ids=["effects that add up", "one fact twice", "effects that mislead"],
)
def test_faithfulness_is_tested_on_ablations_that_gave_no_effect(monkeypatch, score, found, faithfulness):
    asked = Query("1", "?", tuple(Document(str(place), "Text.") for place in range(6)))
    monkeypatch.setattr(Ablations, "_token_ends", lambda self: (1,))
    monkeypatch.setattr(Ablations, "_prompt", lambda self, own: frozenset(int(d.id) for d in own.documents if d.text))
    monkeypatch.setattr(Ablations, "_scores", lambda self, base, rest, _: {own: [score(own)] for own in [base, *rest]})
    sentences = sentences_of(asked.documents)
    attribution = Ablations(None, None, None).of_sentences(asked, sentences, sentences, 0)
    assert [own.sentence.document for own in attribution.sentences][: len(found)] == found
    assert faithfulness(attribution.faithfulness)
    assert Ablations(None, None, None).of_sentences(asked, sentences[:3], sentences[:3], 0).faithfulness is None
