"""From the mean down to the tokens, and whether a difference is real."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from engine import api
from engine.compare.display import passages
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import Columns
from engine.compare.presenter import ComparisonPresenter
from engine.core.wording import size
from tests import builders
from tests.builders import PASSAGE
from tests.support import exact_kl, write_lines

SEQUENCES, POSITIONS, WIDTH = 8, 40, 30


@pytest.fixture
def dumps(tmp_path):
    """Logits at several distances from a reference. `twin` is as far as `near`, by other noise."""
    random = np.random.default_rng(0)
    reference = 3 * random.normal(size=(SEQUENCES, POSITIONS, WIDTH))
    scales = {"reference": 0, "far": 1.0, "near": 0.3, "twin": 0.3}
    logits = {
        name: (reference + scale * random.normal(size=reference.shape)).astype("f4") for name, scale in scales.items()
    }
    for name, values in logits.items():
        np.save(tmp_path / f"{name}.npy", values)
    tokens = random.integers(WIDTH, size=(SEQUENCES, POSITIONS + 1))
    write_lines(tmp_path / "ids.jsonl", tokens.tolist())
    return {name: values.reshape(-1, WIDTH) for name, values in logits.items()}, tokens[:, 1:].ravel()


def test_the_breakdown_is_what_the_logits_say(cli, dumps):
    (logits, targets), rows = dumps, np.arange(SEQUENCES * POSITIONS)
    [candidate] = cli.json("compare", "reference.npy", "far.npy", "--tokens", "ids.jsonl")["candidates"]
    found, kl = candidate["breakdown"], exact_kl(logits["reference"], logits["far"])
    p, q = (torch.tensor(logits[name]).double().softmax(-1).numpy() for name in ("reference", "far"))

    assert [band["label"] for band in found["by_position"]] == ["1–4", "5–8", "9–16", "17–32", "33–40"]
    assert found["by_position"][2]["mean_kl"] == pytest.approx(kl.reshape(SEQUENCES, -1)[:, 8:16].mean())
    sure = found["by_confidence"][-1]
    assert (sure["label"], sure["row_count"]) == ("95–100 %", (p.max(1) >= 0.95).sum())
    assert sure["worst_row"] == np.where(p.max(1) >= 0.95, kl, 0).argmax()
    assert sum(band["row_count"] for band in found["by_confidence"]) == len(rows)

    flipped, close = p.argmax(1) != q.argmax(1), p[rows, q.argmax(1)] >= p.max(1) / 2
    assert found["flips"] == {"near_ties": (flipped & close).sum(), "confident": (flipped & ~close).sum(), "unknown": 0}
    assert min(found["flips"]["near_ties"], found["flips"]["confident"]) > 0
    assert found["tail_share"] == pytest.approx(np.sort(kl)[-3:].sum() / kl.sum())
    true, ours, theirs = found["true_token"], p[rows, targets], q[rows, targets]
    assert true["perplexity_ratio"] == pytest.approx(np.exp(np.log(ours / theirs).mean()), rel=1e-5)
    assert true["mean_probability_change"] == pytest.approx((theirs - ours).mean(), rel=1e-4)


def test_each_listed_token_has_its_term_of_the_kl(tmp_path, dumps):
    run = api.compare(tmp_path / "reference.npy", tmp_path / "far.npy")
    p, q = (torch.tensor(dumps[0][name][5]).double().softmax(-1).numpy() for name in ("reference", "far"))
    shares = run.likeliest(run.candidates[0], 5)
    assert [share.kl_term for share in shares] == pytest.approx(
        (p * np.log(p / q))[[s.token for s in shares]], abs=1e-6
    )


def test_candidates_are_ranked_and_a_difference_inside_its_interval_is_none(cli, dumps):
    output = cli.json("compare", "reference.npy", "far.npy", "near.npy", "twin.npy", "--out", "run")
    assert {entry["name"]: entry["place"] for entry in output["ranking"]} == {
        "near.npy": 1,
        "twin.npy": 1,
        "far.npy": 3,
    }
    assert "No measurable difference between" in (text := cli("show", "run").out)
    assert "better" not in text
    assert "near.npy is closest to the reference" in cli("compare", "reference.npy", "far.npy", "near.npy").out
    few = cli("compare", "reference.npy", "far.npy", "near.npy", "--max-rows", 3 * POSITIONS).out
    assert "too few sequences to tell which" in few


def test_a_candidate_with_nonfinite_rows_is_never_called_closest(cli, dumps):
    broken = dumps[0]["reference"].reshape(SEQUENCES, POSITIONS, WIDTH).copy()
    broken[0, 0, 0] = np.nan
    np.save("broken.npy", broken)
    output = cli.json("compare", "reference.npy", "broken.npy", "far.npy", "near.npy", status=1)
    assert [entry["place"] for entry in output["ranking"] if entry["name"] == "broken.npy"] == [None]


def test_the_margin_at_the_first_divergence_is_each_models_own(cli, tmp_path, tiny_model, other_model, tokens):
    (tmp_path / "prompts.txt").write_text("The tide mill\n")
    nudged = builders.language_model(tmp_path / "nudged", edit=lambda model: model.model.norm.weight.normal_(1, 0.2))
    run = api.compare(tiny_model, nudged, tokens=tokens, prompts=tmp_path / "prompts.txt")
    [trajectory] = run.candidates[0].trajectories
    step = trajectory.first_divergence_index
    ours, theirs = trajectory.reference_tokens[step], trajectory.candidate_tokens[step]
    sequence = [*trajectory.prompt, *trajectory.reference_tokens[: step + 1]]
    a, b = (builders.logits_of(model, [sequence])[-1] for model in (tiny_model, nudged))
    margins = trajectory.reference_margin, trajectory.candidate_margin
    assert margins == pytest.approx((a[ours] - a[theirs], b[theirs] - b[ours]), abs=1e-4)


def test_a_noise_floor_is_the_reference_against_itself(cli, tiny_model, dumps):
    command = "compare", tiny_model, "--variant", "q4_0", "--variant", "bf16", "--text", PASSAGE, "--context", 64
    output = cli.json(*command, "--noise-floor")
    assert [candidate["name"] for candidate in output["candidates"]] == ["q4_0", "bf16"]
    assert 0 <= output["noise_floor"]["mean_kl"] < 1e-9
    narrow = cli.json(*command, "--noise-floor", "bf16", "--out", "run")
    assert narrow["noise_floor"]["mean_kl"] == pytest.approx(
        narrow["candidates"][1]["aggregate"]["mean_kl_reference_to_native"]
    )
    run = api.load_run("run")
    assert [ComparisonPresenter(run).verdict(index).headline.rpartition(". ")[2] for index in (0, 1)] == [
        "Its KL is above the noise floor.",
        "Its KL is within the noise floor.",
    ]
    assert "reference.npy" in cli.refusal("compare", "reference.npy", "far.npy", "--noise-floor")


def test_a_variants_size_is_that_of_its_rounded_blocks(cli, tiny_model, other_model, tokens):
    output = cli.json("compare", tiny_model, other_model, "--variant", "bf16", "--variant", "q4_0", "--tokens", tokens)
    weights = dict(transformers.AutoModelForCausalLM.from_pretrained(tiny_model).named_parameters())
    total = sum(weight.numel() for weight in weights.values())
    rounded = sum(weight.numel() for name, weight in weights.items() if "proj" in name)
    expected = [4 * total, 2 * total, rounded * 18 / 32 + 4 * (total - rounded)]
    assert [candidate["size_bytes"] for candidate in output["candidates"]] == pytest.approx(expected, rel=0.01)
    assert output["reference"]["size_bytes"] == pytest.approx(4 * total, rel=0.01)
    stored = f"({size(output['reference']['size_bytes'])} as stored)"
    assert stored in cli("compare", tiny_model, other_model, "--tokens", tokens).out


def laid_out(pieces, lengths=None):
    layout = Layout.of(["a"], [range(len(pieces))], [lengths or range(1, len(pieces))])
    return layout, TokenText(dict(enumerate(pieces)))


def test_whitespace_control_characters_and_parts_of_characters_are_readable():
    layout, text = laid_out([b"a", b"\n", b"\t", b"\x1b", b"\xe6", b"\x9d", b"\xb1", b"\xff", b"<s>"])
    shown = [piece.text for piece in passages.passage(layout, text, range(len(layout)))]
    assert shown == ["a", "↵\n", "→", "\\x1b", "◌", "◌", "東", "\\xff", "<s>"]
    assert [text.label(token) for token in (1, 4)] == ["“\\n”", "“\\xe6”"]


def test_tokens_that_are_no_rows_are_shown_as_context():
    layout, text = laid_out([b"user", b":", b"hi", b" bot", b"!"], [3, 4])
    assert [(piece.text, piece.row) for piece in passages.passage(layout, text, range(2))] == [
        ("user:hi", None),
        (" bot", 0),
        ("!", 1),
    ]


@pytest.mark.parametrize(
    ("words", "rows"), [("tide MILL", [0, 1, 2]), ("É", [4]), ("\\n", [3]), ("e t", [0]), ("wheat", [2]), (".*", [])]
)
def test_a_search_finds_phrases_across_tokens_and_in_top_tokens(words, rows):
    layout, text = laid_out([b"The", b" tide", b" m", b"ill", b"\n", "é".encode()])
    columns = Columns.allocate(len(layout))
    columns.argmax[:] = 99
    columns.argmax[2, 1], text.pieces[7] = 7, b" wheat"
    assert np.flatnonzero(passages.rows_mentioning(words, layout, columns, text)).tolist() == rows


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0, 7.0, np.nan]), min_size=1, max_size=12))
def test_stepping_through_the_worst_rows_visits_each_once(kl):
    columns = Columns.allocate(len(kl))
    columns.kl[:] = kl
    order = sorted(range(len(kl)), key=lambda row: -np.nan_to_num(kl[row], nan=np.inf))
    assert [columns.worst_rows(place + 1)[-1] for place in range(len(kl))] == order
    assert [columns.place_among_worst(row) for row in order] == list(range(len(kl)))
