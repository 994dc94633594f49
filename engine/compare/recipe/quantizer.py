"""All rounding is done by llama-quantize, in a process of its own, so prices and files come from the same code."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from engine.compare.sources.gguf_file import GgufFile, read_header
from engine.compare.sources.llama_programs import BUILD_VARIABLE, LlamaBuild
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models.tensors import WeightFile

PROGRAM = "llama-quantize"
STOCK_MIXES = (
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K_S", "Q2_K"),
    *("IQ3_XXS", "IQ3_XS", "IQ3_S", "IQ3_M", "Q3_K_S", "Q3_K_M", "Q3_K_L"),
    *("IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K_S", "Q4_K_M", "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0"),
)

_NEEDED_FLAGS = "--tensor-type-file", "--dry-run"
_UPDATE = "Update llama.cpp, for example with `conda install -c conda-forge llama.cpp`."
_TENSOR_LINE = r"^\[ *\d+/ *\d+\] +(\S+)"


def type_file(types: Mapping[str, str]) -> bytes:
    """llama-quantize searches a name for each pattern, so without anchors output.weight would match attn_output's."""
    return "".join(f"^{re.escape(name)}$={kind.lower()}\n" for name, kind in types.items()).encode()


class Quantizer:
    """It works in a scratch folder. A file records its importance matrix's path, so that is given as a bare name."""

    def __init__(self, progress: Progress, cleanup: ExitStack, threads: int | None) -> None:
        self._build, self._progress, self._threads = LlamaBuild(None, progress, cleanup), progress, threads
        self.scratch, self._imatrix = self._build.scratch, list[str]()
        self._waiting: dict[str, int] = {}  # the weights of each tensor that a long build has yet to write
        if not self._build.has(PROGRAM):
            raise AnchorscopeError(
                f"A recipe is built by llama.cpp's {PROGRAM}, which was not found.",
                "Install llama.cpp with `conda install -c conda-forge llama.cpp`, `brew install llama.cpp` or "
                f"`winget install llama.cpp`, or name its folder in {BUILD_VARIABLE}.",
            )
        usage = self._build.run(PROGRAM, ["--help"], may_fail=True)
        if missing := [flag for flag in _NEEDED_FLAGS if flag not in usage]:
            raise AnchorscopeError(f"This {PROGRAM} has no {missing[0]}, which a recipe needs.", _UPDATE)

    def use_imatrix(self, name: str, data: bytes) -> None:
        (self.scratch / name).write_bytes(data)
        self._imatrix = ["--imatrix", name]

    def stock_types(self, source: GgufFile, mix: str) -> dict[str, str]:
        """Give the type of each tensor that a stock mix would change, after any fallback."""
        log = self._build.run(PROGRAM, ["--dry-run", *self._imatrix, source.path.absolute(), mix], self.scratch)
        found = re.findall(_TENSOR_LINE + r".*-> +[\d.]+ MiB \((\w+)\)", log, re.MULTILINE)
        if not found:
            raise AnchorscopeError(f"{PROGRAM} names no tensor of {source.path.name} that it would quantise.", _UPDATE)
        return {name: kind.upper() for name, kind in found}

    def write(self, source: Path, out: Path, mix: str, types: Mapping[str, str]) -> WeightFile:
        """Write a stock mix with these tensors in other types, and read it back, since it falls back in silence."""
        (listed := self.scratch / "types.txt").write_bytes(type_file(types))
        flags = [*self._imatrix, *(["--tensor-type-file", listed] if types else [])]
        threads: Sequence[int] = [self._threads] if self._threads else []
        self._build.run(PROGRAM, [*flags, source.absolute(), out.absolute(), mix, *threads], self.scratch, self._watch)
        written = read_header(out)
        found = {tensor.name: tensor.type for tensor in written.tensors}
        for name, kind in types.items():
            if found.get(name) != kind:
                raise AnchorscopeError(f"{PROGRAM} wrote {name} as {found.get(name)}, and not as {kind}.", _UPDATE)
        return written

    def write_whole(self, source: GgufFile, out: Path, mix: str, types: Mapping[str, str], title: str) -> None:
        """Write a model's file, with progress. If that fails or is cancelled, nothing is left of it."""
        self._progress.stage(f"Building {title}", sum(tensor.elements for tensor in source.tensors.values()))
        self._waiting = {name: tensor.elements for name, tensor in source.tensors.items()}
        try:
            self.write(source.path, out, mix, types)
        except BaseException:
            out.unlink(missing_ok=True)
            raise
        finally:
            self._waiting = {}

    def _watch(self, log: Path) -> None:
        if self._waiting:
            begun = re.findall(_TENSOR_LINE, log.read_text(encoding="utf-8", errors="replace"), re.MULTILINE)
            self._progress.advance(sum(self._waiting.pop(name, 0) for name in begun[:-1]))
