"""This module scores one answer after many prompts, with as few passes over the weights as it can."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from engine.core.progress import Progress
from engine.models.batches import Batches, with_room
from engine.reader.backbone import Backbone, CachedPrefix
from engine.reader.prompt import Prompt

# Each pass costs a reading of all the weights, however short it is, but attention within a pack grows as its square.
_MOST_PACKED_TOKENS = 640
_MOST_BATCH_TOKENS = 4096  # those in the cache included
# The work that a batch may add, in padding and in prefixes cut back to the shortest. A GPU has it to spare.
_MOST_WASTE = {"cpu": 1.08, "other": 1.6}


class AnswerScorer:
    """It scores one answer after many prompts, and computes a beginning that they share only once.

    All the prompts must take the same `projection` at their markers.
    """

    def __init__(
        self,
        backbone: Backbone,
        prefix: CachedPrefix,
        answer: Sequence[int],
        projection: torch.Tensor | None,
        progress: Progress,
    ) -> None:
        self._backbone, self._answer, self._projection = backbone, tuple(answer), projection
        self._prefixes, self._progress = [prefix], progress

    def distributions(self, prompt: Prompt, *, keep: bool = False) -> torch.Tensor:
        """Return log-probabilities [answer tokens, V] after `prompt`. With `keep`, later prompts reuse its cache."""
        prefix = self._best_prefix(prompt)
        [rows], cache = with_room(lambda: self._run(prefix, [prompt], keep), self._progress)
        if keep:
            self._prefixes.append(CachedPrefix(prompt.tokens, cache))
        return rows

    def of_answer(self, distributions: torch.Tensor) -> np.ndarray:
        return distributions[range(len(self._answer)), self._answer].cpu().double().numpy()

    def scores(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, np.ndarray]]:
        """Yield each answer token's log-probability after each different prompt, in the order that batches best."""
        for prefix in self._prefixes:
            own = [prompt for prompt in dict.fromkeys(prompts) if self._best_prefix(prompt) is prefix]
            is_packed = self._backbone.takes_any_mask and all(map(prefix.shared_with, own))
            for group in (self._packs if is_packed else self._batches)(prefix, own):
                score = partial(self._score, prefix, group, is_packed)
                for scored in Batches(len(group), "prompt", self._progress).cover(0, len(group), score):
                    yield from scored

    def _score(
        self, prefix: CachedPrefix, group: list[Prompt], is_packed: bool, part: slice
    ) -> list[tuple[Prompt, np.ndarray]]:
        prompts = group[part]
        rows = self._run_packed(prefix, prompts) if is_packed else self._run(prefix, prompts, False)[0]
        return list(zip(prompts, map(self.of_answer, rows), strict=True))

    def _best_prefix(self, prompt: Prompt) -> CachedPrefix:
        return max(self._prefixes, key=lambda prefix: prefix.shared_with(prompt))

    def _batches(self, prefix: CachedPrefix, prompts: list[Prompt]) -> Iterator[list[Prompt]]:
        most_waste = _MOST_WASTE["cpu" if self._backbone.store.device.type == "cpu" else "other"]
        spans = {prompt: (prefix.shared_with(prompt), len(prompt.tokens) + len(self._answer)) for prompt in prompts}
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

    def _packs(self, prefix: CachedPrefix, prompts: list[Prompt]) -> Iterator[list[Prompt]]:
        lengths = {prompt: len(prompt.tokens) + len(self._answer) - prefix.shared_with(prompt) for prompt in prompts}
        pack: list[Prompt] = []
        for prompt in sorted(prompts, key=lengths.__getitem__):
            if pack and sum(lengths[member] for member in (*pack, prompt)) > _MOST_PACKED_TOKENS:
                yield pack
                pack = []
            pack.append(prompt)
        if pack:
            yield pack

    @torch.inference_mode()
    def _run_packed(self, prefix: CachedPrefix, prompts: list[Prompt]) -> list[torch.Tensor]:
        """Run the prompts end to end in one row, with no padding. Each sees only itself and its part of the prefix."""
        starts = list(map(prefix.shared_with, prompts))
        rows = [self._embed(prompt)[start:] for prompt, start in zip(prompts, starts, strict=True)]
        packed, lengths = torch.cat(rows), torch.tensor(list(map(len, rows)))
        own_start = torch.tensor(starts).repeat_interleave(lengths)
        positions = torch.cat([start + torch.arange(len(row)) for start, row in zip(starts, rows, strict=True)])
        within = torch.block_diag(*(torch.ones(len(row), len(row)).tril() for row in rows)).bool()
        seen = torch.cat([torch.arange(max(starts)) < own_start[:, None], within], dim=1)
        answers = (lengths.cumsum(0)[:, None] + torch.arange(-len(self._answer), 0)).flatten()
        logits, _ = self._backbone.last_logits(
            packed[None],
            answers.tolist(),
            attention_mask=torch.where(seen, 0, torch.finfo(packed.dtype).min).to(packed)[None, None],
            position_ids=positions[None].to(packed.device),
            cache=prefix.cut(max(starts), 1),
            use_cache=True,
        )
        return list(logits[0].log_softmax(-1).split(len(self._answer)))

    def _embed(self, prompt: Prompt) -> torch.Tensor:
        """Embed the prompt and the answer that follows it, as [L, H]."""
        return self._backbone.embed(prompt.tokens + self._answer[:-1], prompt.marker_positions, self._projection)[0]

    @torch.inference_mode()
    def _run(self, prefix: CachedPrefix, prompts: list[Prompt], keep: bool) -> tuple[list[torch.Tensor], Any]:
        """Padding follows each row's answer, where a causal model cannot see it, so there is no mask."""
        shared, length = min(map(prefix.shared_with, prompts)), len(self._answer)
        rows = [self._embed(prompt)[shared:] for prompt in prompts]
        shortest = min(map(len, rows))
        logits, cache = self._backbone.last_logits(
            pad_sequence(rows, batch_first=True),
            max(map(len, rows)) - shortest + length,
            cache=prefix.cut(shared, len(rows)) if shared else None,
            use_cache=keep or shared > 0,
        )
        own = (logits[index, len(row) - shortest :][:length] for index, row in enumerate(rows))
        return [part.log_softmax(-1) for part in own], cache
