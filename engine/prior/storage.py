"""A fitted prior on disk is the predictor file, what that file leaves out, and a manifest over them.

The runs and the networks are safetensors, and the other files are JSON.
"""

from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, first_line, too_new
from engine.core.files import MAX_TEXT_BYTES, mentions_keys, read_bytes, read_text
from engine.core.findings import UNDO_CONVERSION, AuditLog, Violation, require, require_equal
from engine.core.hashing import Sha256, hash_bytes, hash_content, with_other_line_endings
from engine.core.output import write_folder
from engine.core.progress import Progress
from engine.prior.graphs import Graph
from engine.prior.history import Runs
from engine.prior.method.codebook import Codebook
from engine.prior.method.heads import Network, Networks
from engine.prior.method.prior import Fit, Prior
from engine.prior.method.router import SHARPEST, Router
from engine.prior.predictor_file import TOLERANCE, dump_predictor, parse_predictor, value_warnings

FORMAT_VERSION = 3  # of a folder with a router. One without is written as version 2, which release 0.1.0 opens.
PREDICTOR, CODEBOOK, FIT, MANIFEST = "predictor.json", "codebook.json", "fit.json", "prior-manifest.json"
RUNS, NETWORKS = "runs.safetensors", "networks.safetensors"  # since version 2
ROUTER = "router.json"  # in version 3
FILE_NAMES = (PREDICTOR, CODEBOOK, FIT, RUNS, NETWORKS, ROUTER, MANIFEST)

_FILE_COUNTS = {1: 3, 2: 5, 3: 6}  # by version, how many of FILE_NAMES the manifest must list
_FIT_AGAIN = "Fit the prior again, or get a fresh copy."
_LARGEST_COST_WEIGHT = 1e200  # times any cost, it stays finite
_REAL_COLUMNS = ("utility", "cost")


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal["anchorscope-prior"]
    version: int
    files: dict[str, Sha256]
    sha256: Sha256  # the content hash of the other fields


def write_prior(prior: Prior, folder: Path, *, force: bool) -> None:
    assert prior.runs is not None
    files = {
        PREDICTOR: dump_predictor(prior.predictor),
        CODEBOOK: _dump(prior.codebook),
        FIT: _dump(prior.fit),
        RUNS: _dump_runs(prior.runs),
        NETWORKS: _dump_networks(prior.networks),
    } | ({ROUTER: _dump(prior.router)} if prior.router else {})
    body = {
        "format": "anchorscope-prior",
        "version": FORMAT_VERSION if prior.router else 2,
        "files": {name: hash_bytes(data) for name, data in files.items()},
    }
    files[MANIFEST] = _dump(body | {"sha256": hash_content(body)})
    write_folder(folder, files, force=force, other_names=FILE_NAMES)


def is_prior(path: Path) -> bool:
    """Tell whether a path is a fitted folder, a predictor file or a folder with one, even if it is damaged."""
    if path.is_dir():
        return (path / MANIFEST).exists() or (path / PREDICTOR).exists()
    return mentions_keys(path, "conditions", "direction", "has_direction", "query_dim") >= 2


def audit_prior(path: Path, audit_log: AuditLog, progress: Progress) -> Prior | None:
    """Check a folder or a bare predictor file. The result is None unless it is whole."""
    if not path.is_dir():
        return _read_parts(path, None, None, audit_log)
    if (path / MANIFEST).exists() or (path / FIT).exists():
        with audit_log.check(MANIFEST):
            version = _audit_manifest(path, audit_log, progress)
        if audit_log.has_failures:
            return None
        prior = _read_parts(path / PREDICTOR, path / CODEBOOK, path / FIT, audit_log)
        prior = _with_tensors(prior, path, audit_log) if prior and version > 1 else prior
        return _with_router(prior, path / ROUTER, audit_log) if prior and version > 2 else prior
    return _read_parts(path / PREDICTOR, path / CODEBOOK if (path / CODEBOOK).exists() else None, None, audit_log)


def open_prior(path: Path, audit_log: AuditLog, progress: Progress) -> Prior:
    if not is_prior(path):
        if not path.is_dir():
            read_bytes(path, MAX_TEXT_BYTES)  # an empty file gets its own message
        raise AnchorscopeError(f"{path} is not a prior.", "Give a fitted folder, or a predictor file.")
    prior = audit_prior(path, audit_log, progress)
    audit_log.require_sound("The prior")
    assert prior is not None
    return prior


def _audit_manifest(folder: Path, audit_log: AuditLog, progress: Progress) -> int:
    """Check the manifest and the files that it lists, and return the format's version."""
    path = folder / MANIFEST
    require(path.exists() and not path.is_symlink(), "The manifest is missing, or is a link.")
    data = read_bytes(path, 2**20)
    audit_log.documents[MANIFEST] = parsed = jsonio.parse_strict(data, MANIFEST)
    manifest = _read_manifest(parsed)
    body = {key: value for key, value in parsed.items() if key != "sha256"}
    if audit_log.digest(MANIFEST, "The self-hash", manifest.sha256, hash_content(body), _FIT_AGAIN):
        if data != (written := _dump(manifest)) and written in with_other_line_endings(path):
            raise Violation("Only its line endings were changed after it was written.", UNDO_CONVERSION)
        require(data == written, "Its spacing was changed after it was written.")
        for name in FILE_NAMES[: _FILE_COUNTS[manifest.version]]:
            require(name in manifest.files, f"It does not list {name}.")
        audit_log.closed_folder(folder, MANIFEST, manifest.files, progress)
    return manifest.version


def _read_manifest(parsed: Any) -> _Manifest:
    """Read the manifest, beginning with its version, because a newer one may have other fields."""
    if (version := jsonio.convert(parsed, _Versioned, MANIFEST).version) > FORMAT_VERSION:
        raise too_new("It", version)
    return jsonio.convert(parsed, _Manifest, MANIFEST)


def _read_parts(
    predictor_path: Path, codebook_path: Path | None, fit_path: Path | None, audit_log: AuditLog
) -> Prior | None:
    predictor = codebook = fit = None
    with audit_log.check(predictor_path.name, "It is a well-formed predictor."):
        predictor = parse_predictor(_parse(predictor_path), predictor_path.name)
        for warning in value_warnings(predictor):
            audit_log.add(predictor_path.name, "warning", warning)
    if predictor is None:
        return None
    if codebook_path:
        with audit_log.check(CODEBOOK, "It has one graph for each of the predictor's codes."):
            audit_log.documents[CODEBOOK] = parsed = _parse(codebook_path)
            codebook = Codebook.parse(parsed, CODEBOOK)
            require_equal("The number of codes", predictor.code_count, len(codebook.codes))
    if fit_path:
        with audit_log.check(FIT, "It names each of the predictor's codes and anchor tasks."):
            audit_log.documents[FIT] = parsed = _parse(fit_path)
            fit = jsonio.convert(parsed, Fit, FIT)
            require_equal("The number of codes", predictor.code_count, len(fit.codes))
            require_equal("The number of tasks", {len(predictor.directions)}, {len(fit.task_ids), len(fit.task_texts)})
            message = f"The journal {fit.records_name} is not part of the folder, so the fit was not repeated."
            audit_log.add(FIT, "not_checked", message, expected=fit.records_sha256)
    else:
        _check_lone_hash(predictor_path, audit_log)
    return None if audit_log.has_failures else Prior(predictor, codebook, fit)


def _check_lone_hash(path: Path, audit_log: AuditLog) -> None:
    """Check a predictor file that is read without its folder against the manifest beside it, if there is one."""
    beside = path.with_name(MANIFEST)
    if path.name != PREDICTOR or not beside.exists():
        audit_log.add(path.name, "not_checked", "No manifest records its hash, so a changed value could go unseen.")
        return
    with audit_log.check(MANIFEST):
        listed = _read_manifest(_parse(beside)).files
        require(PREDICTOR in listed, f"It does not list {PREDICTOR}.")
        found = hash_bytes(read_bytes(path, MAX_TEXT_BYTES))
        audit_log.file_digest(PREDICTOR, path, f"The SHA-256 in {MANIFEST}", listed[PREDICTOR], found)
        audit_log.add(MANIFEST, "not_checked", "The other files that it lists were not read.", "Give the whole folder.")


def _with_tensors(prior: Prior, folder: Path, audit_log: AuditLog) -> Prior | None:
    with audit_log.check(RUNS, "Its runs are those of the fit's tasks and graphs."):
        prior = replace(prior, runs=_read_runs(folder / RUNS, prior))
    with audit_log.check(
        NETWORKS, "It holds the networks that the fit names, with finite weights of the right shapes."
    ):
        prior = replace(prior, networks=_read_networks(folder / NETWORKS, prior))
    return None if audit_log.has_failures else prior


def _with_router(prior: Prior, path: Path, audit_log: AuditLog) -> Prior | None:
    assert prior.cells is not None
    with audit_log.check(ROUTER, "Its router fits the prior's codes, tasks and vectors."):
        audit_log.documents[ROUTER] = parsed = _parse(path)
        router = jsonio.convert(parsed, Router, ROUTER)
        kernel, (task_count, code_count) = router.kernel, prior.cells.ran.shape
        vectors = kernel.centre, *kernel.axes
        require_equal("The width of its vectors", {prior.predictor.width}, set(map(len, vectors)))
        require((np.abs(vectors) <= 1 + TOLERANCE).all(), "Its centre or an axis is longer than 1.")
        require(0 <= kernel.sharpness <= SHARPEST, f"Its sharpness is outside 0 to {SHARPEST:g}.")
        require(0 <= router.cost_weight <= _LARGEST_COST_WEIGHT, "Its cost weight is negative or huge.")
        require(set() < set(router.codes) <= set(range(code_count)), "Its codes are not those of the codebook.")
        require(set(router.left_out) <= set(range(task_count)), "It leaves out a task that the fit does not have.")
        ran = np.delete(prior.cells.ran, list(router.left_out), axis=0)[:, list(router.codes)]
        require(ran.any(axis=0).all(), "It chooses a code that none of its tasks ran.")
    return None if audit_log.has_failures else replace(prior, router=router)


def _parse(path: Path) -> Any:
    return jsonio.parse(read_text(path), path.name)


def _dump(value: object) -> bytes:
    return jsonio.dumps(value).encode() + b"\n"


def _dump_runs(runs: Runs) -> bytes:
    return safetensors.save({name: column.astype(_column_type(name)) for name, column in runs.columns().items()})


def _dump_networks(networks: Networks | None) -> bytes:
    return safetensors.save(networks.mlp.tensors("mlp") | networks.proxy.tensors("proxy") if networks else {})


def _read_runs(path: Path, prior: Prior) -> Runs:
    assert prior.fit and prior.codebook
    fit, columns = prior.fit, _load_tensors(path)
    require_equal("The list of columns", sorted(column.name for column in fields(Runs)), sorted(columns))
    for name, column in columns.items():
        require_equal(f"The type of {name}", _column_type(name), column.dtype.name)
        require_equal(f"The shape of {name}", (columns["task"].size,), column.shape)
    runs = Runs(**columns)
    for name, size in (("task", len(fit.task_ids)), ("team", len(fit.teams))):
        require(np.array_equal(np.unique(columns[name]), np.arange(size)), f"Its {name}s are not those of the fit.")
    require(((runs.utility >= 0) & (runs.utility <= 1)).all(), "A utility is outside 0 to 1.")
    require((np.isfinite(runs.cost) & (runs.cost >= 0)).all(), "A cost is negative or not finite.")
    require_equal("The number of graphs' names", len(fit.teams), len(fit.team_names))
    require(set(prior.codebook.codes) <= set(fit.teams), "The codebook holds a graph that was never run.")
    for graph in (team for team in fit.teams if isinstance(team, Graph)):
        require(graph == Graph.of(prior.codebook.n or graph.n, graph.edges), "The fit lists a malformed graph.")
    return runs


def _read_networks(path: Path, prior: Prior) -> Networks | None:
    assert prior.fit
    tensors, predictor = _load_tensors(path), prior.predictor
    if not (tensors or prior.fit.epochs or prior.settings.head == "mlp"):
        return None
    return Networks(
        Network.from_tensors(tensors, "mlp", predictor.width, predictor.code_count),
        Network.from_tensors(tensors, "proxy", prior.code_features.shape[1] + predictor.width, 2),
    )


def _column_type(name: str) -> str:
    return "float64" if name in _REAL_COLUMNS else "int64"


def _load_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.load(read_bytes(path, MAX_TEXT_BYTES))
    except (SafetensorError, KeyError, ValueError) as error:  # a KeyError is a type that numpy lacks
        raise Violation(f"It cannot be read as safetensors: {first_line(error)}") from error
