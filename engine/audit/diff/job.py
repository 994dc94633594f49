"""The diff job reads both sides, and pairs their models and files. It runs no code from them and writes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from engine.audit.cached_names import on_disk
from engine.audit.diff import settings, tensors
from engine.audit.diff.result import Change, Difference, SettingChange, Status
from engine.audit.diff.tensors import StoredTensor
from engine.audit.digests import ollama
from engine.audit.inventory import File, Inventory, join, take_inventory, title_of
from engine.audit.request import PATH_HELP
from engine.audit.weights import kinds
from engine.audit.weights.adapters import Adapter
from engine.audit.weights.kinds import INDEX
from engine.audit.weights.structure import Model, Structure
from engine.core.errors import AnchorscopeError
from engine.core.files import changed_while_read, read_text
from engine.core.findings import AuditLog
from engine.core.hashing import hash_files
from engine.core.options import Option, Request
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.wording import count, short_path, size
from engine.models import hub_cache
from engine.models.description import Description
from engine.models.devices import Threads
from engine.models.gguf_names import models_among
from engine.models.hub_names import HubName
from engine.models.tensors import layer_count, natural_order

_MOST_WARNINGS = 50
_ACROSS_FORMATS = "One side is GGUF, so tensors and settings are matched by llama.cpp's names for them."
_MAY_BE_REWRITTEN = " Its converter may have rewritten some tensors, which then show as changed."
_MAX_SHOWN_TEXT_BYTES = 2**17
_MOST_TEXTS = 50


@dataclass(frozen=True)
class DiffRequest(Request):
    name = "diff"
    purpose = "show what differs between two models, by tensor and by setting, or between two saved comparisons"

    a: Annotated[Path, Option("Model A", f"the original: {PATH_HELP}", role="path", positional=True)]
    b: Annotated[Path, Option("Model B", "the one to hold against it", role="path", positional=True)]
    threads: Threads = None


@dataclass(frozen=True, eq=False)
class Side:
    """A side is one of the two folders or files that are compared, with its headers read."""

    path: Path
    inventory: Inventory
    structure: Structure
    models: dict[str, Model]  # by name
    warnings: list[str]

    @classmethod
    def read(cls, path: Path, letter: str, progress: Progress) -> "Side":
        if hub_cache.is_repository(path):
            if not (snapshot := hub_cache.main_snapshot(path)):
                raise AnchorscopeError(f"{path} has no one snapshot of its main branch.", "Give a snapshot's folder.")
            path = snapshot
        inventory = take_inventory(path, progress, follows_links_out=True)
        audit_log = AuditLog()
        for source in ollama.find_sources(inventory, progress):  # a manifest brings its blobs
            for claim in source.claims:
                if claim.name not in inventory:
                    audit_log.add(claim.name, "failed", "It is missing.")
        if not inventory.files:
            causes = [finding.sentence for finding in inventory.unreadable.values()] or [f"{path} holds no files."]
            raise AnchorscopeError(causes[0], "Give a folder or a file that can be read.")
        structure = Structure(inventory, audit_log, progress)
        models = {model.name: model for model in structure.models()}
        problems = [
            *inventory.unreadable.values(),
            *(finding for finding in audit_log.findings if finding.status == "failed"),
        ]
        return cls(path, inventory, structure, models, [f"In {letter}, {finding.sentence}" for finding in problems])

    @property
    def with_weights(self) -> list[Model]:
        return [model for model in self.models.values() if model.weights]

    @property
    def adapter(self) -> Adapter | None:
        return self.models[""].adapter if "" in self.models else None

    def require_one_gguf(self, other: "Side") -> None:
        """Several types of one model can be paired by name with another such folder, but not with one model."""
        ggufs = [model.config_file for model in self.with_weights if model.is_gguf]
        is_paired = any(model.name in self.models for model in other.with_weights if model.name)
        if len(self.with_weights) == len(ggufs) > 1 and len(other.with_weights) == 1 and not is_paired:
            origin, names = hub_cache.origin_of(self.path), models_among(ggufs)
            raise AnchorscopeError(
                f"{title_of(self.path)} holds {count(len(ggufs), 'GGUF file')}, and the other side is one model.",
                HubName(origin.repo).choices(names) if origin else f"Give one of them, such as {self.path / ggufs[0]}.",
            )

    def other_files(self, unread: set[str]) -> dict[str, File]:
        """List the files that are not compared by tensor. An index only tells of shards, so it is left out."""
        is_sharded = bool(self.structure.weights)
        return {
            name: file
            for name, file in self.inventory.files.items()
            if name in unread
            or not (
                name in self.structure.weights
                or name in self.inventory.bookkeeping
                or (is_sharded and ".safetensors." in name and INDEX.fullmatch(name))
            )
        }


def run_diff(request: DiffRequest, progress: Progress) -> Difference:
    a = Side.read(on_disk(request.a, beside=on_disk(request.b)), "A", progress)
    b = Side.read(on_disk(request.b, beside=on_disk(request.a)), "B", progress)
    a.require_one_gguf(b)
    b.require_one_gguf(a)
    warnings = [*a.warnings, *b.warnings][:_MOST_WARNINGS]
    # A damaged file has no tensors to compare, so it and its counterpart are compared as files.
    unread = a.structure.damaged | b.structure.damaged
    are_files = a.path.is_file() and b.path.is_file()
    if are_files and not (a.with_weights and b.with_weights):
        unread = {*a.inventory.files, *b.inventory.files}
    a_files, b_files = _pair_files(a, b, unread, warnings)
    a_tensors: dict[str, StoredTensor] = {}
    b_tensors: dict[str, StoredTensor] = {}
    found: list[SettingChange] = []
    for prefix, ours, theirs in _pairs(a, b):
        if are_files and unread and (a.structure.weights or b.structure.weights):
            break
        left, right, differing = _match(ours, theirs, unread, bool(a_files and b_files), warnings)
        a_tensors |= {prefix + name: stored for name, stored in left.items()}
        b_tensors |= {prefix + name: stored for name, stored in right.items()}
        if ours and theirs and ours.is_gguf != theirs.is_gguf:
            side, folder = (b, theirs) if ours.is_gguf else (a, ours)
            tokenizer = side.inventory.files.get(join(folder.name, "tokenizer.json"))
            if folder.config_file or tokenizer:
                differing += settings.compare_with_gguf(ours, theirs, tokenizer.path if tokenizer else None, warnings)
        found += [replace(setting, name=prefix + setting.name) for setting in differing]
    tensor_changes = tensors.compare(a_tensors, b_tensors, progress, request.threads)
    file_changes = _compare_files(a_files, b_files, progress, request.threads)
    for file in (*a.inventory.files.values(), *b.inventory.files.values()):
        if file.has_changed:
            raise changed_while_read(file.name)
    models = [
        [short_path(side.inventory.root / model.source) for model in side.with_weights if model.source is not None]
        for side in (a, b)
    ]
    origins = hub_cache.commit_of(a.path), hub_cache.commit_of(b.path)
    inputs = [Input(letter, origin, "") for letter, origin in zip("AB", origins, strict=True) if origin]
    return Difference(
        title=f"{title_of(a.path)} vs {title_of(b.path)}",
        provenance=Provenance.record(request.command(), inputs),
        warnings=tuple(dict.fromkeys(warnings)),
        paths=(short_path(a.path), short_path(b.path)),
        changes=(*tensor_changes, *file_changes),
        settings=(*found, *_changed_texts(file_changes, a_files, b_files)),
        same_tensors=len(a_tensors | b_tensors) - len(tensor_changes),
        same_files=len(a_files | b_files) - len(file_changes),
        layer_count=layer_count(a_tensors | b_tensors),
        models=(*models[0], *models[1]) if all(len(paths) == 1 for paths in models) else (),
        origins=origins,
        adapters=(a.adapter, b.adapter),
    )


def _pairs(a: Side, b: Side) -> Iterator[tuple[str, Model | None, Model | None]]:
    """Pair the models of the two sides, each pair with the prefix for its tensors' names."""
    ours, theirs = dict(a.models), dict(b.models)
    if len(a.with_weights) == len(b.with_weights) == 1:
        yield "", ours.pop(a.with_weights[0].name), theirs.pop(b.with_weights[0].name)
    for name in ours | theirs:
        yield f"{name}: " if name else "", ours.get(name), theirs.get(name)


def _match(
    a: Model | None, b: Model | None, unread: set[str], has_files: bool, warnings: list[str]
) -> tuple[dict[str, StoredTensor], dict[str, StoredTensor], list[SettingChange]]:
    ours, theirs = _tensors_of(a, unread), _tensors_of(b, unread)
    if not (a and b):
        return ours, theirs, []
    if across_formats := a.is_gguf != b.is_gguf:
        converted = a if a.is_gguf else b
        is_llama = converted.description.config.get("general.architecture") == "llama"
        warnings.append(_ACROSS_FORMATS if is_llama else _ACROSS_FORMATS + _MAY_BE_REWRITTEN)
        if a.is_gguf:
            ours = _under_folder_names(a, ours, list(theirs))
        else:
            theirs = _under_folder_names(b, theirs, list(ours))
    found: list[SettingChange] = []
    if has_files or all(model.config_file for model in (a, b)):
        is_in_file = not (a.is_gguf or b.is_gguf)
        found += settings.compare(a.description, b.description, is_in_file=is_in_file, across_formats=across_formats)
    if not (a.is_gguf or b.is_gguf):
        found += settings.compare(_header_of(a), _header_of(b), is_in_file=False, across_formats=False)
    return ours, theirs, found


def _header_of(model: Model) -> Description:
    """Describe what safetensors files record besides tensors, except the name of the library that saved them."""
    recorded = (item for file in (model.weights.files if model.weights else ()) for item in file.metadata.items())
    return Description({f"__metadata__.{key}": value for key, value in recorded if key != "format"})


def _tensors_of(model: Model | None, unread: set[str]) -> dict[str, StoredTensor]:
    files = model.weights.files if model and model.weights else []
    return {
        tensor.name: StoredTensor(tensor, file) for file in files if file.name not in unread for tensor in file.tensors
    }


def _under_folder_names(
    gguf_model: Model, stored: dict[str, StoredTensor], names: list[str]
) -> dict[str, StoredTensor]:
    """Give a GGUF file's tensors the `names` that they have in transformers, where llama.cpp's table has them."""
    import gguf

    config, sizes = gguf_model.description.config, gguf_model.description.sizes
    architecture = next(
        (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == config.get("general.architecture")), None
    )
    if architecture not in gguf.MODEL_TENSORS:
        return stored
    table = gguf.get_tensor_name_map(architecture, layer_count(stored))
    renamed = {table.get_name(name, (".weight", ".bias")): name for name in names}
    heads = {
        "attn_q": sizes.get("attention heads"),
        "attn_k": sizes.get("key-value heads") or sizes.get("attention heads"),
    }
    found = {}
    for name, one in stored.items():
        part = name.split(".")[-2] if "." in name and architecture == gguf.MODEL_ARCH.LLAMA else ""
        _, head_count = heads.get(part) or ("", 0)
        rows = one.tensor.shape[0] if one.tensor.shape and one.tensor.elements else 0
        if rows and head_count > 0 and rows % (2 * head_count) == 0:
            one = StoredTensor(one.tensor, one.file, rotary_rows=rows // head_count)
        found[renamed.get(name, name)] = one
    return found


def _pair_files(a: Side, b: Side, unread: set[str], warnings: list[str]) -> tuple[dict[str, File], dict[str, File]]:
    a_files, b_files = a.other_files(unread), b.other_files(unread)
    if a.path.is_file() and b.path.is_file():
        if len(a_files) == len(b_files) == 1:  # whatever they are called
            return {name: file for name in b_files for file in a_files.values()}, b_files
    elif a.path.is_file() or b.path.is_file():
        if not (a.with_weights and b.with_weights):
            cause = " ".join([*warnings[:1], "A folder can be compared with a file only if both hold weights."])
            raise AnchorscopeError(cause, "Give two folders, or two files.")
        if amount := len(a_files) + len(b_files):
            warnings.append(f"One side is a single file, so {count(amount, 'other file')} had no counterpart.")
        return {}, {}
    return a_files, b_files


def _compare_files(a: dict[str, File], b: dict[str, File], progress: Progress, threads: int | None) -> list[Change]:
    """Compare files by size, and hash only those whose sizes are equal."""
    alike = [name for name in a if name in b and a[name].size == b[name].size]
    paths = {str(file.path): file.path for name in alike for file in (a[name], b[name])}
    digests = hash_files(paths, "Hashing other files", progress, threads)

    def state(file: File | None) -> tuple[int, str | None] | None:
        return (file.size, digests.get(str(file.path))) if file else None

    changes = []
    for name in sorted(a | b, key=natural_order):
        if (before := state(a.get(name))) != (after := state(b.get(name))):
            status: Status = "changed" if before and after else "removed" if before else "added"
            changes.append(
                Change(
                    name,
                    "file",
                    status,
                    _size_and_digest(*before) if before else "",
                    _size_and_digest(*after) if after else "",
                )
            )
    return changes


def _changed_texts(changes: list[Change], a: dict[str, File], b: dict[str, File]) -> Iterator[SettingChange]:
    """Give the short texts that changed, such as code, unless they were read as settings."""
    plain = [
        change.name
        for change in changes
        if change.status == "changed" and not (kinds.is_json(b[change.name]) or kinds.is_text(b[change.name]))
    ]
    for name in plain[:_MOST_TEXTS]:
        try:
            before, after = (read_text(side[name].path, _MAX_SHOWN_TEXT_BYTES) for side in (a, b))
        except AnchorscopeError:
            continue
        if before != after:
            yield settings.of_text(name, before, after)


def _size_and_digest(byte_count: int, digest: str | None) -> str:
    return f"{size(byte_count)} sha256:{digest}" if digest else size(byte_count)
