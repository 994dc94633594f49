import json
import re
import shlex
import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers

from engine.compare.analysis.trajectories import trajectory_hash
from engine.compare.inputs.layout import prefix_hash
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import LLAMA, PASSAGE, logits_of
from tests.support import SMOLLM2, exact_kl, kl_column, shared, write_lines

GPT2 = {
    "vocab_size": 384,
    "n_embd": 64,
    "n_layer": 1,
    "n_head": 2,
    "n_positions": 48,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def rounded(matrix, variant):
    kind = gguf.GGMLQuantizationType[variant.upper()]
    return torch.from_numpy(gguf.dequantize(gguf.quantize(matrix.contiguous().numpy(), kind), kind))


def test_two_models_give_the_rows_of_a_plain_forward_pass(cli, tiny_model, other_model, tokens, sequences):
    output = cli.json("compare", tiny_model, other_model, "--tokens", tokens, "--rows")
    assert kl_column(output) == pytest.approx(
        exact_kl(logits_of(tiny_model, sequences), logits_of(other_model, sequences)), abs=1e-5
    )
    prefixes = [sequence[:length] for sequence in sequences for length in range(1, len(sequence))]
    assert [row["prefix_token_ids_sha256"] for row in output["candidates"][0]["rows"]] == list(
        map(prefix_hash, prefixes)
    )


@pytest.mark.parametrize("variant", ["q8_0", "q4_0"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_rounded_variant_has_ggufs_weights_along_each_layers_inputs(
    cli, tmp_path, tokens, sequences, variant, family
):
    config = transformers.GPT2Config(**GPT2) if family == "gpt2" else transformers.LlamaConfig(**LLAMA)

    def round_blocks(model):
        for name, weight in model.named_parameters():
            if weight.ndim == 2 and (".h." in name or ".layers." in name):
                weight.copy_(rounded(weight.T, variant).T if family == "gpt2" else rounded(weight, variant))

    plain = builders.language_model(tmp_path / "plain", config)
    expected = builders.language_model(tmp_path / "rounded", config, edit=round_blocks)
    kl = kl_column(cli.json("compare", plain, "--variant", variant, "--tokens", tokens, "--rows"))
    assert kl == pytest.approx(exact_kl(logits_of(plain, sequences), logits_of(expected, sequences)), abs=1e-6)
    assert kl.mean() > 1e-5


@pytest.mark.parametrize(("variant", "dtype"), [("bf16", torch.bfloat16), ("FP16", torch.float16)])
def test_a_float_variant_runs_in_that_type(cli, tiny_model, tokens, sequences, variant, dtype):
    kl = kl_column(cli.json("compare", tiny_model, "--variant", variant, "--tokens", tokens, "--rows"))
    expected = exact_kl(logits_of(tiny_model, sequences), logits_of(tiny_model, sequences, dtype=dtype))
    assert kl.mean() == pytest.approx(expected.mean(), rel=0.02)


def test_candidates_are_paired_on_the_same_rows(cli, tiny_model):
    output = cli.json(
        "compare", tiny_model, tiny_model, "--variant", "q8_0", "--variant", "q4_0", "--text", PASSAGE, "--context", 64
    )
    same, fine, coarse = (candidate["aggregate"]["mean_kl_reference_to_native"] for candidate in output["candidates"])
    assert 0 == same < fine < coarse
    pair = output["pairs"][-1]
    assert (pair["a"], pair["b"], pair["mean_kl_difference"]) == ("q8_0", "q4_0", pytest.approx(fine - coarse))
    assert pair["interval"][0] < fine - coarse < pair["interval"][1] < 0


def test_text_is_cut_into_sequences_and_keeps_its_spelling(cli, tiny_model, tmp_path):
    text = "Zoë said <|end|> — twice.\n" * 4
    (tmp_path / "t.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    cli.json("compare", tiny_model, tiny_model, "--text", "t.txt", "--context", 7, "--out", "run")
    run = load_run(tmp_path / "run")
    assert 0 not in run.layout.tokens
    assert set(np.diff(run.layout.offsets)[:-1]) == {7}
    assert text.startswith(run.token_text.join(run.layout.tokens))
    assert len(run.token_text.join(run.layout.tokens)) >= len(text) - 1


def test_max_rows_keeps_the_first_rows_and_the_recorded_command_repeats_the_run(cli, tiny_model, other_model, tokens):
    whole = cli.json("compare", tiny_model, other_model, "--tokens", tokens, "--rows")
    first = cli.json("compare", tiny_model, other_model, "--tokens", tokens, "--rows", "--max-rows", 19)
    assert kl_column(first) == pytest.approx(kl_column(whole)[:19], abs=1e-5)
    again = cli.json(*shlex.split(first["provenance"]["command"])[1:], "--rows")
    assert again["candidates"] == first["candidates"]


def test_continuations_are_plain_argmax_whatever_the_generation_config_says(
    cli, tiny_model, other_model, tokens, tmp_path
):
    model, prompt = (
        transformers.AutoModelForCausalLM.from_pretrained(tiny_model),
        builders.tokenizer().encode("The tide"),
    )
    greedy = []
    for _ in range(32):
        greedy.append(int(model(torch.tensor([prompt + greedy])).logits[0, -1].argmax()))
    sampling = shutil.copytree(tiny_model, tmp_path / "sampling")
    config = {"do_sample": True, "temperature": 3, "repetition_penalty": 5.0, "eos_token_id": greedy[2]}
    (sampling / "generation_config.json").write_text(json.dumps(config))
    (tmp_path / "p.txt").write_text("The tide\n\n")
    same, other = cli.json("compare", tiny_model, sampling, other_model, "--tokens", tokens, "--prompts", "p.txt")[
        "candidates"
    ]
    [trajectory] = same["trajectories"]
    assert trajectory["native_token_ids_sha256"] == trajectory["reference_token_ids_sha256"] == trajectory_hash(greedy)
    assert other["trajectories"][0]["first_divergence_index"] == 0


def test_nonfinite_logits_are_a_finding_that_no_gate_passes(cli, tiny_model, tokens, tmp_path):
    broken = builders.language_model(
        tmp_path / "broken", edit=lambda model: model.model.embed_tokens.weight[300].fill_(np.nan)
    )
    (tmp_path / "g.toml").write_text("max_mean_kl = 100")
    output = cli.json(
        "compare", tiny_model, broken, "--tokens", tokens, "--rows", "--gate", "g.toml", "--report", "r.html", status=1
    )
    assert output["candidates"][0]["aggregate"]["nonfinite_row_count"] == np.isnan(kl_column(output)).sum() > 0
    assert not output["gate"]["passed"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([[1, 384]], "outside"),
        ([[1]], "no rows"),
        ([[1, 2], [1, -2]], "line 2"),
        ([[1.5, 2]], "int"),
        ([{"numbers": [1, 2]}], "has no “input_ids”"),
    ],
)
def test_bad_tokens_are_refused_by_cause(cli, tiny_model, tmp_path, content, cause):
    assert cause in cli.refusal(
        "compare", tiny_model, tiny_model, "--tokens", write_lines(tmp_path / "t.jsonl", content)
    )


def test_a_learned_context_limits_sequences_and_sets_the_default(cli, tmp_path):
    model = builders.language_model(tmp_path / "gpt2", transformers.GPT2Config(**GPT2))
    rows = cli.json("compare", model, model, "--text", PASSAGE, "--rows")["candidates"][0]["rows"]
    assert max(row["prefix_token_count"] for row in rows) == 47
    assert "built for 48" in cli.refusal("compare", model, model, "--text", PASSAGE, "--context", 64)


def test_different_tokenizers_are_refused_with_an_example(cli, tiny_model, tokens, tmp_path):
    foreign = shutil.copytree(tiny_model, tmp_path / "foreign")
    builders.tokenizer("zzz qqq xxx " * 50).save_pretrained(foreign)
    assert "id 257 is" in cli.refusal("compare", tiny_model, foreign, "--tokens", tokens)


def test_a_request_that_is_not_whole_says_what_it_lacks(cli, tiny_model, tokens):
    assert "candidate" in cli.refusal("compare", tiny_model, "--tokens", tokens)
    assert "--text" in cli.refusal("capture", tiny_model, "--out", "capture")
    assert "q8_0" in cli.refusal("compare", tiny_model, "--variant", "q9", "--tokens", tokens)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu(cli, tiny_model, tokens):
    arguments = ("compare", tiny_model, "--variant", "q4_0", "--tokens", tokens, "--rows", "--device")
    assert kl_column(cli.json(*arguments, "cuda")) == pytest.approx(kl_column(cli.json(*arguments, "cpu")), abs=1e-3)


@pytest.mark.hub(SMOLLM2, "language model")
def test_smollm2_against_q4_0_on_wikitext(cli):
    text = shared("text/wikitext2-test-300k.txt")
    totals = cli.json("compare", SMOLLM2, "--variant", "q4_0", "--text", text, "--max-rows", 511)["candidates"][0][
        "aggregate"
    ]
    # llama.cpp's own Q4_0 of this model is at 0.218 on this text.
    assert totals["mean_kl_reference_to_native"] == pytest.approx(0.218, abs=0.06)


def test_a_config_that_loads_and_cannot_run_is_named(cli, tiny_model, tokens, tmp_path):
    config = transformers.MixtralConfig(**builders.LLAMA, num_local_experts=2, num_experts_per_tok=3)
    broken = builders.language_model(tmp_path / "broken", config)
    assert "broken loaded, but could not be run" in cli.refusal("compare", tiny_model, broken, "--tokens", tokens)


def test_a_shard_that_loading_passes_over_is_neither_read_nor_counted(cli, tiny_model, tokens, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "model-00001-of-00002.safetensors").write_bytes(b"left by an earlier save")
    [candidate] = cli.json("compare", tiny_model, model, "--tokens", tokens)["candidates"]
    assert (candidate["mismatches"], candidate["size_bytes"]) == ([], (model / "model.safetensors").stat().st_size)


def test_a_comparison_states_the_conditions_that_another_tool_must_match(cli, tiny_model, tokens, tmp_path):
    threads = torch.get_num_threads()
    result = cli.json("compare", tiny_model, "--variant", "q8_0", "--tokens", tokens, "--out", "run.ascope")
    assert (result["longest_context"], result["provenance"]["threads"]) == (39, threads)
    cli.json("export", "run.ascope", "report.md")
    cli.json("export", "run.ascope", "card.md", "--card")
    for shown in (cli("show", "run.ascope").out, *(path.read_text(encoding="utf-8") for path in tmp_path.glob("*.md"))):
        words = " ".join(re.findall(r"\w+", shown))
        assert "Start token No side s tokenizer names one" in words and "Longest context 39 tokens" in words
        assert "in a forward pass" in words and f"CPU threads {threads}" in words


def test_dumps_alone_claim_no_context_or_batch(cli, tmp_path):
    np.save("a.npy", np.zeros((5, 4), np.float32))
    assert cli.json("compare", "a.npy", "a.npy", "--threads", 1)["longest_context"] is None
    assert "set by the programs that made the logits" in cli("compare", "a.npy", "a.npy").out


def test_the_start_token_of_a_capture_is_that_of_its_own_tokenizer(cli, tiny_model, tmp_path):
    adding = builders.tokenizer()
    adding.bos_token, adding.add_bos_token = "<|end|>", True
    adding.save_pretrained(shutil.copytree(tiny_model, tmp_path / "adding"))
    cli.json("capture", "adding", "--text", builders.PASSAGE, "--max-rows", 20, "--out", "a.capture")
    start = cli.json("compare", "a.capture", tiny_model)["start_token"]
    assert (start["id"], start["added"], start["sequences"]) == (0, True, 1)


def test_an_extended_run_says_that_its_threads_changed(cli, tiny_model, tokens):
    cli.json("compare", tiny_model, "--variant", "q8_0", "--tokens", tokens, "--threads", 1, "--out", "a")
    [warning] = cli.json("extend", "a", "--variant", "q4_0", "--threads", 2, "--out", "b")["warnings"]
    assert "measured with 1 CPU thread" in warning
