"""The state is all that a comparison has found so far. It is saved, and exchanged by ranks, as ranges of rows."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Candidate, MismatchReport, ModelName, Storage
from engine.compare.analysis.layers import LayerProfile
from engine.compare.analysis.statistics import without_padding
from engine.compare.analysis.trajectories import Continuation, Trajectory
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import StartToken, TokenText
from engine.compare.kernels.columns import Columns, tokens_in
from engine.compare.kernels.metrics import MeasuredRows, RowMetrics
from engine.compare.result import Comparison, NoiseFloor
from engine.core.checkpoint import Checkpoint, Pieces
from engine.core.results import Provenance

# These are the names of saved pieces, so they must not change.
PLAN_PIECE = "outline"
_ROW_RANGE_PIECE = "stretch-"


@dataclass(frozen=True, eq=False)
class ComparisonPlan:
    """It holds what is known before the first row. Side 0 is the reference; the candidates and noise floor follow."""

    title: str
    provenance: Provenance
    names: tuple[str, ...]
    models: tuple[ModelName | None, ...]
    layout: Layout
    prompts: list[list[int]]
    has_noise_floor: bool
    findings: dict[int, MismatchReport]  # by side
    start_token: StartToken | None


@dataclass(frozen=True)
class SourceInfo:
    """It holds what is known of a side once that is loaded."""

    description: str = ""
    size_bytes: int | None = None
    storage: Storage | None = None


@dataclass(eq=False)
class SideResults:
    """It holds all that has been found besides the rows."""

    facts: dict[int, SourceInfo] = field(default_factory=dict)
    continuations: dict[str, Continuation] = field(default_factory=dict)  # by "side prompt"
    layers: dict[int, LayerProfile] = field(default_factory=dict)
    pieces: dict[int, bytes] = field(default_factory=dict)  # by token

    def update(self, other: "SideResults") -> None:
        for name, entries in vars(other).items():
            getattr(self, name).update(entries)

    def without(self, other: "SideResults") -> "SideResults":
        rest = SideResults()
        for name, entries in vars(self).items():
            getattr(rest, name).update({key: entries[key] for key in entries if key not in getattr(other, name)})
        return rest


@dataclass(frozen=True, eq=False)
class RowRange:
    """It holds the rows and results that are new since the last save, or that the lower ranks lack."""

    rows: dict[int, MeasuredRows]  # by side
    notes: SideResults
    warnings: tuple[str, ...]


class ComparisonState:
    def __init__(self, plan: ComparisonPlan, metrics: Sequence[RowMetrics], warnings: list[str]) -> None:
        self.plan, self.warnings = plan, warnings
        self.metrics = dict(enumerate(metrics, 1))
        self.notes, self._saved_notes = SideResults(), SideResults()
        self._saved_rows = self.measured()

    def measured(self) -> dict[int, np.ndarray]:
        return {side: metrics.measured.copy() for side, metrics in self.metrics.items()}

    def difference(self, rows: dict[int, np.ndarray], notes: SideResults) -> RowRange:
        """Give what the state holds besides those rows and results."""
        fresh = {side: np.flatnonzero(metrics.measured & ~rows[side]) for side, metrics in self.metrics.items()}
        measured = {side: self.metrics[side].extract(found) for side, found in fresh.items() if len(found)}
        return RowRange(measured, self.notes.without(notes), tuple(self.warnings))

    def merge(self, row_range: RowRange) -> None:
        for side, measured in row_range.rows.items():
            self.metrics[side].merge(measured)
        self.notes.update(row_range.notes)
        self.warnings += [warning for warning in row_range.warnings if warning not in self.warnings]

    def restore(self, pieces: Pieces) -> None:
        for name in pieces.names(_ROW_RANGE_PIECE):
            if row_range := pieces.load(name, RowRange):
                self.merge(row_range)
        self._saved_rows = self.measured()
        self._saved_notes.update(self.notes)

    def unsaved(self) -> RowRange | None:
        row_range = self.difference(self._saved_rows, self._saved_notes)
        return row_range if row_range.rows or row_range.notes.continuations or row_range.notes.layers else None

    def save(self, row_range: RowRange, checkpoint: Checkpoint) -> None:
        if not self._saved_notes.facts:
            checkpoint.save(PLAN_PIECE, self.plan)
        checkpoint.save(_ROW_RANGE_PIECE + uuid.uuid4().hex, row_range)
        for side, measured in row_range.rows.items():
            self._saved_rows[side][measured.rows] = True
        self.notes.update(row_range.notes)
        self._saved_notes.update(row_range.notes)

    def mentioned_tokens(self) -> set[int]:
        """Give every token id that the result may have to show."""
        tokens = tokens_in([self.plan.layout.tokens])
        for metrics in self.metrics.values():
            tokens |= metrics.columns.mentioned_tokens()
        return tokens.union(*self.plan.prompts, *(entry.tokens for entry in self.notes.continuations.values()))

    @property
    def has_rows(self) -> bool:
        return bool(self._started()) and bool(
            np.all([metrics.measured for metrics in self._started().values()], axis=0).any()
        )

    def result(self, provenance: Provenance) -> Comparison:
        """Make the result from the candidates that have any rows, and the rows that all of those have."""
        plan, facts, started = self.plan, self.notes.facts, self._started()
        done = np.all([metrics.measured for metrics in started.values()], axis=0)
        rows = slice(None) if done.all() else np.flatnonzero(done)
        layout = plan.layout if done.all() else plan.layout.only(np.flatnonzero(done))
        reference, last = facts.get(0, SourceInfo()), max(self.metrics)
        has_floor = plan.has_noise_floor and self.metrics[last].measured[rows].all()
        floor = NoiseFloor(facts[last].description, self._columns(last, rows, layout).kl) if has_floor else None
        return Comparison(
            title=plan.title,
            provenance=provenance,
            warnings=tuple(self.warnings),
            reference_name=plan.names[0],
            reference_description=reference.description,
            layout=layout,
            candidates=tuple(self._candidate(side, rows, layout) for side in started),
            token_text=TokenText(dict(sorted(self.notes.pieces.items()))),
            noise_floor=floor,
            reference_model=plan.models[0],
            reference_size_bytes=reference.size_bytes,
            start_token=plan.start_token,
        )

    def _started(self) -> dict[int, RowMetrics]:
        sides = list(self.metrics)[:-1] if self.plan.has_noise_floor else self.metrics
        return {side: self.metrics[side] for side in sides if self.metrics[side].measured.any()}

    def _columns(self, side: int, rows: slice | np.ndarray, layout: Layout) -> Columns:
        ran_a_model = bool(self.plan.models[0] or self.plan.models[side])
        return without_padding(self.metrics[side].columns[rows], layout, self.plan.provenance, ran_a_model=ran_a_model)

    def _candidate(self, side: int, rows: slice | np.ndarray, layout: Layout) -> Candidate:
        metrics, facts = self.metrics[side], self.notes.facts[side]
        columns = self._columns(side, rows, layout)
        findings = self.plan.findings.get(side, MismatchReport())
        return Candidate(
            name=self.plan.names[side],
            description=facts.description,
            columns=columns,
            aggregate=statistics.aggregate(columns, layout),
            trajectories=self._trajectories(side),
            accuracy=metrics.accuracy,
            covered_mass=None if metrics.covered_mass is None else metrics.covered_mass[rows],
            size_bytes=facts.size_bytes,
            model=self.plan.models[side],
            layers=self.notes.layers.get(side),
            largest_left_out=metrics.largest_left_out,
            mismatches=findings.mismatches,
            checked=findings.checked,
            storage=facts.storage,
        )

    def _trajectories(self, side: int) -> tuple[Trajectory, ...]:
        known = self.notes.continuations
        return tuple(
            Trajectory.between(f"prompt-{index}", prompt, known[f"0 {index}"], known[f"{side} {index}"])
            for index, prompt in enumerate(self.plan.prompts)
            if f"0 {index}" in known and f"{side} {index}" in known
        )
