"""A store keeps one model's matrices in the places that `placement` allows, and moves them when memory runs out."""

import math
import os
import threading
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from engine.core.errors import is_out_of_memory
from engine.core.folders import data_folder
from engine.core.progress import Notice, Progress
from engine.core.scratch import ScratchFolder
from engine.core.wording import size
from engine.models import batches
from engine.models.held import HeldWeight, OnDisk, narrowest
from engine.models.placement import Placement, room_in_main_memory, room_now
from engine.models.tensors import WeightFile

NARROW_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16}  # as safetensors and GGUF both name them

_FLOAT_TYPES = NARROW_TYPES | {"F32": torch.float32}
_DISK = "disk"
_PLACE_WORDS = {"cpu": "in main memory", _DISK: "on disk"}
_FIRST_BYTES = 256  # by which a tensor is found again in its file
_PAGE_BYTES = 4096


class WeightStore:
    """`files` are the headers of the model's own weight files. Close the store when the model is no longer needed."""

    def __init__(self, name: str, placement: Placement, files: Sequence[WeightFile] = ()) -> None:
        self.name, self.placement, self.device = name, placement, torch.device(placement.device)
        self._files, self._room = files, dict(placement.room)
        matrices = {tensor.type for file in files for tensor in file.tensors if len(tensor.shape) > 1}
        self._narrow_types = [dtype for kind, dtype in NARROW_TYPES.items() if kind in matrices]
        self._places: dict[HeldWeight, str] = {}
        self._unconverted, self._cleanup = WeakTensorKeyDictionary(), ExitStack()
        weakref.finalize(self, self._cleanup.close)
        batches.stores.add(self)

    def close(self) -> None:
        self._places.clear()
        self._cleanup.close()

    def hold(
        self, values: torch.Tensor, dtype: torch.dtype, block_type: str = "", *, was_just_read: bool = False
    ) -> HeldWeight:
        """Keep a matrix, or a stack of them, in the first place with room. The model will see it in `dtype`.

        With a `block_type`, the values are the bytes of GGUF's blocks.
        """
        values = narrowest(values.detach(), self._narrow_types)
        # What transformers has converted has memory of torch's own. Later, sharing with numpy would hide that.
        if was_just_read and values.is_cpu and values.is_contiguous() and not values.untyped_storage().resizable():
            self._unconverted[values] = True
        kept, place = self._put(values, self._room)
        weight = HeldWeight(kept, dtype, self.device, block_type)
        self._places[weight] = place
        return weight

    def replace(self, weight: HeldWeight, values: torch.Tensor, block_type: str = "") -> None:
        if (place := self._places[weight]) != _DISK:
            self._room[place] += _bytes_of(weight)
        weight.kept, weight.block_type = values, block_type  # the old ones go first
        weight.kept, self._places[weight] = self._put(values, self._room)

    @contextmanager
    def widening(self) -> Iterator[None]:
        """Keep blocks as floats meanwhile, as far as there is room. Widening them for a single token would be slow."""
        room, narrow = room_now(self.placement.job_device), {}
        try:
            for weight, where in self._places.items():
                wide = weight.numel() * weight.dtype.itemsize
                if weight.kept.dtype == torch.uint8 and where == self.placement.device and wide <= room.get(where, 0):
                    narrow[weight], weight.kept = weight.kept, weight.widened()
                    room[where] -= wide
            yield
        finally:
            for weight, kept in narrow.items():
                if self._places.get(weight) == self.placement.device:  # unless it has been offloaded since
                    weight.kept = kept

    @contextmanager
    def receiving(self, dtype: torch.dtype, wanted: Callable[[torch.Tensor], bool] | None = None) -> Iterator[None]:
        """Take each matrix as transformers loads it, so that the whole model never exists in a wider type.

        With `wanted`, only those are taken, and transformers converts the rest as it would.
        """
        thread = threading.get_ident()

        def receive(module: torch.nn.Module, _: str, weight: torch.Tensor) -> Any:
            is_loaded = threading.get_ident() == thread and getattr(weight, "_is_hf_initialized", False)
            if not (is_loaded and _is_matrix(module, weight) and (wanted is None or wanted(weight))):
                return None
            held = self.hold(weight, torch.promote_types(dtype, weight.dtype), was_just_read=True)
            vars(held).update(vars(weight))  # without its marks, transformers would fill it with random numbers
            return held

        with ExitStack() as stack:
            stack.enter_context(torch.nn.modules.module.register_module_parameter_registration_hook(receive))
            stack.enter_context(_loading_in_this_thread())
            if wanted is None and dtype == torch.float32 and self._files[0].format == "safetensors":
                stack.enter_context(_AsStored())
            yield

    def hold_matrices(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        """Take the matrices of a model that have been loaded and are not held yet."""
        held: dict[torch.Tensor, Any] = {}  # modules may share one
        for module in model.modules():
            for name, weight in module._parameters.items():
                if weight is not None and _is_matrix(module, weight):
                    if weight not in held:
                        held[weight] = self.hold(weight, torch.promote_types(dtype, weight.dtype))
                    module._parameters[name] = held[weight]

    def settle(self, model: torch.nn.Module, dtype: torch.dtype) -> None:
        """Take the rest of a model that was loaded on the CPU. All but the matrices goes to the device."""

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            if isinstance(tensor, HeldWeight):
                return tensor
            wanted = torch.promote_types(dtype, tensor.dtype) if tensor.is_floating_point() else tensor.dtype
            return tensor.to(wanted, copy=True).to(self.device)  # a view would keep all of a mapped file in memory

        self.hold_matrices(model, dtype)
        model.requires_grad_(False)._apply(moved)

    def announce(self, progress: Progress) -> None:
        """Say where the weights are, unless they are all on the job's own device."""
        places, device = set(self._places.values()), self.placement.job_device.name
        if places - {self.placement.device}:
            progress.report(Notice(f"{self.name} does not fit on one device, so it is spread: {self.describe()}."))
        elif not (places or self.placement.is_whole):  # a quantised model, whose layers accelerate has placed
            progress.report(Notice(f"{self.name} does not fit on one device, so it is spread."))
        elif self.placement.device != device:
            progress.report(Notice(f"{self.name} does not fit on {device}, so it runs on {self.placement.device}."))

    def describe(self) -> str:
        held: Counter[str] = Counter()
        for weight, place in self._places.items():
            held[place] += _bytes_of(weight)
        used = (place for place in (*self._room, _DISK) if held[place])
        return ", ".join(f"{size(held[place])} {_PLACE_WORDS.get(place, f'on {place}')}" for place in used)

    def can_offload(self, from_gpus: bool) -> bool:
        return bool(self._crowded(from_gpus))

    def offload(self, from_gpus: bool) -> None:
        """Move half of what each GPU holds to main memory, or half of what that holds to the disk."""
        room = {"cpu": room_in_main_memory(self.placement.job_device.compute)} if from_gpus else {}
        for place in self._crowded(from_gpus):
            weights = [weight for weight, own in self._places.items() if own == place]
            excess = sum(map(_bytes_of, weights)) / 2
            while excess > 0:
                weight = weights.pop()
                weight.kept, self._places[weight] = self._put(weight.stored, room)
                excess -= _bytes_of(weight)
        if from_gpus:  # cuBLAS and Triton cannot use what torch keeps for itself
            (torch.mps if self.device.type == "mps" else torch.cuda).empty_cache()

    def _crowded(self, from_gpus: bool) -> set[str]:
        places = set(self._places.values())
        return places - {"cpu", _DISK} if from_gpus else places & {"cpu"}

    def _put(self, values: torch.Tensor, room: dict[str, int]) -> tuple[torch.Tensor | OnDisk, str]:
        for place in room:
            if values.nbytes <= room[place]:
                try:
                    kept = values.to(place)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    room[place] = 0  # another program has taken it since it was measured
                    continue
                if kept.is_cpu and kept.is_contiguous():  # a mapped file counts as used only once it has been read
                    kept.view(-1)[:: _PAGE_BYTES // kept.element_size()].clone()
                room[place] -= values.nbytes
                return kept, place
        return self._found_in_files(values) or self._written(values), _DISK

    def _found_in_files(self, values: torch.Tensor) -> OnDisk | None:
        """A tensor that is still the memory that safetensors read can be read again from there."""
        if values not in self._unconverted:
            return None
        head = _as_bytes(values)[:_FIRST_BYTES].tobytes()
        found = self._in_files.get((tuple(values.shape), values.dtype, head), [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _in_files(self) -> dict[object, list[OnDisk]]:
        index: dict[object, list[OnDisk]] = defaultdict(list)
        for file in self._files:
            for tensor in file.tensors if file.format == "safetensors" else ():
                if tensor.type in _FLOAT_TYPES and len(tensor.shape) > 1 and tensor.byte_count:
                    found = OnDisk(file.path, tensor.start, tensor.shape, _FLOAT_TYPES[tensor.type])
                    head = np.fromfile(file.path, np.uint8, min(_FIRST_BYTES, tensor.byte_count), offset=tensor.start)
                    index[found.shape, found.dtype, head.tobytes()].append(found)
        return dict(index)

    def _written(self, values: torch.Tensor) -> OnDisk:
        path = self.scratch / uuid.uuid4().hex
        path.write_bytes(_as_bytes(values.cpu().contiguous()).data)
        return OnDisk(path, 0, tuple(values.shape), values.dtype)

    @cached_property
    def scratch(self) -> Path:
        """It is not in the system's temporary folder, which may itself be in memory."""
        data_folder().mkdir(parents=True, exist_ok=True)
        return self._cleanup.enter_context(ScratchFolder("offload-", data_folder())).folder


class _AsStored(TorchFunctionMode):
    """transformers converts each tensor as it reads it. A 16-bit matrix skips that, and stays a view of its file."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_reading = function is torch.Tensor.to and kwargs.keys() == {"device", "dtype"}
        if is_reading and args[0].ndim > 1 and args[0].dtype in NARROW_TYPES.values():
            kwargs = {"device": kwargs["device"]}
        return function(*args, **kwargs)


@contextmanager
def _loading_in_this_thread() -> Iterator[None]:
    """transformers' threads would read and widen tensors faster than they are put away."""
    name = "HF_DEACTIVATE_ASYNC_LOAD"
    before, os.environ[name] = os.environ.get(name), "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _is_matrix(module: torch.nn.Module, tensor: torch.Tensor) -> bool:
    """A convolution's weights are few, and may be handed to a compiled kernel."""
    is_plain = type(tensor) is not HeldWeight and tensor.is_floating_point() and not tensor.is_meta
    return is_plain and tensor.ndim > 1 and tensor.numel() > 0 and not isinstance(module, torch.nn.modules.conv._ConvNd)


def _bytes_of(weight: HeldWeight) -> int:
    return math.prod(weight.kept.shape) * weight.kept.dtype.itemsize


def _as_bytes(values: torch.Tensor) -> np.ndarray:
    return values.view(-1).view(torch.uint8).numpy()
