"""Once the files are hashed, this module settles which file each digest is of, where its source left that open."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from engine.audit.digests.base import Claim, DigestSource
from engine.audit.inventory import Inventory
from engine.audit.weights import kinds
from engine.core.findings import AuditLog, Finding
from engine.core.wording import count, excerpt

Holders = Mapping[str, Sequence[str]]  # the names of the files that have each digest


def settle(sources: Sequence[DigestSource], inventory: Inventory, holders: Holders, audit_log: AuditLog) -> None:
    """Leave each source with only the claims that are to be checked."""
    for source in sources:
        if source.unassigned_digest:
            _settle_pin(source, inventory, holders, audit_log)
        elif not source.is_signature:
            _correct_guesses(source, holders, audit_log)
            _place_unnamed(source, inventory, holders, audit_log)
            _choose_among_versions(source, holders, audit_log)
    vouched_for = {claim.name for source in sources if not source.is_advisory for claim in source.claims}
    for source in sources:
        if source.is_advisory:
            others = [claim for claim in source.claims if not _matches(claim, holders)]
            source.claims = [claim for claim in source.claims if _matches(claim, holders)]
            source.doubted = [_doubt(claim, source) for claim in others if claim.name not in vouched_for]
            audit_log.findings += source.doubted


def _matches(claim: Claim, holders: Holders) -> bool:
    return claim.name in holders.get(claim.digest, ())


def _settle_pin(pin: DigestSource, inventory: Inventory, holders: Holders, audit_log: AuditLog) -> None:
    digest = pin.unassigned_digest
    pin.claims = [Claim(name, "sha256", digest) for name in holders.get(digest, ())] or pin.claims
    if not pin.claims:
        next_step = "Check that the digest is of one of these files, and audit that file to see its own."
        audit_log.add(inventory.root.name, "failed", f"None of its files matches {pin.title}.", next_step, digest)


def _correct_guesses(source: DigestSource, holders: Holders, audit_log: AuditLog) -> None:
    for place, claim in enumerate(source.claims):
        if claim.is_guess and claim.digest in holders and not _matches(claim, holders):
            source.claims[place] = claim.of(name := holders[claim.digest][0])
            message = f"{source.title} gives its digest, but next to the name {claim.name}."
            audit_log.add(name, "warning", message, "Check that the file has its right name.")


def _place_unnamed(source: DigestSource, inventory: Inventory, holders: Holders, audit_log: AuditLog) -> None:
    source.claims += [claim.of(name) for claim in source.unnamed for name in holders.get(claim.digest, ())]
    left = [claim for claim in source.unnamed if claim.digest not in holders]
    if not left or source.is_advisory or source.origin == "tool":  # which a list beside a single file counts as
        return
    claimed = {claim.name for claim in source.claims}
    bare = [file for file in inventory.payload() if file.name not in claimed]
    bare = [file for file in bare if kinds.may_be_weights(file) or not inventory.is_whole]
    if len(left) == len(bare) == 1 and not left[0].name:
        source.claims.append(left[0].of(bare[0].name))
    else:
        message = f"No file here matches {len(left):,} of its digests, which may be of files that you did not take."
        expected = excerpt(", ".join(claim.name or claim.digest for claim in left), 600)
        audit_log.add(source.title, "warning" if bare else "not_checked", message, expected=expected)


def _choose_among_versions(source: DigestSource, holders: Holders, audit_log: AuditLog) -> None:
    """A list may give one name several digests, as for each size or release of a model. A file needs one of them."""
    by_name = defaultdict(list)
    for claim in source.claims:
        by_name[claim.name].append(claim)
    source.claims = []
    for name, claims in by_name.items():
        matching = [claim for claim in claims if _matches(claim, holders)]
        source.claims.append((matching or claims)[0])
        if matching and (others := len(claims) - len(matching)):
            message = f"It matches {source.title}, which also gives {count(others, 'other digest')} for this name."
            audit_log.add(name, "warning", message, "Check that this is the version that you want.")


def _doubt(claim: Claim, source: DigestSource) -> Finding:
    message = f"{claim.name} does not match the digest that {source.title} gives for it."
    next_step = f"It is damaged, or {source.title} is about another version. Check the digest at the file's source."
    return Finding(claim.name, "warning", message, claim.digest, next_step=next_step)
