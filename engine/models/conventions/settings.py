"""The settings that change what a model does get the same names for a config.json and a GGUF file."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.core.wording import excerpt
from engine.models.tensors import WeightFile

# Each size's names in a config.json, and its name in a GGUF file after the architecture's.
SIZES = {
    "vocabulary size": (("vocab_size",), "vocab_size"),
    "width": (("hidden_size", "n_embd", "d_model", "dim"), "embedding_length"),
    "layers": (("num_hidden_layers", "n_layer", "n_layers", "num_layers"), "block_count"),
    "feed-forward width": (("intermediate_size",), "feed_forward_length"),
    "attention heads": (("num_attention_heads", "n_head", "n_heads"), "attention.head_count"),
    "key-value heads": (("num_key_value_heads",), "attention.head_count_kv"),
    "context length": (("max_position_embeddings", "n_positions"), "context_length"),
}
OFF = "none"

# Each setting's names in a config.json, and its name in a GGUF file after the architecture's.
_Names = Mapping[str, tuple[Sequence[str], str]]
_NAMES: _Names = {
    **SIZES,
    "head size": (("head_dim",), "attention.key_length"),
    "norm epsilon": (("rms_norm_eps", "norm_eps"), "attention.layer_norm_rms_epsilon"),
    "layer norm epsilon": (("layer_norm_eps", "layer_norm_epsilon", "norm_epsilon"), "attention.layer_norm_epsilon"),
    "sliding window": (("sliding_window",), "attention.sliding_window"),
    "attention soft cap": (("attn_logit_softcapping",), "attn_logit_softcapping"),
    "logit soft cap": (("final_logit_softcapping",), "final_logit_softcapping"),
    "logit scale": (("logit_scale", "logits_scaling"), "logit_scale"),
    "embedding scale": (("embedding_multiplier",), "embedding_scale"),
    "residual scale": (("residual_multiplier",), "residual_scale"),
    "attention scale": (("attention_multiplier",), "attention.scale"),
    "attention clamp": (("clip_qkv",), "attention.clamp_kqv"),
    "parallel residual": (("use_parallel_residual",), "use_parallel_residual"),
    "causal attention": (("is_causal",), "attention.causal"),
    "experts": (("num_local_experts", "num_experts", "n_routed_experts"), "expert_count"),
    "experts per token": (("num_experts_per_tok",), "expert_used_count"),
    "expert width": (("moe_intermediate_size",), "expert_feed_forward_length"),
    "expert weight scale": (("routed_scaling_factor",), "expert_weights_scale"),
    "expert weight norm": (("norm_topk_prob",), "expert_weights_norm"),
    "expert groups": (("n_group",), "expert_group_count"),
    "expert groups per token": (("topk_group",), "expert_group_used_count"),
    "activation": (("hidden_act",), "hidden_activation"),
    "RoPE attention factor": ((), "rope.scaling.attn_factor"),
    "dense layers": (("first_k_dense_replace",), "leading_dense_block_count"),
    "state size": (("state_size", "mamba_d_state"), "ssm.state_size"),
    "RoPE base": (("rope.rope_theta", "rope_theta", "rotary_emb_base"), "rope.freq_base"),
    "RoPE base of sliding layers": (
        ("rope.sliding_attention.rope_theta", "rope_local_base_freq"),
        "rope.freq_base_swa",
    ),
    "RoPE scaling": (("rope.rope_type", "rope.type"), "rope.scaling.type"),
}
_FACTOR: _Names = {"RoPE scaling factor": (("rope.factor",), "rope.scaling.factor")}
_TRAINED: _Names = {
    "RoPE's original context": (
        ("rope.original_max_position_embeddings", "original_max_position_embeddings"),
        "rope.scaling.original_context_length",
    )
}
_YARN: _Names = {
    "YaRN's beta_fast": (("rope.beta_fast",), "rope.scaling.yarn_beta_fast"),
    "YaRN's beta_slow": (("rope.beta_slow",), "rope.scaling.yarn_beta_slow"),
}
_BY_SCALING = {"linear": _FACTOR, "yarn": {**_FACTOR, **_TRAINED, **_YARN}, "longrope": _TRAINED}
_ROTATED, _DIVISORS = "rotated dimensions", "RoPE frequency divisors"
_DIVISOR_TENSORS = {
    "rope_freqs.weight": _DIVISORS,
    "rope_factors_long.weight": "LongRoPE's long factors",
    "rope_factors_short.weight": "LongRoPE's short factors",
}
# Each key of generation_config.json that changes a reply, with its value in transformers when it is left out.
_SAMPLING = {
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": OFF,
    "typical_p": 1.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "min_new_tokens": OFF,
    "max_new_tokens": OFF,
    "forced_bos_token_id": OFF,
    "forced_eos_token_id": OFF,
    "begin_suppress_tokens": OFF,
    "suppress_tokens": OFF,
    "bad_words_ids": OFF,
    "stop_strings": OFF,
}
_GGUF_SAMPLING = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
# These say how a model was trained, saved or quantised, or are judged elsewhere: by the special tokens, by the width
# of the rows, or against the weights.
_NO_BEHAVIOUR = re.compile(
    r"(^|\.)(_|quantization|compression|auto_map|task_specific|id2label|label2id|transformers|generation_config\.)"
    r"|(^|\.)(architectures|model_type|use_cache|return_dict|tie_word_embeddings|pretraining_tp|max_window_layers)$"
    r"|(^|\.)output_(attentions|hidden_states|router_logits|past)$"
    r"|(bos|eos|pad|sep)_token_id|dtype|version|drop|initializer|init_std|_loss|checkpointing|chunk_size_feed"
)
# llama.cpp reads a missing key of these architectures so. For the others it has no sliding window to lose.
_GGUF_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {"activation": "silu"} for name in ("llama", "qwen2", "qwen3")},
    "gemma2": {"sliding window": 4096, "attention soft cap": 50.0, "logit soft cap": 30.0},
    "gemma3": {"sliding window": OFF, "logit soft cap": OFF},
    "olmo2": {"sliding window": OFF},
    "olmo": {"attention clamp": OFF},
}
# Beside each of these keys, llama.cpp's converter works those settings out in its own way.
_ATTENTION = "key-value heads", "head size", _ROTATED
_RESTATED = {
    "kv_lora_rank": _ATTENTION,
    "multi_query": (*_ATTENTION, "context length"),
    "global_head_dim": _ATTENTION,
    "per_layer_config": _ATTENTION,
    "block_auto_adjust_ff_dim": ("feed-forward width",),
    "use_double_wide_mlp": ("feed-forward width",),
    "model_max_length": ("context length",),
}
_OPTION_OF_SCALING = re.compile(r"rope\.(attention_factor|mscale|mscale_all_dim|scaling\.yarn_attn_factor)")
_RMS_NORMED = "llama", "qwen", "gemma", "mistral", "phi3", "deepseek", "granite", "glm", "gpt-oss"
_DEFAULT_ROPE_BASE = 10_000.0
_YARN_DEFAULTS = {"YaRN's beta_fast": 32.0, "YaRN's beta_slow": 1.0}
_TOLERANCE = 1e-5  # a GGUF file holds float32


@dataclass(frozen=True)
class Stated:
    value: Any
    key: str = ""  # where it stands; empty for what an engine takes when nothing is stated
    is_portable: bool = True  # whether the other format states it in the same sense

    @property
    def text(self) -> str:
        value = self.value
        if type(value) in (int, float):
            return f"{value:,.0f}" if abs(value) >= 1 and float(value).is_integer() else f"{value:.6g}"
        return excerpt(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 80)


Settings = dict[str, Stated]  # by a name for people, or by its key where it has none


def of_config(config: Mapping[str, Any]) -> Settings:
    """Read config.json and generation_config.json, by dotted key, as transformers 4 or 5 writes them."""
    written = _by_plain_key(config)
    stated = {name: one for name, one in written.items() if one.value is not None}
    left = {name: one for name, one in stated.items() if not _NO_BEHAVIOUR.search(name)}
    found = {"causal attention": Stated(True)}
    for label in ("sliding window", "attention soft cap", "logit soft cap", "attention clamp"):
        found[label] = Stated(OFF, written.get(_NAMES[label][0][0], Stated(None)).key)
    found |= _take(left, {label: names for label, (names, _) in _NAMES.items()})
    if "RoPE base" in found or "RoPE scaling" in found:
        _add_rope(found, left)
    has_sliding_layers = "sliding" in str(left.get("layer_types", Stated("sliding")).value)
    if left.pop("use_sliding_window", Stated(True)).value is False or not has_sliding_layers:
        found["sliding window"] = Stated(OFF, found["sliding window"].key)
    for key, default in _SAMPLING.items():
        found[key] = stated.get(f"generation_config.{key}", Stated(default, is_portable=False))
    _complete(found)
    if "activation" in found and found["activation"].value == "swish":
        found["activation"] = Stated("silu", found["activation"].key)
    if isinstance(classes := config.get("architectures"), list):  # vLLM and llama.cpp's converter pick their code by it
        spelled = ", ".join(map(str, classes)).replace("LLaMA", "Llama")
        found[f"{config.get('model_type')} class"] = Stated(spelled, "architectures")
    if "RoPE base" in found and "head size" in found:
        share = left.pop("rope.partial_rotary_factor", None) or left.get("partial_rotary_factor", Stated(1.0))
        share = left.pop("rotary_pct", share)
        left.pop("partial_rotary_factor", None)
        if _are_numbers(share.value, found["head size"].value):
            found[_ROTATED] = Stated(int(share.value * found["head size"].value), share.key)
        if found["RoPE scaling"].value == "llama3":
            found |= _llama3_divisors(found, left)
    for name, labels in _RESTATED.items():
        if any(key.startswith(name) for key in left):
            _keep_to_format(found, *labels)
    if found["RoPE scaling"].value not in (OFF, "llama3", *_BY_SCALING):
        _keep_to_format(found, "RoPE scaling", _ROTATED)
    if "experts" in found:  # some converters put an expert's width there
        _keep_to_format(found, "feed-forward width")
    label_of = {name: label for label, (names, _) in _NAMES.items() for name in names}
    unset = {
        label_of.get(name, name): Stated(OFF, one.key, is_portable=False)
        for name, one in written.items()
        if one.value is None and not _NO_BEHAVIOUR.search(name)
    }
    return found | left | {label: one for label, one in unset.items() if label not in found}


def of_gguf(metadata: Mapping[str, Any], files: Sequence[WeightFile]) -> Settings:
    architecture = str(metadata.get("general.architecture"))
    prefix = f"{architecture}."
    left = {key.removeprefix(prefix): Stated(value, key) for key, value in metadata.items() if key.startswith(prefix)}
    defaults = {"causal attention": True, "RoPE base": _DEFAULT_ROPE_BASE} | _GGUF_DEFAULTS.get(architecture, {})
    found = {label: Stated(value) for label, value in defaults.items()}
    found |= _take(
        left, {label: (name,) for label, (_, name) in _NAMES.items()} | {_ROTATED: ("rope.dimension_count",)}
    )
    layers, drafting = found.get("layers", Stated(None)), left.get("nextn_predict_layers", Stated(0))
    if _are_numbers(layers.value, drafting.value):  # a config counts the layers that draft further tokens apart
        found["layers"] = Stated(layers.value - drafting.value, layers.key)
    if "rope.scale_linear" in left:
        left.setdefault("rope.scaling.factor", left.pop("rope.scale_linear"))
    factor = left.get("rope.scaling.factor", Stated(1))
    found.setdefault("RoPE scaling", Stated(OFF if factor.value in (0, 1) else "linear", factor.key))
    for file in files:
        for tensor in file.tensors:
            if tensor.name in _DIVISOR_TENSORS and tensor.type == "F32":
                values = np.fromfile(file.path, "<f4", min(tensor.elements, 2**12), offset=tensor.start)
                found[_DIVISOR_TENSORS[tensor.name]] = Stated([float(str(value)) for value in values], tensor.name)
                found["RoPE scaling"] = Stated(
                    "llama3" if tensor.name == "rope_freqs.weight" else "longrope", tensor.name
                )
    scaling = _BY_SCALING.get(str(found["RoPE scaling"].value), {})
    found |= _take(left, {label: (name,) for label, (_, name) in scaling.items()})
    for key in _SAMPLING:
        if (name := f"general.sampling.{_GGUF_SAMPLING.get(key, key)}") in metadata:
            found[key] = Stated(metadata[name], name)
    _complete(found)
    _keep_to_format(found, *(label for label, one in found.items() if isinstance(one.value, list) and label in _NAMES))
    if found.get("attention heads", Stated(0)).value == 0:  # with no attention, these are placeholders
        _keep_to_format(found, "attention heads", "key-value heads", "feed-forward width", "context length")
    return found | {name: Stated(one.value, one.key, is_portable=False) for name, one in left.items()}


def lacking_in_gguf(metadata: Mapping[str, Any]) -> list[str]:
    """Return the keys without which llama.cpp refuses a language model's file."""
    prefix = f"{metadata.get('general.architecture')}."
    lacking = [
        prefix + name for name in ("context_length", "embedding_length", "block_count") if prefix + name not in metadata
    ]
    if prefix.startswith(_RMS_NORMED) and (epsilon := prefix + _NAMES["norm epsilon"][1]) not in metadata:
        lacking.append(epsilon)
    if metadata.get("tokenizer.ggml.model") == "gpt2" and "tokenizer.ggml.merges" not in metadata:
        lacking += [] if metadata.get("tokenizer.ggml.pre") == "kimi-k2" else ["tokenizer.ggml.merges"]
    return lacking


def differences(a: Settings, b: Settings, *, across_formats: bool) -> Iterator[tuple[str, Stated, Stated]]:
    """Return the settings that both have, with different values."""
    scales_alike = a["RoPE scaling"].value == b["RoPE scaling"].value
    for label in a | b:
        # An option of the same kind of scaling has its effect by being there.
        absent = Stated(OFF) if scales_alike and _OPTION_OF_SCALING.fullmatch(label) and not across_formats else None
        ours, theirs = a.get(label, absent), b.get(label, absent)
        if ours is None or theirs is None or (across_formats and not (ours.is_portable and theirs.is_portable)):
            continue
        if label == _DIVISORS and not across_formats and "rope.factor" in a:  # the keys that give them say more
            continue
        if not are_equal(ours.value, theirs.value):
            yield label, ours, theirs


def _by_plain_key(config: Mapping[str, Any]) -> Settings:
    """A language model's own keys stand for the whole's, and every spelling of the RoPE settings is `rope.`."""
    stated = {}
    for key in sorted(config, key=lambda key: (key.startswith("text_config."), "rope_scaling." in key)):
        name = re.sub(r"^rope_(parameters|scaling)\.(full_attention\.)?", "rope.", key.removeprefix("text_config."))
        if config[key] is not None or name not in stated:
            stated[name] = Stated(config[key], key)
    return stated


def _take(left: Settings, names: Mapping[str, Sequence[str]]) -> Settings:
    """Move each setting out of `left`, from the first of its names."""
    given = {label: [left.pop(key) for key in keys if key in left] for label, keys in names.items()}
    return {label: ones[0] for label, ones in given.items() if ones}


def _add_rope(found: Settings, left: Settings) -> None:
    kind = found.get("RoPE scaling", Stated(OFF))
    name = {"default": OFF, "mrope": OFF, "su": "longrope"}.get(str(kind.value), str(kind.value))
    found["RoPE scaling"] = Stated(name, kind.key)
    found |= _take(left, {label: names for label, (names, _) in _BY_SCALING.get(name, {}).items()})
    found |= _take(left, {f"LongRoPE's {length} factors": (f"rope.{length}_factor",) for length in ("long", "short")})


def _complete(found: Settings) -> None:
    """Add what every engine takes for a setting that is left out."""
    found.setdefault("RoPE scaling", Stated(OFF))
    if found["RoPE scaling"].value != "longrope":  # for which the converter works it out
        found.setdefault("RoPE attention factor", Stated(1.0))
    if found["RoPE scaling"].value == "yarn":
        found |= {label: Stated(value) for label, value in _YARN_DEFAULTS.items() if label not in found}
    width, heads, window, context = (
        found.get(label, Stated(None)).value
        for label in ("width", "attention heads", "sliding window", "context length")
    )
    if _are_numbers(width, heads) and heads > 0:
        found.setdefault("head size", Stated(width // heads))
        found.setdefault("key-value heads", Stated(heads))
    if window == 0 or (_are_numbers(window, context) and window >= context):
        found["sliding window"] = Stated(OFF, found["sliding window"].key)


def _llama3_divisors(found: Settings, left: Settings) -> Settings:
    """Slow rotations are divided by the factor, fast ones are kept, and those between are blended."""
    names = "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
    factor, low, high, trained = (left.get(f"rope.{name}", Stated(None)).value for name in names)
    base, rotated = found["RoPE base"].value, found.get(_ROTATED, Stated(None)).value
    if not _are_numbers(factor, low, high, trained, base, rotated) or min(factor, high - low, base) <= 0:
        return {}
    turns = trained / (2 * math.pi) / base ** (np.arange(0, min(rotated, 2**13), 2) / rotated)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    divisors = [float(f"{divisor:.7g}") for divisor in 1 / (kept + (1 - kept) / factor)]
    return {_DIVISORS: Stated(divisors, left["rope.factor"].key.rpartition(".")[0])}


def _keep_to_format(found: Settings, *labels: str) -> None:
    for label in found.keys() & labels:
        found[label] = Stated(found[label].value, found[label].key, is_portable=False)


def _are_numbers(*values: Any) -> bool:
    return all(type(value) in (int, float) and abs(value) < 2**63 for value in values)


def are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(are_equal, a, b))
    if _are_numbers(a, b) and float in (type(a), type(b)):
        return math.isclose(a, b, rel_tol=_TOLERANCE)
    return bool(a == b) or str(a) == str(b)  # NaN is equal to nothing
