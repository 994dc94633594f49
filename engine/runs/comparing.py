"""Compare's jobs write their run file before the saved progress is let go."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engine.compare.drift.job import DriftRequest, drifting
from engine.compare.job import comparing
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison, Drift, TensorRun
from engine.compare.running.ranks import ProcessGroup
from engine.compare.tensors.job import TensorsRequest, pricing_tensors
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Result
from engine.hf2q.gate_file import read_gate
from engine.runs.extension import ExtendRequest, extending
from engine.runs.outputs import run_and_write
from engine.runs.run_file import load_run


def run_comparison(request: CompareRequest, progress: Progress) -> Comparison:
    leads = not request.across_ranks or ProcessGroup.launched().leads
    out, report = (request.out, request.report) if leads else (None, None)
    return run_and_write(_gating(request, progress), out, report, force=request.force)


def run_extension(request: ExtendRequest, progress: Progress) -> Comparison:
    earlier = load_comparison(request.run, progress)
    return run_and_write(extending(earlier, request, progress), request.out, request.report, force=request.force)


def run_drift(request: DriftRequest, progress: Progress) -> Drift:
    return run_and_write(drifting(request, progress), request.out, request.report, force=request.force)


def run_tensors(request: TensorsRequest, progress: Progress) -> TensorRun:
    return run_and_write(pricing_tensors(request, progress), request.out, request.report, force=request.force)


def load_comparison(path: Path, progress: Progress) -> Comparison:
    return require_comparison(load_run(path, progress), path)


def require_comparison(result: Result, path: Path) -> Comparison:
    if not isinstance(result, Comparison):
        raise AnchorscopeError(f"{path.name} is not a comparison.", "Give a run saved by `anchorscope compare`.")
    return result


@contextmanager
def _gating(request: CompareRequest, progress: Progress) -> Iterator[Comparison]:
    gate = read_gate(request.gate) if request.gate else None
    with comparing(request, progress) as measured:
        yield gate.apply(measured) if gate else measured
