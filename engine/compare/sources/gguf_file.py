"""What a GGUF file says of itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Violation
from engine.core.hashing import hash_files, hash_tree
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path
from engine.models import gguf_header
from engine.models.conventions import gguf_tokenizer
from engine.models.tensors import Tensor, WeightFile, parts_of


def is_gguf(path: Path) -> bool:
    return gguf_header.starts_like(read_head(path, 4))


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
        headers = [_read_header(part) for part in parts]
        tensors = {tensor.name: tensor for header in headers for tensor in header.tensors}
        if not tensors or not gguf_tokenizer.has_vocabulary(headers[0].metadata):
            raise AnchorscopeError(
                f"{path.name} is not a whole model: it has no weights or no vocabulary.",
                "Give a model's GGUF file, or its first part.",
            )
        return cls(path, parts, headers[0].metadata, tensors, headers)

    @property
    def architecture(self) -> str:
        return str(self.value("general.architecture"))

    @property
    def parameters(self) -> int:
        return sum(tensor.elements for tensor in self.tensors.values())

    @property
    def main_type(self) -> str:
        """The type that most weights have."""
        by_type: Counter[str] = Counter()
        for tensor in self.tensors.values():
            by_type[tensor.type] += tensor.elements
        return by_type.most_common(1)[0][0]

    def value(self, key: str, default: Any = None) -> Any:
        return self.metadata.get(key, default)

    def setting(self, key: str) -> Any:
        """A value under the architecture's own name, such as its `block_count`."""
        return self.value(f"{self.architecture}.{key}")

    def numbers(self, name: str) -> np.ndarray:
        """The values of a small tensor, flat."""
        import gguf

        tensor = self.tensors[name]
        stored = np.fromfile(self.path.with_name(tensor.file), np.uint8, tensor.byte_count, offset=tensor.start)
        return gguf.dequantize(stored, gguf.GGMLQuantizationType[tensor.type])

    def identify(self, role: str, progress: Progress) -> Input:
        hashes = hash_files({part.name: part for part in self.parts}, f"Hashing {self.path.name}", progress)
        return Input(role, short_path(self.path), hash_tree(hashes) if len(hashes) > 1 else hashes[self.path.name])


def _read_header(path: Path) -> WeightFile:
    try:
        return gguf_header.read(path, path.name)
    except Violation as error:
        raise AnchorscopeError(f"{path.name} is truncated or damaged. {error.cause}", error.next_step) from error
