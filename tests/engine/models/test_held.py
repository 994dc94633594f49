"""Weights that are held as stored give what float32 weights give."""

import gguf
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import modeling_gguf_pytorch_utils as conversion

from engine.core.progress import Progress
from engine.models import blocks, few_rows, gguf_header, held, loading
from engine.models.attention import AttentionInStrips
from engine.models.devices import Compute, choose_device
from engine.models.held import HeldWeight, OnDisk, narrowest
from engine.models.locate import find_on_disk
from engine.models.model_files import ModelFiles
from engine.models.placement import place
from engine.models.store import WeightStore
from tests import builders
from tests.builders import LLAMA
from tests.support import kl_column

IDS = torch.tensor([[1, 5, 3, 300, 7, 9]])


def load(files, config=None, max_memory=None):
    store = WeightStore("model", place(10**6, choose_device(Compute("cpu", max_memory=max_memory))), files.headers)
    return loading.load_language_model(files, config or loading.load_config(files), "float32", store, Progress()), store


def load_folder(folder, **options):
    return load(find_on_disk(str(folder), "language model"), **options)


def plain_logits(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)(
        IDS
    ).logits.detach()


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.integers(1, 40),
    st.booleans(),
    st.sampled_from([torch.bfloat16, torch.half]),
)
def test_a_product_in_pieces_has_the_values_and_gradients_of_a_whole_one(outputs, inputs, piece, has_bias, dtype):
    torch.manual_seed(piece)
    stored, bias = torch.randn(outputs, inputs).to(dtype), torch.randn(outputs) if has_bias else None
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(held, "_CPU_PIECE", piece)
        for weight in (HeldWeight(stored, torch.float32, torch.device("cpu")), stored.float()):
            states = torch.linspace(-1, 2, 6 * inputs).view(2, 3, inputs).requires_grad_()
            product = torch.nn.functional.linear(states, weight, bias)
            found.append((product, *torch.autograd.grad(product.square().sum(), states)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-5)


@given(st.integers(1, 5), st.integers(1, 70), st.integers(1, 70), st.booleans())
def test_a_few_rows_are_multiplied_as_in_float64_by_any_number_of_threads(rows, outputs, inputs, has_bias):
    torch.manual_seed(inputs)
    stored, states = torch.randn(inputs, outputs).bfloat16().T, torch.randn(inputs, rows, 1).permute(2, 1, 0)
    bias = torch.randn(outputs) if has_bias else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(few_rows, "_WEIGHTS_A_THREAD", 500)
        patch.setattr(torch, "get_num_threads", lambda: 7)
        found = torch.nn.functional.linear(states, HeldWeight(stored, torch.float32, torch.device("cpu")), bias)
    expected = states.double() @ stored.double().T + (bias if has_bias else 0)
    torch.testing.assert_close(found, expected.float())


def test_a_backward_pass_keeps_no_widened_weight():
    weight, saved = HeldWeight(torch.ones(30, 20).bfloat16(), torch.float32, torch.device("cpu")), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        assert torch.nn.functional.linear(torch.ones(2, 20, requires_grad=True), weight).requires_grad
    assert saved == []


def test_a_change_in_place_lasts_and_is_not_rounded():
    weight = HeldWeight(torch.ones(2, 2).bfloat16(), torch.float32, torch.device("cpu"))
    weight.data.div_(3)
    assert torch.equal(weight, torch.ones(2, 2) / 3)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1.5, torch.bfloat16), (1 + 2**-10, torch.half), (0.1, torch.float), (2.0**-30 * 257, torch.float)],
)
def test_narrowing_loses_nothing(value, dtype):
    assert narrowest(torch.tensor([[1, value]]), (torch.bfloat16, torch.half)).dtype == dtype


def test_each_tensor_keeps_its_own_type_whatever_the_config_says(tmp_path):
    """Gemma also scales its embeddings by a number that would be rounded if the model were built in 16 bits."""
    config = transformers.Gemma2Config(**LLAMA | {"hidden_size": 72}, head_dim=16)
    folder = builders.language_model(tmp_path / "m", config)
    weights = load_file(folder / "model.safetensors")
    types = {name: [torch.bfloat16, torch.half, torch.float][place % 3] for place, name in enumerate(weights)}
    save_file({name: weights[name].to(types[name], copy=True) for name in weights}, folder / "model.safetensors")
    model, _ = load_folder(folder)
    matrices = {name: weight.stored.dtype for name, weight in model.named_parameters() if weight.ndim > 1}
    assert matrices == {name: types[name] for name in matrices}
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert torch.equal(model(IDS).logits, plain_logits(folder))


def test_weights_on_disk_are_read_from_the_models_own_file_unless_they_were_converted(tmp_path, data_home):
    config = transformers.MixtralConfig(**LLAMA, num_local_experts=2)  # its experts are stacked as they are loaded
    folder = builders.language_model(tmp_path / "m", config, edit=lambda model: model.bfloat16())
    model, store = load_folder(folder, max_memory=1)
    homes = {name: weight.kept.path for name, weight in model.named_parameters() if weight.ndim > 1}
    assert all((path == folder / "model.safetensors") != ("experts" in name) for name, path in homes.items())
    torch.testing.assert_close(model(IDS).logits, plain_logits(folder))
    store.close()
    assert not list(data_home.glob("offload-*"))


GGUF_CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**LLAMA),
    "gemma2": lambda: transformers.Gemma2Config(**LLAMA, head_dim=16),
    "qwen3moe": lambda: transformers.Qwen3MoeConfig(
        **LLAMA, num_experts=3, num_experts_per_tok=2, moe_intermediate_size=32
    ),
    "gpt2": lambda: transformers.GPT2Config(vocab_size=384, n_embd=64, n_layer=2, n_head=4, n_positions=32),
}


def write_random_gguf(path, architecture, config, kind):
    model = transformers.AutoModelForCausalLM.from_config(config)
    processor = conversion.TENSOR_PROCESSORS[architecture](config=config.to_dict())
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    writer.add_name("random")
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_vocab_size(384)
    for name, own in conversion.get_gguf_hf_weights_map(model, processor).items():
        if shape := list(shapes.get(own, ())):
            if "gate_up" in own:
                shape[1] //= 2
            if "_exps" in name:
                name = name.removesuffix(".weight") + ".weight"
            if "gate_up_exps" in name:
                continue
            is_transposed = architecture == "gpt2" and name.startswith("blk")
            values = random.normal(0, 0.1, shape[::-1] if is_transposed else shape).astype(np.float32)
            stored = gguf.GGMLQuantizationType[kind if len(shape) > 1 else "F32"]
            writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("kind", "dtype"), [("F16", torch.half), ("BF16", torch.bfloat16), ("Q8_0", torch.uint8), ("Q5_0", torch.uint8)]
)
@pytest.mark.parametrize("architecture", GGUF_CONFIGS)
def test_a_gguf_file_gives_what_transformers_loads_from_it_even_from_disk(tmp_path, architecture, kind, dtype):
    config, path = GGUF_CONFIGS[architecture](), tmp_path / "m.gguf"
    write_random_gguf(path, architecture, config, kind)
    expected = plain_logits(tmp_path, gguf_file=path.name, config=config)
    for max_memory in (None, 1):
        files = ModelFiles("m", "m", tmp_path, {path.name: path}, path.name, [gguf_header.read(path, path.name)])
        model, store = load(files, config, max_memory)
        matrices = [weight.kept for weight in model.parameters() if weight.ndim > 1]
        is_transposed = architecture == "gpt2" and dtype == torch.uint8  # which cannot be done to blocks
        assert {matrix.dtype for matrix in matrices} == ({dtype, torch.float} if is_transposed else {dtype})
        assert {isinstance(matrix, OnDisk) for matrix in matrices} == {bool(max_memory)}
        torch.testing.assert_close(model(IDS).logits, expected)
        store.close()


@pytest.mark.parametrize("dtype", [torch.float, torch.bfloat16])
def test_a_changed_matrix_on_disk_is_not_mistaken_for_the_one_in_the_file(cli, tmp_path, tokens, dtype):
    """Rounding leaves a first row of zeros as it is, so the two begin with the same bytes."""
    model = builders.language_model(
        tmp_path / "m", edit=lambda model: model.to(dtype).model.layers[0].mlp.down_proj.weight[:2].zero_()
    )
    command = "compare", model, "--variant", "q4_1", "--tokens", tokens, "--rows"
    assert kl_column(cli.json(*command, "--max-memory", 0.001)) == pytest.approx(
        kl_column(cli.json(*command)), abs=1e-5
    )


def test_a_gguf_files_other_metadata_does_not_keep_it_from_loading(cli, tiny_model, tokens, tmp_path, monkeypatch):
    def add_odd_keys(writer, _):
        writer.add_key_value("llama.ids", [2**31 + 5], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT32)
        writer.add_float64("tool.largest", 1e300)
        writer.add_uint64("tool.seed", 2**64 - 1)

    monkeypatch.setattr(gguf.GGUFWriter, "add_description", add_odd_keys)
    path = builders.write_gguf(tiny_model, tmp_path / "odd.gguf", description="")
    assert kl_column(cli.json("compare", tiny_model, path, "--tokens", tokens, "--rows")).max() < 1e-8


def test_a_gguf_tensor_of_the_wrong_shape_is_named(cli, tiny_model, tokens, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "shape.gguf", feed_forward_length=64)
    assert "size mismatch for model.layers.0.mlp" in cli.refusal("compare", tiny_model, path, "--tokens", tokens)


def random_blocks(kind, rows=6):
    """Any bytes are a valid block, though its scale may be infinite or NaN."""
    code = gguf.GGMLQuantizationType[kind]
    stored = np.random.default_rng(code.value).integers(0, 256, (rows, 8 * gguf.GGML_QUANT_SIZES[code][1]), np.uint8)
    with np.errstate(all="ignore"):
        return torch.from_numpy(stored), torch.from_numpy(gguf.dequantize(stored, code))


@pytest.mark.parametrize("kind", sorted(blocks.TYPES))
def test_blocks_widen_to_the_very_numbers_of_the_gguf_library(kind):
    stored, expected = random_blocks(kind, 64)
    weight = HeldWeight(stored, torch.float32, torch.device("cpu"), kind)
    assert weight.shape == expected.shape
    torch.testing.assert_close(weight.widened(), expected, rtol=0, atol=0, equal_nan=True)
    looked_up = torch.nn.functional.embedding(torch.tensor([[5, 0]]), weight)
    torch.testing.assert_close(looked_up[0], expected[[5, 0]], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("max_memory", "meanwhile"), [(None, torch.float), (1, torch.uint8)])
def test_blocks_are_widened_for_generating_only_as_long_as_that_lasts_and_there_is_room(
    tmp_path, max_memory, meanwhile
):
    write_random_gguf(path := tmp_path / "m.gguf", "llama", config := GGUF_CONFIGS["llama"](), "Q4_0")
    files = ModelFiles("m", "m", tmp_path, {path.name: path}, path.name, [gguf_header.read(path, path.name)])
    model, store = load(files, config, max_memory)
    expected = model(IDS).logits
    with store.widening():
        assert model.lm_head.weight.kept.dtype == meanwhile
        torch.testing.assert_close(model(IDS).logits, expected)
    assert model.lm_head.weight.kept.dtype == torch.uint8


@pytest.mark.parametrize("length", [254, 255, 320, 511])
def test_attention_in_strips_is_causal_attention(length):
    torch.manual_seed(length)
    query, key, value = torch.randn(2, 4, length, 8), torch.randn(2, 2, length, 8), torch.randn(2, 2, length, 6)
    scores = 0.3 * query.double() @ key.double().repeat_interleave(2, 1).mT
    expected = (scores + torch.full((length, length), -torch.inf).triu(1)).softmax(-1)
    with AttentionInStrips():
        found = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=0.3, enable_gqa=True
        )
    torch.testing.assert_close(found, (expected @ value.double().repeat_interleave(2, 1)).float())
