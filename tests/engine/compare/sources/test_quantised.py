"""Pre-quantised Hugging Face models, each against the dense model that its weights stand for."""

import importlib.util
import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests import builders
from tests.support import kl_column, read_json


def requantised(source, folder, settings, pack):
    """Two copies of a model. `pack(weight)` gives a layer's stored tensors by suffix, and the weight that they mean."""
    stored, meant = {}, {}
    for name, weight in load_file(source / "model.safetensors").items():
        parts, meant[name] = (
            pack(weight) if name.endswith("proj.weight") else ({"weight": weight.clone()}, weight.clone())
        )
        stored |= {name.removesuffix("weight") + suffix: part.contiguous() for suffix, part in parts.items()}
    for name, tensors in (("packed", stored), ("dense", meant)):
        save_file(tensors, shutil.copytree(source, folder / name) / "model.safetensors", {"format": "pt"})
    (folder / "packed/config.json").write_text(
        json.dumps(read_json(source / "config.json") | {"quantization_config": settings})
    )
    return folder / "dense", folder / "packed"


def as_fp8(weight):
    blocks = weight.unflatten(0, (-1, 32)).unflatten(2, (-1, 32))
    scale = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scale).to(torch.float8_e4m3fn)
    return {"weight": codes.reshape(weight.shape), "weight_scale_inv": scale[:, 0, :, 0]}, (
        codes.float() * scale
    ).reshape(weight.shape)


def as_int8(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127
    codes = (weight / scale).round().to(torch.int8)
    return {"weight": codes, "weight_scale": scale}, codes * scale


def nibbles(values, axis, order=range(8)):
    groups = values.long().movedim(axis, -1).unflatten(-1, (-1, 8))[..., list(order)]
    return (groups << 4 * torch.arange(8)).sum(-1).to(torch.int32).movedim(-1, axis)


def as_4_bit(method):
    def pack(weight):
        groups = weight.T.unflatten(0, (-1, 32))  # [groups, 32 inputs, outputs]
        scale = (groups.abs().amax(1) / 7).half()
        codes = ((groups / scale[:, None]).round() + 8).flatten(0, 1)
        meant = ((codes.unflatten(0, (-1, 32)) - 8) * scale[:, None].float()).flatten(0, 1).T.contiguous()
        if method == "awq":
            order = (0, 2, 4, 6, 1, 3, 5, 7)
            return {
                "qweight": nibbles(codes, 1, order),
                "qzeros": nibbles(torch.full_like(scale, 8), 1),
                "scales": scale,
            }, meant
        group_of = torch.arange(len(codes), dtype=torch.int32) // 32
        return {
            "qweight": nibbles(codes, 0),
            "qzeros": nibbles(torch.full_like(scale, 7), 1),
            "scales": scale,
            "g_idx": group_of,
        }, meant

    return pack


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
INT8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "quantization_status": "compressed",
    "ignore": ["lm_head"],
    "config_groups": {
        "g": {
            "targets": ["Linear"],
            "weights": {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"},
        }
    },
}


@pytest.mark.parametrize(
    ("settings", "pack", "library"),
    [(FP8, as_fp8, "torch"), (INT8, as_int8, "compressed_tensors")],
    ids=["fp8", "compressed-tensors"],
)
def test_dequantising_is_announced_first_and_recorded(cli, tiny_model, tokens, tmp_path, settings, pack, library):
    pytest.importorskip(library)
    dense, packed = requantised(tiny_model, tmp_path, settings, pack)
    outcome = cli("compare", dense, packed, "--tokens", tokens, "--rows", "--json", "--device", "cpu")
    assert "will be dequantised" in outcome.err
    assert kl_column(outcome.json).max() < 1e-9
    assert "were dequantised" in outcome.json["candidates"][0]["description"]
    assert "already quantised" in cli.refusal("compare", packed, "--variant", "q4_0", "--tokens", tokens)


@pytest.mark.parametrize(("bits", "most_kl"), [(4, 0.5), (8, 0.02)])
def test_bitsandbytes_runs_its_own_layers(cli, tokens, tmp_path, bits, most_kl):
    pytest.importorskip("bitsandbytes")
    # With AVX-512, its 4-bit layers need widths that divide into blocks of 64.
    config = transformers.LlamaConfig(**builders.LLAMA | {"intermediate_size": 128})
    tiny_model = builders.language_model(tmp_path / "tiny", config)
    packed = shutil.copytree(tiny_model, tmp_path / "packed")
    settings = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    transformers.AutoModelForCausalLM.from_pretrained(
        tiny_model, quantization_config=settings, device_map="cpu"
    ).save_pretrained(packed)
    output = cli.json("compare", tiny_model, packed, "--tokens", tokens, "--rows")
    assert 0 < kl_column(output).mean() < most_kl
    assert f"bitsandbytes {bits}-bit weights ran on native kernels" in output["candidates"][0]["description"]


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptq_and_awq_run_where_their_library_is_installed_and_name_it_where_not(
    cli, tiny_model, tokens, tmp_path, method
):
    settings = {"quant_method": method, "bits": 4, "group_size": 32} | (
        {"sym": True, "desc_act": False} if method == "gptq" else {"zero_point": True, "version": "gemm"}
    )
    dense, packed = requantised(tiny_model, tmp_path, settings, as_4_bit(method))
    arguments = ("compare", dense, packed, "--tokens", tokens, "--rows")
    if importlib.util.find_spec("gptqmodel") is None:
        assert "pip install gptqmodel" in cli.refusal(*arguments)
    else:
        output = cli.json(*arguments)
        assert kl_column(output).mean() < 0.01
        assert "native kernels" in output["candidates"][0]["description"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"quant_method": "modelopt", "quant_algo": "FP8"}, "modelopt"), ({"group_size": 64, "bits": 8}, "an unnamed")],
    ids=["NVIDIA's", "MLX's"],
)
def test_a_method_that_transformers_would_skip_is_refused(cli, tiny_model, tokens, tmp_path, settings, named):
    dense, packed = requantised(tiny_model, tmp_path, settings, as_fp8)
    assert f"is quantised with {named}" in cli.refusal("compare", dense, packed, "--tokens", tokens)
