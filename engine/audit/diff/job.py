"""The diff job. Like an audit it loads no model, runs no code from either side and writes nothing beside them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from engine.audit.diff import conversion, files, settings, tensors
from engine.audit.diff.result import Difference, Setting
from engine.audit.diff.sides import Side, tensors_of, under_folder_names
from engine.audit.diff.tensors import Stored
from engine.audit.inventory import join
from engine.audit.request import PATH_HELP
from engine.audit.scope import title_of
from engine.audit.weights.structure import Model
from engine.core.files import changed_while_read
from engine.core.options import Option, Request
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.wording import short_path
from engine.models.description import Description
from engine.models.devices import Threads
from engine.models.tensors import layer_count

_MOST_WARNINGS = 50
_ACROSS_FORMATS = "One side is GGUF, so tensors and settings are matched by llama.cpp's names for them."
_MAY_BE_REWRITTEN = " Its converter may have rewritten some tensors, which then show as changed."


@dataclass(frozen=True)
class DiffRequest(Request):
    name = "diff"
    purpose = "show what differs between two models, by tensor and by setting"

    a: Annotated[Path, Option("Model A", f"the original: {PATH_HELP}", role="path", positional=True)]
    b: Annotated[Path, Option("Model B", "the one to hold against it", role="path", positional=True)]
    threads: Threads = None


def run_diff(request: DiffRequest, progress: Progress) -> Difference:
    a, b = Side.read(request.a, "A", progress), Side.read(request.b, "B", progress)
    warnings = [*a.warnings, *b.warnings][:_MOST_WARNINGS]
    # A damaged file has no tensors to compare, so it and its counterpart are compared as files.
    unread = a.structure.damaged | b.structure.damaged
    are_files = a.path.is_file() and b.path.is_file()
    if are_files and not (a.with_weights and b.with_weights):
        unread = {*a.inventory.files, *b.inventory.files}
    a_files, b_files = files.choose(a, b, unread, warnings)
    a_tensors: dict[str, Stored] = {}
    b_tensors: dict[str, Stored] = {}
    found: list[Setting] = []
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
                differing += conversion.compare(ours, theirs, tokenizer.path if tokenizer else None, warnings)
        found += [replace(setting, name=prefix + setting.name) for setting in differing]
    tensor_changes = tensors.compare(a_tensors, b_tensors, progress, request.threads)
    file_changes = files.compare(a_files, b_files, progress, request.threads)
    for file in (*a.inventory.files.values(), *b.inventory.files.values()):
        if file.has_changed:
            raise changed_while_read(file.name)
    models = [
        [short_path(side.inventory.root / model.source) for model in side.with_weights if model.source is not None]
        for side in (a, b)
    ]
    return Difference(
        title=f"{title_of(a.path)} vs {title_of(b.path)}",
        provenance=Provenance.record(request.command(), ()),
        warnings=tuple(dict.fromkeys(warnings)),
        paths=(short_path(a.path), short_path(b.path)),
        changes=(*tensor_changes, *file_changes),
        settings=(*found, *files.changed_texts(file_changes, a_files, b_files)),
        same_tensors=len(a_tensors | b_tensors) - len(tensor_changes),
        same_files=len(a_files | b_files) - len(file_changes),
        layer_count=layer_count(a_tensors | b_tensors),
        models=(*models[0], *models[1]) if all(len(paths) == 1 for paths in models) else (),
    )


def _pairs(a: Side, b: Side) -> Iterator[tuple[str, Model | None, Model | None]]:
    """The models that go together, with what to put before their tensors' names."""
    ours, theirs = dict(a.models), dict(b.models)
    if len(a.with_weights) == len(b.with_weights) == 1:
        yield "", ours.pop(a.with_weights[0].name), theirs.pop(b.with_weights[0].name)
    for name in ours | theirs:
        yield f"{name}: " * bool(name), ours.get(name), theirs.get(name)


def _match(
    a: Model | None, b: Model | None, unread: set[str], has_files: bool, warnings: list[str]
) -> tuple[dict[str, Stored], dict[str, Stored], list[Setting]]:
    ours, theirs = tensors_of(a, unread), tensors_of(b, unread)
    if not (a and b):
        return ours, theirs, []
    if across_formats := a.is_gguf != b.is_gguf:
        converted = a if a.is_gguf else b
        is_llama = converted.description.config.get("general.architecture") == "llama"
        warnings.append(_ACROSS_FORMATS + _MAY_BE_REWRITTEN * (not is_llama))
        if a.is_gguf:
            ours = under_folder_names(a, ours, list(theirs))
        else:
            theirs = under_folder_names(b, theirs, list(ours))
    found: list[Setting] = []
    if has_files or all(model.config_file for model in (a, b)):
        is_in_file = not (a.is_gguf or b.is_gguf)
        found += settings.compare(a.description, b.description, is_in_file=is_in_file, across_formats=across_formats)
    if not (a.is_gguf or b.is_gguf):
        found += settings.compare(_header_of(a), _header_of(b), is_in_file=False, across_formats=False)
    return ours, theirs, found


def _header_of(model: Model) -> Description:
    """What safetensors files record besides tensors, less the name of the library that saved them."""
    recorded = (item for file in (model.weights.files if model.weights else ()) for item in file.metadata.items())
    return Description({f"__metadata__.{key}": value for key, value in recorded if key != "format"})
