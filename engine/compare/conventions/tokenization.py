"""Whether two sides' own tokenizers split text alike."""

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from engine.compare.conventions.mismatch import Example, Mismatch
from engine.compare.conventions.record import Conventions, Passage
from engine.compare.inputs.vocabulary import Vocabulary, spelled_bytes
from engine.models.conventions import probes
from engine.models.conventions.gguf_tokenizer import SPACE

# A folder has several for a passage, since transformers may override what other engines read from its files.
Splits = dict[Passage, list[np.ndarray]]

_REMEDY = "Give it the reference's tokenizer."
_WORD = re.compile(r" ?(?:[!-~]+|[^\W\d_]+)")  # on other characters, the engines' Unicode tables may disagree
_MARKUP = re.compile(r"<.+>|\[.+\]")  # the converter takes some such tokens for control tokens, and some not


def passages_for(conventions: Conventions, vocabulary: Vocabulary, width: int, text: str) -> tuple[Passage, ...]:
    """The compared text, the probes, the added tokens and each word of the vocabulary."""
    spellings = {token: spelling for token, spelling in vocabulary.spellings.items() if token < width}
    source = "".join(conventions.templates.values())
    markup = {token for token, spelling in spellings.items() if _MARKUP.fullmatch(spelling)}
    in_chats = {token for token in markup if spellings[token] in source}
    in_chats |= conventions.special.named_stops & spellings.keys()
    added = sorted(in_chats | (markup & conventions.added_tokens.keys()))

    def run_of(tokens: list[int], is_portable: bool) -> Passage:
        together = "".join(spellings[token] for token in tokens)
        # Where some of them are plain text to the reference, the engines disagree about the spaces in between.
        are_whole = vocabulary.encode(together, control=True) == tokens
        return Passage("its control tokens", together, True, is_portable and are_whole)

    pieces = (spelled_bytes(spelling) or spelling.replace(SPACE, " ").encode() for spelling in spellings.values())
    texts = {piece.decode(errors="replace") for piece in pieces}
    words = sorted(word for word in texts if _WORD.fullmatch(word) and not _MARKUP.search(word))
    spaced = "".join(f"a {spellings[token]} b\n{spellings[token]}\nc{spellings[token]}d" for token in added)
    passages = [
        Passage("the compared text", _portable(text)),
        Passage("the built-in probe", probes.PROBE),
        run_of(sorted(in_chats), True),
        run_of(added, conventions.engine == "transformers"),  # a GGUF file marks some that no folder adds
        Passage("the words of its vocabulary", _portable("\n".join(words))),
        Passage("the built-in probe", probes.ENGINE_PROBE, is_portable=False),
        Passage("the text round a control token", spaced, True, is_portable=False),
    ]
    return tuple(dict.fromkeys(passage for passage in passages if passage.text))


def find_mismatch(
    reference: Conventions,
    candidate: Conventions,
    expected: Splits,
    found: Splits,
    label: Callable[[Sequence[int]], str],
) -> Mismatch | None:
    """Each of a copy's splits must be one of the reference's. A conversion keeps only one, so there one is enough."""
    is_same_engine = reference.engine == candidate.engine
    for passage, originals in expected.items():
        if passage not in found or not (passage.is_portable or is_same_engine):
            continue
        strays = [split for split in found[passage] if not any(np.array_equal(split, one) for one in originals)]
        if strays and (is_same_engine or len(strays) == len(found[passage])):
            ours, theirs = probes.parting(originals[-1], strays[0]) or ([], [])
            return _mismatch(reference, candidate, Example(f"In {passage.name}", label(ours), label(theirs)))
    if reference.decoded_probe and candidate.decoded_probe and reference.decoded_probe != candidate.decoded_probe:
        example = Example.of_texts("For the built-in probe", reference.decoded_probe, candidate.decoded_probe)
        claim = "turns tokens back into other text than the reference does."
        return Mismatch("tokenization", claim, remedy=_REMEDY, example=example)
    for key, effect in candidate.tokenizer_options.items():
        if key not in reference.tokenizer_options:
            return Mismatch("tokenization", f"{effect}, and the reference does not.", remedy=f"Remove its {key}.")
    return None


def _mismatch(reference: Conventions, candidate: Conventions, example: Example) -> Mismatch:
    if candidate.lacks_pre_tokenizer and not reference.lacks_pre_tokenizer:
        claim = "names no pre-tokenizer, so llama.cpp splits text into other tokens than the reference does."
        return Mismatch("tokenization", claim, remedy="Convert it again with a current llama.cpp.", example=example)
    claim = "splits text into other tokens than the reference does."
    return Mismatch("tokenization", claim, remedy=_REMEDY, example=example)


def _portable(text: str) -> str:
    """llama.cpp normalises nothing, and puts a space even before a space. No conversion can change either.

    A tokenizer that transformers has saved again may have lost the rule that cuts blanks off a digit.
    """
    return re.sub(r"(?<!\s)\s{2,}(?=\d)", " ", unicodedata.normalize("NFC", text).strip())
