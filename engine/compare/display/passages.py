"""The input is shown as running text, in which each scored token stands for the row that predicts it."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import PADDING, Columns
from engine.core.wording import visible

PART_OF_A_CHARACTER = "◌"
UNSCORED_TOKENS = 48  # the most that are shown in front of a row, as of a chat's prompt
_DEEPEST_PERCENTILE = 99


@dataclass(frozen=True)
class Piece:
    text: str
    row: int | None = None  # None for a token that is only context, and for the gap between two sequences


def passage(layout: Layout, text: TokenText, rows: range, unscored: int = UNSCORED_TOKENS) -> Iterator[Piece]:
    """Spell out these rows. A character that spans several tokens is shown on the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def spelled(token: int) -> str:
        characters = decoder.decode(text.piece(token)) or PART_OF_A_CHARACTER
        return visible(characters.replace("\t", "→").replace("\n", "↵\n"), keep="\n")

    sequence, shown = -1, 0
    for row in rows:
        if layout.sequence[row] != sequence:
            if sequence >= 0:
                yield Piece(f"\n\n[{visible(layout.stable_id(row))}] ")
            sequence, shown = int(layout.sequence[row]), 0
            decoder.reset()
        tokens, place = layout.tokens_of(sequence), int(layout.prefix_length[row])
        if place - shown > unscored:
            shown = place - unscored
            yield Piece("…" if unscored else "")
        if place > shown:
            yield Piece("".join(map(spelled, tokens[shown:place].tolist())))
        yield Piece(spelled(int(tokens[place])) if place < len(tokens) else "▮", row)
        shown = place + 1


def deepest_kl(columns: Columns) -> float:
    """Give the KL that gets the full shade. It is a percentile, so that one spike does not turn the rest pale."""
    finite = columns.kl[np.isfinite(columns.kl)]
    return float(np.percentile(finite, _DEEPEST_PERCENTILE) or finite.max()) if len(finite) else 0.0


def shade(columns: Columns, row: int, deepest: float) -> float:
    """Give a shade from 0 to 1, in proportion to KL. A row with no finite KL is darkest, unless it is padding."""
    if np.isnan(kl := columns.kl[row]):
        return 0.0 if columns.nonfinite_cause[row] == PADDING else 1.0
    return float(np.clip(kl / deepest, 0, 1)) if deepest > 0 else 0.0


def rows_mentioning(words: str, layout: Layout, columns: Columns, text: TokenText) -> np.ndarray:
    """Find the rows that predict a part of `words` in the input, or have them in a top token. Case is ignored."""
    pattern = re.compile(b"".join(map(_in_any_case, words.replace("\\n", "\n").replace("\\t", "\t"))))
    chosen = [token for token, piece in text.pieces.items() if pattern.search(piece)]
    if words.isdecimal() and not text.pieces:  # tokens with no text go by their ids
        chosen.append(int(words))
    found: np.ndarray = np.logical_or(*np.isin(columns.argmax, chosen).T)
    if layout.has_tokens:
        known, places = np.unique(layout.tokens, return_inverse=True)
        pieces = np.array([text.piece(token) for token in known.tolist()], object)
        ends = np.cumsum(np.array([len(piece) for piece in pieces])[places])
        spans = np.array([match.span() for match in pattern.finditer(b"".join(pieces[places]))]).reshape(-1, 2)
        # +1 at the first token of each match and -1 after its last, so the running sum is positive inside a match.
        edges = np.zeros(len(ends) + 1, np.int64)
        np.add.at(edges, np.searchsorted(ends, spans[:, 0], "right"), 1)
        np.add.at(edges, np.searchsorted(ends, spans[:, 1]) + 1, -1)
        target = layout.offsets[layout.sequence] + layout.prefix_length
        found |= (np.cumsum(edges)[target] > 0) & (target < layout.offsets[layout.sequence + 1])
    return found


def _in_any_case(character: str) -> bytes:
    spellings = (form.encode(errors="replace") for form in {character, character.lower(), character.upper()})
    return b"(?:%s)" % b"|".join(map(re.escape, spellings))
