"""Each candidate is checked for the reference's tokenization, special tokens, chat template and config."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from engine.compare.analysis.candidate import KINDS, Example, Kind, Mismatch, MismatchReport
from engine.compare.conventions import templates
from engine.compare.inputs.dataset import Dataset
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText, Vocabulary, spelled_bytes
from engine.compare.sources.base import LogitSource
from engine.compare.sources.conventions import Conventions, Passage
from engine.core.errors import AnchorscopeError
from engine.core.wording import visible
from engine.models.conventions import probes, settings, special_tokens
from engine.models.conventions.contradictions import Contradiction
from engine.models.conventions.gguf_tokenizer import SPACE
from engine.models.conventions.settings import Stated

_LOOKS_SPECIAL = "<|", "<\uff5c"  # llama.cpp's converter makes a control token of all that start so
_PADDED = "vocabulary size"  # engines pad it as they like, and the rows show what is cut
_TOKENIZER_REMEDY = "Give it the reference's tokenizer."
_WORD = re.compile(r" ?(?:[!-~]+|[^\W\d_]+)")  # on other characters, the engines' Unicode tables may disagree
_MARKUP = re.compile(r"<.+>|\[.+\]")  # the converter takes some such tokens for control tokens, and some not

# A folder has several for a passage, since transformers may override what other engines read from its files.
Splits = dict[Passage, list[np.ndarray]]


def check_candidates(sources: Sequence[LogitSource], dataset: Dataset, layout: Layout) -> dict[int, MismatchReport]:
    """Check each candidate against `sources[0]`, by its place. A fault of the reference itself is a warning."""
    reference, warn = sources[0], sources[0].context.warn
    if reference.conventions:
        for contradiction in reference.conventions.contradictions:
            warn(f"The reference's {_sentence(contradiction)} {contradiction.consequence}")
        for fault in reference.conventions.faults:
            warn(f"The reference {fault}.")
        if reference.conventions.lacks_pre_tokenizer:
            warn(f"The reference, {reference.name}, names no pre-tokenizer, so llama.cpp may split its text wrongly.")
    checker = _Checker(reference, dataset, layout)
    return {side: checker.check(candidate) for side, candidate in enumerate(sources[1:], 1)}


def for_capture(source: LogitSource, dataset: Dataset, layout: Layout) -> Conventions | None:
    """Give a source's conventions, with its own tokenization of each passage."""
    checker = _Checker(source, dataset, layout)
    if not (source.conventions and source.conventions.tokenizer):
        return source.conventions
    passages = checker.own_passages
    splits = list(checker.splits(source, passages).values())
    return replace(source.conventions, passages=passages, splits=splits)


class _Checker:
    def __init__(self, reference: LogitSource, dataset: Dataset, layout: Layout) -> None:
        self.reference, self.dataset, self.layout = reference, dataset, layout
        self._splits: dict[tuple[str, tuple[Passage, ...]], Splits] = {}

    def check(self, candidate: LogitSource) -> MismatchReport:
        """The mismatches that say most about what a user would see come first."""
        ours = self.reference.conventions
        if ours and candidate.argument == self.reference.argument:  # a variant, which has the reference's own files
            return MismatchReport((), KINDS)
        if (theirs := candidate.conventions) is None:
            return MismatchReport()
        shared = (*ours.contradictions, *ours.faults) if ours else ()
        contradictions = [Mismatch("config", visible(f"{fault}.")) for fault in theirs.faults if fault not in shared]
        contradictions += [_contradiction(one) for one in theirs.contradictions if one not in shared]
        if ours is None:
            return MismatchReport(tuple(contradictions))
        candidate.progress.stage(f"Checking the tokenizer and settings of {candidate.name}")
        found = [*self._special_tokens(ours, theirs, candidate), self._hidden_token(ours, theirs, candidate)]
        checked: tuple[Kind, ...] = ("special_tokens", "config")
        if ours.tokenizer and theirs.tokenizer:
            found += [self._tokenization(ours, theirs, candidate)]
            found += [templates.find_mismatch(ours, theirs, self.dataset.chats)]
            checked = KINDS
        elif ours.tokenizer:
            remedy = "Copy the reference's tokenizer files into it."
            found += [Mismatch("tokenization", "has no tokenizer, and the reference has one.", remedy=remedy)]
            checked = ("tokenization", *checked)
        found += contradictions
        differing = settings.differences(ours.settings, theirs.settings, across_formats=ours.engine != theirs.engine)
        found += [_setting_mismatch(*difference) for difference in differing if difference[0] != _PADDED]
        return MismatchReport(tuple(filter(None, found)), checked)

    @cached_property
    def own_passages(self) -> tuple[Passage, ...]:
        conventions, vocabulary = self.reference.conventions, self.reference.vocabulary
        assert conventions is not None and vocabulary is not None
        text = self.dataset.compared_text(self.layout, vocabulary)
        return _passages_for(conventions, vocabulary, self.reference.width or 0, text)

    def splits(self, source: LogitSource, passages: tuple[Passage, ...]) -> Splits:
        """Tokenize the passages. Quantisations of one model share a tokenizer, which is then run only once."""
        conventions = source.conventions
        assert conventions is not None
        if conventions.splits:
            return dict(zip(conventions.passages, conventions.splits, strict=True))
        if (key := (conventions.tokenizer, passages)) not in self._splits:
            tokenizers = source.own_tokenizers()
            self._splits[key] = {
                passage: [
                    np.array(tokenizer.encode(passage.text, control=passage.control), np.uint32)
                    for tokenizer in tokenizers
                    if tokenizer.has_control_tokens or not passage.control
                ]
                for passage in passages
            }
        return self._splits[key]

    def _tokenization(self, ours: Conventions, theirs: Conventions, candidate: LogitSource) -> Mismatch | None:
        if ours.tokenizer == theirs.tokenizer:
            return None
        try:
            passages = ours.passages or theirs.passages or self.own_passages
            expected, found = (self.splits(side, passages) for side in (self.reference, candidate))
        except AnchorscopeError as error:
            claim = "cannot be shown to split text as the reference does."
            return Mismatch("tokenization", claim, error.cause, error.next_step)

        def label(tokens: Sequence[int]) -> str:
            return " ".join(map(self._text_of(tokens, candidate).label, tokens)) or "nothing"

        return _tokenization_mismatch(ours, theirs, expected, found, label)

    def _special_tokens(self, ours: Conventions, theirs: Conventions, candidate: LogitSource) -> Iterator[Mismatch]:
        def named(tokens: Iterable[int | None]) -> str:
            ids = sorted(token for token in tokens if token is not None)
            text = self._text_of(ids, candidate)
            names = [f"{text.label(token)} (id {token})" if token in text.pieces else f"id {token}" for token in ids]
            return " and ".join(names) or "no token"

        for one in special_tokens.differences(ours.special, theirs.special):
            if one.name == "stop tokens":
                claim = f"stops at {named(one.copy)}, where the reference stops at {named(one.original)}."
                details = [f"It would end a reply at {named(one.invented)}."] if one.invented else []
                if one.missing:
                    details.append(f"It would go on generating past {named(one.missing)}.")
                elif unnamed := one.original - one.copy:
                    details.append(f"An engine that goes by its files alone would run past {named(unnamed)}.")
                yield Mismatch("special_tokens", claim, " ".join(details), _stop_remedy(ours, theirs, one.missing))
                continue
            place, role = ("before", "bos") if one.name == "token before a text" else ("after", "eos")
            claim = f"puts {named(one.copy)} {place} a text, where the reference puts {named(one.original)}."
            remedy = f"Correct its add_{role}_token or its {role} token."
            yield Mismatch("special_tokens", claim, "Every prompt would reach it with other tokens.", remedy)

    def _hidden_token(self, ours: Conventions, theirs: Conventions, candidate: LogitSource) -> Mismatch | None:
        """Engines leave control tokens out of a reply, which loses a tag such as <think>."""
        shown = [token for token, is_hidden in ours.added_tokens.items() if not is_hidden]
        hidden = [token for token in shown if theirs.added_tokens.get(token) and token not in theirs.special.stops]
        text, source = self._text_of(hidden, candidate), "".join(ours.templates.values())
        for token in hidden:
            if (spelling := text.join([token])) in source and not spelling.startswith(_LOOKS_SPECIAL):
                claim = f"hides {text.label(token)} in its replies, where the reference shows it."
                return Mismatch("special_tokens", claim, "It is marked as a control token.", "Mark it as an added one.")
        return None

    def _text_of(self, tokens: Sequence[int], candidate: LogitSource) -> TokenText:
        pieces: dict[int, bytes] = {}
        for side in (candidate, self.reference):
            if side.vocabulary:
                pieces |= side.vocabulary.pieces(tokens)
        return TokenText(pieces)


def _stop_remedy(ours: Conventions, theirs: Conventions, missing: frozenset[int]) -> str:
    if theirs.engine == "transformers":
        return "Correct eos_token_id in its generation_config.json and config.json, and its tokenizer's eos_token."
    if theirs.special.eos not in ours.special.named_stops or ours.special.eos not in theirs.special.named_stops:
        return "Correct tokenizer.ggml.eos_token_id."
    if missing:
        return f"Set tokenizer.ggml.eot_token_id to {min(missing)}."
    return "Correct or remove its eot, eom or fim token id."


def _sentence(contradiction: Contradiction) -> str:
    return visible(f"{contradiction.key} {contradiction.clause}.")


def _contradiction(contradiction: Contradiction) -> Mismatch:
    claim = f"has a config that engines read differently: {_sentence(contradiction)}"
    return Mismatch("config", claim, contradiction.consequence, contradiction.remedy)


def _setting_mismatch(label: str, ours: Stated, theirs: Stated) -> Mismatch:
    claim = f"has {theirs.text} for its {label}, where the reference has {ours.text}."
    if isinstance(ours.value, list) and isinstance(theirs.value, list):
        place = next(
            (i for i, (a, b) in enumerate(zip(ours.value, theirs.value, strict=False)) if not settings.are_equal(a, b)),
            None,
        )
        if place is not None:
            a, b = Stated(ours.value[place]).text, Stated(theirs.value[place]).text
            claim = f"has {b} at place {place} of its {label}, where the reference has {a}."
    where = f"It is set by {theirs.key}." if theirs.key else f"It leaves out what the reference sets by {ours.key}."
    return Mismatch("config", visible(claim), visible(where) if ours.key or theirs.key else "")


def _passages_for(conventions: Conventions, vocabulary: Vocabulary, width: int, text: str) -> tuple[Passage, ...]:
    """List what to tokenize: the compared text, the probes, the added tokens and each word of the vocabulary."""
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


def _tokenization_mismatch(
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
        unmatched = [split for split in found[passage] if not any(np.array_equal(split, one) for one in originals)]
        if unmatched and (is_same_engine or len(unmatched) == len(found[passage])):
            ours, theirs = probes.parting(originals[-1], unmatched[0]) or ([], [])
            return _split_mismatch(reference, candidate, Example(f"In {passage.name}", label(ours), label(theirs)))
    if reference.decoded_probe and candidate.decoded_probe and reference.decoded_probe != candidate.decoded_probe:
        example = Example.of_texts("For the built-in probe", reference.decoded_probe, candidate.decoded_probe)
        claim = "turns tokens back into other text than the reference does."
        return Mismatch("tokenization", claim, remedy=_TOKENIZER_REMEDY, example=example)
    for key, effect in candidate.tokenizer_options.items():
        if key not in reference.tokenizer_options:
            return Mismatch("tokenization", f"{effect}, and the reference does not.", remedy=f"Remove its {key}.")
    return None


def _split_mismatch(reference: Conventions, candidate: Conventions, example: Example) -> Mismatch:
    if candidate.lacks_pre_tokenizer and not reference.lacks_pre_tokenizer:
        claim = "names no pre-tokenizer, so llama.cpp splits text into other tokens than the reference does."
        return Mismatch("tokenization", claim, remedy="Convert it again with a current llama.cpp.", example=example)
    claim = "splits text into other tokens than the reference does."
    return Mismatch("tokenization", claim, remedy=_TOKENIZER_REMEDY, example=example)


def _portable(text: str) -> str:
    """llama.cpp normalises nothing, and puts a space even before a space. No conversion can change either.

    A tokenizer that transformers has saved again may have lost the rule that cuts blanks off a digit.
    """
    return re.sub(r"(?<!\s)\s{2,}(?=\d)", " ", unicodedata.normalize("NFC", text).strip())
