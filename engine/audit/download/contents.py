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

    def judge(self, title: str, *, is_verified: bool) -> tuple[Tone, str, str]:
        """The tone, badge and headline of a download in which nothing failed."""
        code = f" {_some(self.runs_code)} would run code if loaded." if self.runs_code else ""
        if not is_verified:
            return "caution", "Unverified", f"{title} is well formed, but has no digest to check it against.{code}"
        checked = self.file_count - self.without_digest
        amount = f"{checked:,} of its {self.file_count:,} files" if self.without_digest else f"all {checked:,} files"
        sources = (
            " and ".join(self.evidence) if len(self.evidence) <= 3 else f"{len(self.evidence):,} sources of digests"
        )
        matches = f"{'it matches' if self.file_count <= 1 else f'{amount} match'} {sources}"
        if self.gaps:
            return (
                "caution",
                "Verified, but incomplete",
                f"No digest vouches for {_some(self.gaps)} in {title}, though {matches}.{code}",
            )
        if self.signer:
            return (
                "good",
                "Verified and signed",
                f"{title} is intact and authentic: {matches}, and your key made the signature.{code}",
            )
        if self.is_weak:
            return (
                "caution",
                "Verified, weakly",
                f"{title} shows no accidental damage: {matches}, but only by MD5 or SHA-1, which can be forged.{code}",
            )
        return "good", "Verified", f"{title} is intact: {matches}. That does not show who made it.{code}"

    def to_json(self) -> dict[str, Any]:
        return {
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
