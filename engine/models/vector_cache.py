"""Embeddings kept on disk by content, so that a text is embedded once by each encoder."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from engine.core.errors import first_line
from engine.core.folders import cache_folder
from engine.core.hashing import hash_bytes
from engine.core.wording import short_path

_MOST_VECTORS = 500_000  # the oldest go first
_WAIT_SECONDS = 60  # for another run that is writing


class VectorCache:
    """One that cannot be used costs time and a warning, and never the job.

    An `encoder_key` is from `EncoderPrompts.cache_key`.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "embeddings-v1.sqlite"
        self.warnings: list[str] = []

    def look_up(self, encoder_key: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """The vectors of those `texts` that have been stored."""
        found = {}
        with self._surviving(), self._database() as database:
            for text in texts:
                key = _key(encoder_key, text)
                if row := database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone():
                    found[text] = np.frombuffer(row[0], "<f4")
        return found

    def store(self, encoder_key: str, vectors: dict[str, np.ndarray]) -> None:
        """Store all of `vectors` or none."""
        rows = [(_key(encoder_key, text), own.astype("<f4").tobytes()) for text, own in vectors.items()]
        with self._surviving(), self._database() as database:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_VECTORS])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=_WAIT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)")
            yield database

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self.warnings = [
                f"The cache {short_path(self._path)} could not be used: {first_line(error)} It may be deleted."
            ]


def _key(encoder_key: str, text: str) -> str:
    return hash_bytes((encoder_key + text).encode(errors="surrogatepass"))
