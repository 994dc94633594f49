"""Going on with a run from the user's list of unfinished ones."""

import pkgutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished

# By the kind of result that each gives. The list holds only the kind, so a job's module is free to move.
_JOBS = {
    "comparison": "engine.runs.comparing:compare_and_save",
    "stored": "engine.compare.capture.job:run_capture",
    "training": "engine.reader.training.job:train",
}


def request_of(run: Unfinished) -> Any:
    schema = get_type_hints(pkgutil.resolve_name(_JOBS[run.kind]))["request"]
    return msgspec.convert(run.request, schema, dec_hook=lambda _, text: Path(text))


def resume(run: Unfinished, progress: Progress) -> Result:
    """A job that changes the working folder, and so needs a process to itself."""
    request = request_of(run)
    request = replace(request, resume=True, compute=replace(request.compute, ask_first=False))
    with chdir(run.working_folder):
        result: Result = pkgutil.resolve_name(_JOBS[run.kind])(request, progress)
    return result
