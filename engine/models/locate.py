"""This module turns a MODEL argument into files on disk. It imports no torch."""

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
from engine.models import hub, safetensors_header
from engine.models.quantised import Quantization
from engine.models.tensors import Tensor, WeightFile, parts_of

Purpose = Literal["language model", "encoder", "reranker"]

MEND_INDEX = (
    "Put in the index that was saved with these shards, or write one whose weight_map gives each tensor's file. "
    "The manual's Audit page has a script that does so."
)

_MAX_CONFIG_BYTES = 2**26
_FILE_SUFFIXES = (".npy", ".npz", ".bin", ".safetensors", ".gguf", ".kld", ".capture", ".json", ".ascope")
_WEIGHTS = "model.safetensors"
_WEIGHT_INDEX = "model.safetensors.index.json"
_MODULES = "modules.json"
_VOCABULARIES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_COMMON_FILES = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    *_VOCABULARIES,
)
_SMALL_FILES: dict[Purpose, tuple[str, ...]] = {
    "language model": (*_COMMON_FILES, "generation_config.json", "chat_template.jinja"),
    "encoder": (*_COMMON_FILES, "README.md", "sentence_bert_config.json", "config_sentence_transformers.json"),
    "reranker": _COMMON_FILES,
}
# Another program may have cached the weights without these. The model would load, but with no BOS or chat template,
# or with another pooling.
_SETTINGS: dict[Purpose, str] = {
    "language model": "tokenizer_config.json",
    "encoder": _MODULES,
    "reranker": "tokenizer_config.json",
}
_PACKING_BITS = {"U8": 8, "I32": 32}  # the types in which quantisers pack several weights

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

    @property
    def has_tokenizer(self) -> bool:
        return bool(self.gguf) or any(name in self.files for name in _VOCABULARIES)

    @property
    def weights(self) -> list[str]:
        """Return the safetensors files that loading reads. A folder may hold others, such as an earlier save."""
        return _weight_names(self.files.get(_WEIGHT_INDEX), self.files.__contains__)

    @cached_property
    def headers(self) -> list[WeightFile]:
        """Read those of the weight files, which also finds a cut or missing file before anything is loaded."""
        if self.gguf:
            return list(self.gguf_headers)
        _require_weights(self, weights := self.weights)
        return [_read_header(self, filename) for filename in weights]

    @property
    def stored_bytes(self) -> int:
        return sum(header.path.stat().st_size for header in self.headers)

    def state(self) -> object:
        """Return a value that changes whenever one of the files does."""
        return self.folder, tuple((name, full_state_of(path)) for name, path in self.files.items())

    def tree_hash(self, progress: Progress) -> str:
        return hash_tree(remembered_hashes(self.files, f"Hashing {self.label}", progress))

    def as_loaded(self, purpose: Purpose) -> "ModelFiles":
        """Keep only the files that loading reads."""
        if "adapter_config.json" in self.files:  # with which transformers would put an adapter on the weights
            return self
        others, weights = _file_names(purpose, self.files.get, self.files.__contains__)
        return replace(self, files={name: self.files[name] for name in (*others, *weights) if name in self.files})

    def forms(self, purpose: Purpose) -> Iterator["ModelFiles"]:
        """List it and the other sets of its files that load as the same model, though their tree hashes differ."""
        yield self
        whole = _folder_files(self.folder).files
        own = {name: path for name, path in whole.items() if not (is_litter(name) or _RECORDS.fullmatch(name))}
        yield replace(self, files=own).as_loaded(purpose)
        yield replace(self, files=own)
        yield replace(self, files=whole)


@dataclass(frozen=True)
class ModelPlan:
    """The model has been found, but perhaps not downloaded."""

    name: str
    purpose: Purpose
    on_disk: ModelFiles | None
    downloads: dict[str, int]  # bytes by file, weights last
    parameters: int  # an upper estimate until the weights are on disk
    stored_bytes: int  # of the weights; a GGUF file's quantised ones count as float32
    quantization: Quantization | None = None

    @property
    def label(self) -> str:
        return self.on_disk.label if self.on_disk else self.name.rpartition("/")[2]

    def weight_bytes(self, dtype: str, device: str) -> int:
        """Give the memory that the weights take. They are held as stored, unless `dtype` is narrower."""
        converted = self.parameters * (4 if dtype == "float32" else 2)
        if self.quantization and self.quantization.will_dequantise(device):
            return converted
        return min(self.stored_bytes, converted)

    def fetch(self, progress: Progress) -> ModelFiles:
        if self.on_disk:
            return self.on_disk
        progress.stage(f"Downloading {self.name}", sum(self.downloads.values()))
        for filename in self.downloads:
            hub.download(self.name, filename, progress)
        files = _cached_files(self.name, self.purpose)
        if files is None:
            raise AnchorscopeError(f"{self.name} changed while it was being downloaded.", "Try again.")
        return files


def find_on_disk(name: str, purpose: Purpose) -> ModelFiles | None:
    """Find a model by folder, or by Hugging Face name if it has been downloaded. It uses no network."""
    path = Path(name).expanduser()
    if name.strip() and path.exists():
        return _folder_files(path)
    if not hub.is_model_name(name) or path.suffix.lower() in _FILE_SUFFIXES:
        is_address = re.fullmatch(r"[\w.-]+:\d+(/.*)?", name)
        raise AnchorscopeError(
            f"{name!r} does not exist, and is not a Hugging Face name.",
            f"For a server, write http://{name}" if is_address else "Check the path.",
        )
    cached = _cached_files(name, purpose)
    return cached if cached and cached.has_tokenizer and _SETTINGS[purpose] in cached.files else None


def plan_model(name: str, purpose: Purpose, progress: Progress) -> ModelPlan:
    """Find a model by folder or name. Of one not yet downloaded, only its config and indexes are fetched."""
    progress.stage(f"Finding {short_path(name)}")
    files = find_on_disk(name, purpose)
    return replace(plan_of(files, purpose), name=name) if files else _plan_download(name, purpose, progress)


def plan_of(files: ModelFiles, purpose: Purpose) -> ModelPlan:
    quantization = _quantization(files.folder / "config.json", files.name)
    tensors = [tensor for header in files.headers for tensor in header.tensors]
    parameters = sum(tensor.elements * _weights_in_element(tensor, quantization) for tensor in tensors)
    return ModelPlan(files.name, purpose, files, {}, parameters, files.stored_bytes, quantization)


def _folder_files(path: Path) -> ModelFiles:
    advice = "Give a Hugging Face model folder, which holds config.json and .safetensors weights."
    if not path.is_dir():
        raise AnchorscopeError(
            f"{path} is not a model folder, nor a file that holds logits.", f"{advice} A saved run is read by `show`."
        )
    if not (path / "config.json").is_file():
        raise AnchorscopeError(f"{path} is not a model folder: it has no config.json.", advice)
    # Links to files are followed, so that a snapshot in the Hugging Face cache counts as its content.
    files = {name: entry for name, entry in walk(path).items() if entry.is_file()}
    return ModelFiles(short_path(path), path.resolve().name, path, files)


def _cached_files(name: str, purpose: Purpose) -> ModelFiles | None:
    """Return the model as the cache holds it, or None unless all its weights are there."""
    folder = hub.cached_snapshot(name)
    if folder is None:
        return None
    others, weights = _file_names(
        purpose, lambda filename: _existing(folder / filename), lambda filename: (folder / filename).is_file()
    )
    if not all((folder / filename).is_file() for filename in weights):
        return None
    files = {filename: path for filename in (*others, *weights) if (path := _existing(folder / filename))}
    return ModelFiles(name, name.rpartition("/")[2], folder, files)


def _plan_download(name: str, purpose: Purpose, progress: Progress) -> ModelPlan:
    def is_there(filename: str) -> bool:
        return bool(hub.file_sizes(name, [filename]))

    def fetch_index(filename: str) -> Path | None:
        return hub.download(name, filename, progress) if is_there(filename) else None

    hub.look_up(name)
    quantization = _quantization(hub.download(name, "config.json", progress), name)
    others, weights = _file_names(purpose, fetch_index, is_there)
    sizes = hub.file_sizes(name, [*others, *weights])
    if absent := [filename for filename in weights if filename not in sizes]:
        if absent == [_WEIGHTS]:
            raise _no_safetensors(name)
        raise AnchorscopeError(
            f"{name} cannot be loaded: its {_WEIGHT_INDEX} names {absent[0]}, which the repository does not have.",
            f"Tell its publisher, or get it with `hf download {name} --local-dir FOLDER` and audit that folder.",
        )
    folder = hub.cached_snapshot(name)
    downloads = {filename: sizes[filename] for filename in sizes if not (folder and (folder / filename).is_file())}
    stored = sum(sizes[filename] for filename in weights)
    parameters = 8 * stored // (quantization.weight_bits if quantization else 16)
    return ModelPlan(name, purpose, None, downloads, parameters, stored, quantization)


def _file_names(
    purpose: Purpose, find: Callable[[str], Path | None], is_there: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """Return the files that loading reads if they exist, and the weight files that it must have."""
    others = [*_SMALL_FILES[purpose], _WEIGHT_INDEX]
    if purpose == "encoder" and (modules := find(_MODULES)):
        folders = _inside([module.path for module in _read_json(modules, list[_EncoderModule]) if module.path], modules)
        others += [_MODULES, *(f"{folder}/{filename}" for folder in folders for filename in ("config.json", _WEIGHTS))]
    return others, _weight_names(find(_WEIGHT_INDEX), is_there)


def _weight_names(index: Path | None, is_there: Callable[[str], bool]) -> list[str]:
    """Like transformers, it takes one whole file over an index."""
    if index is None:
        return [_WEIGHTS]
    shards = _inside(sorted(set(_read_json(index, _WeightIndex).weight_map.values())), index)
    return [_WEIGHTS] if is_there(_WEIGHTS) else shards


def _inside(names: Sequence[str], listed_in: Path) -> list[str]:
    for name in names:
        if not stays_inside(name):
            raise AnchorscopeError(f"{listed_in} names {name!r}, which leaves the folder.", "Do not use this model.")
    return list(names)


def _quantization(config: Path, name: str) -> Quantization | None:
    quantization = Quantization.of(_read_json(config, dict[str, Any]))
    if quantization:
        quantization.require_libraries(name)
    return quantization


def _weights_in_element(tensor: Tensor, quantization: Quantization | None) -> int:
    return max(1, _PACKING_BITS.get(tensor.type, 0) // quantization.weight_bits) if quantization else 1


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
    if absent == [_WEIGHTS]:
        if not shards:
            raise _no_safetensors(model.name)
        raise AnchorscopeError(f"{model.name} has shards such as {shards[0]}, but no {_WEIGHT_INDEX}.", MEND_INDEX)
    if shards and len(absent) == len(weights):
        raise AnchorscopeError(
            f"{model.name} cannot be loaded: its {_WEIGHT_INDEX} is stale. "
            f"It names shards such as {absent[0]}, where the folder holds others, such as {shards[0]}.",
            MEND_INDEX,
        )
    raise AnchorscopeError(
        f"{model.name} lacks the shard {absent[0]}.", "Its download or copy did not end. Get the missing shards."
    )


def _no_safetensors(name: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} has no {_WEIGHTS}. Pickled weights can run code, so they are never loaded.",
        "Use a copy of the model with .safetensors weights.",
    )


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None


def _read_json(path: Path, schema: type[jsonio.T]) -> jsonio.T:
    return jsonio.convert(jsonio.parse(read_bytes(path, _MAX_CONFIG_BYTES), str(path)), schema, str(path))
