"""What a GGUF file says of itself."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import read_head
from engine.core.hashing import hash_files, hash_tree
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path


def is_gguf(path: Path) -> bool:
    return read_head(path, 4) == b"GGUF"


@dataclass(frozen=True, eq=False)
class GgufFile:
    path: Path
    parts: list[Path]  # more than one if the model is split
    fields: Any  # the gguf library's, by key
    parameters: int
    main_type: str  # the type that most weights have

    @classmethod
    def read(cls, path: Path, progress: Progress) -> "GgufFile":
        import gguf

        if not is_gguf(path):
            raise AnchorscopeError(f"{path.name} is not a GGUF file.", "Check the path.")
        parts = [path]
        if split := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name):
            parts = [path.with_name(f"{split[1]}-{part:05}-of-{split[2]}.gguf") for part in range(1, int(split[2]) + 1)]
        progress.stage(f"Reading {path.name}")
        try:
            readers = [gguf.GGUFReader(part) for part in parts]
        except (ValueError, IndexError, KeyError, OverflowError) as error:
            raise AnchorscopeError(
                f"{path.name} is truncated or damaged: {first_line(error)}", "Download or convert it again."
            ) from error
        by_type: Counter[str] = Counter()
        for tensor in (tensor for reader in readers for tensor in reader.tensors):
            by_type[tensor.tensor_type.name] += int(tensor.n_elements)
        if not by_type or "tokenizer.ggml.tokens" not in readers[0].fields:
            raise AnchorscopeError(
                f"{path.name} is not a whole model: it has no weights or no vocabulary.",
                "Give a model's GGUF file, or its first part.",
            )
        return cls(path, parts, readers[0].fields, by_type.total(), by_type.most_common(1)[0][0])

    def value(self, key: str, default: Any = None) -> Any:
        return self.fields[key].contents() if key in self.fields else default

    def identify(self, role: str, progress: Progress) -> Input:
        hashes = hash_files({part.name: part for part in self.parts}, f"Hashing {self.path.name}", progress)
        return Input(role, short_path(self.path), hash_tree(hashes) if len(hashes) > 1 else hashes[self.path.name])
