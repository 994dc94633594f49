"""The catalogue of jobs. It names their code without importing it, so that a start loads only the job that it needs."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints


@dataclass(frozen=True)
class Job:
    """A job is a function from a request and a `Progress` to a result."""

    command: str  # the words that start it on the command line
    kind: str  # of its result; run files and the list of unfinished runs hold this word
    panel: str  # the panel of the window that shows its result
    package: str  # under `engine`; the rest is named as `module:name` within it
    function: str
    result: str
    presenter: str = ""

    @property
    def run(self) -> Callable[[Any, Any], Any]:
        run: Callable[[Any, Any], Any] = self._load(self.function)
        return run

    @property
    def request_type(self) -> Any:
        return get_type_hints(self.run)["request"]

    @property
    def result_type(self) -> Any:
        return self._load(self.result)

    @property
    def presenter_type(self) -> Any:
        return self._load(self.presenter)

    def _load(self, name: str) -> Any:
        return pkgutil.resolve_name(f"engine.{self.package}.{name}")


JOBS = (
    Job("audit", "audit", "Audit", "audit", "job:run_audit", "result:Audit"),
    Job("seal", "seal", "Audit", "audit", "seal:run_seal", "seal:Seal"),
    Job("diff", "diff", "Audit", "audit.diff", "job:run_diff", "result:Difference"),
    Job(
        "compare",
        "comparison",
        "Compare",
        "compare",
        "job:run_comparison",
        "result:Comparison",
        "presenter:ComparisonPresenter",
    ),
    Job(
        "capture",
        "stored",
        "Compare",
        "compare.capture",
        "job:run_capture",
        "result:Stored",
        "presenter:StoredPresenter",
    ),
    Job("drift", "drift", "Compare", "compare.drift", "job:run_drift", "result:Drift", "presenter:DriftPresenter"),
    Job("reader ask", "answers", "Reader", "reader", "job:ask", "result:Answers"),
    Job("reader train", "training", "Reader", "reader.training", "job:train", "result:Training"),
    Job("reader evaluate", "evaluation", "Reader", "reader.evaluation", "job:evaluate", "result:Evaluation"),
    Job("prior import", "import", "Prior", "prior.importing", "job:import_runs", "job:Import"),
    Job("prior check", "check", "Prior", "prior.check", "job:check", "result:Check"),
    Job("prior fit", "ranking", "Prior", "prior.ranking", "fit:fit", "result:Ranking"),
    Job("prior predict", "ranking", "Prior", "prior.ranking", "predict:predict", "result:Ranking"),
)


def job_for(kind: str) -> Job | None:
    """The first job that gives this kind of result."""
    return next((job for job in JOBS if job.kind == kind), None)
