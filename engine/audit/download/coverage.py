"""What the digests leave out: files that nothing lists or that came after a seal, and what a key should sign."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from engine.audit.digests import model_signature
from engine.audit.digests.references import Reference
from engine.audit.inventory import File, Inventory, places_of
from engine.audit.weights import documents, kinds, runnable
from engine.core.findings import AuditLog


@dataclass
class Coverage:
    without_digest: set[str]
    left_out: dict[str, str] = field(default_factory=dict)  # a model's files, by the title of a list that lacks them


def require_signature(title: str, inventory: Inventory, references: Sequence[Reference], audit_log: AuditLog) -> None:
    """Whoever gives a key expects a signature, so removing it must not pass."""
    signatures = [reference for reference in references if reference.is_signature]
    if any(reference.audit_log.has_failures for reference in signatures):
        return
    if not (signed := {claim.name for reference in signatures for claim in reference.claims}):
        message = f"A key was given, but {title} has no model signature."
        audit_log.add(model_signature.USUAL_NAME, "failed", message, "If it is kept elsewhere, name it (--against).")
        return
    folders = {reference.folder for reference in signatures}
    for name in (*inventory.files, *inventory.obstacles):
        if name not in signed and name not in inventory.bookkeeping and folders.isdisjoint(places_of(name)):
            audit_log.add(name, "failed", "No signature covers it.", "Audit only what was signed.")
    for file in inventory.payload():
        is_excused = any(signature.excuses(file.name, is_empty=False) for signature in signatures)
        if file.name not in signed and is_excused and kinds.may_be_weights(file):
            message = "The signature was made to leave these weights out, so your key does not vouch for them."
            audit_log.add(file.name, "failed", message, "Remove them, or get a signature that covers them.")


def report_unlisted(inventory: Inventory, references: Sequence[Reference], audit_log: AuditLog) -> Coverage:
    listed = {reference: {claim.name for claim in reference.claims} for reference in references}
    without_digest = {file.name for file in inventory.payload()}.difference(*listed.values())
    coverage, covering = Coverage(without_digest), defaultdict(list)
    # Whoever adds weights can add a list of them too, which must not make up for the list that the user keeps.
    independent = set[str]().union(*(names for other, names in listed.items() if other.origin != "inside"))
    loaded = Counter(file.folder for file in inventory.payload() if documents.is_loaded(file))
    seals = {other for other in references if other.folder is not None and _is_seal(listed[other], loaded, inventory)}
    for reference in references:
        if reference.folder is not None and reference.claims:
            covering[reference.folder].append(reference)
    for name in (*inventory.files, *inventory.obstacles):
        file = inventory.files.get(name)
        silent = [
            other
            for place in places_of(name)
            for other in covering.get(place, ())
            if name not in listed[other] and not other.excuses(name, is_empty=bool(file and not file.size))
        ]
        if signature := next((other for other in silent if other.is_signature), None):
            message = f"It is present, but {signature.title} does not sign it."
            audit_log.add(name, "failed", message, "It was added after signing. Remove it, or get a fresh copy.")
        elif (pinned := next((other for other in silent if other.is_pinned), None)) and not (file and file.is_litter):
            message = f"It is present, but the pinned {pinned.title} does not list it."
            audit_log.add(
                name, "failed", message, "It was added after the list was made. Remove it, or get a fresh copy."
            )
        elif file and (lacking := silent if name in without_digest else _kept_elsewhere(file, silent, independent)):
            message = f"It is present, but {lacking[0].title} does not list it."
            next_step = "It may have been added afterwards. Remove it, or if you trust it, seal the folder again."
            audit_log.add(name, "warning", message, next_step)
            if kinds.may_be_weights(file) or (_changes_a_model(file) and not seals.isdisjoint(lacking)):
                coverage.left_out[name] = lacking[0].title
        elif name in without_digest:
            next_step = "Give the SHA-256 that the publisher states (--expect-sha256), or a checksum list (--against)."
            audit_log.add(name, "not_checked", "There is no digest, so a changed byte would go unseen.", next_step)
    return coverage


def _kept_elsewhere(file: File, silent: Sequence[Reference], independent: set[str]) -> list[Reference]:
    is_at_stake = file.name not in independent and (kinds.may_be_weights(file) or _changes_a_model(file))
    return [other for other in silent if other.origin == "outside" and is_at_stake]


def _changes_a_model(file: File) -> bool:
    return documents.is_loaded(file) or runnable.is_module(file)


def _is_seal(listed: set[str], loaded: Counter[str], inventory: Inventory) -> bool:
    """Whether a list was made of a whole model, where a publisher's often names only the weights and the config."""
    files = [inventory.files[name] for name in listed if name in inventory.files]
    folders = {file.folder for file in files if kinds.may_be_weights(file)}
    named = sum(file.folder in folders and documents.is_loaded(file) for file in files)
    return 2 * named > sum(loaded[folder] for folder in folders)
