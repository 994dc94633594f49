"""A prompt is a text or a chat for the models to continue. A case is one whose continuation is also scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from engine.compare.inputs.chats import typed_chat
from engine.compare.inputs.containers import Contents, fields_of
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_unpacked
from engine.core.output import write_file
from engine.core.records import read_records
from engine.core.wording import size

MAX_PROMPTS_BYTES = 2**24

_PROMPT_FIELDS = ("prompt", "text", "question")


@dataclass(frozen=True)
class Prompt:
    text: str
    is_chat: bool = False

    def encode(self, vocabulary: Vocabulary) -> list[int]:
        """Control tokens are honoured here, so that a prompt can be written in the model's chat format."""
        if self.is_chat:
            *turns, last = messages = typed_chat(self.text)
            is_begun = last["role"] == "assistant" and bool(turns)  # the reply then goes on from those words
            asked = vocabulary.render_chat(turns if is_begun else messages, open_reply=True)
            return vocabulary.encode(asked + (last["content"] if is_begun else ""), control=True)
        lead, tokens = vocabulary.leading, vocabulary.encode(self.text, control=True)
        return tokens if tokens[: len(lead)] == lead else lead + tokens


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    prompt: str = ""
    message: str = ""


def checked(prompt: Prompt) -> Prompt:
    if not prompt.text.strip():
        raise AnchorscopeError("A prompt is empty.", "Type something for the models to continue.")
    if prompt.text.encode(errors="ignore").decode() != prompt.text:
        raise AnchorscopeError("A prompt holds bytes that are not text.", "Type it again, in UTF-8.")
    return prompt


def read_prompts(path: Path) -> list[Prompt]:
    """Read one prompt a line. A JSON array of strings, or records with a prompt each, can also hold newlines."""
    read_unpacked(path, MAX_PROMPTS_BYTES)  # every prompt is used, so a larger file is refused and not cut
    contents = Contents.read(path, _PROMPT_FIELDS, MAX_PROMPTS_BYTES)
    if contents.is_cut:  # Parquet shows its size only as it is read
        raise AnchorscopeError(f"{path.name} holds more than the limit of {size(MAX_PROMPTS_BYTES)}.", "Keep a sample.")
    if contents.text is not None:
        written = contents.text.split("\n")
    else:
        written = [prompt for where, value in contents.records for prompt in _prompts_in(value, where)]
    if not (prompts := [Prompt(prompt) for prompt in written if prompt.strip()]):
        raise AnchorscopeError(f"{path.name} holds no prompts.", "Write one prompt a line.")
    return prompts


def _prompts_in(value: Any, where: str) -> list[str]:
    if isinstance(value, dict):
        if (name := next((name for name in _PROMPT_FIELDS if name in value), None)) is None:
            raise AnchorscopeError(
                f"{where} has no “prompt”; it has {fields_of([value])}.",
                "Put each prompt under that name, or save a JSON array of strings.",
            )
        value = value[name]
    return jsonio.convert(value if isinstance(value, list) else [value], list[str], where)


def read_cases(path: Path) -> list[Prompt]:
    cases = []
    for where, value in read_records(path):
        case = jsonio.convert(value, _Case, where)
        if bool(case.prompt.strip()) == bool(case.message.strip()):
            raise AnchorscopeError(f"{where} must have either a “prompt” or a “message”.", "Give it one of them.")
        cases.append(Prompt(case.prompt if case.prompt.strip() else case.message, not case.prompt.strip()))
    return cases


def keep_case(path: Path, prompt: Prompt) -> int:
    """Add a prompt to a file of cases, unless it is there, and give how many the file then holds."""
    cases = dict.fromkeys([*(read_cases(path) if path.exists() and path.stat().st_size else ()), checked(prompt)])
    lines = (msgspec.json.encode({"message" if case.is_chat else "prompt": case.text}) + b"\n" for case in cases)
    write_file(path, b"".join(lines), force=True)
    return len(cases)


def lay_out_cases(prompts: Mapping[int, Sequence[int]], continuations: Sequence[Sequence[int]]) -> Layout:
    """Make a row for each continued token. A sequence has the name of its prompt's trajectory."""
    pairs = list(zip(prompts.values(), continuations, strict=True))
    return Layout.of(
        [f"prompt-{index}" for index in prompts],
        [[*prompt, *tokens] for prompt, tokens in pairs],
        [range(len(prompt), len(prompt) + len(tokens)) for prompt, tokens in pairs],
    )
