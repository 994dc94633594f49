"""This module answers questions: it audits the artifact, loads the models, finds the documents, and generates."""

from dataclasses import replace
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import count, excerpt, short_path
from engine.reader.answering import Answerer, passage_chars
from engine.reader.artifact import Artifact
from engine.reader.corpus.collection import read_corpus
from engine.reader.diagnosis import relevance_warning
from engine.reader.evidence import Ranker, best_first, renumbered
from engine.reader.handoff import AgentState, handoff_problem, make_patch, read_state
from engine.reader.pipeline import Pipeline, load_pipeline, open_artifact
from engine.reader.queries import Query, places_of, read_queries
from engine.reader.request import AskRequest
from engine.reader.result import Answers
from engine.reader.retrieval import Found, Retriever, load_retriever, retrieve
from engine.reader.scoring import holds


def ask(request: AskRequest, progress: Progress) -> Answers:
    _check_request(request)
    source = request.queries or request.corpus
    assert source is not None
    audit_log = AuditLog()
    artifact = open_artifact(request.reader, audit_log, progress)
    state = read_state(request.state) if request.state else None
    expected = (request.expected,) if request.expected else ()
    if request.corpus:
        question = _corpus_question(request, state)
        corpus = read_corpus(source, passage_chars(artifact), progress)
        pipeline = load_pipeline(request.reader, artifact, request.compute, audit_log, progress)
        retriever = load_retriever(pipeline, request.answering, question, corpus.passages, progress)
        found = [retrieve(corpus, question, pipeline.documents, retriever, progress, request.documents, expected)]
        inputs = [Input("corpus", short_path(source), corpus.sha256)]
        _check_queries([found[0].query], request, artifact, pipeline.documents, state)
    else:
        queries, inputs = _select_queries(source, request, state), [Input.from_file("queries", source)]
        if artifact.sizes:  # before the models are loaded, where that is possible
            _check_queries(queries, request, artifact, artifact.sizes.documents, state)
        pipeline = load_pipeline(request.reader, artifact, request.compute, audit_log, progress)
        _check_queries(queries, request, artifact, pipeline.documents, state)
        retriever, found = _rank_given(queries, request, pipeline, progress)
    answerer = Answerer(pipeline, retriever, request, state, progress)
    for own in found:
        answerer.check_length(own)
    answered, search = [answerer.answer(own, expected) for own in found], found[0].search

    how = {"retriever_id": "words-and-meaning" if search else "fixed-list", "implementation": source.name}
    qualifies = all(answer.arm == "r2ag" and not handoff_problem(answer.query) for answer, _ in answered)
    patches = tuple(
        make_patch(answer, state, pipeline.fingerprint(), how, audit_log.warnings() + notes)
        for answer, notes in (answered if qualifies else ())
    )
    doubts = [
        f"Query {answer.query.id}: {words}" if len(found) > 1 else words
        for answer, _ in answered
        if (words := relevance_warning(answer))
    ]
    warnings = [*doubts, *retriever.notes, *pipeline.warnings(audit_log)]
    warnings += [note for _, notes in answered for note in notes]
    if request.handoff and not all(document.corpus_revision for own in found for document in own.query.documents):
        warnings.append("Documents with no corpus_revision are identified in the hand-off by a hash of their content.")
    if request.state:
        inputs.append(Input.from_file("state", request.state))
    return Answers(
        title=excerpt(found[0].query.question, 60) if len(found) == 1 else f"{len(found)} questions of {source.name}",
        provenance=pipeline.provenance(request.command(), [*retriever.inputs, *inputs]),
        warnings=(*warnings, *(search.warnings() if search else ())),
        readings=tuple(answer for answer, _ in answered),
        base_model_confirmed=pipeline.base_model_confirmed,
        fingerprint=pipeline.fingerprint(),
        findings=tuple(audit_log.findings),
        handoffs=patches,
        search=search,
        documents_were_chosen=bool(request.documents),
        has_markers=pipeline.has_markers,
    )


def _check_request(request: AskRequest) -> None:
    for name, words in (("expected answer", request.expected), ("answer to explain", request.answer)):
        if words is not None and not holds(words, words):
            raise AnchorscopeError(f"The {name} has no letter or digit.", "Give its words, or leave it out.")
    if (request.handoff or request.state) and (request.answer or request.answering.arm == "plain"):
        raise AnchorscopeError("A hand-off holds R²AG’s own answer.", "Leave out --answer and --arm.")


def _rank_given(
    queries: list[Query], request: AskRequest, pipeline: Pipeline, progress: Progress
) -> tuple[Retriever, list[Found]]:
    """Rank the sentences of the user's own documents, which keep their order. Of too many, the best are kept."""
    retriever = Retriever(None, Ranker(None, pipeline.device), None)
    if pipeline.reader.prompts.template.reads_evidence or request.answering.reranker:
        documents = [document for query in queries for document in query.documents]
        retriever = load_retriever(pipeline, request.answering, queries[0].question, documents, progress, False)
    progress.stage("Ranking the sentences", len(queries))
    found = []
    for query in queries:
        evidence = retriever.ranker.evidence(query, progress)
        kept = sorted(best_first(evidence, len(query.documents))[: pipeline.documents])
        found.append(Found(query.with_documents(kept), renumbered(evidence, kept)))
        progress.advance()
    return retriever, found


def _corpus_question(request: AskRequest, state: AgentState | None) -> str:
    question = request.question if request.question is not None or not state else state.query
    if not (question and question.strip()):
        raise AnchorscopeError("The question is blank or missing.", "Write a question (--question).")
    if state and question.strip() != state.query.strip():
        raise AnchorscopeError(f"The agent's state asks another question, {state.query!r}.", "Leave the question out.")
    if request.query_id is not None:
        raise AnchorscopeError("An id chooses among queries, and a corpus has none.", "Leave the id out.")
    return question


def _select_queries(path: Path, request: AskRequest, state: AgentState | None) -> list[Query]:
    queries, name = read_queries(path), path.name
    if request.query_id is not None:
        first_ids = ", ".join(query.id for query in queries[:5])
        queries = [query for query in queries if query.id == request.query_id]
        if not queries:
            raise AnchorscopeError(
                f"{name} has no query with the id {request.query_id!r}.", f"Its ids include {first_ids}."
            )
    if request.question is not None:
        queries = [replace(query, question=request.question) for query in queries]
    if state:
        queries = [query for query in queries if query.question.strip() == state.query.strip()]
        if not queries:
            raise AnchorscopeError(
                f"The agent's state asks {state.query!r}, and no query in {name} does.",
                "Give the documents retrieved for it.",
            )
    if ids := request.documents:
        queries = [query.with_documents(places_of(ids, query.documents, f"Query {query.id}")) for query in queries]
    if (request.expected or request.answer) and len(queries) > 1:
        which = "an expected answer" if request.expected else "an answer to explain"
        raise AnchorscopeError(f"{name} has {len(queries):,} queries, and {which} is for one.", "Choose it by its id.")
    return queries


def _check_queries(
    queries: list[Query], request: AskRequest, artifact: Artifact, documents: int, state: AgentState | None
) -> None:
    takes_any_number = artifact.needs.evidence_frame and not (request.handoff or state or request.documents)
    for query in queries:
        found = len(query.documents)
        if not query.question.strip():
            raise AnchorscopeError(f"The question of query {query.id} is blank.", "Write a question.")
        is_wrong = found > documents or (found < documents and not (request.corpus or request.documents))
        if is_wrong and not (found and takes_any_number):
            raise AnchorscopeError(
                f"Query {query.id} has {count(found, 'document')}; this artifact reads exactly {documents}.",
                f"Retrieve that many, or choose up to {documents} of them.",
            )
        if (request.handoff or state) and (problem := handoff_problem(query)):
            raise AnchorscopeError(f"No hand-off can be made. {problem}", "Correct the documents.")
