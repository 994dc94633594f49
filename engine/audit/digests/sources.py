"""This module gathers every source of digests for what is audited, including a digest that the user pasted."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from engine.audit.digests import checksum_list, git_lfs, hub_download, model_signature, ollama
from engine.audit.digests.base import Claim, DigestSource
from engine.audit.inventory import File, Inventory, join, place_of
from engine.audit.request import AuditRequest
from engine.audit.weights import kinds
from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_files
from engine.core.progress import Progress

# The tools that keep their own records of what they fetched.
_TOOLS = (ollama.find_sources, hub_download.find_sources, git_lfs.find_sources)
_PASTED = "the digest that you gave"
_REMEDY = "Check that the digest is of this file, then get the file again."
_DETACHED_SIGNATURES = (".asc", ".gpg", ".sig", ".minisig")


def gather_sources(
    request: AuditRequest, inventory: Inventory, progress: Progress, *, is_download: bool
) -> list[DigestSource]:
    """Find the sources, and take the files that they list into the inventory.

    An artifact that is not a download is checked only against lists, signatures and the request's digest.
    """
    digest, is_folder = request.expect_sha256, request.path.is_dir()
    manifests = _Manifests(request, inventory, progress)
    against = _outside_manifest(request.against) if request.against else None
    files = inventory.payload() if is_download or is_folder else []
    pinned = _manifest_with(digest, files, against, progress) if digest and is_folder else None
    manifests.read_among(files, pinned)
    if against:
        manifests.read_outside(against)
    elif not (is_folder or manifests.found):
        manifests.read_beside()
    sources = list(manifests.found.values())
    for read in _TOOLS if is_download else ():
        sources += read(inventory, progress)
    if not digest:
        return sources
    if not is_folder:
        pin = _pin_file(place_of(request.path)[1], digest)
    elif pinned:
        _require_complete(manifests.found[pinned], sources)
        if pinned is against:  # which is not in the inventory, and has just been hashed
            pin = DigestSource(_PASTED)
            pin.audit_log.digest(pinned.name, "The pinned SHA-256", digest, digest)
        else:
            pin = _pin_file(pinned.name, digest)
    else:
        pin = _pin_any_file(digest, inventory, sources, manifests.found)
    return [pin, *sources]


class _Manifests:
    """It reads the checksum lists and signatures that lie among, beside or outside the audited files."""

    def __init__(self, request: AuditRequest, inventory: Inventory, progress: Progress) -> None:
        self._inventory, self._progress = inventory, progress
        self._key = model_signature.read_key(request.key) if request.key else None
        self._lone_file = "" if request.path.is_dir() else request.path.name
        self.found: dict[File, DigestSource] = {}

    def read_among(self, files: list[File], pinned: File | None) -> None:
        for file in files:
            if file is pinned or _is_manifest(file):
                source = self._read(file, file.folder)
                # What only looks like a list, and names no file that is here, is about something else.
                if self._take_in(source) or self._lone_file or file is pinned or _is_named_as_manifest(file.base_name):
                    self.found[file] = source
                    source.origin = "inside"
                    if self._lone_file and source.folder is not None and _is_of_whole_folder(source):
                        self._inventory.add_folder(source.folder, self._progress)
        self._inventory.bookkeeping.update(file.name for file in self.found)

    def read_outside(self, file: File) -> None:
        if any(file.path == other.path for other in self.found):
            return
        source = self._read(file, "", self._lone_file)
        self.found[file] = source = self._narrowed(source) if self._lone_file else source
        source.origin = "outside"
        self._take_in(source)
        if self._lone_file and not (source.claims or source.audit_log.has_failures):
            raise AnchorscopeError(f"{file.name} does not list {self._lone_file}.", "Check the file's name.")

    def read_beside(self) -> None:
        """Only names are looked at, since the folder may hold thousands of unrelated files."""
        beside = Inventory(self._inventory.root)
        for path in sorted(beside.root.glob("*")):
            if _is_named_as_manifest(path.name) and path.name != self._lone_file:
                beside.add(path.name)
        for file in filter(_is_manifest, beside.files.values()):
            if (source := self._narrowed(self._read(file, ""))).claims:
                self.found[file] = source

    def _read(self, file: File, folder: str, lone_file: str = "") -> DigestSource:
        self._progress.stage(f"Reading {file.name}")
        if model_signature.is_signature(file):
            return model_signature.read(file, folder, self._inventory, self._key, lone_file)
        return checksum_list.read(file, folder, self._inventory)

    def _take_in(self, source: DigestSource) -> int:
        """Add the files that a source lists to the inventory, and count those that exist."""
        return sum(self._inventory.add(claim.name) for claim in source.claims)

    def _narrowed(self, source: DigestSource) -> DigestSource:
        """Keep only what a manifest says of the chosen files, and of itself."""
        source.audit_log.findings = [
            finding
            for finding in source.audit_log.findings
            if finding.subject == source.title and not finding.message.startswith("Line ")
        ]
        claims = [claim for claim in source.claims if claim.name in self._inventory]
        return replace(source, claims=claims, folder=None)


def _is_of_whole_folder(source: DigestSource) -> bool:
    """Say whether it lists a model's folder. Any other list may lie among unrelated downloads."""
    config = join(source.folder or "", "config.json")
    return source.is_signature or any(claim.name == config for claim in source.claims)


def _is_named_as_manifest(name: str) -> bool:
    return checksum_list.is_named_like(name) or name.lower().endswith((".sig", ".sigstore", ".sigstore.json"))


def _is_manifest(file: File) -> bool:
    looks_like_one = model_signature.is_signature(file) or checksum_list.is_list(file)
    return looks_like_one and not (kinds.is_weights(file) or kinds.hazard_of(file, None))


def _outside_manifest(path: Path) -> File:
    """Check the file that the user gave as a list or a signature. Any digest near its start will do."""
    if not (file := File.at(path.resolve(), path.name)).size:
        raise AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    if not (_is_manifest(file) or (re.search("[0-9a-fA-F]{32}", file.head_text) and not kinds.is_weights(file))):
        raise AnchorscopeError(f"{path.name} is not a checksum list or a model signature.", "Check the path.")
    return file


def _manifest_with(digest: str, files: Iterable[File], outside: File | None, progress: Progress) -> File | None:
    """Find the list or signature with a digest. Names are ignored, or a forged list could take a pinned one's."""
    inside = (file for file in files if checksum_list.is_list(file) or model_signature.is_signature(file))
    manifests = [file for file in (*inside, outside) if file and file.size <= checksum_list.MAX_BYTES]
    found = hash_files({str(file.path): file.path for file in manifests}, "Hashing the lists", progress)
    return next((file for file in manifests if found[str(file.path)] == digest), None)


def _pin_file(name: str, digest: str) -> DigestSource:
    return DigestSource(_PASTED, _REMEDY, [Claim(name, "sha256", digest)])


def _pin_any_file(
    digest: str, inventory: Inventory, sources: Sequence[DigestSource], manifests: Container[File]
) -> DigestSource:
    """Pin whichever file has the digest. If none does, the file that it was most likely meant for fails."""
    listed = [claim.name for source in sources for claim in source.claims if claim.digest == digest]
    if listed := [name for name in listed if name in inventory.files]:
        return _pin_file(listed[0], digest)
    top = inventory.by_folder()[""]
    likely = [file for file in top if file in manifests] or [file for file in top if kinds.is_weights(file)]
    claims = [Claim(file.name, "sha256", digest) for file in likely if len(likely) == 1]
    return DigestSource(
        _PASTED, f"No other file here has that digest either. {_REMEDY}", claims, unassigned_digest=digest
    )


def _require_complete(pinned: DigestSource, sources: Sequence[DigestSource]) -> None:
    """Make a file that a pinned list leaves out a failure, unless the list is one file's, such as NAME.sha256."""
    if len(pinned.claims) == 1 and pinned.title.startswith(f"{pinned.claims[0].name}."):
        return
    pinned.is_pinned, pinned.folder = True, ""
    # What signs a list is made after it, and cannot be in it.
    pinned.exempt += [pinned.title + suffix for suffix in _DETACHED_SIGNATURES]
    pinned.exempt += [other.title for other in sources if other.is_signature and other.title.endswith(".sig")]


def pinned_file(sources: Sequence[DigestSource]) -> str:
    """Name the file that a pasted digest proved to be of."""
    names = [source.title for source in sources if source.is_pinned]
    names += [claim.name for source in sources if source.title == _PASTED for claim in source.claims]
    return names[0] if names else ""
