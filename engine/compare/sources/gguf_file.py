"""This module reads a GGUF file's metadata, tensors and vocabulary."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.compare.analysis.candidate import Storage
from engine.compare.inputs.vocabulary import Message, Vocabulary, render_template, spelled_bytes, tools_of
from engine.compare.sources.llama_programs import LlamaBuild
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Violation
from engine.core.hashing import hash_tree, remembered_hashes
from engine.core.progress import Progress
from engine.core.results import Input
from engine.models import gguf_header
from engine.models.conventions import gguf_tokenizer, probes
from engine.models.conventions.gguf_tokenizer import BYTE, NORMAL, SPACE, UNUSED
from engine.models.gguf_names import type_in_name
from engine.models.hub_cache import pinned_name
from engine.models.tensors import JOIN_PIECES, NUMBERED, Tensor, WeightFile, joined_name, parts_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer

FLOAT_TYPES = "F32", "BF16", "F16"  # the most faithful first: nearly every model is published in bfloat16


def is_gguf(path: Path) -> bool:
    return gguf_header.starts_like(read_head(path, 4))


def model_stem(path: Path) -> str:
    """Give a file's name without its suffix, or the number of its part."""
    return match["stem"] if (match := NUMBERED.fullmatch(path.name)) else path.stem


@dataclass(frozen=True, eq=False)
class GgufFile:
    path: Path
    parts: list[Path]  # more than one if the model is split
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    headers: Sequence[WeightFile] = ()

    @classmethod
    def read(cls, path: Path, progress: Progress) -> "GgufFile":
        if not is_gguf(path):
            raise AnchorscopeError(f"{path.name} is not a GGUF file.", "Check the path.")
        names = parts_of(path.name)
        parts = [path.with_name(name) for name in names] if names[:1] == [path.name] else [path]
        progress.stage(f"Reading {path.name}")
        headers = [read_header(part) for part in parts]
        tensors = {tensor.name: tensor for header in headers for tensor in header.tensors}
        if not tensors or not gguf_tokenizer.has_vocabulary(headers[0].metadata):
            raise AnchorscopeError(
                f"{path.name} is not a whole model: it has no weights or no vocabulary.",
                "Give a model's GGUF file, or its first part.",
            )
        return cls(path, parts, headers[0].metadata, tensors, headers)

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @cached_property
    def storage(self) -> Storage:
        by_type: Counter[str] = Counter()
        for tensor in self.tensors.values():
            by_type[tensor.type] += tensor.elements
        total = max(by_type.total(), 1)
        makeup = {kind: elements / total for kind, elements in by_type.most_common()}
        bits = 8 * sum(tensor.byte_count for tensor in self.tensors.values()) / total
        return Storage(bits, self._named_type or next(iter(makeup)), makeup)

    @property
    def main_type(self) -> str:
        """Give the type that most weights have."""
        return next(iter(self.storage.makeup))

    @property
    def type_text(self) -> str:
        """Name the file's type, with what it is really made of if that says more."""
        file_type, makeup = self.storage.file_type, self.storage.makeup_text
        return file_type if makeup == f"100 % {file_type}" else f"{file_type} ({makeup})"

    @property
    def _named_type(self) -> str:
        """The name comes first, because the header has no word for a maker's own mixture, such as Q4_K_XL."""
        import gguf

        if tag := type_in_name(self.path):
            return tag
        names = {kind.value: kind.name for kind in gguf.LlamaFileType if kind.name != "GUESSED"}
        code = self.metadata.get("general.file_type")
        name = names.get(code, "").partition("_")[2] if isinstance(code, int) else ""
        return name if name not in FLOAT_TYPES or self.is_unquantised else ""  # a script may leave the original's

    @property
    def is_unquantised(self) -> bool:
        return all(tensor.type in FLOAT_TYPES for tensor in self.tensors.values())

    def setting(self, key: str) -> Any:
        """Look up a value under the architecture's own name, such as its `block_count`."""
        return self.metadata.get(f"{self.architecture}.{key}")

    def numbers(self, name: str) -> np.ndarray:
        """Read the values of a small tensor, flattened."""
        return self.widened(name, self.rows(name)).ravel()

    def rows(self, name: str) -> np.ndarray:
        """Map a tensor's bytes as [matrices, rows, bytes], without reading them."""
        tensor = self.tensors[name]
        stored = np.memmap(self.path.with_name(tensor.file), np.uint8, "r", tensor.start, tensor.byte_count)
        row_count = tensor.shape[-2] if tensor.shape[1:] else 1
        return stored.reshape(math.prod(tensor.shape[:-2]), row_count, -1)

    def widened(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Give some of a tensor's `rows` in float32."""
        import gguf

        return gguf.dequantize(np.array(rows), gguf.GGMLQuantizationType[self.tensors[name].type])

    def identify(self, role: str, progress: Progress) -> Input:
        hashes = remembered_hashes({part.name: part for part in self.parts}, f"Hashing {self.path.name}", progress)
        return Input(role, pinned_name(self.path), hash_tree(hashes) if len(hashes) > 1 else hashes[self.path.name])


def read_header(path: Path) -> WeightFile:
    try:
        return gguf_header.read(path, path.name)
    except Violation as error:
        if joined_name(path.name):
            raise AnchorscopeError(f"{path.name} is one piece of a file.", JOIN_PIECES) from error
        raise AnchorscopeError(f"{path.name} is truncated or damaged. {error.cause}", error.next_step) from error


class GgufVocabulary(Vocabulary):
    """It splits text as llama.cpp does without needing it, where `gguf_tokenizer.can_build` says so."""

    can_encode = True

    def __init__(self, file: GgufFile) -> None:
        self._file, self.bos = file, file.metadata.get("tokenizer.ggml.bos_token_id")
        entries = file.metadata["tokenizer.ggml.tokens"]
        self.width = len(entries)
        self._types = file.metadata.get("tokenizer.ggml.token_type", [NORMAL] * len(entries))
        self._is_byte_level = file.metadata.get("tokenizer.ggml.model") == "gpt2"
        super().__init__({token: entry for token, entry in enumerate(entries) if self._types[token] != UNUSED}, {})

    @cached_property
    def leading(self) -> list[int]:
        return [self.bos] if self.bos is not None and gguf_tokenizer.adds_start_token(self._file.metadata) else []

    def pieces(self, tokens: Iterable[int]) -> dict[int, bytes]:
        return {token: self._piece(token) for token in tokens if token in self.spellings}

    def encode(self, text: str, *, control: bool) -> list[int]:
        return probes.encode(self._tokenizer, text, control)

    def render_chat(self, messages: Sequence[Message], *, open_reply: bool) -> str:
        for_tools = self._file.metadata.get("tokenizer.chat_template.tool_use") if tools_of(messages) else None
        if not (template := for_tools or self._file.metadata.get("tokenizer.chat_template")):
            return super().render_chat(messages, open_reply=open_reply)
        special = {
            f"{name}_token": self.spellings.get(self._file.metadata.get(f"tokenizer.ggml.{name}_token_id", -1), "")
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
    """It has llama.cpp itself tokenize, so it serves any architecture that llama.cpp runs."""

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
