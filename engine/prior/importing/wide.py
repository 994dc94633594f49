"""A wide table has a row for each task and columns for each model. It is turned into one with a row for each run."""

import re
import sys
from dataclasses import dataclass, replace

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.wording import count, excerpt, listed
from engine.prior.graphs import name_key
from engine.prior.importing.cells import are_scores, has_value
from engine.prior.importing.roles import USUAL_NAMES, ColumnMapping, snake_case, stem
from engine.prior.importing.table import Row, Table
from engine.prior.journal import MOST_LINES

MODEL = "MODEL"  # stands for each model in the name of a column, as in MODEL|total_cost
MODEL_NAMES, _OWN_COLUMN = "(the column names)", "(each model’s column)"

# The role of each word that may stand before or after a model's name, the likeliest first.
_MEASURES = {
    word: role
    for role, more in (("utility", "scores acc performance"), ("cost", "costs time"), ("extra_cost", ""))
    for word in f"{USUAL_NAMES[role]} {more}".split()
}
_MEASURE = "|".join(word.replace("_", "[ _-]?") for word in sorted(_MEASURES, key=len, reverse=True))
_UNIT = r"(?: ?[(\[][^()\[\]]{1,12}[)\]])?"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<model>.+?)[ |_./:-]{{1,3}}(?P<measure>{_MEASURE})(?P<unit>{_UNIT})",
        rf"(?P<model>.+?) ?[(\[](?P<measure>{_MEASURE})(?P<unit>)[)\]]",
        rf"(?P<measure>{_MEASURE})(?P<unit>) ?[(\[](?P<model>.+)[)\]]",
        rf"(?P<measure>{_MEASURE})(?P<unit>{_UNIT})[ |_./:-]{{1,3}}(?P<model>.+)",
    )
]
_LONGEST_NAME = 200
_USUAL = {name for names in USUAL_NAMES.values() for name in names.split()}
_NO_MODEL = re.compile(  # in snake case
    r"(^|_)(oracle|responses?|answers?|predictions?|outputs?|winner|id|idx|index|route|unnamed)(_|$)"
    r"|^(is|has|n|num|best|column|mean|avg|average)(_|$)"
    r"|^(max|min|total|all|any|overall|row|no|fold|split|train|test|seed|epoch|trial|run|turn|weight|difficulty|level"
    r"|temperature|target|gold|error|f1|em|exact_match|acc(_norm)?|precision|recall|bleu|rouge\w*|confidence)$"
)
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|mean|average|avg|overall):?\s*", re.IGNORECASE)
_ANY_SCALE = sys.float_info.max


@dataclass(frozen=True)
class _Measure:
    name: str  # such as score_MODEL
    role: str
    columns: dict[str, str]  # by the key of the model's name


@dataclass(frozen=True)
class WideLayout:
    models: dict[str, str]  # their names, by key
    measures: list[_Measure]
    warnings: list[str]

    def names(self, role: str) -> list[str]:
        return [measure.name for measure in self.measures if measure.role == role]


def find_wide_layout(table: Table, mapping: ColumnMapping) -> WideLayout | None:
    """Find the models that have columns of their own, if there are two or more and nothing says otherwise."""
    if "utility" in table.stated and not mapping.models:
        return None
    names, measures, numbers = _measures_of(table, mapping)
    scores = [measure for measure in measures if measure.role == "utility"]
    priced = {key for measure in measures if measure.role == "cost" for key in measure.columns}
    scores.sort(key=lambda measure: len(measure.columns.keys() & priced) < 2)
    scored = list(scores[0].columns) if scores else []
    if mapping.models:
        if unknown := [name for name in mapping.models if name_key(name) not in scored]:
            raise AnchorscopeError(
                f"{table.name} has no column of scores for the model {unknown[0]!r} (--model).",
                f"Choose from: {excerpt(', '.join([names[key] for key in scored] or table.columns), 400)}.",
            )
        keys = list(dict.fromkeys(map(name_key, mapping.models)))
    else:
        keys = [key for key in scored if key in priced]
        signs = _signs_of_a_run_a_row(table)
        if len(keys) < 2 and not any(signs):
            keys = scored
        if len(keys) < 2 or all(signs):
            return None
    warnings = []
    if not mapping.models and (unpriced := [repr(names[key]) for key in scored if key not in keys]):
        warnings.append(
            f"There are scores but no costs for {excerpt(listed(unpriced), 200)}, so that was left out. "
            "Give a free model a cost column of zeros."
        )
    if not mapping.models and numbers and scores[0].name == _OWN_COLUMN and not priced:
        warnings.append(
            f"The numbers in {excerpt(listed([*map(repr, numbers)]), 200)} are no scores up to "
            f"{mapping.utility_max:g}, so they were not read as a model’s. If they are, name each model (--model)."
        )
    costs = [measure for measure in measures if measure.role != "utility"]
    kept = [measure for measure in (*scores, *costs) if len(measure.columns.keys() & keys) >= min(2, len(keys))]
    return WideLayout({key: names[key] for key in keys}, kept, warnings)


def _signs_of_a_run_a_row(table: Table) -> tuple[bool, bool]:
    """Tell whether one column is for the model, and whether one is for the score."""
    has_score = any(_MEASURES.get(stem(name)) == "utility" for name in table.columns)
    return any(map(table.candidates, ("label", "topology"))), has_score


def _measures_of(table: Table, mapping: ColumnMapping) -> tuple[dict[str, str], list[_Measure], list[str]]:
    """Give the models' names by key, their groups of columns, and the other columns that hold numbers."""
    names: dict[str, str] = {}
    groups: dict[tuple[str, str], _Measure] = {}
    bare, wanted = [], set(map(name_key, mapping.models))
    taken = {*table.origins, *(mapping.columns.get(role) for role in ("task_id", "text", "query"))}
    for column in table.columns:
        if column in taken or snake_case(column) in _USUAL or len(column) > _LONGEST_NAME:
            continue
        found = next(filter(None, (spelling.fullmatch(column) for spelling in _SPELLINGS)), None)
        model = found["model"] if found else column
        if name_key(model) not in wanted and (_NO_MODEL.search(snake_case(model)) or stem(model) in _USUAL):
            continue
        if not found:
            bare.append(column)
            continue
        word = next(
            word for word in _MEASURES if word.replace("_", "") == re.sub("[ _-]", "", found["measure"].casefold())
        )
        if _MEASURES[word] != "utility" or are_scores(table.sample(column), _ANY_SCALE):
            spelled = column[: found.start("model")] + MODEL + column[found.end("model") :]
            measure = groups.setdefault((word, found["unit"].lower()), _Measure(spelled, _MEASURES[word], {}))
            measure.columns.setdefault(name_key(model), column)
            names.setdefault(name_key(model), model)
    plain, numbers = _Measure(_OWN_COLUMN, "utility", {}), []
    for column in bare:
        sample, key = table.sample(column), name_key(column)
        if are_scores(sample, _ANY_SCALE if key in names or key in wanted else mapping.utility_max):
            plain.columns.setdefault(key, column)
            names[key] = column
        elif are_scores(sample, _ANY_SCALE):
            numbers.append(column)
    order = list(_MEASURES)
    measures = [groups[key] for key in sorted(groups, key=lambda key: order.index(key[0]))]
    least = 1 if wanted else 2
    return names, [measure for measure in (*measures, plain) if len(measure.columns) >= least], numbers


def one_run_a_row(table: Table, layout: WideLayout, progress: Progress) -> Table:
    """Give each model a row for each task on which it has a score."""
    if len(table.rows) * len(layout.models) > MOST_LINES:
        raise AnchorscopeError(
            f"{table.name} has over {MOST_LINES:,} runs, which is the limit.", "Keep a sample of the tasks."
        )
    own = {column for measure in layout.measures for column in measure.columns.values()}
    shared, scores = [name for name in table.columns if name not in own], layout.names("utility")
    rows, tasks, warnings = [], table.rows, layout.warnings
    if _TOTALS.fullmatch(str(next(iter(tasks[-1].cells.values())))):
        tasks, warnings = tasks[:-1], [*warnings, f"{tasks[-1].where} sums up the others, and was left out."]
    for row in tasks:
        progress.check()
        common = {name: row.cells[name] for name in shared if name in row.cells}
        for key, model in layout.models.items():
            cells = {
                measure.name: cell
                for measure in layout.measures
                if key in measure.columns and has_value(cell := row.cells.get(measure.columns[key]))
            }
            if not cells.keys().isdisjoint(scores):
                rows.append(Row(row.line, f"{row.where}, for {model}", common | cells | {MODEL_NAMES: model}))
    sentence = (
        f"It is a wide table, with a score{' and a cost' if layout.names('cost') else ''} column for each of "
        f"{count(len(layout.models), 'model')}: {excerpt(listed(list(layout.models.values())), 600)}."
    )
    stated = {role: layout.names(role) for role in ("utility", "cost", "extra_cost")}
    return replace(
        table,
        columns=(*shared, MODEL_NAMES, *(measure.name for measure in layout.measures)),
        rows=rows,
        stated={**table.stated, **stated, "label": [MODEL_NAMES], "topology": []},
        layout=(*table.layout, sentence),
        warnings=(*table.warnings, *warnings),
    )
