"""Each module of this package gives `FORMATS`, a tuple of `Format`s in the order in which they are tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from engine.audit.request import AuditRequest
from engine.core.findings import AuditLog
from engine.core.progress import Progress


@dataclass(frozen=True)
class Format:
    """A format is a kind of artifact.

    `recognises` takes a cheap look at any file or folder. It should accept a damaged artifact too, which then fails
    its audit instead of being refused.

    `audit` records its findings in the log. An error inside `audit_log.check` is a failure, and one outside it means
    that the audit could not run. It may return sentences that say why the artifact is unverified, whatever digests
    match. The job adds the expected hash, and the lists and signatures that speak of the artifact. A kind of download
    has no `audit`, since one audit checks whatever evidence any of them has.
    """

    kind: str  # as `--json` gives it
    recognises: Callable[[Path], bool]
    audit: Callable[[AuditRequest, AuditLog, Progress], Sequence[str] | None] | None = None
    manifest: str | None = None  # the file of a folder that lists all the others, and that an expected hash pins
    takes_model: bool = False  # whether `audit` checks the request's base model
