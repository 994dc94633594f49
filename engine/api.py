"""The comparator from Python. Errors are `AnchorscopeError`s, and nothing is printed."""

import os
from collections.abc import Sequence
from pathlib import Path

from engine.audit.formats.run import load_run as _load_run
from engine.compare.gate_outcome import GateOutcome
from engine.compare.gates import Gate, read_gate
from engine.compare.inputs import RowOptions
from engine.compare.job import run_comparison
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.resuming import read_unfinished
from engine.compare.sources.base import SourceOptions
from engine.compare.sources.twin import Noise
from engine.core.checkpoint import is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Result
from engine.models.devices import Compute
from engine.runs.report import export
from engine.runs.run_file import save_run as _save_run

__all__ = ["AnchorscopeError", "Comparison", "GateOutcome", "compare", "export", "gate", "load_run", "save_run"]

_Path = str | os.PathLike[str]


def compare(
    reference: _Path,
    *candidates: _Path,
    variants: Sequence[str] = (),
    text: _Path | None = None,
    chat: _Path | None = None,
    tokens: _Path | None = None,
    prompts: _Path | None = None,
    context: int | None = None,
    max_rows: int | None = None,
    vocab: int | None = None,
    decode: bool = False,
    noise_floor: Noise | None = None,
    device: str = "auto",
) -> Comparison:
    """As `anchorscope compare`, whose flags have the same names."""
    request = CompareRequest(
        os.fspath(reference),
        tuple(os.fspath(candidate) for candidate in candidates),
        (variants,) if isinstance(variants, str) else tuple(variants),
        RowOptions(_optional(text), _optional(chat), _optional(tokens), context, max_rows, decode),
        _optional(prompts),
        SourceOptions(vocab),
        compute=Compute(device),
        noise_floor=noise_floor,
    )
    return run_comparison(request, Progress())


def gate(run: Result | _Path, file: _Path | None = None, **bounds: float) -> GateOutcome:
    """Check a comparison, or a saved one, against a gate file or against bounds such as `max_mean_kl=0.02`."""
    comparison = run if isinstance(run, Result) else load_run(run)
    if not isinstance(comparison, Comparison):
        raise AnchorscopeError(f"{comparison.title} is not a comparison.", "Give a run made by `compare`.")
    if file and bounds:
        raise AnchorscopeError("A gate file and bounds were both given.", "Give one or the other.")
    outcome = (read_gate(Path(file)) if file else Gate.of(bounds)).apply(comparison).gate
    assert outcome is not None
    return outcome


def load_run(path: _Path) -> Result:
    """Reopen a run file of any kind, after checking its checksum, or the saved rows of an unfinished comparison."""
    return read_unfinished(Path(path), Progress()) if is_checkpoint(Path(path)) else _load_run(Path(path))


def save_run(result: Result, path: _Path, *, force: bool = False) -> None:
    _save_run(result, Path(path), force=force)


def _optional(path: _Path | None) -> Path | None:
    return None if path is None else Path(path)
