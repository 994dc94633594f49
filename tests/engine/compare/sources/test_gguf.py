import subprocess
from contextlib import ExitStack

import gguf
import numpy as np
import psutil
import pytest

from engine.compare.inputs.layout import Batch, Layout
from engine.compare.sources import llama_library
from engine.compare.sources.base import SourceContext
from engine.compare.sources.llama_cpp import LlamaCppSource
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models.devices import Compute
from tests import builders
from tests.builders import CHAT, PASSAGE
from tests.support import kl_column, write_lines

EXACT = "-ctk f32 -ctv f32 -fa off -t 1"
TEXT = ("--text", PASSAGE, "--context", 48, "--max-rows", 120, "--rows")


@pytest.fixture
def q4_0(llama_cpp, tiny_gguf, tmp_path):
    subprocess.run(
        [llama_cpp / "llama-quantize", tiny_gguf, tmp_path / "q4.gguf", "Q4_0"], capture_output=True, check=True
    )
    return tmp_path / "q4.gguf"


def test_a_gguf_alone_is_its_weights_in_transformers_and_says_so(cli, tiny_model, tiny_gguf):
    outcome = cli("compare", tiny_gguf, tiny_model, *TEXT, "--json")
    output = outcome.json
    assert "it/s" not in outcome.err
    assert kl_column(output).max() < 1e-9
    assert "weights only" in output["reference"]["name"]


def test_a_cut_gguf_is_refused_by_name(cli, tiny_model, tiny_gguf, tmp_path):
    for kept in (6, 3000, -999):
        (tmp_path / "cut.gguf").write_bytes(tiny_gguf.read_bytes()[:kept])
        assert "cut.gguf is truncated" in cli.refusal("compare", tiny_model, "cut.gguf", *TEXT)


def test_llama_cpp_gives_exact_logits_for_text(cli, llama_cpp, tiny_model, tiny_gguf):
    output = cli.json("compare", tiny_model, f"llama.cpp:{tiny_gguf} --build {llama_cpp} {EXACT}", *TEXT)
    [candidate] = output["candidates"]
    assert candidate["aggregate"]["max_abs"] < 1e-3
    assert (candidate["accuracy"], output["warnings"]) == ("exact", [])
    assert "kernels of llama.cpp" in candidate["description"]
    assert EXACT in candidate["description"]


def test_ids_chats_and_prompts_are_fed_as_they_are_to_a_process_that_is_stopped(
    cli, llama_cpp, tiny_model, tiny_gguf, tokens, tmp_path
):
    (tmp_path / "p.txt").write_text("The tide")
    before = psutil.Process().children()
    for rows in (
        ("--tokens", tokens, "--prompts", "p.txt"),
        ("--chat", write_lines(tmp_path / "c", [{"messages": CHAT}])),
    ):
        output = cli.json("compare", f"llama.cpp:{tiny_gguf} {EXACT}", tiny_model, *rows, "--rows")
        assert kl_column(output).max() < 1e-7
        assert output["candidates"][0]["aggregate"]["max_abs"] < 1e-3
        assert output["warnings"] == []
        assert all(trajectory["exact_match"] for trajectory in output["candidates"][0]["trajectories"])
    assert psutil.Process().children() == before


def test_one_file_is_compared_with_itself_under_two_settings(cli, q4_0):
    same, rounded_cache, decoded = (
        f"llama.cpp:{q4_0} {EXACT}",
        f"llama.cpp:{q4_0} -t 1 -ctk bf16",
        f"llama.cpp:{q4_0} {EXACT} -ub 1",
    )
    output = cli.json("compare", same, same, rounded_cache, decoded, *TEXT)
    assert kl_column(output, 0).max() == 0
    assert 0 < kl_column(output, 1).mean() < 0.1
    assert 0 < kl_column(output, 2).mean() < 0.1


def test_both_ways_agree_on_a_quantised_file(cli, tiny_model, q4_0):
    output = cli.json("compare", tiny_model, q4_0, f"llama.cpp:{q4_0} -t 1", *TEXT)
    assert kl_column(output, 0).mean() > 0.01
    assert kl_column(output, 1).mean() == pytest.approx(kl_column(output, 0).mean(), rel=0.1)


def test_a_missing_build_and_a_bad_argument_are_named(cli, llama_cpp, tiny_model, tiny_gguf, tmp_path):
    assert "Install llama.cpp" in cli.refusal("compare", tiny_model, f"llama.cpp:{tiny_gguf} --build {tmp_path}", *TEXT)
    assert "given twice" in cli.refusal("compare", tiny_model, f"llama.cpp:{tiny_gguf} --build a --build b", *TEXT)
    assert "--no-such-flag" in cli.refusal("compare", tiny_model, f"llama.cpp:{tiny_gguf} --no-such-flag", *TEXT)


def test_a_run_that_blas_takes_from_the_kernels_says_so(cli, llama_cpp, tiny_model, q4_0):
    if (
        "BLAS"
        not in subprocess.run([llama_cpp / "llama-server", "--list-devices"], capture_output=True, text=True).stdout
    ):
        pytest.skip("this build has no BLAS")
    [warning] = cli.json(
        "compare", tiny_model, f"llama.cpp:{q4_0}", f"llama.cpp:{q4_0} -ub 16", *TEXT, "--device", "cpu"
    )["warnings"]
    assert "q4 (llama.cpp) shows little more than its weights" in warning


@pytest.mark.parametrize(
    ("arguments", "on_gpu"), [("", True), ("-sm none", True), ("--rope-scaling none", True), ("-dev none", False)]
)
def test_room_is_sought_where_the_model_will_run(llama_cpp, tiny_gguf, arguments, on_gpu):
    with ExitStack() as cleanup:
        source = LlamaCppSource(f"llama.cpp:{tiny_gguf} {arguments}", SourceContext(Compute(), Progress(), cleanup))
        source.build.devices = {"CUDA0": 1234}
        source.prepare()
        source.check(Layout.of(["a"], [range(5, 9)], [range(1, 4)]), [])
        assert (source.process_memory()[1] == 1234) == on_gpu


def test_llama_cpp_has_a_noise_floor(cli, llama_cpp, tiny_gguf, tmp_path):
    rows = "--text", PASSAGE, "--context", 60, "--max-rows", 59
    other = builders.write_gguf(builders.language_model(tmp_path / "other", seed=1), tmp_path / "other.gguf")
    output = cli.json("compare", f"llama.cpp:{tiny_gguf} -ub 16", other, *rows, "--noise-floor")
    [candidate] = output["candidates"]
    assert output["noise_floor"]["description"].endswith("-ub 16 -ub 7")
    assert output["noise_floor"]["mean_kl"] < 1e-4 < candidate["aggregate"]["mean_kl_reference_to_native"]
    assert candidate["size_bytes"] == other.stat().st_size


def test_a_gguf_files_layers_are_held_against_its_models(cli, tiny_gguf, tiny_model, tokens):
    output = cli.json("drift", tiny_model, tiny_gguf, "--tokens", tokens)
    assert [layer["isolated_kl"] for layer in output["layers"]] == pytest.approx([0, 0], abs=1e-9)


@pytest.fixture
def loaded(llama_cpp, tiny_gguf):
    """A loaded source in micro-batches of 7, and two sequences of which the first scores only some tokens."""
    layout = Layout.of(["a", "b"], [range(5, 45), range(50, 70)], [[3, 4, 9, *range(20, 40)], range(1, 20)])
    with ExitStack() as cleanup:
        source = LlamaCppSource(f"llama.cpp:{tiny_gguf} {EXACT} -ub 7", SourceContext(Compute(), Progress(), cleanup))
        source.prepare()
        source.check(layout, [])
        source.load()
        yield source, layout


def test_batches_may_be_skipped_repeated_and_out_of_order(loaded, tiny_model):
    source, layout = loaded
    whole = [
        builders.logits_of(tiny_model, [layout.tokens_of(one).tolist()]).reshape(-1, source.width) for one in (0, 1)
    ]
    batches = list(layout.batches(4))
    for index in np.random.default_rng(0).integers(len(batches), size=40).tolist() + list(range(len(batches))):
        expected = whole[batches[index].sequence][layout.prefix_length[batches[index].rows] - 1]
        np.testing.assert_allclose(source.read(layout, batches[index]), expected, atol=1e-3)


def test_a_process_that_dies_is_an_error_and_no_hang(loaded):
    source, layout = loaded
    [child] = [one for one in psutil.Process().children() if llama_library.__file__ in one.cmdline()]
    child.kill()
    with pytest.raises(AnchorscopeError, match="was killed, perhaps for lack of memory"):
        source.read(layout, Batch(0, slice(0, 4)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-m other.gguf", "-m would make llama.cpp do something other"),
        ("--hf_repo a/b", "--hf_repo would make"),
        ("-ctv q8_0 -fa off", "saying: llama_init_from_model: V cache quantization requires flash_attn. Check"),
    ],
)
def test_arguments_that_cannot_run_the_file_are_refused_with_the_cause(
    cli, llama_cpp, tiny_gguf, tokens, arguments, words
):
    assert words in cli.refusal("compare", tiny_gguf, f"llama.cpp:{tiny_gguf} {arguments}", "--tokens", tokens)


def test_a_setting_in_the_environment_changes_nothing(cli, q4_0, tokens, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CACHE_TYPE_K", "bf16")
    output = cli.json("compare", f"llama.cpp:{q4_0}", f"llama.cpp:{q4_0} -ctk f16", "--tokens", tokens)
    assert output["candidates"][0]["aggregate"]["max_abs"] == 0


def test_too_little_context_is_named(cli, llama_cpp, tiny_gguf, tmp_path):
    long = write_lines(tmp_path / "long", [[5] * 300])
    message = cli.refusal("compare", f"llama.cpp:{tiny_gguf} -c 256", f"llama.cpp:{tiny_gguf}", "--tokens", long)
    assert "needs 299 tokens of context" in message


@pytest.mark.parametrize(
    ("common", "words"),
    [
        (None, "no shared library llama-common"),
        ("libggml-base.so", "no function common_preset"),
        ("", "cannot be loaded"),
    ],
)
def test_a_build_with_an_unknown_interface_is_refused(cli, llama_cpp, tiny_gguf, tokens, tmp_path, common, words):
    if not (libraries := llama_cpp.with_name("lib")).joinpath("libllama.so").exists():
        pytest.skip("this build is laid out in another way")
    (build := tmp_path / "build").mkdir()
    (program := build / "llama-server").write_text(f'#!/bin/sh\nexec "{llama_cpp}/llama-server" "$@"\n')
    program.chmod(0o755)
    (build / "llama-tokenize").symlink_to(llama_cpp / "llama-tokenize")
    (build / "libllama.so").symlink_to(libraries / "libllama.so")
    if common:
        (build / "libllama-common.so").symlink_to(libraries / common)
    elif common == "":
        (build / "libllama-common.so").write_text("not a library")
    message = cli.refusal("compare", tiny_gguf, f"llama.cpp:{tiny_gguf} --build {build}", "--tokens", tokens)
    assert "cannot be given token ids" in message
    assert words in message


def test_files_that_do_not_fit_together_are_loaded_in_turn(cli, tiny_gguf, q4_0, tokens, monkeypatch):
    sides = [f"llama.cpp:{file} {EXACT}" for file in (tiny_gguf, q4_0, tiny_gguf)]
    together, load, counts = cli.json("compare", *sides, "--tokens", tokens, "--rows"), LlamaCppSource.load, []

    def counting(source):
        load(source)
        counts.append(sum(llama_library.__file__ in one.cmdline() for one in psutil.Process().children()))

    monkeypatch.setattr(LlamaCppSource, "load", counting)
    in_turn = cli.json("compare", *sides, "--tokens", tokens, "--rows", "--max-memory", 0.001, "--no-cache")
    assert counts == [1, 1, 1]
    for index in (0, 1):
        assert np.array_equal(kl_column(in_turn, index), kl_column(together, index))


def test_its_logits_are_cached_until_an_argument_or_a_file_in_one_changes(cli, tiny_gguf, q4_0, tokens, tmp_path):
    def compare(arguments):
        return cli.json(
            "compare", f"llama.cpp:{tiny_gguf} {arguments}", f"llama.cpp:{q4_0}", "--tokens", tokens, "--rows"
        )

    def steer(strength):
        writer = gguf.GGUFWriter(tmp_path / "steer.gguf", "controlvector")
        writer.add_tensor("direction.1", np.full(builders.LLAMA["hidden_size"], strength, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return compare(f"{EXACT} --control-vector steer.gguf")

    runs = [compare(EXACT), compare(EXACT), compare("-t 1"), steer(1), steer(1), steer(2)]
    assert [run["provenance"]["cached_rows"] > 0 for run in runs] == [False, True, False, False, True, False]
    assert np.array_equal(kl_column(runs[0]), kl_column(runs[1]))
    assert len({kl_column(run).sum() for run in runs}) == 4
