"""The journal of past runs: one record per run of one task under one graph."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.prior.errors import prior_error
from engine.prior.graphs import Graph
from engine.prior.vectors import as_float32


class _Line(msgspec.Struct):
    task_id: Annotated[str, msgspec.Meta(min_length=1)]
    topology: Any
    utility: Annotated[float, msgspec.Meta(ge=0, le=1)]
    tokens: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    query: Annotated[list[float], msgspec.Meta(min_length=1)] | None = None
    text: str | None = None
    label: str | None = None
    embedder: str | None = None


@dataclass(frozen=True, eq=False)
class Journal:
    """Records as columns. Tasks and graphs are numbered in order of first appearance."""

    task_ids: tuple[str, ...]
    task_texts: tuple[str, ...]  # empty where none was given
    graphs: tuple[Graph, ...]
    labels: dict[Graph, str]
    queries: tuple[np.ndarray | str, ...]  # a float32 vector, or a text still to be embedded
    task: np.ndarray  # [R], into task_ids
    graph: np.ndarray  # [R], into graphs
    query: np.ndarray  # [R], into queries
    utility: np.ndarray  # [R]
    tokens: np.ndarray  # [R]
    embedder: str | None
    warnings: tuple[str, ...]

    @property
    def unembedded(self) -> list[str]:
        return list(dict.fromkeys(query for query in self.queries if isinstance(query, str)))

    def with_embeddings(self, vectors: np.ndarray, embedder: str) -> "Journal":
        """`vectors` holds one row for each of `unembedded`."""
        by_text = dict(zip(self.unembedded, vectors, strict=True))
        queries = tuple(by_text[query] if isinstance(query, str) else query for query in self.queries)
        if len(widths := {len(query) for query in queries}) > 1:
            raise prior_error(
                "QueryDimMismatch",
                f"{embedder} gives vectors {vectors.shape[1]} wide, "
                f"and the journal's own are {(widths - {vectors.shape[1]}).pop()} wide",
                "Choose the encoder that made the journal's vectors.",
            )
        return replace(self, queries=queries, embedder=embedder)

    def normalized_tokens(self) -> np.ndarray:
        """Each run's tokens over the mean of its task's runs, failed ones included."""
        normalized: np.ndarray = self.tokens / (np.bincount(self.task, self.tokens) / np.bincount(self.task))[self.task]
        return normalized


def read_journal(path: Path, progress: Progress) -> Journal:
    progress.stage(f"Reading {path.name}")
    builder = _Builder()

    def on_torn_line(where: str) -> None:
        builder.warnings.append(f"{where} is incomplete, probably an interrupted write, and was skipped.")

    for where, value in jsonio.read_records(path, on_torn_line):
        builder.add(jsonio.convert_record(value, _Line, where), where)
        progress.check()
    if not builder.rows:
        raise prior_error("NoRecords", f"{path.name} holds no records", "Give JSON Lines with one run a line.")
    return builder.finish()


class _Builder:
    def __init__(self) -> None:
        self.rows: list[tuple[int, int, int, float, int]] = []
        self.warnings: list[str] = []
        self._tasks: dict[str, int] = {}
        self._texts: dict[str, str] = {}
        self._graphs: dict[Graph, int] = {}
        self._labels: dict[Graph, str] = {}
        self._queries: list[np.ndarray | str] = []
        self._latest_query: dict[str, int] = {}
        self._team_size: int | None = None
        self._width: int | None = None
        self._embedder: str | None = None

    def add(self, line: _Line, where: str) -> None:
        graph = Graph.parse(line.topology, f"{where}: topology")
        self._team_size = self._team_size or graph.n
        if graph.n != self._team_size:
            raise prior_error(
                "SizeMismatch", f"{where}: topology has {graph.n} agents, and earlier ones have {self._team_size}"
            )
        self._embedder = self._embedder or line.embedder
        if line.embedder and line.embedder != self._embedder:
            raise AnchorscopeError(
                f"{where}: embedder is {line.embedder!r}, and earlier lines say {self._embedder!r}.",
                "Keep one journal per embedder.",
            )
        if line.label:
            self._labels.setdefault(graph, line.label)
        if line.text:
            self._texts.setdefault(line.task_id, line.text)
        task = self._tasks.setdefault(line.task_id, len(self._tasks))
        number = self._graphs.setdefault(graph, len(self._graphs))
        self.rows.append((task, number, self._query_of(line, where), line.utility, line.tokens))

    def _query_of(self, line: _Line, where: str) -> int:
        if line.query is not None:
            self._width = self._width or len(line.query)
            if len(line.query) != self._width:
                raise prior_error(
                    "QueryDimMismatch", f"{where}: query is {len(line.query)} wide, and earlier ones are {self._width}"
                )
            self._queries.append(as_float32(line.query, f"{where}: query"))
        elif line.text and line.text.strip():
            self._queries.append(line.text)
        elif line.task_id in self._latest_query:
            return self._latest_query[line.task_id]
        else:
            raise AnchorscopeError(
                f"{where} has neither query nor text, and is its task's first line.", "Add one of them."
            )
        self._latest_query[line.task_id] = len(self._queries) - 1
        return len(self._queries) - 1

    def finish(self) -> Journal:
        task, graph, query, utility, tokens = (np.array(column) for column in zip(*self.rows, strict=True))
        return Journal(
            task_ids=tuple(self._tasks),
            task_texts=tuple(self._texts.get(task_id, "") for task_id in self._tasks),
            graphs=tuple(self._graphs),
            labels=self._labels,
            queries=tuple(self._queries),
            task=task,
            graph=graph,
            query=query,
            utility=utility,
            tokens=tokens,
            embedder=self._embedder,
            warnings=tuple(self.warnings),
        )
