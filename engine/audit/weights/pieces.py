"""This module finds weight files that were cut into raw pieces, and checks that the pieces make a whole.

Each shard of a model has a header of its own and is loaded as it is. Of pieces only the first has one, and nothing
loads them until they are joined.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename

from engine.audit.inventory import File, Inventory
from engine.audit.weights import kinds
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog, Finding, Violation
from engine.core.wording import count, size
from engine.models.tensors import PIECE, CutShort

# Pieces may also be named as shards are, and then only their content tells.
_LIKE_SHARDS = re.compile(
    r"(?P<stem>.+?)[._-](?:(?:part|split|chunk)[._-]?)?(?P<part>\d{1,6})-?of-?(?P<total>\d{1,6})"
    r"(?P<suffix>\.gguf|\.safetensors)",
    re.ASCII | re.DOTALL,
)
_MOST_PADDING_BYTES = 2**12  # after a GGUF file's last tensor
_FETCH = "The download was interrupted, or took only some of the pieces. Get the rest, then join them."


@dataclass(frozen=True)
class Pieces:
    whole: str  # the name of the file that they make
    files: dict[int, File]  # in order, by a number that counts from 0 or 1
    total: int | None  # where their names give it

    @property
    def first(self) -> File:
        return next(iter(self.files.values()))

    @property
    def byte_count(self) -> int:
        return sum(file.size for file in self.files.values())

    def check(self, inventory: Inventory, audit_log: AuditLog) -> Finding | None:
        """Record what is wrong with them. If nothing is and they have not been joined, say how to join them."""
        first = self.first
        if self.whole in inventory:
            message = f"It and the other pieces are not needed, now that {basename(self.whole)} is here."
            audit_log.add(first.name, "warning", message, "Delete the pieces once the joined file passes its audit.")
            return None
        inventory.unjoined.add(self.whole)
        before = len(audit_log.findings)
        for file in self.files.values():
            with audit_log.check(file.name):
                kinds.refuse_lfs_pointer(file)
                if file is first or not file.size or kinds.is_web_page(file):  # a later one may start with anything
                    kinds.require_download(file)
        if len(audit_log.findings) == before:
            with audit_log.check(self.whole):
                self._require_all()
        if len(audit_log.findings) > before:
            return None
        message = f"{self.whole} is in {count(len(self.files), 'piece')}, which must be joined before it can be loaded."
        names = shlex.join(file.base_name for file in self.files.values())
        command = f"cat {names} > {shlex.quote(basename(self.whole))}"
        next_step = f"In their folder, run `{command}`. On Windows, join them with `copy /b`."
        return Finding(self.whole, "warning", message, next_step=next_step)

    def _require_all(self) -> None:
        start = min(*self.files, 1)
        total = self.total or max(self.files) - start + 1
        if missing := next((number for number in range(start, start + total) if number not in self.files), None):
            raise Violation(
                f"It comes in pieces that are to be joined, and piece {missing - start + 1} is missing.", _FETCH
            )
        if self.whole.endswith(kinds.READ_SUFFIXES) and not kinds.has_header(self.first):
            raise Violation(
                "It comes in pieces that are to be joined, and none of them starts with its header.", _FETCH
            )
        needed, found = _needed_bytes(self.first), self.byte_count
        if needed and not needed <= found <= needed + _MOST_PADDING_BYTES:
            fault = f"lack {size(needed - found)}" if found < needed else f"hold {size(found - needed)} too much"
            next_step = "One is missing, cut short or of another version. Hold their sizes against their source."
            message = f"It comes in pieces that are to be joined, and together they {fault}."
            raise Violation(message, next_step, f"{needed:,} bytes", f"{found:,} bytes")


def find(inventory: Inventory) -> Iterator[Pieces]:
    groups: dict[tuple[str, str | None, bool], dict[int, File]] = defaultdict(dict)
    for file in inventory.payload():
        if match := PIECE.fullmatch(file.name):
            groups[match["whole"], match["total"], False][_number(match["part"])] = file
        elif match := _LIKE_SHARDS.fullmatch(file.name):
            groups[match["stem"] + match["suffix"], match["total"], True][int(match["part"])] = file
    for (whole, total, is_like_shards), files in groups.items():
        pieces = Pieces(whole, dict(sorted(files.items())), int(total) if total else None)
        first, *later = pieces.files.values()
        if any(map(kinds.has_header, later)):
            continue
        if is_like_shards:
            needed = _needed_bytes(first) if later else None
            if needed and needed <= pieces.byte_count <= needed + _MOST_PADDING_BYTES:
                yield pieces
        elif (later or re.search("part|split|chunk", first.name[len(whole) :])) and not _is_whole(first):
            yield pieces


def _number(part: str) -> int:
    """`split` counts a, b, c, or else aa, ab, ac."""
    if part.isdigit():
        return int(part)
    return 1 + sum(26**place * (ord(letter) - ord("a")) for place, letter in enumerate(reversed(part.lower())))


def _fault_of(file: File) -> Exception | None:
    """Read a file's header, and give what is wrong with the file on its own."""
    try:
        if read := kinds.reader_of(file):
            read(file.path, file.name)
    except (AnchorscopeError, OSError) as error:
        return error
    return None


def _is_whole(file: File) -> bool:
    return kinds.has_header(file) and _fault_of(file) is None


def _needed_bytes(first: File) -> int | None:
    return fault.needed_bytes if isinstance(fault := _fault_of(first), CutShort) else None
