"""What the digests leave out: files that nothing lists, and files that a key should have signed."""

from collections import defaultdict
from collections.abc import Sequence

from engine.audit.digests import model_signature
from engine.audit.digests.references import Reference
from engine.audit.inventory import Inventory, places_of
from engine.core.findings import Ledger


def require_signature(title: str, inventory: Inventory, references: Sequence[Reference], ledger: Ledger) -> None:
    """Whoever gives a key expects a signature, so removing it must not pass."""
    signatures = [reference for reference in references if reference.is_signature]
    if any(reference.ledger.has_failures for reference in signatures):
        return
    if not (signed := {claim.name for reference in signatures for claim in reference.claims}):
        message = f"A key was given, but {title} has no model signature."
        ledger.add(model_signature.USUAL_NAME, "failed", message, "If it is kept elsewhere, name it (--against).")
        return
    folders = {reference.folder for reference in signatures}
    for name in (*inventory.files, *inventory.obstacles):
        if name not in signed and name not in inventory.bookkeeping and folders.isdisjoint(places_of(name)):
            ledger.add(name, "failed", "No signature covers it.", "Audit only what was signed.")


def report_unlisted(inventory: Inventory, references: Sequence[Reference], ledger: Ledger) -> set[str]:
    """The result is the files of which no digest speaks."""
    listed = {reference: {claim.name for claim in reference.claims} for reference in references}
    without_digest = {file.name for file in inventory.payload()}.difference(*listed.values())
    covering = defaultdict(list)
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
            ledger.add(name, "failed", message, "It was added after signing. Remove it, or get a fresh copy.")
        elif (pinned := next((other for other in silent if other.is_pinned), None)) and not (file and file.is_litter):
            message = f"It is present, but the pinned {pinned.title} does not list it."
            ledger.add(name, "failed", message, "It was added after the list was made. Remove it, or get a fresh copy.")
        elif name in without_digest and silent:
            message = f"It is present, but {silent[0].title} does not list it."
            ledger.add(name, "warning", message, "It may have been added afterwards. Nothing vouches for it.")
        elif name in without_digest:
            next_step = "Give the SHA-256 that the publisher states (--expect-sha256), or a checksum list (--against)."
            ledger.add(name, "not_checked", "There is no digest, so a changed byte would go unseen.", next_step)
    return without_digest
