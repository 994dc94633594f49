"""Token ids come as bare arrays, or as the records that a tokenizer or a trainer saves, with their masks."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from engine.compare.inputs.containers import Contents, Warn, fields_of, nested
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import count

TOKEN_FIELDS = ("input_ids", "token_ids", "prompt_token_ids", "tokens", "ids")

_EXAMPLE = '[1, 504, 17] or {"input_ids": [1, 504, 17]}'
_MASKS = ("attention_mask", "labels", "completion_mask", "assistant_masks")
_NO_LABEL = -100

_TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]
_Mask = list[Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] | bool]


def is_tokens(value: Any) -> bool:
    if isinstance(value, dict):
        return "input_ids" in value or any(is_tokens(value.get(key)) for key in TOKEN_FIELDS)
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)


def sequences_in(contents: Contents, warn: Warn) -> list[tuple[np.ndarray, np.ndarray]]:
    """Give each sequence without its padding, and the length of the prefix before each token that is scored."""
    sequences, padding, unscored, has_other_labels = [], 0, 0, False
    for where, value in contents.required_records(_EXAMPLE):
        for tokens, masks in _unbatched(value, where):
            is_real = masks.pop("attention_mask", np.ones(len(tokens))) != 0
            if (labels := masks.pop("labels", None)) is not None:
                if len(labels) == len(tokens) and np.all((labels == tokens) | (labels == _NO_LABEL)):
                    masks["labels"] = labels != _NO_LABEL
                else:
                    has_other_labels = True
            is_scored = np.all([np.ones(len(tokens)), *masks.values()], axis=0)[is_real][1:]
            sequences.append((tokens[is_real], np.flatnonzero(is_scored) + 1))
            padding, unscored = padding + int((~is_real).sum()), unscored + int((~is_scored).sum())
    name = contents.name
    if padding:
        warn(
            f"The attention mask of {name} removed {count(padding, 'pad token')}. "
            "For a dump that has rows for them, give the ids without the mask."
        )
    if unscored:
        warn(f"The labels or masks of {name} leave {count(unscored, 'token')} unscored, as context only.")
    if has_other_labels:
        warn(f"Some labels of {name} were ignored, since they are not the input ids in the same places.")
    return sequences


def _is_list(value: Any) -> bool:
    """A classifier's label is a number or a word, and is no mask."""
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def _unbatched(value: Any, where: str) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield each sequence of a record with its masks. A tokenizer that is given several texts returns a batch."""
    record = value if isinstance(value, dict) else {"input_ids": value}
    if (key := next((key for key in TOKEN_FIELDS if key in record), None)) is None:
        raise AnchorscopeError(
            f"{where} has no “input_ids”; it has {fields_of([record])}.",
            "Put the ids under that name. Texts (--text) and chats (--chat) are tokenized for you.",
        )
    ids = nested(record[key], f"{where}: “{key}”")
    masks = {name: nested(record[name], f"{where}: “{name}”") for name in _MASKS if _is_list(record.get(name))}
    if not (isinstance(ids, list) and ids and isinstance(ids[0], list)):
        ids, masks = [ids], {name: [mask] for name, mask in masks.items()}
    for place, one in enumerate(ids):
        try:
            tokens = np.array(jsonio.convert_record(one, _TokenIds, where), np.uint32)
        except AnchorscopeError as error:
            raise AnchorscopeError(error.cause, f"Save one record a line, such as {_EXAMPLE}.") from error
        own = {}
        for name, batch in masks.items():
            mask = batch[place] if isinstance(batch, list) and place < len(batch) else []
            own[name] = np.array(jsonio.convert_record(mask, _Mask, f"{where}: “{name}”"), np.int64)
            if len(own[name]) != len(tokens) and name != "labels":  # which may be those of another task
                raise AnchorscopeError(
                    f"{where} has {count(len(tokens), 'id')} and {len(own[name]):,} in “{name}”.",
                    "Give one for each id, or leave that field out.",
                )
        yield tokens, own
