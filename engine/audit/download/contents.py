"""What a download holds, and how far its digests reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from engine.core.results import Summary
from engine.core.wording import count, excerpt
from engine.models.tensors import Tensor

_LONGEST_NAME = 200  # room for a snapshot's path, which the headline then shortens


@dataclass(frozen=True)
class Contents:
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
    has_only_bare_weights: bool = False  # there are weights, and none of them has a digest
    pinned: str = ""  # the file of a folder that a pasted digest is of
    is_closed: bool = False  # whether that file lists the whole folder
    may_lack_files: bool = False  # a cache kept no listing, so a file that is not there would go unseen
    left_out_by: str = ""  # the one list that should name the gaps, if there is one
    lesser_gaps: tuple[str, ...] = ()  # a trainer's state with no digest, and other files that were not read

    def judge(self, title: str) -> Summary:
        """Of a download in which digests match and nothing failed."""
        matches = self._matches()
        if self.left_out_by:
            headline = f"{self.left_out_by} does not list {some(self.gaps)}, which may have been added after sealing."
            return Summary("caution", "Unverified", f"{headline} In {title}, {matches}.")
        if self.has_only_bare_weights:
            headline = f"No digest vouches for any of the weights in {title}, such as {some(self.gaps[:1])}"
            return Summary("caution", "Unverified", f"{headline}, though {matches}.")
        if self.gaps:
            headline = f"No digest vouches for {some(self.gaps)} in {title}, though {matches}."
            return Summary("caution", "Unverified", headline)
        if self.lesser_gaps:
            headline = f"No digest vouches for {some(self.lesser_gaps)} in {title}, though {matches}."
            return Summary("caution", "Verified, but incomplete", headline)
        if self.signer:
            headline = f"{title} is intact and authentic: {matches}, and your key made the signature."
            return Summary("good", "Verified and signed", headline)
        if self.is_weak:
            headline = f"{title} shows no accidental damage: {matches}, but only by MD5 or SHA-1, which can be forged."
            return Summary("caution", "Verified, weakly", headline)
        return Summary("good", "Verified", f"{title} is intact: {matches}. That does not show who made it.")

    def notes(self, *, lacks_a_part: bool) -> Iterator[str]:
        """Sentences that follow the headline."""
        if self.pinned:
            reach = "the whole folder" if self.is_closed else "that file alone"
            yield f"Your digest is that of {some((self.pinned,))}, and pins {reach}."
        if self.may_lack_files:
            yield f"Whether any {'other file' if lacks_a_part else 'file'} is missing is not known."
        if self.runs_code:
            yield f"{some(self.runs_code)} would run code if loaded."

    def _matches(self) -> str:
        joiner = " or " if self.pinned and not self.is_closed else " and "  # a pasted digest is of one file
        sources = (
            joiner.join(self.evidence) if len(self.evidence) <= 3 else f"{len(self.evidence):,} sources of digests"
        )
        checked = self.file_count - self.without_digest
        if self.without_digest:
            amount = f"{checked:,} of its {count(self.file_count, 'file')} {'matches' if checked == 1 else 'match'}"
        else:
            amount = {0: "it matches", 1: "it matches", 2: "both files match"}.get(
                checked, f"all {checked:,} files match"
            )
        return f"{amount} {sources}"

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


def some(names: Sequence[str]) -> str:
    first = excerpt(names[0], _LONGEST_NAME)
    return f"{first} and {count(len(names) - 1, 'other file')}" if names[1:] else first
