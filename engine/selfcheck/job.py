"""This job runs every check on one device, in a folder of its own that it leaves nothing of."""

import math
import os
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from engine.core.errors import explain
from engine.core.folders import own_folders
from engine.core.log import log
from engine.core.options import Request
from engine.core.progress import Progress, Step
from engine.core.results import Provenance
from engine.core.scratch import ScratchFolder
from engine.core.wording import size, without_home
from engine.models.devices import Compute, Device, choose_device
from engine.models.diagnostics import Diagnostics
from engine.selfcheck.result import Outcome, SelfCheck

if TYPE_CHECKING:
    from engine.selfcheck.checks import Check, Trial

# A program cannot switch these off, and a tiny model may not show what they do to a large one.
_LOSSY_VARIABLES = {
    "NVIDIA_TF32_OVERRIDE": "an NVIDIA GPU may compute in TF32 where float32 is asked for",
    "PYTORCH_MPS_FAST_MATH": "an Apple GPU approximates its functions and may mishandle infinities",
}


@dataclass(frozen=True)
class SelfCheckRequest(Request):
    name = "selfcheck"
    purpose = "check that a device gives the right numbers, for a bug report"
    epilog = "It makes its own tiny models and downloads nothing. It exits with 1 if a check fails."
    saves_run = False

    compute: Compute = field(default_factory=Compute)


def run_selfcheck(request: SelfCheckRequest, progress: Progress) -> SelfCheck:
    started = time.monotonic()
    progress.stage("Importing torch and transformers")
    device = choose_device(request.compute)
    from engine.selfcheck.checks import CHECKS, Trial, unload_models
    from engine.selfcheck.tiny import TinyModels

    # Named, so that no job can move to another device and pass there.
    pinned = replace(device, compute=replace(request.compute, device=device.name, ask_first=False))
    silent = progress.silent(with_notices=False)  # what the jobs say of their tiny models would only confuse
    outcomes = []
    with ScratchFolder("anchorscope-selfcheck-") as scratch:
        models = TinyModels(scratch.folder)
        try:
            unload_models()
            for index, check in enumerate(CHECKS):
                progress.report(Step(f"Checking {device.name}: {check.name}", index / len(CHECKS)))
                (folder := scratch.folder / f"check-{index}").mkdir()
                with own_folders(folder):  # each starts with an empty cache, so the device does all of its work
                    outcomes.append(_outcome(check, Trial(pinned, models, folder, silent)))
        finally:
            unload_models()
    found = Diagnostics.gather()
    provenance = Provenance.record(request.command(), (), device.label, dtype="float32")
    provenance = replace(provenance, versions=found.versions)
    warnings = [without_home(device.note)] if device.note else []
    warnings += [
        f"{name}=1 is set, so {effect}. Unset it."
        for name, effect in _LOSSY_VARIABLES.items()
        if os.environ.get(name) == "1"
    ]
    title, seconds = f"Self-check of {device.label}", time.monotonic() - started
    return SelfCheck(title, provenance, tuple(warnings), found.system, _described(device), tuple(outcomes), seconds)


def _outcome(check: "Check", trial: "Trial") -> Outcome:
    difference = None
    try:
        measured = check.run(trial)
    except Exception as error:
        log.exception("The check failed: %s", check.name)
        reason = explain(error).cause
    else:
        if math.isfinite(measured):
            difference, reason = measured, "" if measured < check.limit else "The difference is over the limit."
        else:
            reason = "It gave NaN or an infinity."
    reason, note = without_home(reason), without_home(trial.note)
    return Outcome(check.name, not reason, check.measure, difference, check.limit, reason, note)


def _described(device: Device) -> str:
    """Describe the device without starting work on it, since a failed check may have left it unusable."""
    import torch

    if device.name == "cpu":
        return f"cpu, {torch.backends.cpu.get_cpu_capability()}"
    facts = [device.label]
    if device.name.startswith("cuda"):
        facts.append("compute capability {}.{}".format(*torch.cuda.get_device_capability(device.name)))
        facts += [f"CUDA {torch.version.cuda}"] if torch.version.cuda else []
    return ", ".join([*facts, f"{size(device.free_bytes)} free"])
