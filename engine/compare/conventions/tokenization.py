"""Whether two sides' own tokenizers split text alike."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from engine.compare.conventions.mismatch import Mismatch
from engine.compare.conventions.record import Conventions, Passage
from engine.compare.inputs.vocabulary import Vocabulary, spelled_bytes
from engine.models.conventions import probes
from engine.models.conventions.gguf_tokenizer import SPACE

Split = dict[Passage, np.ndarray]  # by one way of reading a tokenizer

_WORD = re.compile(r" ?(?:[!-~]+|[^\W\d_]+)")  # on other characters, the engines' Unicode tables may disagree
_MARKUP = re.compile(r"<.+>|\[.+\]")  # the converter takes some such tokens for control tokens, and some not


def passages_for(conventions: Conventions, vocabulary: Vocabulary, text: str) -> tuple[Passage, ...]:
    """The compared text, the probes, the control tokens that chats use, and each word of the vocabulary."""
    spellings = vocabulary.spellings
    source = "".join(conventions.templates.values())
    used = {token for token, spelling in spellings.items() if _MARKUP.fullmatch(spelling) and spelling in source}
    control = sorted(used | (conventions.special.named_stops & spellings.keys()))
    together = "".join(spellings[token] for token in control)
    pieces = (spelled_bytes(spelling) or spelling.replace(SPACE, " ").encode() for spelling in spellings.values())
    texts = {piece.decode(errors="replace") for piece in pieces}
    words = sorted(word for word in texts if _WORD.fullmatch(word) and not _MARKUP.search(word))
    passages = [
        Passage("the compared text", _portable(text)),
        Passage("the built-in probe", probes.PROBE),
        # Where some of them are plain text to the reference, the engines disagree about the spaces in between.
        Passage("its control tokens", together, True, vocabulary.encode(together, control=True) == control),
        Passage("the words of its vocabulary", _portable("\n".join(words))),
        Passage("the built-in probe", probes.ENGINE_PROBE, is_portable=False),
        Passage("text after a control token", f"Ebb {together} and{together}flow", True, is_portable=False),
    ]
    return tuple(passage for passage in passages if passage.text)


def find_mismatch(
    reference: Conventions,
    candidate: Conventions,
    expected: Sequence[Split],
    found: Sequence[Split],
    label: Callable[[Sequence[int]], str],
) -> Mismatch | None:
    """A folder has two splits, since transformers may override its tokenizer.json and other engines obey it.

    Each of a copy's must be one of the reference's. A conversion keeps only one of them, so there one pair is enough.
    """
    is_same_engine = reference.engine == candidate.engine
    partings = [[_parting(ours, theirs, is_same_engine) for ours in expected] for theirs in found]
    strays = [of_one[-1] for of_one in partings if all(of_one)]
    if not strays or (not is_same_engine and len(strays) < len(found)):
        return None
    assert strays[0] is not None
    passage, ours, theirs = strays[0]
    example = f"In {passage.name}, it gives {label(theirs)} where the reference gives {label(ours)}."
    if candidate.lacks_pre_tokenizer and not reference.lacks_pre_tokenizer:
        claim = "names no pre-tokenizer, so llama.cpp splits text into other tokens than the reference does."
        return Mismatch("tokenization", claim, example, "Convert it again with a current llama.cpp.")
    claim = "splits text into other tokens than the reference does."
    return Mismatch("tokenization", claim, example, "Give it the reference's tokenizer.")


def _parting(a: Split, b: Split, is_same_engine: bool) -> tuple[Passage, list[int], list[int]] | None:
    for passage, tokens in a.items():
        is_comparable = passage in b and (passage.is_portable or is_same_engine)
        if is_comparable and (apart := probes.parting(tokens, b[passage])):
            return passage, *apart
    return None


def _portable(text: str) -> str:
    """llama.cpp normalises nothing, and puts a space even before a space. No conversion can change either."""
    return unicodedata.normalize("NFC", text).strip()
