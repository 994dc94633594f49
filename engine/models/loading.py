"""Models and tokenizers are loaded from local files, with no code from those files."""

import copy
import logging
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.integrations import sdpa_attention
from transformers.integrations.gguf import is_gguf_arch_supported

from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.core.progress import Progress
from engine.models.gguf_loading import held_bytes, load_gguf, write_settings
from engine.models.model_files import ModelFiles
from engine.models.quantised import Quantization
from engine.models.store import WeightStore
from engine.models.tensors import WeightFile

LanguageModel = Any  # transformers' auto classes have no common static type
Config = Any
Tokenizer = Any

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
logging.getLogger("accelerate").setLevel(logging.ERROR)  # we say ourselves where a model was placed


def _may_group_heads(mask: Any, key: torch.Tensor, *rest: Any, usual: Any = sdpa_attention.use_gqa_in_sdpa) -> bool:
    """In float32 on CUDA, attention over grouped heads takes quadratic memory, so the heads are repeated instead."""
    return not (key.is_cuda and key.dtype == torch.float32) and usual(mask, key, *rest)


sdpa_attention.use_gqa_in_sdpa = _may_group_heads


def load_config(files: ModelFiles) -> Config:
    with loading(files.name, "a language model"):
        if _is_plain_gguf(files):
            config = _config_of_gguf(_joined(files))
        elif files.gguf and len(files.files) > 1:
            raise AnchorscopeError(f"{files.name} is split, and transformers loads this architecture only whole.")
        else:
            config = transformers.AutoConfig.from_pretrained(files.folder, **_options(files.gguf))
    quantization = Quantization.of(config.to_dict())
    if quantization and not quantization.is_known:
        # transformers would take the stored codes for the weights, drop their scales, and go on.
        raise AnchorscopeError(
            f"{files.name} is quantised with {quantization.method}, which transformers cannot load.",
            "Run it in its own engine, and give its server's address or a dump of its logits.",
        )
    return config


def load_language_model(
    files: ModelFiles, config: Config, dtype: str, store: WeightStore, progress: Progress
) -> LanguageModel:
    """Load a causal language model that computes in `dtype` and decodes greedily, whatever its own config asks for."""
    quantization = Quantization.of(config.to_dict())
    # Some architectures fetch compiled kernels unasked. Only a fetch that was announced is allowed.
    may_fetch = quantization and quantization.may_fetch_kernels(store.placement.device)
    os.environ["USE_HUB_KERNELS"] = "YES" if may_fetch else "NO"
    sees_images = (
        type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )
    auto = transformers.AutoModelForImageTextToText if sees_images else transformers.AutoModelForCausalLM
    with loading(files.name, "a language model"):
        if quantization:
            model = _load_quantised(auto, files, config, getattr(torch, dtype), store, quantization)
            if files.adapter:  # merging would round the sum, which is not the model that was trained
                model = _with_adapter(model, files, merged=False)
        else:
            model = _load_plain(auto, files, config, getattr(torch, dtype), store, progress)
    if store.device.type == "mps" and dtype != "float32":  # its fused 16-bit attention is reported to see later tokens
        model.set_attn_implementation("eager")
    stored = model.generation_config
    model.generation_config = transformers.GenerationConfig(
        do_sample=False, eos_token_id=stored.eos_token_id, pad_token_id=0
    )
    return model.eval().requires_grad_(False)


def gguf_weight_bytes(files: ModelFiles) -> int | None:
    """Give the memory that a GGUF file's weights take, if they are held as they are stored."""
    return held_bytes(_joined(files)) if _is_plain_gguf(files) else None


def input_device(model: LanguageModel) -> torch.device:
    """Where accelerate has offloaded a quantised model's first weights, it moves the input itself."""
    return torch.device("cpu") if model.device.type == "meta" else model.device


def _is_plain_gguf(files: ModelFiles) -> bool:
    """transformers has a leaner reader for the newest architectures, whose files can be left to it."""
    return bool(files.gguf) and not is_gguf_arch_supported(files.headers[0].metadata.get("general.architecture"))


def _joined(files: ModelFiles) -> WeightFile:
    """Of a split file, the first part has the settings, and each tensor names its own part."""
    return replace(files.headers[0], tensors=[tensor for header in files.headers for tensor in header.tensors])


def _config_of_gguf(file: WeightFile) -> Config:
    with tempfile.TemporaryDirectory() as folder:
        write_settings(
            file.metadata, {one.name: np.zeros(1, np.float32) for one in file.tensors}, Path(folder, file.name)
        )
        config = transformers.AutoConfig.from_pretrained(folder, **_options(file.name))
    tables = (tensor.shape[0] for tensor in file.tensors if tensor.name == "token_embd.weight")
    config.get_text_config().vocab_size = next(tables, config.get_text_config().vocab_size)
    return config


def _load_plain(
    auto: Any, files: ModelFiles, config: Config, dtype: torch.dtype, store: WeightStore, progress: Progress
) -> LanguageModel:
    if _is_plain_gguf(files):
        model = load_gguf(auto, copy.deepcopy(config), _joined(files), dtype, store, progress)
        _require_whole(files, [name for name, weight in model.named_parameters() if weight.is_meta])
    elif files.adapter:  # peft adds to the weights in place, so they cannot be held narrower meanwhile
        base = _from_pretrained(auto, files, config=config, dtype=dtype, device_map="cpu")
        model = _with_adapter(base, files, merged=True)
    else:
        options = {"quantization_config": transformers.GgufConfig(dequantize=True)} if files.gguf else {}
        with store.receiving(dtype):
            model = _from_pretrained(auto, files, config=config, dtype=dtype, device_map="cpu", **options)
    store.settle(model, dtype)
    if dtype == torch.float32:  # the other ways would widen all of a layer's experts, whichever are used
        model.set_experts_implementation("eager")
    return model


def _load_quantised(
    auto: Any, files: ModelFiles, config: Config, dtype: torch.dtype, store: WeightStore, quantization: Quantization
) -> LanguageModel:
    """A quantiser's layers must lie where their kernels run, so transformers and accelerate place them."""
    if quantization.method == "compressed-tensors":
        holder = config if hasattr(config, "quantization_config") else config.get_text_config()
        holder.quantization_config["dequantize"] = True  # now, rather than during the first pass
    load, placement = partial(_from_pretrained, auto, files, config=config, dtype=dtype), store.placement
    if placement.device == "mps" and quantization.will_dequantise("mps"):  # an Apple GPU has no 8-bit floats
        store.settle(model := load(device_map="cpu"), dtype)
        return model
    if placement.is_whole:
        width = vocabulary_size(config, files.name)
        with store.receiving(dtype, lambda weight: len(weight) == width):  # the embeddings and the head
            return load(device_map=placement.device)
    room = {int(name[5:]) if name.startswith("cuda:") else name: amount for name, amount in placement.room.items()}
    if "mps" in room:  # from there, accelerate offloads only to the disk
        del room["cpu"]
    return load(device_map="auto", max_memory=room, offload_folder=str(store.scratch))


def _with_adapter(model: LanguageModel, files: ModelFiles, *, merged: bool) -> LanguageModel:
    from engine.models.adapting import with_adapter  # peft is slow to import

    return with_adapter(model, files, merged=merged)


def _from_pretrained(auto: Any, files: ModelFiles, **options: Any) -> LanguageModel:
    options |= _options(files.gguf) | ({} if files.gguf else {"use_safetensors": True})
    model, report = auto.from_pretrained(files.folder, output_loading_info=True, **options)
    _require_whole(files, report["missing_keys"])
    return model


def _require_whole(files: ModelFiles, missing: Collection[str]) -> None:
    if missing:  # transformers would fill these with random numbers and go on
        raise AnchorscopeError(
            f"{files.name} is not a whole causal language model: "
            f"{len(missing)} tensors are missing, such as {min(missing)}.",
            "Choose a text-generation model, or download this one again.",
        )


def load_tokenizer(folder: Path, name: str, gguf: str | None = None) -> Tokenizer:
    with loading(name, "a tokenizer"):
        return transformers.AutoTokenizer.from_pretrained(folder, **_options(gguf))


def text_decoder(model: LanguageModel) -> Any:
    """Return the stack of blocks under the head, without any vision tower, or else the model itself."""
    decoder = model.get_decoder()
    return model.base_model if decoder is model.get_output_embeddings() else decoder


def vocabulary_size(config: Config, name: str) -> int:
    with loading(name, "a language model"):
        return int(config.get_text_config().vocab_size)


def context_limit(config: Config) -> int | None:
    """Return the most tokens that the model was built to attend over, if it says."""
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    return limit if isinstance(limit, int) and limit > 0 else None


@contextmanager
def loading(name: str, what: str) -> Iterator[None]:
    """Name the model in whatever error a library raises for a damaged or foreign folder."""
    try:
        yield
    except Exception as error:
        if isinstance(error, AnchorscopeError) or is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error):
            raise AnchorscopeError(
                f"{name} needs Python code of its own, which is never run.",
                "Use a model whose architecture transformers supports.",
            ) from error
        raise AnchorscopeError(
            f"{name} could not be loaded as {what}: {first_line(error)}",
            "Check that it is complete and of the right kind.",
        ) from error


def _options(gguf: str | None) -> dict[str, object]:
    return {"local_files_only": True, "trust_remote_code": False} | ({"gguf_file": gguf} if gguf else {})
