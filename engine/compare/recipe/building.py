"""A mix is built, checked, and put in place with all that it takes to build it again without Anchorscope."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.compare.recipe import imatrix
from engine.compare.recipe.quantizer import PROGRAM, Quantizer, type_file
from engine.compare.sources.gguf_file import GgufFile
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.output import check_output, write_files
from engine.core.shell import spell_words


@dataclass(frozen=True)
class SideFiles:
    """They lie beside the built file, and the command is run in their folder."""

    out: Path
    imatrix_suffix: str

    @classmethod
    def of(cls, out: Path, given: Path | None) -> "SideFiles":
        head = b"GGUF"
        with suppress(AnchorscopeError, OSError):  # the job says what is wrong with it
            head = read_head(given, len(head)) if given else head
        return cls(out, imatrix.suffix_of(head))

    @property
    def paths(self) -> list[Path]:
        """List the tensor-type file, the importance matrix and the command."""
        stem = self.out.stem if self.out.suffix.lower() == ".gguf" else self.out.name
        return [self.out.with_name(stem + end) for end in (".tensor-types.txt", self.imatrix_suffix, ".command.txt")]

    @property
    def imatrix(self) -> Path:
        return self.paths[1]

    def check(self, given: bytes, *, force: bool) -> None:
        """Only an earlier recipe's files are replaced: an importance matrix of that name may be the user's own."""
        check_output(self.out, force=force)
        for path in self._to_write(given):
            if path == self.imatrix and path.exists() and not self.paths[-1].exists():
                raise AnchorscopeError(
                    f"{path} would be replaced by the recipe's importance matrix, and was kept.",
                    "Give it as the importance matrix (--imatrix), or choose another name.",
                )
            check_output(path, force=force)

    def command(self, source: Path, mix: str, *, is_stock: bool = False) -> str:
        """Spell the command that builds the file, or with `is_stock` that stock mix."""
        is_beside = os.path.realpath(source.parent) == os.path.realpath(self.out.parent)
        types = [] if is_stock else ["--tensor-type-file", self.paths[0].name]
        out = f"{source.stem}-{mix}.gguf" if is_stock else self.out.name
        found = source.name if is_beside else source.absolute()
        return spell_words([PROGRAM, "--imatrix", self.imatrix.name, *types, found, out, mix])

    def put_in_place(self, built: Path, types: Mapping[str, str], data: bytes, command: str, *, force: bool) -> None:
        """`data` is the importance matrix. The file itself comes last, so that it is never there without the rest."""
        files = dict(zip(self.paths, (type_file(types), data, f"{command}\n".encode()), strict=True))
        self.check(data, force=force)
        write_files({path: files[path] for path in self._to_write(data)}, force=force)
        built.replace(self.out)

    def _to_write(self, data: bytes) -> list[Path]:
        is_there = bool(data) and self.imatrix.is_file() and self.imatrix.read_bytes() == data
        return [path for path in self.paths if not (is_there and path == self.imatrix)]


def build_mix(
    quantizer: Quantizer, source: GgufFile, draft: Path, base: str, types: Mapping[str, str], limit: int, title: str
) -> None:
    """`base` is the stock mix that the header will name."""
    quantizer.write_whole(source, draft, base, types, title)
    if (found := draft.stat().st_size) > limit:
        draft.unlink()
        raise AnchorscopeError(
            f"This {PROGRAM} wrote {found:,} bytes, where at most {limit:,} were planned, so the file was removed.",
            "Use a release of llama.cpp itself, whose headers are of a known size.",
        )
