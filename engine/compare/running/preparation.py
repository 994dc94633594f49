"""Sources are prepared for loading, and checked to agree on the tokenizer, the rows and the width."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from engine.compare.inputs.dataset import Dataset
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.sources.base import LogitSource, SourceContext
from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.models.placement import announce, fits

_SAME_MODEL = "KL needs the same tokens on both sides. Compare a model with its own quantisation or port."
_PROBED_TOKENS = 40
_PROBE = "The tide mill, built in 1793, ground 245 sacks of wheat a year.\n\ndef f(x): return x + 1  # naïve 東京"


def prepare_sources(
    sources: Sequence[LogitSource], context: SourceContext, *, in_turn: bool = True
) -> Vocabulary | None:
    """Say what loading will cost, read what describes each source, and return the best of their vocabularies.

    `in_turn` is whether models that do not fit together can run one after another.
    """
    if plans := [source.plan for source in sources if source.plan]:
        weights = [source.weight_bytes() for source in sources]
        at_once = max(weights) if in_turn and not fits(sum(weights), context.device) else sum(weights)
        announce(plans, at_once, context.device, context.progress)
    for source in sources:
        source.prepare()
    known = [(source.name, source.vocabulary) for source in sources if source.vocabulary]
    for (name, ours), (other_name, theirs) in product(known[:1], known[1:]):
        if difference := _tokenizer_difference(ours, theirs):
            raise AnchorscopeError(f"{name} and {other_name} have different tokenizers: {difference}.", _SAME_MODEL)
    vocabularies = (vocabulary for _, vocabulary in known)
    return max(vocabularies, key=lambda vocabulary: (vocabulary.can_encode, not vocabulary.is_remote), default=None)


def agree_on_rows(sources: Sequence[LogitSource], dataset: Dataset, vocabulary: Vocabulary | None) -> Layout:
    """Give the rows to compare. Every input that brings rows must bring the same ones, as nothing is cut to fit."""
    bos = vocabulary.bos if vocabulary else None
    layouts = [(source.name, own) for source in sources if (own := source.own_layout(bos))]
    if dataset.sets:
        # Rows that come without their tokens can be checked only by their number, which takes the whole input.
        enough = dataset.options.max_rows if all(own.has_tokens for _, own in layouts) else None
        given = dataset.lay_out(vocabulary, [source.context_limit for source in sources], enough)
        layouts.insert(0, (dataset.files[0].name, given))
    name, layout = max(layouts, key=lambda named: named[1].has_tokens, default=("", None))
    if layout is None or not (layout.has_tokens or all(source.is_stored for source in sources)):
        dataset.require_rows()
    assert layout is not None
    limited = layout.first_rows_of_each_set(dataset.options.max_rows)
    if all(own.has_rows_of(limited) for _, own in layouts[bool(dataset.sets) :]):
        return limited
    # A stored file is read by the number of the row, so only its end can be cut off.
    for other_name, other in layouts:
        try:
            require_same_rows(name, layout, other_name, other, dataset.options.max_rows)
        except AnchorscopeError as error:  # what was left out of the input may be the reason
            notes = [warning for one in dataset.sets for warning in one.warnings]
            raise AnchorscopeError(error.cause, " ".join([*notes, error.next_step])) from error
    return layout.first_rows(dataset.options.max_rows)


def require_same_rows(name: str, layout: Layout, other_name: str, other: Layout, max_rows: int | None) -> None:
    shared = min(len(layout), len(other), max_rows or len(layout))
    ours, theirs = layout.first_rows(shared), other.first_rows(shared)
    if other.has_tokens and not theirs.has_rows_of(ours):
        raise AnchorscopeError(
            f"{name} and {other_name} hold different tokens, or score different positions.",
            "A capture or base file brings its own rows, "
            "and a base file has only the second half of each chunk. Use one set.",
        )
    if len(layout) == len(other) or (other.has_tokens and shared == max_rows):
        return
    counts = f"{name} has {count(len(layout), 'row')} and {other_name} has {len(other):,}"
    # Where the surplus lies inside the sequences, cutting it off the end would compare unrelated rows.
    sequence_counts = len(layout.sequence_ids), len(other.sequence_ids)
    one_each = (
        abs(len(layout) - len(other)) == max(sequence_counts) and len(ours.sequence_ids + theirs.sequence_ids) > 2
    )
    if one_each or (min(sequence_counts) > 1 and not np.array_equal(ours.sequence, theirs.sequence)):
        raise AnchorscopeError(
            f"{counts}, and their sequences do not line up.",
            "A sequence of L tokens gives L − 1 rows: save logits[:, :-1], without the row after the last token.",
        )
    if shared != max_rows:
        raise AnchorscopeError(
            f"{counts}.",
            "A sequence of L tokens gives L − 1 rows. To compare only the first rows, give a row limit (--max-rows).",
        )


def agree_on_width(reference: LogitSource, candidate: LogitSource, vocab: int | None) -> int | None:
    """Give how many ids of each row to compare, or None for all."""
    widths = {side.width for side in (reference, candidate) if side.width}
    stated = (
        f"{reference.name} gives {reference.width or 0:,} logits a row "
        f"and {candidate.name} gives {candidate.width or 0:,}"
    )
    if vocab and widths and vocab > min(widths):
        raise AnchorscopeError(
            f"The vocabulary size (--vocab) is {vocab:,}, but {stated}.",
            f"Give {min(widths):,} or fewer. A padded .bin must be saved as .npy, since that is also its width.",
        )
    if vocab or len(widths) < 2:
        return vocab if widths - {vocab} else None
    # Engines pad the vocabulary to different lengths. That is harmless if every real token lies in the shared part.
    spellings = [side.vocabulary.spellings if side.vocabulary else {} for side in (reference, candidate)]
    if all(spellings) and min(map(max, spellings)) < min(widths):
        return min(widths)
    raise AnchorscopeError(
        f"{stated}.",
        "Check that they are the same model. If the wider is only padded, give the vocabulary size (--vocab).",
    )


def _tokenizer_difference(ours: Vocabulary, theirs: Vocabulary) -> str:
    """Give an example of where two tokenizers differ, or an empty string."""
    a, b = ours.spellings, theirs.spellings
    if a and b:
        # GGUF files spell some of SentencePiece's spaces as plain spaces.
        differing = (token for token in a.keys() & b.keys() if a[token].replace("▁", " ") != b[token].replace("▁", " "))
        token = min(differing, default=None)
        return "" if token is None else f"id {token} is {a[token]!r} in one and {b[token]!r} in the other"
    if ours.can_encode and theirs.can_encode:  # a server does not list its vocabulary, but it can be tried
        for word in _PROBE.split():
            if (x := ours.encode(word, control=False)) != (y := theirs.encode(word, control=False)):
                return f"{word!r} is {x} in one and {y} in the other"
        return ""
    # A capture knows the text of its own tokens, and a server can be asked for theirs.
    known = (ours if a else theirs).pieces(sorted(a or b)[-_PROBED_TOKENS:])
    told = (theirs if a else ours).pieces(token for token, piece in known.items() if piece.strip().isalpha())
    for token, piece in told.items():
        if piece.strip() != known[token].strip():
            return f"id {token} is {known[token].decode()!r} in one and {piece.decode()!r} in the other"
    return ""
