"""A finished audit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from engine.audit.download.contents import Contents
from engine.core.document import Section, Sheet
from engine.core.findings import Finding, Link
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count, excerpt, size, visible

Verdict = Literal["verified", "failed", "unverified"]

_FINDING_KEYS = ("subject", "status", "message", "expected", "found", "next_step")
_MOST_NAMED = 2  # in a headline, after the first failure


@dataclass(frozen=True, eq=False)
class Audit(Result):
    kind: ClassVar[str] = "audit"
    lists_its_warnings: ClassVar[bool] = True

    path: str
    artifact_kind: str
    findings: tuple[Finding, ...]  # failures first
    links: tuple[Link, ...]
    roles: dict[str, str]
    documents: dict[str, Any]
    contents: Contents | None = None  # of a download

    @property
    def matching_digests(self) -> int:
        return sum(finding.is_digest and finding.status == "ok" for finding in self.findings)

    @property
    def verdict(self) -> Verdict:
        if any(finding.status == "failed" for finding in self.findings):
            return "failed"
        misses_the_weights = self.contents and self.contents.has_only_bare_weights
        return "verified" if self.matching_digests and not misses_the_weights else "unverified"

    @property
    def is_incomplete(self) -> bool:
        """Verified, though some weights have no digest or a linked document is absent."""
        has_gaps = self.contents.gaps if self.contents else any(link.status == "absent" for link in self.links)
        return self.verdict == "verified" and bool(has_gaps)

    @property
    def is_weakly_verified(self) -> bool:
        return self.verdict == "verified" and bool(self.contents and self.contents.is_weak)

    @property
    def exit_status(self) -> ExitStatus:
        statuses = {
            "verified": ExitStatus.DONE,
            "failed": ExitStatus.FOUND_FAILURE,
            "unverified": ExitStatus.NOTHING_TO_CHECK,
        }
        return statuses[self.verdict]

    def summary(self) -> Summary:
        tally = Counter(finding.status for finding in self.findings)
        figures: tuple[tuple[str, str], ...] = (
            ("Digests that match", f"{self.matching_digests:,}"),
            ("Failures", f"{tally['failed']:,}"),
            ("Warnings", f"{tally['warning']:,}"),
            ("Not checked", f"{tally['not_checked']:,}"),
        )
        if contents := self.contents:
            figures += (("Files", f"{contents.file_count:,}"), ("Size", size(contents.byte_count)))
            figures += (("Parameters", f"{contents.parameters:,}"),) if contents.parameters else ()
        if self.verdict == "failed":
            return Summary("bad", "Failed", visible(self._say_what_failed()), figures)
        if contents:
            tone, badge, headline = contents.judge(self.title, has_match=bool(self.matching_digests))
            headline += f" It has {count(tally['warning'], 'warning')} to read." * bool(tally["warning"])
            return Summary(tone, badge, visible(headline), figures)
        if self.verdict == "unverified":
            return Summary(
                "caution", "Unverified", f"{self.title} is well formed, but has no digest to check it against.", figures
            )
        if absent := list(dict.fromkeys(self.roles[link.target] for link in self.links if link.status == "absent")):
            missing = (
                f"the {absent[0]} is"
                if len(absent) == 1
                else f"the {absent[0]} and {count(len(absent) - 1, 'other kind')} of linked file are"
            )
            return Summary(
                "caution",
                "Verified, but incomplete",
                f"What {self.title} holds is intact, but {missing} missing.",
                figures,
            )
        doubts = [f"{count(tally['warning'], 'warning')} to read"] if tally["warning"] else []
        doubts += [f"{count(tally['not_checked'], 'thing')} that could not be checked"] if tally["not_checked"] else []
        caveat = f", with {' and '.join(doubts)}" if doubts else ""
        return Summary("good", "Verified", f"{self.title} is intact as far as its digests reach{caveat}.", figures)

    def _say_what_failed(self) -> str:
        first, *others = (finding for finding in self.findings if finding.status == "failed")
        if not others:
            return first.sentence
        subjects = list(dict.fromkeys(excerpt(other.subject, 60) for other in others if other.subject != first.subject))
        named = ", ".join(subjects[:_MOST_NAMED])
        named += f" and {len(subjects) - _MOST_NAMED:,} more" * (len(subjects) > _MOST_NAMED)
        return f"{1 + len(others):,} checks failed. {first.sentence}" + f" Also at fault: {named}." * bool(named)

    @property
    def is_authentic(self) -> bool:
        return self.verdict == "verified" and bool(self.contents and self.contents.signer)

    def to_json(self) -> dict[str, Any]:
        findings = [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in self.findings]
        return {
            "kind": self.artifact_kind,
            "verdict": self.verdict,
            "authentic": self.is_authentic,
            "incomplete": self.is_incomplete,
            "weakly": self.is_weakly_verified,
            "findings": findings,
            "links": self.links,
            **(self.contents.to_json() if self.contents else {}),
        } | super().to_json()

    def to_full_json(self) -> dict[str, Any]:
        return self.to_json() | {"documents": self.documents}

    def sections(self) -> Iterable[Section]:
        from engine.audit.report import sections

        return sections(self)

    def sheet(self) -> Sheet:
        return Sheet(_FINDING_KEYS, ([getattr(finding, key) for key in _FINDING_KEYS] for finding in self.findings))
