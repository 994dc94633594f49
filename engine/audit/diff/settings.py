"""This module compares two models' configs, tokenizers, special tokens and chat templates."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.audit.diff.result import Aspect, SettingChange
from engine.audit.weights.structure import Model
from engine.core.errors import first_line
from engine.core.wording import count, excerpt, visible
from engine.models.conventions import gguf_tokenizer, probes, settings, special_tokens
from engine.models.description import CONTROL_TOKENS, Description

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_LONGEST_LIST = 32  # that is shown whole
_LONGEST_EXCERPT = 60
_LONGEST_QUOTE = 30
_MOST_NAMED = 3  # in a note
_MOST_ITEMS = 200  # of those that differ in a longer one
_Difference = tuple[Aspect, str, str | None, str | None, str]  # its name, the folder's value, the file's, and a note
# Without transformers, what any other key of a config is when it is left out is not known.
_KNOWN_BY_DEFAULT = "RoPE scaling", "RoPE attention factor", "causal attention"


def compare(a: Description, b: Description, *, is_in_file: bool, across_formats: bool) -> Iterator[SettingChange]:
    """Across formats, this compares only what both hold in the same form. `compare_with_gguf` does the rest."""
    parts: list[tuple[Aspect, dict[str, Any], dict[str, Any]]]
    if across_formats:
        parts = [("special tokens", *_shared(a.special_tokens, b.special_tokens))]
    else:
        parts = [
            ("config", a.config, b.config),
            ("tokenizer", a.tokenizer, b.tokenizer),
            ("special tokens", a.special_tokens, b.special_tokens),
        ]
    parts.append(("chat template", a.chat_templates, b.chat_templates))
    for aspect, ours, theirs in parts:
        for key in ours | theirs:
            if key in ours and key in theirs and _are_equal(ours[key], theirs[key]):
                continue
            if any(len(_items(side.get(key))) > _LONGEST_LIST for side in (ours, theirs)):
                yield from _by_item(aspect, key, "item", _items(ours.get(key)), _items(theirs.get(key)), is_in_file)
            else:
                before, after = (_text(side[key]) if key in side else None for side in (ours, theirs))
                yield SettingChange(aspect, key, before, after, is_in_file, _first_difference(before, after))
    ours_by_id, theirs_by_id = (_without_padding(side.tokens) if across_formats else side.tokens for side in (a, b))
    for name, noun, our_items, their_items in (
        ("vocabulary", "token", ours_by_id, theirs_by_id),
        ("merges", "merge", _items(a.merges), _items(b.merges)),
    ):
        if not across_formats or (our_items and their_items):
            yield from _by_item("tokenizer", name, noun, our_items, their_items, is_in_file)


def of_text(name: str, a: str, b: str) -> SettingChange:
    return SettingChange("text", name, a, b, True, _first_difference(a, b))


def _without_padding(tokens: dict[int, str]) -> dict[int, str]:
    """llama.cpp's converter gives a name to each row of the embeddings that has no token."""
    return {token: spelling for token, spelling in tokens.items() if spelling != f"[PAD{token}]"}


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a == b) or repr(a) == repr(b)  # NaN is equal to nothing


def _shared(a: dict[str, Any], b: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The converter makes control tokens of more than a folder does, so those two lists say nothing."""
    keys = [key for key in a if key in b and key != CONTROL_TOKENS]
    return {key: a[key] for key in keys}, {key: b[key] for key in keys}


def _items(value: Any) -> dict[int, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _first_difference(a: str | None, b: str | None) -> str:
    """Say where two texts first differ, unless excerpts show them whole. Long texts often start alike."""
    if a is None or b is None or all(excerpt(text, _LONGEST_EXCERPT) == text for text in (a, b)):
        return ""
    start = next(
        (place for place, pair in enumerate(zip(a, b, strict=False)) if len(set(pair)) > 1), min(len(a), len(b))
    )
    return (
        f"They part at character {start + 1:,}: {_quoted(a[start:]) or 'the end'} → {_quoted(b[start:]) or 'the end'}"
    )


def _quoted(text: str) -> str:
    """Quote the start of a text with all its white space. A text of nothing but spaces is given as their count."""
    if not text.strip(" "):
        return count(len(text), "space") if text else ""
    shown = visible(text[:_LONGEST_QUOTE]).replace("\xa0", "\\xa0")
    return f"“{shown}…”" if len(text) > _LONGEST_QUOTE else f"“{shown}”"


def _by_item(
    aspect: Aspect, name: str, noun: str, a: Mapping[int, Any], b: Mapping[int, Any], is_in_file: bool
) -> Iterator[SettingChange]:
    """Report a long list as one setting, which holds the first of the items that differ."""
    places = [
        place
        for place in sorted(a.keys() | b.keys())
        if place not in a or place not in b or not _are_equal(a[place], b[place])
    ]
    if not places:
        return
    before, after = (
        "\n".join(f"{place} {visible(_text(side[place]))}" for place in places[:_MOST_ITEMS] if place in side)
        if side
        else None
        for side in (a, b)
    )
    named = ", ".join(
        f"{place} "
        + " → ".join(_quoted(_text(side[place])) or "empty" if place in side else "absent" for side in (a, b))
        for place in places[:_MOST_NAMED]
    )
    if len(places) > _MOST_NAMED:
        named += ", …"
    if len(places) > _MOST_ITEMS:
        named += f"; the first {_MOST_ITEMS} are shown"
    amount = count(len(b), noun) if len(a) == len(b) else f"{len(a):,} → {count(len(b), noun)}"
    note = f"{amount}, with {count(len(places), 'difference')}: {named}"
    yield SettingChange(aspect, name, before, after, is_in_file, note)


def compare_with_gguf(a: Model, b: Model, tokenizer_file: Path | None, warnings: list[str]) -> Iterator[SettingChange]:
    """Compare a GGUF file's settings with a folder's, in either order. `tokenizer_file` is the folder's."""
    folder, converted = (b, a) if a.is_gguf else (a, b)
    for aspect, name, ours, theirs, note in _differences(folder, converted, tokenizer_file, warnings):
        before, after = (theirs, ours) if a.is_gguf else (ours, theirs)
        yield SettingChange(aspect, name, before, after, False, note)


def _differences(
    folder: Model, converted: Model, tokenizer_file: Path | None, warnings: list[str]
) -> Iterator[_Difference]:
    assert converted.weights is not None
    metadata = converted.weights.files[0].metadata
    is_llama = folder.description.config.get("model_type") == "llama"
    stated = settings.of_config(folder.description.config), settings.of_gguf(metadata, converted.weights.files)
    for label, ours, theirs in settings.differences(*stated, across_formats=True):
        if ours.key or label in _KNOWN_BY_DEFAULT or (label == "rotated dimensions" and is_llama):
            yield "config", label, ours.text, theirs.text, ""
    for key in settings.lacking_in_gguf(metadata):
        yield "config", key, "needed", None, "The GGUF file lacks it, so llama.cpp cannot load it."
    if not gguf_tokenizer.has_vocabulary(metadata):
        return
    try:
        written = probes.read_tokenizer(tokenizer_file) if tokenizer_file else None
    except Exception as error:  # the tokenizers library raises nothing narrower
        warnings.append(f"The folder's tokenizer.json could not be run: {first_line(error)}")
        written = None
    described = folder.description
    ids = {spelling: token for token, spelling in described.tokens.items()}
    bos, eos = (ids.get(described.special_tokens.get(role, "")) for role in ("bos_token", "eos_token"))
    encode = (lambda adds: written.encode("a", add_special_tokens=adds).ids) if written else None
    original = special_tokens.of_folder(described.config, described.tokenizer, bos, eos, encode)
    for one in special_tokens.differences(original, special_tokens.of_gguf(metadata)):
        yield "special tokens", one.name, _spelled(one.original, folder), _spelled(one.copy, converted), ""
    if gguf_tokenizer.lacks_pre_tokenizer(metadata):
        note = "The GGUF file names none, so llama.cpp splits text by rules that are not the model's."
        yield "tokenizer", gguf_tokenizer.PRE_TOKENIZER, "that of its tokenizer", None, note
    elif written and gguf_tokenizer.can_build(metadata):
        yield from _splitting(written, gguf_tokenizer.build(metadata))
    else:
        warnings.append("How the two split text was not compared. Compare does that, with llama.cpp if need be.")


def _splitting(written: "Tokenizer", built: "Tokenizer") -> Iterator[_Difference]:
    added = written.get_added_tokens_decoder()
    tokens = [token for token in sorted(added) if token < built.get_vocab_size() and added[token].content.strip()]
    texts = {"splitting of a probe text": probes.PROBE}
    if probes.encode(written, together := "".join(added[token].content for token in tokens), True) == tokens:
        texts["splitting of the added tokens"] = together
    for name, text in texts.items():
        if apart := probes.parting(*(probes.encode(side, text, True) for side in (written, built))):
            ours, theirs = (
                " ".join(f"“{visible(str(side.id_to_token(token)))}”" for token in split)
                for side, split in zip((written, built), apart, strict=True)
            )
            yield "tokenizer", name, ours, theirs, ""


def _spelled(tokens: Iterable[int | None], model: Model) -> str:
    ids = sorted(token for token in tokens if token is not None)
    return ", ".join(model.description.tokens.get(token, f"id {token}") for token in ids) or settings.OFF
