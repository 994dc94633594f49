"""Which files an audit covers, and every source of digests that speaks of them."""

from dataclasses import replace
from pathlib import Path

from engine.audit.download import pinning
from engine.audit.download.inventory import File, Inventory
from engine.audit.download.references import Reference
from engine.audit.formats import checksum_list, git_lfs, hub_download, model_signature, ollama, runnable
from engine.audit.request import AuditRequest
from engine.audit.weights import shards
from engine.audit.weights.structure import is_weights
from engine.core.errors import AnchorscopeError
from engine.core.hashing import parse_hex
from engine.core.progress import Progress


def take_inventory(path: Path, progress: Progress, *, follows_links_out: bool = False) -> Inventory:
    """A folder, or a file with the others that it cannot do without."""
    root, name = _place_of(path)
    inventory = Inventory(root, follows_links_out=follows_links_out)
    if path.is_dir():
        inventory.add_folder(name, progress)
    else:
        for part in (name, *(shards.parts_of(name) if path.suffix.lower() == ".gguf" else ())):
            inventory.add(part, was_chosen=True)
    return inventory


def gather(request: AuditRequest, inventory: Inventory, progress: Progress) -> list[Reference]:
    """The sources of digests. Files that they list are taken into the inventory."""
    key = model_signature.read_key(request.key) if request.key else None
    lone_file = "" if request.path.is_dir() else request.path.name

    def read(file: File, folder: str, of_file: str = "") -> Reference:
        progress.stage(f"Reading {file.name}")
        if model_signature.is_signature(file):
            return model_signature.read(file, folder, inventory, key, of_file)
        return checksum_list.read(file, folder, inventory)

    digest = request.expect_sha256 and parse_hex(request.expect_sha256, "The expected SHA-256")
    against = _outside_manifest(request.against) if request.against else None
    files = [file for file in inventory.files.values() if file.name not in inventory.bookkeeping]
    pinned = None
    if digest and not lone_file:
        pinned = pinning.manifest_with(digest, [*files, *filter(None, [against])], progress)

    manifests: dict[File, Reference] = {}
    for file in files:
        if file is pinned or _is_manifest(file):
            reference = read(file, file.folder)
            present = [claim.name for claim in reference.claims if inventory.add(claim.name)]
            # Otherwise it is some other list.
            if present or lone_file or file is pinned or _is_named_as_manifest(file.base_name):
                manifests[file] = reference
                if lone_file and reference.is_closed and reference.folder is not None:
                    inventory.add_folder(reference.folder, progress)
    inventory.bookkeeping.update(file.name for file in manifests)
    references = list(manifests.values())
    if against and against.path not in {file.path for file in manifests}:
        reference = read(against, "", lone_file)
        manifests[against] = _narrowed(reference, inventory) if lone_file else reference
        references.append(manifests[against])
        for claim in references[-1].claims:
            inventory.add(claim.name)
        if lone_file and not (references[-1].claims or reference.ledger.has_failures):
            raise AnchorscopeError(f"{against.name} does not list {lone_file}.", "Check the file's name.")
    elif lone_file and not (manifests or against):
        nearby = (_narrowed(read(file, ""), inventory) for file in _manifests_beside(inventory))
        references += [reference for reference in nearby if reference.claims]
    references += [*ollama.references(inventory), *hub_download.references(inventory), *git_lfs.references(inventory)]
    if not digest:
        return references
    if lone_file:
        pin = pinning.of_file(_place_of(request.path)[1], digest)
    elif pinned:
        pinning.close(manifests[pinned], references)
        pin = (pinning.of_outside_manifest if pinned is against else pinning.of_file)(pinned.name, digest)
    else:
        pin = pinning.of_any_file(digest, inventory, references, list(manifests))
    return [pin, *references]


def _place_of(path: Path) -> tuple[Path, str]:
    """The folder that names start from, and the name that `path` has there."""
    if store := ollama.store_of(path.resolve()):
        return store, path.resolve().relative_to(store).as_posix()
    return (path, "") if path.is_dir() else (path.parent, path.name)


def _is_named_as_manifest(name: str) -> bool:
    return checksum_list.is_named_like(name) or name.lower().endswith((".sig", ".sigstore", ".sigstore.json"))


def _is_manifest(file: File) -> bool:
    looks_like_one = model_signature.is_signature(file) or checksum_list.is_list(file)
    return looks_like_one and not (is_weights(file) or runnable.hazard_of(file, None))


def _outside_manifest(path: Path) -> File:
    if not _is_manifest(file := File.at(path.resolve(), path.name)):
        raise AnchorscopeError(f"{path.name} is not a checksum list or a model signature.", "Check the path.")
    return file


def _manifests_beside(inventory: Inventory) -> list[File]:
    """Only names are looked at, since the folder may hold thousands of unrelated files."""
    beside = Inventory(inventory.root)
    for path in sorted(inventory.root.glob("*")):
        if _is_named_as_manifest(path.name):
            beside.add(path.name)
    return [file for file in beside.files.values() if _is_manifest(file)]


def _narrowed(reference: Reference, inventory: Inventory) -> Reference:
    """What a manifest says of the chosen files, and of itself."""
    reference.ledger.findings = [
        finding
        for finding in reference.ledger.findings
        if finding.subject == reference.title and not finding.message.startswith("Line ")
    ]
    return replace(reference, claims=[claim for claim in reference.claims if claim.name in inventory], folder=None)
