"""The unfinished runs that the window offers. These are jobs, so their imports stay off the way to the window."""

from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished, list_unfinished


def list_stopped(_: None, progress: Progress) -> list[Unfinished]:
    """Those that no process is working on."""
    if not (runs := list_unfinished()):
        return []
    from engine.core.checkpoint import is_in_use

    return [run for run in runs if not is_in_use(Path(run.folder))]


def read_partial(run: Unfinished, progress: Progress) -> tuple[Unfinished, Result | None]:
    """Only a comparison has something to show before it is finished."""
    from engine.compare.resuming import read_unfinished

    try:
        return run, read_unfinished(Path(run.folder), progress)
    except AnchorscopeError:
        return run, None


def discard_run(run: Unfinished, progress: Progress) -> None:
    from engine.core.checkpoint import discard, is_in_use

    if is_in_use(Path(run.folder)):
        raise AnchorscopeError(f"“{run.title}” is being worked on, and was kept.", "Stop that job first.")
    discard(run)
