"""This module reads the checksum lists of GNU, BSD and OpenSSL tools, and files that hold one bare digest."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile

from engine.audit.digests.base import TITLES, WEAK, Claim, DigestSource, new_hasher
from engine.audit.inventory import MAX_FILES, File, Inventory, places_of
from engine.core.files import read_text, stays_inside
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
_NAMES_TRIED = 200
_MOST_LEADING_FOLDERS = 32


def is_named_like(name: str) -> bool:
    return bool(_NAME.search(name))


def is_list(file: File) -> bool:
    """Recognise a list by its content, or by its name if it is damaged."""
    return is_named_like(file.base_name) or bool(_IN_HEAD.search(file.head_text))


def read(file: File, folder: str, inventory: Inventory) -> DigestSource:
    """Read a list whose names start from `folder`."""
    source = DigestSource(file.name, exempt=[file.name])
    audit_log, unreadable = source.audit_log, []
    with audit_log.check(file.name):
        entries = []
        for number, line in _lines(file, source):
            if len(line) <= _LONGEST_LINE and (entry := _parse(line, file.base_name)):
                entries.append(entry)
            else:
                unreadable.append((number, line))
        folder, names = _locate_listed([entry[0] for entry in entries], folder, inventory, source)
        for name, entry in zip(names, entries, strict=True):
            if name == file.name:
                audit_log.add(name, "warning", "It lists itself, which no list can do truly; that line was left out.")
            elif name is not None:
                source.claims.append(Claim(name, *entry[1:]))
        if not (source.claims or audit_log.has_failures):
            raise Violation("It holds no checksum that can be read.", _WRITE_LINES)
    _report_unreadable(unreadable, file.name, audit_log)
    if weak := sorted({TITLES[claim.algorithm] for claim in source.claims if claim.algorithm in WEAK}):
        message = f"It uses {' and '.join(weak)}, which is weak: a match rules out accidents, but not forgery."
        audit_log.add(file.name, "warning", message, "Ask the publisher for SHA-256 digests.")
    if len(source.claims) > 1 or "sums" in file.base_name.lower():
        source.folder = folder
    return source


def render(digests: Mapping[str, str]) -> bytes:
    """Write SHA-256 digests by name as GNU sha256sum does."""
    escapes = str.maketrans(_ESCAPES)
    lines = []
    for name, digest in digests.items():
        escaped = "./-" if name == "-" else name.translate(escapes)  # a lone dash would mean standard input
        flag = "\\" if "\\" in escaped else ""
        lines.append(f"{flag}{digest}  {escaped}\n")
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


def _lines(file: File, source: DigestSource) -> Iterator[tuple[int, str]]:
    text = read_text(file.path, MAX_BYTES)
    if text.count("\n") > MAX_LINES:
        raise Violation(f"It has over {MAX_LINES:,} lines, which is the limit.", "Check that it is the right file.")
    if re.match(r'\s*[\[{]\s*["{]', text):
        raise Violation("It is JSON, where a checksum list has a line for each file.", _WRITE_LINES)
    text, armours = _PGP_ARMOUR.subn(lambda armour: "\n" * armour[0].count("\n"), text)
    if armours:
        source.audit_log.add(file.name, "not_checked", "Its PGP signature was not checked.", "Use `gpg --verify`.")
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.lstrip()) and not line.startswith("#"):
            yield number, line


def _parse(line: str, list_name: str) -> tuple[str, str, str] | None:
    """Split a line into its name, algorithm and digest."""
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


def _locate_listed(
    listed: Sequence[str], folder: str, inventory: Inventory, source: DigestSource
) -> tuple[str, list[str | None]]:
    """Find the files of a list in `folder`, which may have been made in another folder or on another system.

    The result is the folder that the names start from, and each file's name, or None for one that leaves it.
    """
    start, lead = _start_of(listed, folder, inventory)
    if lead:
        own_name = (inventory.root / folder).name
        message = f"Its names start with {lead}/, as if it was made further up, and were read without that."
        source.audit_log.add(source.title, "ok" if posixpath.basename(lead) == own_name else "warning", message)
        listed = [_without(lead, name) for name in listed]
    elif start != folder:
        message = f"Its names were read as starting from {start or inventory.root.name}, and not from its own folder."
        source.audit_log.add(source.title, "ok", message)
    return start, _in_any_case([source.name_listed(inventory, start, name) for name in listed], inventory, source)


def _start_of(listed: Sequence[str], folder: str, inventory: Inventory) -> tuple[str, str]:
    """Choose the starting folder, and the leading folders to take off each name, under which most files are found."""
    sample = listed[:_NAMES_TRIED]

    def found(start: str, lead: str = "") -> int:
        names = (inventory.locate(start, _without(lead, name) if lead else name) for name in sample)
        return sum(map(inventory.exists, filter(None, names)))

    here = found(folder)
    if here == len(sample):
        return folder, ""
    # A list kept in a subfolder may name that subfolder's files too, and then shows where it starts.
    readings = [
        (above, "")
        for above in list(places_of(folder))[1:]
        if not here or any(name.startswith(f"{posixpath.relpath(folder, above or '.')}/") for name in listed)
    ]
    if not here and all(map(stays_inside, listed)):
        levels = zip(*(_parts(name)[:-1][:_MOST_LEADING_FOLDERS] for name in listed), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        readings += [(folder, "/".join(shared[: depth + 1])) for depth in range(len(shared))]
    return max([(folder, ""), *readings], key=lambda reading: found(*reading))


def _parts(name: str) -> list[str]:
    return posixpath.normpath(name.replace("\\", "/")).split("/")


def _without(lead: str, name: str) -> str:
    return "/".join(_parts(name)[lead.count("/") + 1 :])


def _in_any_case(names: list[str | None], inventory: Inventory, source: DigestSource) -> list[str | None]:
    """Windows and macOS ignore letter case, so a list that is true there may spell a name in another."""
    listed, spellings = set(names), dict[str | None, str]()
    for name in [name for name in dict.fromkeys(names) if name and name not in inventory]:
        alike = [other for other in inventory.by_folded_name.get(name.casefold(), ()) if other not in listed]
        if len(alike) == 1:
            spellings[name] = alike[0]
            message = f"{source.title} spells it {name}, in other letter case."
            source.audit_log.add(alike[0], "warning", message, "Some systems take those for two files.")
    return [spellings.get(name, name) for name in names]
