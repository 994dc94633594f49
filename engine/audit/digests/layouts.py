"""This module finds the digests in the text of a checksum list, and the file's name that goes with each.

The lines of GNU, BSD and OpenSSL tools have a grammar, and may name any file. Everything else, such as a table or what
certutil prints, is read by looking near each digest for a name that exists or looks like a file's.
"""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from engine.core import jsonio
from engine.core.errors import AnchorscopeError

_LONGEST_LINE = 2**13  # twice the longest path on Linux
_FURTHEST_NAME = 8  # lines above its digest
_MOST_CELLS = 32
_LINES_TRIED = 200

_HEX = r"(?:[0-9a-fA-F]{128}|[0-9a-fA-F]{96}|[0-9a-fA-F]{64}|[0-9a-fA-F]{56}|[0-9a-fA-F]{40}|[0-9a-fA-F]{32})"
_DIGEST = re.compile(rf"(?<![0-9A-Za-z/\\@]){_HEX}(?![0-9A-Za-z/\\…]|\.[\w.])")  # and no part of a path
_SPACED_DIGEST = re.compile(r"(?:[0-9a-fA-F]{2} ){15,63}[0-9a-fA-F]{2}")  # as certutil printed it before Windows 10
_BASE64 = re.compile(r"(?<![\w+/])(?:[A-Za-z0-9+/]{43}=|[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{86}==)(?![\w+/=])")
_GNU = re.compile(rf"(?P<digest>{_HEX})[ \t][ *]?(?P<name>.+)")
_TAGGED = re.compile(r"(?P<tag>[\w/-]{3,12}) ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-fA-F]{8,128})\s*")
_UNESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}
# These have the length of a digest, but are not one that can be checked.
_OTHER_LABEL = re.compile(
    r"(?<![a-z])(?:commit|revision|fingerprint|xet|ripemd|xxh|whirlpool)\d*[\W_]{0,3}(?:hash|id|sha)?[\W_]{0,8}$",
    re.IGNORECASE,
)
_DIGEST_KEY = re.compile(r"sha-?\d+|md5|hash|digest|checksum", re.IGNORECASE)
_NAME_KEYS = ("path", "file", "filename", "file_name", "rfilename", "name", "url")
_NAME_LABEL = re.compile(rf"[\W_]*(?:{'|'.join(_NAME_KEYS)})[\"'*]*\s*[:=]", re.IGNORECASE)
_FILE_NAME = re.compile(r".*[^\s.]\.(?:[A-Za-z]\w{0,15}(?:-split-[a-z]+)?|\d{3})")
_LINK = re.compile(r"https?://[^\s\"'<>|)\]]+")
_SIZE = r"\(?\d[\d,.]{0,24}(?: ?(?:[KMGT]i?B?|B|bytes))?\)?"
_ORNAMENTS = re.compile(
    rf"^(?:[-+*>#]+ |\d+\. |{_SIZE} |.{{0,40}}hash of (?:file )?|.{{0,200}}? (?=[a-z]:\\|/\w))| {_SIZE}$", re.IGNORECASE
)
_PUNCTUATION = " \t|,;:=*`\"'"
_COLUMN_BREAK = r"[|\t`\"]|\*\*| {2}"
_LIST_BREAK = rf"{_COLUMN_BREAK}|[,;\[\]{{}}']|</?\w+ ?/?>|:(?![\\/])|[=\uff1a]| [-–—] |\((?!\d\))|(?<!\(\d)\)"


class Entry(NamedTuple):
    name: str  # empty if the list gives none
    digest: str
    tag: str = ""  # the algorithm, where a BSD or OpenSSL line states it
    is_guess: bool = False  # the name was taken from another line, or from among several


@dataclass
class Reading:
    entries: list[Entry] = field(default_factory=list)
    unread: list[tuple[int, str]] = field(default_factory=list)  # the lines that gave nothing, with their numbers
    is_plain: bool = True  # whether a checksum tool could have written every entry


def read(text: str, exists: Callable[[str], bool]) -> Reading:
    """`exists` says whether there is a file of a name, which settles where a name starts and ends."""
    text = in_hexadecimal(text)
    with suppress(AnchorscopeError):
        if text.lstrip().startswith(("{", "[")):
            return Reading(list(_in_json(jsonio.parse(text, "It"), "", exists)), is_plain=False)
    lines = text.split("\n")
    is_gnu = any(exists(match["name"]) for match in map(_GNU.fullmatch, lines[:_LINES_TRIED]) if match)
    reader = _LineReader(exists, is_gnu)
    for number, line in enumerate(lines, 1):
        reader.add(number, line.lstrip())
    return reader.reading


def holds_digest(text: str) -> bool:
    return bool(_DIGEST.search(text) or _SPACED_DIGEST.search(text))


def in_hexadecimal(text: str) -> str:
    """Respell the digests of a list that has them only in Base64."""
    return text if holds_digest(text) else _BASE64.sub(lambda digest: base64.b64decode(digest[0]).hex(), text)


def looks_like_file(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name))


class _LineReader:
    """A digest alone on its line goes with the name above it, or else with a `Path:` line below it."""

    def __init__(self, exists: Callable[[str], bool], is_gnu: bool) -> None:
        self.reading = Reading()
        self._exists, self._is_gnu = exists, is_gnu
        self._name, self._named_at = "", 0
        self._paragraph_start = 0
        self._waiting = 0  # how many of the last entries a name below them may still claim

    def add(self, number: int, line: str) -> None:
        if not line:
            self._paragraph_start, self._waiting = number, 0
        elif len(line) > _LONGEST_LINE:
            self.reading.unread.append((number, line))
        elif line.startswith("#"):  # a comment, or a heading that may name a file
            self._name = ""
            if not holds_digest(line):
                self._note_name(number, line)
        elif entry := _tool_entry(line, self._exists, is_gnu=self._is_gnu):
            self.reading.entries.append(entry)
            self._name, self._waiting = "", 0
        else:
            self._add_free(number, line)

    def _add_free(self, number: int, line: str) -> None:
        if _SPACED_DIGEST.fullmatch(line.rstrip()):
            line = line.replace(" ", "")
        if not (digests := _digests_in(line)):
            self._note_name(number, line)
            if not holds_digest(line) or not _OTHER_LABEL.search(_DIGEST.split(line)[0]):
                self.reading.unread.append((number, line))
            return
        self.reading.is_plain = False
        if names := _names_in(_DIGEST.sub("\t", line), self._exists):
            self.reading.entries += [Entry(names[0], digest, is_guess=len(names) > 1) for digest in digests]
            self._name, self._waiting = "", 0
            return
        name = self._name if number - self._named_at <= _FURTHEST_NAME else ""
        self.reading.entries += [Entry(name, digest, is_guess=True) for digest in digests]
        if not name or self._named_at < self._paragraph_start:
            self._waiting += len(digests)

    def _note_name(self, number: int, line: str) -> None:
        is_labelled = bool(_NAME_LABEL.match(line))
        # Prose such as "Made with llama.cpp" ends as a file's name does.
        names = [
            name for name in _names_in(line, self._exists) if is_labelled or not _is_prose(name) or self._exists(name)
        ]
        if names and is_labelled and self._waiting:
            entries = self.reading.entries
            entries[-self._waiting :] = [entry._replace(name=names[0]) for entry in entries[-self._waiting :]]
            self._name, self._waiting = "", 0
        elif names:
            self._name, self._named_at, self._waiting = names[0], number, 0


def _tool_entry(line: str, exists: Callable[[str], bool], *, is_gnu: bool = False) -> Entry | None:
    """Read a line as GNU, BSD and OpenSSL tools write it. In a list that `is_gnu`, "1 notes.txt" is one name."""
    is_escaped, line = line.startswith("\\"), line.removeprefix("\\")
    if not (match := _TAGGED.fullmatch(line) or _GNU.fullmatch(line)):
        return None
    name, tag = match["name"], match.groupdict().get("tag", "")
    if is_escaped:
        name = re.sub(r"\\.", lambda escape: _UNESCAPES.get(escape[0], escape[0]), name)
    if name != name.strip() and not exists(name) and exists(name.strip()):
        name = name.strip()
    if name.strip() in ("", "-") or (tag and name == "stdin"):
        return Entry("", match["digest"].lower(), tag, is_guess=True)
    has_more_columns = re.search(rf"{_COLUMN_BREAK}|^[-=:(]|://", name.rstrip()) or _ORNAMENTS.search(name)
    if is_gnu:
        has_more_columns = re.search(rf" {_SIZE}$", name)
    if not tag and has_more_columns and not exists(name) and _names_in(name, exists):
        return None
    return Entry(name, match["digest"].lower(), tag)


def _digests_in(line: str) -> list[str]:
    return [
        match[0].lower()
        for match in _DIGEST.finditer(line)
        if not _OTHER_LABEL.search(line[max(0, match.start() - 32) : match.start()])
    ]


def _names_in(text: str, exists: Callable[[str], bool]) -> list[str]:
    """List the files that a line names, splitting it no further than it takes to find one that exists."""
    text = _LINK.sub(lambda link: f"\t{unquote(link[0].partition('?')[0].rpartition('/')[2])}\t", text)
    columns, items, words = (_cells(text, separator) for separator in (_COLUMN_BREAK, _LIST_BREAK, r"\s"))
    for cells in (columns, items):
        if names := list(filter(exists, cells)):
            return names
    files = list(filter(looks_like_file, items))
    # A word of a longer name, as in "old config.json", is not that name.
    words = [word for word in words if looks_like_file(word) and (not files or word in files)]
    return list(filter(exists, words)) or files or words


def _cells(text: str, separator: str) -> list[str]:
    cells = (cell.strip(_PUNCTUATION) for cell in re.split(separator, text, maxsplit=_MOST_CELLS))
    plain = (
        _ORNAMENTS.sub("", cell).strip(_PUNCTUATION).replace("\\_", "_") if "." in cell else cell for cell in cells
    )
    return list(dict.fromkeys(filter(None, plain)))


def _is_prose(name: str) -> bool:
    return " " in name and not re.search(r"[/\\]", name)


def _in_json(value: Any, name: str, exists: Callable[[str], bool], label: str = "") -> Iterator[Entry]:
    """A digest goes with the nearest name around it, which is a key or a field such as `path`.

    With no such name, its own key is its `label`. That may stand for a file, as Q4_K_M does, or for anything else.
    """

    def is_file(text: Any) -> bool:
        return isinstance(text, str) and len(text) <= _LONGEST_LINE and (looks_like_file(text) or exists(text))

    if isinstance(value, dict):
        fields = {key.lower(): item for key, item in value.items()}
        name = next((fields[key] for key in _NAME_KEYS if is_file(fields.get(key))), name)
        for key, item in value.items():
            if _DIGEST.fullmatch(key) and is_file(item):
                yield Entry(item, key.lower())
            elif is_file(key):
                yield from _in_json(item, key, exists)
            elif not _OTHER_LABEL.search(key[-32:]):
                yield from _in_json(item, name, exists, label if _DIGEST_KEY.fullmatch(key) else key[:200])
    elif isinstance(value, list):
        if len(named := list(filter(is_file, value))) == 1 and not holds_digest(named[0]):
            name = named[0]
        for item in value:
            yield from _in_json(item, name, exists, label)
    elif isinstance(value, str) and len(value) <= _LONGEST_LINE:
        if entry := _tool_entry(value, exists):
            yield entry
        elif match := re.fullmatch(rf"(?:[\w-]+[:=])?({_HEX})", value):
            yield Entry(name or label, match[1].lower(), is_guess=not name)
