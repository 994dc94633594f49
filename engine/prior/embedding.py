"""Embedding texts with the right encoder, once: vectors are cached on disk by the encoder's hash and the text's."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import platformdirs

from engine.core.errors import AnchorscopeError, first_line
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.unfinished import HOME_VARIABLE
from engine.core.wording import short_path
from engine.models.costs import announce
from engine.models.devices import Compute, choose_device
from engine.models.locate import ModelFiles, ModelPlan, find_on_disk, plan_model
from engine.prior.prior import Prior
from engine.prior.records import Journal

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_DEFAULT_ENCODER_WIDTH = 384
_MOST_CACHED = 200_000  # vectors; the oldest go first
_TEXTS_AT_ONCE = 2048  # each lot is cached as it ends, so that a cancelled job keeps most of its work


@dataclass
class Embedding:
    """Embeds texts, and remembers what that adds to the record of a run."""

    compute: Compute
    progress: Progress
    device: str = "cpu"
    weights_sha256: str | None = None
    inputs: list[Input] = field(default_factory=list)
    packages: list[str] = field(default_factory=lambda: ["numpy"])
    warnings: list[str] = field(default_factory=list)

    def of_journal(self, journal: Journal, chosen: str | None) -> Journal:
        has_vectors = any(not isinstance(query, str) for query in journal.queries)
        if chosen and journal.embedder and has_vectors and full_name(chosen) != full_name(journal.embedder):
            raise _other_encoder(f"The journal's vectors are from {journal.embedder}", chosen)
        if texts := journal.unembedded:
            name = full_name(chosen or journal.embedder or DEFAULT_ENCODER)
            return journal.with_embeddings(self.embed(name, texts), name)
        return replace(journal, embedder=full_name(chosen)) if chosen else journal

    def of_queries(self, prior: Prior, texts: Sequence[str], chosen: str | None) -> np.ndarray:
        fitted = prior.fit and prior.fit.embedder
        self.check_encoder(prior, chosen)
        if not (chosen or fitted):
            if prior.predictor.width != _DEFAULT_ENCODER_WIDTH:
                raise AnchorscopeError(
                    f"This prior names no encoder, and its vectors are {prior.predictor.width} "
                    f"wide where the default encoder's are {_DEFAULT_ENCODER_WIDTH}.",
                    "Name the encoder that made them (--encoder), or give the queries as numbers (--queries).",
                )
            self.warnings.append(f"This prior names no encoder; {DEFAULT_ENCODER} was assumed.")
        vectors = self.embed(name := full_name(chosen or fitted or DEFAULT_ENCODER), texts)
        if prior.fit and prior.fit.embedder_sha256 not in (None, self.weights_sha256):
            raise AnchorscopeError(
                f"The weights of {name} are not those that the prior was fitted with.",
                "Fit the prior again, or name a copy of the earlier encoder (--encoder).",
            )
        return vectors

    def check_encoder(self, prior: Prior, name: str | None, where: str = "") -> None:
        """Refuse another encoder than the prior's. The same weights under another name are the same encoder."""
        if not (name and prior.fit and prior.fit.embedder) or full_name(name) == full_name(prior.fit.embedder):
            return
        files = find_on_disk(full_name(name), "encoder") if prior.fit.embedder_sha256 and not where else None
        if not files or self._hash_weights(files) != prior.fit.embedder_sha256:
            opening = f"{where}: the prior" if where else "The prior"
            raise _other_encoder(f"{opening} was fitted with {prior.fit.embedder}", name)

    def embed(self, name: str, texts: Sequence[str]) -> np.ndarray:
        """With every text in the cache, it imports no torch."""
        plan = plan_model(name, "encoder", self.progress)
        files, device = (plan.on_disk, None) if plan.on_disk else self._prepare(plan)
        encoder_sha256, self.weights_sha256 = files.tree_hash(self.progress), self._hash_weights(files)
        self.inputs.append(Input("encoder", files.name, encoder_sha256))
        keys = {text: hash_bytes((encoder_sha256 + text).encode(errors="surrogatepass")) for text in texts}
        vectors: dict[str, np.ndarray] = {}
        with self._surviving_the_cache(), _open_cache() as cache:
            for text, key in keys.items():
                for (stored,) in cache.execute("SELECT vector FROM vectors WHERE key = ?", (key,)):
                    vectors[text] = np.frombuffer(stored, "<f4")
        missing = [text for text in keys if text not in vectors]
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            device = device or self._prepare(plan)[1]
            from engine.models.encoder import embed

            lot = missing[start : start + _TEXTS_AT_ONCE]
            vectors |= zip(lot, embed(files, lot, device, self.progress), strict=True)
            self._store([(keys[text], vectors[text].astype("<f4").tobytes()) for text in lot])
        return np.array([vectors[text] for text in texts], np.float32)

    def provenance(self, command: str, inputs: Sequence[Input]) -> Provenance:
        return Provenance.record(command, [*inputs, *self.inputs], self.device, self.packages)

    def _prepare(self, plan: ModelPlan) -> tuple[ModelFiles, str]:
        self.progress.stage("Importing torch and sentence-transformers")
        device = choose_device(self.compute)
        announce([plan], 4 * plan.parameters, device, self.compute, self.progress)
        self.device = device.label
        self.packages += ["torch", "sentence-transformers"]
        self.warnings += filter(None, [device.note])
        return plan.fetch(self.progress), device.name

    def _hash_weights(self, files: ModelFiles) -> str:
        weights = {name: path for name, path in files.files.items() if name.endswith(".safetensors")}
        return replace(files, files=weights).tree_hash(self.progress)

    def _store(self, entries: list[tuple[str, bytes]]) -> None:
        with self._surviving_the_cache(), _open_cache() as cache:
            cache.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", entries)
            cache.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_CACHED])

    @contextmanager
    def _surviving_the_cache(self) -> Iterator[None]:
        """A cache that cannot be used costs time, and never the job."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            warning = f"The cache {short_path(_cache_path())} could not be used: {first_line(error)} It may be deleted."
            self.warnings += [warning] * (warning not in self.warnings)


def _cache_path() -> Path:
    folder = os.environ.get(HOME_VARIABLE) or platformdirs.user_cache_path("anchorscope", appauthor=False)
    return Path(folder, "embeddings.sqlite")


@contextmanager
def _open_cache() -> Iterator[sqlite3.Connection]:
    _cache_path().parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(_cache_path())) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
        yield connection


def full_name(encoder: str) -> str:
    """A name that finds the same encoder from any folder. Journals often leave out sentence-transformers' prefix."""
    path = Path(os.path.expanduser(encoder))  # noqa: PTH111 (Path's raises on an unknown user)
    if os.path.exists(path):
        return short_path(path.resolve())
    return encoder if "/" in encoder or "\\" in encoder else f"sentence-transformers/{encoder}"


def _other_encoder(fact: str, other: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{fact}, and vectors from {other} do not mean the same.", "Use the first encoder, or embed and fit again."
    )
