"""What an answer rests on, and how far the markers moved the model."""

import math

import torch

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.branches import Branches
from engine.reader.generation import Draft, Reader
from engine.reader.queries import Query
from engine.reader.result import Effects, Plain


def measure_effects(reader: Reader, query: Query, draft: Draft, progress: Progress) -> Effects:
    """It advances `progress` by up to two for each document."""
    words = draft.tokens[:-1] if draft.has_ended else draft.tokens
    branches = Branches(reader.backbone, draft.trunk, words or draft.tokens, draft.projection)
    places = set(range(len(query.documents)))
    bare = reader.prompts.build(query, places)
    totals = {
        draft.prompt: branches.total(branches.distributions(draft.prompt)),
        bare: branches.total(branches.distributions(bare, keep=True)),
    }
    without = [reader.prompts.build(query, {place}) for place in sorted(places)]
    alone = [reader.prompts.build(query, places - {place}) for place in sorted(places)]
    for prompt, total in branches.totals([prompt for prompt in without + alone if prompt not in totals]):
        totals[prompt] = total
        progress.advance()
    _require_finite(list(totals.values()))
    return Effects(
        totals[draft.prompt],
        totals[bare],
        tuple(totals[draft.prompt] - totals[prompt] for prompt in without),
        tuple(totals[prompt] - totals[bare] for prompt in alone),
    )


def compare_with_plain(reader: Reader, query: Query, draft: Draft, max_new_tokens: int, progress: Progress) -> Plain:
    """Both models are fed the R²AG answer, so that each position has two distributions over the same next token."""
    plain = reader.draft(reader.prompts.build_plain(query), None, max_new_tokens, lambda text: progress.check())
    ours, theirs = (
        Branches(reader.backbone, side.trunk, draft.tokens, side.projection).distributions(side.prompt).cpu().double()
        for side in (draft, plain)
    )
    kl = torch.where(ours > -math.inf, ours.exp() * (ours - theirs), 0).sum(-1).clamp(min=0).tolist()
    _require_finite(kl)
    spelled = tuple(reader.prompts.tokenizer.decode([token]) for token in draft.tokens)
    return Plain(plain.text, len(plain.tokens), int(plain.was_kept_going), spelled, tuple(kl))


def _require_finite(values: list[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise AnchorscopeError("The model gave non-finite logits.", "Check the base model, or use another device.")
