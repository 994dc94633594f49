"""These formats are the downloads that have no model's config. They are told apart only to name them."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from engine.audit.digests import checksum_list, model_signature
from engine.audit.formats.base import Format
from engine.audit.inventory import File, Inventory, is_ollama_store, ollama_store_of
from engine.audit.weights import kinds
from engine.models import gguf_header, hub_cache, safetensors_header
from engine.models.tensors import joined_name

_ENTRIES_TRIED = 200
_SIGNS_OF_A_MODEL = ("model_index.json", "adapter_config.json", "tokenizer.json", "tokenizer_config.json")
_FILE_KINDS: dict[str, Callable[[File], object]] = {
    "lfs_pointer": kinds.is_lfs_pointer,
    "pieces": lambda file: joined_name(file.name),
    "gguf": lambda file: kinds.reader_of(file) is gguf_header.read,
    "safetensors": lambda file: kinds.reader_of(file) is safetensors_header.read,
    "signature": model_signature.is_signature,
    "pickle": kinds.is_pickle,
    "checksums": checksum_list.is_list,
}


def _is_file_of(kind: str, path: Path) -> bool:
    return path.is_file() and bool(_FILE_KINDS[kind](File.at(path, path.name)))


def _is_named_like_a_part(name: str) -> bool:
    return (
        name.lower().endswith(kinds.READ_SUFFIXES)
        or bool(kinds.INDEX.fullmatch(name))
        or name in (*_SIGNS_OF_A_MODEL, model_signature.USUAL_NAME)
        or checksum_list.is_named_like(name)
    )


def _is_ollama(path: Path) -> bool:
    stores = [path, path / "models"]
    if path.name == "blobs":
        stores.append(path.parent)
    return any(map(is_ollama_store, stores)) or ollama_store_of(path.resolve()) is not None


def _holds_a_download(path: Path) -> bool:
    if not path.is_dir():
        return False
    if any(_is_named_like_a_part(entry.name) for entry in path.iterdir()) or (path / ".git/lfs").is_dir():
        return True
    sample = Inventory(path)
    for entry in islice(path.iterdir(), _ENTRIES_TRIED):
        sample.add(entry.name)
    return any(is_kind(file) for file in sample.files.values() for is_kind in _FILE_KINDS.values())


FORMATS = (
    Format("ollama", _is_ollama),
    Format("hub_download", hub_cache.is_download),
    *(Format(kind, partial(_is_file_of, kind)) for kind in _FILE_KINDS),
    Format("folder", _holds_a_download),
)
