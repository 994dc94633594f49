"""The name of a GGUF file gives its type, and tells a model from the files that come with one."""

import re
from collections.abc import Iterable
from pathlib import PurePath, PurePosixPath

from engine.models.gguf_header import SUFFIX
from engine.models.tensors import natural_order, parts_of

_TYPE_TAG = re.compile(
    r"(?<![a-z\d])((?:UD-)?(?:[IT]?Q\d(?:_(?:[0-8]|K|NL|P|X{0,2}[SML]))+|B?FP?(?:16|32)|MXFP4(?:_MOE)?)"
    r"|MIX-[\d.]+[KMG]B)(?![a-z\d])",  # a recipe's file is known by its size
    re.IGNORECASE,
)


def type_in_name(path: PurePath) -> str:
    return str(tags[-1]).upper() if (tags := _TYPE_TAG.findall(path.stem)) else ""


def companion_in_name(path: PurePath) -> str:
    """Give "mmproj" or "imatrix" for such a file. "imatrix" is also in the names of models that were made with one."""
    name = path.name.lower()
    if "mmproj" in name:
        return "mmproj"
    return "imatrix" if "imatrix" in name and not type_in_name(path) else ""


def with_parts(filename: str) -> list[str]:
    """List all the parts of a split file, or else the file alone."""
    return parts_of(filename) or [filename]


def models_among(filenames: Iterable[str]) -> list[str]:
    """List the GGUF models among a repository's files, each split one by its first part."""
    files = (name for name in filenames if name.lower().endswith(SUFFIX))
    return sorted(
        {with_parts(name)[0] for name in files if not companion_in_name(PurePosixPath(name))}, key=natural_order
    )
