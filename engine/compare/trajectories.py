"""Greedy continuations of one prompt by both sides, and where they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engine.compare.token_hashes import trajectory_hash
from engine.compare.token_text import TokenText

# As in hf2q, an end-of-text token does not stop a continuation, so both sides have the same length.
TRAJECTORY_TOKENS = 32


@dataclass(frozen=True)
class Trajectory:
    stable_id: str
    native_token_ids_sha256: str
    reference_token_ids_sha256: str
    first_divergence_index: int | None
    # A receipt records none of the tokens.
    prompt: tuple[int, ...] = ()
    reference_tokens: tuple[int, ...] = ()
    candidate_tokens: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, stable_id: str, prompt: Sequence[int], reference: Sequence[int], candidate: Sequence[int]
    ) -> "Trajectory":
        divergence = next(
            (index for index, (a, b) in enumerate(zip(reference, candidate, strict=False)) if a != b), None
        )
        if divergence is None and len(reference) != len(candidate):
            divergence = min(len(reference), len(candidate))
        hashes = trajectory_hash(candidate), trajectory_hash(reference)
        return cls(stable_id, *hashes, divergence, tuple(prompt), tuple(reference), tuple(candidate))

    @property
    def exact_match(self) -> bool:
        return self.first_divergence_index is None

    @property
    def length(self) -> int:
        return max(len(self.reference_tokens) or TRAJECTORY_TOKENS, self.first_divergence_index or 0)

    @property
    def matching_prefix(self) -> int:
        return self.length if self.first_divergence_index is None else self.first_divergence_index

    def outcome(self) -> str:
        if self.exact_match:
            return f"identical for all {self.length} tokens"
        if not self.matching_prefix:
            return "diverges at the first token"
        return f"diverges after {self.matching_prefix} of {self.length} tokens"

    def parts(self, text: TokenText) -> tuple[str, str, str]:
        """The text that both sides generate, then the rest of the reference's and of the candidate's."""
        split = self.matching_prefix
        shared, *rests = self.reference_tokens[:split], self.reference_tokens[split:], self.candidate_tokens[split:]
        return text.join(shared), text.join(rests[0]), text.join(rests[1])

    def to_json(self) -> dict[str, Any]:
        return {
            "stable_id": self.stable_id,
            "native_token_ids_sha256": self.native_token_ids_sha256,
            "reference_token_ids_sha256": self.reference_token_ids_sha256,
            "exact_match": self.exact_match,
            "first_divergence_index": self.first_divergence_index,
        }
