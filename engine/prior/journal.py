"""A journal has a record for each run of one task under one team. This module reads and checks the records."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, too_new
from engine.core.files import MAX_TEXT_BYTES, decode_text, read_bytes
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.records import json_records
from engine.core.wording import excerpt, listed
from engine.prior.errors import prior_error
from engine.prior.graphs import Graph, Team, is_shape, name_key, parse_team, team_name
from engine.prior.history import TOKENS, History, Repeats, Runs
from engine.prior.vectors import as_float32, unit

JOURNAL_VERSION = 1
MOST_LINES = 5_000_000  # of a journal or a table, and as many JSON objects

_LEAST_COST = 1e-30  # of those above 0, which is what a local model costs


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    task_id: Annotated[str, msgspec.Meta(min_length=1)]
    text: str | None = None
    label: str | None = None
    topology: Any
    utility: Annotated[float, msgspec.Meta(ge=0, le=1)]
    tokens: Annotated[int, msgspec.Meta(ge=0, le=2**53)] | None = None
    cost: Any = None  # with its unit, in place of tokens. Beside them it is a field of someone else's, and ignored.
    cost_unit: Any = None
    embedder: str | None = None
    query: Annotated[list[float], msgspec.Meta(min_length=1)] | None = None

    @classmethod
    def parse(cls, value: Any, where: str) -> "Record":
        check_version(value, where)
        return jsonio.convert_record(value, cls, where)

    def line(self) -> bytes:
        """Encode the record as a line of ASCII, so that a torn write cannot split a character."""
        return jsonio.dumps(self).encode() + b"\n"


class _OtherCost(msgspec.Struct):
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e30)]
    cost_unit: Annotated[str, msgspec.Meta(min_length=1)]


@dataclass(frozen=True, eq=False)
class Journal:
    history: History
    queries: tuple[np.ndarray | str, ...]  # a float32 vector, or a text still to be embedded
    query: np.ndarray  # [R], into queries
    embedder: str | None
    warnings: tuple[str, ...]
    sha256: str = ""  # of the file that it was read from

    @property
    def unembedded(self) -> list[str]:
        return list(dict.fromkeys(query for query in self.queries if isinstance(query, str)))

    def with_embeddings(self, vectors: np.ndarray, embedder: str) -> "Journal":
        """Replace the texts with their vectors, given as one row for each of `unembedded`."""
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

    def with_repeats(self, repeats: Repeats) -> "Journal":
        return replace(self, history=self.history.with_repeats(repeats))

    def directions(self) -> np.ndarray:
        """Return each task's mean query, scaled to length 1, as float32 [T, d]. Texts must be embedded first."""
        tasks, weights = self.history.runs.task, self.history.weights
        query_task = np.zeros(len(self.queries), np.intp)
        query_task[self.query] = tasks
        totals = np.zeros((self.history.task_count, len(self.queries[0])))
        for task, uses, vector in zip(query_task, np.bincount(self.query, weights), self.queries, strict=True):
            totals[task] += uses * np.asarray(vector, np.float64)
        return unit(totals / np.bincount(tasks, weights)[:, None])[0].astype(np.float32)


class JournalBuilder:
    """It holds records to the rules between lines. A record that it refuses leaves no trace."""

    def __init__(self) -> None:
        self.rows: list[tuple[int, int, float, float, int, int]] = []
        self.warnings: list[str] = []
        self._tasks: dict[str, int] = {}
        self._texts: dict[str, str] = {}
        self._parsed: dict[bytes, Team] = {}
        self._teams: dict[Team, int] = {}
        self._labels: dict[int, dict[str, None]] = {}
        self._queries: list[np.ndarray | str] = []
        self._latest_query: dict[str, int] = {}
        self._team_size: int | None = None
        self._width: int | None = None
        self._embedder: str | None = None
        self._cost_unit: str | None = None

    def add(self, record: Record, where: str, line: int = 0) -> None:
        team, (cost, cost_unit) = self._team_of(record, where), self._cost_of(record, where)
        query = self._query_of(record, where)
        if record.embedder and self._embedder not in (None, record.embedder):
            raise AnchorscopeError(
                f"{where}: embedder is {record.embedder!r}, and earlier lines say {self._embedder!r}.",
                "Keep one journal per embedder.",
            )
        self._embedder, self._cost_unit = self._embedder or record.embedder or None, cost_unit
        self._team_size = team.n if isinstance(team, Graph) else self._team_size
        self._width = len(query) if isinstance(query, np.ndarray) else self._width
        if query is not None:
            self._latest_query[record.task_id] = len(self._queries)
            self._queries.append(query)
        task = self._tasks.setdefault(record.task_id, len(self._tasks))
        number = self._teams.setdefault(team, len(self._teams))
        if record.label:
            self._labels.setdefault(number, {}).setdefault(record.label)
        if record.text:
            self._texts.setdefault(record.task_id, record.text)
        self.rows.append((task, number, record.utility, cost, line, self._latest_query[record.task_id]))

    def finish(self) -> Journal:
        *columns, query = (np.array(column) for column in zip(*self.rows, strict=True))
        teams, names, numbers, warnings = self._joined_teams()
        columns[1] = numbers[columns[1]]
        history = History(
            task_ids=tuple(self._tasks),
            task_texts=tuple(self._texts.get(task_id, "") for task_id in self._tasks),
            teams=tuple(teams),
            team_names=tuple(names),
            cost_unit=self._cost_unit or TOKENS,
            runs=Runs(*columns),
        )
        merged = [list(labels) for labels in self._labels.values() if len(labels) > 1][:1]
        warnings += [f"The labels {a!r} and {b!r} have the same graph, so they count as one." for a, b, *_ in merged]
        spellings: dict[str, str] = {}
        for name in (team for team in teams if isinstance(team, str)):
            if (first := spellings.setdefault(name_key(name), name)) != name:
                warnings.append(f"The names {first!r} and {name!r} look alike, but count as two configurations.")
        warnings += _stray_zeros(history)
        return Journal(history, tuple(self._queries), query, self._embedder, (*self.warnings, *warnings))

    def _joined_teams(self) -> tuple[list[Team], list[str], np.ndarray, list[str]]:
        """Merge each team that is only a name with the journal's graph of that name.

        It gives the teams that remain, their names, the new number of each team that was read, and warnings.
        """
        graphs = [team for team in self._teams if isinstance(team, Graph)]
        meanings: dict[Team, Team] = {}
        if len(graphs) < len(self._teams):
            meanings = {name: graph for graph in graphs if is_shape(name := graph.name())}
            meanings.update(zip(self._names(graphs), graphs, strict=True))
        meant = [meanings.get(team, team) for team in self._teams]
        numbers = {team: number for number, team in enumerate(dict.fromkeys(meant))}
        warnings = [
            f"Runs under the name {team!r} count as runs of the graph of that name."
            for team in self._teams
            if team in meanings
        ]
        return list(numbers), list(self._names(numbers)), np.array([numbers[team] for team in meant]), warnings

    def _names(self, teams: Iterable[Team]) -> Iterator[str]:
        """Name the teams. Graphs that would share a name, such as "custom, 7 edges", are numbered."""
        uses: Counter[str] = Counter()
        for team in teams:
            name = next(iter(self._labels.get(self._teams[team], ())), "") or team_name(team)
            uses[name] += 1
            yield name if uses[name] == 1 else f"{name} ({uses[name]})"

    def _team_of(self, record: Record, where: str) -> Team:
        spelling = msgspec.json.encode(record.topology)  # a journal repeats a few graphs many times
        if (team := self._parsed.get(spelling)) is None:
            team = self._parsed[spelling] = parse_team(record.topology, f"{where}: topology")
        if isinstance(team, Graph) and self._team_size not in (None, team.n):
            raise prior_error(
                "SizeMismatch", f"{where}: topology has {team.n} agents, and earlier ones have {self._team_size}"
            )
        return team

    def _cost_of(self, record: Record, where: str) -> tuple[float, str]:
        if record.tokens is not None:
            cost, cost_unit = float(record.tokens), TOKENS
        elif record.cost is None:
            raise AnchorscopeError(f"{where} has neither tokens nor cost.", "Leave out a run whose cost is unknown.")
        else:
            given = {"cost": record.cost} | ({} if record.cost_unit is None else {"cost_unit": record.cost_unit})
            other = jsonio.convert(given, _OtherCost, where)
            cost, cost_unit = other.cost, other.cost_unit
            if 0 < cost < _LEAST_COST:
                raise AnchorscopeError(f"{where}: cost is {cost:g}, which is too small to divide by.", "Write it as 0.")
        if self._cost_unit not in (None, cost_unit):
            raise AnchorscopeError(
                f"{where}: the cost is in {cost_unit}, and earlier ones are in {self._cost_unit}.",
                "Keep one journal per unit of cost.",
            )
        return cost, cost_unit

    def _query_of(self, record: Record, where: str) -> np.ndarray | str | None:
        """Return the record's query, or None where it is the task's latest."""
        latest = self._queries[self._latest_query[record.task_id]] if record.task_id in self._latest_query else None
        if record.query is not None:
            if self._width not in (None, len(record.query)):
                raise prior_error(
                    "QueryDimMismatch",
                    f"{where}: query is {len(record.query)} wide, and earlier ones are {self._width}",
                )
            vector = as_float32(record.query, f"{where}: query")
            return None if isinstance(latest, np.ndarray) and np.array_equal(vector, latest) else vector
        if record.text and record.text.strip():
            return None if isinstance(latest, str) and record.text == latest else record.text
        if latest is None:
            raise AnchorscopeError(
                f"{where} has neither query nor text, and is its task's first line.", "Add one of them."
            )
        return None


def _stray_zeros(history: History) -> list[str]:
    """A local model is free on every run, so a zero among prices is more likely a cost that was not recorded."""
    runs = history.runs
    totals, zeros = np.bincount(runs.team), np.bincount(runs.team, runs.cost == 0).astype(int)
    mixed = [
        f"{free:,} of the {total:,} runs of {name!r}"
        for name, free, total in zip(history.team_names, zeros, totals, strict=True)
        if 0 < free < total
    ]
    advice = "They count as free. If their cost was not recorded, leave them out."
    return [f"The cost is 0 in {excerpt(listed(mixed), 300)}. {advice}"] if mixed else []


def check_version(value: Any, where: str) -> None:
    """Refuse a line of a newer version. Each line states its own, and those of version 1 leave it out."""
    version = value.get("journal_version") if isinstance(value, dict) else None
    if version not in (None, JOURNAL_VERSION):
        raise too_new(where, jsonio.convert(version, int, f"{where}: journal_version"))


def read_journal(path: Path, progress: Progress) -> Journal:
    """Read a journal in one go, because runs may be appended meanwhile and its hash must be of what was read."""
    progress.stage(f"Reading {path.name}")
    sha256, text = _read(path)
    check_length(text, path.name)
    builder, unended_line = JournalBuilder(), text.count("\n") + 1
    for line, where, value, error in json_records(text, path.name):
        if not error:
            builder.add(Record.parse(value, where), where, line)
        elif line == unended_line:
            builder.warnings.append(f"{where} is incomplete, probably an interrupted write, and was skipped.")
        else:
            raise error
        progress.check()
    if not builder.rows:
        raise prior_error("NoRecords", f"{path.name} holds no records", "Give JSON Lines with one run a line.")
    return replace(builder.finish(), sha256=sha256)


def check_length(text: str, name: str) -> None:
    """Refuse too many lines. A run takes far more memory than its line, so a limit on bytes is not enough."""
    if max(text.count("\n"), text.count("{")) > MOST_LINES:
        raise AnchorscopeError(
            f"{name} has over {MOST_LINES:,} lines or objects, which is the limit.", "Keep a sample of the tasks."
        )


def _read(path: Path) -> tuple[str, str]:
    """Return the hash and the text. A write torn inside a character, or padded with zeros, spoils only its line."""
    data = read_bytes(path, MAX_TEXT_BYTES)
    last = data[(end := data.rfind(b"\n") + 1) :]
    is_torn = end and last.startswith((b"{", b"\0\0")) and not last.rstrip().endswith((b"}", b"]"))
    return hash_bytes(data), decode_text(data[:end] + b"{" if is_torn else data, path.name)
