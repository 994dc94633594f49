"""Loading the sides and measuring them: all at once where they fit in memory, and otherwise one after another."""

from collections.abc import Sequence

import numpy as np

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS
from engine.compare.inputs.layout import Batch
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import Rows
from engine.compare.running.fresh_rows import RowFeed
from engine.compare.running.loop import announce_saved_rows, compare_sources
from engine.compare.running.ranks import ProcessGroup
from engine.compare.running.state import ComparisonState, Facts, Notes, tokens_in
from engine.compare.sources.base import LogitSource
from engine.compare.sources.context import SourceContext
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import Checkpoint, saving_afterwards
from engine.core.errors import AnchorscopeError
from engine.core.progress import Notice
from engine.models.placement import fits


class Measurer:
    """Completes a tally. `layer_rows` is how many rows to measure each candidate's layers on, if any."""

    def __init__(
        self,
        sources: Sequence[LogitSource],
        vocabulary: Vocabulary | None,
        tally: ComparisonState,
        checkpoint: Checkpoint,
        team: ProcessGroup,
        layer_rows: int | None,
    ) -> None:
        self._sources, self._vocabulary, self._tally = sources, vocabulary, tally
        self._checkpoint, self._team, self._layer_rows = checkpoint, team, layer_rows
        self._setting: SourceContext = sources[0].setting
        self._layout = tally.outline.layout

    def run(self) -> None:
        tally, team = self._tally, self._team
        tally.restore(self._checkpoint)
        # Ranks on different machines may each have saved rows that the others cannot see.
        held = team.gather(tally.measured())
        done = {side: np.any([rows[side] for rows in held], axis=0) for side in tally.meters}
        announce_saved_rows(min(int(rows.sum()) for rows in done.values()), self._layout, self._setting.progress)
        self._mine = team.share(self._layout.sequence, ~np.all(list(done.values()), axis=0))
        with saving_afterwards(self._save):  # what follows can fail too: another rank, or writing the run
            self._measure_all()
        if team.size > 1:
            nothing = {side: np.zeros_like(rows) for side, rows in done.items()}
            sent = {side: np.any([rows[side] for rows in (nothing, *held[: team.rank])], axis=0) for side in done}
            for stretch in team.gather(tally.beyond(sent, Notes())):
                tally.absorb(stretch)
        if self._vocabulary:
            tally.notes.pieces |= self._vocabulary.pieces(sorted(tally.mentioned() - tally.notes.pieces.keys()))

    def _measure_all(self) -> None:
        sides = [side for side in self._tally.meters if self._has_work(side)]
        if not sides and not self._prompts_of(0):
            return
        weights = [self._sources[side].weight_bytes() for side in (0, *sides)]
        if np.count_nonzero(weights) > 1 and not fits(sum(weights), self._setting.device, self._setting.compute):
            self._measure_in_turn(sides)
            return
        for side in (0, *sides):
            self._load(side)
        self._compare(self._sources[0], sides)
        for side in (0, *sides):
            self._continue_prompts(side)
        for side in filter(self._wants_layers, sides):
            self._measure_layers(side)

    def _measure_in_turn(self, sides: list[int]) -> None:
        from engine.compare.capture.replay import Replay

        self._setting.progress.report(Notice("The models do not fit in memory together, so they will run in turn."))
        if self._layer_rows:
            self._setting.warn("The layers were not measured, because that needs two models in memory at once.")
        source = self._load(0)
        reference: Rows = source
        if isinstance(source, ModelSource):
            reference = Replay(source, self._layout, self._checkpoint, self._lacking(sides))
        self._continue_prompts(0)
        # These take no memory of their own. A noise floor is one, and needs the reference's weights.
        light = [side for side in sides if not self._sources[side].weight_bytes()]
        for side in light:
            self._load(side)
            self._continue_prompts(side)
        self._compare(reference, light)
        for side in (*light, 0):
            self._sources[side].unload()
        for side in (side for side in sides if side not in light):
            self._load(side)
            self._compare(reference, [side])
            self._continue_prompts(side)
            self._sources[side].unload()

    def _has_work(self, side: int) -> bool:
        return bool(self._lacking([side]).any() or self._prompts_of(side) or self._wants_layers(side))

    def _lacking(self, sides: Sequence[int]) -> np.ndarray:
        lacking: np.ndarray = self._mine & ~np.all([self._tally.meters[side].measured for side in sides], axis=0)
        return lacking

    def _is_noise(self, side: int) -> bool:
        return self._tally.outline.has_noise_floor and side == len(self._sources) - 1

    def _prompts_of(self, side: int) -> list[int]:
        prompt_count = 0 if self._is_noise(side) else len(self._tally.outline.prompts)
        mine = range(self._team.rank, prompt_count, self._team.size)
        return [index for index in mine if f"{side} {index}" not in self._tally.notes.continuations]

    def _wants_layers(self, side: int) -> bool:
        is_mine = (side - 1) % self._team.size == self._team.rank and not self._is_noise(side)
        are_models = all(isinstance(self._sources[index], ModelSource) for index in (0, side))
        return bool(self._layer_rows) and is_mine and are_models and side not in self._tally.notes.layers

    def _load(self, side: int) -> LogitSource:
        source = self._sources[side]
        source.load()
        self._tally.notes.facts[side] = Facts(source.description, source.size_bytes)
        return source

    def _compare(self, reference: Rows, sides: Sequence[int]) -> None:
        if not sides:
            return
        candidates, setting = [(self._sources[side], self._tally.meters[side]) for side in sides], self._setting
        feed = RowFeed(candidates[0][0].name, candidates[0][1], setting.progress)

        def after_batch(batch: Batch) -> None:
            feed.add(batch.rows)
            self._save_if_due()

        threads = setting.compute.threads
        compare_sources(
            reference, candidates, self._layout, setting.progress, threads, among=self._mine, after_batch=after_batch
        )

    def _continue_prompts(self, side: int) -> None:
        source, pending = self._sources[side], self._prompts_of(side)
        if pending:
            self._setting.progress.stage(f"Continuing the prompts with {source.name}", len(pending) * TRAJECTORY_TOKENS)
        for index in pending:
            continuation = source.continue_greedily(self._tally.outline.prompts[index], TRAJECTORY_TOKENS)
            self._tally.notes.continuations[f"{side} {index}"] = continuation
            self._save_if_due()

    def _measure_layers(self, side: int) -> None:
        from engine.compare.drift.isolation import isolate_layers

        reference, candidate = self._sources[0], self._sources[side]
        assert isinstance(reference, ModelSource) and isinstance(candidate, ModelSource)
        try:
            self._tally.notes.layers[side] = isolate_layers(
                reference, candidate, self._layout.first_rows(self._layer_rows)
            )
        except AnchorscopeError as error:  # the comparison itself is still worth having
            self._setting.warn(f"The layers of {candidate.name} were not measured. {error.cause}")
        self._save_if_due()

    def _save_if_due(self) -> None:
        if self._checkpoint.is_due:
            self._save()

    def _save(self) -> None:
        if (stretch := self._tally.unsaved()) is None:
            return
        # With these, an unfinished run can be read. A server would have to be asked, and may be what has just died.
        if self._vocabulary and not self._vocabulary.is_remote:
            known = self._tally.notes.pieces
            arrays = [measured.columns.top_tokens for measured in stretch.rows.values()]
            tokens = tokens_in(arrays if known else [self._layout.tokens, *arrays]) - known.keys()
            stretch.notes.pieces |= self._vocabulary.pieces(sorted(tokens))
        self._tally.save(stretch, self._checkpoint)
