"""Selects the questions that a request asks, and checks that the reader can take them."""

from dataclasses import replace
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.reader import handoff
from engine.reader.handoff import AgentState
from engine.reader.queries import Query, places_of, read_queries
from engine.reader.request import AskRequest


def corpus_question(request: AskRequest, state: AgentState | None) -> str:
    question = request.question if request.question is not None or not state else state.query
    if not (question and question.strip()):
        raise AnchorscopeError("The question is blank or missing.", "Write a question (--question).")
    if state and question.strip() != state.query.strip():
        raise AnchorscopeError(f"The agent's state asks another question, {state.query!r}.", "Leave the question out.")
    if request.query_id is not None:
        raise AnchorscopeError("An id chooses among queries, and a corpus has none.", "Leave the id out.")
    return question


def select_queries(path: Path, request: AskRequest, state: AgentState | None) -> list[Query]:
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


def check_queries(queries: list[Query], request: AskRequest, documents: int, state: AgentState | None) -> None:
    for query in queries:
        found = len(query.documents)
        if not query.question.strip():
            raise AnchorscopeError(f"The question of query {query.id} is blank.", "Write a question.")
        if found > documents or (found < documents and not (request.corpus or request.documents)):
            raise AnchorscopeError(
                f"Query {query.id} has {count(found, 'document')}; this artifact reads exactly {documents}.",
                f"Retrieve that many, or choose up to {documents} of them.",
            )
        if (request.handoff or state) and (obstacle := handoff.obstacle(query)):
            raise AnchorscopeError(f"No hand-off can be made. {obstacle}", "Correct the documents.")
