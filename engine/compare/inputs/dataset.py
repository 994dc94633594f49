"""A user's texts, chats and token ids are read, each as a named set, and turned into sequences of tokens."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, get_args

import numpy as np

import resources
from engine.compare.inputs.chat_records import CHAT_FIELDS, chats_in
from engine.compare.inputs.chats import ignored_by_template, scored_sequences
from engine.compare.inputs.containers import MAX_READ_BYTES, Contents, unpacked_name
from engine.compare.inputs.layout import Layout, Tokens, check_row_count
from engine.compare.inputs.prompts import Prompt, checked, read_cases, read_prompts
from engine.compare.inputs.text_records import AS_IT_STANDS, read_texts, text_in
from engine.compare.inputs.token_records import TOKEN_FIELDS, sequences_in
from engine.compare.inputs.vocabulary import Chat, Vocabulary
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.options import Option, in_given_order
from engine.core.results import Input
from engine.core.wording import listed, numbered

BuiltIn = Literal["prose", "code", "multilingual", "chat"]

BUILT_IN: tuple[BuiltIn, ...] = get_args(BuiltIn)
CASES_SET = "prompts"
DEFAULT_CONTEXT = 512
MAX_TOKENIZED_CHARACTERS = 2**25

# A guess after a token or two has by far the largest KL, and would be too large a part of passages this short.
_BUILT_IN_PREFIX = 4
_UNSETTLED_TOKENS = 4096  # at the end of a text's start, which what follows might change
# Under a row limit, this much of a file is read. It allows for records that are mostly other fields, or prompts.
_LEAST_READ_BYTES, _READ_BYTES_PER_ROW = 2**24, 1024


@dataclass(frozen=True)
class RowOptions:
    """These options choose the rows that a job works on."""

    text: Annotated[
        tuple[Path, ...], Option("Texts", "plain text, or JSON Lines, Parquet or CSV, scored as its own set")
    ] = ()
    chat: Annotated[
        tuple[Path, ...], Option("Chats", "OpenAI, ShareGPT or Alpaca records; the assistant’s tokens are scored")
    ] = ()
    sets: Annotated[
        tuple[BuiltIn, ...], Option("Built-in sets", "a small built-in set", flag="--set", checked_on_resume=False)
    ] = ()
    tokens: Annotated[Path | None, Option("Token ids", "arrays of ids, or records with input_ids")] = None
    text_field: Annotated[
        str | None,
        Option(
            "Text field",
            f"the field or column that holds the text; “{AS_IT_STANDS}” scores the file as it stands",
            "NAME",
            unset="the evident one",
        ),
    ] = None
    context: Annotated[
        int | None, Option("Context", "the length of a text’s sequences", unset=f"{DEFAULT_CONTEXT} tokens", at_least=2)
    ] = None
    max_rows: Annotated[
        int | None, Option("Row limit", "keep only this many rows of each set", unset="no limit", at_least=1)
    ] = None
    flag_order: tuple[str, ...] = field(default=(), compare=False)  # the fields' names, as their flags were given


@dataclass(frozen=True)
class DecodeRowOptions(RowOptions):
    """These are the row options of a job that can also feed a model token by token."""

    decode: Annotated[bool, Option("Feed token by token", "feed tokens one at a time through each model’s cache")] = (
        False
    )


@dataclass(frozen=True)
class PromptOptions:
    prompt: Annotated[
        tuple[str, ...], Option("Prompt", "a text for the reference to continue; its continuation is scored")
    ] = ()
    message: Annotated[tuple[str, ...], Option("Message", "the same, put through the chat template")] = ()
    cases: Annotated[Path | None, Option("Cases", "the JSON Lines that Live keeps")] = None
    prompts: Annotated[Path | None, Option("Prompts", "one prompt a line; each is continued, but not scored")] = None


@dataclass(frozen=True, eq=False)
class InputSet:
    """It holds one file's passages, chats or token ids."""

    name: str
    file: Input
    passages: Sequence[str] = ()  # each is cut into sequences on its own
    chats: Sequence[Chat] = ()
    sequences: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # token ids, with the prefix length before each row
    least_prefix: int = 1  # the tokens that must come before a row of a passage
    is_cut: bool = False  # whether only the start of the file was read
    warnings: Sequence[str] = ()

    @classmethod
    def read(cls, role: str, path: Path, options: RowOptions | None = None) -> "InputSet":
        options, most_bytes = options or RowOptions(), MAX_READ_BYTES
        if options.max_rows:
            most_bytes = min(most_bytes, _LEAST_READ_BYTES + _READ_BYTES_PER_ROW * options.max_rows)
        if role == "text":
            contents = read_texts(path, options.text_field, most_bytes)
        else:
            contents = Contents.read(path, TOKEN_FIELDS if role == "tokens" else CHAT_FIELDS, most_bytes)
        warnings: list[str] = []
        return cls(
            passages=[text_in(contents, options.text_field, warnings.append)] if role == "text" else (),
            chats=chats_in(contents, warnings.append) if role == "chat" else (),
            sequences=sequences_in(contents, warnings.append) if role == "tokens" else (),
            name=unpacked_name(path).stem,
            file=Input.from_file(role, path),
            is_cut=contents.is_cut,
            warnings=warnings,
        )

    @classmethod
    def built_in(cls, name: BuiltIn | Literal["calibration"]) -> "InputSet":
        path = resources.SETS / ("chat.jsonl" if name == "chat" else f"{name}.toml")
        file = replace(Input.from_file("built-in set", path), name=name)
        if name == "chat":
            return cls(name, file, chats=cls.read("chat", path).chats)
        return cls(name, file, tomllib.loads(read_text(path))["passages"], least_prefix=_BUILT_IN_PREFIX)

    def lay_out(self, vocabulary: Vocabulary | None, context: int, enough: int | None, prefix: str = "") -> Layout:
        kept: dict[str, tuple[Tokens, Tokens]] = {}
        row_count = 0
        for index, pair in enumerate(() if self.is_cut and not enough else self._scored(vocabulary, context, enough)):
            if len(pair[1]):
                kept[f"{prefix}sequence-{index}"] = pair
            check_row_count(row_count := row_count + len(pair[1]), self.file.name)
            if enough and row_count > enough:
                break
        if self.is_cut and row_count < (enough or 1):
            raise AnchorscopeError(
                f"{self.file.name} is so large that only its start is read, and more rows than that were asked for.",
                f"Give a row limit (--max-rows){f' of at most {row_count:,}' if row_count else ''}, or a part of it.",
            )
        if not kept:
            raise AnchorscopeError(
                f"{self.file.name} gives no rows: a sequence needs at least two tokens.", "Give more input."
            )
        return Layout.of(list(kept), *zip(*kept.values(), strict=True))

    def covered_text(self, layout: Layout, vocabulary: Vocabulary) -> str:
        """Give as much of the set's own text as those rows cover. Token ids have none."""
        tokens, counts = np.unique(layout.tokens, return_counts=True)
        pieces = vocabulary.pieces(tokens.tolist())
        byte_count = sum(len(pieces.get(token, b"")) * n for token, n in zip(tokens.tolist(), counts, strict=True))
        text = "\n".join([*self.passages, *(message["content"] for chat in self.chats for message in chat)])
        return text[:byte_count].encode()[:byte_count].decode(errors="ignore")

    def _scored(
        self, vocabulary: Vocabulary | None, context: int, enough: int | None
    ) -> Iterator[tuple[Tokens, Tokens]]:
        """Yield each sequence, with the length of the prefix before each of its rows."""
        for chat in self.chats:
            yield from scored_sequences(chat, _required(vocabulary, "chats"))
        yield from self.sequences
        for text in self.passages:
            for tokens in self._cut(text, vocabulary, context, enough):
                yield tokens, np.arange(min(self.least_prefix, context - 1), len(tokens))

    def _cut(self, text: str, vocabulary: Vocabulary | None, context: int, enough: int | None) -> list[np.ndarray]:
        """Cut a text into sequences of `context` tokens, each with any BOS. The last may be shorter."""
        vocabulary = _required(vocabulary, "text")
        step = context - len(lead := vocabulary.leading)
        tokens = self._tokenize(text, vocabulary, enough and (enough // (context - 1) + 1) * step)
        return [np.array([*lead, *tokens[start : start + step]], np.uint32) for start in range(0, len(tokens), step)]

    def _tokenize(self, text: str, vocabulary: Vocabulary, wanted: int | None) -> list[int]:
        """Give all of the text's tokens, or the first `wanted`, tokenizing no more of it than they need."""
        length = wanted + _UNSETTLED_TOKENS if wanted else len(text)
        while min(length := 2 * length, len(text)) <= MAX_TOKENIZED_CHARACTERS:
            tokens = vocabulary.encode(text[:length], control=False)
            if length >= len(text) or (wanted and len(tokens) >= wanted + _UNSETTLED_TOKENS):
                return tokens[:wanted]
        raise AnchorscopeError(
            f"{self.file.name} has {len(text):,} characters; at most {MAX_TOKENIZED_CHARACTERS:,} are tokenized.",
            "Use a part of it, or give a lower row limit (--max-rows).",
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """It holds the user's files, which are read before any model is touched so that a bad one is refused at once."""

    options: RowOptions
    sets: Sequence[InputSet]
    prompts: Sequence[Prompt] = ()  # the cases come last
    cases: tuple[Prompt, ...] = ()
    other_files: tuple[Input, ...] = ()

    @classmethod
    def read(cls, options: RowOptions, asked: PromptOptions | None = None) -> "Dataset":
        asked = asked or PromptOptions()
        given = dict.fromkeys((option.name, value) for option, value in in_given_order(options))
        cases = [*map(Prompt, asked.prompt), *(Prompt(text, is_chat=True) for text in asked.message)]
        if options.tokens and (given or cases or asked.cases):  # only token ids are searched for padding
            raise AnchorscopeError(
                "Token ids (--tokens) cannot be given with any other input that is scored.", "Give one or the other."
            )
        sets = [InputSet.built_in(one) if role == "sets" else InputSet.read(role, one, options) for role, one in given]
        sets += [InputSet.read("tokens", options.tokens, options)] if options.tokens else []
        cases = [*map(checked, cases), *(read_cases(asked.cases) if asked.cases else ())]
        names = numbered([one.name for one in sets], taken=[CASES_SET] if cases else [])
        files = {"prompts": asked.prompts, "cases": asked.cases}
        return cls(
            options,
            [replace(one, name=name) for one, name in zip(sets, names, strict=True)],
            [*(read_prompts(asked.prompts) if asked.prompts else ()), *cases],
            tuple(cases),
            tuple(Input.from_file(role, path) for role, path in files.items() if path),
        )

    @property
    def files(self) -> tuple[Input, ...]:
        return *(one.file for one in self.sets), *self.other_files

    @property
    def chats(self) -> list[Chat]:
        return [chat for one in self.sets for chat in one.chats]

    def require_rows(self) -> None:
        if not self.sets:
            raise AnchorscopeError(
                "There is no input to run on.", "Give a text (--text), chats (--chat) or token ids (--tokens)."
            )

    def with_built_in_sets(self, vocabulary: Vocabulary, limits: Iterable[int | None]) -> "Dataset":
        """Give it every built-in set that the models can take. The chats need a template, and cannot be cut."""
        *texts, chats = map(InputSet.built_in, BUILT_IN)
        try:
            longest = int(chats.lay_out(vocabulary, DEFAULT_CONTEXT, None).prefix_length.max())
        except AnchorscopeError:
            return replace(self, sets=texts)
        return replace(self, sets=[*texts, chats] if all(longest <= limit for limit in limits if limit) else texts)

    def warnings(self, vocabulary: Vocabulary | None) -> Iterator[str]:
        for one in self.sets:
            yield from one.warnings
            if vocabulary and (ignored := [*ignored_by_template(one.chats, vocabulary)]):
                yield f"The chat template leaves out the {listed(ignored)} in {one.file.name}, which no model saw."
        copies = Counter(one.file.sha256 for one in self.sets)
        if repeated := [one.name for one in self.sets if copies[one.file.sha256] > 1]:
            yield f"The sets {', '.join(repeated)} repeat one file, so the intervals of the whole are too narrow."
        if self.options.context and not any(one.passages for one in self.sets):
            yield "The context was ignored: it only says how a text is cut."

    def lay_out(self, vocabulary: Vocabulary | None, limits: Iterable[int | None], enough: int | None) -> Layout:
        """Make one row for every position that has a next token, or in a chat, that the assistant wrote.

        With `enough`, each set may end at any whole sequence past that many rows, so that a large file costs little.
        """
        context = self.options.context or min([DEFAULT_CONTEXT, *filter(None, limits)])
        parts = {}
        for one in self.sets:
            wanted = enough or (self.options.max_rows if one.is_cut else None)
            parts[one.name] = one.lay_out(vocabulary, context, wanted, f"{one.name}/" if self.sets[1:] else "")
        check_row_count(sum(map(len, parts.values())), "The input")
        return Layout.of_sets(parts)

    def encode_prompts(self, vocabulary: Vocabulary | None) -> list[list[int]]:
        return [prompt.encode(_required(vocabulary, "prompts")) for prompt in self.prompts]

    def compared_text(self, layout: Layout, vocabulary: Vocabulary) -> str:
        """Give the user's own text that the rows and prompts cover."""
        parts = layout.parts()
        texts = [one.covered_text(parts.get(one.name, layout), vocabulary) for one in self.sets]
        return "\n".join([*texts, *(prompt.text for prompt in self.prompts)])


def _required(vocabulary: Vocabulary | None, what: str) -> Vocabulary:
    if vocabulary is None or not vocabulary.can_encode:
        raise AnchorscopeError(
            f"No side has a tokenizer, so the {what} cannot be turned into tokens.",
            "Add the tokenizer's files to the model folder, or give token ids (--tokens) alone.",
        )
    return vocabulary
