"""In a communication graph, an edge (i, j) means that agent j reads agent i's output."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.prior.errors import prior_error

MAX_AGENTS = 64

_EdgeRule = Callable[[int, int, int], bool]  # (i, j, n)
# The first that matches names a graph.
_SHAPES: dict[str, _EdgeRule] = {
    "complete": lambda i, j, n: True,
    "chain": lambda i, j, n: j == i + 1,
    "star": lambda i, j, n: i == 0,
    "supervisor": lambda i, j, n: 0 in (i, j),
    "fan_in": lambda i, j, n: j == n - 1,
    "ring": lambda i, j, n: j == (i + 1) % n,
    "independent": lambda i, j, n: False,
}
_ALIASES = {"debate": "complete", "pipeline": "chain"}
_PROTOCOL_GRAPHS = 6


class _EdgeList(msgspec.Struct):
    n: int
    edges: list[tuple[int, int]]


@dataclass(frozen=True)
class Graph:
    """A graph says which of the agents 0 to n − 1 reads which. Relabelled copies count as different graphs."""

    n: int
    edges: tuple[tuple[int, int], ...]  # sorted, without repeats

    @classmethod
    def of(cls, n: int, edges: Iterable[tuple[int, int]], where: str = "The graph") -> "Graph":
        if n < 2:
            raise prior_error("TeamTooSmall", f"{where} has {n} agents, and a team needs two")
        if n > MAX_AGENTS:
            raise AnchorscopeError(
                f"{where} has {n:,} agents; the limit is {MAX_AGENTS}.", "Name the configuration instead."
            )
        ordered = tuple(sorted(set(edges)))
        for i, j in ordered:
            if i == j or not (0 <= i < n and 0 <= j < n):
                raise prior_error("BadEdge", f"{where} has the edge {i}→{j}, a loop or outside agents 0 to {n - 1}")
        return cls(n, ordered)

    @classmethod
    def parse(cls, value: Any, where: str) -> "Graph":
        """Read a graph from `{"n", "edges"}` or from a bare 0/1 matrix."""
        if not isinstance(value, list):
            listed = jsonio.convert_record(value, _EdgeList, where)
            return cls.of(listed.n, listed.edges, where)
        matrix = jsonio.convert(value, list[list[float | bool]], where)
        if any(len(row) != len(matrix) for row in matrix):
            raise prior_error("NotSquare", f"{where} is a matrix that is not square")
        if any(entry not in (0, 1) for row in matrix for entry in row):
            raise prior_error("BadEdge", f"{where} is a matrix with an entry other than 0 or 1")
        return cls.of(
            len(matrix), ((i, j) for i, row in enumerate(matrix) for j, entry in enumerate(row) if entry), where
        )

    def flat(self) -> list[int]:
        """List the off-diagonal entries of the adjacency matrix, row by row."""
        present = set(self.edges)
        return [int(edge in present) for edge in permutations(range(self.n), 2)]

    def distance(self, other: "Graph") -> int:
        if self.n != other.n:
            raise prior_error("SizeMismatch", f"Teams of {self.n} and {other.n} agents cannot be compared")
        return len(set(self.edges).symmetric_difference(other.edges))

    def name(self) -> str:
        custom = f"custom, {count(len(self.edges), 'edge')}"
        return next((name for name in _SHAPES if shape(name, self.n) == self), custom)

    def mermaid(self) -> str:
        agents = (f'    a{agent}["agent {agent}"]' for agent in range(self.n))
        return "\n".join(["flowchart LR", *agents, *(f"    a{i} --> a{j}" for i, j in self.edges)]) + "\n"


class Edges(tuple[tuple[int, int], ...]):
    """This tuple of edges remembers its graph, because edges alone do not tell the size of the team."""

    graph: Graph

    @classmethod
    def of(cls, graph: Graph) -> "Edges":
        edges = cls(graph.edges)
        edges.graph = graph
        return edges


Team = Graph | str  # a configuration's name stands in where its graph is not known


def parse_team(value: Any, where: str) -> Team:
    if not isinstance(value, str):
        return Graph.parse(value, where)
    if not value.strip():
        raise AnchorscopeError(f"{where} is empty.", "Give a graph or a name.")
    return value.strip()


def team_name(team: Team) -> str:
    return team if isinstance(team, str) else team.name()


def name_key(name: str) -> str:
    """Make a key that is equal for names that differ only in case, spacing, Unicode form or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def is_shape(name: str) -> bool:
    return _ALIASES.get(name, name) in _SHAPES


@lru_cache(maxsize=256)
def shape(name: str, n: int) -> Graph:
    """Make a named graph of `n` agents, such as chain or star."""
    if not is_shape(name):
        raise AnchorscopeError(f"There is no shape called {name!r}.", f"Use one of {', '.join(_SHAPES)}.")
    Graph.of(n, ())  # a team too large is refused before its pairs are listed
    rule = _SHAPES[_ALIASES.get(name, name)]
    return Graph.of(n, ((i, j) for i, j in permutations(range(n), 2) if rule(i, j, n)))


def collection_protocol(n: int) -> list[Graph]:
    """List the graphs to run on each training task: three named shapes, then repeatable random ones."""

    def sample(seed: int) -> Graph:
        pairs = permutations(range(n), 2)
        return Graph.of(
            n, ((i, j) for i, j in pairs if hashlib.sha256(f"er:{n}:{seed}:{i}:{j}".encode()).digest()[0] < 128)
        )

    graphs = dict.fromkeys(shape(name, n) for name in ("complete", "chain", "star"))
    for seed in range(100):
        if len(graphs) < _PROTOCOL_GRAPHS:
            graphs.setdefault(sample(seed))
    return list(graphs)
