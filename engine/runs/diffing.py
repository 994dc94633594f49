"""`diff` sets two comparisons side by side if it is given their run files, and otherwise looks at models."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from engine.compare.result import Comparison
from engine.compare.run_diff.pairing import pair_runs
from engine.compare.run_diff.result import RunDiff
from engine.core.errors import AnchorscopeError
from engine.core.options import Option, Request
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.runs.comparing import load_comparison
from engine.runs.run_file import RUN, SUFFIX


@dataclass(frozen=True)
class RunDiffRequest(Request):
    name = "diff"
    purpose = "set two comparisons of the same tokens side by side"

    a: Annotated[Path, Option("Earlier run", "a run file of a comparison", positional=True)]
    b: Annotated[Path, Option("Later run", "another, on the same tokens", positional=True)]

    @classmethod
    def in_place_of(cls, first: Any, values: Mapping[str, Any]) -> Self | None:
        """A damaged run is known by its name, so that it is not taken for a model's file."""
        are_runs = [path.is_file() and (path.suffix == SUFFIX or RUN.recognises(path)) for path in (first.a, first.b)]
        if any(are_runs) and not all(are_runs) and first.a.exists() and first.b.exists():
            run, other = (first.a, first.b) if are_runs[0] else (first.b, first.a)
            raise AnchorscopeError(f"{run.name} is a run, and {other.name} is not.", "Give two runs, or two models.")
        return cls(first.a, first.b) if all(are_runs) else None


def diff_runs(request: RunDiffRequest, progress: Progress) -> RunDiff:
    a, b = request.a, request.b
    runs: tuple[Comparison, Comparison] = load_comparison(a, progress), load_comparison(b, progress)
    names = (a.stem, b.stem) if a.stem != b.stem else ("the first run", "the second run")
    inputs = [Input.from_file("run", path) for path in (a, b)]
    return pair_runs(runs, names, Provenance.record(request.command(), inputs))
