"""Several candidates in order of their distance from the reference, and whether that order can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.statistics import Pair
from engine.core.wording import with_interval


@dataclass(frozen=True)
class Standing:
    index: int  # among the comparison's candidates
    place: int | None  # shared where no difference was measured; None for one that cannot be ranked
    against_previous: str


def rank(candidates: Sequence[Candidate], pairs: Sequence[Pair]) -> list[Standing]:
    """A candidate takes a new place only if it is measurably farther than the first of the place before."""
    pair_of = {frozenset((pair.a, pair.b)): pair for pair in pairs}
    obstacles = {index: _obstacle(candidate) for index, candidate in enumerate(candidates)}
    order = sorted(
        (index for index, obstacle in obstacles.items() if not obstacle),
        key=lambda index: candidates[index].aggregate.mean_kl_reference_to_native or 0,
    )
    standings = [Standing(index, 1, "") for index in order[:1]]
    for position, (previous, index) in enumerate(pairwise(order), 2):
        place = standings[-1].place
        leader = next(standing.index for standing in standings if standing.place == place)
        apart = pair_of[frozenset((candidates[leader].name, candidates[index].name))]
        other = leader if apart.is_measurable else previous
        pair = pair_of[frozenset((candidates[other].name, candidates[index].name))]
        standings.append(
            Standing(index, position if apart.is_measurable else place, _gap(pair, candidates[other].name))
        )
    return standings + [Standing(index, None, obstacle) for index, obstacle in obstacles.items() if obstacle]


def _obstacle(candidate: Candidate) -> str:
    if not candidate.aggregate.row_count:
        return "not ranked: it has only padding"
    if candidate.aggregate.nonfinite_row_count:
        return "not ranked: it has non-finite rows"
    return "not ranked: a lower bound is not a value" if candidate.accuracy == "lower_bound" else ""


def _gap(pair: Pair, other: str) -> str:
    if pair.interval is None:
        return f"too few sequences to tell it from {other}"
    if not pair.is_measurable:
        return f"no measurable difference from {other}"
    return f"farther than {other} by {with_interval(*pair.gap)}"
