"""This module says what a comparison's saved progress must match, and reads it while unfinished."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engine.compare.inputs.layout import Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.result import Comparison
from engine.compare.running.state import PLAN_PIECE, ComparisonPlan, ComparisonState
from engine.compare.sources.base import LogitSource, SourceContext
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import LiveInput, Pieces, Prefix
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.hashing import hash_bytes, hash_content
from engine.core.options import Request
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.resuming import WatchedInput, fingerprint_of, what_must_match
from engine.core.wording import numbered

_MOST_HASHED_FIRST = 2**26  # bytes; a larger file would be slow to read twice
_ZIP = b"PK\x03\x04"


def inputs_of(
    roles: Mapping[LogitSource, str], provenance: Provenance, request: Request, context: SourceContext
) -> dict[str, object]:
    """List all that the rows depend on, which must be unchanged to resume. `provenance` names the user's files."""
    sides = {
        f"the {role}" if place < 2 else f"{role} {place}": live_input(source)
        for place, (source, role) in enumerate(roles.items())
    }
    return what_must_match(provenance, sides | files_of(provenance.inputs), request, context.device_label)


def files_of(inputs: Sequence[Input]) -> dict[str, object]:
    names = numbered(f"the {entry.role} file" for entry in inputs)
    return {name: fingerprint_of(entry.sha256) for name, entry in zip(names, inputs, strict=True)}


def tokens_of(layout: Layout, prompts: Sequence[Sequence[int]] = ()) -> dict[str, object]:
    """Give the tokens as an input too. They can change with the tokenizer library, or a template with the date."""
    arrays = layout.tokens, layout.offsets, layout.sequence, layout.prefix_length
    digests = [hash_bytes(array.tobytes()) for array in arrays]
    return {"the tokens of the rows": fingerprint_of(hash_content([digests, prompts]))}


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
            self.fingerprint = fingerprint_of(self._reader.identify("source", self._progress).sha256)
        if array := source.name.removeprefix(source.path.name).partition("::")[2]:
            self.fingerprint += f", array {array}"

    def vouch(self) -> Prefix | None:
        if not (self.is_hashed or self._reader.was_read):
            self._reader.identify("source", self._progress)  # its rows may have been read in some other way
        prefix = self._reader.hashed()
        return None if self.is_hashed else prefix

    def starts_with(self, prefixes: Sequence[Prefix]) -> bool:
        return self._reader.starts_with(prefixes, self._progress)


class _ModelInput(WatchedInput):
    """It watches a model's files, which are hashed first and loaded later, or by llama.cpp for every sequence."""

    def __init__(self, source: LogitSource) -> None:
        self._source = source
        if isinstance(source, ModelSource):
            files = source.files
            weights = [path for name, path in files.files.items() if name.endswith(".safetensors") or files.gguf]
            super().__init__(source.name, weights)
            self.fingerprint = source.fingerprint
        else:  # its name holds its arguments
            super().__init__(source.name, source.model_files)
            self.fingerprint = f"{source.name} ({source.fingerprint})"

    def has_changed(self) -> bool:
        return self._source.identify("source").sha256 != self._source.identity.sha256
