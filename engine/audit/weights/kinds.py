"""Which files are weights, and the wrong things that a failed download leaves under the right name."""

import re
from collections.abc import Callable
from pathlib import Path

from engine.audit.inventory import File
from engine.audit.weights import runnable
from engine.core.findings import Violation
from engine.models import gguf_header, safetensors_header
from engine.models.tensors import INTERRUPTED, WeightFile

Reader = Callable[[Path, str], WeightFile]

_HEADERS = (gguf_header, safetensors_header)  # each gives `SUFFIX`, `starts_like` and a `Reader` called `read`
_OTHER_SUFFIXES = (".bin", ".onnx", ".onnx_data", ".msgpack", ".h5", ".keras", ".ot", ".tflite", ".npz", ".pb", ".nemo")

READ_SUFFIXES: tuple[str, ...] = tuple(header.SUFFIX for header in _HEADERS)
FETCH_THE_FILE = "The link probably led to a page or a sign-in form. Fetch the raw file instead."


def reader_of(file: File) -> Reader | None:
    """By content, or else by a suffix whose content is damaged."""
    readers = [header.read for header in _HEADERS if header.starts_like(file.head)]
    readers += [header.read for header in _HEADERS if file.suffix == header.SUFFIX]
    return readers[0] if readers else None


def is_weights(file: File) -> bool:
    """In any format, also those whose structure is not read."""
    return reader_of(file) is not None or runnable.is_pickle(file) or file.suffix in _OTHER_SUFFIXES


def is_named_as_weights(name: str) -> bool:
    """For a file that is missing or was not read."""
    return name.lower().endswith((*READ_SUFFIXES, ".pt", ".pth", ".ckpt", *_OTHER_SUFFIXES))


def is_web_page(file: File) -> bool:
    return file.opening.lstrip().lower().startswith(("<!doctype html", "<html"))


def require_download(file: File, *, is_binary: bool) -> None:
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
