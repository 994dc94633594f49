"""All that a running comparison has found so far. It is saved in stretches, which are also what ranks exchange."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Candidate, ModelName
from engine.compare.analysis.padding import without_padding
from engine.compare.analysis.token_text import TokenText
from engine.compare.analysis.trajectories import Continuation, Trajectory
from engine.compare.conventions.mismatch import Findings
from engine.compare.conventions.start_token import StartToken
from engine.compare.drift.profile import Profile
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.columns import Columns
from engine.compare.kernels.metrics import Measured, RowMetrics
from engine.compare.result import Comparison, NoiseFloor
from engine.core.checkpoint import Checkpoint, Pieces
from engine.core.results import Provenance

OUTLINE = "outline"

_STRETCH = "stretch-"
_ROWS_SCANNED = 4096  # at a time, for the tokens that they mention


@dataclass(frozen=True, eq=False)
class Outline:
    """What is known before the first row. Sides are numbered: the reference, the candidates, then any noise floor."""

    title: str
    provenance: Provenance
    names: tuple[str, ...]
    models: tuple[ModelName | None, ...]
    layout: Layout
    prompts: list[list[int]]
    has_noise_floor: bool
    findings: dict[int, Findings] = field(default_factory=dict)  # by side
    start_token: StartToken | None = None


@dataclass(frozen=True)
class Facts:
    """What is known of a side once it is loaded."""

    description: str = ""
    size_bytes: int | None = None


@dataclass(eq=False)
class Notes:
    """Everything but the rows, by side."""

    facts: dict[int, Facts] = field(default_factory=dict)
    continuations: dict[str, Continuation] = field(default_factory=dict)  # by "side prompt"
    layers: dict[int, Profile] = field(default_factory=dict)
    pieces: dict[int, bytes] = field(default_factory=dict)  # by token

    def take(self, other: "Notes") -> None:
        for name, entries in vars(other).items():
            getattr(self, name).update(entries)

    def without(self, other: "Notes") -> "Notes":
        return Notes(
            **{
                name: {key: entry for key, entry in entries.items() if key not in getattr(other, name)}
                for name, entries in vars(self).items()
            }
        )


@dataclass(frozen=True, eq=False)
class RowRange:
    rows: dict[int, Measured]  # by side
    notes: Notes
    warnings: tuple[str, ...]


class ComparisonState:
    def __init__(self, outline: Outline, meters: Sequence[RowMetrics], warnings: list[str]) -> None:
        self.outline, self.warnings = outline, warnings
        self.meters = dict(enumerate(meters, 1))
        self.notes, self._saved_notes = Notes(), Notes()
        self._saved_rows = self.measured()

    def measured(self) -> dict[int, np.ndarray]:
        return {side: meter.measured.copy() for side, meter in self.meters.items()}

    def beyond(self, rows: dict[int, np.ndarray], notes: Notes) -> RowRange:
        """What it holds besides those rows and notes."""
        fresh = {side: np.flatnonzero(meter.measured & ~rows[side]) for side, meter in self.meters.items()}
        measured = {side: self.meters[side].extract(found) for side, found in fresh.items() if len(found)}
        return RowRange(measured, self.notes.without(notes), tuple(self.warnings))

    def absorb(self, stretch: RowRange) -> None:
        for side, measured in stretch.rows.items():
            self.meters[side].absorb(measured)
        self.notes.take(stretch.notes)
        self.warnings += [warning for warning in stretch.warnings if warning not in self.warnings]

    def restore(self, pieces: Pieces) -> None:
        for name in pieces.names(_STRETCH):
            if stretch := pieces.load(name, RowRange):
                self.absorb(stretch)
        self._saved_rows = self.measured()
        self._saved_notes.take(self.notes)

    def unsaved(self) -> RowRange | None:
        stretch = self.beyond(self._saved_rows, self._saved_notes)
        return stretch if stretch.rows or stretch.notes.continuations or stretch.notes.layers else None

    def save(self, stretch: RowRange, checkpoint: Checkpoint) -> None:
        if not self._saved_notes.facts:
            checkpoint.save(OUTLINE, self.outline)
        checkpoint.save(_STRETCH + uuid.uuid4().hex, stretch)
        for side, measured in stretch.rows.items():
            self._saved_rows[side][measured.rows] = True
        self.notes.take(stretch.notes)
        self._saved_notes.take(stretch.notes)

    def mentioned(self) -> set[int]:
        """Every token id that the result may have to show."""
        tokens = tokens_in([self.outline.layout.tokens])
        for meter in self.meters.values():
            tokens |= tokens_in([meter.columns.top_tokens, meter.columns.max_abs_token])
        return tokens.union(*self.outline.prompts, *(entry.tokens for entry in self.notes.continuations.values()))

    @property
    def has_rows(self) -> bool:
        return bool(self._begun()) and bool(np.all([meter.measured for meter in self._begun().values()], axis=0).any())

    def result(self, provenance: Provenance) -> Comparison:
        """Of the candidates that have any rows, and the rows that all of those have."""
        outline, facts, begun = self.outline, self.notes.facts, self._begun()
        done = np.all([meter.measured for meter in begun.values()], axis=0)
        rows = slice(None) if done.all() else np.flatnonzero(done)
        layout = outline.layout if done.all() else outline.layout.only(np.flatnonzero(done))
        reference, last = facts.get(0, Facts()), max(self.meters)
        has_floor = outline.has_noise_floor and self.meters[last].measured[rows].all()
        floor = NoiseFloor(facts[last].description, self._columns(last, rows, layout).kl) if has_floor else None
        return Comparison(
            title=outline.title,
            provenance=provenance,
            warnings=tuple(self.warnings),
            reference_name=outline.names[0],
            reference_description=reference.description,
            layout=layout,
            candidates=tuple(self._candidate(side, rows, layout) for side in begun),
            token_text=TokenText(dict(sorted(self.notes.pieces.items()))),
            noise_floor=floor,
            reference_model=outline.models[0],
            reference_size_bytes=reference.size_bytes,
            start_token=outline.start_token,
        )

    def _begun(self) -> dict[int, RowMetrics]:
        sides = range(1, len(self.meters) + 1 - self.outline.has_noise_floor)
        return {side: self.meters[side] for side in sides if self.meters[side].measured.any()}

    def _columns(self, side: int, rows: slice | np.ndarray, layout: Layout) -> Columns:
        ran_a_model = bool(self.outline.models[0] or self.outline.models[side])
        return without_padding(
            self.meters[side].columns[rows], layout, self.outline.provenance, ran_a_model=ran_a_model
        )

    def _candidate(self, side: int, rows: slice | np.ndarray, layout: Layout) -> Candidate:
        meter, facts = self.meters[side], self.notes.facts[side]
        columns = self._columns(side, rows, layout)
        findings = self.outline.findings.get(side, Findings())
        return Candidate(
            name=self.outline.names[side],
            description=facts.description,
            columns=columns,
            aggregate=statistics.aggregate(columns, layout),
            trajectories=self._trajectories(side),
            accuracy=meter.accuracy,
            covered_mass=None if meter.covered_mass is None else meter.covered_mass[rows],
            size_bytes=facts.size_bytes,
            model=self.outline.models[side],
            layers=self.notes.layers.get(side),
            largest_left_out=meter.largest_left_out,
            mismatches=findings.mismatches,
            checked=findings.checked,
        )

    def _trajectories(self, side: int) -> tuple[Trajectory, ...]:
        known = self.notes.continuations
        return tuple(
            Trajectory.between(f"prompt-{index}", prompt, known[f"0 {index}"], known[f"{side} {index}"])
            for index, prompt in enumerate(self.outline.prompts)
            if f"0 {index}" in known and f"{side} {index}" in known
        )


def tokens_in(arrays: Iterable[np.ndarray]) -> set[int]:
    found: set[int] = set()
    for array in arrays:
        for start in range(0, len(array), _ROWS_SCANNED):
            found.update(np.unique(array[start : start + _ROWS_SCANNED]).tolist())
    return found - {-1}
