"""The catalogue lists every job. It names their code without importing it, so a start loads only what it needs.

The command line, `engine.api`, the window, run files and resuming all find a job here.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, get_type_hints


@dataclass(frozen=True)
class Job:
    """A job is a function from a request and a `Progress` to a result."""

    command: str  # the words that start it on the command line
    kind: str  # of its result; run files and the list of unfinished runs hold this word
    panel: str  # the panel of the window, or its menu, that offers it and shows its result
    function: str  # as `module:name`, under `engine`
    presenter: str  # the module that holds the presenter of its result, under `engine`

    @property
    def run(self) -> Callable[[Any, Any], Any]:
        run: Callable[[Any, Any], Any] = pkgutil.resolve_name(f"engine.{self.function}")
        return run

    @property
    def request_type(self) -> Any:
        return get_type_hints(self.run)["request"]

    @property
    def presenter_type(self) -> Any:
        members = vars(importlib.import_module(f"engine.{self.presenter}")).values()
        presenters = (member for member in members if isinstance(member, type) and hasattr(member, "result_type"))
        return next(presenter for presenter in presenters if presenter.result_type.kind == self.kind)

    @property
    def result_type(self) -> Any:
        return self.presenter_type.result_type


JOBS = (
    Job("audit", "audit", "Audit", "audit.job:run_audit", "audit.presenter"),
    Job("seal", "seal", "Audit", "audit.seal:run_seal", "audit.seal"),
    Job("diff", "diff", "Audit", "audit.diff.job:run_diff", "audit.diff.presenter"),
    Job("compare", "comparison", "Compare", "runs.comparing:run_comparison", "compare.presenter"),
    Job("compare", "comparison", "Compare", "hf2q.job:compare_evidence", "compare.presenter"),
    Job("extend", "comparison", "Compare", "runs.comparing:run_extension", "compare.presenter"),
    Job("diff", "run_diff", "Compare", "runs.diffing:diff_runs", "compare.run_diff.presenter"),
    Job("capture", "stored", "Compare", "compare.capture:run_capture", "compare.capture"),
    Job("cache", "cache", "File", "compare.cache.job:run_cache", "compare.cache.job"),
    Job("drift", "drift", "Compare", "runs.comparing:run_drift", "compare.drift.presenter"),
    Job("tensors", "tensors", "Compare", "runs.comparing:run_tensors", "compare.tensors.presenter"),
    Job("recipe", "recipe", "Compare", "compare.recipe.job:run_recipe", "compare.recipe.presenter"),
    Job("reader ask", "answers", "Reader", "reader.job:ask", "reader.presenter"),
    Job("reader train", "training", "Reader", "reader.training.job:train", "reader.training.presenter"),
    Job("reader evaluate", "evaluation", "Reader", "evaluating:evaluate", "reader.evaluation.presenter"),
    Job("reader evaluate", "scorecard", "Reader", "evaluating:score", "reader.scorecard.presenter"),
    Job("prior import", "import", "Prior", "prior.importing.job:import_runs", "prior.importing.presenter"),
    Job("prior check", "check", "Prior", "prior.check.job:check", "prior.check.presenter"),
    Job("prior fit", "ranking", "Prior", "prior.ranking.fit:fit", "prior.ranking.presenter"),
    Job("prior predict", "ranking", "Prior", "prior.ranking.predict:predict", "prior.ranking.presenter"),
    Job("selfcheck", "selfcheck", "Help", "selfcheck.job:run_selfcheck", "selfcheck.presenter"),
)


def job_for(kind: str) -> Job:
    """Find the first job that gives this kind of result."""
    return next(job for job in JOBS if job.kind == kind)


def job_named(command: str) -> Job:
    return next(job for job in JOBS if job.command == command)


def job_to_run(request: Any, values: Mapping[str, Any] | None = None) -> tuple[Job, Any]:
    """Pair a request with its job, unless another job of the same command takes over with a request of its own."""
    first, *others = (job for job in JOBS if job.command == request.name)
    for job in others:
        if own := job.request_type.in_place_of(request, values or {}):
            return job, own
    return first, request
