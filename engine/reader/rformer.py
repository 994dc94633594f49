"""The R²-Former and its projection turn K rows of features into K vectors for the language model."""

import io
import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from engine.core.errors import AnchorscopeError, first_line
from engine.core.hashing import hash_bytes
from engine.reader.artifact import FEATURE_NAMES, Artifact, Sizes

_FEED_FORWARD_WIDTH = 2048
_UNUSABLE = "The artifact cannot be used; get it again from its source."


class RFormer(nn.Module):
    """This small transformer reads the documents' features. Its attribute names are the checkpoint's keys."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(
            sizes.width, sizes.heads, _FEED_FORWARD_WIDTH, sizes.dropout, batch_first=True
        )
        self.input_layer = nn.Linear(len(FEATURE_NAMES), sizes.width)
        self.position_embeddings = nn.Embedding(sizes.documents, sizes.width)
        self.attention_layer = nn.TransformerEncoder(layer, sizes.layers, enable_nested_tensor=False)
        self.classifier_layer = nn.Linear(sizes.width, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map [batch, K, 3] to [batch, K, D]. Fewer documents than it was made for take the first positions."""
        positions = self.position_embeddings.weight[: features.shape[1]]
        hidden: torch.Tensor = self.attention_layer(self.input_layer(features) + positions)
        return hidden


@dataclass(frozen=True)
class Conditioning:
    hidden: torch.Tensor  # [batch, K, D]
    relevance_logits: torch.Tensor  # [batch, K]
    projection: torch.Tensor  # [batch, K, H]


class Conditioner(nn.Module):
    """It joins the two trained parts of a reader. They run in float32, whatever the language model does."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.stored_hashes: dict[str, str] = {}  # of each part, as its checkpoint held it
        self.r_former = RFormer(sizes)
        self.llama_proj = nn.Linear(sizes.width, sizes.model_width)

    def forward(self, features: torch.Tensor) -> Conditioning:
        hidden = self.r_former(features)
        return Conditioning(hidden, self.r_former.classifier_layer(hidden)[..., 0], self.llama_proj(hidden))


def load_conditioner(artifact: Artifact) -> Conditioner:
    file, checkpoint = artifact.checkpoint, artifact.read(artifact.checkpoint)
    try:
        parts = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    except Exception as error:
        raise AnchorscopeError(
            f"{file} is damaged, or holds more than tensors. Nothing in it was run.", _UNUSABLE
        ) from error
    if not isinstance(parts, dict) or set(parts) != {"r_former", "llama_proj"}:
        raise AnchorscopeError(f"{file} must hold exactly r_former and llama_proj.", _UNUSABLE)
    try:
        sizes = artifact.sizes or _sizes_of(parts)
        if sizes.layers > len(parts["r_former"]):
            raise ValueError("it has too few layers")
        with torch.device("meta"):  # sizes that a manifest merely claims cost no memory
            conditioner = Conditioner(sizes)
        for name, part in conditioner.named_children():
            part.load_state_dict(parts[name], strict=True, assign=True)
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        detail = first_line(ValueError(str(error).strip().splitlines()[-1]))
        what = "is not an R²-Former" if artifact.is_from_paper_code else "does not fit its manifest"
        raise AnchorscopeError(f"{file} {what}: {detail}", _UNUSABLE) from error
    for component, state in parts.items() if artifact.parameter_hashes else ():
        for name, tensor in state.items():
            if artifact.parameter_hashes.get(component, {}).get(name) != hash_bytes(_raw_bytes(tensor)):
                raise AnchorscopeError(f"{component}.{name} in {file} does not match its parameter proof.", _UNUSABLE)
    conditioner.stored_hashes = {f"{component}_sha256": _component_hash(state) for component, state in parts.items()}
    conditioner.float().eval().requires_grad_(False)
    for name, weight in conditioner.named_parameters():
        if not weight.isfinite().all():
            raise AnchorscopeError(f"{name} in {file} holds NaN or an infinity.", _UNUSABLE)
    return conditioner


def checkpoint_bytes(conditioner: Conditioner) -> bytes:
    file = io.BytesIO()
    torch.save({name: dict(part.state_dict()) for name, part in conditioner.named_children()}, file)
    return file.getvalue()


def tensor_hash(tensor: torch.Tensor) -> str:
    return hash_bytes(_described(tensor))


def _sizes_of(parts: dict[str, Any]) -> Sizes:
    documents, width = parts["r_former"]["position_embeddings.weight"].shape
    layers = sum(name.endswith(".linear1.weight") for name in parts["r_former"])
    if documents < 2 or not layers:
        raise ValueError(f"it has {documents} positions and {layers} layers")
    return Sizes(documents, width, parts["llama_proj"]["weight"].shape[0], layers=layers)


def _component_hash(state: dict[str, torch.Tensor]) -> str:
    return hash_bytes(b"".join(name.encode() + _described(state[name]) for name in sorted(state)))


def _described(tensor: torch.Tensor) -> bytes:
    return f"{tensor.dtype}{json.dumps(list(tensor.shape))}".encode() + _raw_bytes(tensor)


def _raw_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
