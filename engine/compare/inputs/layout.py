"""A layout says which prefix of which token sequence each row stands for. All candidates of a run share one."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_bytes

MAX_ROWS = 20_000_000  # each takes about 280 bytes of memory for each candidate

Tokens = Sequence[int] | np.ndarray


def check_row_count(row_count: int, name: str) -> None:
    if row_count > MAX_ROWS:
        raise AnchorscopeError(f"{name} gives more than the limit of {MAX_ROWS:,} rows.", "Use a part of it.")


@dataclass(frozen=True)
class Batch:
    """A batch is consecutive rows of one sequence."""

    sequence: int
    rows: slice

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)


@dataclass(frozen=True)
class RowSet:
    """A set is the sequences of one input, such as a text. It ends where the next one begins."""

    name: str
    first_sequence: int


@dataclass(frozen=True, eq=False)
class Layout:
    sequence_ids: tuple[str, ...]
    tokens: np.ndarray  # uint32: all sequences end to end; empty when they are not known
    offsets: np.ndarray  # int64 [S + 1], into `tokens`
    sequence: np.ndarray  # int32 [N]
    prefix_length: np.ndarray  # [N]: a row holds the next-token logits after this many tokens
    recorded_ordinals: tuple[int, ...] = ()  # a receipt's own, which may have gaps
    recorded_prefix_hashes: tuple[str, ...] = ()
    sets: tuple[RowSet, ...] = ()  # none where the rows came from a dump, a base file or a receipt

    @classmethod
    def of(cls, ids: Sequence[str], sequences: Sequence[Tokens], prefix_lengths: Sequence[Tokens]) -> "Layout":
        """Make a layout in which each sequence has one row for each of its prefix lengths."""
        return cls(
            sequence_ids=tuple(ids),
            tokens=np.concatenate([np.asarray(tokens, np.uint32) for tokens in sequences]),
            offsets=np.cumsum([0, *map(len, sequences)]),
            sequence=np.repeat(np.arange(len(ids), dtype=np.int32), [len(lengths) for lengths in prefix_lengths]),
            prefix_length=np.concatenate([np.asarray(lengths, np.int32) for lengths in prefix_lengths]),
        )

    @classmethod
    def of_sets(cls, parts: Mapping[str, "Layout"]) -> "Layout":
        """Put layouts end to end, each as a set of that name."""
        layouts = list(parts.values())
        starts = np.cumsum([0, *(len(part.sequence_ids) for part in layouts)]).tolist()
        return cls(
            sequence_ids=tuple(name for part in layouts for name in part.sequence_ids),
            tokens=np.concatenate([part.tokens for part in layouts]),
            offsets=np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in layouts)])),
            sequence=np.concatenate([part.sequence + start for part, start in zip(layouts, starts, strict=False)]),
            prefix_length=np.concatenate([part.prefix_length for part in layouts]),
            sets=tuple(map(RowSet, parts, starts)),
        )

    @classmethod
    def without_tokens(cls, sequence_count: int, rows_each: int) -> "Layout":
        """Make a layout for rows whose tokens are unknown."""
        return cls(
            sequence_ids=tuple(f"sequence-{index}" for index in range(sequence_count)),
            tokens=np.empty(0, np.uint32),
            offsets=np.zeros(sequence_count + 1, np.int64),
            sequence=np.repeat(np.arange(sequence_count, dtype=np.int32), rows_each),
            prefix_length=np.tile(np.arange(1, rows_each + 1, dtype=np.int32), sequence_count),
        )

    def __len__(self) -> int:
        return len(self.sequence)

    @property
    def has_tokens(self) -> bool:
        return len(self.tokens) > 0

    def has_rows_of(self, other: "Layout") -> bool:
        return all(
            np.array_equal(getattr(self, field), getattr(other, field))
            for field in ("tokens", "offsets", "sequence", "prefix_length")
        )

    def first_rows(self, count: int | None) -> "Layout":
        """Keep only the first rows, and the tokens up to the last one's target."""
        if count is None or count >= len(self):
            return self
        last = int(self.sequence[count - 1])
        offsets = self.offsets[: last + 2].copy()
        offsets[-1] = min(offsets[-1], offsets[-2] + self.prefix_length[count - 1] + 1)
        return Layout(
            self.sequence_ids[: last + 1],
            self.tokens[: offsets[-1]],
            offsets,
            self.sequence[:count],
            self.prefix_length[:count],
            sets=tuple(one for one in self.sets if one.first_sequence <= last),
        )

    def first_rows_of_each_set(self, count: int | None) -> "Layout":
        if count is None or len(self.sets) < 2:
            return self.first_rows(count)
        return Layout.of_sets({name: part.first_rows(count) for name, part in self.parts().items()})

    def set_rows(self) -> dict[str, slice]:
        """Give the rows of each set. In an unfinished run, a set may have none."""
        starts = np.searchsorted(self.sequence, [one.first_sequence for one in self.sets]).tolist()
        return {one.name: slice(*ends) for one, ends in zip(self.sets, pairwise([*starts, len(self)]), strict=True)}

    def parts(self) -> dict[str, "Layout"]:
        """Undo `of_sets`."""
        bounds = pairwise([*(one.first_sequence for one in self.sets), len(self.sequence_ids)])
        return {
            name: Layout(
                self.sequence_ids[first:stop],
                self.tokens[self.offsets[first] : self.offsets[stop]],
                self.offsets[first : stop + 1] - self.offsets[first],
                self.sequence[rows] - first,
                self.prefix_length[rows],
            )
            for (name, rows), (first, stop) in zip(self.set_rows().items(), bounds, strict=True)
        }

    def only(self, rows: np.ndarray) -> "Layout":
        """Keep only these rows, with their original numbers."""
        ordinals = np.array(self.recorded_ordinals)[rows] if self.recorded_ordinals else rows
        is_start = len(rows) == 0 or ordinals[-1] == len(rows) - 1
        return replace(
            self,
            sequence=self.sequence[rows],
            prefix_length=self.prefix_length[rows],
            recorded_ordinals=() if is_start else tuple(ordinals.tolist()),
        )

    def of_sequences(self, sequences: Tokens) -> "Layout":
        """Make a layout of only these sequences, numbered anew."""
        lengths = [self.prefix_length[self.sequence == one] for one in sequences]
        return Layout.of([self.sequence_ids[one] for one in sequences], list(map(self.tokens_of, sequences)), lengths)

    def tokens_of(self, sequence: int) -> np.ndarray:
        return self.tokens[self.offsets[sequence] : self.offsets[sequence + 1]]

    def tokens_to_run(self, sequence: int) -> np.ndarray:
        """Give the sequence up to its last row, which is all that a model must be fed."""
        return self.prefix(self.rows_of(sequence).stop - 1)

    def rows_of(self, sequence: int) -> slice:
        return slice(*np.searchsorted(self.sequence, np.array([sequence, sequence + 1], np.int32)).tolist())

    def passes(self, most_tokens: int) -> np.ndarray:
        """Number the forward pass of each sequence. Neighbours of one length share a pass, up to that many tokens.

        A set's first sequence runs alone, so that rows appear early, and its passes are the same among other sets.
        """
        lengths = np.zeros(len(self.sequence_ids), np.int64)
        np.maximum.at(lengths, self.sequence, self.prefix_length)
        places, firsts = np.arange(len(lengths)), np.array([0, *(one.first_sequence for one in self.sets)])
        begins_run = (np.diff(lengths, prepend=-1) != 0) | np.isin(places, [*firsts, *(firsts + 1)])
        place_in_run = places - np.maximum.accumulate(places * begins_run)
        numbers: np.ndarray = np.cumsum(place_in_run % np.maximum(1, most_tokens // np.maximum(1, lengths)) == 0) - 1
        return numbers

    def prefix(self, row: int) -> np.ndarray:
        return self.tokens_of(self.sequence[row])[: self.prefix_length[row]]

    def stable_id(self, row: int) -> str:
        return self.sequence_ids[int(self.sequence[row])]

    def ordinal(self, row: int) -> int:
        return self.recorded_ordinals[row] if self.recorded_ordinals else row

    def prefix_hash(self, row: int) -> str | None:
        if self.recorded_prefix_hashes:
            return self.recorded_prefix_hashes[row]
        return prefix_hash(self.prefix(row)) if self.has_tokens else None

    def targets(self, batch: Batch) -> np.ndarray:
        """Give each row's true next token, or -1 where the sequence ends."""
        tokens = self.tokens_of(batch.sequence)
        lengths = self.prefix_length[batch.rows]
        targets = np.full(len(lengths), -1, np.int64)
        known = lengths < len(tokens)
        targets[known] = tokens[lengths[known]]
        return targets

    def target(self, row: int) -> int | None:
        token = int(self.targets(Batch(self.sequence[row], slice(row, row + 1)))[0])
        return token if token >= 0 else None

    def batches(self, max_rows: int) -> Iterator[Batch]:
        start = 0
        for end in (*(np.flatnonzero(np.diff(self.sequence)) + 1).tolist(), len(self)):
            for first in range(start, end, max_rows):
                yield Batch(int(self.sequence[first]), slice(first, min(first + max_rows, end)))
            start = end


def sharing_a_pass(passes: np.ndarray, sequence: int) -> range:
    """Give the sequences that run together with this one. `passes` is from `Layout.passes`."""
    return range(*np.searchsorted(passes, passes[sequence] + np.arange(2)).tolist())


def prefix_hash(tokens: Tokens) -> str:
    return hash_tokens(b"hf2q-teacher-prefix-token-ids-v1", tokens)


def hash_tokens(tag: bytes, tokens: Tokens) -> str:
    return hash_bytes(tag + struct.pack("<Q", len(tokens)) + np.asarray(tokens, "<u4").tobytes())


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    return next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
