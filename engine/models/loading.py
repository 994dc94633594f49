"""Models, tokenizers and encoders are loaded from local files, with no code from those files."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers

from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.models.locate import ModelFiles
from engine.models.quantised import Quantization

LanguageModel = Any  # transformers' auto classes have no common static type
Config = Any
Tokenizer = Any

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
logging.getLogger("accelerate").setLevel(logging.ERROR)  # we say ourselves where a model was placed


def load_config(files: ModelFiles) -> Config:
    with loading(files.name, "a language model"):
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
    files: ModelFiles, config: Config, device: str, dtype: str, placement: Mapping[str, Any] | None = None
) -> LanguageModel:
    """Load a causal language model that decodes greedily, whatever sampling its generation config asks for.

    `placement` is from `placement.place`, for a model that may be too large for `device`.
    """
    quantization = Quantization.of(config.to_dict())
    # Some architectures fetch compiled kernels unasked. Only a fetch that was announced is allowed.
    os.environ["USE_HUB_KERNELS"] = "YES" if quantization and quantization.may_fetch_kernels(device) else "NO"
    options = _options(files.gguf) | {
        "config": config,
        "dtype": dtype,
        "device_map": device,
        "output_loading_info": True,
        **(placement or {}),
    }
    options |= (
        {"quantization_config": transformers.GgufConfig(dequantize=True)} if files.gguf else {"use_safetensors": True}
    )
    if quantization and quantization.method == "compressed-tensors":
        holder = config if hasattr(config, "quantization_config") else config.get_text_config()
        holder.quantization_config["dequantize"] = True  # now, rather than during the first pass
    sees_images = (
        type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    )
    auto = transformers.AutoModelForImageTextToText if sees_images else transformers.AutoModelForCausalLM
    with loading(files.name, "a language model"):
        model, report = auto.from_pretrained(files.folder, **options)
    if missing := sorted(report["missing_keys"]):
        # transformers would fill these with random numbers and go on.
        raise AnchorscopeError(
            f"{files.name} is not a whole causal language model: "
            f"{len(missing)} tensors are missing, such as {missing[0]}.",
            "Choose a text-generation model, or download this one again.",
        )
    stored = model.generation_config
    model.generation_config = transformers.GenerationConfig(
        do_sample=False, eos_token_id=stored.eos_token_id, pad_token_id=0
    )
    return model.eval().requires_grad_(False)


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
