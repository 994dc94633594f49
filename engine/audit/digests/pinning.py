"""Which file a pasted digest is of, and what follows when that file is a list or a signature."""

from collections.abc import Container, Iterable, Sequence

from engine.audit.digests import checksum_list, model_signature
from engine.audit.digests.references import Claim, Reference
from engine.audit.inventory import File, Inventory
from engine.audit.weights.kinds import is_weights
from engine.core.hashing import hash_files
from engine.core.progress import Progress

_PASTED = "the digest that you gave"
_REMEDY = "Check that the digest is of this file, then get the file again."
_DETACHED_SIGNATURES = (".asc", ".gpg", ".sig", ".minisig")


def manifest_with(digest: str, files: Iterable[File], outside: File | None, progress: Progress) -> File | None:
    """Under any name, or a pinned list could be renamed out of the way of a forged one."""
    inside = (file for file in files if checksum_list.is_list(file) or model_signature.is_signature(file))
    manifests = [file for file in (*inside, outside) if file and file.size <= checksum_list.MAX_BYTES]
    found = hash_files({str(file.path): file.path for file in manifests}, "Hashing the lists", progress)
    return next((file for file in manifests if found[str(file.path)] == digest), None)


def of_file(name: str, digest: str) -> Reference:
    return Reference(_PASTED, _REMEDY, [Claim(name, "sha256", digest)])


def of_outside_manifest(name: str, digest: str) -> Reference:
    reference = Reference(_PASTED)
    reference.audit_log.digest(name, "The pinned SHA-256", digest, digest)
    return reference


def of_any_file(
    digest: str, inventory: Inventory, references: Sequence[Reference], manifests: Container[File]
) -> Reference:
    """If no file proves to have it, it is held against the one that it was most likely meant for."""
    listed = [claim.name for reference in references for claim in reference.claims if claim.digest == digest]
    if listed := [name for name in listed if name in inventory.files]:
        return of_file(listed[0], digest)
    top = inventory.by_folder()[""]
    likely = [file for file in top if file in manifests] or [file for file in top if is_weights(file)]
    claims = [Claim(file.name, "sha256", digest) for file in likely if len(likely) == 1]
    return Reference(_PASTED, f"No other file here has that digest either. {_REMEDY}", claims, sought=digest)


def close(pinned: Reference, references: Sequence[Reference]) -> None:
    """Make a file that a pinned list leaves out a failure, unless the list is one file's, such as NAME.sha256."""
    if len(pinned.claims) == 1 and pinned.title.startswith(f"{pinned.claims[0].name}."):
        return
    pinned.is_pinned, pinned.folder = True, ""
    # What signs a list is made after it, and cannot be in it.
    pinned.exempt += [pinned.title + suffix for suffix in _DETACHED_SIGNATURES]
    pinned.exempt += [other.title for other in references if other.is_signature and other.title.endswith(".sig")]


def pinned_file(references: Sequence[Reference]) -> str:
    """The file that a pasted digest proved to be of."""
    names = [reference.title for reference in references if reference.is_pinned]
    names += [claim.name for reference in references if reference.title == _PASTED for claim in reference.claims]
    return names[0] if names else ""
