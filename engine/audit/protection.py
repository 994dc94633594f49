"""This module keeps every output off every input, whatever `--force` or a file dialog has allowed.

Files are told apart by what they are and not by their names, so a link of either kind hides nothing.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from engine.audit.digests import checksum_list, model_signature
from engine.audit.inventory import File, place_of
from engine.audit.recognition import recognise, whole_artifact
from engine.audit.result import Audit
from engine.compare.sources.base import as_file
from engine.compare.sources.registry import paths_in
from engine.core import checkpoint
from engine.core.catalogue import JOBS
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head, read_text, user_path
from engine.core.options import Request
from engine.core.results import Result
from engine.core.shell import read_command
from engine.models.tensors import parts_of
from engine.runs.report import card_plot, is_report, plots_folder
from engine.runs.run_file import RUN

_CAPTURE_SIGNS = b"anchorscope-capture.json", b"_logits_"
_PROGRESS_SUFFIXES = ".piece", ".lock", ".part", checkpoint.FILE_SUFFIX

_Identity = tuple[int, int]


def protect_inputs(output: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse an output file or folder that would replace, or spoil, any of the inputs.

    A string is an input as the user typed it: a source of logits, or a model's folder or Hugging Face name.
    """
    target = _real(output)
    replaced = {identity: path for path in _replaced_by(output) if (identity := _identity(path))}
    for source in _on_disk(inputs):
        if _identity(source) == _identity(target):
            raise _refusal(f"{output} is an input")
        if any(_identity(path) in replaced for path in (source, *source.absolute().parents, *_real(source).parents)):
            raise _refusal(f"{output} would replace {source}, which is an input")
        if not source.is_dir():
            continue
        lies_inside = target.is_relative_to(_real(source))
        if replaced and not (lies_inside and _is_earlier_output(target, source)):
            for path in _under(source):
                if _identity(path) in replaced or (path.is_symlink() and _overlaps_any(path, replaced.values())):
                    raise _refusal(f"{output} would replace {path}, which is an input")
        if lies_inside and (known := recognise(source)) and known.manifest:
            raise AnchorscopeError(
                f"{output} would be an unlisted file in {source}, which would then fail its audit.",
                "Write it elsewhere.",
            )


def protect_inputs_of(request: Request) -> None:
    """Refuse a request that names an output which would spoil one of its inputs."""
    for _, output in request.outputs():
        protect_inputs(output, request.inputs())


def inputs_of(result: Result) -> list[str | Path]:
    """List the inputs that a result records. A relative name is taken from the working folder."""
    inputs: list[str | Path] = [entry.name for entry in result.provenance.inputs]
    inputs += _named_in(result.provenance.command)
    if isinstance(result, Audit) and as_file(result.path):
        # One file may bring others in: those that it lists, and the lists beside it.
        names = {*(finding.subject for finding in result.findings), *result.roles}
        names.update(result.contents.evidence if result.contents else ())
        root = place_of(user_path(result.path))[0]
        inputs += [root / name for name in names if as_file(str(root / name))]
    return inputs


def _named_in(command: str) -> list[str]:
    """List the inputs in a recorded command. An audit and a diff have no other record of theirs."""
    words, flags = read_command(command)
    jobs = [job for job in JOBS if job.command in (" ".join(words[:1]), " ".join(words[:2]))]
    inputs = {option.flag for job in jobs for option in job.request_type.options() if option.is_input}
    return [*words[1:], *(value for flag, value in flags if flag in inputs and isinstance(value, str))]


def _replaced_by(output: Path) -> list[Path]:
    if output.name.endswith(checkpoint.SUFFIX) and output.is_dir():  # discarding progress leaves any other file there
        return [path for path in output.iterdir() if path.suffix in _PROGRESS_SUFFIXES]
    pictures = [card_plot(output), *plots_folder(output).glob("plot-*.png")] if output.suffix.lower() == ".md" else ()
    return [_real(output), *pictures]


def _on_disk(inputs: Iterable[str | Path]) -> Iterator[Path]:
    """Give each input with what it brings along: a model's other parts, an index's folder, or a name's cache."""
    for given in inputs:
        for path in paths_in(given) if isinstance(given, str) else [given]:
            paths = [path, *(path.with_name(part) for part in parts_of(path.name))]
            with suppress(AnchorscopeError, OSError, ValueError):  # the job says what is wrong with it
                paths.append(whole_artifact(path))
            yield from filter(_identity, dict.fromkeys(paths))


def _is_earlier_output(path: Path, folder: Path) -> bool:
    """Say whether Anchorscope wrote it, and no checksum list or signature has since made it a part of `folder`."""
    if path.is_dir():
        if path.name.endswith(checkpoint.SUFFIX) or not any(path.iterdir()):
            return True
        is_ours = bool((known := recognise(path)) and known.manifest)
    else:
        is_ours = path.is_file() and (RUN.recognises(path) or is_report(path) or _is_capture(path))
    around = takewhile(lambda parent: parent.is_relative_to(_real(folder)), path.parents)
    return is_ours and not any(_vouches_for(file, path) for parent in around for file in parent.iterdir())


def _is_capture(path: Path) -> bool:
    return any(sign in read_head(path, 64) for sign in _CAPTURE_SIGNS)


def _vouches_for(candidate: Path, path: Path) -> bool:
    with suppress(AnchorscopeError, OSError):
        file = File.at(candidate, candidate.name)
        if checksum_list.is_list(file):
            name = re.escape(path.relative_to(candidate.parent).as_posix())
            listed = read_text(candidate, checksum_list.MAX_BYTES)
            return bool(re.search(rf"(?<![\w.-]){name}(?![\w.-])", listed))
        return model_signature.is_signature(file)
    return False


def _overlaps_any(link: Path, paths: Iterable[Path]) -> bool:
    linked = _real(link)
    return any(path.is_relative_to(linked) or linked.is_relative_to(path) for path in map(_real, paths))


def _under(folder: Path) -> Iterator[Path]:
    """Unlike `files.walk`, it lists sub-folders too and passes over what cannot be read."""
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in (*folders, *files))


def _real(path: Path) -> Path:
    """Resolve a path, even one such as `absent/..`. `Path.resolve` would raise for a loop of links."""
    return Path(os.path.realpath(path))


def _identity(path: Path) -> _Identity | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _refusal(found: str) -> AnchorscopeError:
    return AnchorscopeError(f"{found}, and was kept.", "Choose another name.")
