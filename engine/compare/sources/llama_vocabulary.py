"""A GGUF file's vocabulary, tokenized by llama.cpp itself, so that any architecture that it runs will do."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from engine.compare.inputs.vocabulary import Message, Vocabulary, render_template, spelled_bytes
from engine.compare.sources.gguf_file import GgufFile
from engine.compare.sources.llama_programs import LlamaBuild
from engine.core.errors import AnchorscopeError

_NORMAL, _UNUSED, _BYTE = 1, 5, 6  # GGUF's token types


class LlamaVocabulary(Vocabulary):
    can_encode = True

    def __init__(self, file: GgufFile, build: LlamaBuild) -> None:
        self._file, self._build = file, build
        entries = file.value("tokenizer.ggml.tokens")
        self.width = len(entries)
        self._types = file.value("tokenizer.ggml.token_type", [_NORMAL] * len(entries))
        self._is_byte_level = file.value("tokenizer.ggml.model") == "gpt2"
        super().__init__({token: entry for token, entry in enumerate(entries) if self._types[token] != _UNUSED}, {})

    @property
    def bos(self) -> int | None:
        token: int | None = self._file.value("tokenizer.ggml.bos_token_id")
        return token

    @cached_property
    def leading(self) -> list[int]:
        return [token for token in self._tokenize("a", [])[:1] if token == self.bos]

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        return {token: self._piece(token) for token in tokens if token in self.spellings}

    def text_of(self, tokens: Sequence[int]) -> bytes:
        """The text that llama.cpp is likeliest to turn back into these tokens."""
        text = b"".join(self._piece(token) for token in tokens[tokens[0] == self.bos :] if token in self.spellings)
        adds_space = self._file.value("tokenizer.ggml.add_space_prefix", not self._is_byte_level)
        return text.removeprefix(b" ") if adds_space else text

    def encode(self, text: str, *, control: bool) -> list[int]:
        return self._tokenize(text, ["--no-bos"] if control else ["--no-bos", "--no-parse-special"]) if text else []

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
        if kind == _BYTE or (kind == _NORMAL and self._is_byte_level):
            return spelled_bytes(spelling)
        return spelling.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()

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
