"""What a table's columns can stand for, and guessing that from their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from engine.core.errors import AnchorscopeError
from engine.core.options import Option
from engine.prior.graphs import MAX_AGENTS
from engine.prior.journal.history import TOKENS

PER_RUN = "runs"  # the unit where no column holds a cost, and every run costs 1
UNKNOWN_UNIT = "units"


@dataclass(frozen=True)
class Role:
    title: str
    meaning: str
    usual_names: str  # as `plain` spells them, the likeliest first


ROLES = {
    "task_id": Role(
        "Task id",
        "what the runs of one task share (default: its text)",
        "task_id question_id problem_id sample_id example_id instance_id case_id item_id ticket_id qid task ticket id",
    ),
    "text": Role(
        "Text",
        "the task's text",
        "text task_text task_description question prompt problem input instruction request query task",
    ),
    "query": Role("Vector", "the task's embedding, as a JSON array", "query_embedding embedding vector query"),
    "topology": Role("Graph", "edges or a matrix as JSON, or a name", "topology graph adjacency edges"),
    "label": Role(
        "Configuration",
        "the configuration's name, which stands in where there is no graph",
        "label configuration config config_name method strategy workflow team team_name agent_team crew setup "
        "architecture variant system model",
    ),
    "utility": Role(
        "Utility",
        "a score, or true and false",
        "utility correct is_correct success solved resolved passed pass score accuracy quality reward result outcome",
    ),
    "cost": Role(
        "Cost",
        "tokens, seconds or money",
        "tokens total_tokens token_count tokens_used prompt_tokens input_tokens cost cost_usd total_cost cost_eur usd "
        "price spend seconds duration_s duration_seconds latency_s latency_seconds time_s elapsed_s latency_ms "
        "duration_ms duration latency elapsed runtime",
    ),
    "extra_cost": Role(
        "Extra cost", "a second cost to add, such as completion tokens", "completion_tokens output_tokens"
    ),
}
_UNITS = {
    "token": TOKENS,
    r"\bms\b|millis": "ms",
    r"\bmin(ute)?s?\b": "minutes",
    r"\bh(ours?|rs?)?\b": "hours",
    r"\bs\b|sec|time|duration|latency|elapsed": "seconds",
    r"usd|dollar|\$": "USD",
    r"eur|€": "EUR",
    r"gbp|£": "GBP",
}


_COLUMNS = tuple(Option(role.title, role.meaning, "COLUMN").of_field(name) for name, role in ROLES.items())


@dataclass(frozen=True)
class Mapping:
    # By role. One that is left out is guessed, and "" is none.
    columns: Annotated[dict[str, str], _COLUMNS] = field(default_factory=dict)
    cost_unit: Annotated[
        str | None, Option("Unit of cost", "tokens, seconds, USD or any other", "UNIT", unset="guessed")
    ] = None
    utility_max: Annotated[float, Option("Perfect score", "the score that counts as 1", positive=True)] = 1.0
    agents: Annotated[
        int | None, Option("Agents", "to draw names such as chain and star", at_least=2, at_most=MAX_AGENTS)
    ] = None
    embedder: Annotated[
        str | None, Option("Vectors’ encoder", "the encoder that made the table’s vectors", role="model")
    ] = None

    def completed(self, columns: Sequence[str], vector_columns: Iterable[str] = ()) -> "Mapping":
        """With each role's column as the table spells it, and without the roles that have none."""
        found = {role: _find(name, columns) for role, name in self.columns.items() if name}
        vectors = set(vector_columns)
        for role in (role for role in ROLES if role not in self.columns):
            fitting = (name for name in columns if role == "topology" or (name in vectors) == (role == "query"))
            free = [name for name in fitting if name not in found.values()]
            is_partial = plain(found.get("cost", "")).endswith(("prompt_tokens", "input_tokens"))
            if (name := guess(role, free)) and (role != "extra_cost" or is_partial):
                found[role] = name
        cost_name = found.get("cost", "").lower().replace("_", " ")
        units = (unit for pattern, unit in _UNITS.items() if re.search(pattern, cost_name))
        given = (self.cost_unit or "").strip()
        unit = (TOKENS if given.lower() == TOKENS else given) or next(units, UNKNOWN_UNIT)
        ordered = {role: found[role] for role in ROLES if role in found}
        return replace(self, columns=ordered, cost_unit=unit if cost_name else PER_RUN)


def plain(name: str) -> str:
    """`Total Tokens`, `totalTokens` and `total-tokens` are all total_tokens."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def stem(name: str) -> str:
    """The plain name without a closing remark, such as the unit in `Cost (€)` or the number of a repeated name."""
    return plain(re.sub(r"[(\[][^(\[]*[)\]]$", "", name))


def guess(role: str, columns: Sequence[str]) -> str | None:
    spellings = _spellings(columns)
    return next((spellings[wanted] for wanted in ROLES[role].usual_names.split() if wanted in spellings), None)


def roles_named(columns: Sequence[str]) -> set[str]:
    spellings = _spellings(columns).keys()
    return {name for name, role in ROLES.items() if spellings & role.usual_names.split()}


def flag(field: str) -> str:
    """The command-line option that sets a role, or another field of a `Mapping`."""
    return f"--{field.replace('_', '-')}"


def _spellings(columns: Sequence[str]) -> dict[str, str]:
    """The first column under each plain name. A nested field, such as usage.tokens, also goes by its last part."""
    pairs = [(plain(name), name) for name in columns] + [(stem(name), name) for name in columns]
    pairs += [(plain(name.rpartition(".")[2]), name) for name in columns]
    return dict(reversed(pairs))


def _find(name: str, columns: Sequence[str]) -> str:
    matches = [name] if name in columns else [column for column in columns if plain(column) == plain(name)]
    if len(matches) != 1:
        raise AnchorscopeError(f"The table has no column called {name!r}.", f"Choose from: {', '.join(columns)}.")
    return matches[0]
