"""A table's columns can have these roles, which are guessed from the columns' names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from engine.core.errors import AnchorscopeError
from engine.core.options import Option
from engine.prior.graphs import MAX_AGENTS
from engine.prior.history import TOKENS

PER_RUN = "runs"  # the unit where no column holds a cost, and every run costs 1
UNKNOWN_UNIT = "units"

# What a column can stand for. Each role is also the option that names its column.
ROLES = {
    role: Option(label, meaning, "COLUMN").of_field(role)
    for role, label, meaning in (
        ("task_id", "Task id", "what the runs of one task share (default: its text)"),
        ("text", "Text", "the task's text"),
        ("query", "Vector", "the task's embedding, as a JSON array"),
        ("topology", "Graph", "edges or a matrix as JSON, or a name"),
        ("label", "Configuration", "the configuration's name, which stands in where there is no graph"),
        ("utility", "Utility", "a score, or true and false"),
        ("cost", "Cost", "tokens, seconds or money"),
        ("extra_cost", "Extra cost", "a second cost to add, such as completion tokens"),
    )
}
# The names that each role's column usually has, in snake case and with the likeliest first.
_USUAL_NAMES = {
    "task_id": "task_id question_id problem_id sample_id example_id instance_id case_id item_id ticket_id qid task "
    "ticket id",
    "text": "text task_text task_description question prompt problem input instruction request query task",
    "query": "query_embedding embedding vector query",
    "topology": "topology graph adjacency edges",
    "label": "label configuration config config_name method strategy workflow team team_name agent_team crew setup "
    "architecture variant system model",
    "utility": "utility correct is_correct success solved resolved passed pass score accuracy quality reward result "
    "outcome",
    "cost": "tokens total_tokens token_count tokens_used prompt_tokens input_tokens cost cost_usd total_cost cost_eur "
    "usd price spend seconds duration_s duration_seconds latency_s latency_seconds time_s elapsed_s latency_ms "
    "duration_ms duration latency elapsed runtime",
    "extra_cost": "completion_tokens output_tokens",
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


@dataclass(frozen=True)
class ColumnMapping:
    # By role. One that is left out is guessed, and "" is none.
    columns: Annotated[dict[str, str], tuple(ROLES.values())] = field(default_factory=dict)
    cost_unit: Annotated[
        str | None, Option("Unit of cost", "tokens, seconds, USD or any other", "UNIT", unset="guessed")
    ] = None
    utility_max: Annotated[float, Option("Perfect score", "the score that counts as 1", positive=True)] = 1.0
    agents: Annotated[
        int | None,
        Option("Agents", "draw names such as chain and star for this many agents", at_least=2, at_most=MAX_AGENTS),
    ] = None
    embedder: Annotated[
        str | None, Option("Vectors’ encoder", "the encoder that made the table’s vectors", role="model")
    ] = None

    def completed(self, columns: Sequence[str], vector_columns: Iterable[str] = ()) -> "ColumnMapping":
        """Fill in each role's column as the table spells it, and leave out the roles that have none."""
        found = {role: _find(name, columns) for role, name in self.columns.items() if name}
        vectors = set(vector_columns)
        for role in (role for role in ROLES if role not in self.columns):
            fitting = (name for name in columns if role == "topology" or (name in vectors) == (role == "query"))
            free = [name for name in fitting if name not in found.values()]
            is_partial = snake_case(found.get("cost", "")).endswith(("prompt_tokens", "input_tokens"))
            if (name := guess(role, free)) and (role != "extra_cost" or is_partial):
                found[role] = name
        cost_name = found.get("cost", "").lower().replace("_", " ")
        units = (unit for pattern, unit in _UNITS.items() if re.search(pattern, cost_name))
        given = (self.cost_unit or "").strip()
        unit = (TOKENS if given.lower() == TOKENS else given) or next(units, UNKNOWN_UNIT)
        ordered = {role: found[role] for role in ROLES if role in found}
        return replace(self, columns=ordered, cost_unit=unit if cost_name else PER_RUN)


def snake_case(name: str) -> str:
    """Normalise a name, so that `Total Tokens`, `totalTokens` and `total-tokens` are all total_tokens."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def stem(name: str) -> str:
    """Normalise a name without its closing remark, such as the unit in `Cost (€)` or the number of a repeat."""
    return snake_case(re.sub(r"[(\[][^(\[]*[)\]]$", "", name))


def guess(role: str, columns: Sequence[str]) -> str | None:
    spellings = _spellings(columns)
    return next((spellings[wanted] for wanted in _USUAL_NAMES[role].split() if wanted in spellings), None)


def roles_named(columns: Sequence[str]) -> set[str]:
    spellings = _spellings(columns).keys()
    return {role for role, names in _USUAL_NAMES.items() if spellings & names.split()}


def _spellings(columns: Sequence[str]) -> dict[str, str]:
    """Find the first column under each normalised name. A nested one, as usage.tokens, also goes by its last part."""
    pairs = [(snake_case(name), name) for name in columns] + [(stem(name), name) for name in columns]
    pairs += [(snake_case(name.rpartition(".")[2]), name) for name in columns]
    return dict(reversed(pairs))


def _find(name: str, columns: Sequence[str]) -> str:
    matches = [name] if name in columns else [column for column in columns if snake_case(column) == snake_case(name)]
    if len(matches) != 1:
        raise AnchorscopeError(f"The table has no column called {name!r}.", f"Choose from: {', '.join(columns)}.")
    return matches[0]
