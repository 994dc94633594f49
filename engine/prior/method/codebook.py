"""The codebook is the short list of graphs that the prior chooses among. A code is a position in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.prior.errors import prior_error
from engine.prior.graphs import Graph, Team, parse_team
from engine.prior.history import History

NO_CODE = -1


class _File(msgspec.Struct):
    n: int
    codes: list[Any]


@dataclass(frozen=True)
class Codebook:
    n: int  # 0 where every code is only a name
    codes: tuple[Team, ...]

    @classmethod
    def of(cls, teams: Iterable[Team]) -> "Codebook":
        codes = tuple(dict.fromkeys(teams))
        if not codes:
            raise prior_error("EmptyCodebook", "The codebook lists no graphs")
        if len(sizes := {team.n for team in codes if isinstance(team, Graph)}) > 1:
            raise prior_error("SizeMismatch", "The codebook's graphs have different team sizes")
        return cls(max(sizes, default=0), codes)

    @classmethod
    def from_history(cls, history: History, capacity: int) -> "Codebook":
        """Keep the graphs that succeeded most often, and on a tie the one that succeeded first."""
        successful, successes = dict.fromkeys(history.runs.team[history.runs.succeeded].tolist()), history.successes
        if not successful:
            raise prior_error("NoRecords", "No run has a utility above 0.5", "Record some successful runs first.")
        return cls.of(history.teams[team] for team in sorted(successful, key=lambda team: -successes[team])[:capacity])

    @classmethod
    def parse(cls, value: Any, where: str) -> "Codebook":
        file = jsonio.convert(value, _File, where)
        codebook = cls.of(parse_team(team, f"{where}: code {code}") for code, team in enumerate(file.codes))
        if codebook.n != file.n:
            raise prior_error("SizeMismatch", f"{where} states {file.n} agents, and its graphs have {codebook.n}")
        if len(codebook.codes) != len(file.codes):
            raise AnchorscopeError(f"{where} lists a graph twice.", "Correct the file.")
        return codebook

    def encode(self, team: Team) -> int:
        """Find a team's nearest code, the lowest on a tie. A name is near only to itself, so it may have no code."""
        if isinstance(team, str):
            return self.codes.index(team) if team in self.codes else NO_CODE
        distances = ((graph.distance(team), code) for code, graph in enumerate(self.codes) if isinstance(graph, Graph))
        return min(distances, default=(0, NO_CODE))[1]

    def run_codes(self, history: History) -> np.ndarray:
        codes: np.ndarray = np.array([self.encode(team) for team in history.teams])[history.runs.team]
        return codes

    def team_numbers(self, history: History) -> np.ndarray:
        """Give each code's place among the teams of the history that the codebook was made from."""
        return np.array([history.teams.index(team) for team in self.codes])

    def features(self, teams: Sequence[Team]) -> np.ndarray:
        """Encode teams for the proxy, as float32 [len, F]: the flat graph, then a 1 for the code that a team names."""
        names = [team for team in self.codes if isinstance(team, str)]
        no_graph = [0] * (self.n * (self.n - 1))
        rows = [
            (team.flat() if isinstance(team, Graph) and self.n else no_graph) + [team == name for name in names]
            for team in teams
        ]
        return np.array(rows, np.float32)
