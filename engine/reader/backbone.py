"""This module runs the frozen language model under a reader. The last one used stays loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models import loading
from engine.models.devices import Device
from engine.models.locate import plan_of
from engine.models.memory import give_back_memory
from engine.models.model_files import ModelFiles
from engine.models.placement import place
from engine.models.store import WeightStore
from engine.reader.prompt import Prompt

_loaded: dict[object, "Backbone"] = {}


def is_loaded(files: ModelFiles | None, device: Device, dtype: str) -> bool:
    return files is not None and any((files.state(), device.name, dtype, repaired) in _loaded for repaired in (0, 1))


def load_backbone(
    files: ModelFiles, device: Device, dtype: str, progress: Progress, *, repair_fp8: bool = False
) -> "Backbone":
    key = (files.state(), device.name, dtype, repair_fp8)
    if key not in _loaded:
        _loaded.clear()
        give_back_memory()
        weight_bytes = plan_of(files, "language model").weight_bytes(dtype, device.name)
        progress.stage(f"Loading {files.label}")
        store = WeightStore(files.label, place(weight_bytes, device), files.headers)
        _loaded[key] = Backbone(files, dtype, store, repair_fp8, progress)
        store.announce(progress)
    return _loaded[key]


def unload() -> None:
    _loaded.clear()


def drop_fp8_gate_exclusions(config: Any) -> int:
    """Qwen3.8 FP8 lists its gates as unconverted although they are FP8. Return how many entries were dropped."""
    quantization = getattr(config, "quantization_config", None)
    if not isinstance(quantization, dict) or quantization.get("quant_method") != "fp8":
        return 0
    listed = quantization.get("modules_to_not_convert") or []
    quantization["modules_to_not_convert"] = kept = [name for name in listed if not name.endswith(".mlp.gate")]
    return len(listed) - len(kept)


class Backbone:
    def __init__(self, files: ModelFiles, dtype: str, store: WeightStore, repair_fp8: bool, progress: Progress) -> None:
        config = loading.load_config(files)
        if repair_fp8:
            drop_fp8_gate_exclusions(config)
        self.context_limit = loading.context_limit(config)
        self.store, self.model = store, loading.load_language_model(files, config, dtype, store, progress)
        # Rotary positions follow the position ids that they are given, where ALiBi's follow the mask.
        is_rotary = bool(getattr(config, "rope_parameters", None)) and not getattr(config, "alibi", False)
        self.takes_any_mask = is_rotary and self.model.config._attn_implementation in ("sdpa", "eager")
        self.table = self.model.get_input_embeddings()
        stops = self.model.generation_config.eos_token_id
        self.stop_tokens: list[int] = [stops] if isinstance(stops, int) else list(stops or ())

    def embed(
        self, tokens: Sequence[int], marker_positions: Sequence[int] = (), projection: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Embed `tokens` as [1, L, H], with row i of `projection` [1, K, H] at the i-th marker."""
        ids = torch.tensor([tokens], device=loading.input_device(self.model))
        is_marker = torch.zeros_like(ids, dtype=torch.bool)
        is_marker[0, list(marker_positions)] = True
        # The table is not resized for the marker: that would add a random row, which could also be generated.
        ids = ids.masked_fill(is_marker, 0)
        next_step = "Use the model that the artifact was made for."
        if ids.max() >= self.table.num_embeddings:
            raise AnchorscopeError("The artifact's tokenizer has tokens that this model lacks.", next_step)
        plain: torch.Tensor = self.table(ids)
        is_marker = is_marker.to(plain.device)
        conditioned = plain if projection is None else plain.masked_scatter(is_marker[..., None], projection.to(plain))
        if not torch.equal(conditioned[~is_marker], plain[~is_marker]):
            raise AnchorscopeError("The prompt's embeddings are not finite, or changed outside the markers.", next_step)
        return conditioned

    def last_logits(self, embeddings: torch.Tensor, rows: int | list[int], **options: Any) -> tuple[torch.Tensor, Any]:
        """Return float32 logits [batch, rows, V] of the last `rows` positions or those listed, and the cache.

        Only those go through the head, which is much of a small model.
        """
        output = self.model(inputs_embeds=embeddings, logits_to_keep=rows, **options)
        logits = output.logits
        if logits.shape[1] == embeddings.shape[1]:  # a few architectures ignore logits_to_keep
            logits = logits[:, -rows:] if isinstance(rows, int) else logits[:, rows]
        return logits.float(), output.get("cache")


@dataclass(frozen=True)
class CachedPrefix:
    """It holds tokens that the model has been through, with its key-value cache."""

    tokens: tuple[int, ...]
    cache: Any

    def shared_with(self, prompt: Prompt) -> int:
        """Count the prompt's tokens that it saves. A sliding window or a recurrent state cannot be cut back."""
        layers = getattr(self.cache, "layers", None)
        if not layers or any(type(layer) is not DynamicLayer for layer in layers):
            return 0
        most = min(len(self.tokens), len(prompt.tokens) - 1, int(self.cache.get_seq_length()))
        return next((place for place in range(most) if self.tokens[place] != prompt.tokens[place]), most)

    def cut(self, length: int, rows: int) -> Any:
        cache = DynamicCache()
        for index, layer in enumerate(self.cache.layers):
            cache.update(*(part[:, :, :length].expand(rows, -1, -1, -1) for part in (layer.keys, layer.values)), index)
        return cache
