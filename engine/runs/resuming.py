"""A run goes on from its entry in the user's list of unfinished ones."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from engine.core.catalogue import job_for
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished


def request_of(run: Unfinished) -> Any:
    return msgspec.convert(run.request, job_for(run.kind).request_type, dec_hook=lambda _, text: Path(text))


def resume(run: Unfinished, progress: Progress) -> Result:
    """Go on with a run. This job changes the working folder, and so needs a process to itself."""
    request = request_of(run)
    request = replace(request, resume=True, compute=replace(request.compute, ask_first=False))
    with chdir(run.working_folder):
        result: Result = job_for(run.kind).run(request, progress)
    return result
