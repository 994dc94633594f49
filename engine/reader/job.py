"""The reader's job: audit the artifact, load the models, find the documents, and answer each question."""

from dataclasses import replace

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.findings import Ledger
from engine.core.progress import Partial, Progress
from engine.core.results import Input
from engine.core.wording import count, excerpt, short_path
from engine.reader import handoff
from engine.reader.artifact import QWEN_FP8_BACKBONE
from engine.reader.corpus.collection import Corpus, read_corpus
from engine.reader.corpus.retrieval import retrieve
from engine.reader.doubts import doubt
from engine.reader.features import closest_first, features_of
from engine.reader.handoff import AgentState
from engine.reader.queries import Query, places_of, read_queries
from engine.reader.request import AskRequest, check_new_tokens, check_seed
from engine.reader.result import Answers, Reading
from engine.reader.setup import Setup, open_artifact, set_up

_LONGEST_PASSAGE = 600  # characters; a shorter one makes a sharper citation


def ask(request: AskRequest, progress: Progress) -> Answers:
    check_new_tokens(request.max_new_tokens)
    check_seed(request.seed)
    source = request.queries or request.corpus
    if source is None or (request.queries and request.corpus):
        raise AnchorscopeError("The reader needs one source of documents.", "Give either --corpus or --queries.")
    ledger = Ledger()
    artifact = open_artifact(request.reader, ledger, progress)
    state = handoff.read_state(request.state) if request.state else None
    limits = request.max_new_tokens, artifact.needs.max_new_tokens, state.budget.max_output_tokens if state else None
    max_new_tokens = min(filter(None, limits))
    search, skipped = None, []
    if request.corpus:
        question = _corpus_question(request, state)
        corpus = read_corpus(
            source, min(artifact.needs.max_document_chars or _LONGEST_PASSAGE, _LONGEST_PASSAGE), progress
        )
        setup = set_up(request.reader, artifact, request.compute, ledger, progress)
        query, vectors, search = retrieve(corpus, question, setup.documents, request.documents, setup.encoder, progress)
        queries, inputs = [query], [Input("corpus", short_path(source), corpus.sha256)]
        skipped = _corpus_notes(corpus)
    else:
        queries, inputs = _select_queries(request, state), [Input.from_file("queries", source)]
        if artifact.sizes:  # before the models are loaded, where that is possible
            _check_queries(queries, request, artifact.sizes.documents, state)
        setup = set_up(request.reader, artifact, request.compute, ledger, progress)
    _check_queries(queries, request, setup.documents, state)
    for query in queries:
        _check_length(query, setup, max_new_tokens, state)

    warnings = [
        *filter(None, [setup.device.note]),
        *ledger.warnings(),
        *setup.encoder.cache.warnings,
    ]
    retriever = {"retriever_id": "dense-cosine" if search else "fixed-list", "implementation": source.name}
    can_hand_off = not any(map(handoff.obstacle, queries))
    readings, patches = [], []
    for query in queries:
        if not search:
            progress.stage(f"Embedding with {setup.encoder.files.label}")
            vectors = setup.encoder.embed(setup.encoder.texts(query), progress)
        reading, notes = _read(query, vectors, setup, request, max_new_tokens, progress)
        if can_hand_off:
            patches.append(
                handoff.make_patch(reading, state, setup.fingerprint(), retriever, ledger.warnings() + notes)
            )
        readings.append(reading)
        warnings += notes
    if request.for_handoff and not all(document.corpus_revision for query in queries for document in query.documents):
        warnings.append("Documents with no corpus_revision are identified in the hand-off by a hash of their content.")
    doubts = [
        f"Query {reading.query.id}: {words}" if len(readings) > 1 else words
        for reading in readings
        if (words := doubt(reading))
    ]
    inputs += [Input.from_file("state", request.state)] if request.state else []
    return Answers(
        title=excerpt(queries[0].question, 60) if len(queries) == 1 else f"{len(queries)} questions of {source.name}",
        provenance=setup.provenance(request.command(), inputs),
        warnings=(*doubts, *warnings, *skipped),
        readings=tuple(readings),
        base_model_confirmed=setup.base_model_confirmed,
        fingerprint=setup.fingerprint(),
        findings=tuple(ledger.findings),
        handoffs=tuple(patches),
        search=search,
        documents_were_chosen=bool(request.documents),
    )


def _read(
    query: Query, vectors: np.ndarray, setup: Setup, request: AskRequest, max_new_tokens: int, progress: Progress
) -> tuple[Reading, list[str]]:
    """One answer, and notes on it. The partial result is the answer so far, as text."""
    import torch

    from engine.reader.explanation import compare_with_plain, measure_effects
    from engine.reader.rformer import tensor_hash

    def on_text(text: str) -> None:
        progress.advance()
        progress.report(Partial(text))

    reader, needs = setup.reader, setup.artifact.needs
    order = closest_first(vectors[0], vectors[1:])
    is_out_of_order = needs.ranked and order != sorted(order)
    if is_out_of_order and not request.documents:
        query, vectors = query.with_documents(order), vectors[[0, *(place + 1 for place in order)]]
    features = features_of(vectors)
    conditioning = reader.condition(features)
    progress.stage(f"Answering “{excerpt(query.question, 50)}”", max_new_tokens)
    torch.manual_seed(request.seed)
    draft = reader.draft(reader.prompts.build(query), conditioning.projection, max_new_tokens, on_text)
    if not draft.text:
        raise AnchorscopeError(
            f"The reader gave an empty answer to query {query.id}.", "Allow more new tokens, or use a trained artifact."
        )
    reading = Reading(
        query=query,
        features=features,
        relevance_logits=tuple(conditioning.relevance_logits[0].tolist()),
        prompt=draft.prompt,
        anchor=draft.text,
        output_ids=draft.tokens,
        rformer_output_sha256=tensor_hash(conditioning.hidden),
        projection_output_sha256=tensor_hash(conditioning.projection),
        min_new_tokens=int(draft.was_kept_going or needs.backbone == QWEN_FP8_BACKBONE),
    )
    if request.explain:
        progress.stage("Measuring what the answer rests on", 2 * len(features))
        reading = replace(reading, effects=measure_effects(reader, query, draft, progress))
    if request.explain or request.plain:
        progress.stage("Answering without the markers", max_new_tokens)
        reading = replace(reading, plain=compare_with_plain(reader, query, draft, max_new_tokens, progress))
    subject = "The answer" if request.corpus else f"The answer to query {query.id}"
    notes = {
        f"The reader was trained on {setup.documents} documents and read {len(features)}, "
        "so its relevance is less sure.": len(features) < setup.documents,
        "This artifact was trained on documents in falling rerank order, "
        f"{'and these are not' if request.documents else 'so they were sorted'}.": is_out_of_order,
        f"{subject} reached the limit of {max_new_tokens} new tokens.": not draft.has_ended,
        f"{subject} was kept from stopping at once (min_new_tokens=1).": reading.min_new_tokens,
    }
    return reading, reader.prompts.notes(query) + [note for note, applies in notes.items() if applies]


def _corpus_question(request: AskRequest, state: AgentState | None) -> str:
    question = request.question if request.question is not None or not state else state.query
    if not (question and question.strip()):
        raise AnchorscopeError("The question is blank or missing.", "Write a question (--question).")
    if state and question.strip() != state.query.strip():
        raise AnchorscopeError(f"The agent's state asks another question, {state.query!r}.", "Leave --question out.")
    if request.query_id is not None:
        raise AnchorscopeError("An id chooses among queries, and a corpus has none.", "Leave --id out.")
    return question


def _corpus_notes(corpus: Corpus) -> list[str]:
    whole = len(corpus.skipped) - corpus.partly_read
    parts = {count(whole, "file"): whole, f"part of {count(corpus.partly_read, 'file')}": corpus.partly_read}
    return [f"Skipped {' and '.join(words for words, amount in parts.items() if amount)}."] if corpus.skipped else []


def _select_queries(request: AskRequest, state: AgentState | None) -> list[Query]:
    assert request.queries is not None
    queries, name = read_queries(request.queries), request.queries.name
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
    return queries


def _check_queries(queries: list[Query], request: AskRequest, documents: int, state: AgentState | None) -> None:
    for query in queries:
        found = len(query.documents)
        if not query.question.strip():
            raise AnchorscopeError(f"The question of query {query.id} is blank.", "Write a question.")
        if found > documents or (found < documents and not (request.corpus or request.documents)):
            raise AnchorscopeError(
                f"Query {query.id} has {count(found, 'document')}; this artifact reads exactly {documents}.",
                f"Retrieve that many, or choose up to {documents} by their ids (--document).",
            )
        if (request.for_handoff or state) and (obstacle := handoff.obstacle(query)):
            raise AnchorscopeError(f"No hand-off can be made. {obstacle}", "Correct the documents.")


def _check_length(query: Query, setup: Setup, max_new_tokens: int, state: AgentState | None) -> None:
    budget = state.budget.max_context_tokens if state else None
    if overflow := setup.overflow(setup.reader.prompts.build(query), max_new_tokens, budget):
        raise AnchorscopeError(f"The prompt for query {query.id} {overflow}.", "Shorten the question or the documents.")
