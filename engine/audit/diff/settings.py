"""What differs between two models besides their weights: config, tokenizer, special tokens and chat templates."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from engine.audit.diff.result import Aspect, Setting
from engine.audit.weights.description import Description
from engine.core.wording import count, excerpt, visible

_LONGEST_LIST = 32  # that is shown whole
_LONGEST_GIST = 60
_MOST_ITEMS = 200  # of those that differ in a longer one


def compare(a: Description, b: Description, *, is_in_file: bool, across_formats: bool) -> Iterator[Setting]:
    """Across formats, only what both of them state can be compared."""
    parts: list[tuple[Aspect, dict[str, Any], dict[str, Any]]]
    if across_formats:
        a_sizes, b_sizes = ({label: value for label, (_, value) in side.sizes.items()} for side in (a, b))
        parts = [
            ("config", *_shared(a_sizes, b_sizes)),
            ("special tokens", *_shared(a.special_tokens, b.special_tokens)),
        ]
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
    for name, noun, our_items, their_items in (
        ("vocabulary", "token", a.tokens, b.tokens),
        ("merges", "merge", _items(a.merges), _items(b.merges)),
    ):
        if not across_formats or (our_items and their_items):
            yield from _by_item("tokenizer", name, noun, our_items, their_items, is_in_file)


def of_text(name: str, a: str, b: str) -> Setting:
    return Setting("text", name, a, b, True, _note_on_lines(a, b))


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a == b) or repr(a) == repr(b)  # NaN is equal to nothing


def _shared(a: dict[str, Any], b: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    keys = [key for key in a if key in b]
    return {key: a[key] for key in keys}, {key: b[key] for key in keys}


def _items(value: Any) -> dict[int, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _note_on_lines(a: str | None, b: str | None) -> str:
    """Long texts often start alike, so their openings would say nothing."""
    if a is None or b is None or max(len(a), len(b)) <= _LONGEST_GIST:
        return ""
    start = next(
        (place for place, pair in enumerate(zip(a, b, strict=False)) if len(set(pair)) > 1), min(len(a), len(b))
    )
    return f"They part at character {start + 1:,}: “{excerpt(a[start:], 30)}” → “{excerpt(b[start:], 30)}”"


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
    shown = f"; the first {_MOST_ITEMS} are shown" * (len(places) > _MOST_ITEMS)
    note = f"{len(a):,} → {count(len(b), noun)}, with {count(len(places), 'difference')}{shown}"
    yield Setting(aspect, name, before, after, is_in_file, note)
