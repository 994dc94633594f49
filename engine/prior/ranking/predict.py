"""The job `predict` queries a prior. It imports torch only to embed a new text."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.options import Option, Request
from engine.core.progress import Progress
from engine.core.records import read_records
from engine.core.results import Input
from engine.core.shell import command_line
from engine.core.wording import excerpt, short_path
from engine.models.devices import Compute
from engine.prior.embedding import TextEmbedder
from engine.prior.method.prior import DEFAULT_TOP, Prior
from engine.prior.method.settings import Head, check_temperature, temperature_cautions
from engine.prior.ranking.result import PriorQuery, Ranking
from engine.prior.storage import PREDICTOR, open_prior
from engine.prior.vectors import as_float32

_AS_FITTED = "the one that it was fitted with"


@dataclass(frozen=True)
class PredictRequest(Request):
    name = "prior predict"
    purpose = "choose a model or a team for a query"
    exclusive = "text", "queries"
    needs_one = True

    path: Annotated[Path, Option("Prior", "a fitted folder or a predictor file", role="path", positional=True)]
    text: Annotated[str | None, Option("Query", "one query")] = None
    queries: Annotated[Path | None, Option("Queries", "JSON Lines with query (numbers) or text")] = None
    temperature: Annotated[
        float | None, Option("Temperature β", "the kernel head’s temperature", "B", unset=_AS_FITTED)
    ] = None
    encoder: Annotated[str | None, Option("Encoder", "embeds the texts", role="model", unset=_AS_FITTED)] = None
    head: Annotated[Head | None, Option("Head", "the head that answers", unset=_AS_FITTED)] = None
    top: Annotated[
        int,
        Option("Codes", "how many codes to list, and for the selector to score", "M", at_least=0, recorded="always"),
    ] = DEFAULT_TOP
    opened: Ranking | None = None  # query this result's prior instead of reading `path` again
    compute: Compute = field(default_factory=Compute)


class _QueryLine(msgspec.Struct):
    query: list[float] | None = None
    text: str | None = None
    embedder: str | None = None


def predict(request: PredictRequest, progress: Progress) -> Ranking:
    """Rank the codes for each query. With neither a text nor queries, it only opens the prior."""
    prior, inputs, warnings = load_prior(request.path, request.opened, progress)
    temperature = check_temperature(prior.predictor.temperature if request.temperature is None else request.temperature)
    if prior.head(request.head) == "mlp" and request.temperature is not None and not request.opened:
        warnings.append("The temperature moves only the kernel head, and the MLP head answered (--head).")
    if prior.routes(request.head) and request.temperature is not None and not request.opened:
        warnings.append("The temperature moves only the kernel head, and the router answered (--head).")
    warnings += temperature_cautions(temperature) if temperature != prior.predictor.temperature else []
    embedding = TextEmbedder(request.compute, progress)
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
        warnings=(*warnings, *embedding.warnings, *_fit_cautions(prior)),
        prior=prior,
        source=short_path(request.path),
        queries=queries,
        top=request.top,
        head=request.head,
    )
    return replace(ranking, warnings=(*_far_warnings(ranking), *ranking.warnings))


def load_prior(path: Path, opened: Ranking | None, progress: Progress) -> tuple[Prior, list[Input], list[str]]:
    """Audit and open a prior, unless it is open already. Also give the inputs to record and the audit's warnings."""
    if opened:
        return opened.prior, [item for item in opened.provenance.inputs if item.role in ("predictor", "records")], []
    prior = open_prior(path, audit_log := AuditLog(), progress)
    return prior, [Input.from_file("predictor", path / PREDICTOR if path.is_dir() else path)], audit_log.warnings()


def _far_warnings(ranking: Ranking) -> list[str]:
    total = len(ranking.queries)
    if not total or (limit := ranking.prior.predictor.far_threshold) is None:
        return []
    if not (far := sum(bool(ranking.answer(index).is_far) for index in range(total))):
        return []
    which = "The query is" if total == 1 else f"{far:,} of {total:,} queries lie"
    reason = f"95 % of them have a closer neighbour (a cosine of {limit:.2f} or more)"
    return [f"{which} far from every past task: {reason}."]


def _fit_cautions(prior: Prior) -> list[str]:
    if prior.fit is None:
        return []
    history = prior.history
    if history and not prior.router and history.repeats == "sum" and len(history.pairs) < len(history.runs):
        summed = (
            "This prior was fitted with repeated runs summed, which favours the teams that were run most often. "
            "Fit it again to have them averaged."
        )
        return [*prior.fit.cautions, summed]
    return list(prior.fit.cautions)


def _read_queries(request: PredictRequest, prior: Prior, embedding: TextEmbedder) -> list[tuple[str, np.ndarray | str]]:
    """Give each query's label, with its vector or its text."""
    lines = [] if request.text is None else [("The query", _QueryLine(text=request.text))]
    if request.queries:
        lines += [(where, jsonio.convert(value, _QueryLine, where)) for where, value in read_records(request.queries)]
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
            raise AnchorscopeError(
                f"{where} has no text and no query vector.", "Give a text, or in a file the key text or query."
            )
    return queries
