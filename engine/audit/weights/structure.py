"""This module reads a download's headers, configs and shards into the models that they make, without loading them."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from engine.audit.inventory import File, Inventory, folder_of, join
from engine.audit.weights import kinds, pieces, shards
from engine.audit.weights.adapters import Adapter
from engine.audit.weights.shards import WeightSet
from engine.core import jsonio
from engine.core.files import read_bytes, read_text
from engine.core.findings import AuditLog, Finding, Violation
from engine.core.progress import Progress
from engine.core.wording import count, excerpt, size
from engine.models import description
from engine.models.description import Description
from engine.models.tensors import INTERRUPTED, WeightFile

USUAL_WEIGHTS = "model.safetensors"
MAX_DOCUMENT_BYTES = 2**28

_UNFINISHED = re.compile(r"\.(incomplete|part|partial|crdownload|aria2)$|-partial(-\d+)?$")
_VOCABULARIES = ("tokenizer.json", "vocab.json")
_MOST_ITEMS, _FIRST_ITEMS = 200, 16


@dataclass(frozen=True, eq=False)
class Model:
    name: str  # its folder, or its file where the folder holds other weights too
    weights: WeightSet | None
    description: Description
    config_file: str  # the file that gives its sizes, if any

    @property
    def is_gguf(self) -> bool:
        return bool(self.weights and self.weights.is_gguf)

    @property
    def adapter(self) -> Adapter | None:
        return Adapter.of(self.description, self.weights.files if self.weights else [])

    @property
    def source(self) -> str | None:
        """Give the file or folder that a loader would be given, if this is a whole model."""
        if not (self.weights and self.weights.is_whole and self.config_file):
            return None
        if self.is_gguf:
            return self.config_file if self.description.tokens else None
        return self.name if self.weights.name == join(self.name, USUAL_WEIGHTS) else None


class Structure:
    """Making one reads every header, and records in `audit_log` what is damaged."""

    def __init__(self, inventory: Inventory, audit_log: AuditLog, progress: Progress) -> None:
        self._inventory, self._audit_log, self._progress = inventory, audit_log, progress
        self.weights: dict[str, WeightFile] = {}
        self.damaged: set[str] = set()
        self.hazards: dict[str, tuple[str, str]] = {}  # why each file would run code, and what to do
        self.load_problems = AuditLog()  # warnings of what is not damaged, but would stop a loader
        self.unjoined: list[Finding] = []  # one for each file whose pieces are all here
        in_pieces = set[str]()
        for cut in pieces.find(inventory):
            in_pieces.update(file.name for file in cut.files.values())
            self.unjoined += filter(None, [cut.check(inventory, audit_log)])
            if hazard := kinds.hazard_of(cut.first, None):
                self.hazards[cut.first.name] = hazard
        files = [file for file in inventory.payload() if file.name not in in_pieces]
        progress.stage("Reading headers", len(files))
        indexes = {}
        for file in files:
            progress.advance()
            if inventory.is_whole and _UNFINISHED.search(file.name):
                inventory.bookkeeping.add(file.name)
                audit_log.add(file.name, "warning", "It is left from a download that did not end.", INTERRUPTED)
                continue
            self.damaged.add(file.name)
            with audit_log.check(file.name):
                self._examine(file)
                if inventory.is_whole and kinds.INDEX.fullmatch(file.base_name):
                    indexes[file] = _read_json(file, self.load_problems)
                self.damaged.remove(file.name)
        self.sets = shards.gather(inventory, self.weights, indexes, in_pieces, audit_log, self.load_problems)

    def models(self) -> Iterator[Model]:
        """Give the models one at a time, since each holds its vocabulary."""
        sets_in = defaultdict(list)
        for weight_set in self.sets:
            sets_in[folder_of(weight_set.name)].append(weight_set)
        for folder, files in self._inventory.by_folder().items():
            self._progress.check()
            described = self._describe(files)
            main, others = _main_set(folder, sets_in[folder])
            if main and main.is_gguf:
                yield _gguf_model(folder, main)
            elif main or described:
                config = join(folder, "config.json")
                yield Model(folder, main, described or Description(), config if config in self._inventory.files else "")
            for other in others:
                yield _gguf_model(other.name, other) if other.is_gguf else Model(other.name, other, Description(), "")

    def _examine(self, file: File) -> None:
        kinds.refuse_lfs_pointer(file)
        read = kinds.reader_of(file)
        if read or kinds.is_weights(file) or kinds.is_json(file):
            kinds.require_download(file)
        if read:
            self.weights[file.name] = weights = read(file.path, file.name)
            self._report(weights)
            return
        if hazard := kinds.hazard_of(file, None):
            self.hazards[file.name] = hazard
        if kinds.is_weights(file):
            kinds.require_whole(file)

    def _report(self, file: WeightFile) -> None:
        self._audit_log.add(
            file.name, "ok", f"It is well-formed {file.format}, with {count(len(file.tensors), 'tensor')}."
        )
        if file.unknown_types:
            message = f"The size of its tensors of {excerpt(', '.join(sorted(file.unknown_types)), 100)} is not known."
            self._audit_log.add(file.name, "not_checked", message, "A newer or another program may have written it.")
        if file.spare_bytes and file.metadata.get("split.count") not in (None, 0, 1):
            message = f"It is one shard of a split model, with {size(file.spare_bytes)} after its last tensor."
            next_step = "Shards cannot be joined with `cat`. Keep them apart, or use `llama-gguf-split --merge`."
            self._audit_log.add(file.name, "warning", message, next_step)
        elif file.spare_bytes:
            message = f"It has {size(file.spare_bytes)} after its last tensor."
            self._audit_log.add(file.name, "warning", message, "A resumed download may have written a part twice.")
        if file.metadata:
            self._audit_log.documents[file.name] = _abridged(file.metadata)

    def _describe(self, files: list[File]) -> Description | None:
        parsed: dict[str, Any] = {}
        texts: dict[str, str] = {}
        for file in files:
            is_json, name = kinds.is_json(file) and not kinds.INDEX.fullmatch(file.base_name), file.base_name
            if file.name in self.damaged or file.name in self._inventory.bookkeeping:
                continue
            if not (is_json or (kinds.is_text(file) and file.size)):
                continue
            with self._audit_log.check(file.name):
                if not is_json:
                    texts[name] = read_text(file.path, MAX_DOCUMENT_BYTES)
                    continue
                parsed[name] = _read_json(file, self.load_problems)
                if name not in _VOCABULARIES:
                    self._audit_log.documents[file.name] = _abridged(parsed[name])
                    if hazard := kinds.hazard_of(file, parsed[name]):
                        self.hazards[file.name] = hazard
        return description.of_folder(parsed, texts) if parsed or texts else None


def _main_set(folder: str, sets: list[WeightSet]) -> tuple[WeightSet | None, list[WeightSet]]:
    """Split the weights that a folder's config describes from the others. Safetensors that share no name are joined."""
    plain = sorted(
        (other for other in sets if not other.is_gguf), key=lambda other: other.name != join(folder, USUAL_WEIGHTS)
    )
    if not plain:
        return (sets[0], []) if len(sets) == 1 else (None, sets)
    main = WeightSet(plain[0].name)
    others, names = [other for other in sets if other.is_gguf], set[str]()
    for other in plain:
        if names.isdisjoint(held := {tensor.name for tensor in other.tensors}):
            names |= held
            main.files += other.files
            main.is_whole &= other.is_whole
        else:
            others.append(other)
    return main, others


def _gguf_model(name: str, weights: WeightSet) -> Model:
    first = weights.files[0]
    return Model(name, weights, description.of_gguf(first.metadata), first.name)


def _read_json(file: File, load_problems: AuditLog) -> Any:
    text = read_text(file.path, MAX_DOCUMENT_BYTES)
    document = jsonio.parse_settings(text, "It")
    if not isinstance(document, list if file.base_name == "modules.json" else dict):
        raise Violation("It is JSON, but not of the kind that its name promises.")
    is_plain = text.encode().translate(None, b"\n") == read_bytes(file.path, MAX_DOCUMENT_BYTES).translate(
        None, b"\r\n"
    )
    if kinds.is_loaded(file) and not is_plain:
        message = f"{file.name} is not plain UTF-8, so transformers will not load it."
        load_problems.add(file.name, "warning", message, "Get it again, or save it as UTF-8 with no byte-order mark.")
    return document


def _abridged(value: Any) -> Any:
    """Make a document fit to keep with a result: strict JSON, with only the start of each long array."""
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in value.items()}
    if isinstance(value, list) and len(value) > _MOST_ITEMS:
        return f"{count(len(value), 'item')}: {json.dumps(value[:_FIRST_ITEMS], ensure_ascii=False)[:-1]}, …]"
    if isinstance(value, list):
        return [_abridged(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
