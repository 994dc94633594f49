"""A chat is put through a model's template. Of its tokens, only the assistant's are scored."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from engine.compare.inputs.layout import shared_length
from engine.compare.inputs.vocabulary import Chat, Message, Vocabulary
from engine.core.errors import AnchorscopeError

_TYPED_ROLE = re.compile(r"^(system|user|assistant): ?", re.IGNORECASE | re.MULTILINE)
# What a chat can hold beside its text, with the keys of a reply that hold it. The tools are the whole chat's.
_EXTRAS = {"tools": (), "tool calls": ("tool_calls",), "reasoning": ("reasoning_content", "thinking")}


def typed_chat(text: str) -> list[Message]:
    """A line that starts with `system:`, `user:` or `assistant:` begins a turn. What comes before any is the user's."""
    first, *rest = _TYPED_ROLE.split(text)
    turns = [*([("user", first)] if first.strip() else []), *zip(rest[::2], rest[1::2], strict=True)]
    return [{"role": role.lower(), "content": content.strip()} for role, content in turns]


def replies_in(messages: Sequence[Message]) -> list[int]:
    """Give the places of the assistant's messages. One that opens the chat answers nothing, and is only context."""
    return [turn for turn, message in enumerate(messages) if turn and message["role"] == "assistant"]


def scored_sequences(chat: Chat, vocabulary: Vocabulary) -> Iterator[tuple[list[int], list[int]]]:
    """Yield a chat's tokens, with the prefix length before each of the assistant's, its closing token included.

    Some templates rewrite earlier replies, for instance to drop their reasoning. Such a reply is a sequence of its own.
    """
    tokens: list[int] = []
    scored: list[int] = []
    for turn in replies_in(chat):
        asked = vocabulary.render_chat(Chat(chat[:turn], chat.tools, chat.where), open_reply=True)
        answered = _answered(chat, turn, vocabulary)
        start = _start_of_reply(chat[turn], answered, shared_length(asked, answered))
        whole, before = (vocabulary.encode(text, control=True) for text in (answered, answered[:start]))
        if whole[: len(tokens)] != tokens:
            yield tokens, scored
            scored = []
        tokens = whole
        scored += range(max(shared_length(whole, before), 1), len(whole))
    yield tokens, scored


def ignored_by_template(chats: Sequence[Chat], vocabulary: Vocabulary) -> Iterator[str]:
    """Name what the chats hold and the template does not write, judging by the first chat that holds it."""
    for extra, keys in _EXTRAS.items():
        for chat, turn in islice(_replies_with(chats, keys), 1):
            reply = {key: value for key, value in chat[turn].items() if key not in keys}
            without = Chat([*chat[:turn], reply], chat.tools if keys else None, chat.where)
            with suppress(AnchorscopeError):  # a template that refuses the chat without it does not ignore it
                if _answered(chat, turn, vocabulary) == _answered(without, turn, vocabulary):
                    yield extra


def _replies_with(chats: Sequence[Chat], keys: tuple[str, ...]) -> Iterator[tuple[Chat, int]]:
    for chat in chats:
        yield from ((chat, turn) for turn in replies_in(chat) if (keys[0] in chat[turn] if keys else chat.tools))


def _answered(chat: Chat, turn: int, vocabulary: Vocabulary) -> str:
    """Render a chat to the end of that turn. The model writes no closing newline."""
    return vocabulary.render_chat(Chat(chat[: turn + 1], chat.tools, chat.where), open_reply=False).rstrip()


def _start_of_reply(reply: Message, answered: str, start: int) -> int:
    """Pass over a template's own words before the reply's text, such as empty reasoning. The model's own are kept."""
    reasoning = reply.get("reasoning_content", "").strip()
    if "tool_calls" in reply or (reasoning and reasoning in answered[start:]):
        return start
    return max(start, answered.find(reply["content"].strip(), start))
