"""Running a loaded transformers model for the rows of a layout."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from engine.compare.layout import Batch, Layout
from engine.core.progress import Progress
from engine.models.generation import generate_greedily
from engine.models.loading import LanguageModel


class Forward:
    """Runs the decoder once per sequence and the head once per batch, so a long sequence's logits never exist whole."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self._sequence: int | None = None
        self._decoded: Any = None

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        if batch.sequence != self._sequence:
            self._sequence, self._decoded = batch.sequence, None
        tokens = self._tensor(layout.tokens_to_run(batch.sequence))
        positions = self._tensor(layout.prefix_length[batch.rows] - 1)
        with torch.inference_mode(), self._decoder_remembered():
            logits = self.model(input_ids=tokens[None], use_cache=False, logits_to_keep=positions).logits[0]
        if len(logits) != len(positions):  # a few architectures ignore logits_to_keep
            logits = logits[positions]
        rows: np.ndarray = logits.float().cpu().numpy()
        return rows

    def continue_greedily(self, prompt: Sequence[int], token_count: int, progress: Progress) -> list[int]:
        ids = self._tensor(prompt)[None]
        return generate_greedily(self.model, ids, token_count, lambda _: progress.advance(), eos_token_id=None)

    def _tensor(self, values: Sequence[int] | np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(values, np.int64)).to(self.model.device)

    @contextmanager
    def _decoder_remembered(self) -> Iterator[None]:
        """Reuse the decoder's output while still calling the whole model, whose head may scale or cap its logits."""
        decoder = self.model.get_decoder()
        if decoder is self.model:
            yield
            return
        forward = decoder.forward

        def remembered(*arguments: object, **options: object) -> Any:
            if self._decoded is None:
                self._decoded = forward(*arguments, **options)
            return self._decoded

        decoder.forward = remembered
        try:
            yield
        finally:
            del decoder.forward
