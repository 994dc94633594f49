"""Where a comparison's progress is saved, what it must match to be resumed, and reading it while it is unfinished."""

import os
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engine.compare.inputs.layout import Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.running.live_inputs import live_input
from engine.compare.running.state import OUTLINE, ComparisonState, Outline
from engine.compare.sources.base import LogitSource
from engine.compare.sources.context import SourceContext
from engine.core.checkpoint import SUFFIX, Checkpoint, Pieces, discard, folder_for, is_in_use
from engine.core.errors import AnchorscopeError
from engine.core.folders import data_folder
from engine.core.hashing import hash_bytes, hash_content
from engine.core.options import Request
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.unfinished import Unfinished, list_unfinished

# These read rows and add them up. Like the number of threads, they can change only the last digits.
_HARMLESS_PACKAGES = ("python", "numpy", "numba")


def progress_folder(request: CompareRequest) -> Path:
    """Beside the run file. A comparison without one gets a folder of its own among the user's data."""
    if request.out:
        return folder_for(request.out)
    for run in _earlier_tries(request.command()) if request.resume else ():
        return Path(run.folder)
    home = data_folder()
    is_writable = os.access(next(folder for folder in (home, *home.parents) if folder.exists()), os.W_OK)
    return (home / "unfinished" if is_writable else Path(tempfile.gettempdir())) / (uuid.uuid4().hex + SUFFIX)


def forget_earlier_tries(finished: Unfinished, checkpoint: Checkpoint) -> None:
    """Their work has now been done, unless the same command then read other bytes."""
    for run in _earlier_tries(finished.command):
        if checkpoint.supersedes(Pieces(Path(run.folder))):
            discard(run)


def _earlier_tries(command: str) -> list[Unfinished]:
    return [
        run
        for run in list_unfinished()
        if (run.command, run.working_folder) == (command, str(Path.cwd()))
        and not run.request["out"]
        and not is_in_use(Path(run.folder))
    ]


def inputs_of(
    roles: Mapping[LogitSource, str], provenance: Provenance, request: Request, setting: SourceContext
) -> dict[str, object]:
    """All that the rows depend on. `provenance` lists the user's files."""
    inputs: dict[str, object] = {
        f"the version of {package}": version
        for package, version in provenance.versions.items()
        if package not in _HARMLESS_PACKAGES
    }
    inputs |= {
        f"the {role}" if place < 2 else f"{role} {place}": live_input(source)
        for place, (source, role) in enumerate(roles.items())
    }
    inputs |= {f"the {entry.role} file": f"sha256:{entry.sha256[:16]}" for entry in provenance.inputs}
    inputs |= request.settings_to_resume()
    return inputs | {"the device": setting.device_label.partition(":")[0]}


def tokens_of(layout: Layout, prompts: Sequence[Sequence[int]] = ()) -> dict[str, object]:
    """One more input. The same files give other tokens with another tokenizer library, or a template with the date."""
    arrays = layout.tokens, layout.offsets, layout.sequence, layout.prefix_length
    digests = [hash_bytes(array.tobytes()) for array in arrays]
    return {"the tokens of the rows": f"sha256:{hash_content([digests, prompts])[:16]}"}


def read_unfinished(folder: Path, progress: Progress) -> Comparison:
    """The rows that an unfinished comparison has saved."""
    progress.stage(f"Reading {folder.name}")
    pieces = Pieces(folder)
    if outline := pieces.load(OUTLINE, Outline):
        tally = ComparisonState(outline, [RowMetrics(len(outline.layout)) for _ in outline.names[1:]], [])
        tally.restore(pieces)
        if tally.has_rows:
            comparison = tally.result(outline.provenance)
            warning = "This run is unfinished, and its figures are of the saved rows only."
            return replace(comparison, warnings=(warning, *comparison.warnings), planned_row_count=len(outline.layout))
    raise AnchorscopeError(
        f"{folder.name} is the saved progress of an unfinished job, and has no rows to show yet.",
        "Resume the job (--resume).",
    )
