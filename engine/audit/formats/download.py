"""The kinds of download. They are told apart only to name them: one audit checks whatever evidence each one has."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from engine.audit.download.audit import audit_download
from engine.audit.download.inventory import File, Inventory
from engine.audit.formats import (
    checksum_list,
    gguf_file,
    git_lfs,
    hub_download,
    model_signature,
    ollama,
    runnable,
    safetensors_file,
)
from engine.audit.request import Format
from engine.audit.weights import shards
from engine.core.files import mentions_keys

_ENTRIES_TRIED = 200
_SIGNS_OF_A_MODEL = ("model_index.json", "adapter_config.json", "tokenizer.json", "tokenizer_config.json")


def _file(is_kind: Callable[[File], object]) -> Callable[[Path], bool]:
    return lambda path: path.is_file() and bool(is_kind(File.at(path, path.name)))


def _is_gguf(file: File) -> bool:
    return gguf_file.starts_like(file.head) or file.suffix == gguf_file.SUFFIX


def _is_safetensors(file: File) -> bool:
    return safetensors_file.starts_like(file.head) or file.suffix == safetensors_file.SUFFIX


def _is_named_like_a_part(name: str) -> bool:
    is_weights = name.lower().endswith((gguf_file.SUFFIX, safetensors_file.SUFFIX)) or shards.INDEX.fullmatch(name)
    return (
        bool(is_weights)
        or name in (*_SIGNS_OF_A_MODEL, model_signature.USUAL_NAME)
        or checksum_list.is_named_like(name)
    )


def _has_model_config(path: Path) -> bool:
    return bool(mentions_keys(path / "config.json", "model_type", "architectures"))


def _is_ollama(path: Path) -> bool:
    stores = (path, path / "models", *[path.parent] * (path.name == "blobs"))
    return any(map(ollama.is_store, stores)) or ollama.store_of(path.resolve()) is not None


def _is_hub_download(path: Path) -> bool:
    return path.is_dir() and (hub_download.is_cache(path) or hub_download.is_local_download(path))


def _holds_a_download(path: Path) -> bool:
    if not path.is_dir():
        return False
    if any(_is_named_like_a_part(entry.name) for entry in path.iterdir()) or (path / ".git/lfs").is_dir():
        return True
    sample = Inventory(path)
    for entry in islice(path.iterdir(), _ENTRIES_TRIED):
        sample.add(entry.name)
    return any(is_kind(file) for file in sample.files.values() for is_kind in _FILE_KINDS.values())


_FILE_KINDS: dict[str, Callable[[File], object]] = {
    "lfs_pointer": lambda file: git_lfs.pointer_in(file.head),
    "gguf": _is_gguf,
    "safetensors": _is_safetensors,
    "signature": model_signature.is_signature,
    "pickle": runnable.is_pickle,
    "checksums": checksum_list.is_list,
}

MODEL_FORMATS = (
    Format("hub_download", lambda path: _has_model_config(path) and _is_hub_download(path), audit_download),
    Format("model_folder", _has_model_config, audit_download),
)
ANY_FILE = Format("file", Path.is_file, audit_download)
ANY_FOLDER = Format("folder", _holds_a_download, audit_download)
FORMATS = (
    Format("ollama", _is_ollama, audit_download),
    Format("hub_download", _is_hub_download, audit_download),
    *(Format(kind, _file(is_kind), audit_download) for kind, is_kind in _FILE_KINDS.items()),
    ANY_FOLDER,
)
