"""Evaluation harnesses write tables of their own, in which it is known what each column means."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import mentions_keys, read_text
from engine.prior.importing.cells import are_sentences, read_name
from engine.prior.importing.roles import named_like, snake_case
from engine.prior.importing.table import Row, Table

_STAMP = r"\d{4}-\d\d-\d\dT[\d.:-]*\d"  # lm-evaluation-harness puts the same one in the names of a run's files
_SAMPLES_FILE = re.compile(rf"samples_(?P<task>.+)_(?P<stamp>{_STAMP})\.jsonl?", re.IGNORECASE)
_RESULTS_FILE = re.compile(rf"results(_{_STAMP})?\.json", re.IGNORECASE)
_SCORE_DETAILS = "_answer", "_explanation", "_metadata"  # Inspect adds these to a score's name


class _Usage(msgspec.Struct):
    total_tokens: int | None = None


def is_harness_file(path: Path) -> bool:
    """Tell by its first keys whether a file holds logged samples, or LLMRouterBench's runs."""
    return bool(_SAMPLES_FILE.fullmatch(path.name) and mentions_keys(path, "doc_id")) or any(
        mentions_keys(path, *keys) == len(keys) for keys in (("doc_id", "filtered_resps"), ("records", "origin_query"))
    )


def is_summary_file(path: Path) -> bool:
    """Tell the file of totals that lies beside logged samples, and holds no runs."""
    return bool(_RESULTS_FILE.fullmatch(path.name)) and mentions_keys(path, "results", "group_subtasks", "configs") > 1


def is_inspect_table(table: Table) -> bool:
    names = set(map(snake_case, table.columns))
    return {"id", "epoch", "input"} <= names and any(name.startswith("score_") for name in names)


def as_its_harness_means(table: Table, path: Path) -> Table:
    if {"doc_id", "filtered_resps"} <= {*table.columns}:
        return _logged_samples(table, path)
    if {"model_name", "origin_query", "index"} <= {*table.columns}:
        return _router_bench(table)
    return _inspect_samples(table) if is_inspect_table(table) else table


def _inspect_samples(table: Table) -> Table:
    """Its `task_id` names a whole evaluation and its `sample_id` one run. Often only the usage names the model."""
    table = table.renamed({name: "_".join(name.lower().split()) for name in table.columns if name != name.lower()})
    usages = [_usage_of(row) for row in table.rows]
    if "model" not in table.columns and any(usages):
        table = table.with_column("model", (" + ".join(sorted(usage)) or None for usage in usages))
    if "total_tokens" not in table.columns and any(usages):
        counts = ([part.total_tokens for part in usage.values() if part.total_tokens is not None] for usage in usages)
        table = table.with_column("total_tokens", (sum(parts) if parts else None for parts in counts))
    inputs = (row.cells.get("input") for row in table.rows)
    table = table.with_column(
        "input", (re.sub(r"^user:\s", "", text) if isinstance(text, str) else None for text in inputs)
    )
    scores = [
        name for name in table.columns if snake_case(name).startswith("score_") and not name.endswith(_SCORE_DETAILS)
    ]
    # Joined with the evaluations' columns, it also has their totals, such as score_headline_value.
    scores = [
        name for name in scores if not re.search(r"^score_headline_|_(accuracy|mean|stderr|std)$", name)
    ] or scores
    stated = {"task_id": ["id"], "text": ["input"], "utility": scores}
    return replace(table, stated=stated, layout=(*table.layout, "These are Inspect’s samples."))


def _usage_of(row: Row) -> dict[str, _Usage]:
    cell = row.cells.get("model_usage", {})
    with suppress(AnchorscopeError):  # the row is then bad for want of a model or a cost
        return jsonio.convert_record(jsonio.parse(cell, "") if isinstance(cell, str) else cell, dict[str, _Usage], "")
    return {}


def _router_bench(table: Table) -> Table:
    """Its `index` starts again in each data set, and its `prompt` may differ from model to model."""
    parts = ([row.cells.get(name, "") for name in ("dataset_name", "split", "index")] for row in table.rows)
    table = table.with_column("data set and index", ("/".join(map(read_name, part)) for part in parts))
    stated = {"task_id": ["data set and index"], "text": ["origin_query"], "label": ["model_name"]}
    if "cost" in table.columns:
        table = table.with_column("cost (USD)", (row.cells.get("cost") for row in table.rows))
        stated["cost"] = ["cost (USD)"]
    return replace(table, stated=stated, layout=("These are LLMRouterBench’s results.",))


def _logged_samples(table: Table, path: Path) -> Table:
    """The text is the document's own, since the prompt holds worked examples and each model's chat template."""
    table, metrics = _one_row_a_document(table)
    own = [name for name in table.columns if name.startswith("doc.")]
    texts = named_like("text", own)[:1] or [name for name in own if are_sentences(table.sample(name))]
    stated = {role: list[str]() for role in ("query", "topology", "label", "cost")}  # a document's fields are its own
    stated |= {"task_id": ["doc_id"], "text": texts or ["arguments.gen_args_0.arg_0"], "utility": metrics}
    if named := _SAMPLES_FILE.fullmatch(path.name):
        ids = (
            f"{named['task']}/{read_name(row.cells['doc_id'])}" if "doc_id" in row.cells else None for row in table.rows
        )
        table = table.with_column("doc_id", ids).with_column("model", repeat(_model_beside(path, named["stamp"])))
        stated["label"] = ["model"]
    return replace(table, stated=stated, layout=("These are lm-evaluation-harness’s logged samples.",))


def _one_row_a_document(table: Table) -> tuple[Table, list[str]]:
    """A document is logged once for each filter. Its scores get the harness's names, as exact_match,strict-match."""
    if len({read_name(row.cells.get("filter")) for row in table.rows}) == 1:
        return table, list(dict.fromkeys(name for row in table.rows for name in _metrics_of(row)))
    rows: dict[str, Row] = {}
    metrics: dict[str, Any] = {}
    for row in table.rows:
        scores = {f"{name},{read_name(row.cells.get('filter'))}": row.cells[name] for name in _metrics_of(row)}
        rows.setdefault(read_name(row.cells.get("doc_id", row.where)), row).cells.update(scores)
        metrics |= scores
    plain = {name for row in table.rows for name in _metrics_of(row)} - metrics.keys()
    columns = (*(name for name in table.columns if name not in plain), *metrics)
    return replace(table, columns=columns, rows=list(rows.values())), list(metrics)


def _metrics_of(row: Row) -> Iterator[str]:
    """Older versions do not list their metrics, which are then the numbers that are not part of anything else."""
    listed = row.cells.get("metrics")
    for name, cell in row.cells.items():
        is_loose = isinstance(cell, int | float) and "." not in name and name not in ("doc_id", "target")
        if name in listed if isinstance(listed, list) else is_loose:
            yield name


def _model_beside(path: Path, stamp: str) -> str:
    """The results file names the model. So does the folder, with two underscores for each slash."""
    with suppress(AnchorscopeError, OSError):
        results = path.with_name(f"results_{stamp}.json")
        if stated := re.search(r'"model_name":\s*("(?:[^"\\]|\\.)+")', read_text(results)):  # it may hold NaN
            return str(jsonio.parse(stated[1], results.name))
    return path.resolve().parent.name.replace("__", "/")
