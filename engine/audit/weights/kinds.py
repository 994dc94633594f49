"""Which files are weights, and the wrong things that a failed download leaves under the right name."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from engine.audit.inventory import File, Inventory
from engine.audit.weights import runnable
from engine.core.findings import Violation
from engine.models import gguf_header, safetensors_header
from engine.models.tensors import INTERRUPTED, WeightFile

Reader = Callable[[Path, str], WeightFile]

_HEADERS = (gguf_header, safetensors_header)  # each gives `SUFFIX`, `starts_like` and a `Reader` called `read`
# Formats whose structure is not read. Raw values may look like anything, where the others start with a header.
_HEADED_SUFFIXES = (".onnx", ".ort", ".h5", ".hdf5", ".keras", ".ot", ".tflite", ".npy", ".npz", ".pte", ".ggml")
_OTHER_ENDING = re.compile(
    r"\.(?:bin|onnx[._]data(?:_\d+)?|data-\d{5}-of-\d{5}|msgpack|pb|nemo|distcp|pdi?params|mlmodel|llamafile|sft)$"
)
_TRAINING_STATE = re.compile(r"(?:^|/)(?:training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+$")
_LARGE_BYTES = 2**26

INDEX = re.compile(r"(?P<stem>.+)\.(?:safetensors|bin)\.index(?P<variant>\.\w+)?\.json", re.IGNORECASE)
READ_SUFFIXES: tuple[str, ...] = tuple(header.SUFFIX for header in _HEADERS)
FETCH_THE_FILE = "The link probably led to a page or a sign-in form. Fetch the raw file instead."


def reader_of(file: File) -> Reader | None:
    """By content, or else by a suffix whose content is damaged."""
    readers = [header.read for header in _HEADERS if header.starts_like(file.head)]
    readers += [header.read for header in _HEADERS if file.suffix == header.SUFFIX]
    return readers[0] if readers else None


def is_weights(file: File) -> bool:
    """In any format, also those whose structure is not read."""
    return reader_of(file) is not None or runnable.is_pickle(file) or is_named_as_weights(file.name)


def may_be_weights(file: File) -> bool:
    """Also a large binary file of no known kind, since ONNX and compiled engines keep weights under any name."""
    is_large_binary = file.size >= _LARGE_BYTES and re.search(rb"[\0-\x08]", file.head) is not None
    return (is_weights(file) or is_large_binary) and not is_training_state(file.name)


def is_named_as_weights(name: str) -> bool:
    """For a file that is missing or was not read."""
    name = name.lower()
    return name.endswith((*READ_SUFFIXES, ".pt", ".pth", ".ckpt", *_HEADED_SUFFIXES)) or bool(
        _OTHER_ENDING.search(name)
    )


def unread_weights(inventory: Inventory) -> list[str]:
    """What was not read and may be weights: a file by its name, or a folder that is not audited under another."""

    def hides_files(name: str) -> bool:
        target = Path(os.path.realpath(inventory.root / name))
        return os.path.isdir(target) and not inventory.lists(target)  # noqa: PTH112 (which raises if it is closed)

    return [
        name
        for name in inventory.obstacles
        if (is_named_as_weights(name) and not is_training_state(name)) or hides_files(name)
    ]


def is_training_state(name: str) -> bool:
    """A trainer saves these in the formats of weights, but loading the model reads none of them."""
    return bool(_TRAINING_STATE.search(name))


def has_header(file: File) -> bool:
    return reader_of(file) is not None or runnable.is_pickle(file) or file.suffix in _HEADED_SUFFIXES


def is_web_page(file: File) -> bool:
    return file.opening.lstrip().lower().startswith(("<!doctype html", "<html"))


def require_download(file: File) -> None:
    is_binary = has_header(file)
    if not file.size:
        raise Violation("It is empty.", INTERRUPTED)
    if is_web_page(file):
        raise Violation("It is a web page.", FETCH_THE_FILE)
    if is_binary and not any(file.head):
        raise Violation(
            "It starts with zeros, where its header should be.", f"Its space was only reserved. {INTERRUPTED}"
        )
    if is_binary and file.size == len(file.head) and re.fullmatch(rb"[ -~\r\n]{8,}", file.head):
        raise Violation(
            "It holds a short text, and no weights.",
            "It is probably a server's refusal. Check the address, and sign in if the model is gated.",
            found=file.opening.strip(),
        )
