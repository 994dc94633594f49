"""This is the one place that decides where a model runs and where its weights lie. It says the cost first.

A model runs on one device. Weights that do not fit there go to the other GPUs, then to main memory, then to the disk.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil

from engine.core.errors import ConsentNeeded
from engine.core.progress import Notice, Progress
from engine.core.wording import size
from engine.models.devices import WORKING_BYTES, Compute, Device, free_on_gpus
from engine.models.hub_names import HubName
from engine.models.locate import ModelPlan
from engine.models.memory import free_memory

_HEADROOM = 1.2  # times the weights, for the activations and the cache, which grow with the model
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 2**11, 2**13
_CPU_PASS_BYTES = 2**28
_PASS_SHARE = 32  # a pass may take one part in this many of the memory


@dataclass(frozen=True)
class Placement:
    job_device: Device
    device: str  # where this model runs
    room: dict[str, int]  # the bytes of weights that each place may take, in the order in which they are filled
    is_whole: bool  # whether all of the weights should fit on `device`


def memory_needed(weight_bytes: int) -> float:
    return weight_bytes * _HEADROOM + WORKING_BYTES


def room_in_main_memory(compute: Compute) -> int:
    return _room(free_memory(compute.max_memory, compute.sharers))


def fits(weight_bytes: int, device: Device) -> bool:
    """Tell whether these weights fit now with no offloading, on all the GPUs that may be used or in main memory."""
    gpus = free_on_gpus(device)
    return weight_bytes <= (sum(map(_room, gpus.values())) if gpus else room_in_main_memory(device.compute))


def place(weight_bytes: int, device: Device) -> Placement:
    """A model runs on the job's own device if it fits there now, and otherwise on the GPU with the most room."""
    gpus = {name: _room(free) for name, free in free_on_gpus(device).items()}
    order = sorted(gpus, key=lambda name: (name == device.name, gpus[name]), reverse=True)
    if order and gpus[order[0]] < weight_bytes:
        order.sort(key=lambda name: -gpus[name])
    # An Apple GPU's memory is a part of the main memory.
    room = {name: gpus[name] for name in order} | {
        "cpu": max(0, room_in_main_memory(device.compute) - gpus.get("mps", 0))
    }
    first = next(iter(room))
    return Placement(device, first, room, weight_bytes <= room[first])


def room_now(device: Device) -> dict[str, int]:
    return place(0, device).room


def tokens_per_pass(config: Any, device: Device) -> int:
    """Give the most tokens to run together, as a power of two. A larger pass widens each weight less often.

    On the CPU it goes by the machine's memory and not by what is free now, so that a run repeats to the last digit.
    """
    hidden = getattr(config, "hidden_size", 0)
    inner = int(np.max(getattr(config, "intermediate_size", None) or 4 * hidden))
    token_bytes = max(1, 4 * (3 * inner + 4 * hidden))  # of the float32 activations that a block holds at once
    if device.name == "cpu":
        most, room = _CPU_PASS_TOKENS, min(_CPU_PASS_BYTES, psutil.virtual_memory().total // _PASS_SHARE)
    else:
        most, room = _GPU_PASS_TOKENS, device.free_bytes // _PASS_SHARE
    return min(most, 1 << max(1, room // token_bytes).bit_length() - 1)


def announce(plans: Sequence[ModelPlan], weight_bytes: int, device: Device, progress: Progress) -> None:
    """Say what will be downloaded, and whether `weight_bytes` of weights should fit on the device."""
    downloads = {file: byte_count for plan in plans for file, byte_count in plan.downloads.items()}
    compute, needed, should_fit = device.compute, memory_needed(weight_bytes), True
    if needed <= device.free_bytes:
        outlook = "should fit"
    elif device.name.startswith("cuda") and fits(weight_bytes, device):
        outlook = "will use the other GPUs too"
    else:
        outlook, should_fit = "may not fit", False
    text = (
        f"{will_download(downloads)} "
        f"Needs about {size(needed)} of memory; {device.label} has {size(device.free_bytes)} free"
        f"{' within the limit (--max-memory)' if compute.max_memory and not device.name.startswith('cuda') else ''}, "
        f"so it {outlook}."
    )
    quantised = [(plan.label, plan.quantization) for plan in plans if plan.quantization]
    text = " ".join(
        [text, *filter(None, (quantization.forecast(label, device.name) for label, quantization in quantised))]
    )
    fetches = any(quantization.may_fetch_kernels(device.name) for _, quantization in quantised)
    if compute.ask_first and (downloads or fetches or not should_fit):
        raise ConsentNeeded(text)
    progress.report(Notice(text))


def will_download(downloads: Mapping[HubName, int]) -> str:
    totals: Counter[str] = Counter()
    for file, byte_count in downloads.items():
        totals[file.repo] += byte_count
    listed = " and ".join(f"{repo} ({size(byte_count)})" for repo, byte_count in totals.items())
    return f"Will download {listed} from Hugging Face." if totals else "Nothing to download."


def _room(free_bytes: int) -> int:
    return max(0, int((free_bytes - WORKING_BYTES) / _HEADROOM))
