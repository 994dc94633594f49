"""The base of every source whose rows are fixed in a file."""

from abc import abstractmethod
from pathlib import Path

from engine.compare.inputs.layout import Layout
from engine.compare.sources.base import LogitSource, as_file
from engine.compare.sources.context import SourceContext
from engine.compare.sources.hashed_reader import HashedReader
from engine.core.files import user_path
from engine.core.results import Input


class FileSource(LogitSource):
    """A subclass sets `offered_as`, `description` and `width`, and gives `is_mine`, `own_layout` and `read`.

    The file is hashed for the record. What `read` takes through `reader` is hashed on the way, so it is read only once.
    A subclass reads all of its rows through `reader`, or nothing.
    """

    is_stored = True
    width: int

    def __init__(self, argument: str, setting: SourceContext) -> None:
        super().__init__(argument, setting)
        self.path = user_path(argument)
        self.name = self.path.name
        self.reader = HashedReader(self.path, setting.cleanup)

    @staticmethod
    @abstractmethod
    def is_mine(path: Path) -> bool:
        """Whether a file is of this kind, by its first bytes or its name."""

    @abstractmethod
    def own_layout(self, bos: int | None) -> Layout: ...

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return (path := as_file(argument)) is not None and cls.is_mine(path)

    def identify(self, role: str) -> Input:
        return self.reader.identify(role, self.progress)
