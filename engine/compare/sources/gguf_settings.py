"""Settings that llama.cpp takes from a GGUF file and transformers passes over.

Without them the model still runs, and their effect would be blamed on the rounding of its weights.
"""

from typing import Any

from engine.compare.sources.gguf_file import GgufFile
from engine.core.errors import AnchorscopeError

_DIVISORS = "rope_freqs.weight"  # of each rotary frequency, as in Llama 3.1 and later
_BIASES = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_up.bias"}
_PLAIN_SCALING = {"type", "factor", "original_context_length", "finetuned"}
# No key holds the attention scale of the largest Gemmas. llama.cpp knows them by their depth.
_SCALED_BY_WIDTH = ("gemma2", 46), ("gemma3", 62)


def complete_config(config: Any, file: GgufFile) -> None:
    """Add them to the config that transformers made of `file`, or refuse a file whose settings it cannot hold."""
    config = config.get_text_config()
    if (file.architecture, file.setting("block_count")) in _SCALED_BY_WIDTH:
        config.query_pre_attn_scalar = config.hidden_size // config.num_attention_heads
    for switch, tensor in _BIASES.items():
        if tensor in file.tensors and hasattr(config, switch):
            setattr(config, switch, True)
    rope = getattr(config, "rope_parameters", None) or {}
    rope = rope.get("full_attention", rope)  # layers with a sliding window are not scaled
    if rope.get("rope_type") == "default":
        rope["rope_theta"] = file.setting("rope.freq_base") or rope["rope_theta"]  # unread for some, as for StarCoder2
        rope.update(_rope_scaling(file, config.max_position_embeddings))


def _rope_scaling(file: GgufFile, context: int) -> dict[str, Any]:
    prefix = f"{file.architecture}.rope.scaling."
    stated = {key.removeprefix(prefix): value for key, value in file.metadata.items() if key.startswith(prefix)}
    kind, factor = stated.get("type", "linear"), stated.get("factor") or file.setting("rope.scale_linear") or 1.0
    is_scaled = kind != "none" and factor != 1
    tables = {name for name in file.tensors if name.startswith("rope_")}
    is_plain = stated.keys() <= _PLAIN_SCALING and kind in ("none", "linear", "yarn")
    if not is_plain or tables - {_DIVISORS} or (tables and is_scaled):
        raise AnchorscopeError(f"{file.path.name} scales its positions in a way that transformers does not read.")
    trained = {"original_max_position_embeddings": stated.get("original_context_length", context)}
    if tables:  # LongRoPE is the one kind that takes a divisor for each frequency
        divisors = file.numbers(_DIVISORS).tolist()
        return {"rope_type": "longrope", "factor": 1.0, "short_factor": divisors, "long_factor": divisors} | trained
    if not is_scaled:
        return {}
    return {"rope_type": kind, "factor": factor} | (trained if kind == "yarn" else {})
