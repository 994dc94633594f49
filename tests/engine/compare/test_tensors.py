"""Each tensor's estimated cost agrees with swapping it in, and that with a plain computation."""

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import spearmanr

from engine import api
from engine.compare.tensors.backward import BackwardPass
from engine.compare.tensors.costs import _Swapping
from tests import builders
from tests.architectures import CONFIGS, auto_class
from tests.builders import PASSAGE
from tests.support import exact_kl, without_provenance, write_lines

TEXT = "--text", PASSAGE, "--context", 64
DOWN = "model.layers.1.mlp.down_proj.weight"


def edited(tmp_path, edit, name="edited", **options):
    return builders.language_model(tmp_path / name, edit=edit, **options)


def noise(scale, only=lambda name: True):
    def edit(model):
        for name, weight in model.named_parameters():
            if only(name):
                weight.add_(scale * (weight.std() + 0.05) * torch.randn(weight.shape))

    return edit


def columns(output, *keys):
    return [np.array([tensor[key] for tensor in output["tensors"]]) for key in keys]


def test_the_estimates_of_rounding_match_the_measurements_and_add_up(cli, tiny_model, quants):
    output = cli.json("tensors", tiny_model, quants / "tiny-Q8_0.gguf", *TEXT, "--measure", 99)
    estimated, measured = columns(output, "estimated_kl", "measured_kl")
    assert len(estimated) == 16
    assert list(estimated) == sorted(estimated, reverse=True)
    assert spearmanr(estimated, measured).statistic > 0.95
    np.testing.assert_allclose(estimated, measured, rtol=0.25)
    assert output["summed_kl"] == pytest.approx(output["whole_kl"], rel=0.1)
    compared = cli.json("compare", tiny_model, quants / "tiny-Q8_0.gguf", *TEXT)["candidates"][0]["aggregate"]
    assert output["whole_kl"] == pytest.approx(compared["mean_kl_reference_to_native"], rel=1e-3)
    [down] = [tensor for tensor in output["tensors"] if tensor["name"] == "blk.1.ffn_down.weight"]
    assert (down["type"], down["bytes"]) == ("Q8_0", 64 * 96 // 32 * 34)


def test_one_damaged_tensor_is_named_with_the_rows_that_it_hurts(cli, tiny_model, tmp_path, tokens, sequences):
    damaged = edited(tmp_path, noise(0.05, DOWN.__eq__))
    first, *others = cli.json("tensors", tiny_model, damaged, "--tokens", tokens)["tensors"]
    kl = exact_kl(builders.logits_of(tiny_model, sequences), builders.logits_of(damaged, sequences))
    assert (first["name"], first["type"]) == (DOWN, "F32")
    assert first["measured_kl"] == pytest.approx(kl.mean(), rel=1e-3)
    assert [row["row"] for row in first["worst_rows"]] == np.argsort(-kl)[:8].tolist()
    assert {(other["estimated_kl"], other["measured_kl"]) for other in others} == {(0, None)}
    assert f"The damage is in {DOWN}" in cli("tensors", tiny_model, damaged, "--tokens", tokens).out


@pytest.mark.parametrize("name", [DOWN, "model.norm.weight", "model.layers.0.input_layernorm.weight", "lm_head.weight"])
def test_a_tensor_that_is_scaled_is_estimated_too(cli, tiny_model, tmp_path, name):
    scaled = edited(tmp_path, lambda model: model.get_parameter(name).mul_(1.02))
    first = cli.json("tensors", tiny_model, scaled, *TEXT)["tensors"][0]
    assert first["name"] == name
    assert first["estimated_kl"] == pytest.approx(first["measured_kl"], rel=0.4)


GPT2 = {"learned positions": lambda: transformers.GPT2Config(vocab_size=384, n_embd=64, n_layer=2, n_head=4)}


@pytest.mark.parametrize("kind", CONFIGS | GPT2)
def test_every_parameter_of_every_architecture_is_priced(cli, tmp_path, kind):
    options = {"config": (CONFIGS | GPT2)[kind](), "auto": auto_class(kind)}
    options["config"].num_experts_per_tok = 4  # all of them, since no gradient sees a router change its choice
    sides = edited(tmp_path, None, "a", **options), edited(tmp_path, noise(3e-4), "b", **options)
    output = cli.json("tensors", *sides, "--text", PASSAGE, "--context", 16, "--max-rows", 150, "--measure", 99)
    priced = [tensor for tensor in output["tensors"] if (tensor["measured_kl"] or 0) > 1e-3 * output["whole_kl"]]
    ratios = np.array([tensor["estimated_kl"] / tensor["measured_kl"] for tensor in priced])
    assert len(priced) >= 3
    assert ratios.min() > 0.4
    assert ratios.max() < 2.5
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_a_variant_gives_its_own_type_and_size(cli, tiny_model, tokens):
    found = {
        one["name"]: one for one in cli.json("tensors", tiny_model, "--variant", "q4_0", "--tokens", tokens)["tensors"]
    }
    assert (found[DOWN]["type"], found[DOWN]["bytes"]) == ("Q4_0", 64 * 96 // 32 * 18)
    assert (found["lm_head.weight"]["type"], found["lm_head.weight"]["estimated_kl"]) == ("F32", 0)
    narrow = cli.json("tensors", tiny_model, "--variant", "bf16", "--tokens", tokens)
    assert {one["type"] for one in narrow["tensors"]} == {"BF16"}
    assert 0 < narrow["summed_kl"] < narrow["whole_kl"]


def test_a_layer_that_cannot_be_paired_by_its_parameters_is_swapped_whole(cli, tmp_path, tiny_model, tokens):
    biased = edited(tmp_path, None, config=transformers.LlamaConfig(**builders.LLAMA, mlp_bias=True))
    model = transformers.AutoModelForCausalLM.from_pretrained(biased)
    model.load_state_dict(transformers.AutoModelForCausalLM.from_pretrained(tiny_model).state_dict(), strict=False)
    torch.nn.init.normal_(model.get_parameter(DOWN.replace("weight", "bias")), std=0.1)
    model.save_pretrained(biased)
    output = cli.json("tensors", tiny_model, biased, "--tokens", tokens)
    assert output["tensors"][0]["name"] == DOWN
    assert output["tensors"][0]["measured_kl"] == pytest.approx(output["whole_kl"], rel=1e-4)


def test_it_needs_neither_llama_cpp_nor_an_input(cli, tiny_model, quants, monkeypatch, tmp_path):
    monkeypatch.setenv("ANCHORSCOPE_LLAMA_CPP", str(tmp_path))
    output = cli.json("tensors", quants / "tiny-Q8_0.gguf", quants / "tiny-Q4_0.gguf", "--max-rows", 30)
    assert output["row_count"] == 120
    assert sum(tensor["measured_kl"] is not None for tensor in output["tensors"]) == 5


def test_pad_tokens_are_no_rows(cli, tiny_model, tmp_path, sequences):
    padded = write_lines(tmp_path / "padded.jsonl", [[*tokens, *[0] * 10] for tokens in sequences])
    output = cli.json("tensors", tiny_model, "--variant", "q4_0", "--tokens", padded)
    assert output["row_count"] == sum(len(tokens) - 1 for tokens in sequences)


def test_what_is_not_in_the_tensors_is_not_blamed_on_them(cli, tiny_model, tmp_path, tokens):
    assert "No tensor of the candidate differs" in cli("tensors", tiny_model, tiny_model, "--tokens", tokens).out
    other = edited(tmp_path, None, config=transformers.LlamaConfig(**builders.LLAMA, rope_theta=50.0))
    assert "account for only 0 % of the KL" in cli("tensors", tiny_model, other, "--tokens", tokens).out


def test_the_verdict_goes_by_the_measurement_where_an_estimate_is_far_too_high(tiny_model, tmp_path):
    def edit(model):
        model.get_parameter("model.layers.0.mlp.up_proj.weight").mul_(300)
        model.get_parameter("model.norm.weight").mul_(6)

    result = api.tensors(tiny_model, edited(tmp_path, edit), text=PASSAGE, max_rows=300)
    assert result.profile.tensors[0].name == "model.layers.0.mlp.up_proj.weight"
    assert "model.norm.weight" in result.summary().headline


def test_a_tensor_with_nan_is_a_failure_that_reopens(cli, tiny_model, tmp_path, tokens):
    broken = edited(tmp_path, lambda model: model.get_parameter(DOWN)[0, :1].fill_(torch.nan))
    output = cli.json("tensors", tiny_model, broken, "--tokens", tokens, "--out", "run", "--report", "r.html", status=1)
    assert (output["tensors"][0]["name"], output["tensors"][0]["estimated_kl"]) == (DOWN, None)
    assert api.load_run("run").summary().headline == f"{DOWN} gives NaN or infinite values."
    assert "itself gives NaN" in cli.refusal("tensors", broken, tiny_model, "--tokens", tokens)


def test_sides_that_cannot_be_paired_are_refused(cli, tiny_model, tmp_path, tokens):
    def refusal(**changes):
        other = edited(tmp_path, None, config=transformers.LlamaConfig(**builders.LLAMA | changes))
        return cli.refusal("tensors", tiny_model, other, "--tokens", tokens)

    assert "differ in depth" in refusal(num_hidden_layers=3)
    assert "has the shape [96, 64] against [128, 64]" in refusal(intermediate_size=128)
    assert "exactly one candidate" in cli.refusal("tensors", tiny_model, "--tokens", tokens)
    np.save("dump.npy", np.zeros((3, 384), np.float32))
    assert "gives only logits" in cli.refusal("tensors", tiny_model, "dump.npy", "--tokens", tokens)


@pytest.mark.parametrize(("owner", "method", "stop_at"), [(BackwardPass, "run", 4), (_Swapping, "read", 20)])
def test_a_stopped_run_resumes_to_the_same_figures(cli, tiny_model, watching, owner, method, stop_at):
    command = "tensors", tiny_model, "--variant", "q4_0", *TEXT, "--max-rows", 378
    with watching(owner, method) as all_calls:
        whole = cli.json(*command)
    with watching(owner, method, stop_at):
        assert cli(*command, "--out", "run").status == 130
    with watching(owner, method) as calls:
        resumed = cli.json(*command, "--out", "run", "--resume")
    assert without_provenance(resumed) == without_provenance(whole)
    assert 0 < len(calls) < len(all_calls)


def test_the_head_in_several_batches_gives_the_same_estimates(cli, tiny_model, tokens, monkeypatch):
    command = "tensors", tiny_model, "--variant", "q4_0", "--tokens", tokens
    whole = cli.json(*command)
    monkeypatch.setattr("engine.compare.sources.base.BATCH_BYTES", 4 * 384 * 12)
    np.testing.assert_allclose(*(columns(one, "estimated_kl") for one in (cli.json(*command), whole)), rtol=1e-3)
