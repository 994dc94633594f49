"""What a GGUF file says and transformers does not read, against the model that it was made of and against llama.cpp."""

import gguf
import numpy as np
import pytest
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from engine.compare.sources.gguf_file import GgufFile
from engine.compare.sources.gguf_weights import complete_config
from tests import builders
from tests.support import kl_column

TEXT = ("--text", builders.PASSAGE, "--context", 100, "--max-rows", 99, "--rows")
TRAINED = {"original_max_position_embeddings": 256}
SCALINGS = {
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | TRAINED,
    "linear": {"factor": 8.0},
    "yarn": {"factor": 8.0} | TRAINED,
}


@pytest.fixture(params=SCALINGS)
def scaled(request, tmp_path):
    """A model whose positions are scaled, and its GGUF file."""
    rope = {"rope_type": (kind := request.param), "rope_theta": 1e4} | SCALINGS[kind]
    config = transformers.LlamaConfig(**builders.LLAMA, rope_parameters=rope)
    model, path = builders.language_model(tmp_path / "model", config), tmp_path / "model.gguf"
    if kind == "llama3":
        divisors = 1e4 ** -np.linspace(0, 1, 8, endpoint=False) / ROPE_INIT_FUNCTIONS[kind](config)[0].numpy()
        return model, builders.write_gguf(model, path, {"rope_freqs.weight": divisors})
    settings = {"rope_scaling_type": gguf.RopeScalingType(kind), "rope_scaling_factor": 8.0}
    return model, builders.write_gguf(model, path, **settings, rope_scaling_orig_ctx_len=256)


def test_scaled_positions_are_not_blamed_on_the_weights(cli, scaled):
    output = cli.json("compare", *scaled, *TEXT)
    assert (kl_column(output).max(), output["warnings"]) == (pytest.approx(0, abs=1e-8), [])


def test_llama_cpp_scales_them_alike(cli, llama_cpp, scaled):
    output = cli.json("compare", scaled[1], f"llama.cpp:{scaled[1]} -ctk f32 -ctv f32 -fa off -t 1", *TEXT)
    assert kl_column(output).max() < 1e-6


def test_a_scaling_that_cannot_be_carried_over_is_refused(cli, tiny_model, tmp_path):
    tables = {f"rope_factors_{length}.weight": np.ones(8) for length in ("long", "short")}
    path = builders.write_gguf(tiny_model, tmp_path / "long.gguf", tables)
    assert "long.gguf scales its positions" in cli.refusal("compare", tiny_model, path, *TEXT)


def test_biases_are_run_though_no_key_announces_them(cli, tmp_path):
    def add_biases(model):
        for name, values in model.named_parameters():
            if name.endswith(".bias"):
                values.fill_(0.1)  # the same in every row, so the order of a head's rows does not matter

    config = transformers.LlamaConfig(**builders.LLAMA, attention_bias=True, mlp_bias=True, tie_word_embeddings=True)
    model = builders.language_model(tmp_path / "model", config, edit=add_biases)
    output = cli.json("compare", model, builders.write_gguf(model, tmp_path / "b.gguf"), *TEXT)
    assert (kl_column(output).max(), output["warnings"]) == (pytest.approx(0, abs=1e-8), [])


def test_a_file_with_tensors_that_transformers_drops_is_refused(cli, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "b.gguf", {"blk.1.attn_output.bias": np.ones(64)})
    assert "no place for 64 of the weights in b.gguf" in cli.refusal("compare", tiny_model, path, *TEXT)


def test_the_largest_gemma_gets_its_attention_scale_and_only_its_global_layers_are_scaled(tmp_path):
    config = transformers.Gemma3TextConfig(hidden_size=5376, num_attention_heads=32, head_dim=128)
    metadata = {"general.architecture": "gemma3", "gemma3.block_count": 62, "gemma3.rope.scaling.factor": 8.0}
    complete_config(config, GgufFile(tmp_path, [], metadata, {}))
    assert config.query_pre_attn_scalar == 168
    kinds = {layers: (rope["rope_type"], rope.get("factor")) for layers, rope in config.rope_parameters.items()}
    assert kinds == {"full_attention": ("linear", 8), "sliding_attention": ("default", None)}


def test_the_base_frequency_is_the_files(tmp_path):
    metadata = {"general.architecture": "starcoder2", "starcoder2.rope.freq_base": 1e5}
    complete_config(config := transformers.Starcoder2Config(), GgufFile(tmp_path, [], metadata, {}))
    assert config.rope_parameters["rope_theta"] == 1e5
