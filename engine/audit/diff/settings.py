"""What differs between two models besides their weights: config, tokenizer, special tokens and chat templates."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from engine.audit.diff.result import Aspect, Setting
from engine.core.wording import count, excerpt, visible
from engine.models.description import CONTROL_TOKENS, Description

_LONGEST_LIST = 32  # that is shown whole
_LONGEST_GIST = 60
_LONGEST_QUOTE = 30
_MOST_NAMED = 3  # in a note
_MOST_ITEMS = 200  # of those that differ in a longer one


def compare(a: Description, b: Description, *, is_in_file: bool, across_formats: bool) -> Iterator[Setting]:
    """Across formats, only what both hold in the same form. `conversion` compares the rest."""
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
                yield Setting(aspect, key, before, after, is_in_file, _note_on_lines(before, after))
    ours_by_id, theirs_by_id = (_without_padding(side.tokens) if across_formats else side.tokens for side in (a, b))
    for name, noun, our_items, their_items in (
        ("vocabulary", "token", ours_by_id, theirs_by_id),
        ("merges", "merge", _items(a.merges), _items(b.merges)),
    ):
        if not across_formats or (our_items and their_items):
            yield from _by_item("tokenizer", name, noun, our_items, their_items, is_in_file)


def of_text(name: str, a: str, b: str) -> Setting:
    return Setting("text", name, a, b, True, _note_on_lines(a, b))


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


def _note_on_lines(a: str | None, b: str | None) -> str:
    """Long texts often start alike, so their openings would say nothing. Nor would an excerpt that drops spaces."""
    if a is None or b is None or all(excerpt(text, _LONGEST_GIST) == text for text in (a, b)):
        return ""
    start = next(
        (place for place, pair in enumerate(zip(a, b, strict=False)) if len(set(pair)) > 1), min(len(a), len(b))
    )
    return (
        f"They part at character {start + 1:,}: {_quoted(a[start:]) or 'the end'} → {_quoted(b[start:]) or 'the end'}"
    )


def _quoted(text: str) -> str:
    """The start of a text with all its white space, which is named where there is nothing else."""
    if not text.strip(" "):
        return count(len(text), "space") if text else ""
    shown = visible(text[:_LONGEST_QUOTE]).replace("\xa0", "\\xa0")
    return f"“{shown}{'…' * (len(text) > _LONGEST_QUOTE)}”"


def _by_item(
    aspect: Aspect, name: str, noun: str, a: Mapping[int, Any], b: Mapping[int, Any], is_in_file: bool
) -> Iterator[Setting]:
    """One setting for a long list, which holds the first of the items that differ."""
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
    named += ", …" * (len(places) > _MOST_NAMED)
    shown = f"; the first {_MOST_ITEMS} are shown" * (len(places) > _MOST_ITEMS)
    amount = count(len(b), noun) if len(a) == len(b) else f"{len(a):,} → {count(len(b), noun)}"
    note = f"{amount}, with {count(len(places), 'difference')}: {named}{shown}"
    yield Setting(aspect, name, before, after, is_in_file, note)
