"""This module gathers every source of digests for what is audited, including a digest that the user pasted."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from engine.audit.digests import checksum_list, git_lfs, hub_download, hub_listing, layouts, model_signature, ollama
from engine.audit.digests.base import Claim, DigestSource
from engine.audit.inventory import File, Inventory, join, place_of
from engine.audit.request import AuditRequest
from engine.audit.weights import kinds
from engine.core.errors import AnchorscopeError
from engine.core.files import sniff_text
from engine.core.findings import AuditLog
from engine.core.hashing import hash_files
from engine.core.progress import Progress

# The tools that keep their own records of what they fetched.
_TOOLS = (ollama.find_sources, hub_download.find_sources, git_lfs.find_sources)
_PASTED = "the digest that you gave"
_REMEDY = "Check that the digest is of this file, then get the file again."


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
    if is_download:
        sources += manifests.read_cards(against)
        sources += [source for read in _TOOLS for source in read(inventory, progress)]
    if request.online:
        for source in sources:
            source.may_lack_files.clear()  # the listing knows better, or else says so itself
        sources.append(hub_listing.fetch(request, inventory, progress))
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
                is_named_so = _is_named_as_manifest(file.base_name) and not (
                    source.claims and not source.is_signature and checksum_list.may_be_about_others(file)
                )
                if self._take_in(source) or self._lone_file or file is pinned or is_named_so:
                    self.found[file] = source
                    source.origin = "inside"
                    if self._lone_file and source.folder is not None and _is_of_whole_folder(source):
                        self._inventory.add_folder(source.folder, self._progress)
                    elif self._lone_file and source.unnamed:
                        self._take_in_beside(self._inventory, kinds.is_named_as_weights)
        self._inventory.bookkeeping.update(file.name for file in self.found)

    def read_outside(self, file: File) -> None:
        if any(file.path == other.path for other in self.found):
            return
        is_card = file.suffix == ".md" and not checksum_list.is_named_like(file.base_name)
        source = self._read(file, "", self._lone_file, is_card=is_card)
        self.found[file] = source = self._narrowed(source) if self._lone_file else source
        source.origin = "outside"
        self._take_in(source)
        if self._lone_file and not (source.claims or source.unnamed or source.audit_log.has_failures):
            raise AnchorscopeError(f"{file.name} does not list {self._lone_file}.", "Check the file's name.")

    def read_beside(self) -> None:
        beside = self._take_in_beside(Inventory(self._inventory.root), _is_named_as_manifest)
        for file in filter(_is_manifest, beside.files.values()):
            if (source := self._narrowed(self._read(file, ""))).claims or source.unnamed:
                self.found[file] = source

    def read_cards(self, against: File | None) -> Iterator[DigestSource]:
        """Search the model cards and other notes that lie beside weights."""
        if self._lone_file:
            around = self._take_in_beside(Inventory(self._inventory.root), checksum_list.is_named_like_card)
        else:
            around = self._inventory
        folders = {"", *(file.folder for file in self._inventory.payload() if kinds.is_weights(file))}
        for file in around.payload():
            is_given = against is not None and against.path == file.path
            if file.folder in folders and checksum_list.may_be_card(file) and not is_given:
                card = checksum_list.read(file, file.folder, self._inventory, is_card=True)
                yield replace(card, audit_log=AuditLog(), is_advisory=True, origin="inside")

    def _take_in_beside(self, inventory: Inventory, is_wanted: Callable[[str], bool]) -> Inventory:
        """Only names are looked at, since the folder may hold thousands of unrelated files."""
        for path in sorted(inventory.root.glob("*")):
            if is_wanted(path.name) and path.name != self._lone_file:
                inventory.add(path.name)
        return inventory

    def _read(self, file: File, folder: str, lone_file: str = "", *, is_card: bool = False) -> DigestSource:
        self._progress.stage(f"Reading {file.name}")
        if model_signature.is_signature(file):
            return model_signature.read(file, folder, self._inventory, self._key, lone_file)
        return checksum_list.read(file, folder, self._inventory, is_card=is_card)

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
    """Check the file that the user gave as a list or a signature. Any digest in its first pages will do."""
    if not (file := File.at(path.resolve(), path.name)).size:
        raise AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    if kinds.is_web_page(file) and not _is_manifest(file):  # a list's own name makes that a finding
        raise AnchorscopeError(f"{path.name} is a web page, and not a checksum list.", kinds.FETCH_THE_FILE)
    has_digest = layouts.holds_digest(layouts.in_hexadecimal(sniff_text(path)))
    if not (_is_manifest(file) or (has_digest and not kinds.is_weights(file))):
        raise AnchorscopeError(
            f"{path.name} is not a checksum list or a model signature.",
            "Give a text that holds the files' whole digests.",
        )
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
    pinned.exempt += [pinned.title + suffix for suffix in checksum_list.DETACHED_SIGNATURES]
    pinned.exempt += [other.title for other in sources if other.is_signature and other.title.endswith(".sig")]


def pinned_file(sources: Sequence[DigestSource]) -> str:
    """Name the file that a pasted digest proved to be of."""
    names = [source.title for source in sources if source.is_pinned]
    names += [claim.name for source in sources if source.title == _PASTED for claim in source.claims]
    return names[0] if names else ""
