"""This module groups weight files into sets, by an index or by their numbering, and checks that each is whole."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from engine.audit.inventory import File, Inventory, folder_of, join
from engine.audit.weights.kinds import INDEX, is_named_as_weights, is_training_state
from engine.core import jsonio
from engine.core.findings import AuditLog, require
from engine.core.wording import count
from engine.models.model_files import MEND_INDEX
from engine.models.tensors import NUMBERED, Tensor, WeightFile, parts_of

_FETCH = "The download was interrupted, or took only some of the files. Get the missing one."
_MIXED = "The files are probably of different versions. Get all of them again from one revision."
_MOST_NAMED = 200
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


class _Index(msgspec.Struct):
    weight_map: dict[str, str]
    metadata: dict[str, Any] | None = None


@dataclass(eq=False)
class WeightSet:
    """These files together hold one model's tensors."""

    name: str  # what they would be called as one file
    files: list[WeightFile] = field(default_factory=list)  # those that could be read
    is_whole: bool = True

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for file in self.files for tensor in file.tensors]

    @property
    def is_gguf(self) -> bool:
        return any(file.format == "GGUF" for file in self.files)


class _WeightLookup:
    """It works out which weights a loader finds: one whole file, or else the shards that an index names.

    Damage goes to `audit_log`, and what is intact but would stop a loader goes to `load_problems`.
    """

    def __init__(self, inventory: Inventory, audit_log: AuditLog, load_problems: AuditLog) -> None:
        self._inventory, self._audit_log, self._load_problems = inventory, audit_log, load_problems
        self._followed: set[str] = set()  # the indexes that lead to shards
        self._weights = defaultdict(list)  # their base names, by folder
        for name in (*(file.name for file in inventory.payload()), *inventory.unreadable):
            folder, base_name = posixpath.split(name)
            if is_named_as_weights(name) and not (is_training_state(name) or base_name.startswith("adapter_model")):
                self._weights[folder].append(base_name)

    def explains_absence(self, index: File, shards: Sequence[str]) -> bool:
        """Say whether other weights stand where all of an index's shards should be, and if so record what follows."""
        if not (others := self._weights[index.folder]):
            return False
        whole = index.base_name.removesuffix(_INDEX_SUFFIX)
        suffixes = (".bin",) if whole.endswith(".bin") else (".safetensors", "pytorch_model.bin")
        competing = [name for name in others if name.endswith(suffixes) and not _ALTERNATIVE.fullmatch(name)]
        competing += [name for name in others if name.startswith("pytorch_model-")]
        stale = f"{index.name} is stale: it names {count(len(shards), 'shard')} that the folder does not hold"
        if whole not in _DEFAULTS or not competing:
            message = "None of its shards is here, but the folder holds weights in another format or variant."
            self._audit_log.add(index.name, "not_checked", message)
        elif whole in others:
            message = f"{stale}, so a loader that follows it, as vLLM does, cannot load the model."
            self._load_problems.add(index.name, "warning", message, f"Delete it: {whole} needs no index.")
        else:
            is_other_format = posixpath.splitext(competing[0])[1] != posixpath.splitext(whole)[1]
            next_step = "Get its shards, or delete it so that the other weights are used."
            self._audit_log.add(
                index.name,
                "failed",
                f"{stale}, so transformers cannot load the model.",
                next_step if is_other_format else MEND_INDEX,
                f"shards such as {posixpath.basename(shards[0])}",
                f"others, such as {competing[0]}",
            )
        return True

    def follow(self, index: File, shards: Collection[str]) -> None:
        self._followed.add(index.name)
        whole = index.name.removesuffix(_INDEX_SUFFIX)
        if posixpath.basename(whole) in _DEFAULTS and whole in self._inventory and whole not in shards:
            message = f"transformers loads it, and passes over the shards that {index.base_name} names."
            self._audit_log.add(whole, "warning", message, "If they are of different saves, delete the older.")

    def passes_over(self, whole: str, parts: Sequence[str]) -> bool:
        """Say whether a loader takes other weights in place of numbered parts that no index names."""
        index, folder = whole + _INDEX_SUFFIX, folder_of(whole)
        if not whole.endswith((".safetensors", ".bin")):
            return False
        if index in self._followed or whole in self._inventory:
            taken = f"the shards that {posixpath.basename(index)} names" if index in self._followed else whole
            for part in parts:
                message = f"No index names this shard, so a loader takes {taken} and never reads it."
                self._audit_log.add(part, "warning", message, "It is probably left from an earlier save. Delete it.")
            return True
        entry_points = (join(folder, name + suffix) for name in _DEFAULTS for suffix in ("", _INDEX_SUFFIX))
        is_found = index in self._inventory or any(
            name in self._followed or (name in self._inventory and not INDEX.fullmatch(name)) for name in entry_points
        )
        if join(folder, "config.json") in self._inventory and not is_found:
            # Under any other name they may be meant for another loader.
            if posixpath.basename(whole) in _DEFAULTS:
                message = f"{index} is missing, so transformers cannot find the shards and cannot load the model."
                self._load_problems.add(index, "warning", message, MEND_INDEX)
            else:
                self._audit_log.add(
                    index, "warning", "It is missing, so transformers cannot find the shards.", MEND_INDEX
                )
        return False


def gather(
    inventory: Inventory,
    weights: Mapping[str, WeightFile],
    indexes: Mapping[File, Any],
    pieces: Collection[str],
    audit_log: AuditLog,
    load_problems: AuditLog,
) -> list[WeightSet]:
    """Every readable weight file is in exactly one of the sets."""
    sets, taken, lookup = [], set(pieces), _WeightLookup(inventory, audit_log, load_problems)
    for index, document in indexes.items():
        with audit_log.check(index.name):
            listing = jsonio.convert(document, _Index, index.name)
            shards = _check_index(index, listing, inventory, weights, lookup, audit_log)
            match = INDEX.fullmatch(index.name)
            assert match is not None
            files = [weights[name] for name in shards if name in weights and name not in taken]
            sets.append(
                WeightSet(f"{match['stem']}{match['variant'] or ''}.safetensors", files, len(files) == len(shards))
            )
            taken.update(shards)
    numbered = defaultdict(list)
    for name in inventory.files:
        if name not in taken and name not in inventory.bookkeeping:
            if (match := NUMBERED.fullmatch(name)) and (
                name in weights or match["suffix"].lower() in (".safetensors", ".gguf", ".bin")
            ):
                numbered[match["stem"], match["total"], match["suffix"]].append(name)
            elif name in weights:
                sets.append(WeightSet(name, [weights[name]]))
    for (stem, _, suffix), names in numbered.items():
        files = [weights[name] for name in sorted(names) if name in weights]
        sets.append(weight_set := WeightSet(stem + suffix, files, len(files) == len(names)))
        if weight_set.is_gguf or (inventory.is_whole and not lookup.passes_over(weight_set.name, sorted(names))):
            weight_set.is_whole &= _check_numbering(sorted(names), inventory, audit_log)
        else:
            weight_set.is_whole = False
    for weight_set in sets:
        if weight_set.is_whole and weight_set.is_gguf:
            _check_split(weight_set, audit_log)
        _check_repeats(weight_set, audit_log)
    return [weight_set for weight_set in sets if weight_set.files]


def _check_index(
    file: File,
    index: _Index,
    inventory: Inventory,
    weights: Mapping[str, WeightFile],
    lookup: _WeightLookup,
    audit_log: AuditLog,
) -> list[str]:
    """Check an index against its shards, and give their names."""
    require(index.weight_map, "It lists no tensors.")
    expected: dict[str, set[str]] = defaultdict(set)
    for tensor, shard in index.weight_map.items():
        expected[shard].add(tensor)
    shards = {}
    for shard, tensors in sorted(expected.items()):
        if (name := inventory.locate(file.folder, shard)) is None:
            audit_log.add(
                shard, "failed", f"{file.name} names a path that leaves the folder.", "Do not use this model."
            )
        else:
            shards[name] = tensors
    missing = [name for name in shards if name not in inventory and name not in inventory.unjoined]
    if len(missing) == len(expected) and lookup.explains_absence(file, missing):
        return []
    lookup.follow(file, shards)
    before = len(audit_log.findings)
    for name in missing:
        audit_log.add(name, "failed", f"This shard is missing, with {count(len(shards[name]), 'tensor')}.", _FETCH)
    for name in shards.keys() & weights.keys():
        held = {tensor.name for tensor in weights[name].tensors}
        if absent := sorted(shards[name] - held):
            message = f"It lacks {count(len(absent), 'tensor')} that {file.base_name} puts in it, such as {absent[0]}."
            audit_log.add(name, "failed", message, _MIXED)
        if extra := sorted(held - index.weight_map.keys()):
            message = f"It holds {count(len(extra), 'tensor')} that {file.base_name} does not list, such as {extra[0]}."
            audit_log.add(name, "warning", message, _MIXED)
    if len(audit_log.findings) == before and len(shards) == len(expected) and shards.keys() <= weights.keys():
        audit_log.add(file.name, "ok", f"Every shard is here, {len(shards):,} in all, and holds its tensors.")
        stated = (index.metadata or {}).get("total_size")
        tensor_bytes = sum(tensor.byte_count for name in shards for tensor in weights[name].tensors)
        if stated not in (None, tensor_bytes, sum(inventory.files[name].size for name in shards)):
            message = "Its total_size is not the size of the tensors."
            audit_log.add(file.name, "warning", message, "Loaders do not rely on it.", str(stated), str(tensor_bytes))
    return list(shards)


def _check_numbering(names: list[str], inventory: Inventory, audit_log: AuditLog) -> bool:
    parts = parts_of(names[0])
    if parts and names[0] < parts[0]:  # some writers count from zero
        parts.pop()
    absent = [(number, name) for number, name in enumerate(parts, 1) if name not in inventory]
    missing = [(number, name) for number, name in absent if name not in inventory.unjoined]
    for number, name in missing[:_MOST_NAMED]:
        audit_log.add(name, "failed", f"Part {number} of {len(parts):,} is missing.", _FETCH)
    if len(missing) > _MOST_NAMED:
        audit_log.add(names[0], "failed", f"{len(missing) - _MOST_NAMED:,} more of its parts are missing.", _FETCH)
    return not absent and not any(name in inventory.unreadable for name in parts)


def _check_split(weight_set: WeightSet, audit_log: AuditLog) -> None:
    """Each part of a split GGUF file records its number, and the count of parts and of tensors."""
    files, tensor_count = weight_set.files, len(weight_set.tensors)
    for number, file in enumerate(files):
        total, place = file.metadata.get("split.count") or 1, file.metadata.get("split.no", 0)
        if (total, place) != (len(files), number):
            weight_set.is_whole = False
            is_part = type(place) is int and type(total) is int
            found = f"part {place + 1} of {total}" if is_part else "a part with no number"
            next_step = "Keep all the parts together, named NAME-00001-of-0000N.gguf and so on."
            is_blob = file.name.rpartition("/")[2].startswith("sha256")  # a store's manifest lists the other parts
            message = f"It is {found}, and the other parts cannot be found by its name."
            audit_log.add(file.name, "not_checked" if is_blob else "failed", message, next_step)
    if weight_set.is_whole and (stated := files[0].metadata.get("split.tensors.count", tensor_count)) != tensor_count:
        weight_set.is_whole = False
        message = "Its parts do not hold as many tensors as it says."
        audit_log.add(files[0].name, "failed", message, _MIXED, str(stated), str(tensor_count))
    elif weight_set.is_whole and len(files) > 1:
        audit_log.add(
            files[0].name, "ok", f"Its {len(files):,} parts are all here, with {count(tensor_count, 'tensor')}."
        )


def _check_repeats(weight_set: WeightSet, audit_log: AuditLog) -> None:
    holders: dict[str, str] = {}
    for file in weight_set.files:
        repeated = [tensor.name for tensor in file.tensors if holders.setdefault(tensor.name, file.name) != file.name]
        if repeated:
            message = f"It repeats {count(len(repeated), 'tensor')} of {holders[repeated[0]]}, such as {repeated[0]}."
            audit_log.add(file.name, "failed", message, _MIXED)
