"""The jobs that evaluate a reader keep their outputs off the models that only the reader's artifact names."""

from collections.abc import Sequence
from functools import partial

from engine.audit.protection import protect_inputs
from engine.core.options import Request
from engine.core.progress import Progress
from engine.reader.evaluation.job import evaluating
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.evaluation.result import Evaluation
from engine.reader.scorecard.job import scoring
from engine.reader.scorecard.request import ScorecardRequest
from engine.reader.scorecard.result import Scorecard, as_scorecard
from engine.runs.outputs import run_and_write
from engine.runs.run_file import load_run


def evaluate(request: EvaluateRequest, progress: Progress) -> Evaluation:
    work = evaluating(request, progress, partial(_protect, request))
    return run_and_write(work, request.out, request.report, force=request.force)


def score(request: ScorecardRequest, progress: Progress) -> Scorecard:
    earlier = as_scorecard(load_run(request.beside), request.beside.name) if request.beside else None
    work = scoring(request, earlier, progress, partial(_protect, request))
    return run_and_write(work, request.out, request.report, force=request.force)


def _protect(request: Request, models: Sequence[str]) -> None:
    for _, output in request.outputs():
        protect_inputs(output, models)
