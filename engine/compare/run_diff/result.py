"""The difference between two runs is plain data."""

from dataclasses import dataclass
from typing import Any, ClassVar

from engine.compare.analysis.statistics import Pair
from engine.core.results import Result


@dataclass(frozen=True)
class MovedRow:
    row: int
    text: str  # what leads up to it
    kl: tuple[float | None, float | None]  # in each run; None if it is not finite
    tokens: tuple[str, str]  # the candidate's top token in each run


@dataclass(frozen=True)
class Change:
    """It holds the mean KL of some rows in each run, and their paired difference."""

    name: str  # of the set; empty for all of the rows
    mean_kl: tuple[float | None, float | None]
    pair: Pair


@dataclass(frozen=True)
class Movement:
    """It says how one candidate of the second run differs from one of the first."""

    label: str
    whole: Change
    sets: tuple[Change, ...]
    rows: tuple[MovedRow, ...]  # those that moved most

    @property
    def pair(self) -> Pair:
        return self.whole.pair


@dataclass(frozen=True, eq=False)
class RunDiff(Result):
    kind: ClassVar[str] = "run_diff"

    names: tuple[str, str]
    row_count: int
    movements: tuple[Movement, ...]

    def to_json(self) -> dict[str, Any]:
        moved = [
            {
                "a": one.pair.a,
                "b": one.pair.b,
                "mean_kl": one.whole.mean_kl,
                "sets": one.sets,
                "rows": one.rows,
            }
            for one in self.movements
        ]
        pairs = [one.pair for one in self.movements]
        return {"runs": self.names, "row_count": self.row_count, "pairs": pairs, "moved": moved} | super().to_json()
