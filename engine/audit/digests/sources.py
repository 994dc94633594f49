"""Gathering every source of digests that speaks of what is audited."""

import re
from dataclasses import replace
from pathlib import Path

from engine.audit.digests import checksum_list, git_lfs, hub_download, model_signature, ollama, pinning
from engine.audit.digests.references import Reference
from engine.audit.inventory import File, Inventory, join
from engine.audit.request import AuditRequest
from engine.audit.scope import place_of
from engine.audit.weights import kinds, runnable
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress

# The tools that keep their own records of what they fetched.
_TOOLS = (ollama.references, hub_download.references, git_lfs.references)


def gather(request: AuditRequest, inventory: Inventory, progress: Progress, *, is_download: bool) -> list[Reference]:
    """Files that the sources list are taken into the inventory.

    An artifact of another kind is held only against lists, signatures and the request's digest, and is no list itself.
    """
    digest, is_folder = request.expect_sha256, request.path.is_dir()
    manifests = _Manifests(request, inventory, progress)
    against = _outside_manifest(request.against) if request.against else None
    files = inventory.payload() if is_download or is_folder else []
    pinned = pinning.manifest_with(digest, files, against, progress) if digest and is_folder else None
    manifests.read_among(files, pinned)
    if against:
        manifests.read_outside(against)
    elif not (is_folder or manifests.found):
        manifests.read_beside()
    references = list(manifests.found.values())
    for read in _TOOLS if is_download else ():
        references += read(inventory, progress)
    if not digest:
        return references
    if not is_folder:
        pin = pinning.of_file(place_of(request.path)[1], digest)
    elif pinned:
        pinning.close(manifests.found[pinned], references)
        pin = (pinning.of_outside_manifest if pinned is against else pinning.of_file)(pinned.name, digest)
    else:
        pin = pinning.of_any_file(digest, inventory, references, manifests.found)
    return [pin, *references]


class _Manifests:
    """Checksum lists and signatures, wherever they lie."""

    def __init__(self, request: AuditRequest, inventory: Inventory, progress: Progress) -> None:
        self._inventory, self._progress = inventory, progress
        self._key = model_signature.read_key(request.key) if request.key else None
        self._lone_file = "" if request.path.is_dir() else request.path.name
        self.found: dict[File, Reference] = {}

    def read_among(self, files: list[File], pinned: File | None) -> None:
        for file in files:
            if file is pinned or _is_manifest(file):
                reference = self._read(file, file.folder)
                # What only looks like a list, and names no file that is here, is about something else.
                if (
                    self._take_in(reference)
                    or self._lone_file
                    or file is pinned
                    or _is_named_as_manifest(file.base_name)
                ):
                    self.found[file] = reference
                    reference.origin = "inside"
                    if self._lone_file and reference.folder is not None and _is_of_whole_folder(reference):
                        self._inventory.add_folder(reference.folder, self._progress)
        self._inventory.bookkeeping.update(file.name for file in self.found)

    def read_outside(self, file: File) -> None:
        if any(file.path == other.path for other in self.found):
            return
        reference = self._read(file, "", self._lone_file)
        self.found[file] = reference = self._narrowed(reference) if self._lone_file else reference
        reference.origin = "outside"
        self._take_in(reference)
        if self._lone_file and not (reference.claims or reference.audit_log.has_failures):
            raise AnchorscopeError(f"{file.name} does not list {self._lone_file}.", "Check the file's name.")

    def read_beside(self) -> None:
        """Only names are looked at, since the folder may hold thousands of unrelated files."""
        beside = Inventory(self._inventory.root)
        for path in sorted(beside.root.glob("*")):
            if _is_named_as_manifest(path.name) and path.name != self._lone_file:
                beside.add(path.name)
        for file in filter(_is_manifest, beside.files.values()):
            if (reference := self._narrowed(self._read(file, ""))).claims:
                self.found[file] = reference

    def _read(self, file: File, folder: str, of_file: str = "") -> Reference:
        self._progress.stage(f"Reading {file.name}")
        if model_signature.is_signature(file):
            return model_signature.read(file, folder, self._inventory, self._key, of_file)
        return checksum_list.read(file, folder, self._inventory)

    def _take_in(self, reference: Reference) -> int:
        """How many of the files that it lists exist."""
        return sum(self._inventory.add(claim.name) for claim in reference.claims)

    def _narrowed(self, reference: Reference) -> Reference:
        """What a manifest says of the chosen files, and of itself."""
        reference.audit_log.findings = [
            finding
            for finding in reference.audit_log.findings
            if finding.subject == reference.title and not finding.message.startswith("Line ")
        ]
        claims = [claim for claim in reference.claims if claim.name in self._inventory]
        return replace(reference, claims=claims, folder=None)


def _is_of_whole_folder(reference: Reference) -> bool:
    """A list of a model is, where any other list may lie among unrelated downloads."""
    config = join(reference.folder or "", "config.json")
    return reference.is_signature or any(claim.name == config for claim in reference.claims)


def _is_named_as_manifest(name: str) -> bool:
    return checksum_list.is_named_like(name) or name.lower().endswith((".sig", ".sigstore", ".sigstore.json"))


def _is_manifest(file: File) -> bool:
    looks_like_one = model_signature.is_signature(file) or checksum_list.is_list(file)
    return looks_like_one and not (kinds.is_weights(file) or runnable.hazard_of(file, None))


def _outside_manifest(path: Path) -> File:
    """The user says that it is one, so any digest near its start will do."""
    if not (file := File.at(path.resolve(), path.name)).size:
        raise AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    if not (_is_manifest(file) or (re.search("[0-9a-fA-F]{32}", file.opening) and not kinds.is_weights(file))):
        raise AnchorscopeError(f"{path.name} is not a checksum list or a model signature.", "Check the path.")
    return file
