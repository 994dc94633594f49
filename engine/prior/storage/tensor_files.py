"""The arrays of a fitted folder, as safetensors: the runs behind it, and its networks."""

from dataclasses import fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from engine.core.errors import first_line
from engine.core.files import MAX_TEXT_BYTES, read_bytes
from engine.core.findings import Violation, require, require_equal
from engine.prior.graphs import Graph
from engine.prior.journal.history import Runs
from engine.prior.method.networks import Network, Networks
from engine.prior.method.prior import Prior

_REAL_COLUMNS = ("utility", "cost")


def dump_runs(runs: Runs) -> bytes:
    return safetensors.save({name: column.astype(_column_type(name)) for name, column in runs.columns().items()})


def dump_networks(networks: Networks | None) -> bytes:
    return safetensors.save(networks.mlp.tensors("mlp") | networks.proxy.tensors("proxy") if networks else {})


def read_runs(path: Path, prior: Prior) -> Runs:
    assert prior.fit and prior.codebook
    fit, columns = prior.fit, _load(path)
    require_equal("The list of columns", sorted(column.name for column in fields(Runs)), sorted(columns))
    for name, column in columns.items():
        require_equal(f"The type of {name}", _column_type(name), column.dtype.name)
        require_equal(f"The shape of {name}", (columns["task"].size,), column.shape)
    runs = Runs(**columns)
    for name, size in (("task", len(fit.task_ids)), ("team", len(fit.teams))):
        require(np.array_equal(np.unique(columns[name]), np.arange(size)), f"Its {name}s are not those of the fit.")
    require(((runs.utility >= 0) & (runs.utility <= 1)).all(), "A utility is outside 0 to 1.")
    require((np.isfinite(runs.cost) & (runs.cost > 0)).all(), "A cost is not a finite number above 0.")
    require_equal("The number of graphs' names", len(fit.teams), len(fit.team_names))
    require(set(prior.codebook.codes) <= set(fit.teams), "The codebook holds a graph that was never run.")
    for graph in (team for team in fit.teams if isinstance(team, Graph)):
        require(graph == Graph.of(prior.codebook.n or graph.n, graph.edges), "The fit lists a malformed graph.")
    return runs


def read_networks(path: Path, prior: Prior) -> Networks | None:
    assert prior.fit
    tensors, predictor = _load(path), prior.predictor
    if not (tensors or prior.fit.epochs or prior.settings.head == "mlp"):
        return None
    return Networks(
        Network.from_tensors(tensors, "mlp", predictor.width, predictor.code_count),
        Network.from_tensors(tensors, "proxy", prior.code_features.shape[1] + predictor.width, 2),
    )


def _column_type(name: str) -> str:
    return "float64" if name in _REAL_COLUMNS else "int64"


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.load(read_bytes(path, MAX_TEXT_BYTES))
    except (SafetensorError, KeyError, ValueError) as error:  # a KeyError is a type that numpy lacks
        raise Violation(f"It cannot be read as safetensors: {first_line(error)}") from error
