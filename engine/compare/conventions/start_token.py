"""How a comparison's sequences begin. A start token that is missing or doubled moves every row after it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.core.wording import count, visible


@dataclass(frozen=True)
class StartToken:
    id: int
    text: str
    added: bool  # whether the tokenizer puts it before a text
    sequences: int  # how many of the compared ones begin with it

    @classmethod
    def of(cls, vocabulary: Vocabulary | None, layout: Layout) -> "StartToken | None":
        if vocabulary is None or (token := vocabulary.bos) is None or not layout.has_tokens:
            return None
        text = vocabulary.spellings.get(token, f"id {token}")
        return cls(token, text, bool(vocabulary.leading), int((layout.tokens[layout.offsets[:-1]] == token).sum()))

    def sentence(self, layout: Layout) -> str:
        policy = "adds" if self.added else "does not add"
        share = f"{self.sequences:,} of {count(len(layout.sequence_ids), 'sequence')}"
        return f"The tokenizer {policy} “{visible(self.text)}”. It begins {share}."

    def doubling(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> Iterator[str]:
        """A longer run is padding, which many tokenizers make of the same token."""
        sequences = [layout.tokens_of(index) for index in range(len(layout.sequence_ids))]
        for noun, given in (("sequence", sequences), ("prompt", prompts)):
            doubled = sum(np.equal(tokens[:3], self.id).tolist() in ([1, 1], [1, 1, 0]) for tokens in given)
            if doubled:
                yield (
                    f"The start token (BOS) is doubled: “{visible(self.text)}” stands twice at the head of "
                    f"{doubled:,} of {count(len(given), noun)}. Models are trained on one, so remove the other."
                )
