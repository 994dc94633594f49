"""A finished audit."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from engine.core.findings import Finding, Link
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count

Verdict = Literal["verified", "failed", "unverified"]


@dataclass(frozen=True, eq=False)
class Audit(Result):
    kind: ClassVar[str] = "audit"

    path: str
    artifact_kind: str
    findings: tuple[Finding, ...]  # failures first
    links: tuple[Link, ...]
    roles: dict[str, str]
    documents: dict[str, Any]

    @property
    def matching_digests(self) -> int:
        return sum(finding.is_digest and finding.status == "ok" for finding in self.findings)

    @property
    def verdict(self) -> Verdict:
        if any(finding.status == "failed" for finding in self.findings):
            return "failed"
        return "verified" if self.matching_digests else "unverified"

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
        figures = (
            ("Digests that match", f"{self.matching_digests:,}"),
            ("Failures", f"{tally['failed']:,}"),
            ("Warnings", f"{tally['warning']:,}"),
            ("Not checked", f"{tally['not_checked']:,}"),
        )
        if self.verdict == "failed":
            first = self.findings[0]
            subject = "" if first.message.startswith(first.subject) else f"{first.subject}: "
            return Summary("bad", "Failed", subject + first.message, figures)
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

    def to_json(self) -> dict[str, Any]:
        findings = [
            {key: getattr(finding, key) for key in ("subject", "status", "message", "expected", "found", "next_step")}
            for finding in self.findings
        ]
        return {
            "kind": self.artifact_kind,
            "verdict": self.verdict,
            "findings": findings,
            "links": self.links,
        } | super().to_json()
