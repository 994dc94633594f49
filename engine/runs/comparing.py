"""The comparison job, with its run file written before the saved progress is let go."""

from engine.compare.job import comparing
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.team import Team
from engine.core.output import check_output
from engine.core.progress import Progress
from engine.runs.run_file import save_run


def compare_and_save(request: CompareRequest, progress: Progress) -> Comparison:
    out = request.out if not request.across_ranks or Team.launched().leads else None
    if out:
        check_output(out, force=request.force)
    with comparing(request, progress, compare_and_save) as comparison:
        if out:
            save_run(comparison, out, force=request.force)
        return comparison
