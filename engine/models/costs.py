"""Saying what loading some models will cost, before any of it is spent."""

from collections.abc import Sequence

from engine.core.errors import ConsentNeeded
from engine.core.progress import Notice, Progress
from engine.core.wording import size
from engine.models.devices import Compute, Device
from engine.models.locate import ModelPlan
from engine.models.placement import memory_needed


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
        f"{' within --max-memory' * bool(compute.max_memory)}, "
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
