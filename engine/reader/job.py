"""This module answers questions: it audits the artifact, loads the models, finds the documents, and generates."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Partial, Progress
from engine.core.results import Input
from engine.core.wording import count, excerpt, short_path
from engine.reader.artifact import QWEN_FP8_BACKBONE
from engine.reader.corpus.collection import read_corpus
from engine.reader.diagnosis import diagnose, relevance_warning
from engine.reader.features import closest_first, features_of, reordered
from engine.reader.handoff import AgentState, handoff_problem, make_patch, read_state
from engine.reader.pipeline import Pipeline, load_pipeline, open_artifact
from engine.reader.queries import Query, places_of, read_queries
from engine.reader.request import AskRequest
from engine.reader.result import Answer, Answers, Search
from engine.reader.retrieval import retrieve
from engine.reader.scoring import holds

_LONGEST_PASSAGE = 600  # characters; a shorter one makes a sharper citation


def ask(request: AskRequest, progress: Progress) -> Answers:
    if request.expected is not None and not holds(request.expected, request.expected):
        raise AnchorscopeError("The expected answer has no letter or digit.", "Give its words, or leave it out.")
    source = request.queries or request.corpus
    assert source is not None
    audit_log = AuditLog()
    artifact = open_artifact(request.reader, audit_log, progress)
    state = read_state(request.state) if request.state else None
    limits = request.max_new_tokens, artifact.needs.max_new_tokens, state.budget.max_output_tokens if state else None
    request_within_limits = replace(request, max_new_tokens=min(filter(None, limits)))
    search = vectors = None
    if request.corpus:
        question = _corpus_question(request, state)
        passage_chars = min(artifact.needs.max_document_chars or _LONGEST_PASSAGE, _LONGEST_PASSAGE)
        corpus = read_corpus(source, passage_chars, progress)
        pipeline = load_pipeline(request.reader, artifact, request.compute, audit_log, progress)
        query, vectors, search = retrieve(corpus, question, pipeline.documents, request, pipeline.encoder, progress)
        queries, inputs = [query], [Input("corpus", short_path(source), corpus.sha256)]
    else:
        queries, inputs = _select_queries(source, request, state), [Input.from_file("queries", source)]
        if artifact.sizes:  # before the models are loaded, where that is possible
            _check_queries(queries, request, artifact.sizes.documents, state)
        pipeline = load_pipeline(request.reader, artifact, request.compute, audit_log, progress)
    _check_queries(queries, request, pipeline.documents, state)
    for query in queries:
        _check_length(query, pipeline, request_within_limits.max_new_tokens, state)
    answered = [_answer(query, vectors, search, pipeline, request_within_limits, progress) for query in queries]

    retriever = {"retriever_id": "dense-cosine" if search else "fixed-list", "implementation": source.name}
    patches = tuple(
        make_patch(answer, state, pipeline.fingerprint(), retriever, audit_log.warnings() + notes)
        for answer, notes in (() if any(map(handoff_problem, queries)) else answered)
    )
    doubts = [
        f"Query {answer.query.id}: {words}" if len(queries) > 1 else words
        for answer, _ in answered
        if (words := relevance_warning(answer))
    ]
    warnings = [*doubts, *pipeline.warnings(audit_log), *(note for _, notes in answered for note in notes)]
    if request.handoff and not all(document.corpus_revision for query in queries for document in query.documents):
        warnings.append("Documents with no corpus_revision are identified in the hand-off by a hash of their content.")
    if request.state:
        inputs.append(Input.from_file("state", request.state))
    return Answers(
        title=excerpt(queries[0].question, 60) if len(queries) == 1 else f"{len(queries)} questions of {source.name}",
        provenance=pipeline.provenance(request.command(), inputs),
        warnings=(*warnings, *(search.warnings() if search else ())),
        readings=tuple(answer for answer, _ in answered),
        base_model_confirmed=pipeline.base_model_confirmed,
        fingerprint=pipeline.fingerprint(),
        findings=tuple(audit_log.findings),
        handoffs=patches,
        search=search,
        documents_were_chosen=bool(request.documents),
    )


def _check_length(query: Query, pipeline: Pipeline, max_new_tokens: int, state: AgentState | None) -> None:
    budget = state.budget.max_context_tokens if state else None
    if overflow := pipeline.overflow(pipeline.reader.prompts.build(query), max_new_tokens, budget):
        raise AnchorscopeError(f"The prompt for query {query.id} {overflow}.", "Shorten the question or the documents.")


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
    if request.expected and len(queries) > 1:
        raise AnchorscopeError(
            f"{name} has {len(queries):,} queries, and an expected answer is for one.", "Choose it by its id."
        )
    return queries


def _check_queries(queries: list[Query], request: AskRequest, documents: int, state: AgentState | None) -> None:
    for query in queries:
        found = len(query.documents)
        if not query.question.strip():
            raise AnchorscopeError(f"The question of query {query.id} is blank.", "Write a question.")
        if found > documents or (found < documents and not (request.corpus or request.documents)):
            raise AnchorscopeError(
                f"Query {query.id} has {count(found, 'document')}; this artifact reads exactly {documents}.",
                f"Retrieve that many, or choose up to {documents} of them.",
            )
        if (request.handoff or state) and (problem := handoff_problem(query)):
            raise AnchorscopeError(f"No hand-off can be made. {problem}", "Correct the documents.")


def _answer(
    query: Query,
    vectors: np.ndarray | None,
    search: Search | None,
    pipeline: Pipeline,
    request: AskRequest,
    progress: Progress,
) -> tuple[Answer, list[str]]:
    """Return one answer and the notes on it. A search gives the `vectors`. The partial result is the text so far."""
    import torch

    from engine.reader.explanation import compare_with_plain, measure_effects
    from engine.reader.rformer import tensor_hash

    if vectors is None:
        progress.stage(f"Embedding with {pipeline.encoder.files.label}")
        vectors = pipeline.encoder.embed(pipeline.encoder.texts(query), progress)
    reader, needs, max_new_tokens = pipeline.reader, pipeline.artifact.needs, request.max_new_tokens
    order = closest_first(vectors[0], vectors[1:])
    is_out_of_order = needs.ranked and order != sorted(order)
    if is_out_of_order and not request.documents:
        query, vectors = query.with_documents(order), reordered(vectors, order)
    features = features_of(vectors)
    conditioning, prompt = reader.condition(features), reader.prompts.build(query)
    progress.stage(f"Answering “{excerpt(query.question, 50)}”")  # an answer's length is not known
    torch.manual_seed(request.seed)
    generation = reader.generate(
        prompt, conditioning.projection, max_new_tokens, lambda text: progress.report(Partial(text))
    )
    if not generation.text:
        raise AnchorscopeError(
            f"The reader gave an empty answer to query {query.id}.", "Allow more new tokens, or use a trained artifact."
        )
    answer = Answer(
        query=query,
        features=features,
        relevance_logits=tuple(conditioning.relevance_logits[0].tolist()),
        prompt=prompt,
        anchor=generation.text,
        output_ids=generation.tokens,
        rformer_output_sha256=tensor_hash(conditioning.hidden),
        projection_output_sha256=tensor_hash(conditioning.projection),
        min_new_tokens=int(generation.was_kept_going or needs.backbone == QWEN_FP8_BACKBONE),
    )
    if request.explain or request.expected:
        progress.stage("Measuring what the answer rests on", 2 * len(features))
        answer = replace(answer, effects=measure_effects(reader, query, generation, progress))
    if request.explain or request.plain:
        progress.stage("Answering without the markers")
        answer = replace(answer, plain=compare_with_plain(reader, query, generation, max_new_tokens, progress))
    if request.expected:
        shown, is_chosen = reader.prompts.shown(query), bool(request.documents)
        answer = replace(answer, diagnosis=diagnose(answer, request.expected, shown, search, is_chosen=is_chosen))

    notes = reader.prompts.notes(query)
    if len(features) < (trained_on := pipeline.documents):
        notes.append(
            f"The reader was trained on {trained_on} documents and read {len(features)}, so its relevance is less sure."
        )
    if is_out_of_order:
        outcome = "and these are not" if request.documents else "so they were sorted"
        notes.append(f"This artifact was trained on documents in falling rerank order, {outcome}.")
    subject = "The answer" if request.corpus else f"The answer to query {query.id}"
    if not generation.has_ended:
        notes.append(f"{subject} reached the limit of {max_new_tokens} new tokens.")
    if answer.min_new_tokens:
        notes.append(f"{subject} was kept from stopping at once (min_new_tokens=1).")
    return answer, notes
