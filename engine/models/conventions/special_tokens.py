"""Special tokens are those that a model stops at, and those that its tokenizer puts round a text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from engine.models.conventions import gguf_tokenizer

_DEFAULT_IDS = {"llama": {"bos": 1, "eos": 2}, "gpt2": {"bos": 11, "eos": 11}}  # llama.cpp's, by kind of tokenizer

Added = frozenset[int | None]  # None is no token. Files can state two ways, and none where there is no tokenizer.


@dataclass(frozen=True)
class SpecialTokens:
    bos: int | None
    eos: int | None  # the tokenizer's own
    named_stops: frozenset[int]  # all that any of its files calls an end, since engines read different files
    stops: frozenset[int]  # those at which its own engine ends a reply
    before: Added  # what is put before a text
    after: Added


@dataclass(frozen=True)
class Difference:
    name: Literal["stop tokens", "token before a text", "token after a text"]
    original: frozenset[int | None]
    copy: frozenset[int | None]
    missing: frozenset[int] = frozenset()  # stop tokens that the copy's engine would run past
    invented: frozenset[int] = frozenset()  # those that only the copy names


def of_gguf(metadata: Mapping[str, Any]) -> SpecialTokens:
    model, spellings = metadata.get("tokenizer.ggml.model"), metadata["tokenizer.ggml.tokens"]
    bos, eos, *others = (
        token
        if type(token := metadata.get(f"tokenizer.ggml.{role}_token_id")) is int and 0 <= token < len(spellings)
        else _DEFAULT_IDS.get(str(model), {}).get(role)
        for role in ("bos", "eos", "eot", "eom")
    )
    by_name = frozenset(map(spellings.index, gguf_tokenizer.stops_by_name(spellings)))
    # The converter adds an end of turn that the folder never named. That changes nothing if llama.cpp knows it anyway.
    named = _ids([eos]) | (_ids(others) - by_name)
    # It also stops at these three, which is harmless while they are the control tokens that they should be.
    types = metadata.get("tokenizer.ggml.token_type") or []
    fillers = _ids(metadata.get(f"tokenizer.ggml.fim_{role}_token_id") for role in ("pad", "rep", "sep"))
    named |= {token for token in fillers if types[token : token + 1] == [gguf_tokenizer.NORMAL]}
    before = {bos if gguf_tokenizer.adds_start_token(metadata) else None}
    if model == "gemma4":  # llama.cpp adds what transformers leaves to the chat template, and no file can change that
        before = set()
    after = {eos if metadata.get("tokenizer.ggml.add_eos_token") else None}
    return SpecialTokens(bos, eos, named, named | by_name, frozenset(before), frozenset(after))


def of_folder(
    config: Mapping[str, Any],
    tokenizer_config: Mapping[str, Any],
    bos: int | None,
    eos: int | None,
    encode: Callable[[bool], Sequence[int]] | None,
) -> SpecialTokens:
    """Read the special tokens of a folder. `config` is by dotted key.

    `encode` gives any one word's tokens, with or without what the tokenizer adds.
    """
    configured = _ids([config.get("eos_token_id")]) or _ids([config.get("text_config.eos_token_id")])
    has_generation_config = any(key.startswith("generation_config.") for key in config)
    stops = _ids([config.get("generation_config.eos_token_id")]) if has_generation_config else configured
    before: set[int | None] = set()
    after: set[int | None] = set()
    if encode:
        plain, whole = encode(False), encode(True)
        before.add(whole[0] if whole[:1] != plain[:1] else None)
        after.add(whole[-1] if whole[-1:] != plain[-1:] else None)
    # transformers 5 passes over these two beside a tokenizer.json. Version 4 and llama.cpp's converter obey them.
    for added, key, token in ((before, "add_bos_token", bos), (after, "add_eos_token", eos)):
        if isinstance(tokenizer_config.get(key), bool):
            added.add(token if tokenizer_config[key] else None)
    return SpecialTokens(bos, eos, stops | configured | _ids([eos]), stops, frozenset(before), frozenset(after))


def differences(original: SpecialTokens, copy: SpecialTokens) -> Iterator[Difference]:
    """Find where a copy departs from its original. It need not repeat an end that its engine knows by name."""
    missing = (original.stops & original.named_stops) - copy.stops
    invented = copy.named_stops - original.named_stops - original.stops
    lost_its_end = original.eos in original.stops and original.eos not in copy.named_stops
    if original.named_stops and (missing or invented or lost_its_end):
        stated = copy.named_stops - missing
        expected = original.named_stops & original.stops or original.named_stops
        yield Difference("stop tokens", expected, stated, missing, invented)
    if original.before and (before := copy.before - original.before):
        yield Difference("token before a text", original.before, before)
    if original.after and (after := copy.after - original.after):
        yield Difference("token after a text", original.after, after)


def _ids(values: Iterable[Any]) -> frozenset[int]:
    """Each value is an id, a list of them, or nothing."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return frozenset(item for item in items if type(item) is int)
