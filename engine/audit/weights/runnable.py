"""Files that would run code if they were loaded: pickles, and a model's own code. They are named and never run."""

import re
from collections.abc import Mapping
from typing import Any

from engine.audit.inventory import File
from engine.core.wording import excerpt

NOT_A_SCAN = (
    "This is not a malware scan. It names the kinds of file that run code when loaded, and does not judge that code."
)

_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib", ".dill")
_CODE_SUFFIXES = (".py", ".pyc", ".so", ".pyd", ".dll", ".dylib", ".exe", ".sh", ".bat", ".ps1", ".llamafile")
_KERAS_SUFFIXES = (".h5", ".keras")
# A protocol, then what a pickle opens with: a frame, torch's old magic number, or a container or a class.
_PICKLE_START = re.compile(
    rb"\x80[\x04\x05]\x95.{4}\0\0\0\0|\x80[\x02\x03](?:\x8a\x0al\xfc|[}\]]q\0|c[\w.]+\n)", re.DOTALL
)


def _is_torch_archive(file: File) -> bool:
    return file.head.startswith(b"PK\x03\x04") and b"data.pkl" in file.head


def is_pickle(file: File) -> bool:
    is_object_array = file.head.startswith(b"\x93NUMPY") and b"'|O'" in file.head
    is_named_so = file.suffix in _PICKLE_SUFFIXES or file.base_name.endswith("pytorch_model.bin")
    return _is_torch_archive(file) or bool(_PICKLE_START.match(file.head)) or is_object_array or is_named_so


def is_module(file: File) -> bool:
    """What a config's auto_map can name."""
    return file.suffix == ".py"


def hazard_of(file: File, document: Any) -> tuple[str, str] | None:
    """Why loading a file would run code, and what to do about it. `document` is its JSON, if it was read."""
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
