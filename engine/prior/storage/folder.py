"""A fitted prior on disk: the crate's predictor file, what that file leaves out, and a manifest over them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError, too_new
from engine.core.files import MAX_TEXT_BYTES, mentions_keys, read_bytes, read_text
from engine.core.findings import UNDO_CONVERSION, AuditLog, Violation, require, require_equal
from engine.core.hashing import Sha256, hash_bytes, hash_content, with_other_line_endings
from engine.core.output import write_folder
from engine.core.progress import Progress
from engine.prior.method.codebook import Codebook
from engine.prior.method.prior import Fit, Prior
from engine.prior.storage import tensor_files
from engine.prior.storage.predictor_file import dump_predictor, oddities, parse_predictor

FORMAT_VERSION = 2
PREDICTOR, CODEBOOK, FIT, MANIFEST = "predictor.json", "codebook.json", "fit.json", "prior-manifest.json"
RUNS, NETWORKS = "runs.safetensors", "networks.safetensors"  # since version 2
FILE_NAMES = (PREDICTOR, CODEBOOK, FIT, RUNS, NETWORKS, MANIFEST)

_FIT_AGAIN = "Fit the prior again, or get a fresh copy."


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
        RUNS: tensor_files.dump_runs(prior.runs),
        NETWORKS: tensor_files.dump_networks(prior.networks),
    }
    body = {
        "format": "anchorscope-prior",
        "version": FORMAT_VERSION,
        "files": {name: hash_bytes(data) for name, data in files.items()},
    }
    write_folder(folder, files | {MANIFEST: _dump(body | {"sha256": hash_content(body)})}, force=force)


def is_prior(path: Path) -> bool:
    """A fitted folder, a folder with a predictor file, or a predictor file alone, even if damaged."""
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
        return _with_tensors(prior, path, audit_log) if prior and version > 1 else prior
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
    """It gives the format's version."""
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
        for name in (PREDICTOR, CODEBOOK, FIT, *((RUNS, NETWORKS) if manifest.version > 1 else ())):
            require(name in manifest.files, f"It does not list {name}.")
        audit_log.closed_folder(folder, MANIFEST, manifest.files, progress)
    return manifest.version


def _read_manifest(parsed: Any) -> _Manifest:
    """The version comes first, because a newer manifest may have other fields."""
    if (version := jsonio.convert(parsed, _Versioned, MANIFEST).version) > FORMAT_VERSION:
        raise too_new("It", version)
    return jsonio.convert(parsed, _Manifest, MANIFEST)


def _read_parts(
    predictor_path: Path, codebook_path: Path | None, fit_path: Path | None, audit_log: AuditLog
) -> Prior | None:
    predictor = codebook = fit = None
    with audit_log.check(predictor_path.name, "It is a well-formed predictor."):
        predictor = parse_predictor(_parse(predictor_path), predictor_path.name)
        for oddity in oddities(predictor):
            audit_log.add(predictor_path.name, "warning", oddity)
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
    """A predictor file that is read without its folder is still held to the manifest beside it."""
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
        prior = replace(prior, runs=tensor_files.read_runs(folder / RUNS, prior))
    with audit_log.check(
        NETWORKS, "It holds the networks that the fit names, with finite weights of the right shapes."
    ):
        prior = replace(prior, networks=tensor_files.read_networks(folder / NETWORKS, prior))
    return None if audit_log.has_failures else prior


def _parse(path: Path) -> Any:
    return jsonio.parse(read_text(path), path.name)


def _dump(value: object) -> bytes:
    return jsonio.dumps(value).encode() + b"\n"
