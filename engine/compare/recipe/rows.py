"""The rows that a recipe is priced on are kept apart from those that prove it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from engine.compare.analysis.statistics import MIN_SEQUENCES_FOR_INTERVAL
from engine.compare.inputs.dataset import DEFAULT_CONTEXT, Dataset, InputSet, RowOptions
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.recipe.request import CHECKED_ROWS, PRICED_ROWS
from engine.compare.sources.model import ModelSource
from engine.compare.tensors.job import FEW_ROWS
from engine.core.errors import AnchorscopeError
from engine.core.wording import count, listed, numbered

_RUN = 24  # tokens. A sequence has been seen if much of it is such runs from the other side
_MOST_SEEN = 0.5
_SEQUENCES_FOR_PROOF = MIN_SEQUENCES_FOR_INTERVAL + 3
_SHORTEST_CONTEXT = 16


@dataclass(frozen=True, eq=False)
class Rows:
    dataset: Dataset
    layout: Layout
    name: str  # of what they are from

    def only(self, sequences: np.ndarray) -> "Rows":
        return replace(self, layout=self.layout.of_sequences(sequences))


def read_priced(options: RowOptions) -> Dataset:
    dataset = Dataset.read(options)
    return dataset if dataset.sets else replace(dataset, sets=[InputSet.built_in("calibration")])


def read_checked(text: Path | None, options: RowOptions) -> Dataset | None:
    return Dataset.read(replace(options, text=(text,), chat=(), sets=(), tokens=None)) if text else None


def split(priced: Dataset, checked: Dataset | None, source: ModelSource) -> tuple[Rows, Rows]:
    """Give the rows to price on, and the rows for the proof."""
    warn = source.context.warn
    if checked is None and priced.files[0] != InputSet.built_in("calibration").file:
        whole = _lay_out(priced, source, PRICED_ROWS + CHECKED_ROWS, 3 * _SEQUENCES_FOR_PROOF, stretch=1.5)
        starts = np.array([*(one.first_sequence for one in whole.layout.sets), len(whole.layout.sequence_ids)])
        last_thirds = [np.arange(stop - (stop - start + 1) // 3, stop) for start, stop in pairwise(starts)]
        held = np.concatenate(last_thirds)
        first = whole.only(np.setdiff1d(np.arange(starts[-1]), held))
        if len(unseen := held[_is_unseen(whole.layout, first.layout)[held]]) >= MIN_SEQUENCES_FOR_INTERVAL:
            return _to_price(first, source), replace(whole.only(unseen), name=f"the last third of {whole.name}")
        warn(f"The rows of {whole.name} are too few or repeat themselves, so the proof is on the built-in sets.")
    first = _lay_out(priced, source, PRICED_ROWS, 1)
    checked = checked or replace(priced, sets=()).with_built_in_sets(_vocabulary(source), [source.context_limit])
    held_out = _without(_lay_out(checked, source, CHECKED_ROWS, _SEQUENCES_FOR_PROOF), first.layout, warn)
    if {one.sha256 for one in checked.files} <= {one.sha256 for one in priced.files}:  # also as a chat and as a text
        raise _proves_nothing(held_out)
    if len(held_out.layout.sequence_ids) < MIN_SEQUENCES_FOR_INTERVAL:
        raise AnchorscopeError(
            f"{held_out.name} gives {count(len(held_out.layout), 'unseen row')}, which is too few for a proof.",
            f"Give a longer text for it (--check-text), with at least {MIN_SEQUENCES_FOR_INTERVAL} sequences.",
        )
    return _to_price(first, source), held_out


def apart_from(run: Layout, priced: Dataset, source: ModelSource) -> Rows:
    """Give rows to price on that a comparison does not have, so that the comparison can be the proof."""
    unseen = _without(_lay_out(priced, source, PRICED_ROWS + len(run), 1), run, lambda _: None)
    if priced.options.max_rows or len(unseen.layout) <= PRICED_ROWS:
        return unseen
    total = len(unseen.layout.sequence_ids)
    wanted = -(-total * PRICED_ROWS // len(unseen.layout))
    return unseen.only(np.arange(wanted) * total // wanted)  # evenly, so that every set keeps its share


def _to_price(rows: Rows, source: ModelSource) -> Rows:
    most = rows.dataset.options.max_rows
    if len(layout := rows.layout.first_rows(most and most * len(rows.dataset.sets))) < FEW_ROWS:
        source.context.warn(f"With {count(len(layout), 'row')}, the prices are rough. Give more text.")
    return replace(rows, layout=layout)


def _proves_nothing(rows: Rows) -> AnchorscopeError:
    return AnchorscopeError(
        f"All of {rows.name} would be both priced on and proved on, which would prove nothing.", "Give another text."
    )


def _without(rows: Rows, seen: Layout, warn: Callable[[str], object]) -> Rows:
    is_unseen = _is_unseen(rows.layout, seen)
    if not is_unseen.any():
        raise _proves_nothing(rows)
    if left_out := int((~is_unseen).sum()):
        warn(f"The proof leaves out {count(left_out, 'sequence')} of {rows.name} that the pricing also saw.")
    return rows.only(np.flatnonzero(is_unseen))


def _lay_out(dataset: Dataset, source: ModelSource, usual: int, sequences: int, stretch: float = 1) -> Rows:
    """A short text is cut into shorter sequences, since an interval needs several. `stretch` widens a row limit."""
    given, vocabulary = dataset.options.max_rows, _vocabulary(source)
    most = int(given * stretch) if given else -(-usual // len(dataset.sets))

    def cut(context: int | None) -> Layout:
        return dataset.lay_out(vocabulary, [source.context_limit, context], most).first_rows_of_each_set(most)

    if len((layout := cut(None)).sequence_ids) < sequences:
        layout = cut(min(max(len(layout) // sequences, _SHORTEST_CONTEXT), DEFAULT_CONTEXT))
    source.check(layout, ())
    source.context.warn(*dataset.warnings(vocabulary))
    own = [Path(entry.name).name for entry in dataset.files if entry.role != "built-in set"]
    built_in = (
        []
        if len(own) == len(dataset.files)
        else ["the built-in sets" if dataset.sets[1:] else f"the built-in {dataset.sets[0].name} set"]
    )
    return Rows(dataset, layout, listed([*numbered(own), *built_in]))


def _vocabulary(source: ModelSource) -> Vocabulary:
    assert source.vocabulary is not None  # a GGUF file without one is refused when it is read
    return source.vocabulary


def _is_unseen(layout: Layout, seen: Layout) -> np.ndarray:
    """Judge each sequence of a layout. The other's are joined, since it may have cut the same text elsewhere."""
    sequences = [layout.tokens_of(sequence) for sequence in range(len(layout.sequence_ids))]
    lengths = [min(_RUN, len(tokens)) for tokens in sequences]
    known = {length: np.unique(_runs(seen.tokens, length)) for length in set(lengths)}
    shares = [
        np.isin(_runs(tokens, length), known[length]).mean() for tokens, length in zip(sequences, lengths, strict=True)
    ]
    return np.array(shares) < _MOST_SEEN


def _runs(tokens: np.ndarray, length: int) -> np.ndarray:
    """Hash every run of that many tokens."""
    hashes = np.zeros(max(len(tokens) - length + 1, 0), np.uint64)
    for start in range(length):
        hashes = hashes * np.uint64(0x100000001B3) + tokens[start : start + len(hashes)]
    return hashes
