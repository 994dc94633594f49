"""Checksum lists as GNU, BSD and OpenSSL tools write them, and files that hold one bare digest."""

import re
from collections.abc import Iterator, Mapping
from functools import cache

from engine.audit.digests import placing
from engine.audit.digests.algorithms import TITLES, WEAK, new_hasher
from engine.audit.digests.references import Claim, Reference
from engine.audit.inventory import MAX_FILES, File, Inventory
from engine.core.files import read_text
from engine.core.findings import AuditLog, Violation
from engine.core.wording import count, excerpt

MAX_BYTES = 2**28
MAX_LINES = 2 * MAX_FILES

_NAME = re.compile(r"(?:^|[._-])(?:(?:md5|sha\d+|b[23])(?:sums?)?|checksums?)(?:\.txt|\.asc)?$", re.IGNORECASE)
_GNU = re.compile(r"(?P<digest>[0-9a-fA-F]{32,128})[ \t][ *]?(?P<name>.+)")
_TAGGED = re.compile(r"(?P<tag>[\w-]{3,12}) ?\((?P<name>.+)\) ?= ?(?P<digest>[0-9a-fA-F]{32,128})\s*")
_BARE = re.compile(r"(?:sha256:)?(?P<digest>[0-9a-fA-F]{32,128})(?:\s+\*?-)?\s*")  # "-" is standard input
# As a spreadsheet saves two columns, or as people type them.
_DIGEST_FIRST = re.compile(r'"?(?P<digest>[0-9a-fA-F]{32,128})"?[,;|] *(?P<quote>"?)(?P<name>.+)(?P=quote)')
_NAME_FIRST = re.compile(
    r'(?P<quote>"?)(?P<name>.*?\S)(?P=quote)(?:[,;|:]|\t| {2}) *"?(?P<digest>[0-9a-fA-F]{32,128})"?\s*'
)
_IN_HEAD = re.compile(r"^[ \\]*(?:[0-9a-fA-F]{32,128}[ \t]|[\w-]{3,12} ?\(.*\) ?= ?[0-9a-fA-F]{32})", re.MULTILINE)
_PGP_ARMOUR = re.compile(
    r"-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: .*\n)*|-----BEGIN PGP SIGNATURE-----(?s:.*)", re.ASCII
)
_BY_DIGITS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_BY_TAG = {
    **{tag.upper(): name for name, title in TITLES.items() for tag in (title, title.replace("-", ""))},
    **{f"SHA2-{bits}": f"sha{bits}" for bits in (224, 256, 384, 512)},
    "BLAKE2B-512": "blake2b",
}
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_LONGEST_LINE = 2**13  # twice the longest path on Linux
_MOST_LINES_REPORTED = 20
_WRITE_LINES = "Get the list again, or write each line as DIGEST  NAME."


def is_named_like(name: str) -> bool:
    return bool(_NAME.search(name))


def is_list(file: File) -> bool:
    """By its content, or by its name if it is damaged."""
    return is_named_like(file.base_name) or bool(_IN_HEAD.search(file.opening))


def read(file: File, folder: str, inventory: Inventory) -> Reference:
    """The digests of a list whose names start from `folder`."""
    reference = Reference(file.name, exempt=[file.name])
    audit_log, unreadable = reference.audit_log, []
    with audit_log.check(file.name):
        entries = []
        for number, line in _lines(file, reference):
            if len(line) <= _LONGEST_LINE and (entry := _parse(line, file.base_name)):
                entries.append(entry)
            else:
                unreadable.append((number, line))
        folder, names = placing.place([entry[0] for entry in entries], folder, inventory, reference)
        for name, entry in zip(names, entries, strict=True):
            if name == file.name:
                audit_log.add(name, "warning", "It lists itself, which no list can do truly; that line was left out.")
            elif name is not None:
                reference.claims.append(Claim(name, *entry[1:]))
        if not (reference.claims or audit_log.has_failures):
            raise Violation("It holds no checksum that can be read.", _WRITE_LINES)
    _report_unreadable(unreadable, file.name, audit_log)
    if weak := sorted({TITLES[claim.algorithm] for claim in reference.claims if claim.algorithm in WEAK}):
        message = f"It uses {' and '.join(weak)}, which is weak: a match rules out accidents, but not forgery."
        audit_log.add(file.name, "warning", message, "Ask the publisher for SHA-256 digests.")
    if len(reference.claims) > 1 or "sums" in file.base_name.lower():
        reference.folder = folder
    return reference


def render(digests: Mapping[str, str]) -> bytes:
    """A list of SHA-256 digests by name, as GNU sha256sum writes it."""
    escapes = str.maketrans(_ESCAPES)
    lines = []
    for name, digest in digests.items():
        escaped = "./-" if name == "-" else name.translate(escapes)  # a lone dash would mean standard input
        lines.append("\\" * ("\\" in escaped) + f"{digest}  {escaped}\n")
    return "".join(lines).encode()


def _report_unreadable(lines: list[tuple[int, str]], name: str, audit_log: AuditLog) -> None:
    """A line with part of a digest was meant for a file. Any other is a title or a note."""
    damaged = {number for number, line in lines if re.search("[0-9a-fA-F]{16}", line)}
    for number, line in lines[:_MOST_LINES_REPORTED]:
        if number in damaged:
            message = f"Line {number} is a damaged checksum, so its file was not checked."
            audit_log.add(name, "failed", message, _WRITE_LINES, found=excerpt(line, 200))
        else:
            audit_log.add(name, "warning", f"Line {number} is not a checksum.", found=excerpt(line, 200))
    if rest := [number for number, _ in lines[_MOST_LINES_REPORTED:]]:
        message = f"Line {rest[0]} and {count(len(rest) - 1, 'later line')} cannot be read either."
        audit_log.add(name, "warning" if damaged.isdisjoint(rest) else "failed", message, _WRITE_LINES)


def _lines(file: File, reference: Reference) -> Iterator[tuple[int, str]]:
    text = read_text(file.path, MAX_BYTES)
    if text.count("\n") > MAX_LINES:
        raise Violation(f"It has over {MAX_LINES:,} lines, which is the limit.", "Check that it is the right file.")
    if re.match(r'\s*[\[{]\s*["{]', text):
        raise Violation("It is JSON, where a checksum list has a line for each file.", _WRITE_LINES)
    text, armours = _PGP_ARMOUR.subn(lambda armour: "\n" * armour[0].count("\n"), text)
    if armours:
        reference.audit_log.add(file.name, "not_checked", "Its PGP signature was not checked.", "Use `gpg --verify`.")
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.lstrip()) and not line.startswith("#"):
            yield number, line


def _parse(line: str, list_name: str) -> tuple[str, str, str] | None:
    """A line's name, algorithm and digest."""
    is_escaped, line = line.startswith("\\"), line.removeprefix("\\")
    if match := _TAGGED.fullmatch(line):
        name, algorithm = match["name"], _BY_TAG.get(match["tag"].upper(), "")
    elif match := _BARE.fullmatch(line):  # of the file that the list is named after
        name, algorithm = _NAME.sub("", list_name), _algorithm_by_length(len(match["digest"]), list_name)
    elif match := _GNU.fullmatch(line) or _DIGEST_FIRST.fullmatch(line) or _NAME_FIRST.fullmatch(line):
        name, algorithm = match["name"], _algorithm_by_length(len(match["digest"]), list_name)
    else:
        return None
    if not (name and algorithm and len(match["digest"]) == _digits(algorithm)):
        return None
    if is_escaped:
        name = re.sub(r"\\.", lambda escape: _UNESCAPES.get(escape[0], escape[0]), name)
    return name, algorithm, match["digest"].lower()


def _algorithm_by_length(digits: int, list_name: str) -> str:
    """BLAKE digests are as long as SHA-2's, so only the list's name tells them apart."""
    for length, algorithm, sign in ((128, "blake2b", r"b2sum|\.b2$|blake2"), (64, "blake3", r"b3sum|\.b3$|blake3")):
        if digits == length and re.search(sign, list_name, re.IGNORECASE):
            return algorithm
    return _BY_DIGITS.get(digits, "")


@cache
def _digits(algorithm: str) -> int:
    return len(new_hasher(algorithm).hexdigest())
