"""A table's columns can have these roles, which are guessed from the columns' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from engine.core.options import Option
from engine.prior.graphs import MAX_AGENTS
from engine.prior.history import PER_RUN, TOKENS, UNKNOWN_UNIT

# What a column can stand for. Each role is also the option that names its column.
ROLES = {
    role: Option(label, meaning, "COLUMN").of_field(role)
    for role, label, meaning in (
        ("task_id", "Task id", "what the runs of one task share (default: its text)"),
        ("text", "Task text", "the task's text"),
        ("query", "Vector", "the task's embedding, as a JSON array"),
        ("topology", "Graph", "edges or a matrix as JSON, or a name"),
        ("label", "Model or team", "the name of the model or the team; A+B joins two columns"),
        ("utility", "Score", "a number, or words such as true and false"),
        ("cost", "Cost", "tokens, seconds or money"),
        ("extra_cost", "Extra cost", "a second cost to add, such as completion tokens"),
    )
}
# The names that each role's column usually has, in snake case and with the likeliest first.
USUAL_NAMES = {
    "task_id": "task_id question_id problem_id sample_id example_id instance_id case_id item_id ticket_id qid task "
    "ticket id",
    "text": "text task_text task_description question prompt problem input instruction request query task",
    "query": "query_embedding embedding vector query",
    "topology": "topology graph adjacency edges",
    "label": "label configuration config config_name method strategy workflow team team_name agent_team crew setup "
    "architecture variant system model model_name model_id llm",
    "utility": "utility correct is_correct success solved resolved passed pass score accuracy quality reward result "
    "outcome",
    "cost": "tokens total_tokens token_count tokens_used prompt_tokens input_tokens cost cost_usd total_cost cost_eur "
    "usd price spend prompt_cost input_cost seconds duration_s duration_seconds latency_s latency_seconds time_s "
    "elapsed_s latency_ms duration_ms duration latency elapsed runtime",
    "extra_cost": "completion_tokens output_tokens completion_cost output_cost",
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
    models: Annotated[
        tuple[str, ...],
        Option("Only these models", "a model to read from a wide table; repeat it for each", "NAME", flag="--model"),
    ] = ()
    agents: Annotated[
        int | None,
        Option("Agents", "draw names such as chain and star for this many agents", at_least=2, at_most=MAX_AGENTS),
    ] = None
    embedder: Annotated[
        str | None, Option("Vectors’ encoder", "the encoder that made the table’s vectors", role="model")
    ] = None


def unit_of_cost(column: str | None, given: str | None) -> str:
    if column is None:
        return PER_RUN
    units = (unit for pattern, unit in _UNITS.items() if re.search(pattern, column.lower().replace("_", " ")))
    given = (given or "").strip()
    return (TOKENS if given.lower() == TOKENS else given) or next(units, UNKNOWN_UNIT)


def snake_case(name: str) -> str:
    """Normalise a name, so that `Total Tokens`, `totalTokens` and `total-tokens` are all total_tokens."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def stem(name: str) -> str:
    """Normalise a name without its closing remark, such as the unit in `Cost (€)` or the number of a repeat."""
    return snake_case(re.sub(r"[(\[][^(\[]*[)\]]$", "", name))


def named_like(role: str, columns: Sequence[str]) -> list[str]:
    """List the columns that have one of a role's usual names, the likeliest first."""
    spellings = _spellings(columns)
    found = [name for wanted in USUAL_NAMES[role].split() for spelling, name in spellings if spelling == wanted]
    if role == "utility" and not found:
        found = [name for name in columns if snake_case(name).startswith("score_")]
    return list(dict.fromkeys(found))


def roles_named(columns: Sequence[str]) -> set[str]:
    spellings = {spelling for spelling, _ in _spellings(columns)}
    return {role for role, names in USUAL_NAMES.items() if spellings.intersection(names.split())}


def _spellings(columns: Sequence[str]) -> list[tuple[str, str]]:
    """Pair each column with its normalised names. A nested one, as usage.tokens, also goes by its last part."""
    pairs = [(snake_case(name), name) for name in columns] + [(stem(name), name) for name in columns]
    return pairs + [(snake_case(name.rpartition(".")[2]), name) for name in columns]
