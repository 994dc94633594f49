"""The short list of graphs that the prior chooses among. A code is a position in it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from engine.core import jsonio
from engine.prior.errors import prior_error
from engine.prior.graphs import Graph
from engine.prior.records import Journal

DEFAULT_CAPACITY = 16

_SUCCESS = 0.5  # a run counts as a success strictly above this utility


class _File(msgspec.Struct):
    n: int
    codes: list[Any]


@dataclass(frozen=True)
class Codebook:
    n: int
    codes: tuple[Graph, ...]

    @classmethod
    def of(cls, graphs: Iterable[Graph]) -> "Codebook":
        codes = tuple(dict.fromkeys(graphs))
        if not codes:
            raise prior_error("EmptyCodebook", "The codebook lists no graphs")
        if any(graph.n != codes[0].n for graph in codes):
            raise prior_error("SizeMismatch", "The codebook's graphs have different team sizes")
        return cls(codes[0].n, codes)

    @classmethod
    def from_journal(cls, journal: Journal, capacity: int = DEFAULT_CAPACITY) -> "Codebook":
        """The graphs that succeeded most often; on a tie, the one that succeeded first."""
        if capacity < 1:
            raise prior_error("BadConfig", f"The capacity is {capacity}", "Allow at least one code.")
        successes = Counter(journal.graph[journal.utility > _SUCCESS].tolist())
        if not successes:
            raise prior_error(
                "NoRecords", f"No run has a utility above {_SUCCESS}", "Record some successful runs first."
            )
        return cls.of(journal.graphs[graph] for graph, _ in successes.most_common(capacity))

    @classmethod
    def parse(cls, value: Any, where: str) -> "Codebook":
        file = jsonio.convert(value, _File, where)
        codebook = cls.of(Graph.parse(graph, f"{where}: code {code}") for code, graph in enumerate(file.codes))
        if codebook.n != file.n:
            raise prior_error("SizeMismatch", f"{where} states {file.n} agents, and its graphs have {codebook.n}")
        if len(codebook.codes) != len(file.codes):
            raise prior_error("BadConfig", f"{where} lists a graph twice")
        return codebook

    def encode(self, graph: Graph) -> int:
        """The nearest code, and the lowest on a tie."""
        return min(range(len(self.codes)), key=lambda code: self.codes[code].distance(graph))
