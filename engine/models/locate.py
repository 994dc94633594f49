"""This module turns a MODEL argument into files on disk. It imports no torch."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path, walk
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models import adapters, hub
from engine.models.gguf_names import models_among
from engine.models.hub_cache import snapshot_of
from engine.models.hub_names import HubName
from engine.models.model_files import (
    MODULES,
    WEIGHT_FILES,
    WEIGHT_INDEX,
    WEIGHTS,
    ModelFiles,
    Purpose,
    adapted,
    file_names,
    folder_files,
    no_safetensors,
    read_json,
)
from engine.models.quantised import Quantization
from engine.models.tensors import Tensor

# Another program may have cached the weights without these. The model would load, but with no BOS or chat template,
# or with another pooling.
_SETTINGS: dict[Purpose, str] = {
    "language model": "tokenizer_config.json",
    "encoder": MODULES,
    "reranker": "tokenizer_config.json",
}
_PACKING_BITS = {"U8": 8, "I32": 32}  # the types in which quantisers pack several weights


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
    return base and adapted(base, files, short_path(name))


def plan_model(name: str, purpose: Purpose, progress: Progress) -> ModelPlan:
    """Find a model by folder or name. Of one not yet downloaded, only its config and indexes are fetched."""
    progress.stage(f"Finding {short_path(name)}")
    if files := find_on_disk(name, purpose):
        return replace(plan_of(files, purpose), name=name)
    base_name, last = adapters.split(name)
    files, downloads = _look_up(last, purpose, progress)
    if has_adapter := bool(base_name or files.is_adapter):
        base = _base_name(files, base_name, purpose)
        try:
            files, for_base = _look_up(base, purpose, progress)
        except AnchorscopeError as error:
            other = f"If you have that model elsewhere, give both as BASE+{last}."
            raise AnchorscopeError(
                f"{last} is an adapter for {base}. {error.cause}", f"{error.next_step} {other}"
            ) from error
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
        return folder_files(path)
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
    if given and re.search(r"\.gguf$|:[A-Za-z]\w+$", given, re.IGNORECASE):
        raise AnchorscopeError(
            f"An adapter's folder cannot be put on a GGUF file, such as {given}.",
            f"Convert it with llama.cpp's convert_lora_to_gguf.py, and give 'llama.cpp:{given} --lora ADAPTER.gguf'.",
        )
    adapters.settings_for_peft(adapter.adapter_config, adapter.name)
    return given or adapters.base_of(adapter.adapter_config, adapter.name, adapter.folder)


def _cached_files(name: str, purpose: Purpose) -> ModelFiles | None:
    """Return as much of the model as the cache holds."""
    if not (snapshot := snapshot_of(parsed := _hub_name(name))):
        return None
    folder = snapshot / (parsed.folder or "")
    others, weights = file_names(
        purpose, lambda filename: _existing(folder / filename), lambda filename: (folder / filename).is_file()
    )
    files = {filename: path for filename in (*others, *weights) if (path := _existing(folder / filename))}
    return ModelFiles(name, _label_of(name), folder, files) if files.keys() & {"config.json", adapters.CONFIG} else None


def _look_up(name: str, purpose: Purpose, progress: Progress) -> tuple[ModelFiles, dict[HubName, int]]:
    """Give what is on disk of a model or an adapter, which includes its config, and the bytes of what is not."""
    if files := _find_alone(name, purpose, is_fetched=False):
        return files, {}
    parsed = _hub_name(name)
    if (snapshot := snapshot_of(parsed)) and models_among(held := list(walk(snapshot))):
        raise AnchorscopeError(
            f"The cache has {name} only as GGUF files.",
            f"{parsed.choices(held)} Get any others with `hf download {parsed.repo}`.",
        )

    def is_there(filename: str) -> bool:
        return bool(hub.file_sizes(parsed, [parsed.path_of(filename)]))

    def fetch(filename: str) -> Path | None:
        return hub.download(parsed, parsed.path_of(filename), progress) if is_there(filename) else None

    others, weights = file_names(purpose, fetch, is_there)
    sizes = hub.file_sizes(parsed, map(parsed.path_of, [*others, *weights]))
    if absent := [filename for filename in weights if parsed.path_of(filename) not in sizes]:
        raise _lacks_weights(parsed, absent[0]) if sizes or absent != [WEIGHTS] else _not_a_model(parsed)
    if not fetch(adapters.CONFIG if adapters.CONFIG in others else "config.json"):
        raise _not_a_model(parsed)
    if not (files := _cached_files(name, purpose)):
        raise hub.changed_meanwhile(name)
    cached = set(map(parsed.path_of, files.files))
    return files, {replace(parsed, file=file): size for file, size in sizes.items() if file not in cached}


def _lacks_weights(name: HubName, filename: str) -> AnchorscopeError:
    if filename in WEIGHT_FILES:
        return _not_a_model(name, no_safetensors(str(name), filename))
    return AnchorscopeError(
        f"{name} cannot be loaded: its {WEIGHT_INDEX} names {filename}, which the repository does not have.",
        f"Tell its publisher, or get it with `hf download {name.repo} --local-dir FOLDER` and audit that folder.",
    )


def _not_a_model(name: HubName, otherwise: AnchorscopeError | None = None) -> AnchorscopeError:
    listing = hub.list_files(name) or []
    if models_among(listing):
        return AnchorscopeError(f"{name} holds its weights only as GGUF files.", name.choices(listing))
    if listing and not otherwise:
        return AnchorscopeError(f"{name} is not a model: it has no config.json.", "Check the name.")
    return otherwise or hub.not_found(name)


def _quantization(config: Path, name: str) -> Quantization | None:
    quantization = Quantization.of(read_json(config, dict[str, Any]))
    if quantization:
        quantization.require_libraries(name)
    return quantization


def _weights_in_element(tensor: Tensor, quantization: Quantization | None) -> int:
    return max(1, _PACKING_BITS.get(tensor.type, 0) // quantization.weight_bits) if quantization else 1


def _existing(path: Path) -> Path | None:
    return path if path.is_file() else None
