"""The comparison job, with its run file written before the saved progress is let go."""

from engine.compare.job import comparing
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.running.team import Team
from engine.core.output import check_output
from engine.core.progress import Progress
from engine.runs.report import export
from engine.runs.run_file import save_run
from engine.runs.sharing import shareable


def compare_and_save(request: CompareRequest, progress: Progress) -> Comparison:
    leads = not request.across_ranks or Team.launched().leads
    for path in filter(None, [request.out, request.report] * leads):
        check_output(path, force=request.force)
    with comparing(request, progress) as comparison:
        if request.out and leads:
            save_run(shareable(comparison), request.out, force=request.force)
        elif request.report and leads:  # the only output, so the progress must outlast it
            export(comparison, request.report, force=request.force)
    if request.out and request.report and leads:
        export(comparison, request.report, force=request.force)
    return comparison
