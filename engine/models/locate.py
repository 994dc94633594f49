"""This module turns a MODEL argument into files on disk. It imports no torch."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, read_bytes, stays_inside, user_path, walk
from engine.core.findings import Violation
from engine.core.hashing import full_state_of, hash_tree, remembered_hashes
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models import adapters, hub, safetensors_header
from engine.models.gguf_names import models_among
from engine.models.hub_cache import pinned_name, snapshot_of
from engine.models.hub_names import HubName
from engine.models.quantised import Quantization
from engine.models.tensors import Tensor, WeightFile, parts_of

Purpose = Literal["language model", "encoder", "reranker"]

MEND_INDEX = (
    "Put in the index that was saved with these shards, or write one whose weight_map gives each tensor's file. "
    "The manual's Audit page has a script that does so."
)

_MAX_CONFIG_BYTES = 2**26
_WEIGHTS = "model.safetensors"
_WEIGHT_INDEX = "model.safetensors.index.json"
WEIGHT_FILES = _WEIGHTS, _WEIGHT_INDEX, adapters.WEIGHTS  # a model that transformers loads has one of these
_MODULES = "modules.json"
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
        return adapters.CONFIG in self.files and self.files.keys().isdisjoint((_WEIGHTS, _WEIGHT_INDEX))

    @cached_property
    def adapter_config(self) -> dict[str, Any]:
        return _read_json(self.files[adapters.CONFIG], dict[str, Any])

    @property
    def tokenizer_folder(self) -> Path:
        return self.adapter.folder if self.adapter and self.adapter.has_tokenizer else self.folder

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
        others, weights = _file_names(purpose, self.files.get, self.files.__contains__)
        return replace(self, files={name: self.files[name] for name in (*others, *weights) if name in self.files})

    def forms(self, purpose: Purpose) -> Iterator["ModelFiles"]:
        """List it and the other sets of its files that load as the same model, though their tree hashes differ."""
        yield self
        if self.adapter:
            return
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
    downloads: dict[HubName, int]  # bytes by file, weights last
    parameters: int  # an upper estimate until the weights are on disk
    stored_bytes: int  # of the weights; a GGUF file's quantised ones count as float32
    quantization: Quantization | None = None
    has_adapter: bool = False

    @property
    def label(self) -> str:
        return self.on_disk.label if self.on_disk else _label_of(adapters.split(self.name)[1])

    def weight_bytes(self, dtype: str, device: str) -> int:
        """Give the memory that the weights take. They are held as stored, unless `dtype` is narrower."""
        converted = self.parameters * (4 if dtype == "float32" else 2)
        if self.quantization.will_dequantise(device) if self.quantization else self.has_adapter:
            return converted
        return min(self.stored_bytes, converted)

    def fetch(self, progress: Progress) -> ModelFiles:
        if self.on_disk:
            return self.on_disk
        hub.download_all(self.name, self.downloads, progress)
        if not (files := find_on_disk(self.name, self.purpose, is_fetched=True)):
            raise hub.changed_meanwhile(self.name)
        return files


def find_on_disk(name: str, purpose: Purpose, *, is_fetched: bool = False) -> ModelFiles | None:
    """Find a model by folder, or by Hugging Face name if it has been downloaded. It uses no network.

    Once it `is_fetched`, whatever the cache lacks is not in the repository either.
    """
    base_name, last = adapters.split(name)
    files = _find_alone(last, purpose, is_fetched)
    if not (files and (base_name or files.is_adapter)):
        return files
    base = _find_alone(_base_name(files, base_name, purpose), purpose, is_fetched)
    return base and _adapted(base, files, short_path(name))


def plan_model(name: str, purpose: Purpose, progress: Progress) -> ModelPlan:
    """Find a model by folder or name. Of one not yet downloaded, only its config and indexes are fetched."""
    progress.stage(f"Finding {short_path(name)}")
    if files := find_on_disk(name, purpose):
        return replace(plan_of(files, purpose), name=name)
    base_name, last = adapters.split(name)
    files, downloads = _look_up(last, purpose, progress)
    if has_adapter := bool(base_name or files.is_adapter):
        files, for_base = _look_up(_base_name(files, base_name, purpose), purpose, progress)
        downloads |= for_base
    quantization = _quantization(files.folder / "config.json", name)
    sizes = [path.stat().st_size for file, path in files.files.items() if file.endswith(".safetensors")]
    stored = sum(sizes) + sum(size for file, size in downloads.items() if str(file).endswith(".safetensors"))
    parameters = 8 * stored // (quantization.weight_bits if quantization else 16)
    return ModelPlan(name, purpose, None, downloads, parameters, stored, quantization, has_adapter)


def plan_of(files: ModelFiles, purpose: Purpose) -> ModelPlan:
    if os.path.lexists(files.folder / adapters.CONFIG):  # transformers would apply it, whether it is merged or not
        raise AnchorscopeError(
            f"{short_path(files.folder)} holds a whole model and an adapter, which may or may not be merged into it.",
            f"If it is, remove {adapters.CONFIG}. If not, move that and {adapters.WEIGHTS} to a folder of their own, "
            "and give MODEL+FOLDER.",
        )
    quantization = _quantization(files.folder / "config.json", files.name)
    tensors = [tensor for header in files.headers for tensor in header.tensors]
    parameters = sum(tensor.elements * _weights_in_element(tensor, quantization) for tensor in tensors)
    return ModelPlan(files.name, purpose, files, {}, parameters, files.stored_bytes, quantization, bool(files.adapter))


def _find_alone(name: str, purpose: Purpose, is_fetched: bool) -> ModelFiles | None:
    if name.strip() and os.path.exists(path := user_path(name)):
        return _folder_files(path)
    cached = _cached_files(name, purpose)
    if not (cached and cached.files.keys() >= set(cached.weights)):
        return None
    has_settings = cached.is_adapter or (cached.has_tokenizer and _SETTINGS[purpose] in cached.files)
    return cached if has_settings or is_fetched else None


def _hub_name(name: str) -> HubName:
    if parsed := HubName.parse(name):
        return parsed
    is_address = re.fullmatch(r"[\w.-]+:\d+(/.*)?", name)
    raise AnchorscopeError(
        f"{name!r} does not exist, and is not a Hugging Face name.",
        f"For a server, write http://{name}" if is_address else "Check the path.",
    )


def _label_of(name: str) -> str:
    """A revision is part of it, so that two revisions of one model can be told apart."""
    if not (parsed := HubName.parse(name)):
        return user_path(name).resolve().name
    revision = re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", parsed.revision or "main")
    return (parsed.folder or parsed.repo).rpartition("/")[2] + (f"@{revision}" if revision != "main" else "")


def _base_name(adapter: ModelFiles, given: str | None, purpose: Purpose) -> str:
    if not adapter.is_adapter:
        raise AnchorscopeError(f"{adapter.name} follows a “+”, but is not an adapter alone.", "Give BASE+ADAPTER.")
    if purpose != "language model":
        raise AnchorscopeError(
            f"{adapter.name} is an adapter, and the {purpose} must be a whole model.", adapters.MERGE_IT
        )
    adapters.settings_for_peft(adapter.adapter_config, adapter.name)
    return given or adapters.base_of(adapter.adapter_config, adapter.name, adapter.folder)


def _adapted(base: ModelFiles, adapter: ModelFiles, name: str) -> ModelFiles:
    """An adapter that was saved with a tokenizer brings it, as its chat template is often not the base's."""
    if base.is_adapter:
        raise AnchorscopeError(f"The base of {adapter.name}, {base.name}, is an adapter too.", adapters.MERGE_IT)
    _require_weights(adapter, adapter.weights)
    replaced = {adapters.CONFIG, adapters.WEIGHTS, *((*_TOKENIZER_FILES, _TEMPLATE) if adapter.has_tokenizer else ())}
    files = {file: path for file, path in base.as_loaded("language model").files.items() if file not in replaced}
    files |= {file: path for file, path in adapter.files.items() if file in replaced}
    return ModelFiles(name, adapter.label, base.folder, files, adapter=adapter)


def _folder_files(path: Path) -> ModelFiles:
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
        raise AnchorscopeError(f"{path} is not a model folder: it has no config.json.", advice)
    # Links to files are followed, so that a snapshot in the Hugging Face cache counts as its content.
    files = {name: entry for name, entry in walk(path).items() if entry.is_file()}
    return ModelFiles(short_path(path), path.resolve().name, path, files)


def _cached_files(name: str, purpose: Purpose) -> ModelFiles | None:
    """Return as much of the model as the cache holds."""
    if not (snapshot := snapshot_of(parsed := _hub_name(name))):
        return None
    folder = snapshot / (parsed.folder or "")
    others, weights = _file_names(
        purpose, lambda filename: _existing(folder / filename), lambda filename: (folder / filename).is_file()
    )
    files = {filename: path for filename in (*others, *weights) if (path := _existing(folder / filename))}
    return ModelFiles(name, _label_of(name), folder, files) if files.keys() & {"config.json", adapters.CONFIG} else None


def _look_up(name: str, purpose: Purpose, progress: Progress) -> tuple[ModelFiles, dict[HubName, int]]:
    """Give what is on disk of a model or an adapter, which includes its config, and the bytes of what is not."""
    if files := _find_alone(name, purpose, is_fetched=False):
        return files, {}
    parsed = _hub_name(name)

    def is_there(filename: str) -> bool:
        return bool(hub.file_sizes(parsed, [parsed.path_of(filename)]))

    def fetch(filename: str) -> Path | None:
        return hub.download(parsed, parsed.path_of(filename), progress) if is_there(filename) else None

    others, weights = _file_names(purpose, fetch, is_there)
    sizes = hub.file_sizes(parsed, map(parsed.path_of, [*others, *weights]))
    if absent := [filename for filename in weights if parsed.path_of(filename) not in sizes]:
        raise _lacks_weights(parsed, absent[0]) if sizes or absent != [_WEIGHTS] else _not_a_model(parsed)
    if not fetch(adapters.CONFIG if adapters.CONFIG in others else "config.json"):
        raise _not_a_model(parsed)
    if not (files := _cached_files(name, purpose)):
        raise hub.changed_meanwhile(name)
    cached = set(map(parsed.path_of, files.files))
    return files, {replace(parsed, file=file): size for file, size in sizes.items() if file not in cached}


def _lacks_weights(name: HubName, filename: str) -> AnchorscopeError:
    if filename in WEIGHT_FILES:
        return _not_a_model(name, _no_safetensors(str(name), filename))
    return AnchorscopeError(
        f"{name} cannot be loaded: its {_WEIGHT_INDEX} names {filename}, which the repository does not have.",
        f"Tell its publisher, or get it with `hf download {name.repo} --local-dir FOLDER` and audit that folder.",
    )


def _not_a_model(name: HubName, otherwise: AnchorscopeError | None = None) -> AnchorscopeError:
    listing = hub.list_files(name) or []
    if models_among(listing):
        return AnchorscopeError(f"{name} holds its weights only as GGUF files.", name.choices(listing))
    if listing and not otherwise:
        return AnchorscopeError(f"{name} is not a model: it has no config.json.", "Check the name.")
    return otherwise or hub.not_found(name)


def _file_names(
    purpose: Purpose, find: Callable[[str], Path | None], is_there: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """Return the files that loading reads if they exist, and the weight files that it must have."""
    others, weights = [*_SMALL_FILES[purpose], _WEIGHT_INDEX], _weight_names(find(_WEIGHT_INDEX), is_there)
    if weights == [adapters.WEIGHTS]:
        others.append(adapters.CONFIG)
    if purpose == "encoder" and (modules := find(_MODULES)):
        folders = _inside([module.path for module in _read_json(modules, list[_EncoderModule]) if module.path], modules)
        others += [_MODULES, *(f"{folder}/{filename}" for folder in folders for filename in ("config.json", _WEIGHTS))]
    return others, weights


def _weight_names(index: Path | None, is_there: Callable[[str], bool]) -> list[str]:
    """Like transformers, it takes one whole file over an index."""
    if index is None:
        return [adapters.WEIGHTS if not is_there(_WEIGHTS) and is_there(adapters.CONFIG) else _WEIGHTS]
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
    if absent in ([_WEIGHTS], [adapters.WEIGHTS]):
        if not shards:
            raise _no_safetensors(model.name, absent[0])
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


def _no_safetensors(name: str, filename: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} has no {filename}. Pickled weights can run code, so they are never loaded.",
        "Use a copy of the model with .safetensors weights.",
    )


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None


def _read_json(path: Path, schema: type[jsonio.T]) -> jsonio.T:
    return jsonio.convert(jsonio.parse_settings(read_bytes(path, _MAX_CONFIG_BYTES), str(path)), schema, str(path))
