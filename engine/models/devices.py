"""This module chooses a job's device. Listing devices imports no torch, so the window can do it at start."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from typing import Annotated, Literal

from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.core.options import Option
from engine.core.wording import size
from engine.models.memory import free_memory

# What a job needs on its device besides what grows with the model: a batch of logits a side, and widened weights.
WORKING_BYTES = 3e8

_NVIDIA_SMI_TIMEOUT_SECONDS = 10

DtypeName = Literal["float32", "bfloat16", "float16"]
Dtype = Annotated[
    DtypeName,
    Option(
        "Compute in",
        "the type in which models compute; a 16-bit one is faster on a GPU, but adds noise",
        synonyms={"fp32": "float32", "f32": "float32", "bf16": "bfloat16", "fp16": "float16", "f16": "float16"},
    ),
]

# None of these changes a result beyond its last digits. A job checks the kind of device that it gets itself.
_machine = partial(Option, checked_on_resume=False)
_THREADS = _machine("Threads", "the CPU threads to use", unset="all cores", at_least=1)
Threads = Annotated[int | None, replace(_THREADS, recorded="never")]  # for a job that runs no model


@dataclass(frozen=True)
class Compute:
    """It says how a job may use the machine."""

    device: Annotated[str, _machine("Device", "where models run", "auto|cpu|cuda[:N]|mps")] = "auto"
    threads: Annotated[int | None, _THREADS] = None
    ask_first: bool = False  # raise ConsentNeeded instead of downloading, or loading what may not fit
    max_memory: Annotated[  # in bytes
        int | None,
        _machine(
            "Memory",
            "the main memory to plan within",
            "GB",
            unset="what is free",
            positive=True,
            at_most=10**9,
            scale=1e9,
        ),
    ] = None
    sharers: int = 1  # how many processes of this job run on this machine

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", self.device.lower())
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", self.device):
            raise AnchorscopeError(f"There is no device called {self.device!r}.", "Use auto, cpu, cuda, cuda:N or mps.")


@dataclass(frozen=True)
class Device:
    """It is the device of one job, with what was free there when the job began."""

    name: str  # as torch spells it
    label: str
    free_bytes: int
    compute: Compute
    note: str = ""  # why a GPU that is present is not used


@dataclass(frozen=True)
class Survey:
    """It lists the devices to offer, as (name, label), and why a GPU that is present cannot be used."""

    choices: tuple[tuple[str, str], ...]
    obstacle: str


def survey_devices() -> Survey:
    gpus = _nvidia_gpus()
    obstacle = _cuda_obstacle() if gpus else ""
    # CUDA may number GPUs differently from nvidia-smi, so a name is shown only when it cannot be the wrong one.
    model = f" ({gpus[0]})" if len(set(gpus)) == 1 else ""
    usable = [] if obstacle else [(f"cuda:{index}", f"cuda:{index}{model}") for index in range(len(gpus))]
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        usable.append(("mps", "Apple GPU"))
    choices = (("auto", f"Automatic ({'GPU' if usable else 'CPU'})"), ("cpu", "CPU"), *usable)
    return Survey(choices, obstacle and f"{gpus[0]} is present but unused: {obstacle}")


_threads_before: dict[str, int] = {}  # so that one job's limit does not hold for the next job of the process


def choose_device(compute: Compute) -> Device:
    """Resolve `compute.device`, and set torch's thread count."""
    import torch

    if compute.threads:
        _threads_before.setdefault("torch", torch.get_num_threads())
        torch.set_num_threads(compute.threads)
    elif _threads_before:
        torch.set_num_threads(_threads_before.pop("torch"))
    name, note = compute.device, ""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise AnchorscopeError(
                "The device mps is not available: it needs a Mac with Apple silicon.", "Use the CPU."
            )
        return Device(name, name, _free_on_mps(compute), compute)
    if name.startswith("cuda"):
        device = _cuda_device(compute)
        if not device.note:
            return device
        if compute.device != "auto":
            raise AnchorscopeError(f"{device.label} cannot be used: {device.note}", "Choose the device cpu or auto.")
        note = f"{device.label} is present but unused: {device.note}"
    elif compute.device == "auto" and (gpus := _nvidia_gpus()):
        note = f"{gpus[0]} is present but unused: {_cuda_obstacle() or _driver_obstacle()}"
    return Device("cpu", "cpu", free_memory(compute.max_memory, compute.sharers), compute, note)


def free_on_gpus(device: Device) -> dict[str, int]:
    """Give the free bytes of each GPU that the job may use. A GPU that was named is the only one."""
    if device.name == "mps":
        return {device.name: _free_on_mps(device.compute)}
    cards = [] if device.name == "cpu" else _cards(device.compute)
    return {card.name: card.free_bytes for card in cards if not card.note or card.name == device.name}


def _free_on_mps(compute: Compute) -> int:
    import torch

    torch.mps.empty_cache()
    allowed = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return max(0, min(allowed, free_memory(compute.max_memory, compute.sharers)))


def _cuda_device(compute: Compute) -> Device:
    """Take the card with the most room. What we hold there counts, so that a kept model does not drive us away."""
    import torch

    if not torch.cuda.is_available():
        reason = (_cuda_obstacle() or _driver_obstacle()) if _nvidia_gpus() else "no NVIDIA GPU or driver was found."
        raise AnchorscopeError(f"The device cuda is not available: {reason}", "Choose the device cpu or auto.")
    if int(compute.device.partition(":")[2] or 0) >= (card_count := torch.cuda.device_count()):
        raise AnchorscopeError(
            f"The device {compute.device} is not available.", f"Choose from cuda:0 to cuda:{card_count - 1}."
        )
    rooms = {card: card.free_bytes + torch.cuda.memory_reserved(card.name) for card in _cards(compute)}
    best = max(rooms, key=lambda card: (not card.note, rooms[card]))
    is_full = not best.note and compute.device == "auto" and rooms[best] < WORKING_BYTES
    return replace(best, note=f"it has only {size(best.free_bytes)} of memory free.") if is_full else best


def _cards(compute: Compute) -> list[Device]:
    import torch

    torch.cuda.empty_cache()  # what an earlier job left reserved would otherwise count as used
    named = compute.device.partition(":")[2]
    return [_card(index, compute) for index in ([int(named)] if named else range(torch.cuda.device_count()))]


def _card(index: int, compute: Compute) -> Device:
    import torch

    name = f"cuda:{index}"
    label = f"{name} ({torch.cuda.get_device_name(index)})"
    try:  # a card may be too full to start CUDA on, kept by another program, or one that torch has no kernels for
        torch.ones(1, device=name).add(1).item()
        return Device(name, label, torch.cuda.mem_get_info(index)[0], compute)
    except RuntimeError as error:
        return Device(name, label, 0, compute, "its memory is full." if is_out_of_memory(error) else first_line(error))


def _nvidia_gpus() -> list[str]:
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_NVIDIA_SMI_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in listing.stdout.splitlines() if line.strip()]


def _cuda_obstacle() -> str:
    """Say what keeps torch off an NVIDIA GPU, as far as can be seen without importing it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it."
    build = metadata.version("torch").partition("+")[2]
    # PyPI's builds carry no label: the Linux one has CUDA and the Windows one has not.
    if build == "cpu" or (not build and platform.system() == "Windows"):
        return (
            "the installed torch is a CPU build. In a clone, delete .venv, and run.py will look for one that suits it."
        )
    return ""


def _driver_obstacle() -> str:
    return f"torch {metadata.version('torch')} could not start CUDA. The NVIDIA driver may be too old for it."
