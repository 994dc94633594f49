"""A model on disk is a set of files, of which loading reads only some. This module imports no torch."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, read_bytes, stays_inside, walk
from engine.core.findings import Violation
from engine.core.hashing import full_state_of, hash_tree, remembered_hashes
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models import adapters, safetensors_header
from engine.models.hub_cache import pinned_name
from engine.models.tensors import JOIN_PIECES, WeightFile, joined_name, parts_of

Purpose = Literal["language model", "encoder", "reranker"]

MEND_INDEX = (
    "Put in the index that was saved with these shards, or write one whose weight_map gives each tensor's file. "
    "The manual's Audit page has a script that does so."
)

_MAX_CONFIG_BYTES = 2**26
WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
WEIGHT_FILES = WEIGHTS, WEIGHT_INDEX, adapters.WEIGHTS  # a model that transformers loads has one of these
MODULES = "modules.json"
_VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_TOKENIZER_FILES = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt", *_VOCABULARIES
_TEMPLATE = "chat_template.jinja"
_COMMON_FILES = "config.json", *_TOKENIZER_FILES
_SMALL_FILES: dict[Purpose, tuple[str, ...]] = {
    "language model": (*_COMMON_FILES, "generation_config.json", _TEMPLATE),
    "encoder": (*_COMMON_FILES, "README.md", "sentence_bert_config.json", "config_sentence_transformers.json"),
    "reranker": _COMMON_FILES,
}

# What a clone, a download to a folder, a seal or a signature adds to a model's own files.
_RECORDS = re.compile(r"(?:\.git|\.cache)/.*|SHA256SUMS(?:\.\w+)?|model\.sig", re.DOTALL)


class _WeightIndex(msgspec.Struct):
    weight_map: dict[str, str]


class _EncoderModule(msgspec.Struct):
    path: str


@dataclass(frozen=True)
class ModelFiles:
    """The model is on disk. For a folder `files` is all of it; for a name, the files that loading reads."""

    name: str
    label: str  # the last part of the name or folder
    folder: Path
    files: dict[str, Path]
    gguf: str | None = None  # if it is a GGUF file, that one or its first part
    gguf_headers: Sequence[WeightFile] = field(default=(), compare=False)
    # With an adapter, `folder` is the base's, and `files` has the adapter's too.
    adapter: "ModelFiles | None" = None

    @property
    def pinned(self) -> str:
        """Give the name that a result records. That of a downloaded model has its commit."""
        if self.adapter:
            return f"{pinned_name(self.folder)}+{self.adapter.pinned}"
        return pinned_name(self.folder / (self.gguf or ""))

    @property
    def is_adapter(self) -> bool:
        return adapters.CONFIG in self.files and self.files.keys().isdisjoint((WEIGHTS, WEIGHT_INDEX))

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        return read_json(self.files[adapters.CONFIG], dict[str, Any])

    @property
    def tokenizer_folder(self) -> Path:
        return self.adapter.folder if self.adapter and self.adapter.has_tokenizer else self.folder

    @property
    def has_tokenizer(self) -> bool:
        return bool(self.gguf) or any(name in self.files for name in _VOCABULARIES)

    @property
    def weights(self) -> list[str]:
        """Return the safetensors files that loading reads. A folder may hold others, such as an earlier save."""
        return _weight_names(self.files.get(WEIGHT_INDEX), self.files.__contains__)

    @cached_property
    def headers(self) -> list[WeightFile]:
        """Read those of the weight files, which also finds a cut or missing file before anything is loaded."""
        if self.gguf:
            return list(self.gguf_headers)
        _require_weights(self, weights := self.weights)
        return [_read_header(self, filename) for filename in weights]

    @property
    def stored_bytes(self) -> int:
        return sum(header.path.stat().st_size for header in self.headers) + (
            self.adapter.stored_bytes if self.adapter else 0
        )

    def state(self) -> object:
        """Return a value that changes whenever one of the files does."""
        return self.folder, tuple((name, full_state_of(path)) for name, path in self.files.items())

    def tree_hash(self, progress: Progress) -> str:
        return hash_tree(remembered_hashes(self.files, f"Hashing {self.label}", progress))

    def as_loaded(self, purpose: Purpose) -> "ModelFiles":
        """Keep only the files that loading reads."""
        if adapters.CONFIG in self.files:
            return self
        others, weights = file_names(purpose, self.files.get, self.files.__contains__)
        return replace(self, files={name: self.files[name] for name in (*others, *weights) if name in self.files})

    def forms(self, purpose: Purpose) -> Iterator["ModelFiles"]:
        """List it and the other sets of its files that load as the same model, though their tree hashes differ."""
        yield self
        if self.adapter:
            return
        whole = folder_files(self.folder).files
        own = {name: path for name, path in whole.items() if not (is_litter(name) or _RECORDS.fullmatch(name))}
        yield replace(self, files=own).as_loaded(purpose)
        yield replace(self, files=own)
        yield replace(self, files=whole)


def folder_files(path: Path) -> ModelFiles:
    advice = "Give a Hugging Face model folder, which holds config.json and .safetensors weights."
    if path.suffix.lower() in (".pt", ".pth", ".pkl") and path.is_file():
        raise AnchorscopeError(
            f"{path} is a pickle, which can run code and is never opened.",
            "Save logits with numpy.save or safetensors.",
        )
    if not path.is_dir():
        raise AnchorscopeError(
            f"{path} is not a model folder, nor a file that holds logits.", f"{advice} A saved run is read by `show`."
        )
    if not any((path / config).is_file() for config in ("config.json", adapters.CONFIG)):
        if inner := sorted(
            found.parent.name for name in ("config.json", adapters.CONFIG) for found in path.glob(f"*/{name}")
        ):
            advice = f"Give one of the folders in it, such as {path / inner[-1]}."
        elif any(joined_name(file.name) for file in path.iterdir()):
            advice = JOIN_PIECES
        raise AnchorscopeError(f"{path} is not a model folder: it has no config.json.", advice)
    # Links to files are followed, so that a snapshot in the Hugging Face cache counts as its content.
    files = {name: entry for name, entry in walk(path).items() if entry.is_file()}
    return ModelFiles(short_path(path), path.resolve().name, path, files)


def adapted(base: ModelFiles, adapter: ModelFiles, name: str) -> ModelFiles:
    """An adapter that was saved with a tokenizer brings it, as its chat template is often not the base's."""
    if base.is_adapter:
        raise AnchorscopeError(f"The base of {adapter.name}, {base.name}, is an adapter too.", adapters.MERGE_IT)
    _require_weights(adapter, adapter.weights)
    replaced = {adapters.CONFIG, adapters.WEIGHTS, *((*_TOKENIZER_FILES, _TEMPLATE) if adapter.has_tokenizer else ())}
    files = {file: path for file, path in base.as_loaded("language model").files.items() if file not in replaced}
    files |= {file: path for file, path in adapter.files.items() if file in replaced}
    return ModelFiles(name, adapter.label, base.folder, files, adapter=adapter)


def file_names(
    purpose: Purpose, find: Callable[[str], Path | None], is_there: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """Return the files that loading reads if they exist, and the weight files that it must have."""
    others, weights = [*_SMALL_FILES[purpose], WEIGHT_INDEX], _weight_names(find(WEIGHT_INDEX), is_there)
    if weights == [adapters.WEIGHTS]:
        others.append(adapters.CONFIG)
    if purpose == "encoder" and (modules := find(MODULES)):
        folders = _inside([module.path for module in read_json(modules, list[_EncoderModule]) if module.path], modules)
        others += [MODULES, *(f"{folder}/{filename}" for folder in folders for filename in ("config.json", WEIGHTS))]
    return others, weights


def read_json(path: Path, schema: type[jsonio.T]) -> jsonio.T:
    return jsonio.convert(jsonio.parse_settings(read_bytes(path, _MAX_CONFIG_BYTES), str(path)), schema, str(path))


def no_safetensors(name: str, filename: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} has no {filename}. Pickled weights can run code, so they are never loaded.",
        "Use a copy of the model with .safetensors weights.",
    )


def _weight_names(index: Path | None, is_there: Callable[[str], bool]) -> list[str]:
    """Like transformers, it takes one whole file over an index."""
    if index is None:
        return [adapters.WEIGHTS if not is_there(WEIGHTS) and is_there(adapters.CONFIG) else WEIGHTS]
    shards = _inside(sorted(set(read_json(index, _WeightIndex).weight_map.values())), index)
    return [WEIGHTS] if is_there(WEIGHTS) else shards


def _inside(names: Sequence[str], listed_in: Path) -> list[str]:
    for name in names:
        if not stays_inside(name):
            raise AnchorscopeError(f"{listed_in} names {name!r}, which leaves the folder.", "Do not use this model.")
    return list(names)


def _read_header(model: ModelFiles, filename: str) -> WeightFile:
    try:
        return safetensors_header.read(model.files[filename], filename)
    except Violation as error:
        raise AnchorscopeError(
            f"{filename} of {model.name} is damaged. {error.cause}",
            "Download it again. In a git clone, run `git lfs pull`.",
        ) from error


def _require_weights(model: ModelFiles, weights: Sequence[str]) -> None:
    if not (absent := [filename for filename in weights if filename not in model.files]):
        return
    shards = [name for name in model.files if name.endswith(".safetensors") and "/" not in name and parts_of(name)]
    if absent in ([WEIGHTS], [adapters.WEIGHTS]):
        if not shards:
            raise no_safetensors(model.name, absent[0])
        raise AnchorscopeError(f"{model.name} has shards such as {shards[0]}, but no {WEIGHT_INDEX}.", MEND_INDEX)
    if shards and len(absent) == len(weights):
        raise AnchorscopeError(
            f"{model.name} cannot be loaded: its {WEIGHT_INDEX} is stale. "
            f"It names shards such as {absent[0]}, where the folder holds others, such as {shards[0]}.",
            MEND_INDEX,
        )
    raise AnchorscopeError(
        f"{model.name} lacks the shard {absent[0]}.", "Its download or copy did not end. Get the missing shards."
    )
