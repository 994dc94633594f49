"""What is tried in Live forms a tree. A root is a prompt, and a branch leaves its parent at a forced token."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from engine.compare.analysis.candidate import Candidate
from engine.compare.inputs.chats import typed_chat
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.prompts import Prompt
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import Columns

AS_IT_IS, RESTORED = "as it is", "restored"  # the readings of a branch on which a tensor is restored

_REPLY = "\nassistant: "


@dataclass(frozen=True, eq=False)
class Reading:
    """It holds what one candidate makes of a branch."""

    columns: Columns  # a row for each of the branch's tokens, or of its first ones while they come in
    parts_at: int | None = None  # the first token, after any forced ones, in place of which it picks another
    own_tokens: tuple[int, ...] = ()  # its own continuation from there

    @property
    def mean_kl(self) -> float | None:
        finite = self.columns.kl[np.isfinite(self.columns.kl)]
        return float(finite.mean()) if len(finite) else None


@dataclass(frozen=True, eq=False)
class Branch:
    typed: Prompt  # for a recorded row, its context as text
    prompt: tuple[int, ...] = ()  # empty until `typed` has been tokenized
    tokens: tuple[int, ...] = ()  # what follows the prompt, with those that it shares with its parent
    given_count: int = 0  # of the first tokens, which both sides are fed whatever they would pick
    parent: int | None = None  # among the run's branches
    title: str = ""  # of a root that was not typed
    has_ended: bool = False  # with a token that ends a reply, or at the end of the models' context
    text: TokenText = field(default_factory=TokenText)
    readings: dict[str, Reading] = field(default_factory=dict)  # by the candidate's name

    def forcing(self, own_place: int, step: int, token: int) -> "Branch":
        """Make the branch that has `token` at that step of this one, whose place among all of them is given."""
        tokens = (*self.tokens[:step], token)
        return Branch(self.typed, self.prompt, tokens, len(tokens), own_place, text=self.text)

    def layout(self, row_count: int) -> Layout:
        start = len(self.prompt)
        return Layout.of(["live"], [self.prompt + self.tokens], [np.arange(start, start + row_count)])

    def transcript(self) -> str:
        """Give a chat with its reply, as it would be typed, and the start of the user's next turn."""
        reply = self.text.join(self.tokens[:-1] if self.has_ended else self.tokens)
        is_begun = typed_chat(self.typed.text)[-1]["role"] == "assistant"
        return f"{self.typed.text.strip()}{'' if is_begun else _REPLY}{reply}\nuser: "

    def is_read_by(self, name: str) -> bool:
        is_begun = len(self.tokens) > self.given_count or self.has_ended
        return is_begun and name in self.readings and len(self.readings[name].columns) == len(self.tokens)

    def read_only_by(self, names: Collection[str]) -> "Branch":
        return replace(self, readings={name: reading for name, reading in self.readings.items() if name in names})

    def starts_as(self, other: "Branch") -> bool:
        if self.prompt and other.prompt:
            return (self.prompt, self.tokens[: self.given_count]) == (other.prompt, other.tokens[: other.given_count])
        return self.typed == other.typed and not (self.given_count or other.given_count or self.title or other.title)


def branch_at_row(layout: Layout, text: TokenText, row: int) -> Branch:
    """Make a root whose first token is predicted by that row of a run."""
    context = tuple(layout.prefix(row).tolist())
    return Branch(Prompt(text.join(context)), context, title=f"Row {layout.ordinal(row):,}", text=text.of(context))


def scored_prompts(
    layout: Layout, text: TokenText, candidates: Sequence[Candidate], cases: Sequence[Prompt]
) -> Iterator[Branch]:
    """Give each case of a run as Live would have shown it. They are its last sequences."""
    by_id = [{trajectory.stable_id: trajectory for trajectory in one.trajectories} for one in candidates]
    for sequence, typed in enumerate(cases, len(layout.sequence_ids) - len(cases)):
        first = by_id[0][name := layout.sequence_ids[sequence]]
        rows = np.flatnonzero(layout.sequence == sequence)
        tokens = tuple(layout.tokens_of(sequence)[len(first.prompt) :].tolist())
        readings, mentioned = {}, {*first.prompt, *tokens}
        for candidate, trajectories in zip(candidates, by_id, strict=True):
            reading, shared = Reading(candidate.columns[rows]), trajectories[name].matching_prefix
            if shared < len(tokens):
                reading = replace(reading, parts_at=shared, own_tokens=trajectories[name].candidate_tokens[shared:])
            readings[candidate.name] = reading
            mentioned.update(reading.own_tokens, reading.columns.mentioned_tokens())
        yield Branch(
            typed,
            first.prompt,
            tokens,
            has_ended=len(tokens) < len(first.reference_tokens),
            text=text.of(mentioned),
            readings=readings,
        )
