"""A recipe is built by the real llama-quantize, from a tiny model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from transformers.modeling_gguf_pytorch_utils import LlamaTensorProcessor

from engine import api
from engine.compare.analysis.prices import PriceList
from engine.compare.recipe import in_run
from engine.compare.recipe.quantizer import Quantizer
from engine.compare.recipe.request import PricingOptions
from engine.compare.running import runner
from engine.compare.tensors.backward import BackwardPass
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.unfinished import list_unfinished
from engine.models.devices import Compute
from tests import builders
from tests.builders import PASSAGE
from tests.support import llama_program, run_program, without_provenance

TEXT = "--text", PASSAGE
OUT = "--out", "best.gguf"
WRITTEN = ["best.command.txt", "best.gguf", "best.imatrix.gguf", "best.tensor-types.txt"]


def llama(program, *arguments):
    return subprocess.run([llama_program(program), *map(str, arguments)], capture_output=True, check=True)


def types_in(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def chosen(output):
    return {tensor["name"]: tensor["type"] for tensor in output["tensors"]}


def here():
    return sorted(path.name for path in Path().iterdir())


@pytest.fixture
def wrapped(tmp_path_factory, monkeypatch):
    """Put a script round llama-quantize, which may change its `arguments`. `is_whole` tells a build from a sample."""
    if os.name == "nt":
        pytest.skip("the wrapper is a script")
    real, folder = llama_program("llama-quantize"), tmp_path_factory.mktemp("build")

    def wrap(code):
        start = "import os, sys\narguments = sys.argv[1:]\nis_whole = any(word.endswith('.part') for word in arguments)"
        end = f"os.execv({str(real)!r}, ['llama-quantize', *arguments])"
        (script := folder / "llama-quantize").write_text(f"#!{sys.executable} -S\n{start}\n{code}\n{end}\n")
        script.chmod(0o755)
        monkeypatch.setenv("ANCHORSCOPE_LLAMA_CPP", str(folder))

    return wrap


def test_it_builds_a_closer_file_than_the_stock_one_and_proves_it(cli, original):
    output = cli.json("recipe", original, *TEXT, "--like", "q4_k", *OUT, "--save-run", "run", "--report", "r.html")
    assert here() == [*WRITTEN, "r.html", "run"]
    held_out, baseline = output["held_out"], output["baseline"]
    assert output["size_bytes"] == Path(output["path"]).stat().st_size <= baseline["size_bytes"]
    assert held_out["interval"][0] < held_out["mean_kl"] - held_out["baseline_mean_kl"] < held_out["interval"][1] < 0
    assert (output["recommended"], baseline["name"], output["mismatches"]) == ("recipe", "Q4_K_M", [])
    assert output["predicted_kl"] == pytest.approx(held_out["mean_kl"], rel=0.3)
    assert types_in("best.gguf").items() >= chosen(output).items()
    assert "less KL than Q4_K_M" in api.load_run("run").summary().headline

    ours, theirs = (gguf.GGUFReader(path).fields for path in ("best.gguf", original))
    changed = {key for key in theirs if not key.startswith("GGUF.") and theirs[key].contents() != ours[key].contents()}
    assert changed == {"general.file_type"}
    assert ours["quantize.imatrix.file"].contents() == "best.imatrix.gguf"  # and not the user's folders
    llama("llama-perplexity", "-m", "best.gguf", "-f", PASSAGE, "-c", 64, "--chunks", 1, "-t", 1)

    if os.name != "nt":
        built = Path("best.gguf").rename("first.gguf").read_bytes()
        path = {"PATH": f"{Path(llama_program('llama-quantize')).parent}{os.pathsep}{os.environ['PATH']}"}
        for command in (Path("best.command.txt").read_text(), baseline["command"]):
            subprocess.run(command, shell=True, check=True, capture_output=True, env=os.environ | path)
        assert Path("best.gguf").read_bytes() == built
        assert Path("tiny-F16-Q4_K_M.gguf").stat().st_size == baseline["size_bytes"]


def test_each_price_is_what_swapping_that_tensor_measures(cli, original):
    Path("other.txt").write_text(PASSAGE.read_text(encoding="utf-8")[::-1], encoding="utf-8")
    output = cli.json("recipe", original, *TEXT, "--check-text", "other.txt", "--context", 64, "--like", "Q5_K_M", *OUT)
    measured = cli.json("tensors", original, "best.gguf", *TEXT, "--context", 64, "--measure", 99)["tensors"]
    prices = {tensor["name"]: tensor["estimated_kl"] for tensor in output["tensors"]}
    np.testing.assert_allclose(
        [prices[one["name"]] for one in measured], [one["measured_kl"] or 0 for one in measured], rtol=0.35
    )


def test_its_importance_matrix_is_that_of_llama_imatrix(cli, original):
    Path("other.txt").write_text(PASSAGE.read_text(encoding="utf-8")[::-1], encoding="utf-8")
    cli.json(
        "recipe",
        original,
        *TEXT,
        "--check-text",
        "other.txt",
        "--context",
        64,
        "--max-rows",
        630,
        "--like",
        "Q8_0",
        *OUT,
    )
    llama(
        "llama-imatrix",
        "-m",
        original,
        "-f",
        PASSAGE,
        "-c",
        64,
        "--chunks",
        10,
        "--process-output",
        "-o",
        "theirs.gguf",
        "-t",
        1,
    )
    ours, theirs = (
        {one.name: one.data for one in gguf.GGUFReader(path).tensors} for path in ("best.imatrix.gguf", "theirs.gguf")
    )
    assert ours.keys() == theirs.keys()
    for name in (name.removesuffix(".counts") for name in ours if name.endswith(".counts")):
        means = (side[f"{name}.in_sum2"].ravel() / side[f"{name}.counts"].item() for side in (ours, theirs))
        np.testing.assert_allclose(*means, rtol=0.15)


def test_an_impossible_size_is_refused_with_one_that_is_possible(cli, original, tiny_model, watching, tmp_path_factory):
    original = builders.write_gguf(tiny_model, tmp_path_factory.mktemp("narrow") / "f32.gguf")  # with no slow types
    with watching(BackwardPass, "run") as passes:
        smallest = int(
            re.search(r"possible has (\d+) bytes", cli.refusal("recipe", original, *TEXT, "--size", "9kB", *OUT))[1]
        )
    assert (passes, here()) == ([], [])
    assert "smallest possible" in cli.refusal("recipe", original, *TEXT, "--size", smallest - 1, *OUT)
    outcome = cli("recipe", original, *TEXT, "--size", smallest, *OUT)
    assert smallest - 1000 < Path("best.gguf").stat().st_size <= smallest
    assert "No stock file is small enough" in outcome.out
    assert "Use " not in outcome.out


def test_a_size_beyond_the_original_needs_no_room_and_is_remarked_on(cli, original):
    outcome = cli("recipe", original, *TEXT, "--size", "900TB", *OUT)
    assert all(words in outcome.out for words in ("100 % (", " to 100) less KL", "left unquantised"))
    assert "--out FILE.gguf" in run_program("recipe", "--help").stdout


def test_pins_hold_and_a_whole_name_means_one_tensor(cli, original):
    pins = "output.weight=q4_0", r"blk\.0\.attn_[qk]=F16", "attn_q=Q8_0", "ffn_down=iq2_xxs"
    output = cli.json("recipe", original, *TEXT, "--size", "0.14MB", *OUT, *(f"--pin={pin}" for pin in pins))
    types = types_in("best.gguf")
    assert output["limit_bytes"] == 140_000
    assert [types[f"{name}.weight"] for name in ("output", "blk.0.attn_q", "blk.1.attn_q", "blk.1.ffn_down")] == [
        "Q4_0",
        "F16",
        "Q8_0",
        "IQ2_XXS",
    ]
    assert sum(tensor["is_pinned"] for tensor in output["tensors"]) == 6


def test_a_recipe_that_is_no_closer_recommends_the_stock_file(cli, original):
    outcome = cli("recipe", original, *TEXT, "--like", "Q5_K_M", "--pin", ".=q4_0", *OUT)
    assert outcome.status == 0
    assert all(
        words in outcome.out for words in ("No closer", "more KL than Q5_K_M", "Use Q5_K_M instead", "To build Q5_K_M")
    )


def test_a_kl_to_stay_under_is_kept_even_if_the_prediction_is_too_low(cli, original, monkeypatch):
    first = cli.json("recipe", original, *TEXT, "--max-kl", 0.002, *OUT)
    assert 0.001 < first["held_out"]["mean_kl"] <= 0.002
    size_for, errors = PriceList.size_for, iter([5])
    monkeypatch.setattr(PriceList, "size_for", lambda prices, kl: size_for(prices, kl * next(errors, 1)))
    again = cli.json("recipe", original, *TEXT, "--max-kl", 0.002, *OUT, "--force")
    assert again["held_out"]["mean_kl"] <= 0.002
    assert "It took 2 builds" in again["warnings"][-1]
    outcome = cli("recipe", original, *TEXT, "--max-kl", 1e-6, "--pin", "ffn=q4_0", *OUT, "--force")
    assert (outcome.status, "is not under 1e-6" in outcome.out) == (1, True)


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_a_given_matrix_and_a_given_file_are_used_and_kept(cli, original, form):
    matrix = Path(f"best.imatrix.{form}")
    llama(
        "llama-imatrix",
        "-m",
        original,
        "-f",
        PASSAGE,
        "-c",
        64,
        "--chunks",
        4,
        "-o",
        matrix,
        "--output-format",
        form,
        "-t",
        1,
    )
    llama("llama-quantize", "--imatrix", matrix, original, "theirs.gguf", "Q4_0")
    before = matrix.read_bytes()
    output = cli.json("recipe", original, *TEXT, "--like", "theirs.gguf", "--imatrix", matrix, *OUT)
    assert (output["imatrix"], matrix.read_bytes()) == (matrix.name, before)
    assert output["size_bytes"] <= output["baseline"]["size_bytes"] == Path("theirs.gguf").stat().st_size
    assert gguf.GGUFReader("best.gguf").fields["quantize.imatrix.chunks_count"].contents() == 4
    assert "is an input" in cli.refusal("recipe", original, "--like", "theirs.gguf", "--out", "theirs.gguf", "--force")
    with pytest.raises(AnchorscopeError, match="is an input"):
        api.recipe(original, like="theirs.gguf", out="theirs.gguf", force=True)


def test_the_users_own_importance_matrix_is_never_replaced(cli, original):
    Path("best.imatrix.gguf").write_bytes(b"a day's work")
    assert "was kept" in cli.refusal("recipe", original, "--like", "Q4_0", *OUT, "--force")


def test_a_mismatch_of_the_given_file_is_reported(cli, original):
    builders.write_gguf(
        original.with_name("model"), Path("theirs.gguf"), matrices="Q8_0", chat_template="{{ messages }}"
    )
    output = cli.json("recipe", original, "--like", "theirs.gguf", "--max-rows", 100, *OUT)
    assert [mismatch["kind"] for mismatch in output["baseline"]["mismatches"]] == ["chat_template"]
    assert output["recommended"] == "recipe"


def test_the_proof_is_never_on_rows_that_were_priced(cli, original):
    passage = PASSAGE.read_text(encoding="utf-8")
    Path("shifted.txt").write_text(passage[100:], encoding="utf-8")
    assert "would prove nothing" in cli.refusal(
        "recipe", original, *TEXT, "--check-text", "shifted.txt", "--like", "Q4_0", *OUT
    )
    Path("short.txt").write_text("One sentence proves nothing.", encoding="utf-8")
    assert "too few for a proof" in cli.refusal("recipe", original, "--check-text", "short.txt", "--like", "Q4_0", *OUT)
    Path("repeated.txt").write_text(passage[:500] * 20, encoding="utf-8")
    output = cli.json("recipe", original, "--text", "repeated.txt", "--max-rows", 900, "--like", "Q4_0", *OUT)
    assert "repeat themselves, so the proof is on the built-in sets" in output["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--like", "Q9"], "neither a file nor a stock type"),
        (["--size", "big"], "such as 4.4GB"),
        (["--like", "Q4_0", "--pin", "attn_q"], "not a pattern and a tensor's type"),
        (["--like", "Q4_0", "--pin", "attn_q=Q4_K_M"], "not a pattern and a tensor's type"),
        (["--like", "Q4_0", "--pin", "*attn=q8_0"], "no regular expression"),
        (["--like", "Q4_0", "--pin", "attn_norm=q8_0"], "matches no tensor"),
        (["--like", "Q4_0", "--pin", "attn_q=q6_k"], "do not divide into blocks of 256"),
        (["--like", "Q4_0", "--pin", "attn=q8_0", "--pin", "attn_v=f16"], "would do nothing"),
        (["--like", "Q4_0", "--pin", ".=q8_0"], "smallest possible with these pins"),
        (["--like", "Q4_0", "--imatrix", PASSAGE], "is not an importance matrix"),
    ],
)
def test_bad_options_are_refused_before_any_work(cli, original, arguments, words):
    assert words in cli.refusal("recipe", original, *TEXT, *arguments, *OUT)
    assert here() == []


def test_wrong_files_are_named_for_what_they_are(cli, original, quants, tiny_model, tmp_path):
    def refusal(model, *arguments):
        return cli.refusal("recipe", model, *TEXT, *(arguments or ("--like", "Q4_0")), *OUT)

    assert "already quantised: it is Q8_0" in refusal(quants / "tiny-Q8_0.gguf")
    assert "is not a GGUF file" in refusal(tiny_model)
    assert "was not found" in refusal("absent.gguf")
    assert "not of the same model" in refusal(original, "--like", quants / "tiny-Q8_0.gguf")
    assert "is not an importance matrix" in refusal(original, "--like", "Q4_0", "--imatrix", quants / "tiny-Q8_0.gguf")
    llama(
        "llama-imatrix",
        "-m",
        quants / "tiny-Q8_0.gguf",
        "-f",
        PASSAGE,
        "-c",
        64,
        "--chunks",
        1,
        "-o",
        "other.gguf",
        "-t",
        1,
    )
    assert "is of another model" in refusal(original, "--like", "Q4_0", "--imatrix", "other.gguf")


def test_without_llama_cpp_it_says_how_to_install_it(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("ANCHORSCOPE_LLAMA_CPP", str(tmp_path))
    model = builders.write_gguf(tiny_model, tmp_path / "f32.gguf")
    assert "conda install -c conda-forge llama.cpp" in cli("recipe", model, "--like", "Q4_0", *OUT).err


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("if is_whole and '--tensor-type-file' in arguments: del arguments[2:4]", "and not as"),
        ("if is_whole: open(arguments[-2], 'wb').write(b'GGUF'); os.abort()", "ended with status -6"),
        (
            "if is_whole and '--tensor-type-file' in arguments:\n"
            "    arguments[:0] = [w for n in range(99) for w in ('--override-kv', f'more.{n}=str:' + 'x' * 99)]",
            "so the file was removed",
        ),
    ],
    ids=["silent fallback", "crash", "too large"],
)
def test_a_build_that_goes_wrong_leaves_no_file_and_can_be_resumed(cli, original, wrapped, watching, code, words):
    command = "recipe", original, *TEXT, "--size", 135_000, *OUT
    wrapped(code)
    assert words in cli.refusal(*command)
    assert here() == ["best.gguf.unfinished"]
    assert {path.suffix for path in Path("best.gguf.unfinished").iterdir()} <= {".piece", ".lock"}
    wrapped("")
    with watching(BackwardPass, "run") as passes:
        cli.json(*command, "--resume")
    assert (passes, here()) == ([], WRITTEN)


@pytest.mark.parametrize(
    ("owner", "method", "stop_at"),
    [(BackwardPass, "run", 5), (Quantizer, "write", 6), (runner.PartialReporter, "add", 3)],
)
def test_a_stopped_recipe_resumes_to_the_same_file(cli, original, watching, owner, method, stop_at):
    command = "recipe", original, *TEXT, "--like", "Q5_K_M", *OUT
    with watching(owner, method) as all_calls:
        whole, data = cli.json(*command), Path("best.gguf").read_bytes()
    for name in WRITTEN:
        Path(name).unlink()
    with watching(owner, method, stop_at):
        assert cli(*command).status == 130
    assert here() == ["best.gguf.unfinished"]
    assert "--pin" in cli.refusal(*command, "--resume", "--pin", "attn_v=q8_0")
    with watching(owner, method) as calls:
        resumed = cli.json(*command, "--resume")
    assert (without_provenance(resumed), Path("best.gguf").read_bytes()) == (without_provenance(whole), data)
    assert 0 < len(calls) < len(all_calls)
    assert here() == WRITTEN


def test_a_split_file_in_float32_with_a_tied_head(cli, original, tmp_path):
    model = builders.uneven_model(tmp_path / "model", tie_word_embeddings=True)
    builders.write_gguf(model, tmp_path / "tied.gguf", tensors_a_part=8)
    output = cli.json("recipe", "tied-00001-of-00003.gguf", *TEXT, "--like", "Q4_K_M", *OUT)
    assert output["predicted_kl"] == pytest.approx(output["held_out"]["mean_kl"], rel=0.3)
    assert "token_embd.weight.in_sum2" in types_in("best.imatrix.gguf")


def test_experts_are_priced_one_by_one(cli, original, tmp_path):
    model = builders.write_experts_gguf(original.with_name("model"), tmp_path / "experts.gguf")
    output = cli.json("recipe", model, *TEXT, "--like", "Q8_0", *OUT)
    prices = {tensor["name"]: tensor["estimated_kl"] for tensor in output["tensors"]}
    assert (output["warnings"], "blk.0.ffn_gate_inp.weight" in prices) == ([], False)
    stacks = [
        one
        for one in cli.json("tensors", model, "best.gguf", *TEXT, "--context", 64)["tensors"]
        if "_exps" in one["name"]
    ]
    assert len(stacks) == 4
    for stack in stacks:
        assert sum(prices[name] for name in stack["name"].split(" + ")) == pytest.approx(stack["estimated_kl"], rel=0.4)


def test_the_importance_matrix_follows_a_file_whose_columns_are_in_another_order(cli, original, tmp_path, monkeypatch):
    """Qwen3.5's files keep one matrix so, and transformers puts it back as it loads."""

    def importance(model, out):
        cli.json("recipe", model, *TEXT, "--like", "Q8_0", "--out", f"{out}.gguf")
        return {one.name: one.data for one in gguf.GGUFReader(f"{out}.imatrix.gguf").tensors}[f"{name}.in_sum2"]

    name, order = "blk.0.ffn_down.weight", np.random.default_rng(0).permutation(256)
    expected = importance(original, "plain")[..., order]
    shutil.copy(original, "turned.gguf")
    [stored] = [one.data for one in gguf.GGUFReader("turned.gguf", "r+").tensors if one.name == name]
    stored[:] = stored[:, order]
    process = LlamaTensorProcessor.process

    def put_back(processor, weights, of, **options):
        return process(processor, weights[:, order.argsort()] if of == name else weights, of, **options)

    monkeypatch.setattr(LlamaTensorProcessor, "process", put_back)
    monkeypatch.setattr("engine.models.gguf_loading._KEEPING_ROWS", ())  # as for Qwen3.5
    np.testing.assert_allclose(importance("turned.gguf", "other"), expected, rtol=1e-5)


def test_the_pricing_for_a_run_avoids_its_rows_and_resumes_unlisted(original, watching, data_home):
    run = api.compare(original, variants=["q4_0"], text=PASSAGE, context=32, max_rows=310).layout
    options = PricingOptions.of({"model": original, "text": PASSAGE, "context": 64})
    request = in_run.PriceRequest(options, run, 120_000, Compute())
    with watching(BackwardPass, "run") as all_passes:
        whole = in_run.price_types(request, Progress())
    priced = all_passes[0][1]
    assert priced.sequence_ids[0] == "sequence-5"  # the run has the first 320 tokens
    with watching(BackwardPass, "run", 4), pytest.raises(KeyboardInterrupt):
        in_run.price_types(request, Progress())
    assert list_unfinished() == []
    with watching(BackwardPass, "run") as passes:
        resumed = in_run.price_types(request, Progress())
    assert (resumed.tensors, len(passes)) == (whole.tensors, len(all_passes) - 3)
    assert not list((data_home / "unfinished").iterdir())
