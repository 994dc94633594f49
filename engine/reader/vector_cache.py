"""Embeddings kept on disk by content, so that a text is embedded once by each encoder."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from engine.core.errors import AnchorscopeError, first_line
from engine.core.hashing import hash_content
from engine.core.unfinished import data_folder

_WAIT_SECONDS = 60  # for another run that is writing


def look_up(encoder_sha256: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
    """The vectors of those `texts` that have been stored."""
    found = {}
    with _database() as database:
        for text in texts:
            key = hash_content([encoder_sha256, text])
            if row := database.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone():
                found[text] = np.frombuffer(row[0], "<f4")
    return found


def store(encoder_sha256: str, vectors: dict[str, np.ndarray]) -> None:
    """Store all of `vectors` or none."""
    rows = [(hash_content([encoder_sha256, text]), vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
    with _database() as database:
        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = data_folder() / "embeddings-v1.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)")
            yield database
    except sqlite3.Error as error:
        raise AnchorscopeError(
            f"The embedding cache {path} could not be used: {first_line(error)}",
            "Check the free space, or delete the file; it will be made again.",
        ) from error
