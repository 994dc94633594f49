"""A fit and a check both start from past runs, which a journal, a table or a fitted prior holds."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import count, short_path, without_flags
from engine.models.devices import Compute
from engine.prior.embedding import TextEmbedder
from engine.prior.history import History, Repeats
from engine.prior.importing.job import ImportRequest, convert
from engine.prior.importing.recognition import needs_importing
from engine.prior.journal import Journal, read_journal
from engine.prior.method.prior import Prior
from engine.prior.method.settings import Settings
from engine.prior.ranking.predict import load_prior
from engine.prior.ranking.result import Ranking
from engine.prior.storage import is_prior


@dataclass(frozen=True)
class Origin:
    """It names the file that the runs were first read from, and the encoder of their vectors."""

    name: str
    sha256: str
    embedder: str | None
    embedder_sha256: str | None
    embedder_prompt: str | None


class PastRuns:
    history: History

    def __init__(
        self,
        path: Path,
        encoder: str | None,
        compute: Compute,
        progress: Progress,
        opened: Ranking | History | None = None,
    ) -> None:
        """What is `opened` stands in for `path`. Bare runs are embedded from their tasks' texts."""
        self._path, self._encoder, self.embedding = path, encoder, TextEmbedder(compute, progress)
        self._source: Journal | Prior
        if isinstance(opened, History):
            self._source = Journal(opened, opened.task_texts, opened.runs.task, None, ())
            self.inputs, self.warnings = [Input("records", short_path(path), "")], list[str]()
        elif opened or is_prior(path):
            self._source, self.inputs, self.warnings = load_prior(path, opened, progress)
            self.embedding.check_encoder(self._source, encoder)
        else:
            self._source, records = open_journal(path, progress)
            self.inputs, self.warnings = [records], list(self._source.warnings)
        if self._source.history is None:
            raise AnchorscopeError(f"{path.name} does not hold its runs.", "Give its journal instead.")
        self.history = self._source.history

    @property
    def settings(self) -> Settings:
        return self._source.settings if isinstance(self._source, Prior) else Settings()

    @property
    def is_embedded(self) -> bool:
        return isinstance(self._source, Prior) or not self._source.unembedded

    def directions(self, repeats: Repeats) -> np.ndarray:
        """Give each task's unit vector, as float32 [T, d]. This embeds any texts."""
        if isinstance(self._source, Prior):
            return self._source.predictor.directions
        self._source = self.embedding.of_journal(self._source.with_repeats(repeats), self._encoder)
        return self._source.directions()

    @property
    def origin(self) -> Origin:
        """The encoder is known once `directions` has been called."""
        if isinstance(self._source, Journal):
            encoder = self._source.embedder, self.embedding.weights_sha256, self.embedding.prompt
            return Origin(self._path.name, self.inputs[0].sha256, *encoder)
        fit = self._source.fit
        assert fit is not None
        return Origin(fit.records_name, fit.records_sha256, fit.embedder, fit.embedder_sha256, fit.embedder_prompt)


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    """Read a journal, or a table that imports as it stands."""
    try:
        journal = read_journal(path, progress)
    except AnchorscopeError:
        if not needs_importing(path):
            raise
        journal = _of_table(path, progress)
    return journal, Input("records", short_path(path), journal.sha256)


def _of_table(path: Path, progress: Progress) -> Journal:
    imported, journal, _ = convert(ImportRequest(path), progress)
    command = command_line("prior", "import", path, out="journal.jsonl")
    if journal is None or imported.bad_rows:
        cause = (
            without_flags(imported.failure.cause)
            if imported.failure
            else f"{path.name} has {count(len(imported.bad_rows), 'bad row')}. {imported.bad_rows[0].message}"
        )
        advice = f"{imported.failure.next_step} " if imported.failure else ""
        raise AnchorscopeError(cause, f"{advice}Import it first: {command}")
    warnings = imported.warnings
    if any(warning != without_flags(warning) for warning in warnings):
        warnings += (f"To read the table another way, add those flags to: {command}",)
    digests = [table.sha256 for table in imported.provenance.inputs]
    return replace(
        journal, warnings=warnings, sha256=hash_bytes("".join(digests).encode()) if digests[1:] else digests[0]
    )
