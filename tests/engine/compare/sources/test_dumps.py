import csv
import hashlib
import os
import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from engine import api
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.request import CompareRequest
from engine.compare.sources import dump
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress, Step
from engine.runs.comparing import run_comparison
from tests import builders
from tests.builders import LLAMA, logits_of
from tests.support import exact_kl, kl_column

RANDOM = np.random.default_rng(0)
REFERENCE = (RANDOM.normal(size=(24, 50)) * 3).astype(np.float32)
# Sixteenths below 8 fit every 16-bit float exactly.
CANDIDATE = np.clip(np.round((REFERENCE + RANDOM.normal(size=REFERENCE.shape) / 3) * 16) / 16, -7.9375, 7.9375).astype(
    np.float32
)
WRITERS = {
    "c.npy": lambda path: np.save(path, CANDIDATE),
    "cube.npy": lambda path: np.save(path, CANDIDATE.reshape(4, 6, 50)),
    "half.npy": lambda path: np.save(path, CANDIDATE.astype(np.float16)),
    "big-endian.npy": lambda path: np.save(path, CANDIDATE.astype(">f4")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(CANDIDATE.reshape(4, 6, 50))),
    "only.npz": lambda path: np.savez(path, CANDIDATE),
    "named.npz": lambda path: np.savez_compressed(path, tokens=np.arange(9), logits=CANDIDATE),
    "fortran.npz": lambda path: np.savez(path, np.asfortranarray(CANDIDATE)),
    "c.safetensors": lambda path: save_file({"a": torch.ones(3), "logits": torch.tensor(CANDIDATE)}, path),
    "bf16.safetensors": lambda path: save_file({"x": torch.tensor(CANDIDATE).bfloat16().reshape(2, 12, 50)}, path),
    "c.BIN": CANDIDATE.tofile,
}


@pytest.fixture
def compare(cli, monkeypatch):
    """Compare two arrays as files."""
    monkeypatch.setattr(dump, "LARGEST_BATCH_BYTES", 5 * 200)

    def run(reference, candidate, *more, status=0):
        np.save("a.npy", reference)
        np.save("b.npy", candidate)
        return cli.json("compare", "a.npy", "b.npy", "--rows", *more, status=status)

    return run


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_on_either_side_and_its_own_hash(cli, compare, tmp_path, name):
    WRITERS[name](tmp_path / name)
    np.save("r.npy", REFERENCE)
    output = cli.json("compare", "r.npy", name, "--rows", "--vocab", 50)
    assert kl_column(output) == pytest.approx(exact_kl(REFERENCE, CANDIDATE), abs=1e-12)
    assert output["warnings"] == []
    output = cli.json("compare", name, "r.npy", "--rows", "--vocab", 50, "--max-rows", 7)
    assert kl_column(output) == pytest.approx(exact_kl(CANDIDATE, REFERENCE)[:7], abs=1e-12)
    assert output["provenance"]["inputs"][0]["sha256"] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 9, 100, -3])
def test_a_cut_dump_is_refused_by_name(cli, tmp_path, name, kept):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    assert name in cli.refusal("compare", name, name, "--vocab", 50)


def test_what_is_not_logits_is_refused_by_cause(cli):
    np.save("ints.npy", np.ones((2, 3), int))
    np.save("flat.npy", np.ones(3))
    np.save("pickle.npy", np.array([[{}]], object))
    np.savez("two.npz", first=REFERENCE, second=CANDIDATE)
    torch.save(torch.ones(2, 3), "torch.bin")
    CANDIDATE.tofile("raw.bin")
    causes = {
        "ints.npy": "int64",
        "flat.npy": "shaped [3]",
        "pickle.npy": "object",
        "two.npz": "first, second",
        "torch.bin": "never opened",
        "raw.bin": "--vocab",
    }
    for name, cause in causes.items():
        assert cause in cli.refusal("compare", name, name)
    assert kl_column(cli.json("compare", "two.npz::first", "two.npz::second", "--rows")) == pytest.approx(
        exact_kl(REFERENCE, CANDIDATE)
    )


def test_log_probs_give_the_same_kl_and_float64_is_not_rounded(compare):
    logprobs = torch.tensor(REFERENCE).double().log_softmax(-1).numpy()
    assert kl_column(compare(logprobs, CANDIDATE)) == pytest.approx(exact_kl(REFERENCE, CANDIDATE), abs=1e-13)


def test_masks_are_left_out_and_nonfinite_rows_are_findings(compare):
    reference, candidate = REFERENCE.copy(), CANDIDATE.copy()
    reference[:, 40:] = candidate[:, 40:] = -np.inf
    candidate[3, 0], candidate[5, 1], reference[7, 2] = np.nan, -np.inf, np.inf
    output = compare(reference, candidate, status=1)
    expected = exact_kl(REFERENCE[:, :40], CANDIDATE[:, :40])
    expected[[3, 5, 7]] = np.nan
    assert kl_column(output) == pytest.approx(expected, abs=1e-12, nan_ok=True)
    totals = output["candidates"][0]["aggregate"]
    assert (totals["nonfinite_row_count"], totals["mean_kl_reference_to_native"]) == (
        3,
        pytest.approx(np.nanmean(expected)),
    )


def test_a_nonfinite_row_says_which_side_gave_it(cli, compare):
    reference, candidate = REFERENCE.astype(np.float64), CANDIDATE.copy()
    reference[1, 0], candidate[2, 0], reference[3], candidate[3, 0] = np.nan, np.inf, -np.inf, np.nan
    candidate[4, 0], reference[5, 0] = -np.inf, 1e300
    compare(reference, candidate, "--out", "run", status=1)
    rows = cli.json("show", "run", "--rows", status=1)["candidates"][0]["rows"]
    causes = [None, "reference", "candidate", "both", "infinite_kl", "reference", None]
    assert [row.get("nonfinite_cause") for row in rows[:7]] == causes
    assert "the reference gives NaN, +inf or only −inf at 2;" in api.load_run("run").summary().headline
    cli.json("export", "run", "rows.csv")
    with Path("rows.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["nonfinite_cause"] or None for row in csv.DictReader(file)][:7] == causes


def test_different_widths_need_vocab_and_say_what_was_left_out(compare):
    padded = np.hstack([CANDIDATE, np.zeros((24, 14), np.float32)])
    message = compare(REFERENCE, padded, status=2)["error"]["message"]
    assert "50" in message
    assert "64" in message
    output = compare(REFERENCE, padded, "--vocab", 50)
    assert kl_column(output) == pytest.approx(exact_kl(REFERENCE, CANDIDATE), abs=1e-12)
    assert f"{torch.tensor(padded).softmax(-1)[:, 50:].sum(-1).max():.3g}" in output["warnings"][0]
    compare(REFERENCE, padded, "--vocab", 51, status=2)


def test_models_that_share_a_tokenizer_may_be_padded_differently(cli, tiny_model, tokens, tmp_path):
    padded = shutil.copytree(tiny_model, tmp_path / "padded")
    model = transformers.AutoModelForCausalLM.from_pretrained(padded)
    model.resize_token_embeddings(400, mean_resizing=False)
    model.save_pretrained(padded)
    output = cli.json("compare", tiny_model, padded, "--tokens", tokens)
    assert output["candidates"][0]["aggregate"]["max_kl_reference_to_native"] < 1e-10
    assert "first 384 ids" in output["warnings"][0]


def test_unequal_rows_are_never_cut_in_silence(compare):
    assert "24 rows and b.npy has 23" in compare(REFERENCE, CANDIDATE[:-1], status=2)["error"]["message"]
    assert len(kl_column(compare(REFERENCE, CANDIDATE[:-1], "--max-rows", 23))) == 23


@pytest.mark.parametrize(("shift", "word"), [(-1, "next"), (1, "previous")])
def test_a_side_shifted_by_a_row_is_pointed_out(compare, shift, word):
    assert word in compare(REFERENCE, np.roll(CANDIDATE, shift, axis=0))["warnings"][0]


def test_a_dump_meets_a_live_model_on_given_tokens(cli, tiny_model, tokens, sequences):
    np.save("engine.npy", logits_of(tiny_model, sequences))
    assert kl_column(cli.json("compare", tiny_model, "engine.npy", "--tokens", tokens, "--rows")).max() < 1e-9
    assert "--tokens" in cli.refusal("compare", tiny_model, "engine.npy")


def test_memory_follows_the_batch_and_not_the_file(cli):
    np.save("wide.npy", np.zeros((400, 100_000), np.float32))
    cli.json("compare", "wide.npy", "wide.npy", "--max-rows", 1)  # loads the kernel
    tracemalloc.start()
    cli.json("compare", "wide.npy", "wide.npy", "--threads", 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 160e6 / 4


def test_a_long_sequences_logits_are_made_a_batch_at_a_time(cli, tmp_path):
    model = builders.language_model(
        tmp_path / "long", transformers.LlamaConfig(**LLAMA | {"vocab_size": 20_000, "max_position_embeddings": 8192})
    )
    (tmp_path / "t.jsonl").write_text(str(RANDOM.integers(384, size=8192).tolist()))
    rows = []

    def watch(module, inputs, output):
        if getattr(module, "out_features", 0) == 20_000:
            rows.append(output.shape[1])

    with torch.nn.modules.module.register_module_forward_hook(watch):
        cli.json("compare", model, model, "--tokens", "t.jsonl")
    assert sum(rows) == 2 * 8191
    assert max(rows) < 8192 / 4


def test_a_dump_that_is_still_being_written_is_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", REFERENCE)

    def append(event):
        if event == Step("Comparing", 0.0):
            with path.open("ab") as file:
                file.write(b"more")

    with pytest.raises(AnchorscopeError, match="changed while"):
        run_comparison(CompareRequest(str(path), (str(path),)), Progress(append))


@given(
    st.sampled_from(sorted(WRITERS)),
    st.lists(st.tuples(st.integers(-120, 130), st.integers(0, 255)), min_size=1, max_size=3),
)
@settings(max_examples=400)
def test_a_damaged_header_is_read_or_refused_by_cause(cli, tmp_path, name, edits):
    WRITERS[name](path := tmp_path / name)
    data = bytearray(path.read_bytes())
    for offset, value in edits:
        data[offset] = value
    path.write_bytes(data)
    outcome = cli("compare", name, name, "--vocab", 50, "--json")
    assert "Unexpected" not in outcome.json.get("error", {}).get("message", "")


def test_a_header_that_is_no_literal_and_a_broken_deflate_stream_are_damage(cli, tmp_path):
    np.save(npy := tmp_path / "a.npy", REFERENCE)
    npy.write_bytes(npy.read_bytes().replace(b"'<f4'", b"',f4'"))
    np.savez_compressed(npz := tmp_path / "a.npz", REFERENCE)
    data = bytearray(npz.read_bytes())
    data[30 + sum(struct.unpack_from("<HH", data, 26))] = 0b111  # a block type that does not exist
    npz.write_bytes(data)
    for path in (npy, npz):
        assert "damaged" in cli.refusal("compare", path, path)


@pytest.mark.parametrize("shape", [(4, 6, 50), (24, 50)])
def test_a_row_after_each_sequences_last_token_cannot_be_cut_off_the_end(compare, shape):
    message = compare(REFERENCE.reshape(4, 6, 50)[:, :-1], REFERENCE.reshape(shape), "--max-rows", 20, status=2)[
        "error"
    ]["message"]
    assert "logits[:, :-1]" in message


def test_a_row_of_nan_has_no_gap_and_no_top_token(cli, compare):
    assert compare(REFERENCE, np.full_like(REFERENCE, np.nan), status=1)["candidates"][0]["rows"][0]["max_abs"] is None
    assert "no finite logit" in cli("compare", "a.npy", "b.npy").out


def test_a_mistyped_file_is_not_looked_for_on_the_hub(cli):
    assert "does not exist" in cli.refusal("compare", "typo.npy", "other.npy")
    assert "http://localhost:8080" in cli.refusal("compare", "localhost:8080", "other.npy")


@pytest.mark.parametrize("order", "CF")
def test_a_dump_that_is_cut_short_under_a_batch_is_refused_and_does_not_end_the_process(cli, monkeypatch, order):
    np.save("a.npy", np.ones((40, 5000), np.float32, order))
    add = RowMetrics.add

    def cut_then_add(*arguments):
        os.truncate("a.npy", 0)
        add(*arguments)

    monkeypatch.setattr(RowMetrics, "add", cut_then_add)
    assert "changed while" in cli.refusal("compare", "a.npy", "a.npy")
