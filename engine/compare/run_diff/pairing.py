"""The candidates of two runs are paired, with their differences and the rows that moved most."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Candidate
from engine.compare.display import phrases
from engine.compare.inputs.layout import shared_length
from engine.compare.kernels.columns import CANDIDATE
from engine.compare.result import Comparison
from engine.compare.run_diff.result import Change, MovedRow, Movement, RunDiff
from engine.core.errors import AnchorscopeError
from engine.core.results import Provenance
from engine.core.wording import count, listed

_MOST_MOVED = 50
_CONTEXT_TOKENS = 12
_SAME_ROWS = "Compare both on the same input, with the same context and row limit."


def pair_runs(runs: tuple[Comparison, Comparison], names: tuple[str, str], made: Provenance) -> RunDiff:
    """Candidates are paired by name, or by the type of their files. If no two match, every pair is taken."""
    a, b = runs
    _require_same_rows(runs, names)
    every = list(product(a.candidates, b.candidates))
    matching = [(x, y) for x, y in every if x.name == y.name]
    left = [(x, y) for x, y in every if all(x is not one and y is not other for one, other in matching)]
    paired = matching + [(x, y) for x, y in left if a.labels[x.name].lower() == b.labels[y.name].lower()] or every
    movements = tuple(_movement(runs, names, x, y) for x, y in paired)
    return RunDiff(" vs ".join(names), made, tuple(_warnings(runs, names, paired)), names, len(a.layout), movements)


def _require_same_rows(runs: tuple[Comparison, Comparison], names: tuple[str, str]) -> None:
    a, b = (run.layout for run in runs)
    both = " and ".join(names)
    if not (a.has_tokens or b.has_tokens) and len(a) == len(b) and not _has_same_rows_without_tokens(runs):
        raise AnchorscopeError(
            f"{both} hold no tokens, and nothing else shows that their rows are of the same text.",
            "Make both with the token ids (--tokens), or against one reference.",
        )
    if a.has_rows_of(b):
        return
    same = shared_length(a.tokens.tolist(), b.tokens.tolist())
    if a.has_tokens != b.has_tokens:
        reason = f"only {names[b.has_tokens]} records its tokens"
    elif len(a) != len(b):
        reason = f"one has {count(len(a), 'row')} and the other {len(b):,}"
    elif same < min(len(a.tokens), len(b.tokens)):
        ours, theirs = (run.token_text.label(int(run.layout.tokens[same])) for run in runs)
        reason = f"token {same + 1:,} is {ours} in one and {theirs} in the other"
    else:
        reason = "their tokens are cut into other sequences"
    raise AnchorscopeError(f"{both} were measured on different tokens: {reason}.", _SAME_ROWS)


def _has_same_rows_without_tokens(runs: tuple[Comparison, Comparison]) -> bool:
    a, b = runs
    if a.layout.recorded_prefix_hashes:
        return a.layout.recorded_prefix_hashes == b.layout.recorded_prefix_hashes
    return not _reference_of(a).isdisjoint(_reference_of(b))


def _reference_of(run: Comparison) -> set[str]:
    """Give the hashes by which the run's reference is known."""
    hashes = {entry.sha256 or entry.name for entry in run.provenance.inputs if entry.role == "reference"}
    return hashes | ({run.reference_model.sha256} - {""} if run.reference_model else set())


def _warnings(
    runs: tuple[Comparison, Comparison], names: tuple[str, str], paired: list[tuple[Candidate, Candidate]]
) -> Iterator[str]:
    ours, theirs = map(_reference_of, runs)
    if ours and theirs and ours.isdisjoint(theirs):
        yield "The runs have different references, so a difference may be the reference's and not the candidate's."
    for side, (run, name) in enumerate(zip(runs, names, strict=True)):
        used = [pair[side] for pair in paired]
        if alone := [run.labels[one.name] for one in run.candidates if one not in used]:
            yield f"Only {name} has {listed(alone)}."
        for one in dict.fromkeys(used):
            if one.mismatches:
                yield f"In {name}, {one.mismatches[0].sentence(one.name)}"
            if broken := one.aggregate.nonfinite_row_count:
                yield f"In {name}, {one.name} has {count(broken, 'row')} with no finite KL, left out of the difference."


def _movement(runs: tuple[Comparison, Comparison], names: tuple[str, str], a: Candidate, b: Candidate) -> Movement:
    layout, sides = runs[0].layout, list(zip(runs, (a, b), strict=True))
    titles = [f"{one.name} in {name}" for one, name in zip((a, b), names, strict=True)]

    def change(name: str, rows: slice) -> Change:
        part, columns = layout.only(np.arange(rows.start, rows.stop)), (a.columns[rows], b.columns[rows])
        pair = statistics.pair(titles[0], columns[0].kl, titles[1], columns[1].kl, part)
        x, y = (statistics.aggregate(side, part).mean_kl_reference_to_native for side in columns)
        return Change(name, (x, y), replace(pair, is_of_bounds="lower_bound" in (a.accuracy, b.accuracy)))

    def moved(row: int) -> MovedRow:
        x, y = (float(one.columns.kl[row]) if np.isfinite(one.columns.kl[row]) else None for one in (a, b))
        ours, theirs = (phrases.choice(run, one, row, CANDIDATE) for run, one in sides)
        return MovedRow(layout.ordinal(row), phrases.context(runs[0], row, _CONTEXT_TOKENS), (x, y), (ours, theirs))

    gaps = np.nan_to_num(np.abs(a.columns.kl - b.columns.kl))
    gaps[a.columns.is_nonfinite != b.columns.is_nonfinite] = np.inf
    return Movement(
        " → ".join(dict.fromkeys(run.labels[one.name] for run, one in sides)),
        change("", slice(0, len(layout))),
        tuple(change(name, rows) for name, rows in layout.set_rows().items()),
        tuple(moved(row) for row in np.argsort(-gaps, kind="stable")[:_MOST_MOVED].tolist() if gaps[row] > 0),
    )
