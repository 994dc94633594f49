"""A finished audit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from engine.audit import hub_cache
from engine.audit.download.contents import Contents
from engine.core.document import Section, Sheet
from engine.core.findings import Finding, Link
from engine.core.results import ExitStatus, Result, Summary
from engine.core.wording import count, excerpt, size, visible

Verdict = Literal["verified", "failed", "unverified"]

_EXIT_STATUSES: dict[Verdict, ExitStatus] = {
    "verified": ExitStatus.DONE,
    "failed": ExitStatus.FOUND_FAILURE,
    "unverified": ExitStatus.NOTHING_TO_CHECK,
}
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
    doubts: tuple[str, ...] = ()  # why it is unverified whatever digests match, in a sentence each

    @cached_property
    def _snapshot_labels(self) -> dict[str, str]:
        return hub_cache.snapshot_labels(finding.subject for finding in self.findings)

    def shortened(self, text: str) -> str:
        """`text` with the long paths of a cache's snapshots as their models' names."""
        return hub_cache.shortened(text, self._snapshot_labels) if self._snapshot_labels else text

    @cached_property
    def readable_findings(self) -> tuple[Finding, ...]:
        """The findings as a person is shown them. JSON and CSV keep each subject's whole path."""
        if not self._snapshot_labels:
            return self.findings
        return tuple(
            replace(finding, subject=self.shortened(finding.subject), message=self.shortened(finding.message))
            for finding in self.findings
        )

    @property
    def matching_digests(self) -> int:
        return sum(finding.is_digest and finding.status == "ok" for finding in self.findings)

    @property
    def verdict(self) -> Verdict:
        if any(finding.status == "failed" for finding in self.findings):
            return "failed"
        has_gaps = self.contents is not None and bool(self.contents.gaps)
        return "verified" if self.matching_digests and not (has_gaps or self.doubts) else "unverified"

    @property
    def is_authentic(self) -> bool:
        return self.verdict == "verified" and bool(self.contents and self.contents.signer)

    @property
    def is_incomplete(self) -> bool:
        """Digests match, of some weights if there are any, but a part is absent or has no digest."""
        if self.verdict == "failed" or not self.matching_digests:
            return False
        if contents := self.contents:
            return not contents.has_only_bare_weights and bool(contents.gaps or contents.lesser_gaps or self.doubts)
        return any(link.status == "absent" for link in self.links)

    @property
    def is_weak(self) -> bool:
        return self.verdict == "verified" and bool(self.contents and self.contents.is_weak)

    @property
    def exit_status(self) -> ExitStatus:
        return _EXIT_STATUSES[self.verdict]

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
        if self.doubts:
            judgement = Summary("caution", "Unverified", self._say_what_is_in_doubt())
        elif not self.matching_digests:
            headline = f"{self.title} is well formed, but has no digest to check it against."
            judgement = Summary("caution", "Unverified", headline)
        else:
            judgement = contents.judge(self.title) if contents else self._judge_links(tally["not_checked"])
        notes = list(contents.notes(lacks_a_part=bool(self.doubts))) if contents else []
        if tally["warning"]:
            notes.append(f"It has {count(tally['warning'], 'warning')} to read.")
        return replace(
            judgement, headline=visible(self.shortened(" ".join([judgement.headline, *notes]))), figures=figures
        )

    def _judge_links(self, not_checked: int) -> Summary:
        """Of an artifact that is no download, in which digests match and nothing failed."""
        if absent := list(dict.fromkeys(self.roles[link.target] for link in self.links if link.status == "absent")):
            others = f"and {count(len(absent) - 1, 'other kind')} of linked file are" if absent[1:] else "is"
            headline = f"What {self.title} holds is intact, but the {absent[0]} {others} missing."
            return Summary("caution", "Verified, but incomplete", headline)
        caveat = f", with {count(not_checked, 'thing')} that could not be checked" if not_checked else ""
        return Summary("good", "Verified", f"{self.title} is intact as far as its digests reach{caveat}.")

    def _say_what_is_in_doubt(self) -> str:
        sentences = list(self.doubts[:_MOST_NAMED])
        if rest := self.doubts[_MOST_NAMED:]:
            sentences.append(f"There {'are' if rest[1:] else 'is'} {count(len(rest), 'more reason')} like these.")
        if not self.matching_digests:
            sentences.append(f"{self.title} also has no digest to check it against.")
        elif self.contents and self.contents.gaps:
            sentences.append(self.contents.judge(self.title).headline)
        else:
            sentences.append(f"Nothing in {self.title} was found to be damaged.")
        return " ".join(sentences)

    def _say_what_failed(self) -> str:
        first, *others = (finding for finding in self.readable_findings if finding.status == "failed")
        if not others:
            return first.sentence
        subjects = list(dict.fromkeys(excerpt(other.subject, 60) for other in others if other.subject != first.subject))
        named = ", ".join(subjects[:_MOST_NAMED])
        if rest := subjects[_MOST_NAMED:]:
            named += f" and {len(rest):,} more"
        headline = f"{first.sentence} In all, {1 + len(others):,} checks failed."
        return f"{headline} Also at fault: {named}." if named else headline

    def to_json(self) -> dict[str, Any]:
        findings = [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in self.findings]
        return {
            "kind": self.artifact_kind,
            "verdict": self.verdict,
            "authentic": self.is_authentic,
            "incomplete": self.is_incomplete,
            "weak": self.is_weak,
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
