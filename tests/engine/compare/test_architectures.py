"""Every kind of architecture through the plain pass, the cache, a variant and a capture."""

import re

import gguf
import numpy as np
import pytest
import torch
import transformers

from engine.compare.sources import base
from engine.compare.sources.model import ROUNDED_VARIANTS
from engine.compare.sources.rounding import round_weights
from engine.core.progress import Progress
from engine.core.wording import percent
from engine.models.devices import Compute, choose_device
from engine.models.placement import place
from engine.models.store import WeightStore
from tests import builders
from tests.architectures import CONFIGS, auto_class
from tests.builders import LLAMA
from tests.support import exact_kl, kl_column


def with_head_bias(model):
    if model.get_output_embeddings().bias is not None:
        model.get_output_embeddings().bias.normal_()


@pytest.fixture(scope="module", params=CONFIGS)
def models(request, tmp_path_factory):
    """The kind, and two models of it."""
    kind, folder = request.param, tmp_path_factory.mktemp("architecture")
    return kind, *(
        builders.language_model(folder / f"m{seed}", CONFIGS[kind](), seed, with_head_bias, auto_class(kind))
        for seed in (0, 1)
    )


def test_one_pass_the_cache_and_a_capture_all_give_the_plain_rows(cli, models, tokens, sequences, monkeypatch):
    kind, a, b = models
    monkeypatch.setattr(base, "BATCH_BYTES", 7 * 4 * LLAMA["vocab_size"])
    expected = exact_kl(*(builders.logits_of(model, sequences, auto_class(kind)) for model in (a, b)))
    live = kl_column(cli.json("compare", a, b, "--tokens", tokens, "--rows"))
    assert live == pytest.approx(expected, abs=1e-4)
    assert kl_column(cli.json("compare", a, b, "--tokens", tokens, "--rows", "--decode")) == pytest.approx(
        expected, abs=1e-3
    )
    assert cli.json("capture", a, "--tokens", tokens, "--out", "capture")["largest_error"] < 1e-5
    assert kl_column(cli.json("compare", "capture", b, "--rows")) == pytest.approx(live, abs=1e-6)


def test_a_variant_rounds_the_text_model_and_reports_its_share(cli, models, tokens):
    kind, model, _ = models
    [candidate] = cli.json("compare", model, "--variant", "q4_0", "--tokens", tokens)["candidates"]
    assert candidate["aggregate"]["mean_kl_reference_to_native"] > 0
    named = auto_class(kind).from_pretrained(model).named_parameters()
    weights = {name: weight for name, weight in named if "vision_tower" not in name and "projector" not in name}
    matrices = [
        name
        for name in weights
        if re.search(r"(proj\w*|fc\d|dense)(\.weight)?$", name) and not re.search("bias|dt_proj", name)
    ]
    share = sum(weights[name].numel() for name in matrices) / sum(map(torch.numel, weights.values()))
    assert f"with {percent(share)} of its weights rounded" in candidate["description"]


@pytest.mark.parametrize(("kind", "input_axis"), [("experts", 2), ("transposed experts", 1)])
def test_stacked_experts_are_rounded_along_their_inputs_and_the_router_is_not(kind, input_axis):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]()).requires_grad_(False)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    store = WeightStore(kind, place(0, choose_device(Compute("cpu"))))
    store.settle(model, torch.float32)
    _, share = round_weights(model, "q4_0", store, Progress())
    changed = {name for name, weight in model.named_parameters() if not torch.equal(weight, before[name])}
    assert share == pytest.approx(
        sum(before[name].numel() for name in changed) / sum(map(torch.numel, before.values()))
    )
    assert not [name for name in changed if name.endswith(("gate.weight", "router.weight", "bias"))]
    name = "model.layers.0.mlp.experts.down_proj"
    rows = before[name].movedim(input_axis, 2).contiguous().numpy()
    expected = gguf.dequantize(gguf.quantize(rows, gguf.GGMLQuantizationType.Q4_0), gguf.GGMLQuantizationType.Q4_0)
    np.testing.assert_array_equal(model.get_parameter(name).movedim(input_axis, 2), expected)


def test_the_variants_are_all_that_the_gguf_library_can_make(cli, tmp_path, tokens):
    def can_make(kind):
        try:
            return gguf.quantize(np.ones((1, 256), np.float32), kind).dtype == np.uint8 and kind.name != "BF16"
        except NotImplementedError:
            return False

    assert {kind.name.lower() for kind in gguf.GGMLQuantizationType if can_make(kind)} == set(ROUNDED_VARIANTS)
    wide = builders.language_model(
        tmp_path / "wide",
        transformers.LlamaConfig(**LLAMA | {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 0.05}),
    )
    output = cli.json("compare", wide, *(f"--variant={name}" for name in ROUNDED_VARIANTS), "--tokens", tokens)
    kl = {
        candidate["name"]: candidate["aggregate"]["mean_kl_reference_to_native"] for candidate in output["candidates"]
    }
    assert 0 < kl["q8_0"] < kl["q5_0"] < kl["q4_0"] < kl["tq2_0"]
    assert "llama-quantize" in cli.refusal("compare", wide, "--variant", "Q4_K_M", "--tokens", tokens)


def test_candidates_share_one_pass_of_the_reference_and_decode_feeds_single_tokens(cli, tiny_model, tokens, sequences):
    lengths = []

    def watch(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            lengths.append(inputs[0].shape[1])

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        cli.json("compare", tiny_model, "--variant", "q4_0", "--variant", "q8_0", "--tokens", tokens)
        assert lengths == [len(sequence) - 1 for sequence in sequences for _ in range(3)]
        lengths.clear()
        cli.json("compare", tiny_model, tiny_model, "--tokens", tokens, "--decode")
    assert lengths == [1] * 2 * sum(len(sequence) - 1 for sequence in sequences)
