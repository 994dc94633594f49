"""Holding files against their digests. Each is read once, for every digest and the scan together."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from engine.audit.digests.algorithms import TITLES, WEAK, Hasher, new_hasher
from engine.audit.digests.references import Claim, Reference
from engine.audit.inventory import File, Inventory
from engine.core.errors import AnchorscopeError, explain
from engine.core.files import changed_while_read
from engine.core.findings import UNDO_CONVERSION, AuditLog, Finding
from engine.core.hashing import Sink, stream, with_other_line_endings
from engine.core.parallel import Advance, in_parallel
from engine.core.progress import Progress
from engine.core.wording import size
from engine.models.tensors import cut_short

Method = tuple[str, int]  # an algorithm and a shard's length

_SHA256: Method = ("sha256", 0)


def verify(
    inventory: Inventory,
    references: Sequence[Reference],
    passed_over: Collection[str],
    scans: Mapping[Path, Sink],
    audit_log: AuditLog,
    progress: Progress,
    threads: int | None,
) -> set[Path]:
    """Record a finding for each claim. The result is the files that could not be read as they were listed."""
    methods: dict[Path, set[Method]] = defaultdict(set, {path: set() for path in scans})
    missing: dict[int | None, set[Method]] = defaultdict(set)  # by the size that is claimed, if any
    for reference in references:
        for claim in reference.claims:
            if (file := inventory.files.get(claim.name)) is None:
                missing[claim.size].add((claim.algorithm, claim.shard_bytes))
            elif claim.name not in passed_over and claim.size in (None, file.size):
                methods[file.path].add((claim.algorithm, claim.shard_bytes))
        for file in inventory.files.values() if reference.sought else ():
            methods[file.path].add(_SHA256)
    strays = [file for file in _strays(inventory, references) if None in missing or file.size in missing]
    for file in strays:  # a missing file may be one of these under another name
        methods[file.path].update(missing.get(None, ()), missing.get(file.size, ()))
    files = {file.path: file for file in inventory.files.values()}
    errors: dict[Path, AnchorscopeError] = {}

    def read(path: Path, advance: Advance) -> dict[Method, str]:
        hashers: dict[Method, Hasher] = {
            (algorithm, shard): new_hasher(algorithm, files[path].size, shard) for algorithm, shard in methods[path]
        }
        try:
            stream(path, [*hashers.values(), *([scans[path]] if path in scans else [])], advance)
        except (AnchorscopeError, OSError) as error:
            errors[path] = explain(error)
        return {method: hasher.hexdigest() for method, hasher in hashers.items()}

    stage = "Hashing and scanning" if scans and any(methods.values()) else "Scanning" if scans else "Hashing"
    digests = in_parallel(read, {path: files[path].size for path in methods}, stage, progress, threads)
    for file in inventory.files.values():
        if file.path not in errors and file.has_changed:  # since its header was read
            errors[file.path] = changed_while_read(file.name)
        if error := errors.get(file.path):
            audit_log.add(file.name, "failed", error.cause, error.next_step)
    for reference in references:
        if reference.sought:
            _place(reference, inventory, digests, audit_log)
    renamed = {digest: file.name for file in strays for digest in digests[file.path].values()}
    for file, claim, reference in _on_present_files(inventory, references, renamed, audit_log):
        if file.path not in errors and file.name not in passed_over:
            found = digests.get(file.path, {}).get((claim.algorithm, claim.shard_bytes))
            audit_log.findings.append(_judge(file, claim, reference, found))
    return set(errors)


def _strays(inventory: Inventory, references: Sequence[Reference]) -> list[File]:
    """The files that nothing lists."""
    known = {claim.name for reference in references if not reference.sought for claim in reference.claims}
    return [file for file in inventory.payload() if file.name not in known]


def _place(
    pin: Reference, inventory: Inventory, digests: Mapping[Path, dict[Method, str]], audit_log: AuditLog
) -> None:
    """Settle which file a pasted digest is of."""
    holders = [file.name for file in inventory.files.values() if digests[file.path][_SHA256] == pin.sought]
    pin.claims = [Claim(name, "sha256", pin.sought) for name in holders] or pin.claims
    if not pin.claims:
        next_step = "Check that the digest is of one of these files, and audit that file to see its own."
        audit_log.add(inventory.root.name, "failed", f"None of its files matches {pin.title}.", next_step, pin.sought)


def _on_present_files(
    inventory: Inventory, references: Sequence[Reference], renamed: Mapping[str, str], audit_log: AuditLog
) -> Iterator[tuple[File, Claim, Reference]]:
    for reference in references:
        for claim in dict.fromkeys(reference.claims):
            if file := inventory.files.get(claim.name):
                yield file, claim, reference
            elif claim.digest in renamed and claim.name not in inventory:
                message = f"{reference.title} lists it, but the file with its digest is called {renamed[claim.digest]}."
                next_step = "It is intact, but was renamed or moved. Give it its listed name."
                audit_log.add(claim.name, "failed", message, next_step, claim.name, renamed[claim.digest])
            elif (obstacle := inventory.obstacle_to(claim.name)) is None:
                message = f"It is missing, though {reference.title} lists it."
                audit_log.add(
                    claim.name, "failed", message, f"It was deleted or never arrived. {reference.remedy}", claim.digest
                )
            elif obstacle.status != "failed":
                message = f"{reference.title} lists it, but it was not read. {obstacle.message}"
                audit_log.add(claim.name, "failed", message, obstacle.next_step, claim.digest)


def _judge(file: File, claim: Claim, reference: Reference, found: str | None) -> Finding:
    what = TITLES[claim.algorithm] + ", taken in shards," * bool(claim.shard_bytes)
    if found == claim.digest and claim.size in (None, file.size):
        caveat = ", which is weaker evidence than a SHA-256" * (claim.algorithm in WEAK)
        return Finding(file.name, "ok", f"Its {what} matches {reference.title}{caveat}.", found, found, is_digest=True)
    if _matches_with_other_line_endings(file, claim):
        return Finding(
            file.name,
            "warning" if reference.converts_line_endings else "failed",
            f"It differs from {reference.title} only in its line endings.",
            claim.digest,
            found,
            UNDO_CONVERSION,
        )
    if claim.size is not None and claim.size != file.size:
        if claim.size > file.size:
            message = cut_short(claim.size, file.size).cause
            cause = "The download was probably interrupted, or the file was edited."
        else:
            message = f"It is {size(file.size - claim.size)} longer than {reference.title} says."
            cause = "It was edited, or a resumed download wrote a part twice."
        sizes = f"{claim.size:,} bytes", f"{file.size:,} bytes"
        return Finding(file.name, "failed", message, *sizes, f"{cause} {reference.remedy}")
    next_step = f"It was damaged or edited, or it is another version. {reference.remedy}"
    message = f"Its {what} does not match {reference.title}."
    return Finding(file.name, "failed", message, claim.digest, found, next_step, is_digest=True)


def _matches_with_other_line_endings(file: File, claim: Claim) -> bool:
    for data in with_other_line_endings(file.path):
        if claim.size in (None, len(data)):
            (hasher := new_hasher(claim.algorithm, len(data), claim.shard_bytes)).update(memoryview(data))
            if hasher.hexdigest() == claim.digest:
                return True
    return False
