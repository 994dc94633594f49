"""This module says where a comparison's progress is saved and what it must match, and reads it while unfinished."""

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
from engine.compare.running.state import PLAN_PIECE, ComparisonPlan, ComparisonState
from engine.compare.sources.base import LogitSource, SourceContext, as_file
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import SUFFIX, Checkpoint, LiveInput, Pieces, Prefix, discard, folder_for, is_in_use
from engine.core.errors import AnchorscopeError
from engine.core.files import changed_while_read, read_head
from engine.core.folders import data_folder
from engine.core.hashing import hash_bytes, hash_content
from engine.core.options import Request
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.unfinished import Unfinished, list_unfinished

# These read rows and add them up. Like the number of threads, they can change only the last digits.
_HARMLESS_PACKAGES = ("python", "numpy", "numba")
_MOST_HASHED_FIRST = 2**26  # bytes; a larger file would be slow to read twice
_ZIP = b"PK\x03\x04"


def progress_folder(request: CompareRequest) -> Path:
    """Progress is saved beside the run file. A comparison without one gets a folder among the user's data."""
    if request.out:
        return folder_for(request.out)
    if request.resume and (attempts := _earlier_attempts(request.command())):
        return Path(attempts[0].folder)
    home = data_folder()
    is_writable = os.access(next(folder for folder in (home, *home.parents) if folder.exists()), os.W_OK)
    return (home / "unfinished" if is_writable else Path(tempfile.gettempdir())) / (uuid.uuid4().hex + SUFFIX)


def discard_earlier_attempts(finished: Unfinished, checkpoint: Checkpoint) -> None:
    """Discard the progress of earlier attempts at the same command, unless they read other bytes."""
    for run in _earlier_attempts(finished.command):
        if checkpoint.supersedes(Pieces(Path(run.folder))):
            discard(run)


def _earlier_attempts(command: str) -> list[Unfinished]:
    return [
        run
        for run in list_unfinished()
        if (run.command, run.working_folder) == (command, str(Path.cwd()))
        and not run.request["out"]
        and not is_in_use(Path(run.folder))
    ]


def inputs_of(
    roles: Mapping[LogitSource, str], provenance: Provenance, request: Request, context: SourceContext
) -> dict[str, object]:
    """List all that the rows depend on, which must be unchanged to resume. `provenance` names the user's files."""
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
    return inputs | {"the device": context.device_label.partition(":")[0]}


def tokens_of(layout: Layout, prompts: Sequence[Sequence[int]] = ()) -> dict[str, object]:
    """Give the tokens as an input too. They can change with the tokenizer library, or a template with the date."""
    arrays = layout.tokens, layout.offsets, layout.sequence, layout.prefix_length
    digests = [hash_bytes(array.tobytes()) for array in arrays]
    return {"the tokens of the rows": f"sha256:{hash_content([digests, prompts])[:16]}"}


def read_unfinished(folder: Path, progress: Progress) -> Comparison:
    """Read the rows that an unfinished comparison has saved."""
    progress.stage(f"Reading {folder.name}")
    pieces = Pieces(folder)
    if plan := pieces.load(PLAN_PIECE, ComparisonPlan):
        state = ComparisonState(plan, [RowMetrics(len(plan.layout)) for _ in plan.names[1:]], [])
        state.restore(pieces)
        if state.has_rows:
            comparison = state.result(plan.provenance)
            warning = "This run is unfinished, and its figures are of the saved rows only."
            return replace(comparison, warnings=(warning, *comparison.warnings), planned_row_count=len(plan.layout))
    raise AnchorscopeError(
        f"{folder.name} is the saved progress of an unfinished job, and has no rows to show yet.",
        "Resume the job (--resume).",
    )


def live_input(source: LogitSource) -> LiveInput:
    return _FileInput(source) if isinstance(source, FileSource) else _ModelInput(source)


class _FileInput(LiveInput):
    """It identifies a file by its bytes. A large one is hashed as it is read, and each save records how far."""

    def __init__(self, source: FileSource) -> None:
        self._reader, self._progress, self.name = source.reader, source.progress, source.name
        # A zip's members are not read through the reader, and are found from its end.
        self.is_hashed = self._reader.byte_count <= _MOST_HASHED_FIRST or read_head(source.path, len(_ZIP)) == _ZIP
        self.fingerprint = f"{self._reader.byte_count:,} bytes"
        if self.is_hashed:
            # Not the source's own, which is kept, so that the file would not be looked at again at the end.
            self.fingerprint = f"sha256:{self._reader.identify('source', self._progress).sha256[:16]}"
        if array := source.name.removeprefix(source.path.name).partition("::")[2]:
            self.fingerprint += f", array {array}"

    def vouch(self) -> Prefix | None:
        if not (self.is_hashed or self._reader.was_read):
            self._reader.identify("source", self._progress)  # its rows may have been read in some other way
        prefix = self._reader.hashed()
        return None if self.is_hashed else prefix

    def starts_with(self, prefixes: Sequence[Prefix]) -> bool:
        return self._reader.starts_with(prefixes, self._progress)


class _ModelInput(LiveInput):
    """It watches a model's files, which are hashed first and loaded later, or by llama.cpp for every sequence."""

    def __init__(self, source: LogitSource) -> None:
        self._source, self.name = source, source.name
        if isinstance(source, ModelSource):
            files = source.files
            self._weights = [path for name, path in files.files.items() if name.endswith(".safetensors") or files.gguf]
            self._file_state, self.fingerprint = _file_state(self._weights), source.fingerprint
        else:  # its name holds its arguments
            self._weights = [path] if (path := as_file(source.identity.name)) else []
            self._file_state, self.fingerprint = _file_state(self._weights), f"{source.name} ({source.fingerprint})"

    def vouch(self) -> None:
        """Weights that have been deleted can no longer be read, so the run may go on with those that it loaded."""
        if (state := _file_state(self._weights)) not in (self._file_state, None):
            if self._source.identify("source").sha256 != self._source.identity.sha256:
                raise changed_while_read(self.name)
            self._file_state = state


def _file_state(paths: Sequence[Path]) -> object:
    """Give a value that changes when one of the files may have, or None if one has gone."""
    try:
        return [(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) for found in map(Path.stat, paths)]
    except FileNotFoundError:
        return None
