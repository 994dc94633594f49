"""Anchorscope from Python. With `engine.prior`'s names, these are all that is public.

A function does what the command of its name does, and its arguments are that command's flags. Nothing is printed, and
what could not run raises `AnchorscopeError`.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from engine.audit.diff.job import DiffRequest, run_diff
from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.compare.analysis.gate_outcome import GateOutcome
from engine.compare.drift.job import DriftRequest, run_drift
from engine.compare.gates import Gate, read_gate
from engine.compare.inputs.material import RowOptions
from engine.compare.job import run_comparison
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.running.resuming import read_unfinished
from engine.compare.sources.base import Noise
from engine.compare.sources.setting import SourceOptions
from engine.core import jsonio
from engine.core.checkpoint import is_checkpoint
from engine.core.errors import AnchorscopeError, explaining
from engine.core.progress import Progress
from engine.core.results import Result
from engine.models.devices import Compute
from engine.reader.job import ask as run_ask
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS, AskRequest, ReaderChoice
from engine.runs import report
from engine.runs.run_file import load_run as _load_run
from engine.runs.run_file import save_run as _save_run

__all__ = [
    "AnchorscopeError",
    "Audit",
    "Comparison",
    "GateOutcome",
    "Result",
    "as_json",
    "ask",
    "audit",
    "compare",
    "diff",
    "drift",
    "export",
    "gate",
    "load_run",
    "save_run",
]

_Path = str | os.PathLike[str]


@explaining()
def audit(
    path: _Path,
    *,
    expect_sha256: str | None = None,
    key: _Path | None = None,
    against: _Path | None = None,
    scan: bool = False,
) -> Audit:
    request = AuditRequest(Path(path), expect_sha256, key=_optional(key), against=_optional(against), scan=scan)
    return run_audit(request, Progress())


@explaining()
def diff(a: _Path, b: _Path) -> Result:
    return run_diff(DiffRequest(Path(a), Path(b)), Progress())


@explaining()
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


@explaining()
def drift(
    reference: _Path,
    candidate: _Path | None = None,
    *,
    variant: str | None = None,
    text: _Path | None = None,
    chat: _Path | None = None,
    tokens: _Path | None = None,
    context: int | None = None,
    max_rows: int | None = None,
    device: str = "auto",
) -> Result:
    rows = RowOptions(_optional(text), _optional(chat), _optional(tokens), context, max_rows)
    other = None if candidate is None else os.fspath(candidate)
    return run_drift(DriftRequest(os.fspath(reference), other, variant, rows, compute=Compute(device)), Progress())


@explaining()
def ask(
    question: str,
    corpus: _Path,
    *,
    artifact: _Path | None = None,
    model: _Path | None = None,
    encoder: _Path | None = None,
    expected: str | None = None,
    explain: bool = False,
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    device: str = "auto",
) -> Result:
    """The answer is a hypothesis, never evidence."""
    request = AskRequest(
        ReaderChoice(_optional(artifact), os.fspath(model or "") or None, os.fspath(encoder or "") or None),
        corpus=Path(corpus),
        question=question,
        expected=expected,
        explain=explain,
        max_new_tokens=max_new_tokens,
        compute=Compute(device),
    )
    return run_ask(request, Progress())


@explaining()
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


def as_json(result: Result) -> dict[str, Any]:
    """What an export as JSON holds, as plain dictionaries and lists."""
    plain: dict[str, Any] = json.loads(jsonio.dumps(result.to_full_json()))
    return plain


@explaining()
def export(result: Result, path: _Path, *, force: bool = False) -> None:
    """The format follows the suffix."""
    report.export(result, Path(path), force=force)


@explaining()
def load_run(path: _Path) -> Result:
    """Reopen a run file of any kind, after checking its checksum, or the saved rows of an unfinished comparison."""
    return read_unfinished(Path(path), Progress()) if is_checkpoint(Path(path)) else _load_run(Path(path))


@explaining()
def save_run(result: Result, path: _Path, *, force: bool = False) -> None:
    _save_run(result, Path(path), force=force)


def _optional(path: _Path | None) -> Path | None:
    return None if path is None else Path(path)
