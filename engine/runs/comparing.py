"""The comparison job. It gates the measured rows, and writes the run file before the saved progress is let go."""

from engine.compare.job import comparing
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.running.ranks import ProcessGroup
from engine.core.output import check_output
from engine.core.progress import Progress
from engine.hf2q.gate_file import read_gate
from engine.runs.report import export
from engine.runs.run_file import save_run
from engine.runs.sharing import shareable


def run_comparison(request: CompareRequest, progress: Progress) -> Comparison:
    gate = read_gate(request.gate) if request.gate else None
    leads = not request.across_ranks or ProcessGroup.launched().leads
    out, report = (request.out, request.report) if leads else (None, None)
    for path in filter(None, [out, report]):
        check_output(path, force=request.force)
    with comparing(request, progress) as measured:
        comparison = gate.apply(measured) if gate else measured
        if out:
            save_run(shareable(comparison), out, force=request.force)
        elif report:  # the only output, so the progress must outlast it
            export(comparison, report, force=request.force)
    if out and report:
        export(comparison, report, force=request.force)
    return comparison
