"""Whether two sources speak of the same tokens."""

from engine.compare.sources.base import LogitSource
from engine.core.errors import AnchorscopeError


def check_same_tokens(reference: LogitSource, candidate: LogitSource) -> None:
    if reference.tokenizer is not None and candidate.tokenizer is not None:
        ours, theirs = (
            {token: text for text, token in side.tokenizer.get_vocab().items()} for side in (reference, candidate)
        )
        differing = min((token for token in ours.keys() & theirs.keys() if ours[token] != theirs[token]), default=None)
        if differing is not None:
            raise AnchorscopeError(
                f"{reference.name} and {candidate.name} have different tokenizers: "
                f"id {differing} is {ours[differing]!r} in one and {theirs[differing]!r} in the other.",
                "KL needs the same tokens on both sides. Compare a model with its own quantisation or port.",
            )
    if reference.width != candidate.width:
        raise AnchorscopeError(
            f"{reference.name} gives {reference.width:,} logits a row and {candidate.name} gives {candidate.width:,}.",
            "Compare a model with its own quantisation or port.",
        )
