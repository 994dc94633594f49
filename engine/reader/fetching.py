"""Gets the two models of a reader onto the disk, after saying what that will cost."""

from dataclasses import dataclass

from engine.core.progress import Progress
from engine.models.devices import Compute, Device, choose_device
from engine.models.locate import ModelFiles, ModelPlan
from engine.models.placement import announce

PACKAGES = ("torch", "transformers", "sentence-transformers")


@dataclass(frozen=True)
class Models:
    model: ModelFiles
    encoder: ModelFiles
    device: Device


def fetch_models(model: ModelPlan, encoder: ModelPlan, compute: Compute, progress: Progress) -> Models:
    progress.stage("Importing torch and transformers")
    device = choose_device(compute)
    from engine.reader.backbone import is_loaded

    if not (is_loaded(model.on_disk, device.name) and encoder.on_disk):
        weight_bytes = model.parameters * (2 if device.name.startswith("cuda") else 4) + encoder.parameters * 4
        announce([model, encoder], weight_bytes, device, compute, progress)
    return Models(model.fetch(progress), encoder.fetch(progress), device)
