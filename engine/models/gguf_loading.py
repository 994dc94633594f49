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
from engine.models.store import NARROW_TYPES, WeightStore
from engine.models.tensors import Tensor, WeightFile, layer_of

_TABLES = ("token_embd.weight", "output.weight")  # the largest tensors, which no architecture reshapes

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
        values = {
            name: found if dtype == torch.float32 and found.ndim > 1 else found.to(dtype)  # the store widens matrices
            for name, found in _converted(file, group, processor, names).items()
        }
        try:
            model.load_state_dict(values, strict=False, assign=True)
        except RuntimeError as error:  # only its last line names the tensor
            raise ValueError(str(error).splitlines()[-1]) from error
        store.hold_matrices(model, dtype)
    model.tie_weights()
    return model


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


def _converted(
    file: WeightFile, tensors: Sequence[Tensor], processor: Any, names: dict[str, str]
) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for tensor in tensors:
        stored = np.fromfile(file.path.with_name(tensor.file), np.uint8, tensor.byte_count, offset=tensor.start)
        stored, kind = stored.reshape(*tensor.shape[:-1], -1), gguf.GGMLQuantizationType[tensor.type]
        # A layer's matrix is only ever rearranged, which can be done to its bits. Others may be computed with.
        is_narrow = tensor.type in NARROW_TYPES and len(tensor.shape) == 2 and tensor.name.endswith(".weight")
        values, name = stored.view(np.int16) if is_narrow else gguf.dequantize(stored, kind), tensor.name
        if name not in _TABLES:
            values, name, _ = processor.process(
                values, name, tensor_key_mapping=names, parsed_parameters={"tensors": found}
            )
        if name in names:
            converted = torch.from_numpy(np.ascontiguousarray(values))
            found[names[name]] = converted.view(NARROW_TYPES[tensor.type]) if is_narrow else converted
    return found
