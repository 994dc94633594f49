"""The reader's job: audit the artifact, load the models, find the documents, and answer each question."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import excerpt, short_path
from engine.reader import handoff
from engine.reader.artifact import Artifact
from engine.reader.corpus.collection import read_corpus
from engine.reader.corpus.retrieval import retrieve
from engine.reader.corpus.search import Search
from engine.reader.diagnosis import diagnose, doubt
from engine.reader.handoff import AgentState
from engine.reader.queries import Query
from engine.reader.questions import check_queries, corpus_question, select_queries
from engine.reader.request import AskRequest
from engine.reader.result import Answers, Reading
from engine.reader.scoring import holds
from engine.reader.setup import Setup, open_artifact, set_up

_LONGEST_PASSAGE = 600  # characters; a shorter one makes a sharper citation


@dataclass(frozen=True)
class _Ready:
    """The loaded reader, and the questions with their documents."""

    setup: Setup
    queries: list[Query]
    source: Input
    search: Search | None = None  # these two are of a corpus, which is asked one question
    vectors: np.ndarray | None = None


def ask(request: AskRequest, progress: Progress) -> Answers:
    if request.expected is not None and not holds(request.expected, request.expected):
        raise AnchorscopeError("The expected answer has no letter or digit.", "Give its words, or leave it out.")
    source = request.queries or request.corpus
    assert source is not None
    audit_log = AuditLog()
    artifact = open_artifact(request.reader, audit_log, progress)
    state = handoff.read_state(request.state) if request.state else None
    limits = request.max_new_tokens, artifact.needs.max_new_tokens, state.budget.max_output_tokens if state else None
    request_within_limits = replace(request, max_new_tokens=min(filter(None, limits)))
    ready = (_from_corpus if request.corpus else _from_queries)(source, request, artifact, state, audit_log, progress)
    setup, queries = ready.setup, ready.queries
    check_queries(queries, request, setup.documents, state)
    for query in queries:
        _check_length(query, setup, request_within_limits.max_new_tokens, state)
    answered = [_answer(query, ready, request_within_limits, progress) for query in queries]

    retriever = {"retriever_id": "dense-cosine" if ready.search else "fixed-list", "implementation": source.name}
    patches = tuple(
        handoff.make_patch(reading, state, setup.fingerprint(), retriever, audit_log.warnings() + notes)
        for reading, notes in (() if any(map(handoff.obstacle, queries)) else answered)
    )
    doubts = [
        f"Query {reading.query.id}: {words}" if len(queries) > 1 else words
        for reading, _ in answered
        if (words := doubt(reading))
    ]
    warnings = [*doubts, *setup.warnings(audit_log), *(note for _, notes in answered for note in notes)]
    if request.handoff and not all(document.corpus_revision for query in queries for document in query.documents):
        warnings.append("Documents with no corpus_revision are identified in the hand-off by a hash of their content.")
    inputs = [ready.source, *([Input.from_file("state", request.state)] if request.state else [])]
    return Answers(
        title=excerpt(queries[0].question, 60) if len(queries) == 1 else f"{len(queries)} questions of {source.name}",
        provenance=setup.provenance(request.command(), inputs),
        warnings=(*warnings, *(ready.search.warnings() if ready.search else ())),
        readings=tuple(reading for reading, _ in answered),
        base_model_confirmed=setup.base_model_confirmed,
        fingerprint=setup.fingerprint(),
        findings=tuple(audit_log.findings),
        handoffs=patches,
        search=ready.search,
        documents_were_chosen=bool(request.documents),
    )


def _from_corpus(
    path: Path,
    request: AskRequest,
    artifact: Artifact,
    state: AgentState | None,
    audit_log: AuditLog,
    progress: Progress,
) -> _Ready:
    question = corpus_question(request, state)
    corpus = read_corpus(path, min(artifact.needs.max_document_chars or _LONGEST_PASSAGE, _LONGEST_PASSAGE), progress)
    setup = set_up(request.reader, artifact, request.compute, audit_log, progress)
    query, vectors, search = retrieve(corpus, question, setup.documents, request, setup.encoder, progress)
    return _Ready(setup, [query], Input("corpus", short_path(path), corpus.sha256), search, vectors)


def _from_queries(
    path: Path,
    request: AskRequest,
    artifact: Artifact,
    state: AgentState | None,
    audit_log: AuditLog,
    progress: Progress,
) -> _Ready:
    queries, source = select_queries(path, request, state), Input.from_file("queries", path)
    if artifact.sizes:  # before the models are loaded, where that is possible
        check_queries(queries, request, artifact.sizes.documents, state)
    return _Ready(set_up(request.reader, artifact, request.compute, audit_log, progress), queries, source)


def _answer(query: Query, ready: _Ready, request: AskRequest, progress: Progress) -> tuple[Reading, list[str]]:
    from engine.reader.answering import answer

    setup, vectors = ready.setup, ready.vectors
    if vectors is None:
        progress.stage(f"Embedding with {setup.encoder.files.label}")
        vectors = setup.encoder.embed(setup.encoder.texts(query), progress)
    reading, notes = answer(query, vectors, setup, request, progress)
    if request.expected:
        shown = setup.reader.prompts.shown(reading.query)
        diagnosis = diagnose(reading, request.expected, shown, ready.search, is_chosen=bool(request.documents))
        reading = replace(reading, diagnosis=diagnosis)
    return reading, notes


def _check_length(query: Query, setup: Setup, max_new_tokens: int, state: AgentState | None) -> None:
    budget = state.budget.max_context_tokens if state else None
    if overflow := setup.overflow(setup.reader.prompts.build(query), max_new_tokens, budget):
        raise AnchorscopeError(f"The prompt for query {query.id} {overflow}.", "Shorten the question or the documents.")
