"""The diff job. Like an audit it loads no model, runs no code from either side and writes nothing beside them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from engine.audit.diff import settings
from engine.audit.diff.distance import Stored, are_identical, measure
from engine.audit.diff.result import Change, Difference, Setting
from engine.audit.diff.sides import Side, tensors_of, under_folder_names
from engine.audit.download.inventory import File
from engine.audit.recognition import title_of
from engine.audit.weights import documents
from engine.audit.weights.description import Description
from engine.audit.weights.structure import Model
from engine.audit.weights.tensors import layer_of, natural_order
from engine.core.errors import AnchorscopeError
from engine.core.files import changed_while_read, read_text
from engine.core.hashing import hash_files
from engine.core.parallel import Advance, in_parallel
from engine.core.progress import Progress
from engine.core.results import Provenance, command_line
from engine.core.wording import count, short_path, size

_MAX_SHOWN_TEXT_BYTES = 2**17
_MOST_TEXTS = 50
_MOST_WARNINGS = 50
_ACROSS_FORMATS = (
    "One side is GGUF, so tensors are matched by llama.cpp's names, and only the settings that both state are compared."
)
_MAY_BE_REWRITTEN = " Its converter may have rewritten some tensors, which then show as changed."


@dataclass(frozen=True)
class DiffRequest:
    a: Path
    b: Path
    threads: int | None = None


def run_diff(request: DiffRequest, progress: Progress) -> Difference:
    a, b = Side.read(request.a, "A", progress), Side.read(request.b, "B", progress)
    warnings = [*a.warnings, *b.warnings][:_MOST_WARNINGS]
    # A damaged file has no tensors to compare, so it and its counterpart are compared as files.
    unread = a.structure.damaged | b.structure.damaged
    are_files = a.path.is_file() and b.path.is_file()
    if are_files and not (a.with_weights and b.with_weights):
        unread = {*a.inventory.files, *b.inventory.files}
    a_files, b_files = _files_to_compare(a, b, unread, warnings)
    a_tensors: dict[str, Stored] = {}
    b_tensors: dict[str, Stored] = {}
    found: list[Setting] = []
    for prefix, ours, theirs in _pairs(a, b):
        if are_files and unread and (a.structure.weights or b.structure.weights):
            break
        left, right, differing = _match(ours, theirs, unread, bool(a_files and b_files), warnings)
        a_tensors |= {prefix + name: stored for name, stored in left.items()}
        b_tensors |= {prefix + name: stored for name, stored in right.items()}
        found += [replace(setting, name=prefix + setting.name) for setting in differing]
    tensors = _compare_tensors(a_tensors, b_tensors, progress, request.threads)
    files = _compare_files(a_files, b_files, progress, request.threads)
    for file in (*a.inventory.files.values(), *b.inventory.files.values()):
        if file.has_changed:
            raise changed_while_read(file.name)
    models = [
        [short_path(side.inventory.root / model.source) for model in side.with_weights if model.source is not None]
        for side in (a, b)
    ]
    return Difference(
        title=f"{title_of(a.path)} vs {title_of(b.path)}",
        provenance=Provenance.record(command_line("diff", request.a, request.b), ()),
        warnings=tuple(dict.fromkeys(warnings)),
        paths=(short_path(a.path), short_path(b.path)),
        changes=(*tensors, *files),
        settings=(*found, *_texts(files, a_files, b_files)),
        same_tensors=len(a_tensors | b_tensors) - len(tensors),
        same_files=len(a_files | b_files) - len(files),
        layer_count=1 + max((place[1] for place in map(layer_of, a_tensors | b_tensors) if place), default=-1),
        models=(*models[0], *models[1]) if all(len(paths) == 1 for paths in models) else (),
    )


def _files_to_compare(
    a: Side, b: Side, unread: set[str], warnings: list[str]
) -> tuple[dict[str, File], dict[str, File]]:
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
    files = model.weights.files if model.weights else []
    return Description(
        {f"__metadata__.{key}": value for file in files for key, value in file.metadata.items() if key != "format"}
    )


def _compare_tensors(
    a: dict[str, Stored], b: dict[str, Stored], progress: Progress, threads: int | None
) -> list[Change]:
    sizes = {name: a[name].tensor.byte_count + b[name].tensor.byte_count for name in a if name in b}

    def compare(name: str, advance: Advance) -> Change | None:
        ours, theirs = a[name], b[name]
        change = Change(name, "tensor", "changed", ours.form, theirs.form)
        if ours.tensor.shape != theirs.tensor.shape:
            outcome = replace(change, note="Its shape differs, so its values were not compared.")
        elif are_identical(ours, theirs, advance):
            outcome = None
        elif not (ours.is_decodable and theirs.is_decodable):
            outcome = replace(change, note="Its type cannot be decoded, so the change was not measured.")
        else:
            distance = measure(ours, theirs, advance)
            if not distance.changed_share and ours.form == theirs.form and ours.file.format != theirs.file.format:
                return None  # only the order of its rows differs
            nonfinite = f"NaN or infinity is involved in {count(distance.nonfinite_changes, 'changed value')}."
            note = (
                nonfinite if distance.nonfinite_changes else "" if distance.changed_share else "Its values are equal."
            )
            return replace(change, distance=distance, note=note)
        advance(sizes[name])
        return outcome

    changes = list(filter(None, in_parallel(compare, sizes, "Comparing tensors", progress, threads).values()))
    changes += [Change(name, "tensor", "removed", stored.form, "") for name, stored in a.items() if name not in b]
    changes += [Change(name, "tensor", "added", "", stored.form) for name, stored in b.items() if name not in a]
    return sorted(changes, key=lambda change: natural_order(change.name))


def _compare_files(a: dict[str, File], b: dict[str, File], progress: Progress, threads: int | None) -> list[Change]:
    """Only files of one size need to be read."""
    alike = [name for name in a if name in b and a[name].size == b[name].size]
    paths = {str(file.path): file.path for name in alike for file in (a[name], b[name])}
    digests = hash_files(paths, "Hashing other files", progress, threads)
    changes = []
    for name in sorted(a | b, key=natural_order):
        before, after = (
            (side[name].size, digests.get(str(side[name].path), "")) if name in side else None for side in (a, b)
        )
        if before != after:
            forms = (
                f"{size(state[0])} {state[1] and 'sha256:'}{state[1]}".rstrip() if state else ""
                for state in (before, after)
            )
            changes.append(
                Change(
                    name,
                    "file",
                    "changed" if before and after else "removed" if before else "added",
                    next(forms),
                    next(forms),
                )
            )
    return changes


def _texts(changes: list[Change], a: dict[str, File], b: dict[str, File]) -> Iterator[Setting]:
    """The short texts that changed, such as code, unless they were read as settings."""
    plain = [
        change.name
        for change in changes
        if change.status == "changed" and not (documents.is_json(b[change.name]) or documents.is_text(b[change.name]))
    ]
    for name in plain[:_MOST_TEXTS]:
        try:
            before, after = (read_text(side[name].path, _MAX_SHOWN_TEXT_BYTES) for side in (a, b))
        except AnchorscopeError:
            continue
        if before != after:
            yield settings.of_text(name, before, after)
