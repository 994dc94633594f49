"""This is Anchorscope's Python API. With `engine.prior`'s names, these are all that is public.

A function does what the command of its name does, and its arguments are that command's flags. Nothing is printed, and
what could not run raises `AnchorscopeError`.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, replace
from pathlib import Path
from typing import Any, Literal, cast

from engine.audit.protection import inputs_of, protect_inputs, protect_inputs_of
from engine.audit.result import Audit
from engine.compare.gates import Gate
from engine.compare.inputs.dataset import BuiltIn
from engine.compare.result import Comparison, GateOutcome
from engine.compare.running.resuming import read_unfinished
from engine.compare.sources.base import Noise
from engine.compare.tensors.job import DEFAULT_MEASURED
from engine.core import jsonio
from engine.core.catalogue import job_named, job_to_run
from engine.core.checkpoint import is_checkpoint
from engine.core.errors import AnchorscopeError, explaining
from engine.core.options import Option
from engine.core.progress import Progress
from engine.core.results import Result
from engine.hf2q.gate_file import read_gate
from engine.models.devices import DtypeName
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS
from engine.runs import report
from engine.runs.card import write_card
from engine.runs.run_file import KINDS_WITHOUT_RUN_FILES, SUFFIX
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
    "cache",
    "compare",
    "diff",
    "drift",
    "export",
    "extend",
    "gate",
    "load_run",
    "recipe",
    "save_run",
    "selfcheck",
    "tensors",
]

_Path = str | os.PathLike[str]
_Paths = _Path | Sequence[_Path] | None
_INPUT = Option("Path", "a file to read").of_field("path", Path, MISSING)
_OUTPUT = replace(_INPUT, role="output file")


@explaining()
def audit(
    path: _Path,
    *,
    expect_sha256: str | None = None,
    key: _Path | None = None,
    against: _Path | None = None,
    scan: bool = False,
    online: bool = False,
    repo: str | None = None,
) -> Audit:
    return cast(Audit, _run("audit", locals()))


@explaining()
def diff(a: Result | _Path, b: Result | _Path) -> Result:
    """Both are models, or both are comparisons."""
    with _as_file(a, "a") as first, _as_file(b, "b") as second:
        return _run("diff", {"a": first, "b": second})


@explaining()
def compare(
    reference: _Path,
    *candidates: _Path,
    variants: Sequence[str] = (),
    text: _Paths = None,
    text_field: str | None = None,
    chat: _Paths = None,
    sets: Sequence[BuiltIn] = (),
    tokens: _Path | None = None,
    prompt: str | Sequence[str] = (),
    message: str | Sequence[str] = (),
    cases: _Path | None = None,
    prompts: _Path | None = None,
    size_limit: float | None = None,
    context: int | None = None,
    max_rows: int | None = None,
    vocab: int | None = None,
    decode: bool = False,
    noise_floor: Noise | None = None,
    no_cache: bool = False,
    model_name: str | Sequence[str] = (),
    device: str = "auto",
    dtype: DtypeName = "float32",
    resume: bool = False,
) -> Comparison:
    return cast(Comparison, _run("compare", locals()))


@explaining()
def extend(
    run: Result | _Path,
    *candidates: _Path,
    variants: Sequence[str] = (),
    reference: _Path | None = None,
    model_name: str | Sequence[str] = (),
    device: str = "auto",
) -> Comparison:
    """Add candidates to a comparison, or to a saved one."""
    arguments = dict(locals())
    with _as_file(run) as path:
        return cast(Comparison, _run("extend", arguments | {"run": path}))


@explaining()
def drift(
    reference: _Path,
    candidate: _Path | None = None,
    *,
    variant: str | None = None,
    text: _Paths = None,
    text_field: str | None = None,
    chat: _Paths = None,
    sets: Sequence[BuiltIn] = (),
    tokens: _Path | None = None,
    context: int | None = None,
    max_rows: int | None = None,
    device: str = "auto",
    dtype: DtypeName = "float32",
    resume: bool = False,
) -> Result:
    return _run("drift", locals())


@explaining()
def tensors(
    reference: _Path,
    candidate: _Path | None = None,
    *,
    variant: str | None = None,
    text: _Paths = None,
    text_field: str | None = None,
    chat: _Paths = None,
    sets: Sequence[BuiltIn] = (),
    tokens: _Path | None = None,
    context: int | None = None,
    max_rows: int | None = None,
    measure: int = DEFAULT_MEASURED,
    device: str = "auto",
    resume: bool = False,
) -> Result:
    return _run("tensors", locals())


@explaining()
def recipe(
    model: _Path,
    *,
    out: _Path,
    size: int | str | None = None,
    like: _Path | None = None,
    max_kl: float | None = None,
    text: _Paths = None,
    text_field: str | None = None,
    chat: _Paths = None,
    sets: Sequence[BuiltIn] = (),
    check_text: _Path | None = None,
    imatrix: _Path | None = None,
    pin: str | Sequence[str] = (),
    context: int | None = None,
    max_rows: int | None = None,
    device: str = "auto",
    force: bool = False,
    resume: bool = False,
) -> Result:
    return _run("recipe", locals())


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
    answer: str | None = None,
    arm: Literal["plain", "r2ag"] | None = None,
    reranker: _Path | None = None,
    min_score: float | None = None,
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    device: str = "auto",
    dtype: DtypeName = "float32",
) -> Result:
    """The answer is a hypothesis, never evidence."""
    return _run("reader ask", locals())


@explaining()
def cache(*, clear: bool = False) -> Result:
    """List the references that comparisons have kept, or remove them."""
    return _run("cache", locals())


@explaining()
def selfcheck(*, device: str = "auto") -> Result:
    """A check that fails is a result, whose `exit_status` is 1."""
    return _run("selfcheck", locals())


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
    """Return what an export as JSON holds, as plain dictionaries and lists."""
    plain: dict[str, Any] = json.loads(jsonio.dumps(shareable(result).to_full_json()))
    return plain


@explaining()
def export(result: Result, path: _Path, *, force: bool = False, card: bool = False) -> None:
    """The format follows the suffix."""
    (write_card if card else report.export)(result, _output(result, path), force=force)


@explaining()
def load_run(path: _Path) -> Result:
    """Reopen a run file of any kind, after checking its checksum, or the saved rows of an unfinished comparison."""
    saved = _input(path)
    return read_unfinished(saved, Progress()) if is_checkpoint(saved) else _load_run(saved)


@explaining()
def save_run(result: Result, path: _Path, *, force: bool = False) -> None:
    if result.kind in KINDS_WITHOUT_RUN_FILES:
        raise AnchorscopeError(f"{result.title} cannot be saved as a run.", "Export it as a report.")
    _save_run(shareable(result), _output(result, path), force=force)


def _run(command: str, arguments: Mapping[str, Any]) -> Result:
    job, request = job_to_run(job_named(command).request_type.of(arguments))
    protect_inputs_of(request)
    result: Result = job.run(request, Progress())
    return result


@contextmanager
def _as_file(given: Result | _Path, name: str = "run") -> Iterator[_Path]:
    """Give a path as it is, and save a result for as long as it is needed."""
    if isinstance(given, Result):
        with tempfile.TemporaryDirectory() as folder:
            _save_run(given, path := Path(folder, name + SUFFIX))
            yield path
    else:
        yield given


def _input(path: _Path) -> Path:
    accepted: Path = _INPUT.accept(path, "python")
    return accepted


def _output(result: Result, path: _Path) -> Path:
    output: Path = _OUTPUT.accept(path, "python")
    protect_inputs(output, inputs_of(result))
    return output
