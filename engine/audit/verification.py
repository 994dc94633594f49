"""This module hashes an audit's files, and holds them against what each source of digests claims."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engine.audit.digests import attribution
from engine.audit.digests.base import SAME_LENGTH, TITLES, WEAK, Claim, DigestSource, Hasher, new_hasher
from engine.audit.inventory import File, Inventory
from engine.core.errors import AnchorscopeError, explain
from engine.core.files import changed_while_read
from engine.core.findings import UNDO_CONVERSION, AuditLog, Finding
from engine.core.hashing import Sink, stream, with_other_line_endings
from engine.core.parallel import Advance, in_parallel
from engine.core.progress import Progress
from engine.core.wording import size
from engine.models.tensors import cut_short, joined_name

Method = tuple[str, int]  # an algorithm and a shard's length


class _Digests:
    """It holds the digests that have been taken of an inventory's files, and the errors met in reading them."""

    def __init__(self, inventory: Inventory, progress: Progress, threads: int | None) -> None:
        self._inventory, self._progress, self._threads = inventory, progress, threads
        self._sizes = {file.path: file.size for file in inventory.files.values()}
        self.taken: dict[Path, dict[Method, str]] = defaultdict(dict)
        self.errors: dict[Path, AnchorscopeError] = {}

    def take(self, methods: Mapping[Path, set[Method]], scans: Mapping[Path, Sink], stage: str) -> None:
        def read(path: Path, advance: Advance) -> dict[Method, str]:
            hashers: dict[Method, Hasher] = {
                (algorithm, shard): new_hasher(algorithm, self._sizes[path], shard)
                for algorithm, shard in methods[path]
            }
            try:
                stream(path, [*hashers.values(), *([scans[path]] if path in scans else [])], advance)
            except (AnchorscopeError, OSError) as error:
                self.errors[path] = explain(error)
            return {method: hasher.hexdigest() for method, hasher in hashers.items()}

        sizes = {path: self._sizes[path] for path in methods}
        for path, digests in in_parallel(read, sizes, stage, self._progress, self._threads).items():
            self.taken[path] |= digests

    def holders(self) -> dict[str, list[str]]:
        """Name the files that have each digest."""
        names = defaultdict(list)
        for file in self._inventory.files.values():
            for digest in self.taken[file.path].values():
                names[digest].append(file.name)
        return dict(names)


def verify(
    inventory: Inventory,
    sources: Sequence[DigestSource],
    passed_over: Collection[str],
    scans: Mapping[Path, Sink],
    audit_log: AuditLog,
    progress: Progress,
    threads: int | None,
) -> set[Path]:
    """Record a finding for each claim, and give the files that could not be read as they were listed.

    Each file is read once, for every digest and the scan together, unless a list's algorithm was guessed wrongly.
    """
    methods, unlisted = _plan(inventory, sources, passed_over)
    stage = "Hashing"
    if scans:
        stage = "Hashing and scanning" if methods else "Scanning"
    digests = _Digests(inventory, progress, threads)
    digests.take({path: set[Method]() for path in scans} | methods, scans, stage)
    _try_other_algorithms(inventory, sources, digests)
    errors = digests.errors
    for file in inventory.files.values():
        if file.path not in errors and file.has_changed:  # since its header was read
            errors[file.path] = changed_while_read(file.name)
        if error := errors.get(file.path):
            audit_log.add(file.name, "failed", error.cause, error.next_step)
    attribution.settle(sources, inventory, digests.holders(), audit_log)
    renamed = {digest: file.name for file in unlisted for digest in digests.taken[file.path].values()}
    for file, claim, source in _on_present_files(inventory, sources, renamed, audit_log):
        if file.path not in errors and file.name not in passed_over:
            audit_log.findings.append(_compare_digest(file, claim, source, digests.taken[file.path].get(claim.method)))
    return set(errors)


def _plan(
    inventory: Inventory, sources: Sequence[DigestSource], passed_over: Collection[str]
) -> tuple[dict[Path, set[Method]], list[File]]:
    """Choose the digests to take of each file. Also list the files that may be a missing one under another name."""
    methods: dict[Path, set[Method]] = defaultdict(set)
    missing: dict[int | None, set[Method]] = defaultdict(set)  # by the size that is claimed, if any
    of_any_file: set[Method] = set()
    for source in sources:
        for claim in source.claims:
            if (file := inventory.files.get(claim.name)) is None:
                missing[claim.size].add(claim.method)
            elif claim.name not in passed_over and claim.size in (None, file.size):
                methods[file.path].add(claim.method)
        of_any_file.update(claim.method for claim in source.claims if claim.is_guess)
        of_any_file.update(claim.method for claim in source.unnamed)
    for file in inventory.payload() if of_any_file else ():
        methods[file.path] |= of_any_file
    for file in inventory.files.values() if any(source.unassigned_digest for source in sources) else ():
        methods[file.path].add(("sha256", 0))
    listed = {claim.name for source in sources if not source.unassigned_digest for claim in source.claims}
    unlisted = [file for file in inventory.payload() if file.name not in listed]
    unlisted = [file for file in unlisted if None in missing or file.size in missing]
    for file in unlisted:
        methods[file.path].update(missing.get(None, ()), missing.get(file.size, ()))
    return methods, unlisted


def _try_other_algorithms(inventory: Inventory, sources: Sequence[DigestSource], digests: _Digests) -> None:
    """Where a list names no algorithm and none of its digests matches, try the others of the same length."""
    guessing = [source for source in sources if source.guesses_algorithm and not source.is_advisory]
    holders = digests.holders() if guessing else {}
    methods: dict[Path, set[Method]] = defaultdict(set)
    for source in guessing:
        confirmed = {claim.algorithm for claim in (*source.claims, *source.unnamed) if claim.digest in holders}
        for claim in source.claims:
            if claim.algorithm not in confirmed and (file := inventory.files.get(claim.name)):
                methods[file.path].update((other, 0) for other in SAME_LENGTH[len(claim.digest)][1:])
    if not any(methods.values()):
        return
    digests.take(methods, {}, "Trying other algorithms")
    algorithms = {digest: method[0] for path in methods for method, digest in digests.taken[path].items()}
    for source in guessing:
        found = {claim.algorithm: algorithms[claim.digest] for claim in source.claims if claim.digest in algorithms}
        source.claims = [
            replace(claim, algorithm=found.get(claim.algorithm, claim.algorithm)) for claim in source.claims
        ]


def _on_present_files(
    inventory: Inventory, sources: Sequence[DigestSource], renamed: Mapping[str, str], audit_log: AuditLog
) -> Iterator[tuple[File, Claim, DigestSource]]:
    for source in sources:
        for claim in dict.fromkeys(source.claims):
            if file := inventory.files.get(claim.name):
                yield file, claim, source
            elif claim.name in inventory.unjoined:
                message = f"{source.title} gives the digest of the joined file, and only its pieces are here."
                audit_log.add(claim.name, "not_checked", message, "Join them, then audit again.")
            elif joined_name(claim.name) in inventory.files:
                message = f"{source.title} gives the digest of this piece, and only the joined file is here."
                audit_log.add(claim.name, "not_checked", message, "Audit the pieces before you delete them.")
            elif claim.digest in renamed and claim.name not in inventory:
                message = f"{source.title} lists it, but the file with its digest is called {renamed[claim.digest]}."
                next_step = "It is intact, but was renamed or moved. Give it its listed name."
                audit_log.add(claim.name, "failed", message, next_step, claim.name, renamed[claim.digest])
            elif (finding := inventory.why_unreadable(claim.name)) is None:
                message = f"It is missing, though {source.title} lists it."
                next_step = f"It was deleted or never arrived. {source.remedy}"
                if claim.name.endswith(".gguf"):
                    next_step += " If you chose another of the listed types, audit that file alone."
                audit_log.add(claim.name, "failed", message, next_step, claim.digest)
            elif finding.status != "failed":
                message = f"{source.title} lists it, but it was not read. {finding.message}"
                audit_log.add(claim.name, "failed", message, finding.next_step, claim.digest)


def _compare_digest(file: File, claim: Claim, source: DigestSource, found: str | None) -> Finding:
    what = f"{TITLES[claim.algorithm]}, taken in shards," if claim.shard_bytes else TITLES[claim.algorithm]
    if found == claim.digest and claim.size in (None, file.size):
        caveat = ", which is weaker evidence than a SHA-256" if claim.algorithm in WEAK else ""
        return Finding(file.name, "ok", f"Its {what} matches {source.title}{caveat}.", found, found, is_digest=True)
    if _matches_with_other_line_endings(file, claim):
        return Finding(
            file.name,
            "warning" if source.converts_line_endings else "failed",
            f"It differs from {source.title} only in its line endings.",
            claim.digest,
            found,
            UNDO_CONVERSION,
        )
    if claim.size is not None and claim.size != file.size:
        if claim.size > file.size:
            message = cut_short(claim.size, file.size).cause
            cause = "The download was probably interrupted, or the file was edited."
        else:
            message = f"It is {size(file.size - claim.size)} longer than {source.title} says."
            cause = "It was edited, or a resumed download wrote a part twice."
        sizes = f"{claim.size:,} bytes", f"{file.size:,} bytes"
        return Finding(file.name, "failed", message, *sizes, f"{cause} {source.remedy}")
    next_step = f"It was damaged or edited, or it is another version. {source.remedy}"
    message = f"Its {what} does not match {source.title}."
    return Finding(file.name, "failed", message, claim.digest, found, next_step, is_digest=True)


def _matches_with_other_line_endings(file: File, claim: Claim) -> bool:
    for data in with_other_line_endings(file.path):
        if claim.size in (None, len(data)):
            (hasher := new_hasher(claim.algorithm, len(data), claim.shard_bytes)).update(memoryview(data))
            if hasher.hexdigest() == claim.digest:
                return True
    return False
