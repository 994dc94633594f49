"""A GGUF file's vocabulary, which splits text as llama.cpp does."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from engine.compare.inputs.vocabulary import Message, Vocabulary, render_template, spelled_bytes
from engine.compare.sources.gguf_file import GgufFile
from engine.compare.sources.llama_programs import LlamaBuild
from engine.core.errors import AnchorscopeError
from engine.models.conventions import gguf_tokenizer, probes
from engine.models.conventions.gguf_tokenizer import BYTE, NORMAL, SPACE, UNUSED

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class GgufVocabulary(Vocabulary):
    """It needs no llama.cpp, and can tokenize where `gguf_tokenizer.can_build` says so."""

    can_encode = True

    def __init__(self, file: GgufFile) -> None:
        self._file = file
        entries = file.value("tokenizer.ggml.tokens")
        self.width = len(entries)
        self._types = file.value("tokenizer.ggml.token_type", [NORMAL] * len(entries))
        self._is_byte_level = file.value("tokenizer.ggml.model") == "gpt2"
        super().__init__({token: entry for token, entry in enumerate(entries) if self._types[token] != UNUSED}, {})

    @property
    def bos(self) -> int | None:
        token: int | None = self._file.value("tokenizer.ggml.bos_token_id")
        return token

    @cached_property
    def leading(self) -> list[int]:
        return [self.bos] if self.bos is not None and gguf_tokenizer.adds_start_token(self._file.metadata) else []

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        return {token: self._piece(token) for token in tokens if token in self.spellings}

    def text_of(self, tokens: Sequence[int]) -> bytes:
        """The text that llama.cpp is likeliest to turn back into these tokens."""
        text = b"".join(self._piece(token) for token in tokens[tokens[0] == self.bos :] if token in self.spellings)
        adds_space = self._file.value("tokenizer.ggml.add_space_prefix", not self._is_byte_level)
        return text.removeprefix(b" ") if adds_space else text

    def encode(self, text: str, *, control: bool) -> list[int]:
        return probes.encode(self._tokenizer, text, control)

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        if not (template := self._file.value("tokenizer.chat_template")):
            return super().render_chat(messages, open_reply=open_reply)
        special = {
            f"{name}_token": self.spellings.get(self._file.value(f"tokenizer.ggml.{name}_token_id"), "")
            for name in ("bos", "eos")
        }
        return render_template(template, messages, open_reply, special)

    def _piece(self, token: int) -> bytes:
        spelling, kind = self.spellings[token], self._types[token]
        if kind == BYTE or (kind == NORMAL and self._is_byte_level):
            return spelled_bytes(spelling)
        return spelling.replace(SPACE, " ").encode()

    @cached_property
    def _tokenizer(self) -> "Tokenizer":
        return gguf_tokenizer.build(self._file.metadata)


class LlamaVocabulary(GgufVocabulary):
    """Tokenized by llama.cpp itself, so that any architecture that it runs will do."""

    def __init__(self, file: GgufFile, build: LlamaBuild) -> None:
        super().__init__(file)
        self._build = build

    @cached_property
    def leading(self) -> list[int]:
        return [token for token in self._tokenize("a", [])[:1] if token == self.bos]

    def encode(self, text: str, *, control: bool) -> list[int]:
        return self._tokenize(text, ["--no-bos"] if control else ["--no-bos", "--no-parse-special"]) if text else []

    def _tokenize(self, text: str, flags: list[str]) -> list[int]:
        (path := self._build.scratch / "text").write_bytes(text.encode())
        printed = self._build.run(
            "llama-tokenize", ["-m", self._file.path, "-f", path, "--ids", "--no-escape", "--log-disable", *flags]
        )
        if not (listed := re.search(r"^\[[\d, ]*\]", printed, re.MULTILINE)):
            raise AnchorscopeError(
                "llama-tokenize printed no token ids.", "Use a newer llama.cpp, or give token ids (--tokens)."
            )
        return [int(token) for token in re.findall(r"\d+", listed[0])]
