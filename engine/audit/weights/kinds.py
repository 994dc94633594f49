"""This module recognises a download's files: weights, settings, code, and what a failed download leaves behind."""

import os
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from engine.audit.inventory import File, Inventory
from engine.core.files import open_regular, sniff
from engine.core.findings import Violation
from engine.core.wording import excerpt, size
from engine.models import gguf_header, safetensors_header
from engine.models.tensors import INTERRUPTED, WeightFile, cut_short, joined_name

Reader = Callable[[Path, str], WeightFile]

_HEADERS = (gguf_header, safetensors_header)  # each gives `SUFFIX`, `starts_like` and a `Reader` called `read`

INDEX = re.compile(r"(?P<stem>.+)\.(?:safetensors|bin)\.index(?P<variant>\.\w+)?\.json", re.IGNORECASE)
READ_SUFFIXES: tuple[str, ...] = tuple(header.SUFFIX for header in _HEADERS)
USUAL_SUFFIXES = (*READ_SUFFIXES, ".pt", ".pth", ".ckpt")
FETCH_THE_FILE = "The link probably led to a page or a sign-in form. Fetch the raw file instead."
NOT_A_SCAN = (
    "This is not a malware scan. It names the kinds of file that run code when loaded, and does not judge that code."
)

# Formats whose structure is not read. Raw values may look like anything, where the others start with a header.
_HEADED_SUFFIXES = (".onnx", ".ort", ".h5", ".hdf5", ".keras", ".ot", ".tflite", ".npy", ".npz", ".pte", ".ggml")
_OTHER_ENDING = re.compile(
    r"\.(?:bin|onnx[._]data(?:_\d+)?|data-\d{5}-of-\d{5}|msgpack|pb|nemo|distcp|pdi?params|mlmodel|llamafile|sft)$"
)
_TRAINING_STATE = re.compile(r"(?:^|/)(?:training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+$")
_LARGE_BYTES = 2**26
_LFS_POINTER = re.compile(
    r"version https://git-lfs\.github\.com/spec/v1\s+(?:ext-\S+ \S+\s+)*oid sha256:([0-9a-f]{64})\s+size (\d{1,18})\s*"
)
_WEB_PAGE = re.compile(r"\s*(?:<\?xml[^>]*>\s*|<!--[^>]*>\s*)*<(?:!doctype html|html|head|body)\b", re.IGNORECASE)
_MAX_POINTER_BYTES = 1024  # the format's own limit
_JSON = re.compile(
    r"(\w+_)?config(_\w+)?\.json|(tokenizer|special_tokens_map|added_tokens|vocab|modules|chat_template|model_index)\.json"
)
_LOADED = re.compile(
    r"((tokenizer|generation|preprocessor|processor|adapter|sentence_bert)_)?config\.json|tokenizer\.model"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|modules|chat_template|model_index)\.json"
)
_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".dill")
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".dll", ".dylib", ".exe", ".sh", ".bat", ".ps1", ".llamafile")
_KERAS_SUFFIXES = (".h5", ".keras")
# A protocol, then what a pickle opens with: a frame, torch's old magic number, or a container or a class.
_PICKLE_START = re.compile(
    rb"\x80[\x04\x05]\x95.{4}\0\0\0\0|\x80[\x02\x03](?:\x8a\x0al\xfc|[}\]]q\0|c[\w.]+\n)", re.DOTALL
)
_VARINT, _DELIMITED = 0, 2  # protobuf's wire types, of which an ONNX model's own fields use no others
_MOST_FIELDS = 10_000


def reader_of(file: File) -> Reader | None:
    """Choose the reader of a file's header by its content, or by its suffix if the content is damaged."""
    readers = [header.read for header in _HEADERS if header.starts_like(file.head)]
    readers += [header.read for header in _HEADERS if file.suffix == header.SUFFIX]
    return readers[0] if readers else None


def has_header(file: File) -> bool:
    return any(header.starts_like(file.head) for header in _HEADERS)


def is_weights(file: File) -> bool:
    """Recognise weights in any format, even one whose structure is not read."""
    return reader_of(file) is not None or is_pickle(file) or is_named_as_weights(file.name)


def may_be_weights(file: File) -> bool:
    """Count a large binary file of no known kind too, since ONNX and compiled engines keep weights under any name."""
    is_large_binary = file.size >= _LARGE_BYTES and re.search(rb"[\0-\x08]", file.head) is not None
    return (is_weights(file) or is_large_binary) and not is_training_state(file.name)


def is_named_as_weights(name: str) -> bool:
    """Judge by the name alone, as for a file that is missing or was not read."""
    name = (joined_name(name) or name).lower()
    return name.endswith((*USUAL_SUFFIXES, *_HEADED_SUFFIXES)) or bool(_OTHER_ENDING.search(name))


def unread_weights(inventory: Inventory) -> list[str]:
    """List what was not read and may be weights: a file by its name, or a folder that is not audited under another."""

    def hides_files(name: str) -> bool:
        target = Path(os.path.realpath(inventory.root / name))
        return os.path.isdir(target) and not inventory.lists(target)  # noqa: PTH112 (which raises if it is closed)

    return [
        name
        for name in inventory.unreadable
        if (is_named_as_weights(name) and not is_training_state(name)) or hides_files(name)
    ]


def is_training_state(name: str) -> bool:
    """A trainer saves these in the formats of weights, but loading the model reads none of them."""
    return bool(_TRAINING_STATE.search(name))


def is_web_page(file: File) -> bool:
    return bool(_WEB_PAGE.match(file.head_text))


def require_download(file: File) -> None:
    is_binary = reader_of(file) is not None or is_pickle(file) or file.suffix in _HEADED_SUFFIXES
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
            found=file.head_text.strip(),
        )


def lfs_pointer_in(data: bytes) -> tuple[str, int] | None:
    """Give the SHA-256 and the size of the file that `data` stands for, if it is a Git LFS pointer."""
    match = _LFS_POINTER.fullmatch(sniff(data).lstrip()) if len(data) <= _MAX_POINTER_BYTES else None
    return (match[1], int(match[2])) if match else None


def is_lfs_pointer(file: File) -> bool:
    return lfs_pointer_in(file.head) is not None


def refuse_lfs_pointer(file: File) -> None:
    if pointer := lfs_pointer_in(file.head):
        raise Violation(
            f"It is a Git LFS pointer: the {size(pointer[1])} that it stands for were never downloaded.",
            "The repository was cloned without LFS. Run `git lfs install` and `git lfs pull` in it.",
            f"{pointer[1]:,} bytes with the SHA-256 {pointer[0]}",
            f"{file.size:,} bytes",
        )


def is_json(file: File) -> bool:
    return bool(_JSON.fullmatch(file.base_name) or INDEX.fullmatch(file.base_name))


def is_text(file: File) -> bool:
    return file.base_name in ("vocab.txt", "merges.txt") or file.suffix == ".jinja"


def is_loaded(file: File) -> bool:
    """Say whether loading a model reads this file, besides the weights."""
    return bool(_LOADED.fullmatch(file.base_name) or INDEX.fullmatch(file.base_name)) or is_text(file)


def is_pickle(file: File) -> bool:
    is_torch_archive = file.head.startswith(b"PK\x03\x04") and b"data.pkl" in file.head
    is_object_array = file.head.startswith(b"\x93NUMPY") and b"'|O'" in file.head
    is_named_so = file.suffix in _PICKLE_SUFFIXES or file.base_name.endswith("pytorch_model.bin")
    return is_torch_archive or bool(_PICKLE_START.match(file.head)) or is_object_array or is_named_so


def hazard_of(file: File, document: Any) -> tuple[str, str] | None:
    """Say why loading a file would run code, and what to do about it. `document` is its JSON, if it was read."""
    if is_pickle(file):
        return "It is a pickle, which can run any code when it is loaded.", "Prefer safetensors or GGUF weights."
    if file.suffix in _KERAS_SUFFIXES:
        return "It is a Keras model, which can hold code that runs when it is loaded.", "Prefer safetensors weights."
    if file.suffix in _CODE_SUFFIXES:
        return "It is code, which runs if it is imported or started.", "Read it before you allow remote code."
    if classes := _own_classes(file.base_name, document):
        message = f"It asks for code of its own, which trust_remote_code would run: {excerpt(', '.join(classes), 200)}."
        return message, "Read that code before you allow it. A name with -- is fetched from another repository."
    return None


def _own_classes(name: str, document: Any) -> list[str]:
    if name == "modules.json" and isinstance(document, list):
        types = [str(module.get("type")) for module in document if isinstance(module, Mapping)]
        return [kind for kind in types if not kind.startswith("sentence_transformers.")]
    if not isinstance(document, Mapping):
        return []
    named = [document.get(key) for key in ("auto_map", "custom_pipelines")]
    return sorted({word for word in re.findall(r"[\w/.-]+", str(named)) if "." in word})


def require_whole(file: File) -> None:
    """Refuse a truncated file, in the formats whose tensors are not read."""
    with open_regular(file.path) as opened:
        if file.head.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(opened):  # its directory is at its end
            raise Violation("It is truncated or damaged: the end of its archive is missing.", INTERRUPTED)
        if file.suffix == ".onnx" and file.head.startswith(b"\x08") and (end := _end_of_message(opened)) > file.size:
            raise cut_short(end, file.size)


def _end_of_message(opened: BinaryIO) -> int:
    """Find where a protobuf message ends, by the lengths that its outermost fields state."""
    for _ in range(_MOST_FIELDS):
        wire_type, value = _varint(opened) & 7, _varint(opened)
        if wire_type not in (_VARINT, _DELIMITED):
            break
        end = opened.tell() + (value if wire_type == _DELIMITED else 0)
        if end >= os.fstat(opened.fileno()).st_size:
            return end
        opened.seek(end)
    return opened.tell()


def _varint(opened: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(opened.read(1), "little")
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
