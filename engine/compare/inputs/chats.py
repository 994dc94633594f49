"""Chats are read from a file or from typed text. Of a chat's tokens, only the assistant's are scored."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from engine.compare.inputs.layout import shared_length
from engine.compare.inputs.vocabulary import Message, Vocabulary
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.records import read_records

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_TYPED_ROLE = re.compile(r"^(system|user|assistant): ?", re.IGNORECASE | re.MULTILINE)


class _TextPart(msgspec.Struct):
    text: str


class _Message(msgspec.Struct):
    role: str
    content: str | list[_TextPart] | None = None


class _Chat(msgspec.Struct):
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]


def read_chats(path: Path) -> list[list[Message]]:
    chats = []
    for where, value in read_records(path):
        chat = jsonio.convert(_with_lower_keys(value), _Chat, where)
        messages = [_tidied(_with_lower_keys(message), where) for message in chat.messages]
        if not any(message["role"] == "assistant" for message in messages[1:]):
            raise AnchorscopeError(
                f"{where} has no reply from the assistant, so it gives no rows.", "Add one, or remove the chat."
            )
        chats.append(messages)
    return chats


def typed_chat(text: str) -> list[Message]:
    """A line that starts with `system:`, `user:` or `assistant:` begins a turn. What comes before any is the user's."""
    first, *rest = _TYPED_ROLE.split(text)
    turns = [*([("user", first)] if first.strip() else []), *zip(rest[::2], rest[1::2], strict=True)]
    return [{"role": role.lower(), "content": content.strip()} for role, content in turns]


def _with_lower_keys(value: Any) -> Any:
    return {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else value


def _tidied(message: Message, where: str) -> Message:
    """Return the message with a plain role and text. Other keys, such as tool calls, are the template's business."""
    parsed = jsonio.convert(message, _Message, f"{where}: a message")
    if (role := parsed.role.strip().lower()) not in _ROLES:  # a misspelt reply would silently go unscored
        raise AnchorscopeError(f"{where} has the role {parsed.role!r}.", f"Use one of {', '.join(_ROLES)}.")
    if "content" not in message and not message.keys() & {"tool_calls", "function_call"}:
        raise AnchorscopeError(f"{where} has a message with no “content”.", "Put its text under that key.")
    text = "".join(part.text for part in parsed.content) if isinstance(parsed.content, list) else parsed.content
    return message | {"role": role, "content": text or ""}


def scored_sequences(messages: Sequence[Message], vocabulary: Vocabulary) -> Iterator[tuple[list[int], list[int]]]:
    """Yield a chat's tokens, with the prefix length before each of the assistant's, its closing token included.

    Some templates rewrite earlier replies, for instance to drop their reasoning. Such a reply is a sequence of its own.
    """
    tokens: list[int] = []
    scored: list[int] = []
    for turn, message in enumerate(messages):
        if message["role"] != "assistant" or not turn:
            continue
        asked = vocabulary.render_chat(messages[:turn], open_reply=True)
        # The model writes no closing newline.
        answered = vocabulary.render_chat(messages[: turn + 1], open_reply=False).rstrip()
        start = shared_length(asked, answered)
        # A template may put words of its own, such as empty reasoning, before the reply.
        start = max(start, answered.find(message["content"].strip(), start))
        whole, before = (vocabulary.encode(text, control=True) for text in (answered, answered[:start]))
        if whole[: len(tokens)] != tokens:
            yield tokens, scored
            scored = []
        tokens = whole
        scored += range(max(shared_length(whole, before), 1), len(whole))
    yield tokens, scored
