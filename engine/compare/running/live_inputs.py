"""The sides of a comparison as its saved progress knows them: by their bytes, whatever their names and dates."""

from collections.abc import Sequence
from pathlib import Path

from engine.compare.sources.base import LogitSource, as_file
from engine.compare.sources.file_source import FileSource
from engine.compare.sources.model import ModelSource
from engine.core.checkpoint import LiveInput, Prefix
from engine.core.files import changed_while_read, read_head

_MOST_HASHED_FIRST = 2**26  # bytes; a larger file would be slow to read twice
_ZIP = b"PK\x03\x04"


def live_input(source: LogitSource) -> LiveInput:
    return _File(source) if isinstance(source, FileSource) else _Model(source)


class _File(LiveInput):
    """A large one is hashed as it is compared, and each save records how far that has got."""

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


class _Model(LiveInput):
    """It is hashed first and loaded later, and llama.cpp loads it again for every sequence."""

    def __init__(self, source: LogitSource) -> None:
        self._source, self.name = source, source.name
        if isinstance(source, ModelSource):
            files = source.files
            self._weights = [path for name, path in files.files.items() if name.endswith(".safetensors") or files.gguf]
            self._state, self.fingerprint = _state(self._weights), source.fingerprint
        else:  # its name holds its arguments
            self._weights = [path] if (path := as_file(source.identity.name)) else []
            self._state, self.fingerprint = _state(self._weights), f"{source.name} ({source.fingerprint})"

    def vouch(self) -> None:
        """Weights that have been deleted can no longer be read, so the run may go on with those that it loaded."""
        if (state := _state(self._weights)) not in (self._state, None):
            if self._source.identify("source").sha256 != self._source.identity.sha256:
                raise changed_while_read(self.name)
            self._state = state


def _state(paths: Sequence[Path]) -> object:
    """A value that changes when one of the files may have, and None if one has gone."""
    try:
        return [(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) for found in map(Path.stat, paths)]
    except FileNotFoundError:
        return None
