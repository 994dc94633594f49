"""Fitting a prior and querying one. Only training the networks, and embedding a new text, import torch."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys
from engine.core.findings import Ledger
from engine.core.output import check_output_folder
from engine.core.progress import Progress
from engine.core.results import Input, command_line
from engine.core.wording import excerpt, short_path
from engine.models.devices import Compute, choose_device
from engine.prior.check.baseline import best_fixed, uncoded_findings
from engine.prior.codebook import Codebook
from engine.prior.diagnostics import CodeUse, Coverage
from engine.prior.embedding import Embedding
from engine.prior.fitting import Head, Settings, fit_predictor, temperature_cautions
from engine.prior.folder import FILE_NAMES, PREDICTOR, open_prior, write_prior
from engine.prior.history import History
from engine.prior.importing.table import is_run_table
from engine.prior.predictor import check_temperature, spread
from engine.prior.prior import CodeFacts, Fit, Prior
from engine.prior.records import Journal, read_journal
from engine.prior.result import PriorQuery, Ranking
from engine.prior.selection import DEFAULT_TOP
from engine.prior.vectors import as_float32


@dataclass(frozen=True)
class FitRequest:
    records: Path
    out: Path
    settings: Settings = field(default_factory=Settings)
    encoder: str | None = None  # defaults to the journal's embedder
    force: bool = False
    compute: Compute = field(default_factory=Compute)
    selector: bool = False  # train the MLP head and the proxy, even though the kernel head answers

    def command(self) -> str:
        options = asdict(self.settings) | {"selector": self.selector, "encoder": self.encoder} | self.compute.options()
        return command_line("prior", "fit", self.records, out=self.out, **options)


@dataclass(frozen=True)
class PredictRequest:
    path: Path
    text: str | None = None
    queries: Path | None = None
    temperature: float | None = None  # defaults to the predictor's
    top: int = DEFAULT_TOP
    encoder: str | None = None  # defaults to the one it was fitted with
    head: Head | None = None  # likewise
    opened: Ranking | None = None  # query this result's prior instead of reading `path` again
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        options = {name: getattr(self, name) for name in ("text", "queries", "temperature", "encoder", "head", "top")}
        return command_line("prior", "predict", self.path, **options, **self.compute.options())


class _QueryLine(msgspec.Struct):
    query: list[float] | None = None
    text: str | None = None
    embedder: str | None = None


def fit(request: FitRequest, progress: Progress) -> Ranking:
    settings = request.settings
    settings.check()
    check_output_folder(request.out, FILE_NAMES, force=request.force)
    journal, records = open_journal(request.records, progress)
    history, embedding = journal.history, Embedding(request.compute, progress)
    codebook = Codebook.from_history(history, settings.capacity)
    journal = embedding.of_journal(journal, request.encoder)
    progress.stage("Fitting")
    predictor = fit_predictor(history, journal.directions(), codebook, settings)
    networks, cautions = None, []
    epochs: dict[str, int] = {}
    if request.selector or settings.head == "mlp":
        start_torch(embedding)
        from engine.prior.training import FEWEST_TO_HOLD_BACK, MOST_EPOCHS, train_networks

        progress.stage("Training the MLP head and the proxy", 2 * MOST_EPOCHS)
        networks, epochs = train_networks(history, codebook, predictor, settings.seed, progress)
        if history.task_count < FEWEST_TO_HOLD_BACK:
            cautions.append(
                f"With fewer than {FEWEST_TO_HOLD_BACK} tasks none can be held back, so the networks were trained "
                f"for {MOST_EPOCHS} epochs and have probably learnt their tasks by heart."
            )
    codes = _code_facts(history, codebook)
    head = networks if networks and settings.head == "mlp" else predictor
    use = CodeUse.of(head.priors(predictor.directions[spread(history.task_count)]).argmax(axis=1), len(codes))
    findings = Coverage.of(history, codebook, predictor.directions).findings(history)
    findings += use.findings([code.name for code in codes])
    findings += uncoded_findings(history, codebook, best_fixed(history, codebook, settings.cost_weight))
    facts = Fit(
        settings=settings,
        embedder=journal.embedder,
        records_name=request.records.name,
        records_sha256=records.sha256,
        codes=codes,
        task_ids=history.task_ids,
        task_texts=history.task_texts,
        cautions=(
            *settings.cautions(),
            *(finding.message for finding in findings if finding.status == "warning"),
            *cautions,
        ),
        embedder_sha256=embedding.weights_sha256,
        cost_unit=history.cost_unit,
        teams=history.teams,
        team_names=history.team_names,
        epochs=epochs,
    )
    prior = Prior(predictor, codebook, facts, history.runs, networks)
    progress.stage(f"Writing {request.out.name}")
    write_prior(prior, request.out, force=request.force)
    return Ranking(
        request.out.resolve().name,
        embedding.provenance(request.command(), [records]),
        (*journal.warnings, *embedding.warnings, *facts.cautions),
        prior,
        short_path(request.out),
    )


def predict(request: PredictRequest, progress: Progress) -> Ranking:
    """Rank the codes for each query. With neither a text nor queries, it only opens the prior."""
    prior, inputs, warnings = load_prior(request.path, request.opened, progress)
    temperature = check_temperature(prior.predictor.temperature if request.temperature is None else request.temperature)
    if prior.head(request.head) == "mlp" and request.temperature is not None and not request.opened:
        warnings.append("The temperature moves only the kernel head, and the MLP head answered. See --head.")
    warnings += temperature_cautions(temperature) if temperature != prior.predictor.temperature else []
    embedding = Embedding(request.compute, progress)
    embedding.check_encoder(prior, request.encoder)
    given = _read_queries(request, prior, embedding)
    texts = [query for _, query in given if isinstance(query, str)]
    vectors = iter(embedding.of_queries(prior, texts, request.encoder) if texts else ())
    queries = tuple(
        PriorQuery(label, next(vectors) if isinstance(query, str) else query, temperature) for label, query in given
    )
    for query in queries:
        prior.predictor.check_width(query.vector, excerpt(query.label, 60))
    inputs += [Input.from_file("queries", request.queries)] if request.queries else []
    ranking = Ranking(
        title=excerpt(request.text, 60) if request.text else (request.queries or request.path).resolve().name,
        provenance=embedding.provenance(request.command() if given else command_line("show", request.path), inputs),
        warnings=(*warnings, *embedding.warnings, *(prior.fit.cautions if prior.fit else ())),
        prior=prior,
        source=short_path(request.path),
        queries=queries,
        top=request.top,
        head=request.head,
    )
    return replace(ranking, warnings=(*ranking.far_warnings(), *ranking.warnings))


def load_prior(path: Path, opened: Ranking | None, progress: Progress) -> tuple[Prior, list[Input], list[str]]:
    """An audited prior, or the one that is already open, with the inputs to record and its audit's warnings."""
    if opened:
        return opened.prior, [item for item in opened.provenance.inputs if item.role in ("predictor", "records")], []
    prior = open_prior(path, ledger := Ledger(), progress)
    return prior, [Input.from_file("predictor", path / PREDICTOR if path.is_dir() else path)], ledger.warnings()


def open_journal(path: Path, progress: Progress) -> tuple[Journal, Input]:
    try:
        journal = read_journal(path, progress)
    except AnchorscopeError as error:
        if is_run_table(path):
            detail = f" {error.cause}" if mentions_keys(path, "task_id") else ""
            raise AnchorscopeError(
                f"{path.name} is a table of runs, not yet a journal.{detail}",
                "Make one from it with `anchorscope prior import`.",
            ) from error
        raise
    return journal, Input("records", short_path(path), journal.sha256)


def start_torch(embedding: Embedding) -> None:
    """Before training, which always runs on the CPU."""
    embedding.progress.stage("Importing torch")
    choose_device(replace(embedding.compute, device="cpu"))
    embedding.packages.append("torch")


def _read_queries(request: PredictRequest, prior: Prior, embedding: Embedding) -> list[tuple[str, np.ndarray | str]]:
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
            embedding.check_encoder(prior, line.embedder, where)
            queries.append((line.text or where, as_float32(line.query, f"{where}: query")))
        elif line.text and line.text.strip():
            queries.append((line.text, line.text))
        else:
            raise AnchorscopeError(f"{where} has no text and no query vector.", "Give one of them.")
    return queries


def _code_facts(history: History, codebook: Codebook) -> tuple[CodeFacts, ...]:
    codes = codebook.run_codes(history)
    by_code = (history.runs.where(codes == code) for code in range(len(codebook.codes)))
    return tuple(
        CodeFacts(history.team_names[team], len(runs), float(runs.utility.mean()), float(runs.cost.mean()))
        for team, runs in zip(codebook.team_numbers(history), by_code, strict=True)
    )
