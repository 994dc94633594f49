"""Among several candidates, the one to take is the closest to the reference that fits under a size limit."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.compare.analysis.candidate import Candidate, can_be_ranked
from engine.compare.analysis.statistics import Pair, row_shift

# A difference that has just become measurable is missed half the time. With twice the rows, it is found 4 times in 5.
_ROWS_FOR_POWER = 2


@dataclass(frozen=True)
class Contender:
    """A contender is a candidate that has both a size and a mean KL."""

    name: str
    size_bytes: int
    mean_kl: float
    flaw: str  # why it is never recommended, if it is not


@dataclass(frozen=True, eq=False)
class Choice:
    contenders: dict[str, Contender]  # by name, smallest first
    pairs: Sequence[Pair]

    @classmethod
    def among(
        cls, candidates: Sequence[Candidate], pairs: Sequence[Pair], failing: Collection[str], *, is_finished: bool
    ) -> "Choice":
        """`failing` names those that failed a gate."""
        found = [
            Contender(one.name, one.size_bytes, mean, _flaw(one, failing) or ("" if is_finished else "is unfinished"))
            for one in candidates
            if one.size_bytes and (mean := one.aggregate.mean_kl_reference_to_native) is not None
        ]
        return cls({one.name: one for one in sorted(found, key=lambda one: (one.size_bytes, one.mean_kl))}, pairs)

    @property
    def is_open(self) -> bool:
        """Tell whether there are sizes to choose between."""
        return len(self.contenders) > 1

    @property
    def frontier(self) -> list[Contender]:
        """List the sound ones that are closer than every smaller sound one, smallest first."""
        frontier: list[Contender] = []
        for one in self.contenders.values():
            if not one.flaw and (not frontier or one.mean_kl < frontier[-1].mean_kl):
                frontier.append(one)
        return frontier

    def under(self, limit: float) -> Contender | None:
        return next((one for one in reversed(self.frontier) if one.size_bytes <= limit), None)

    def dominating(self, name: str) -> Contender | None:
        """Find a sound candidate that is no larger than this one, and no farther."""
        own = self.contenders.get(name)
        other = own and self.under(own.size_bytes)
        return other if own and other and other is not own and other.mean_kl <= own.mean_kl else None

    def ties(self, name: str) -> list[tuple[str, Pair]]:
        """List those from which a candidate cannot be told apart, the likest first."""
        own = [pair for pair in self.pairs if name in (pair.a, pair.b) and pair.mean_kl_difference is not None]
        tied = [pair for pair in own if not (pair.is_measurable or pair.is_of_bounds)]
        tied.sort(key=lambda pair: abs(pair.mean_kl_difference or 0))
        return [(pair.b if pair.a == name else pair.a, pair) for pair in tied]

    def limit(self, given: int | None) -> int:
        """By default it is a round size just above the frontier's knee, past which a megabyte gains less."""
        if given:
            return given
        if not (frontier := self.frontier):
            return max((one.size_bytes for one in self.contenders.values()), default=0)
        sizes, means = np.array([(one.size_bytes, one.mean_kl) for one in frontier]).T
        below_chord = np.interp(sizes, sizes[[0, -1]], means[[0, -1]]) - means
        knee = int(below_chord.argmax()) if below_chord.max() > 0 else len(frontier) - 1
        size, next_size = frontier[knee].size_bytes, [*sizes, math.inf][knee + 1]
        steps = [10**power for power in range(max(len(str(size)) - 2, 0), -1, -1)]
        return int(next(limit for step in steps if (limit := -(-size // step) * step) < next_size))

    def to_json(self, given_limit: int | None) -> dict[str, Any] | None:
        if not self.is_open:
            return None
        taken = self.under(limit := self.limit(given_limit))
        return {
            "size_limit_bytes": limit,
            "take": taken and taken.name,
            "frontier": [one.name for one in self.frontier],
        }


def rows_to_settle(pair: Pair, row_count: int) -> int | None:
    """Estimate how many more rows like these would show a difference, if it is as large as it seems.

    An interval narrows with the square root of the rows. The estimate has one digit, as the difference is uncertain.
    """
    if not (difference := pair.mean_kl_difference) or pair.interval is None:
        return None
    margin = abs(difference - pair.interval[difference < 0])
    more = max(row_count * (_ROWS_FOR_POWER * min(margin / abs(difference), 1e9) ** 2 - 1), 1)
    return int(round(more, -math.floor(math.log10(more))))


def _flaw(candidate: Candidate, failing: Collection[str]) -> str:
    if candidate.mismatches:
        return "has a mismatch"
    if not can_be_ranked(candidate):
        return "has only a lower bound" if candidate.accuracy == "lower_bound" else "has non-finite rows"
    if row_shift(candidate.columns):
        return "has shifted rows"
    return "failed the gate" if candidate.name in failing else ""
