"""Weights go on one device if they fit, and otherwise wherever accelerate finds room. The cost is said first."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from engine.core.errors import ConsentNeeded
from engine.core.folders import data_folder
from engine.core.progress import Notice, Progress
from engine.core.scratch import ScratchFolder
from engine.core.wording import count, size
from engine.models.devices import Compute, Device
from engine.models.locate import ModelPlan
from engine.models.memory import free_memory

# Activations, the cache and a batch of logits come on top of the weights.
_WORKING_MEMORY_FACTOR = 1.2
_WORKING_MEMORY_BYTES = 3e8
# Of what is free, where the rest must hold the weights that are streamed through it as well.
_SHARE_FOR_WEIGHTS = 0.6


def memory_needed(weight_bytes: int) -> float:
    return weight_bytes * _WORKING_MEMORY_FACTOR + _WORKING_MEMORY_BYTES


def fits(weight_bytes: int, device: Device, compute: Compute) -> bool:
    """Tell whether these weights fit now with no offloading, on all the GPUs that may be used or in main memory."""
    free = sum(_free_on_gpus(device, compute).values()) or free_memory(compute.max_memory, compute.sharers)
    return memory_needed(weight_bytes) <= free


def place(weight_bytes: int, device: Device, compute: Compute, cleanup: ExitStack) -> dict[str, Any]:
    """Return the options that make transformers spread a model; none if it fits on `device`."""
    gpus, main = _free_on_gpus(device, compute), free_memory(compute.max_memory, compute.sharers)
    if memory_needed(weight_bytes) <= next(iter(gpus.values()), main):
        return {}
    share = 1 / _WORKING_MEMORY_FACTOR if fits(weight_bytes, device, compute) else _SHARE_FOR_WEIGHTS
    free: dict[int | str, int] = {**dict(gpus.items()), "cpu": main}
    # Not in the system's temporary folder, which may itself be in memory.
    data_folder().mkdir(parents=True, exist_ok=True)
    folder = str(cleanup.enter_context(ScratchFolder("offload-", data_folder())).folder)
    room = {where: int(max(0, byte_count - _WORKING_MEMORY_BYTES) * share) for where, byte_count in free.items()}
    return {"device_map": "auto", "max_memory": room, "offload_folder": folder}


def describe_placement(model: Any) -> str:
    parts = Counter(getattr(model, "hf_device_map", {}).values())
    return ", ".join(
        f"{count(amount, 'part')} on {f'cuda:{where}' if isinstance(where, int) else where}"
        for where, amount in parts.items()
    )


def _free_on_gpus(device: Device, compute: Compute) -> dict[int, int]:
    """Return the free bytes of each GPU by its index. A GPU that was named is the only one to use."""
    if not device.name.startswith("cuda"):
        return {}
    import torch

    torch.cuda.empty_cache()
    indexes = [int(device.name.partition(":")[2])] if ":" in compute.device else range(torch.cuda.device_count())
    return {index: torch.cuda.mem_get_info(index)[0] for index in indexes}


def announce(
    plans: Sequence[ModelPlan], weight_bytes: int, device: Device, compute: Compute, progress: Progress
) -> None:
    """Say what will be downloaded, and whether `weight_bytes` of weights should fit on the device."""
    downloads = {plan.name: sum(plan.downloads.values()) for plan in plans if plan.downloads}
    needed = memory_needed(weight_bytes)
    fits = needed <= device.free_bytes
    listed = " and ".join(f"{name} ({size(byte_count)})" for name, byte_count in downloads.items())
    text = (
        f"{f'Will download {listed} from Hugging Face' if downloads else 'Nothing to download'}. "
        f"Needs about {size(needed)} of memory; {device.label} has {size(device.free_bytes)} free"
        f"{' within --max-memory' if compute.max_memory else ''}, "
        f"so it {'should' if fits else 'may not'} fit."
    )
    quantised = [(plan.label, plan.quantization) for plan in plans if plan.quantization]
    text = " ".join(
        [text, *filter(None, (quantization.forecast(label, device.name) for label, quantization in quantised))]
    )
    fetches = any(quantization.may_fetch_kernels(device.name) for _, quantization in quantised)
    if compute.ask_first and (downloads or fetches or not fits):
        raise ConsentNeeded(text)
    progress.report(Notice(text))
