"""A run goes on from its entry in the user's list of unfinished ones."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from engine.core.catalogue import JOBS, Job
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished


def _job_of(run: Unfinished) -> Job:
    return next(job for job in JOBS if job.kind == run.kind and run.command.startswith(f"anchorscope {job.command} "))


def request_of(run: Unfinished) -> Any:
    return msgspec.convert(run.request, _job_of(run).request_type, dec_hook=lambda _, text: Path(text))


def resume(run: Unfinished, progress: Progress) -> Result:
    """Go on with a run. This job changes the working folder, and so needs a process to itself."""
    request = request_of(run)
    request = replace(request, resume=True, compute=replace(request.compute, ask_first=False))
    with chdir(run.working_folder):
        result: Result = _job_of(run).run(request, progress)
    return result
