"""Per-layer activations from another engine: `.npz`, `.safetensors`, one stacked `.npy`, or a folder of `.npy`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engine.compare.sources.dump_formats import BFLOAT16, Dump, array_names, find_array, is_dump
from engine.core.errors import AnchorscopeError
from engine.core.hashing import hash_files, hash_tree
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import short_path

# What rounding alone may do, by the type that was stored.
_TOLERANCES = {np.dtype("float16"): 0.01, BFLOAT16: 0.05}
_DEFAULT_TOLERANCE = 0.001
_LAYOUT = "Save one array a block, numbered in order (layer_0, layer_1, …), each shaped [positions, H]."


@dataclass(frozen=True)
class Activation:
    name: str
    path: Path
    dump: Dump
    plane: int | None = None  # its place in a stacked array

    def read(self) -> np.ndarray:
        """[positions, H]. Unless it lies in a zip it is mapped, and not read. `widened` makes floats of it."""
        dump = self.dump
        if dump.member:
            with np.load(self.path, allow_pickle=False) as archive:
                values = archive[dump.member]
        else:
            values = np.memmap(self.path, dump.dtype, "r", dump.offset, dump.shape, "F" if dump.is_transposed else "C")
        rows: np.ndarray = (values if self.plane is None else values[self.plane]).reshape(-1, dump.shape[-1])
        return rows

    @property
    def shape(self) -> tuple[int, int]:
        *positions, width = self.dump.shape[self.plane is not None :]
        return math.prod(positions), width


@dataclass(frozen=True)
class Activations:
    path: Path
    blocks: list[Activation]  # in the order of their numbers
    embeddings: Activation | None
    notes: list[str]  # how it was read, where that could surprise

    @staticmethod
    def recognises(argument: str) -> bool:
        path = Path(argument).expanduser()
        if path.is_dir():
            return not (path / "config.json").exists() and bool(_npy_files(path))
        return path.is_file() and is_dump(path)

    @classmethod
    def open(cls, argument: str) -> "Activations":
        path = Path(argument).expanduser()
        places: dict[str, tuple[Path, str | None]] = (
            {file.stem: (file, None) for file in _npy_files(path)}
            if path.is_dir()
            else {name: (path, name) for name in array_names(path)} or {path.stem: (path, None)}
        )
        if len(places) == 1:
            [(file, array)] = places.values()
            return cls._stack(path, file, _find(file, array, (3, 4)))
        embeddings = [name for name in places if re.search("embed|embd", name, re.IGNORECASE)][:1]
        names = _in_order([name for name in places if re.search(r"\d", name) and name not in embeddings], path)
        found = {name: Activation(name, places[name][0], _find(*places[name], (2, 3))) for name in names + embeddings}
        ignored = ", ".join(sorted(places.keys() - found.keys()))
        notes = [f"These arrays of {path.name} have no number, and were left out: {ignored}."] * bool(ignored)
        return cls(path, [found[name] for name in names], found[embeddings[0]] if embeddings else None, notes)

    @classmethod
    def _stack(cls, path: Path, file: Path, dump: Dump) -> "Activations":
        planes = [Activation(f"[{plane}]", file, dump, plane) for plane in range(dump.shape[0])]
        note = (
            f"{path.name} was read as {len(planes)} layers of width {dump.shape[-1]:,}. If it holds logits, compare it."
        )
        return cls(path, planes, None, [note] * (len(dump.shape) == 3))

    @property
    def tolerance(self) -> float:
        return max(_TOLERANCES.get(block.dump.dtype, _DEFAULT_TOLERANCE) for block in self.blocks)

    def identify(self, role: str, progress: Progress) -> Input:
        files = {entry.path.name: entry.path for entry in (*self.blocks, self.embeddings) if entry}
        hashes = hash_files(files, f"Hashing {self.path.name}", progress)
        return Input(role, short_path(self.path), hash_tree(hashes) if self.path.is_dir() else hashes[self.path.name])


def _find(path: Path, array: str | None, ranks: tuple[int, int]) -> Dump:
    dump = find_array(path, array)
    if len(dump.shape) not in ranks or min(dump.shape) < 1:
        raise AnchorscopeError(f"{array or path.name} is shaped {list(dump.shape)}.", _LAYOUT)
    return dump


def _in_order(names: list[str], path: Path) -> list[str]:
    """By the number that counts up through them: the 3 of layer3_f32, and of run7.layer3."""
    if not names:
        raise AnchorscopeError(f"{path.name} does not hold an array for each block.", _LAYOUT)
    for numbers in zip(*(map(int, re.findall(r"\d{1,9}", name)) for name in names), strict=False):
        if min(numbers) <= 1 and sorted(numbers) == list(range(min(numbers), min(numbers) + len(names))):
            return [name for _, name in sorted(zip(numbers, names, strict=True))]
    listed = ", ".join(sorted(names)[:6]) + ", …" * (len(names) > 6)
    raise AnchorscopeError(f"The arrays of {path.name} repeat or skip a number: {listed}.", _LAYOUT)


def _npy_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".npy" and path.is_file())
