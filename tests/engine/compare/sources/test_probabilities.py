from contextlib import ExitStack

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import expit, log_softmax, softmax

from engine import api
from engine.compare.inputs.layout import Batch
from engine.compare.sources import dump
from engine.compare.sources.base import SourceContext
from engine.core.progress import Progress
from engine.models.devices import Compute
from tests.support import exact_kl, kl_column

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 40, 500)) * 1.5
P, Q = softmax(A, axis=1), softmax(B, axis=1)
PEAKED = softmax(4 * B, axis=1)
IS_TOP = np.sort(Q, axis=1)[:, [-20]] <= Q


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(dump, "LARGEST_BATCH_BYTES", 5 * 2000)


@pytest.mark.parametrize(
    ("name", "write", "tolerance"),
    [
        ("q.npy", lambda path: np.save(path, Q), 1e-12),
        ("q.npy", lambda path: np.save(path, np.asfortranarray(Q, "f4").reshape(4, 10, 500)), 1e-6),
        ("q.npy", lambda path: np.save(path, Q.astype("f2")), 2e-3),
        ("q.npz", lambda path: np.savez_compressed(path, Q.astype(">f4")), 1e-6),
        ("q.bin", Q.astype("f4").tofile, 1e-6),
        ("q.safetensors", lambda path: save_file({"p": torch.tensor(Q).bfloat16()}, path), 2e-3),
    ],
)
def test_probabilities_give_the_kl_of_their_logits_on_either_side_or_both(cli, name, write, tolerance):
    write(name)
    np.save("a.npy", A)
    np.save("p.npy", P)
    for sides, logits in ((("a.npy", name), (A, B)), ((name, "a.npy"), (B, A)), (("p.npy", name), (A, B))):
        output = cli.json("compare", *sides, "--vocab", 500, "--rows")
        assert kl_column(output) == pytest.approx(exact_kl(*logits), rel=tolerance)
        assert output["candidates"][0]["aggregate"]["max_abs"] is None
        assert f"{name} holds probabilities, so their logarithm was taken." in " ".join(output["warnings"])


@pytest.mark.parametrize("fill", [0, -100, 1 / 500])
def test_they_are_recognised_after_padding_and_beside_nan(cli, fill):
    for name, rows in {"p": P, "q": Q}.items():
        np.save(name, np.vstack([np.full((23, 500), fill), np.full((1, 500), np.nan), rows]))
    totals = cli.json("compare", "p.npy", "q.npy", status=1)["candidates"][0]["aggregate"]
    assert (totals["padding_row_count"], totals["nonfinite_row_count"]) == (23, 1)
    assert totals["mean_kl_reference_to_native"] == pytest.approx(exact_kl(A, B).mean())


def test_a_resumed_run_or_another_rank_that_starts_in_the_middle_reads_them_alike(tmp_path):
    np.save(tmp_path / "q.npy", Q)
    with ExitStack() as cleanup:
        source = dump.DumpSource(str(tmp_path / "q.npy"), SourceContext(Compute(), Progress(), cleanup))
        source.load()
        assert source.read(source.own_layout(None), Batch(0, slice(30, 35))).values == pytest.approx(np.log(Q[30:35]))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (100 * Q, "percentages"),
        (100 * Q * IS_TOP, "percentages"),
        (Q * IS_TOP, "cut to the likeliest tokens"),
        (PEAKED * (PEAKED > 1e-6), "cut to the likeliest tokens"),
        (PEAKED.astype("f2"), "rounded to 0"),
        (PEAKED.astype("f2").astype("f4"), "rounded to 0"),
        (Q / Q.max(axis=1, keepdims=True), "not divided by their sum"),
        (expit(B), "a sigmoid's outputs"),
        (np.where(IS_TOP, Q / (Q * IS_TOP).sum(axis=1, keepdims=True), -100), "padded with -100"),
        (np.where(IS_TOP, np.log(Q), 0), "top-k log-probs"),
        (np.vstack([Q[:33], B[33:]]), "row 33 holds other numbers"),
        (np.vstack([B[:33], Q[33:]]), "row 33 holds probabilities"),
        (np.vstack([Q[:1], B[1:]]), "mixes probabilities"),
    ],
)
def test_what_gives_no_exact_kl_is_refused_by_name_on_either_side(cli, rows, cause):
    np.save("a.npy", A)
    np.save("odd.npy", rows)
    for sides in (("a.npy", "odd.npy"), ("odd.npy", "a.npy")):
        message = cli.refusal("compare", *sides)
        assert message.startswith("odd.npy ")
        assert cause in message


def test_a_candidates_zero_is_harmless_only_where_the_reference_has_next_to_nothing(cli):
    a, b = A.copy(), B.copy()
    a[:, :9], b[:, :9] = -80, -120  # float32 holds the first probability and not the second
    np.save("a.npy", a)
    np.save("q.npy", softmax(b, axis=1).astype("f4"))
    assert kl_column(cli.json("compare", "a.npy", "q.npy", "--rows")) == pytest.approx(exact_kl(a, b))
    np.save("top.npy", Q * IS_TOP / (Q * IS_TOP).sum(axis=1, keepdims=True))
    assert "top.npy holds probabilities, and has 0" in cli.refusal("compare", "a.npy", "top.npy")


@pytest.mark.parametrize("rows", [B + 20, np.abs(B), log_softmax(B, axis=1), np.maximum(B, 0) * 9])
def test_logits_of_one_sign_are_still_logits(tmp_path, rows):
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", rows)
    run = api.compare(tmp_path / "a.npy", tmp_path / "b.npy")
    assert run.warnings == ()
    assert run.candidates[0].columns.kl == pytest.approx(exact_kl(A, rows))
