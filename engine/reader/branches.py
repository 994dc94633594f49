"""One answer's log-probabilities after many prompts that begin alike, without computing a shared beginning twice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, DynamicLayer

from engine.reader.backbone import Backbone
from engine.reader.prompt import Prompt

# Each pass costs a reading of all the weights, however short it is, but attention within a pack grows as its square.
_MOST_PACKED_TOKENS = 640
_MOST_BATCH_TOKENS = 4096  # those in the cache included
# The work that a batch may add, in padding and in prefixes cut back to the shortest. A GPU has it to spare.
_MOST_WASTE = {"cpu": 1.08, "other": 1.6}


@dataclass(frozen=True)
class Trunk:
    """Tokens that the model has been through, with its cache."""

    tokens: tuple[int, ...]
    cache: Any

    def shared_with(self, prompt: Prompt) -> int:
        """How many of the prompt's tokens it saves. A sliding window or a recurrent state cannot be cut back."""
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


class Branches:
    """All prompts must take the same `projection` at their markers."""

    def __init__(
        self, backbone: Backbone, trunk: Trunk, answer: Sequence[int], projection: torch.Tensor | None
    ) -> None:
        self._backbone, self._answer, self._projection = backbone, tuple(answer), projection
        self._trunks = [trunk]

    def distributions(self, prompt: Prompt, *, keep: bool = False) -> torch.Tensor:
        """Log-probabilities [answer tokens, V] after `prompt`. With `keep`, later prompts may branch from it."""
        trunk = self._best_trunk(prompt)
        [rows], cache = self._run(trunk, [prompt], keep)
        if keep:
            self._trunks.append(Trunk(prompt.tokens, cache))
        return rows

    def total(self, distributions: torch.Tensor) -> float:
        return float(distributions[range(len(self._answer)), self._answer].cpu().double().sum())

    def totals(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, float]]:
        """The answer's log-probability after each different prompt, in the order that batches best."""
        for trunk in self._trunks:
            own = [prompt for prompt in dict.fromkeys(prompts) if self._best_trunk(prompt) is trunk]
            if self._backbone.takes_any_mask and all(map(trunk.shared_with, own)):
                for pack in self._packs(trunk, own):
                    yield from zip(pack, map(self.total, self._run_packed(trunk, pack)), strict=True)
                continue
            for batch in self._batches(trunk, own):
                yield from zip(batch, map(self.total, self._run(trunk, batch, False)[0]), strict=True)

    def _best_trunk(self, prompt: Prompt) -> Trunk:
        return max(self._trunks, key=lambda trunk: trunk.shared_with(prompt))

    def _batches(self, trunk: Trunk, prompts: list[Prompt]) -> Iterator[list[Prompt]]:
        most_waste = _MOST_WASTE["cpu" if self._backbone.model.device.type == "cpu" else "other"]
        spans = {prompt: (trunk.shared_with(prompt), len(prompt.tokens) + len(self._answer)) for prompt in prompts}
        batch: list[Prompt] = []
        for prompt in sorted(prompts, key=spans.__getitem__):
            starts, ends = zip(*(spans[member] for member in (*batch, prompt)), strict=True)
            is_wasteful = len(ends) * (max(ends) - min(starts)) > most_waste * (sum(ends) - sum(starts))
            if batch and (is_wasteful or len(ends) * max(ends) > _MOST_BATCH_TOKENS):
                yield batch
                batch = []
            batch.append(prompt)
        if batch:
            yield batch

    def _packs(self, trunk: Trunk, prompts: list[Prompt]) -> Iterator[list[Prompt]]:
        lengths = {prompt: len(prompt.tokens) + len(self._answer) - trunk.shared_with(prompt) for prompt in prompts}
        pack: list[Prompt] = []
        for prompt in sorted(prompts, key=lengths.__getitem__):
            if pack and sum(lengths[member] for member in (*pack, prompt)) > _MOST_PACKED_TOKENS:
                yield pack
                pack = []
            pack.append(prompt)
        if pack:
            yield pack

    @torch.inference_mode()
    def _run_packed(self, trunk: Trunk, prompts: list[Prompt]) -> list[torch.Tensor]:
        """The branches end to end in one row, with no padding. Each sees only itself and its own part of the trunk."""
        starts = list(map(trunk.shared_with, prompts))
        rows = [self._embed(prompt)[start:] for prompt, start in zip(prompts, starts, strict=True)]
        packed, lengths = torch.cat(rows), torch.tensor(list(map(len, rows)))
        own_start = torch.tensor(starts).repeat_interleave(lengths)
        positions = torch.cat([start + torch.arange(len(row)) for start, row in zip(starts, rows, strict=True)])
        within = torch.block_diag(*(torch.ones(len(row), len(row)).tril() for row in rows)).bool()
        seen = torch.cat([torch.arange(max(starts)) < own_start[:, None], within], dim=1)
        answers = (lengths.cumsum(0)[:, None] + torch.arange(-len(self._answer), 0)).flatten()
        logits, _ = self._backbone.last_logits(
            packed[None],
            answers.to(packed.device),
            attention_mask=torch.where(seen, 0, torch.finfo(packed.dtype).min).to(packed)[None, None],
            position_ids=positions[None].to(packed.device),
            cache=trunk.cut(max(starts), 1),
            use_cache=True,
        )
        return list(logits[0].log_softmax(-1).split(len(self._answer)))

    def _embed(self, prompt: Prompt) -> torch.Tensor:
        """[L, H], of the prompt and the answer that follows it."""
        return self._backbone.embed(prompt.tokens + self._answer[:-1], prompt.marker_positions, self._projection)[0]

    @torch.inference_mode()
    def _run(self, trunk: Trunk, prompts: list[Prompt], keep: bool) -> tuple[list[torch.Tensor], Any]:
        """Padding follows each row's answer, where a causal model cannot see it, so there is no mask."""
        shared, length = min(map(trunk.shared_with, prompts)), len(self._answer)
        rows = [self._embed(prompt)[shared:] for prompt in prompts]
        shortest = min(map(len, rows))
        logits, cache = self._backbone.last_logits(
            pad_sequence(rows, batch_first=True),
            max(map(len, rows)) - shortest + length,
            cache=trunk.cut(shared, len(rows)) if shared else None,
            use_cache=keep or shared > 0,
        )
        own = (logits[index, len(row) - shortest :][:length] for index, row in enumerate(rows))
        return [part.log_softmax(-1) for part in own], cache
