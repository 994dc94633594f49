"""Live's two jobs continue a branch on both sides, and show what each layer would predict at one of its tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from engine.compare.analysis.branches import Branch, Reading
from engine.compare.inputs.prompts import checked
from engine.compare.inputs.vocabulary import TokenText, Vocabulary
from engine.compare.kernels.columns import CANDIDATE, REFERENCE, Columns
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import as_rows
from engine.compare.live.loaded import Side, load_pair
from engine.compare.running.preparation import agree_on_width
from engine.compare.sources.reopening import RecordedPair
from engine.core.errors import AnchorscopeError
from engine.core.progress import Partial, Progress
from engine.models.batches import with_room
from engine.models.devices import Compute

if TYPE_CHECKING:
    import torch

    from engine.compare.kernels.cpu import RowKernel
    from engine.compare.live.decoder import Decoder

NEW_TOKENS = 48  # for each press of a key
MAX_PROMPT_CHARACTERS = 2**20

_KNOWN_AT_ONCE = 64  # rows of tokens that a branch already has
_FEWEST_OWN_TOKENS = 12  # of the candidate's continuation, however late it parts


@dataclass(frozen=True, eq=False)
class LiveRequest:
    keeps_its_models: ClassVar[bool] = True

    pair: RecordedPair
    name: str  # of the candidate
    branch: Branch
    compute: Compute
    new_tokens: int = NEW_TOKENS


@dataclass(frozen=True, eq=False)
class LensRequest:
    keeps_its_models: ClassVar[bool] = True

    pair: RecordedPair
    tokens: Sequence[int]
    compute: Compute


@dataclass(frozen=True, eq=False)
class Lens:
    """It has a row for each block. The true next token of every row is the one that the reference picks in the end."""

    columns: Columns
    text: TokenText

    @property
    def parts_at(self) -> int | None:
        """Give the block from which the top tokens differ up to the last, if they differ there."""
        agreeing = np.flatnonzero(self.columns.top1_match)
        first = int(agreeing[-1]) + 1 if len(agreeing) else 0
        return first if first < len(self.columns) else None


def continue_branch(request: LiveRequest, progress: Progress) -> Branch:
    """Measure what the candidate has not read of a branch, and add the reference's next tokens.

    The branch is reported as it grows, so that one which is cancelled keeps what it has.
    """
    if not request.branch.prompt and len(checked(request.branch.typed).text) > MAX_PROMPT_CHARACTERS:
        raise AnchorscopeError(f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters.", "Use a part of it.")
    return continue_on(request, *load_pair(request.pair, request.compute, progress), progress)


def continue_on(request: LiveRequest, reference: Side, candidate: Side, progress: Progress) -> Branch:
    from engine.compare.kernels.cpu import RowKernel

    with RowKernel(request.compute.threads) as kernel:
        return _Continuation(request, reference, candidate, kernel, progress).run()


def look_at_layers(request: LensRequest, progress: Progress) -> Lens:
    from engine.compare.kernels.cpu import RowKernel
    from engine.compare.running.tracing import require_same_build

    sides = reference, candidate = load_pair(request.pair, request.compute, progress)
    require_same_build(reference.source, candidate.source)
    progress.stage("Reading the layers")
    expected, found = (
        with_room(partial(side.decoder.logits_by_layer, request.tokens, side.source.name), progress) for side in sides
    )
    metrics = RowMetrics(len(expected), agree_on_width(reference.source, candidate.source, None))
    final = np.full(len(expected), int(expected[-1, : metrics.width].argmax()))
    with RowKernel(request.compute.threads) as kernel:
        metrics.add(slice(None), as_rows(expected), as_rows(found), final, kernel)
    pieces = _vocabulary(reference, candidate).pieces(metrics.columns.mentioned_tokens())
    return Lens(metrics.columns, TokenText(pieces))


def _vocabulary(reference: Side, candidate: Side) -> Vocabulary:
    return reference.source.vocabulary or candidate.source.vocabulary or Vocabulary({}, {})


class _Continuation:
    def __init__(
        self, request: LiveRequest, reference: Side, candidate: Side, kernel: "RowKernel", progress: Progress
    ) -> None:
        self._reference, self._candidate, self._kernel, self._progress = reference, candidate, kernel, progress
        self._name, self._branch = request.name, request.branch
        self._vocabulary, self._pieces = _vocabulary(reference, candidate), dict(request.branch.text.pieces)
        self._prompt = list(request.branch.prompt or request.branch.typed.encode(self._vocabulary))
        self._tokens = list(request.branch.tokens)
        self._room = self._room_after_prompt()
        self._goal = min(len(self._tokens) + request.new_tokens, max(self._room, len(self._tokens)))
        self._metrics = RowMetrics(self._goal, agree_on_width(reference.source, candidate.source, None))
        earlier = request.branch.readings.get(self._name, Reading(Columns.allocate(0)))
        self._done, self._parts_at, self._own = len(earlier.columns), earlier.parts_at, list(earlier.own_tokens)
        for column, known in zip(self._metrics.columns.arrays(), earlier.columns.arrays(), strict=True):
            column[: self._done] = known
        self._own_decoder: Decoder | None = None

    def run(self) -> Branch:
        self._progress.stage(f"Continuing with {self._name}", self._goal - self._done)
        while self._done < len(self._tokens) or (self._done < self._goal and not self._has_ended):
            self._measure_next()
            if self._wants_own():
                self._continue_own()
            self._progress.report(Partial(self._so_far()))
        while self._wants_own():
            self._continue_own()
            self._progress.report(Partial(self._so_far()))
        return self._so_far()

    @property
    def _has_ended(self) -> bool:
        return bool(self._tokens) and self._tokens[-1] in self._reference.source.stop_tokens

    def _room_after_prompt(self) -> int:
        sources = self._reference.source, self._candidate.source
        limit = min(source.context_limit or MAX_PROMPT_CHARACTERS for source in sources)
        if not self._prompt:
            raise AnchorscopeError("The prompt gives no tokens.", "Type something for the models to continue.")
        if len(self._prompt) > limit:
            raise AnchorscopeError(
                f"The prompt has {len(self._prompt):,} tokens, and the model was built for {limit:,}.", "Shorten it."
            )
        return limit - len(self._prompt) + 1

    def _measure_next(self) -> None:
        start = self._done
        stop = max(start + 1, min(start + _KNOWN_AT_ONCE, len(self._tokens)))
        context = self._prompt + self._tokens[: stop - 1]
        expected, found = (
            self._run(partial(side.decoder.logits, context, stop - start))
            for side in (self._reference, self._candidate)
        )
        if stop > len(self._tokens):
            self._tokens.append(int(expected[0, : self._metrics.width].argmax()))
        targets = np.array(self._tokens[start:stop])
        self._metrics.add(slice(start, stop), as_rows(expected), as_rows(found), targets, self._kernel)
        self._done = stop
        picks = self._metrics.columns.argmax
        for step in range(max(start, self._branch.given_count), stop):
            if self._parts_at is None and picks[step, CANDIDATE] != picks[step, REFERENCE]:
                self._parts_at, self._own = step, [int(picks[step, CANDIDATE])]
        self._progress.advance(stop - start)

    def _wants_own(self) -> bool:
        if self._parts_at is None or self._own[-1] in self._candidate.source.stop_tokens:
            return False
        return len(self._own) < min(max(self._goal - self._parts_at, _FEWEST_OWN_TOKENS), self._room - self._parts_at)

    def _continue_own(self) -> None:
        self._own_decoder = self._own_decoder or with_room(self._candidate.decoder.fork, self._progress)
        context = self._prompt + self._tokens[: self._parts_at] + self._own
        self._own.append(int(self._run(partial(self._own_decoder.logits, context))[0, : self._metrics.width].argmax()))

    def _run(self, work: Callable[[], "torch.Tensor"]) -> "torch.Tensor":
        self._progress.check()
        return with_room(work, self._progress)

    def _so_far(self) -> Branch:
        reading = Reading(self._metrics.columns[np.arange(self._done)], self._parts_at, tuple(self._own))
        mentioned = reading.columns.mentioned_tokens().union(self._prompt, self._tokens, self._own)
        self._pieces |= self._vocabulary.pieces(mentioned - self._pieces.keys())
        return replace(
            self._branch,
            prompt=tuple(self._prompt),
            tokens=tuple(self._tokens),
            has_ended=self._has_ended or len(self._tokens) >= self._room,
            text=TokenText(dict(self._pieces)),
            readings=self._branch.readings | {self._name: reading},
        )
