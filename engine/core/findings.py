"""An audit records what it finds in a log of findings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from engine.core.errors import AnchorscopeError, explain
from engine.core.files import is_litter, open_regular, stays_inside, walk
from engine.core.hashing import hash_bytes, hash_files, parse_hex, with_other_line_endings
from engine.core.progress import Progress
from engine.core.results import Tone

Status = Literal["failed", "warning", "not_checked", "ok"]
LinkStatus = Literal["confirmed", "broken", "absent"]

STATUS_ORDER: tuple[Status, ...] = ("failed", "warning", "not_checked", "ok")
STATUS_WORDS: dict[Status, tuple[Tone, str]] = {
    "failed": ("bad", "failed"),
    "warning": ("caution", "warning"),
    "not_checked": ("neutral", "not checked"),
    "ok": ("good", "ok"),
}
GET_IT_AGAIN = "Get the file again from its source."
UNDO_CONVERSION = "Git or an editor converted them. Get the file again, with `git config core.autocrlf false`."


@dataclass(frozen=True)
class Finding:
    subject: str  # a relative path, a tensor or a field
    status: Status
    message: str
    expected: str | None = None
    found: str | None = None
    next_step: str = ""
    is_digest: bool = False

    @property
    def sentence(self) -> str:
        """Return the message, with the subject before it unless it starts with that."""
        return self.message if self.message.startswith(self.subject) else f"{self.subject}: {self.message}"


@dataclass(frozen=True)
class Link:
    """A link is one document naming another by its hash."""

    source: str
    target: str
    status: LinkStatus


class Violation(AnchorscopeError):
    """A document breaks a rule of its format."""

    def __init__(
        self, cause: str, next_step: str = GET_IT_AGAIN, expected: object = None, found: object = None
    ) -> None:
        super().__init__(cause, next_step)
        self.expected = None if expected is None else str(expected)
        self.found = None if found is None else str(found)


def require(holds: object, rule: str) -> None:
    if not holds:
        raise Violation(rule)


def require_equal(field: str, expected: object, found: object) -> None:
    if expected != found:
        raise Violation(f"{field} is not what it must be.", expected=repr(expected), found=repr(found))


class AuditLog:
    """It collects the findings of one audit, with the documents and links that explain them."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.links: list[Link] = []
        self.roles: dict[str, str] = {}  # what each end of a link is
        self.documents: dict[str, Any] = {}  # parsed manifests, for the user to read

    def add(
        self,
        subject: str,
        status: Status,
        message: str,
        next_step: str = "",
        expected: str | None = None,
        found: str | None = None,
    ) -> None:
        self.findings.append(Finding(subject, status, message, expected, found, next_step))

    def digest(
        self,
        subject: str,
        what: str,
        expected: str,
        found: str,
        next_step: str = GET_IT_AGAIN,
        mismatch: Status = "failed",
    ) -> bool:
        """Record whether `what` has the expected digest."""
        if expected == found:
            finding = Finding(subject, "ok", f"{what} matches.", expected, found, is_digest=True)
        else:
            outcome = "does not match" if mismatch == "failed" else "is not confirmed"
            finding = Finding(subject, mismatch, f"{what} {outcome}.", expected, found, next_step, is_digest=True)
        self.findings.append(finding)
        return expected == found

    @contextmanager
    def check(self, subject: str, passed: str = "") -> Iterator[None]:
        """Record the block's first error as a failure of `subject`, or else `passed`, and go on."""
        try:
            yield
        except Violation as error:
            self.findings.append(Finding(subject, "failed", error.cause, error.expected, error.found, error.next_step))
        except (AnchorscopeError, OSError) as error:
            explained = explain(error)
            self.add(subject, "failed", explained.cause, explained.next_step)
        else:
            if passed:
                self.add(subject, "ok", passed)

    def pin(self, path: Path, expected: str | None, progress: Progress) -> None:
        """Check a file against a hash that the user got elsewhere, or say that none was given."""
        expected = expected and parse_hex(expected, "The expected SHA-256")
        if not path.is_file():
            if expected:
                self.add(path.name, "failed", "The pinned file is missing.", GET_IT_AGAIN, expected)
            return
        [found] = hash_files({path.name: path}, f"Hashing {path.name}", progress).values()
        if expected:
            self.file_digest(path.name, path, "The pinned SHA-256", expected, found)
        else:
            message = "It is not pinned, so the files it lists are shown to be intact but not authentic."
            next_step = "Give the SHA-256 that its publisher states (--expect-sha256)."
            self.add(path.name, "not_checked", message, next_step, found=found)

    def closed_folder(self, folder: Path, manifest_name: str, listed: Mapping[str, str], progress: Progress) -> None:
        """Check that `folder` holds its manifest and exactly the `listed` files, each with its hash."""
        on_disk = walk(folder)
        on_disk.pop(manifest_name, None)
        readable = {}
        for name, expected in listed.items():
            path = on_disk.pop(name, None)
            if not stays_inside(name):
                self.add(
                    name, "failed", "The listed path leaves the folder; it was not read.", "Do not use this artifact."
                )
            elif path is None:
                self.add(name, "failed", "Listed in the manifest but missing.", GET_IT_AGAIN, expected)
            elif path.is_symlink() or not path.is_file():
                self.add(name, "failed", "A link or special file; it was not read.", "Copy the real file in its place.")
            else:
                with self.check(name), open_regular(path):
                    readable[name] = path
        for name, found in hash_files(readable, "Hashing files", progress).items():
            self.file_digest(name, readable[name], "The file's SHA-256", listed[name], found)
        for name in on_disk:
            if is_litter(name):
                self.add(name, "not_checked", "A file manager left it here. It is not listed, and is never read.")
            else:
                self.add(name, "failed", "Present but not listed in the manifest.", "Remove it, or get a fresh copy.")

    def file_digest(self, subject: str, path: Path, what: str, expected: str, found: str) -> None:
        if expected != found and expected in map(hash_bytes, with_other_line_endings(path)):
            message = f"{what} does not match, but only its line endings differ."
            self.findings.append(Finding(subject, "failed", message, expected, found, UNDO_CONVERSION, is_digest=True))
        else:
            self.digest(subject, what, expected, found)

    @property
    def has_failures(self) -> bool:
        return any(finding.status == "failed" for finding in self.findings)

    def require_sound(self, what: str) -> None:
        """Stop a job from using an artifact that failed its audit."""
        failures = [finding for finding in self.findings if finding.status == "failed"]
        if failures:
            first = failures[0]
            values = f" Expected {first.expected}, found {first.found}." if first.expected and first.found else ""
            raise AnchorscopeError(
                f"{what} failed its audit and was not used. {first.subject}: {first.message}{values}",
                first.next_step + (f" An audit lists all {len(failures)} failures." if len(failures) > 1 else ""),
            )

    def warnings(self) -> list[str]:
        warned = (finding for finding in self.findings if finding.status == "warning")
        return [f"{finding.sentence} {finding.next_step}".strip() for finding in warned]
