"""Fitting a prior and querying one. With queries given as numbers, neither imports torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.findings import Ledger
from engine.core.output import check_output_folder
from engine.core.progress import Progress
from engine.core.results import Input, Provenance, command_line
from engine.core.wording import excerpt, short_path
from engine.models.costs import announce
from engine.models.devices import Compute, choose_device
from engine.models.locate import plan_model
from engine.prior.codebook import Codebook
from engine.prior.fitting import Settings, cautions, fit_predictor, record_codes
from engine.prior.folder import FILE_NAMES, PREDICTOR, CodeFacts, Fit, Prior, open_prior, write_prior
from engine.prior.predictor import check_temperature
from engine.prior.records import Journal, read_journal
from engine.prior.result import DEFAULT_TOP, PriorQuery, Ranking
from engine.prior.vectors import as_float32

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_DEFAULT_ENCODER_WIDTH = 384


@dataclass(frozen=True)
class FitRequest:
    records: Path
    out: Path
    settings: Settings = field(default_factory=Settings)
    encoder: str | None = None  # defaults to the journal's embedder
    force: bool = False
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        options = asdict(self.settings) | {"encoder": self.encoder} | self.compute.options()
        return command_line("prior", "fit", self.records, out=self.out, **options)


@dataclass(frozen=True)
class PredictRequest:
    path: Path
    text: str | None = None
    queries: Path | None = None
    temperature: float | None = None  # defaults to the predictor's
    top: int = DEFAULT_TOP
    encoder: str | None = None  # defaults to the one it was fitted with
    opened: Ranking | None = None  # query this result's prior instead of reading `path` again
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        options = {"text": self.text, "queries": self.queries, "temperature": self.temperature, "encoder": self.encoder}
        return command_line("prior", "predict", self.path, **options, top=self.top, **self.compute.options())


class _QueryLine(msgspec.Struct):
    query: list[float] | None = None
    text: str | None = None


@dataclass
class _Embedding:
    """Embeds texts, and remembers what that adds to the record of a run."""

    compute: Compute
    progress: Progress
    device: str = "cpu"
    inputs: list[Input] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def embed(self, name: str, texts: Sequence[str]) -> np.ndarray:
        plan = plan_model(name, "encoder", self.progress)
        self.progress.stage("Importing torch and sentence-transformers")
        device = choose_device(self.compute)
        announce([plan], 4 * plan.parameters, device, self.compute, self.progress)
        files = plan.fetch(self.progress)
        from engine.models.encoder import embed

        self.device = device.label
        self.inputs.append(Input("encoder", files.name, files.tree_hash(self.progress)))
        self.warnings += filter(None, [device.note])
        return embed(files, texts, device.name, self.progress)

    def provenance(self, command: str, inputs: Sequence[Input]) -> Provenance:
        packages = ["numpy", *(["torch", "sentence-transformers"] if self.inputs else [])]
        return Provenance.record(command, [*inputs, *self.inputs], self.device, packages)


def fit(request: FitRequest, progress: Progress) -> Ranking:
    request.settings.check()
    check_output_folder(request.out, FILE_NAMES, force=request.force)
    journal = read_journal(request.records, progress)
    codebook = Codebook.from_journal(journal, request.settings.capacity)
    embedding = _Embedding(request.compute, progress)
    if texts := journal.unembedded:
        name = _full_name(request.encoder or journal.embedder or DEFAULT_ENCODER)
        journal = journal.with_embeddings(embedding.embed(name, texts), name)
    progress.stage("Fitting")
    predictor = fit_predictor(journal, codebook, request.settings)
    records = Input.from_file("records", request.records)
    facts = Fit(
        settings=request.settings,
        embedder=_full_name(request.encoder) if request.encoder else journal.embedder,
        records_name=request.records.name,
        records_sha256=records.sha256,
        codes=_code_facts(journal, codebook),
        task_ids=journal.task_ids,
        task_texts=journal.task_texts,
        cautions=tuple(cautions(journal, codebook, predictor)),
    )
    prior = Prior(predictor, codebook, facts)
    progress.check()
    write_prior(prior, request.out, force=request.force)
    warnings = (*journal.warnings, *embedding.warnings, *facts.cautions)
    return Ranking(
        request.out.resolve().name,
        embedding.provenance(request.command(), [records]),
        warnings,
        prior,
        short_path(request.out),
    )


def predict(request: PredictRequest, progress: Progress) -> Ranking:
    """Rank the codes for each query. With neither a text nor queries, it only opens the prior."""
    ledger = Ledger()
    if request.opened:
        prior = request.opened.prior
        inputs = [entry for entry in request.opened.provenance.inputs if entry.role in ("predictor", "records")]
    else:
        prior = open_prior(request.path, ledger, progress)
        inputs = [Input.from_file("predictor", request.path / PREDICTOR if request.path.is_dir() else request.path)]
    temperature = check_temperature(prior.predictor.temperature if request.temperature is None else request.temperature)
    given = _read_queries(request)
    embedding = _Embedding(request.compute, progress)
    texts = [query for _, query in given if isinstance(query, str)]
    vectors = iter(embedding.embed(_encoder_for(prior, request.encoder, embedding.warnings), texts) if texts else ())
    queries = tuple(
        PriorQuery(label, next(vectors) if isinstance(query, str) else query, temperature) for label, query in given
    )
    for query in queries:
        prior.predictor.check_width(query.vector, excerpt(query.label, 60))
    inputs += [Input.from_file("queries", request.queries)] if request.queries else []
    return Ranking(
        title=excerpt(request.text, 60) if request.text else (request.queries or request.path).resolve().name,
        provenance=embedding.provenance(request.command() if given else command_line("show", request.path), inputs),
        warnings=(*ledger.warnings(), *embedding.warnings, *(prior.fit.cautions if prior.fit else ())),
        prior=prior,
        source=short_path(request.path),
        queries=queries,
        top=request.top,
    )


def _read_queries(request: PredictRequest) -> list[tuple[str, np.ndarray | str]]:
    """Each query's label, with its vector or its text."""
    lines = [] if request.text is None else [("The query", _QueryLine(text=request.text))]
    if request.queries:
        lines += [
            (where, jsonio.convert(value, _QueryLine, where)) for where, value in jsonio.read_records(request.queries)
        ]
        if not lines:
            raise AnchorscopeError(
                f"{request.queries.name} holds no queries.", "Write one object a line, with query or text."
            )
    queries: list[tuple[str, np.ndarray | str]] = []
    for where, line in lines:
        if line.query is not None:
            queries.append((line.text or where, as_float32(line.query, f"{where}: query")))
        elif line.text and line.text.strip():
            queries.append((line.text, line.text))
        else:
            raise AnchorscopeError(f"{where} has no text and no query vector.", "Give one of them.")
    return queries


def _encoder_for(prior: Prior, chosen: str | None, warnings: list[str]) -> str:
    fitted = prior.fit and prior.fit.embedder and _full_name(prior.fit.embedder)
    if chosen and fitted and _full_name(chosen) != fitted:
        warnings.append(f"The prior was fitted with {fitted}. Vectors from another encoder do not mean the same.")
    if name := chosen or fitted:
        return _full_name(name)
    if prior.predictor.width != _DEFAULT_ENCODER_WIDTH:
        raise AnchorscopeError(
            f"This prior names no encoder, and its vectors are {prior.predictor.width} "
            f"wide where the default encoder's are {_DEFAULT_ENCODER_WIDTH}.",
            "Name the encoder that made them (--encoder), or give the queries as numbers (--queries).",
        )
    warnings.append(f"This prior names no encoder; {DEFAULT_ENCODER} was assumed.")
    return DEFAULT_ENCODER


def _full_name(encoder: str) -> str:
    """A name that finds the same encoder from any folder. Journals often leave out sentence-transformers' prefix."""
    path = Path(encoder).expanduser()
    if path.exists():
        return short_path(path.resolve())
    return encoder if "/" in encoder else f"sentence-transformers/{encoder}"


def _code_facts(journal: Journal, codebook: Codebook) -> tuple[CodeFacts, ...]:
    codes = record_codes(journal, codebook)
    return tuple(
        CodeFacts(
            name=journal.labels.get(graph) or graph.name(),
            runs=int((codes == code).sum()),
            mean_utility=float(journal.utility[codes == code].mean()),
            mean_tokens=float(journal.tokens[codes == code].mean()),
        )
        for code, graph in enumerate(codebook.codes)
    )
