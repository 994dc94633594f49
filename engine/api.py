"""Anchorscope from Python. With `engine.prior`'s names, these are all that is public.

A function does what the command of its name does, and its arguments are that command's flags. Nothing is printed, and
what could not run raises `AnchorscopeError`.
"""

import json
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from engine.audit.diff.job import DiffRequest, run_diff
from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.audit.sparing import inputs_of, spare_inputs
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
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError, explaining
from engine.core.files import user_path
from engine.core.progress import Progress
from engine.core.results import Result
from engine.models.devices import Compute
from engine.reader.job import ask as run_ask
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS, AskRequest, ReaderChoice
from engine.runs import report
from engine.runs.run_file import load_run as _load_run
from engine.runs.run_file import save_run as _save_run
from engine.runs.sharing import shareable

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
    request = AuditRequest(_input(path), expect_sha256, key=_optional(key), against=_optional(against), scan=scan)
    return run_audit(request, Progress())


@explaining()
def diff(a: _Path, b: _Path) -> Result:
    return run_diff(DiffRequest(_input(a), _input(b)), Progress())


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
    if noise_floor not in (None, *get_args(Noise)):
        raise AnchorscopeError(f"noise_floor is {noise_floor!r}.", f"Choose from {', '.join(get_args(Noise))}.")
    request = CompareRequest(
        _word(reference),
        tuple(map(_word, candidates)),
        (variants,) if isinstance(variants, str) else tuple(variants),
        _rows(text, chat, tokens, context, max_rows, decode=decode),
        _optional(prompts),
        SourceOptions(None if vocab is None else _count("vocab", vocab)),
        compute=_compute(device),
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
    rows = _rows(text, chat, tokens, context, max_rows)
    other = None if candidate is None else _word(candidate)
    return run_drift(DriftRequest(_word(reference), other, variant, rows, compute=_compute(device)), Progress())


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
        ReaderChoice(_optional(artifact), _model(model), _model(encoder)),
        corpus=_input(corpus),
        question=question,
        expected=expected,
        explain=explain,
        max_new_tokens=_count("max_new_tokens", max_new_tokens),
        compute=_compute(device),
    )
    return run_ask(request, Progress())


@explaining()
def gate(run: Result | _Path, file: _Path | None = None, **bounds: float | Sequence[str]) -> GateOutcome:
    """Check a comparison, or a saved one, against a gate file or against bounds such as `max_mean_kl=0.02`."""
    comparison = run if isinstance(run, Result) else load_run(run)
    if not isinstance(comparison, Comparison):
        raise AnchorscopeError(f"{comparison.title} is not a comparison.", "Give a run made by `compare`.")
    if file is not None and bounds:
        raise AnchorscopeError("A gate file and bounds were both given.", "Give one or the other.")
    outcome = (Gate.of(bounds) if file is None else read_gate(_input(file))).apply(comparison).gate
    assert outcome is not None
    return outcome


def as_json(result: Result) -> dict[str, Any]:
    """What an export as JSON holds, as plain dictionaries and lists."""
    plain: dict[str, Any] = json.loads(jsonio.dumps(shareable(result).to_full_json()))
    return plain


@explaining()
def export(result: Result, path: _Path, *, force: bool = False) -> None:
    """The format follows the suffix."""
    report.export(result, _output(result, path), force=force)


@explaining()
def load_run(path: _Path) -> Result:
    """Reopen a run file of any kind, after checking its checksum, or the saved rows of an unfinished comparison."""
    saved = _input(path)
    return read_unfinished(saved, Progress()) if is_checkpoint(saved) else _load_run(saved)


@explaining()
def save_run(result: Result, path: _Path, *, force: bool = False) -> None:
    _save_run(shareable(result), _output(result, path), force=force)


# What the command's parser checks.


def _word(path: _Path) -> str:
    word = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(word, str) or not word or "\0" in word:
        found = "A path is empty." if word == "" else f"{path!r} is not a path."
        raise AnchorscopeError(found, "Give a file, a folder or a name.")
    return word


def _input(path: _Path) -> Path:
    refuse_credentials(word := _word(path))
    return user_path(word)


def _optional(path: _Path | None) -> Path | None:
    return None if path is None else _input(path)


def _model(name: _Path | None) -> str | None:
    if not name:
        return None
    refuse_credentials(word := _word(name))
    return word


def _output(result: Result, path: _Path) -> Path:
    spare_inputs(output := user_path(_word(path)), inputs_of(result))
    return output


def _count(name: str, value: object, lowest: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < lowest:
        raise AnchorscopeError(f"{name} is {value!r}.", f"Give a whole number of {lowest} or more.")
    return int(value)


def _rows(
    text: _Path | None,
    chat: _Path | None,
    tokens: _Path | None,
    context: int | None,
    max_rows: int | None,
    *,
    decode: bool = False,
) -> RowOptions:
    context = None if context is None else _count("context", context, 2)
    max_rows = None if max_rows is None else _count("max_rows", max_rows)
    return RowOptions(_optional(text), _optional(chat), _optional(tokens), context, max_rows, bool(decode))


def _compute(device: str) -> Compute:
    return Compute(str(device).lower())
