"""The R²-Former and its projection: from K rows of three features to K vectors of the language model's width."""

import io
import json
from dataclasses import dataclass

import torch
from torch import nn

from engine.core.errors import AnchorscopeError, first_line
from engine.core.hashing import hash_bytes
from engine.reader.artifact import CHECKPOINT_NAME, FEATURE_NAMES, Manifest

_FEED_FORWARD_WIDTH = 2048
_UNUSABLE = "The artifact cannot be used; get it again from its source."


class RFormer(nn.Module):
    """Attribute names are the checkpoint's keys."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        width = manifest.rformer_hidden_size
        layer = nn.TransformerEncoderLayer(
            width, manifest.rformer_heads, _FEED_FORWARD_WIDTH, manifest.rformer_dropout, batch_first=True
        )
        self.input_layer = nn.Linear(len(FEATURE_NAMES), width)
        self.position_embeddings = nn.Embedding(manifest.num_documents, width)
        self.attention_layer = nn.TransformerEncoder(layer, manifest.rformer_layers, enable_nested_tensor=False)
        self.classifier_layer = nn.Linear(width, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """[batch, K, 3] to [batch, K, D]."""
        hidden: torch.Tensor = self.attention_layer(self.input_layer(features) + self.position_embeddings.weight)
        return hidden


@dataclass(frozen=True)
class Conditioning:
    hidden: torch.Tensor  # [batch, K, D]
    relevance_logits: torch.Tensor  # [batch, K]
    projection: torch.Tensor  # [batch, K, H]


class Conditioner(nn.Module):
    """The two trained parts of a reader. They run in float32, whatever the language model does."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        self.r_former = RFormer(manifest)
        self.llama_proj = nn.Linear(manifest.rformer_hidden_size, manifest.reader_hidden_size)

    def forward(self, features: torch.Tensor) -> Conditioning:
        hidden = self.r_former(features)
        return Conditioning(hidden, self.r_former.classifier_layer(hidden)[..., 0], self.llama_proj(hidden))


def load_conditioner(checkpoint: bytes, manifest: Manifest) -> Conditioner:
    try:
        parts = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    except Exception as error:
        raise AnchorscopeError(
            f"{CHECKPOINT_NAME} is damaged, or holds more than tensors. Nothing in it was run.", _UNUSABLE
        ) from error
    if not isinstance(parts, dict) or set(parts) != {"r_former", "llama_proj"}:
        raise AnchorscopeError(f"{CHECKPOINT_NAME} must hold exactly r_former and llama_proj.", _UNUSABLE)
    try:
        if manifest.rformer_layers > len(parts["r_former"]):
            raise ValueError("it has too few layers")
        with torch.device("meta"):  # sizes that a manifest merely claims cost no memory
            conditioner = Conditioner(manifest)
        for name, part in conditioner.named_children():
            part.load_state_dict(parts[name], strict=True, assign=True)
    except (RuntimeError, TypeError, ValueError) as error:
        detail = first_line(ValueError(str(error).strip().splitlines()[-1]))
        raise AnchorscopeError(f"{CHECKPOINT_NAME} does not fit its manifest: {detail}", _UNUSABLE) from error
    conditioner.float().eval().requires_grad_(False)
    for name, weight in conditioner.named_parameters():
        if not weight.isfinite().all():
            raise AnchorscopeError(f"{name} in {CHECKPOINT_NAME} holds NaN or an infinity.", _UNUSABLE)
    return conditioner


def tensor_hash(tensor: torch.Tensor) -> str:
    values = tensor.cpu().numpy()
    header = f"{tensor.dtype}{json.dumps(list(tensor.shape))}"
    return hash_bytes(header.encode() + values.astype(values.dtype.newbyteorder("<")).tobytes())
