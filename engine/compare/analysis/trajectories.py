"""Both sides continue a prompt greedily, and a trajectory records where they first diverge."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine.compare.inputs.layout import Tokens, hash_tokens, shared_length

# As in hf2q, an end-of-text token does not stop a continuation, so both sides have the same length.
TRAJECTORY_TOKENS = 32
RECORDED_TOKENS = 100  # recorded at each step, so that the other side's choice is nearly always among them


@dataclass(frozen=True)
class Continuation:
    tokens: list[int]
    scores: list[dict[int, float]]  # at each step, the logits or log-probs of the likeliest tokens

    def up_to(self, stops: Collection[int]) -> list[int]:
        """Give the tokens up to the first that ends a reply, with that one."""
        return self.tokens[: next((place + 1 for place, token in enumerate(self.tokens) if token in stops), None)]

    def lead(self, step: int, rival: int) -> float | None:
        """Give how far the chosen token was ahead of `rival`, in nats."""
        scores = self.scores[step]
        own = self.tokens[step]
        return scores[own] - scores[rival] if own in scores and rival in scores else None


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
    # At the first divergence, how far each side put its own token ahead of the other's, in nats.
    reference_margin: float | None = None
    candidate_margin: float | None = None

    @classmethod
    def of(
        cls, stable_id: str, prompt: Sequence[int], reference: Sequence[int], candidate: Sequence[int]
    ) -> "Trajectory":
        shared = shared_length(reference, candidate)
        divergence = None if shared == len(reference) == len(candidate) else shared
        hashes = trajectory_hash(candidate), trajectory_hash(reference)
        return cls(stable_id, *hashes, divergence, tuple(prompt), tuple(reference), tuple(candidate))

    @classmethod
    def between(
        cls, stable_id: str, prompt: Sequence[int], reference: Continuation, candidate: Continuation
    ) -> "Trajectory":
        trajectory = cls.of(stable_id, prompt, reference.tokens, candidate.tokens)
        if (step := trajectory.first_divergence_index) is None:
            return trajectory
        return replace(
            trajectory,
            reference_margin=reference.lead(step, candidate.tokens[step]),
            candidate_margin=candidate.lead(step, reference.tokens[step]),
        )

    @property
    def exact_match(self) -> bool:
        return self.first_divergence_index is None

    @property
    def length(self) -> int:
        return max(len(self.reference_tokens) or TRAJECTORY_TOKENS, self.first_divergence_index or 0)

    @property
    def matching_prefix(self) -> int:
        return self.length if self.first_divergence_index is None else self.first_divergence_index

    def to_json(self) -> dict[str, Any]:
        """Give the fields that hf2q records, and the margins where they are known."""
        margins = {"reference_margin": self.reference_margin, "candidate_margin": self.candidate_margin}
        return {
            "stable_id": self.stable_id,
            "native_token_ids_sha256": self.native_token_ids_sha256,
            "reference_token_ids_sha256": self.reference_token_ids_sha256,
            "exact_match": self.exact_match,
            "first_divergence_index": self.first_divergence_index,
        } | {key: value for key, value in margins.items() if value is not None}


def trajectory_hash(tokens: Tokens) -> str:
    return hash_tokens(b"hf2q-exact-teacher-greedy-tokens-v1", tokens)
