"""The sides are loaded and measured all at once where they fit in memory, and otherwise one after another."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numba
import numpy as np

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS
from engine.compare.cache.reference import CachedReference
from engine.compare.inputs.layout import Batch
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.columns import tokens_in
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import RowSource
from engine.compare.result import Execution
from engine.compare.running.loop import announce_saved_rows, compare_sources
from engine.compare.running.ranks import ProcessGroup
from engine.compare.running.replay import Replay, StoredLogits
from engine.compare.running.state import ComparisonState, SideResults, SourceInfo
from engine.compare.sources.base import LogitSource, SourceContext
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint, saving_afterwards
from engine.core.errors import AnchorscopeError
from engine.core.progress import Notice, Partial, Progress
from engine.models.placement import fits

_MOST_REPORTS = 200  # for one candidate


@dataclass(frozen=True, eq=False)
class PartialRows:
    """It holds one candidate's KL for the rows just compared, which the window plots during the run."""

    name: str
    row_count: int  # of the whole comparison
    rows: np.ndarray
    kl: np.ndarray


class PartialReporter:
    """It reports each measured row once, starting with those that a resumed run already has."""

    def __init__(self, name: str, metrics: RowMetrics, progress: Progress) -> None:
        self._name, self._metrics, self._progress = name, metrics, progress
        self._is_seen = metrics.measured.copy()
        self._waiting: list[int] = np.flatnonzero(metrics.measured).tolist()

    def add(self, rows: slice) -> None:
        self._waiting += (rows.start + np.flatnonzero(~self._is_seen[rows])).tolist()
        self._is_seen[rows] = True
        if len(self._waiting) * _MOST_REPORTS >= (row_count := len(self._is_seen)):
            fresh, self._waiting = np.array(self._waiting), []
            self._progress.report(Partial(PartialRows(self._name, row_count, fresh, self._metrics.columns.kl[fresh])))


class ComparisonRunner:
    """It measures what a state still lacks. `layer_rows` is how many rows to measure the layers on, if any."""

    def __init__(
        self,
        sources: Sequence[LogitSource],
        vocabulary: Vocabulary | None,
        state: ComparisonState,
        checkpoint: Checkpoint,
        group: ProcessGroup,
        layer_rows: int | None,
    ) -> None:
        self._sources, self._vocabulary, self._state = sources, vocabulary, state
        self._checkpoint, self._group, self._layer_rows = checkpoint, group, layer_rows
        self._context: SourceContext = sources[0].context
        self._layout = state.plan.layout

    def run(self) -> Execution:
        state, group = self._state, self._group
        state.restore(self._checkpoint)
        # Ranks on different machines may each have saved rows that the others cannot see.
        held = group.gather(state.measured())
        done = {side: np.any([rows[side] for rows in held], axis=0) for side in state.metrics}
        announce_saved_rows(min(int(rows.sum()) for rows in done.values()), self._layout, self._context.progress)
        passes = self._layout.passes(group.gather(max(source.batch_tokens for source in self._sources))[0])
        self._own_rows = group.share(passes[self._layout.sequence], ~np.all(list(done.values()), axis=0))
        self._cached = cached = CachedReference.of(
            self._sources[0], self._layout, self._own_rows, self._checkpoint.vouch
        )
        with saving_afterwards(self._save), ExitStack() as cleanup:  # another rank, or writing the run, can fail too
            if cached:
                cleanup.callback(cached.close)
            self._measure_all()
        batch_size = max([1, *(source.batch_size for source in self._sources if isinstance(source, ModelSource))])
        batch_sizes, reused = group.gather(batch_size), group.gather(int(cached.reused.sum()) if cached else 0)
        if group.size > 1:
            nothing = {side: np.zeros_like(rows) for side, rows in done.items()}
            sent = {side: np.any([rows[side] for rows in (nothing, *held[: group.rank])], axis=0) for side in done}
            for row_range in group.gather(state.difference(sent, SideResults())):
                state.merge(row_range)
        if self._vocabulary:
            state.notes.pieces |= self._vocabulary.pieces(sorted(state.mentioned_tokens() - state.notes.pieces.keys()))
        return Execution(max(batch_sizes), sum(reused), self._thread_count())

    def _thread_count(self) -> int:
        if any(source.plan for source in self._sources):
            import torch

            return torch.get_num_threads()
        return self._context.compute.threads or int(numba.config.NUMBA_DEFAULT_NUM_THREADS)

    def _measure_all(self) -> None:
        sides = [side for side in self._state.metrics if self._has_work(side)]
        if not sides and not self._prompts_of(0):
            return
        batch_rows = min(self._sources[side].batch_rows for side in (0, *sides))
        is_cached = bool(sides and self._cached and self._cached.holds_all(batch_rows))
        if is_cached:
            self._context.progress.report(Notice(f"The rows of {self._sources[0].name} come from the cache."))
        # A noise floor in another batch shape runs the reference's own weights.
        uses_reference = any(self._wants_layers(side) or self._is_noise(side) for side in sides)
        running = sides if is_cached and not (self._prompts_of(0) or uses_reference) else [0, *sides]
        self._describe(0)
        if not self._fit_together(running):
            self._context.progress.report(Notice("The models do not fit in memory together, so they will run in turn."))
            pending = [side for side in sides if self._lacking([side]).any() or self._prompts_of(side)]
            self._measure_in_turn(pending, is_cached, 0 in running)
            self._measure_layers_in_turn([side for side in sides if self._wants_layers(side)])
            return
        for side in running:
            self._load(side)
        self._compare(self._cached or self._sources[0], sides)
        for side in running:
            self._continue_prompts(side)
        for side in filter(self._wants_layers, sides):
            self._measure_layers(side)

    def _fit_together(self, sides: list[int]) -> bool:
        """Models of our own and of other processes are added up, since they may well be in the same memory."""
        sources = [self._sources[side] for side in sides]
        if sum(map(_is_heavy, sources)) < 2:
            return True
        waiting = [source for source in sources if not source.is_loaded]
        weights, elsewhere = sum(one.weight_bytes() for one in waiting), [one.process_memory() for one in waiting]
        if weights and self._cached and 0 not in sides:
            weights += self._cached.head_bytes
        needed = weights + sum(taken for taken, _ in elsewhere)
        return all(needed <= free for _, free in elsewhere) and (not weights or fits(weights, self._context.device))

    def _measure_in_turn(self, sides: list[int], is_cached: bool, loads_reference: bool) -> None:
        if not sides and not self._prompts_of(0):
            return
        source = self._load(0) if loads_reference else self._sources[0]
        reference: RowSource = self._cached or source
        if sides and not is_cached and isinstance(source, ModelSource):
            keep = self._cached.keep if self._cached else None
            reference = Replay(source, self._layout, self._checkpoint, self._lacking(sides), keep=keep)
        elif sides and not is_cached and _is_heavy(source):
            reference = StoredLogits(source, reference, self._layout, self._checkpoint, self._lacking(sides))
        self._continue_prompts(0)
        # These take no memory of their own. A noise floor is one, and needs the reference's weights.
        light = [side for side in sides if not _is_heavy(self._sources[side])]
        for side in light:
            self._load(side)
            self._continue_prompts(side)
        self._compare(reference, light)
        for side in (*light, 0) if loads_reference else light:
            self._sources[side].unload()
        for side in (side for side in sides if side not in light):
            self._load(side)
            self._compare(reference, [side])
            self._continue_prompts(side)
            self._sources[side].unload()
        if isinstance(reference, Replay):
            reference.unload()

    def _measure_layers_in_turn(self, sides: list[int]) -> None:
        """The reference does most of this work, so it is loaded first. A candidate is offloaded as far as need be."""
        if sides:
            self._load(0)
        for side in sides:
            self._load(side)
            self._measure_layers(side)
            self._sources[side].unload()

    def _has_work(self, side: int) -> bool:
        return bool(self._lacking([side]).any() or self._prompts_of(side) or self._wants_layers(side))

    def _lacking(self, sides: Sequence[int]) -> np.ndarray:
        lacking: np.ndarray = self._own_rows & ~np.all([self._state.metrics[side].measured for side in sides], axis=0)
        return lacking

    def _is_noise(self, side: int) -> bool:
        return self._state.plan.has_noise_floor and side == len(self._sources) - 1

    def _prompts_of(self, side: int) -> list[int]:
        prompt_count = 0 if self._is_noise(side) else len(self._state.plan.prompts)
        own = range(self._group.rank, prompt_count, self._group.size)
        return [index for index in own if f"{side} {index}" not in self._state.notes.continuations]

    def _wants_layers(self, side: int) -> bool:
        is_own = (side - 1) % self._group.size == self._group.rank and not self._is_noise(side)
        are_models = all(isinstance(self._sources[index], ModelSource) for index in (0, side))
        return bool(self._layer_rows) and is_own and are_models and side not in self._state.notes.layers

    def _load(self, side: int) -> LogitSource:
        source = self._sources[side]
        source.load()
        self._describe(side)
        return source

    def _describe(self, side: int) -> None:
        source = self._sources[side]
        self._state.notes.facts[side] = SourceInfo(source.description, source.size_bytes, source.storage)

    def _compare(self, reference: RowSource, sides: Sequence[int]) -> None:
        if not sides:
            return
        candidates, context = [(self._sources[side], self._state.metrics[side]) for side in sides], self._context
        reporter = PartialReporter(candidates[0][0].name, candidates[0][1], context.progress)

        def after_batch(batch: Batch) -> None:
            reporter.add(batch.rows)
            self._save_if_due()

        threads = context.compute.threads
        compare_sources(
            reference,
            candidates,
            self._layout,
            context.progress,
            threads,
            among=self._own_rows,
            after_batch=after_batch,
        )

    def _continue_prompts(self, side: int) -> None:
        source, pending = self._sources[side], self._prompts_of(side)
        if pending:
            self._context.progress.stage(f"Continuing the prompts with {source.name}", len(pending) * TRAJECTORY_TOKENS)
        for index in pending:
            continuation = source.continue_greedily(self._state.plan.prompts[index], TRAJECTORY_TOKENS)
            self._state.notes.continuations[f"{side} {index}"] = continuation
            self._save_if_due()

    def _measure_layers(self, side: int) -> None:
        from engine.compare.running.isolation import LayerIsolation

        reference, candidate = self._sources[0], self._sources[side]
        assert isinstance(reference, ModelSource) and isinstance(candidate, ModelSource)
        self._save()  # the isolation is long, and saves only its own work
        try:
            isolation = LayerIsolation(reference, candidate, self._layout.first_rows(self._layer_rows))
        except AnchorscopeError as error:  # the comparison itself is still worth having
            self._context.warn(f"The layers of {candidate.name} were not measured. {error.cause}")
        else:
            self._state.notes.layers[side] = isolation.run(self._checkpoint, side)
        self._save_if_due()

    def _save_if_due(self) -> None:
        if self._checkpoint.is_due:
            self._save()

    def _save(self) -> None:
        if (row_range := self._state.unsaved()) is None:
            return
        # With these, an unfinished run can be read. A server would have to be asked, and may be what has just died.
        if self._vocabulary and not self._vocabulary.is_remote:
            known = self._state.notes.pieces
            arrays = [measured.columns.top_tokens for measured in row_range.rows.values()]
            tokens = tokens_in(arrays if known else [self._layout.tokens, *arrays]) - known.keys()
            row_range.notes.pieces |= self._vocabulary.pieces(sorted(tokens))
        self._state.save(row_range, self._checkpoint)


def _is_heavy(source: LogitSource) -> bool:
    return bool(source.weight_bytes() or source.process_memory()[0])
