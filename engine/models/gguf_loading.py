"""A GGUF file's tensors are put into a model one layer at a time.

transformers' own loader would first hold all of them in float32, and cannot offload. Its names and reshapings are used.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from accelerate import init_empty_weights
from transformers import modeling_gguf_pytorch_utils as conversion

from engine.core.progress import Progress
from engine.models import blocks
from engine.models.store import NARROW_TYPES, WeightStore
from engine.models.tensors import Tensor, WeightFile, layer_of

_TABLES = ("token_embd.weight", "output.weight")  # the largest tensors, which no architecture reshapes
# These only reorder or join a matrix's whole rows, which can be done to its blocks.
_KEEPING_ROWS = {f"{name}TensorProcessor" for name in ("", "Llama", "Qwen2Moe", "MiniMaxM2", "Gemma2", "Nemotron")}

# transformers asks for this table once for each of a model's modules, which would be most of the time of loading.
gguf.get_tensor_name_map = cache(gguf.get_tensor_name_map)


def write_settings(metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray], path: Path) -> None:
    """Write a GGUF file that has a model's settings but not its vocabulary, and these tensors in place of its own.

    transformers' reader would make an array of every token and merge, which takes seconds and hundreds of megabytes.
    """
    architecture, kinds = metadata["general.architecture"], gguf.GGUFValueType

    def kind_of(value: Any) -> Any:
        """llama.cpp wants each count as an unsigned 32-bit number, and each array of them as signed."""
        if type(value) is int:
            return kinds.UINT32 if 0 <= value < 2**32 else kinds.INT64
        return kinds.get_type(value)

    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        if isinstance(value, list):
            if value and key.startswith(f"{architecture}."):
                is_wide = type(value[0]) is int and max(map(abs, value)) >= 2**31
                writer.add_key_value(key, value, kinds.ARRAY, kinds.INT64 if is_wide else kinds.get_type(value[0]))
        elif key.startswith((f"{architecture}.", "tokenizer.", "general.name")):
            writer.add_key_value(key, value, kind_of(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def load_gguf(
    auto: Any, config: Any, file: WeightFile, dtype: torch.dtype, store: WeightStore, progress: Progress
) -> Any:
    """Build the model of an `auto` class. A parameter that the file lacks is left on the meta device."""
    with init_empty_weights(include_buffers=False):
        model = auto.from_config(config, dtype=dtype, trust_remote_code=False)
    processor = _processor(file.metadata["general.architecture"], config)
    names = conversion.get_gguf_hf_weights_map(model, processor)
    groups = defaultdict(list)  # a layer's experts are joined into one tensor
    for tensor in sorted(file.tensors, key=lambda tensor: tensor.name not in _TABLES):
        groups[layer_of(tensor.name) or tensor.name].append(tensor)
    for group in groups.values():
        progress.check()
        values: dict[str, torch.Tensor] = {}
        for name, (found, kind) in _converted(file, group, processor, names).items():
            if found.dtype == torch.uint8:
                values[name] = store.hold(found, dtype, kind)
            else:  # the store widens matrices
                values[name] = found if dtype == torch.float32 and found.ndim > 1 else found.to(dtype)
        try:
            model.load_state_dict(values, strict=False, assign=True)
        except RuntimeError as error:  # only its last line names the tensor
            raise ValueError(str(error).splitlines()[-1]) from error
        store.hold_matrices(model, dtype)
    model.tie_weights()
    return model


def held_bytes(file: WeightFile) -> int:
    """Give the memory that `load_gguf` takes for a model that computes in float32."""
    architecture = file.metadata.get("general.architecture")
    processor = conversion.TENSOR_PROCESSORS.get(str(architecture), conversion.TensorProcessor)
    return sum(
        one.byte_count if one.type in NARROW_TYPES or _stays_in_blocks(one, processor) else 4 * one.elements
        for one in file.tensors
    )


def names_in_file(model: Any, architecture: str, present: Collection[str]) -> dict[str, list[str]]:
    """Give, for each of a model's parameters, the tensors of a GGUF file that it is made of."""
    known = architecture in gguf.MODEL_ARCH_NAMES.values()
    names = conversion.get_gguf_hf_weights_map(
        model, _processor(architecture, model.config), architecture if known else None
    )
    parameters, found = dict(model.named_parameters(remove_duplicate=False)), defaultdict(list)
    for name, path in sorted(names.items()):
        spelt = name if name in present else f"{name}.weight"  # a stack of experts has no suffix in the model
        if spelt in present and path in parameters:
            found[path].append(spelt)
    return found


def _processor(architecture: str, config: Any) -> Any:
    is_like_qwen = architecture == "qwen35moe"  # transformers loads it another way, but names its experts alike
    kind = conversion.TENSOR_PROCESSORS.get("qwen3moe" if is_like_qwen else architecture, conversion.TensorProcessor)
    return kind(config=config.to_dict())


def _stays_in_blocks(tensor: Tensor, processor: type) -> bool:
    is_matrix = len(tensor.shape) > 1 and tensor.name.endswith(".weight") and "norm" not in tensor.name
    return is_matrix and tensor.type in blocks.TYPES and (tensor.name in _TABLES or processor.__name__ in _KEEPING_ROWS)


def _converted(
    file: WeightFile, tensors: Sequence[Tensor], processor: Any, names: dict[str, str]
) -> dict[str, tuple[torch.Tensor, str]]:
    """Give each parameter, as floats or as the bytes of its blocks, with its type in the file."""
    found: dict[str, torch.Tensor] = {}
    types: dict[str, str] = {}
    joined = [tensor for tensor in tensors if tensor.name.endswith(("gate_exps.weight", "up_exps.weight"))]
    unlike = joined if len({tensor.type for tensor in joined}) > 1 else []
    for tensor in tensors:
        values = np.fromfile(file.path.with_name(tensor.file), np.uint8, tensor.byte_count, offset=tensor.start)
        values, name = values.reshape(*tensor.shape[:-1], -1), tensor.name
        # A layer's matrix is only ever rearranged, which can be done to its bits. Others may be computed with.
        is_narrow = tensor.type in NARROW_TYPES and len(tensor.shape) == 2 and name.endswith(".weight")
        if is_narrow:
            values = values.view(np.int16)
        elif tensor in unlike or not _stays_in_blocks(tensor, type(processor)):
            values = gguf.dequantize(values, gguf.GGMLQuantizationType[tensor.type])
        if name not in _TABLES:
            values, name, _ = processor.process(
                values, name, tensor_key_mapping=names, parsed_parameters={"tensors": found}
            )
        if name in names:
            converted = torch.from_numpy(np.ascontiguousarray(values))
            found[names[name]] = converted.view(NARROW_TYPES[tensor.type]) if is_narrow else converted
        types = dict.fromkeys(found, tensor.type) | types
    return {name: (values, types[name]) for name, values in found.items()}
