import subprocess

import psutil
import pytest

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


def test_ids_chats_and_prompts_go_through_a_private_server_that_is_stopped(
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
        assert "token by token" in output["warnings"][0]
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
