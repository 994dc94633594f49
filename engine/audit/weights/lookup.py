"""Which of a folder's weight files a loader finds: it takes one whole file, or else what an index names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from engine.audit.inventory import File, Inventory, folder_of, join
from engine.audit.weights.kinds import INDEX, is_named_as_weights, is_training_state
from engine.core.findings import AuditLog
from engine.core.wording import count
from engine.models.locate import MEND_INDEX

# What transformers and diffusers look for when they are told nothing else, each as one file or as an index.
_DEFAULTS = (
    "model.safetensors",
    "pytorch_model.bin",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin",
)
_INDEX_SUFFIX = ".index.json"
# Weights that are loaded in another way: Mistral's own layout, and a variant such as model.fp16.safetensors.
_ALTERNATIVE = re.compile(r"consolidated.*|.+\.(?:[a-z]+\d+|(?:non_)?ema)(?:-\d+-of-\d+)?\.\w+", re.DOTALL)


class Lookup:
    """Damage goes to `audit_log`, and what is intact but would stop a loader to `hindrances`."""

    def __init__(self, inventory: Inventory, audit_log: AuditLog, hindrances: AuditLog) -> None:
        self._inventory, self._audit_log, self._hindrances = inventory, audit_log, hindrances
        self._followed: set[str] = set()  # the indexes that lead to shards
        self._weights = defaultdict(list)  # their base names, by folder
        for name in (*(file.name for file in inventory.payload()), *inventory.obstacles):
            folder, base_name = posixpath.split(name)
            if is_named_as_weights(name) and not (is_training_state(name) or base_name.startswith("adapter_model")):
                self._weights[folder].append(base_name)

    def explains_absence(self, index: File, shards: Sequence[str]) -> bool:
        """Whether other weights stand where all of an index's shards should be. If so, it records what follows."""
        if not (others := self._weights[index.folder]):
            return False
        whole = index.base_name.removesuffix(_INDEX_SUFFIX)
        suffixes = (".bin",) if whole.endswith(".bin") else (".safetensors", "pytorch_model.bin")
        rivals = [name for name in others if name.endswith(suffixes) and not _ALTERNATIVE.fullmatch(name)]
        rivals += [name for name in others if name.startswith("pytorch_model-")]
        stale = f"{index.name} is stale: it names {count(len(shards), 'shard')} that the folder does not hold"
        if whole not in _DEFAULTS or not rivals:
            message = "None of its shards is here, but the folder holds weights in another format or variant."
            self._audit_log.add(index.name, "not_checked", message)
        elif whole in others:
            message = f"{stale}, so a loader that follows it, as vLLM does, cannot load the model."
            self._hindrances.add(index.name, "warning", message, f"Delete it: {whole} needs no index.")
        else:
            is_other_format = posixpath.splitext(rivals[0])[1] != posixpath.splitext(whole)[1]
            next_step = "Get its shards, or delete it so that the other weights are used."
            self._audit_log.add(
                index.name,
                "failed",
                f"{stale}, so transformers cannot load the model.",
                next_step if is_other_format else MEND_INDEX,
                f"shards such as {posixpath.basename(shards[0])}",
                f"others, such as {rivals[0]}",
            )
        return True

    def follow(self, index: File, shards: Collection[str]) -> None:
        self._followed.add(index.name)
        whole = index.name.removesuffix(_INDEX_SUFFIX)
        if posixpath.basename(whole) in _DEFAULTS and whole in self._inventory and whole not in shards:
            message = f"transformers loads it, and passes over the shards that {index.base_name} names."
            self._audit_log.add(whole, "warning", message, "If they are of different saves, delete the older.")

    def passes_over(self, whole: str, parts: Sequence[str]) -> bool:
        """Of numbered parts that no index names: whether a loader takes other weights in place of them."""
        index, folder = whole + _INDEX_SUFFIX, folder_of(whole)
        if not whole.endswith((".safetensors", ".bin")):
            return False
        if index in self._followed or whole in self._inventory:
            taken = f"the shards that {posixpath.basename(index)} names" if index in self._followed else whole
            for part in parts:
                message = f"No index names this shard, so a loader takes {taken} and never reads it."
                self._audit_log.add(part, "warning", message, "It is probably left from an earlier save. Delete it.")
            return True
        ways_in = (join(folder, name + suffix) for name in _DEFAULTS for suffix in ("", _INDEX_SUFFIX))
        is_found = index in self._inventory or any(
            name in self._followed or (name in self._inventory and not INDEX.fullmatch(name)) for name in ways_in
        )
        if join(folder, "config.json") in self._inventory and not is_found:
            # Under any other name they may be meant for another loader.
            if posixpath.basename(whole) in _DEFAULTS:
                message = f"{index} is missing, so transformers cannot find the shards and cannot load the model."
                self._hindrances.add(index, "warning", message, MEND_INDEX)
            else:
                self._audit_log.add(
                    index, "warning", "It is missing, so transformers cannot find the shards.", MEND_INDEX
                )
        return False
