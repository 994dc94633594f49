"""The result of an audit holds its findings, and decides its verdict from them."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from engine.audit.weights.adapters import Adapter
from engine.core.findings import Finding, Link
from engine.core.results import ExitStatus, Result
from engine.models.tensors import Tensor

Verdict = Literal["verified", "failed", "unverified"]

_EXIT_STATUSES: dict[Verdict, ExitStatus] = {
    "verified": ExitStatus.DONE,
    "failed": ExitStatus.FOUND_FAILURE,
    "unverified": ExitStatus.NOTHING_TO_CHECK,
}
FINDING_KEYS = ("subject", "status", "message", "expected", "found", "next_step")


@dataclass(frozen=True)
class Contents:
    """It says what a download holds, and how far its digests reach."""

    file_count: int  # less manifests and other bookkeeping
    byte_count: int
    without_digest: int  # of those files
    gaps: tuple[str, ...]  # weights that have no digest or were not read, and a model's files that its seal lacks
    is_weak: bool  # whether the weights, or with none all the files, rest on MD5 or SHA-1 alone
    evidence: tuple[str, ...]  # the sources of the digests
    signer: str  # the SHA-256 of the user's key, if it signed the files
    runs_code: tuple[str, ...]
    tensors: tuple[Tensor, ...]
    parameters: int | None  # where the tensors are those of one model
    chat_templates: dict[str, str]
    models: tuple[str, ...]  # the paths that `compare` takes
    has_only_bare_weights: bool  # there are weights, and none of them has a digest
    pinned: str  # the file of a folder that a pasted digest is of
    is_closed: bool  # whether that file lists the whole folder
    may_lack_files: bool  # a cache kept no listing, so a file that is not there would go unseen
    left_out_by: str  # the one list that should name the gaps, if there is one
    lesser_gaps: tuple[str, ...]  # a trainer's state with no digest, and other files that were not read
    origin: str = ""  # the Hugging Face repository that it was found or checked in, as NAME@COMMIT
    adapter: Adapter | None = None  # if that is what it is, and not a model

    def to_json(self) -> dict[str, Any]:
        repository, _, commit = self.origin.partition("@")
        return {
            "repository": repository or None,
            "commit": commit or None,
            "adapter": self.adapter,
            "pinned": self.pinned or None,
            "evidence": self.evidence,
            "signer": self.signer or None,
            "runs_code": self.runs_code,
            "parameters": self.parameters,
            "tensors": [
                {
                    "name": tensor.name,
                    "type": tensor.type,
                    "shape": tensor.shape,
                    "bytes": tensor.byte_count,
                    "file": tensor.file,
                }
                for tensor in self.tensors
            ],
            "chat_templates": self.chat_templates,
        }


@dataclass(frozen=True, eq=False)
class Audit(Result):
    kind: ClassVar[str] = "audit"

    path: str
    artifact_kind: str
    findings: tuple[Finding, ...]  # failures first
    links: tuple[Link, ...]
    roles: dict[str, str]
    documents: dict[str, Any]
    contents: Contents | None  # of a download
    doubts: tuple[str, ...]  # why it is unverified whatever digests match, in a sentence each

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
        """Say whether digests match, of some weights if there are any, but a part is absent or has no digest."""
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

    def to_json(self) -> dict[str, Any]:
        findings = [{key: getattr(finding, key) for key in FINDING_KEYS} for finding in self.findings]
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
