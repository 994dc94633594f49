"""A sentence encoder's prompts and its cached vectors are read here without loading it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import first_line
from engine.core.files import read_text
from engine.core.folders import cache_folder
from engine.core.hashing import hash_bytes, hash_content
from engine.core.wording import short_path
from engine.models.model_files import ModelFiles

_CONFIG = "config_sentence_transformers.json"
_DOCUMENT_NAMES = ("document", "passage", "corpus")  # in sentence-transformers' own order


_MOST_VECTORS = 500_000  # the oldest go first
_WAIT_SECONDS = 60  # for another run that is writing


class _Config(msgspec.Struct):
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None


@dataclass(frozen=True)
class EncoderPrompts:
    default: str = ""  # what sentence-transformers puts before every text, unless it is given another prompt
    query: str | None = None  # None where it is not declared
    document: str | None = None

    @classmethod
    def of(cls, files: ModelFiles) -> "EncoderPrompts":
        if _CONFIG not in files.files:
            return cls()
        where = f"{_CONFIG} of {files.name}"
        config = jsonio.convert(jsonio.parse_settings(read_text(files.files[_CONFIG]), where), _Config, where)
        prompts = config.prompts or {}
        default = prompts.get(config.default_prompt_name or "") or ""
        query = prompts.get("query")
        document = next((prompts[name] for name in _DOCUMENT_NAMES if prompts.get(name)), prompts.get("document"))
        # sentence-transformers saves two empty prompts with any encoder, even with E5, which needs its prefixes.
        return cls(default, query, document) if query or document else cls(default)

    def cache_key(self, encoder_sha256: str, prompt: str) -> str:
        """Return the key of its vectors under `prompt`. The hash alone stands for those under its default."""
        return encoder_sha256 if prompt == self.default else hash_content([encoder_sha256, prompt])


class VectorCache:
    """A cache that cannot be used costs time and a warning, and never the job.

    An `encoder_key` is from `EncoderPrompts.cache_key`.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "embeddings-v1.sqlite"
        self.warnings: list[str] = []

    def look_up(self, encoder_key: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the vectors of those `texts` that have been stored."""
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
