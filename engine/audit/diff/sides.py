"""One side of a diff: its tensors by name, whichever files hold them, and its other files."""

from dataclasses import dataclass
from pathlib import Path

from engine.audit import hub_cache
from engine.audit.diff.tensors import Stored
from engine.audit.digests import ollama
from engine.audit.inventory import File, Inventory
from engine.audit.scope import on_disk, take_inventory
from engine.audit.weights.kinds import INDEX
from engine.audit.weights.structure import Model, Structure
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.models.tensors import layer_count


@dataclass(frozen=True, eq=False)
class Side:
    path: Path
    inventory: Inventory
    structure: Structure
    models: dict[str, Model]  # by name
    warnings: list[str]

    @classmethod
    def read(cls, path: Path, letter: str, progress: Progress) -> "Side":
        if hub_cache.is_repository(path := on_disk(path)):
            if not (snapshot := hub_cache.main_snapshot(path)):
                raise AnchorscopeError(f"{path} has no one snapshot of its main branch.", "Give a snapshot's folder.")
            path = snapshot
        inventory = take_inventory(path, progress, follows_links_out=True)
        audit_log = AuditLog()
        for reference in ollama.references(inventory, progress):  # a manifest brings its blobs
            for claim in reference.claims:
                if claim.name not in inventory:
                    audit_log.add(claim.name, "failed", "It is missing.")
        if not inventory.files:
            causes = [obstacle.sentence for obstacle in inventory.obstacles.values()] or [f"{path} holds no files."]
            raise AnchorscopeError(causes[0], "Give a folder or a file that can be read.")
        structure = Structure(inventory, audit_log, progress)
        models = {model.name: model for model in structure.models()}
        troubles = [
            *inventory.obstacles.values(),
            *(finding for finding in audit_log.findings if finding.status == "failed"),
        ]
        return cls(path, inventory, structure, models, [f"In {letter}, {finding.sentence}" for finding in troubles])

    @property
    def with_weights(self) -> list[Model]:
        return [model for model in self.models.values() if model.weights]

    def other_files(self, unread: set[str]) -> dict[str, File]:
        """What is not compared by tensor. An index only says how tensors are sharded, so it is left out."""
        is_sharded = bool(self.structure.weights)
        return {
            name: file
            for name, file in self.inventory.files.items()
            if name in unread
            or not (
                name in self.structure.weights
                or name in self.inventory.bookkeeping
                or (is_sharded and ".safetensors." in name and INDEX.fullmatch(name))
            )
        }


def tensors_of(model: Model | None, unread: set[str]) -> dict[str, Stored]:
    files = model.weights.files if model and model.weights else []
    return {tensor.name: Stored(tensor, file) for file in files if file.name not in unread for tensor in file.tensors}


def under_folder_names(gguf_model: Model, stored: dict[str, Stored], names: list[str]) -> dict[str, Stored]:
    """A GGUF file's tensors under the `names` that they have in transformers, where llama.cpp's table has them."""
    import gguf

    config, sizes = gguf_model.description.config, gguf_model.description.sizes
    architecture = next(
        (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == config.get("general.architecture")), None
    )
    if architecture not in gguf.MODEL_TENSORS:
        return stored
    table = gguf.get_tensor_name_map(architecture, layer_count(stored))
    renamed = {table.get_name(name, (".weight", ".bias")): name for name in names}
    heads = {
        "attn_q": sizes.get("attention heads"),
        "attn_k": sizes.get("key-value heads") or sizes.get("attention heads"),
    }
    found = {}
    for name, one in stored.items():
        part = name.split(".")[-2] if "." in name and architecture == gguf.MODEL_ARCH.LLAMA else ""
        _, head_count = heads.get(part) or ("", 0)
        rows = one.tensor.shape[0] if one.tensor.shape and one.tensor.elements else 0
        if rows and head_count > 0 and rows % (2 * head_count) == 0:
            one = Stored(one.tensor, one.file, rotary_rows=rows // head_count)
        found[renamed.get(name, name)] = one
    return found
