"""What a download holds, and how far its digests reach."""

from dataclasses import dataclass
from typing import Any

from engine.audit.weights.tensors import Tensor
from engine.core.results import Tone
from engine.core.wording import count, excerpt


@dataclass(frozen=True)
class Contents:
    file_count: int  # less manifests and other bookkeeping
    byte_count: int
    without_digest: int  # of those files
    gaps: tuple[str, ...]  # weights that have no digest, and links that were not followed
    is_weak: bool  # whether the weights, or with none all the files, rest on MD5 or SHA-1 alone
    evidence: tuple[str, ...]  # the sources of the digests
    signer: str  # the SHA-256 of the user's key, if it signed the files
    runs_code: tuple[str, ...]
    was_scanned: bool
    tensors: tuple[Tensor, ...]
    parameters: int | None  # where the tensors are those of one model
    chat_templates: dict[str, str]
    models: tuple[str, ...]  # the paths that `compare` takes
    has_only_bare_weights: bool = False  # there are weights, and none of them has a digest
    pinned: str = ""  # the file of a folder that a pasted digest is of
    is_closed: bool = False  # whether that file lists the whole folder
    may_lack_files: bool = False  # a cache kept no listing, so a file that is not there would go unseen

    def judge(self, title: str, *, has_match: bool) -> tuple[Tone, str, str]:
        """The tone, badge and headline of a download in which nothing failed."""
        notes = self._notes()
        if not has_match:
            return "caution", "Unverified", f"{title} is well formed, but has no digest to check it against.{notes}"
        matches = self._matches()
        if self.has_only_bare_weights:
            headline = f"No digest vouches for any of the weights in {title}, such as {excerpt(self.gaps[0], 80)}"
            return "caution", "Unverified", f"{headline}, though {matches}.{notes}"
        if self.gaps:
            return (
                "caution",
                "Verified, but incomplete",
                f"No digest vouches for {_some(self.gaps)} in {title}, though {matches}.{notes}",
            )
        if self.signer:
            return (
                "good",
                "Verified and signed",
                f"{title} is intact and authentic: {matches}, and your key made the signature.{notes}",
            )
        if self.is_weak:
            return (
                "caution",
                "Verified, weakly",
                f"{title} shows no accidental damage: {matches}, but only by MD5 or SHA-1, which can be forged.{notes}",
            )
        return "good", "Verified", f"{title} is intact: {matches}. That does not show who made it.{notes}"

    def _matches(self) -> str:
        joiner = " or " if self.pinned and not self.is_closed else " and "  # a pasted digest is of one file
        sources = (
            joiner.join(self.evidence) if len(self.evidence) <= 3 else f"{len(self.evidence):,} sources of digests"
        )
        checked = self.file_count - self.without_digest
        if self.without_digest:
            amount = f"{checked:,} of its {count(self.file_count, 'file')} match{'es' * (checked == 1)}"
        else:
            amount = {0: "it matches", 1: "it matches", 2: "both files match"}.get(
                checked, f"all {checked:,} files match"
            )
        return f"{amount} {sources}"

    def _notes(self) -> str:
        """Sentences that follow the headline, each after a space."""
        notes = []
        if self.pinned:
            reach = "the whole folder" if self.is_closed else "that file alone"
            notes.append(f"Your digest is that of {excerpt(self.pinned, 80)}, and pins {reach}.")
        if self.may_lack_files:
            notes.append("Whether any file is missing is not known.")
        if self.runs_code:
            notes.append(f"{_some(self.runs_code)} would run code if loaded.")
        return "".join(f" {note}" for note in notes)

    def to_json(self) -> dict[str, Any]:
        return {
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


def _some(names: tuple[str, ...]) -> str:
    return excerpt(names[0], 80) + f" and {count(len(names) - 1, 'other file')}" * (len(names) > 1)
