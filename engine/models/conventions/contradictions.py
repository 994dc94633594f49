"""A folder's config may say one thing and its weights another, so that engines make different models of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engine.models.tensors import Tensor, WeightFile, layer_of
from engine.models.values import decode

_EMBEDDINGS = re.compile(r"(?:^|\.)(?:embed_tokens|wte|word_embeddings|embed_in)\.weight$")
_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out)\.weight$")
_OTHER_TOWERS = re.compile(r"vision|visual|audio|talker|mtp")
# A switch, and the end of the names of the tensors that a model has only when it is on.
_SWITCHES = {
    "attention_bias": "self_attn.q_proj.bias",
    "mlp_bias": "mlp.up_proj.bias",
    "use_qk_norm": "self_attn.q_norm.weight",
}
_FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}
_VALUES_AT_A_TIME = 2**22


@dataclass(frozen=True)
class Contradiction:
    key: str
    clause: str  # follows the key: "is true, but …"
    consequence: str
    remedy: str


def find(config: Mapping[str, object], files: Sequence[WeightFile]) -> Iterator[Contradiction]:
    """Find where a model's own files contradict each other. `config` is by dotted key."""
    tensors = {
        tensor.name: (tensor, file)
        for file in files
        for tensor in file.tensors
        if not _OTHER_TOWERS.search(tensor.name)
    }
    prefix = "text_config." if any(key.startswith("text_config.") for key in config) else ""
    embeddings, heads = ([tensors[name] for name in tensors if kind.search(name)] for kind in (_EMBEDDINGS, _HEAD))
    key = "tie_word_embeddings" if "tie_word_embeddings" in config else f"{prefix}tie_word_embeddings"
    if config.get(key) is True and len(embeddings) == len(heads) == 1 and _differ(*embeddings[0], *heads[0]):
        yield Contradiction(
            key,
            f"is true, but {heads[0][0].name} differs from the embeddings",
            "transformers uses that head, and an engine that obeys the config uses the embeddings in its place.",
            "Set it to false if the head was trained, or remove the head.",
        )
    for switch, ending in _SWITCHES.items():
        stored = next((name for name in tensors if name.endswith(ending)), None)
        is_read = not str(config.get(f"{prefix}model_type")).startswith("qwen2")  # Qwen2 has those biases regardless
        has_matrix = any(name.endswith(ending.replace(".bias", ".weight")) for name in tensors)
        if has_matrix and not stored and config.get(prefix + switch) is True:
            yield Contradiction(
                prefix + switch,
                f"is true, but the weights hold no {ending}",
                "transformers makes up such tensors, and other engines refuse the model or go without.",
                "Set it to false, or get weights that hold them.",
            )
        elif stored and is_read and config.get(prefix + switch) is False:
            yield Contradiction(
                prefix + switch,
                f"is false, but the weights hold {stored}",
                "transformers drops such tensors, and llama.cpp uses them.",
                "Set it to true, or remove them.",
            )
    stated = config.get("num_hidden_layers")
    has_drafting_layers = any("nextn" in key or "mtp" in key for key in config)  # stored after the counted ones
    stored_layers = {place[1] for place in map(layer_of, tensors) if place and place[0] == "model.layers."}
    if type(stated) is int and not has_drafting_layers and len(stored_layers) > stated:
        yield Contradiction(
            "num_hidden_layers",
            f"is {stated:,}, but the weights hold {len(stored_layers):,} layers",
            "transformers drops the others, and other engines refuse them.",
            "Correct the number, or remove those layers.",
        )
    old, new = (config.get(prefix + name) for name in ("rope_theta", "rope_parameters.rope_theta"))
    if None not in (old, new) and old != new:
        yield Contradiction(
            f"{prefix}rope_theta",
            f"is {old}, but rope_parameters gives {new}",
            "transformers 4 reads the first, and transformers 5 the second.",
            "Keep the one that the model was trained with.",
        )


def _differ(a: Tensor, a_file: WeightFile, b: Tensor, b_file: WeightFile) -> bool:
    """Tell whether they differ by more than another float type explains. Quantised values cannot be told apart so."""
    if a.type not in _FLOAT_BYTES or b.type not in _FLOAT_BYTES:
        return False
    if a.shape != b.shape:
        return True
    relative, absolute = (0.0, 0.0) if a.type == b.type else (2**-7, 2**-24)
    return not all(
        np.allclose(_values(a, a_file, start), _values(b, b_file, start), relative, absolute, equal_nan=True)
        for start in range(0, a.elements, _VALUES_AT_A_TIME)
    )


def _values(tensor: Tensor, file: WeightFile, start: int) -> np.ndarray:
    width, amount = _FLOAT_BYTES[tensor.type], min(_VALUES_AT_A_TIME, tensor.elements - start)
    stored = np.fromfile(file.path, np.uint8, amount * width, offset=tensor.start + start * width)
    return decode(tensor.type, stored.data).astype(np.float32)
