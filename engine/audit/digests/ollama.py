"""An Ollama store names its blobs by their SHA-256, and has a manifest for each model that lists its blobs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from engine.audit.digests.base import Claim, DigestSource
from engine.audit.inventory import File, Inventory, ollama_model_name, ollama_store_of
from engine.core import jsonio
from engine.core.files import read_text
from engine.core.progress import Progress

_BLOB = re.compile(r"sha256[-:]([0-9a-f]{64})")
_MAX_MANIFEST_BYTES = 2**24


class _Layer(msgspec.Struct):
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    size: int


class _Manifest(msgspec.Struct):
    config: _Layer
    layers: list[_Layer] | None = None  # a model that runs elsewhere has none


def find_sources(inventory: Inventory, progress: Progress) -> Iterator[DigestSource]:
    """Read each manifest, and take its blobs into the inventory."""
    listed = set()
    for folder, files in inventory.by_folder().items():
        progress.check()
        if store := ollama_store_of(inventory.root / folder):
            for file in files:
                inventory.bookkeeping.add(file.name)
                if not file.base_name.startswith("."):
                    source = _read_manifest(file, store, inventory)
                    listed |= {claim.name for claim in source.claims}
                    yield source
    by_name = DigestSource("its name", "Delete it, then pull its model again.")
    for file in inventory.files.values():
        if file.name not in listed and (match := _BLOB.fullmatch(file.base_name)):
            by_name.claims.append(Claim(file.name, "sha256", match[1]))
    yield by_name


def _read_manifest(file: File, store: Path, inventory: Inventory) -> DigestSource:
    model = ollama_model_name(inventory.root / file.name)
    source = DigestSource(f"the manifest of {model}", f"Delete the blob if it is there, then pull {model} again.")
    with source.audit_log.check(file.name):
        parsed = jsonio.parse(read_text(file.path, _MAX_MANIFEST_BYTES), file.name)
        source.audit_log.documents[file.name] = parsed
        manifest = jsonio.convert(parsed, _Manifest, file.name)
        for layer in (manifest.config, *(manifest.layers or ())):
            name = (store / "blobs" / layer.digest.replace(":", "-")).relative_to(inventory.root).as_posix()
            inventory.add(name)
            source.claims.append(Claim(name, "sha256", layer.digest.removeprefix("sha256:"), layer.size))
    return source
