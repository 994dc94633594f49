"""A user's text, chats, token ids and prompts are read, and turned into sequences of tokens.

A chat goes through the model's chat template, and only the assistant's tokens are scored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from engine.compare.inputs.layout import Layout, Tokens, check_row_count, shared_length
from engine.compare.inputs.vocabulary import Message, Vocabulary
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.options import Option
from engine.core.records import read_records
from engine.core.results import Input

DEFAULT_CONTEXT = 512
MAX_TOKENIZED_CHARACTERS = 2**25
MAX_PROMPTS_BYTES = 2**24
ROW_FILES = "text", "chat", "tokens"  # a job takes at most one

_UNSETTLED_TOKENS = 4096  # at the end of a text's start, which what follows might change
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")

_TokenIds = Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(min_length=1)]


@dataclass(frozen=True)
class RowOptions:
    """These options choose the rows that a job works on."""

    text: Annotated[Path | None, Option("Text", "a text file to score")] = None
    chat: Annotated[Path | None, Option("or chats", "JSON Lines of messages; the assistant’s tokens are scored")] = None
    tokens: Annotated[Path | None, Option("or token ids", "JSON Lines, one array of ids a line")] = None
    context: Annotated[
        int | None, Option("Context", "the length of a text’s sequences", unset=f"{DEFAULT_CONTEXT} tokens", at_least=2)
    ] = None
    max_rows: Annotated[int | None, Option("Row limit", "stop after this many rows", unset="no limit", at_least=1)] = (
        None
    )


@dataclass(frozen=True)
class DecodeRowOptions(RowOptions):
    """These are the row options of a job that can also feed a model token by token."""

    decode: Annotated[bool, Option("Feed token by token", "feed tokens one at a time through each model’s cache")] = (
        False
    )


@dataclass(frozen=True, eq=False)
class Dataset:
    """It holds the user's files, which are read before any model is touched so that a bad one is refused at once."""

    options: RowOptions
    text: str | None
    chats: list[list[Message]]
    sequences: list[np.ndarray]
    prompts: list[str]
    files: tuple[Input, ...]

    @classmethod
    def read(cls, options: RowOptions, prompts: Path | None = None) -> "Dataset":
        given = {"text": options.text, "chat": options.chat, "tokens": options.tokens}
        return cls(
            options,
            read_text(options.text) if options.text else None,
            read_chats(options.chat) if options.chat else [],
            _read_token_sequences(options.tokens) if options.tokens else [],
            _read_prompts(prompts) if prompts else [],
            tuple(Input.from_file(role, path) for role, path in (given | {"prompts": prompts}).items() if path),
        )

    @property
    def has_rows(self) -> bool:
        return bool(self.options.text or self.options.chat or self.options.tokens)

    def require_rows(self) -> None:
        if not self.has_rows:
            raise AnchorscopeError(
                "There is no input to run on.", "Give a text (--text), chats (--chat) or token ids (--tokens)."
            )

    def lay_out(self, vocabulary: Vocabulary | None, limits: Iterable[int | None], enough: int | None) -> Layout:
        """Make one row for every position that has a next token, or in a chat, that the assistant wrote.

        With `enough`, it may end at any whole sequence past that many rows, so that a large file costs little.
        """
        kept: dict[str, tuple[Tokens, Tokens]] = {}
        row_count = 0
        for index, pair in enumerate(self._scored(vocabulary, limits, enough)):
            if len(pair[1]):
                kept[f"sequence-{index}"] = pair
            check_row_count(row_count := row_count + len(pair[1]), self.files[0].name)
            if enough and row_count > enough:
                break
        if not kept:
            raise AnchorscopeError(
                f"{self.files[0].name} gives no rows: a sequence needs at least two tokens.", "Give more input."
            )
        return Layout.of(list(kept), *zip(*kept.values(), strict=True))

    def encode_prompts(self, vocabulary: Vocabulary | None) -> list[list[int]]:
        """Control tokens are honoured here, so that a prompt can be written in the model's chat format."""
        if not self.prompts:
            return []
        vocabulary = _required(vocabulary, "prompts")
        lead = vocabulary.leading
        encoded = [vocabulary.encode(prompt, control=True) for prompt in self.prompts]
        return [tokens if tokens[: len(lead)] == lead else lead + tokens for tokens in encoded]

    def compared_text(self, layout: Layout, vocabulary: Vocabulary) -> str:
        """Give the user's own text that the rows and prompts cover. Token ids have none."""
        tokens, counts = np.unique(layout.tokens, return_counts=True)
        pieces = vocabulary.pieces(tokens.tolist())
        byte_count = sum(len(pieces.get(token, b"")) * n for token, n in zip(tokens.tolist(), counts, strict=True))
        text = self.text or "\n".join(message["content"] for chat in self.chats for message in chat)
        return "\n".join([text[:byte_count].encode()[:byte_count].decode(errors="ignore"), *self.prompts])

    def _scored(
        self, vocabulary: Vocabulary | None, limits: Iterable[int | None], enough: int | None
    ) -> Iterator[tuple[Tokens, Tokens]]:
        """Yield each sequence, with the length of the prefix before each of its rows."""
        for chat in self.chats:
            yield from scored_sequences(chat, _required(vocabulary, "chats"))
        context = self.options.context or min([DEFAULT_CONTEXT, *filter(None, limits)])
        for tokens in self.sequences if self.text is None else self._cut_text(vocabulary, context, enough):
            yield tokens, np.arange(1, len(tokens))

    def _cut_text(self, vocabulary: Vocabulary | None, context: int, enough: int | None) -> list[np.ndarray]:
        """Cut the text into sequences of `context` tokens, each with any BOS. The last may be shorter."""
        vocabulary = _required(vocabulary, "text")
        step = context - len(lead := vocabulary.leading)
        tokens = self._tokenize(vocabulary, enough and (enough // (context - 1) + 1) * step)
        return [np.array([*lead, *tokens[start : start + step]], np.uint32) for start in range(0, len(tokens), step)]

    def _tokenize(self, vocabulary: Vocabulary, wanted: int | None) -> list[int]:
        """Give all of the text's tokens, or the first `wanted`, tokenizing no more of it than they need."""
        text = self.text or ""
        length = wanted + _UNSETTLED_TOKENS if wanted else len(text)
        while min(length := 2 * length, len(text)) <= MAX_TOKENIZED_CHARACTERS:
            tokens = vocabulary.encode(text[:length], control=False)
            if length >= len(text) or (wanted and len(tokens) >= wanted + _UNSETTLED_TOKENS):
                return tokens[:wanted]
        raise AnchorscopeError(
            f"{self.files[0].name} has {len(text):,} characters; at most {MAX_TOKENIZED_CHARACTERS:,} are tokenized.",
            "Use a part of it, or give a lower row limit (--max-rows).",
        )


def _read_token_sequences(path: Path) -> list[np.ndarray]:
    try:
        return [
            np.array(jsonio.convert_record(value, _TokenIds, where), np.uint32) for where, value in read_records(path)
        ]
    except AnchorscopeError as error:
        raise AnchorscopeError(error.cause, "Save one JSON array of ids a line, such as [1, 504, 17].") from error


def _read_prompts(path: Path) -> list[str]:
    """Read one prompt a line, or a JSON array of them, which can also hold newlines."""
    text = read_text(path, MAX_PROMPTS_BYTES)
    try:
        written = jsonio.convert(jsonio.parse(text, path.name), list[str], path.name)
    except AnchorscopeError as error:
        written = text.split("\n")
        if path.suffix.lower() in (".json", ".jsonl") or text.lstrip().startswith("[\n"):  # its syntax is no prompt
            raise AnchorscopeError(
                error.cause, "Save a JSON array of strings, or a .txt file with one prompt a line."
            ) from error
    if not (prompts := [prompt for prompt in written if prompt.strip()]):
        raise AnchorscopeError(f"{path.name} holds no prompts.", "Write one prompt a line.")
    return prompts


def _required(vocabulary: Vocabulary | None, what: str) -> Vocabulary:
    if vocabulary is None or not vocabulary.can_encode:
        raise AnchorscopeError(
            f"No side has a tokenizer, so the {what} cannot be turned into tokens.",
            "Add the tokenizer's files to the model folder, or give token ids (--tokens) alone.",
        )
    return vocabulary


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
