"""This module recognises checksum lists and model cards, and turns their entries into claims. It also writes a list."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial

from engine.audit.digests import layouts, listed_paths
from engine.audit.digests.base import SAME_LENGTH, TITLES, WEAK, Claim, DigestSource, new_hasher
from engine.audit.digests.layouts import Entry, Reading
from engine.audit.inventory import MAX_FILES, File, Inventory
from engine.audit.weights import kinds
from engine.core.files import read_text
from engine.core.findings import AuditLog, Violation
from engine.core.wording import count, excerpt

MAX_BYTES = 2**28
MAX_LINES = 2 * MAX_FILES
MAX_CARD_BYTES = 2**20
DETACHED_SIGNATURES = (".asc", ".gpg", ".sig", ".minisig")

_TEXT_SUFFIX = r"\.(?:txt|md|json|csv|tsv|ya?ml)"
_NAME = re.compile(
    rf"(?:^|[._-])(?:(?:md5|sha-?\d+|blake[23]b?)(?:sums?)?|b[23]sums?|checksums?)(?:{_TEXT_SUFFIX})?(?:\.asc)?$"
    r"|(?:^|[._-])b[23](?:\.txt|\.asc)?$|^checklist\.chk$|^(?:hashes|digests)(?:\.txt)?$",
    re.IGNORECASE,
)
_CARD_NAME = re.compile(rf"(?:readme|.*manifest).*{_TEXT_SUFFIX}", re.IGNORECASE)
_IN_HEAD = re.compile(r"^[ \\]*(?:[0-9a-fA-F]{32,128}[ \t]|[\w-]{3,12} ?\(.*\) ?= ?[0-9a-fA-F]{32})", re.MULTILINE)
_PGP_SIGNATURE = "-----BEGIN PGP SIGNATURE-----"
_PGP_ARMOUR = re.compile(rf"-----BEGIN PGP SIGNED MESSAGE-----\n(?:Hash: .*\n)*|{_PGP_SIGNATURE}(?s:.*)", re.ASCII)
_BY_TAG = {
    **{tag.upper(): name for name, title in TITLES.items() for tag in (title, title.replace("-", ""))},
    **{f"SHA2-{bits}": f"sha{bits}" for bits in (224, 256, 384, 512)},
    "BLAKE2B-512": "blake2b",
    "BLAKE2S-256": "blake2s",
}
_IN_LIST_NAME = {"blake2b": r"b2sum|\.b2$|blake2", "blake3": r"b3sum|\.b3$|blake3"}  # the others go by their own names
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
# Lines that look like a file's checksum and cannot be checked here, with what they are and how to check them.
_OTHER_TOOLS = {
    r"(?:sha256 {4}|sha1 {6}|xxh64 {5}|uuid {6})[0-9a-f-]+  .+\.gguf(?::\S+)?": (
        "It has lines from llama-gguf-hash, whose digests are of tensors and not of files.",
        "Use `llama-gguf-hash --check LIST FILE`.",
    ),
    r"\d{1,10} \d+ \S+\.\w+": ("It has CRCs from cksum, which are not checked.", "Compare them with `cksum FILE`."),
}
_MOST_LINES_REPORTED = 20
_WRITE_LINES = "Get the list again, or write each line as DIGEST  NAME."


def is_named_like(name: str) -> bool:
    return bool(_NAME.search(name))


def is_named_like_card(name: str) -> bool:
    return bool(_CARD_NAME.fullmatch(name))


def is_list(file: File) -> bool:
    """Recognise a list by its content, or by its name if it is damaged. SHA256SUMS.asc may be only a signature."""
    is_named_so = is_named_like(file.base_name) and not file.head_text.lstrip().startswith(_PGP_SIGNATURE)
    return is_named_so or bool(_IN_HEAD.search(file.head_text))


def may_be_about_others(file: File) -> bool:
    """A table or a document named for checksums may be of the training data, where SHA256SUMS is of its folder."""
    return file.suffix != ".txt" and bool(re.fullmatch(_TEXT_SUFFIX, file.suffix))


def may_be_card(file: File) -> bool:
    """Say whether a file is worth searching for digests, as a model card or a publisher's own manifest is."""
    is_small_text = file.size <= MAX_CARD_BYTES and re.fullmatch(_TEXT_SUFFIX, file.suffix)
    if not is_small_text or kinds.is_json(file) or kinds.is_text(file):
        return False
    return is_named_like_card(file.base_name) or layouts.holds_digest(file.head_text)


def read(file: File, folder: str, inventory: Inventory, *, is_card: bool = False) -> DigestSource:
    """Read a list whose names start from `folder`. A card says more than digests, and may speak of other downloads."""
    source = DigestSource(file.name, exempt=[file.name + suffix for suffix in ("", *DETACHED_SIGNATURES)])
    audit_log = source.audit_log
    with audit_log.check(file.name):
        whole = _digest_of_neighbour(file, inventory) or _text_of(file, audit_log)
        text = _without_other_tools(whole, file, audit_log)
        reading = layouts.read(text, partial(inventory.finds, folder))
        if len(reading.entries) == 1 and not reading.entries[0].name:
            reading.entries[0] = _named_by_list(reading.entries[0], file, inventory)
        claims = _claims(reading.entries, file, source)
        if is_card:
            _take_from_card(claims, folder, inventory, source)
        else:
            _take_from_list(claims, file, folder, inventory, source)
            _report_unread(reading, file.name, audit_log, has_claims=bool(claims))
        if not (claims or audit_log.has_failures or text != whole):
            raise Violation("It holds no checksum that can be read.", _WRITE_LINES, found=excerpt(text, 200))
    source.claims = _strongest(source.claims)
    if weak := sorted({TITLES[claim.algorithm] for claim in source.claims if claim.algorithm in WEAK}):
        message = f"It uses {' and '.join(weak)}, which is weak: a match rules out accidents, but not forgery."
        audit_log.add(file.name, "warning", message, "Ask the publisher for SHA-256 digests.")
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


def _text_of(file: File, audit_log: AuditLog) -> str:
    """Read a list's text. Its PGP armour is replaced with blank lines, so that the lines keep their numbers."""
    if not file.size:
        raise Violation("It is empty, so it checks nothing.", "Download the list again.")
    if kinds.is_web_page(file):
        raise Violation("It is a web page, and not a checksum list.", kinds.FETCH_THE_FILE)
    if is_named_like(file.base_name):
        kinds.refuse_lfs_pointer(file)
    text = read_text(file.path, MAX_BYTES)
    if text.count("\n") > MAX_LINES:
        raise Violation(f"It has over {MAX_LINES:,} lines, which is the limit.", "Check that it is the right file.")
    text, armours = _PGP_ARMOUR.subn(lambda armour: "\n" * armour[0].count("\n"), text)
    if armours:
        audit_log.add(file.name, "not_checked", "Its PGP signature was not checked.", "Use `gpg --verify`.")
    return text


def _digest_of_neighbour(file: File, inventory: Inventory) -> str:
    """The Hub shows a large file's digest as a Git LFS pointer, which people save as FILE.sha256."""
    pointer, named = kinds.lfs_pointer_in(file.head), _NAME.sub("", file.base_name)
    return pointer[0] if pointer and named and inventory.finds(file.folder, named) else ""


def _without_other_tools(text: str, file: File, audit_log: AuditLog) -> str:
    for line, (message, next_step) in _OTHER_TOOLS.items():
        text, found = re.subn(rf"(?m)^{line}$", "", text)
        if found:
            audit_log.add(file.name, "not_checked", message, next_step)
    return text


def _named_by_list(entry: Entry, file: File, inventory: Inventory) -> Entry:
    """A digest with no name is of the file that its list is named after: model.gguf.sha256, or model.sha256."""
    stem = _NAME.sub("", file.base_name)
    if stem and stem != file.base_name:
        for name in (stem, *(stem + suffix for suffix in kinds.USUAL_SUFFIXES)):
            if inventory.finds(file.folder, name):
                return entry._replace(name=name, is_guess=False)
        return entry._replace(name=stem, is_guess=not layouts.looks_like_file(stem))
    return entry


def _claims(entries: Sequence[Entry], file: File, source: DigestSource) -> list[Claim]:
    """Give each entry its algorithm. The names are still as the list spells them."""
    claims, unknown = [], set()
    for name, digest, tag, is_guess in entries:
        algorithm = _BY_TAG.get(tag.upper()) if tag else _stated_by_name(file.base_name, len(digest))
        if not (tag or algorithm):
            algorithm, source.guesses_algorithm = SAME_LENGTH[len(digest)][0], True
        if not algorithm:
            unknown.add(tag)
        elif len(digest) != _digits(algorithm):
            message = f"{file.name} gives a damaged checksum for it, so it was not checked."
            source.audit_log.add(name or file.name, "failed", message, _WRITE_LINES, found=digest)
        else:
            claims.append(Claim(name, algorithm, digest, is_guess=is_guess))
    if unknown:
        message = f"Its checksums by {excerpt(', '.join(sorted(unknown)), 100)} cannot be checked."
        source.audit_log.add(file.name, "not_checked", message, "Ask the publisher for SHA-256 digests.")
    return claims


@cache
def _stated_by_name(list_name: str, digits: int) -> str | None:
    signs = {algorithm: _IN_LIST_NAME.get(algorithm, algorithm) for algorithm in SAME_LENGTH[digits]}
    return next((algorithm for algorithm, sign in signs.items() if re.search(sign, list_name, re.IGNORECASE)), None)


@cache
def _digits(algorithm: str) -> int:
    return len(new_hasher(algorithm).hexdigest())


def _take_from_list(claims: list[Claim], file: File, folder: str, inventory: Inventory, source: DigestSource) -> None:
    named: list[Claim] = []
    for claim in claims:
        is_named = not claim.is_guess or layouts.looks_like_file(claim.name) or inventory.finds(folder, claim.name)
        (named if claim.name and is_named else source.unnamed).append(claim)
    folder, names = listed_paths.locate([claim.name for claim in named], folder, inventory, source)
    for name, claim in zip(names, named, strict=True):
        if name == file.name:
            message = "It lists itself, which no list can do truly; that line was left out."
            source.audit_log.add(name, "warning", message)
        elif name is not None:
            source.claims.append(claim.of(name))
    if len({claim.name for claim in source.claims}) + len(source.unnamed) > 1 or "sums" in file.base_name.lower():
        source.folder = folder


def _take_from_card(claims: list[Claim], folder: str, inventory: Inventory, source: DigestSource) -> None:
    """A file that a card names need not be here, and one that is here may have been saved under another name."""
    _, names = listed_paths.locate([claim.name or "-" for claim in claims], folder, inventory, DigestSource(""))
    for name, claim in zip(names, claims, strict=True):
        if name and name in inventory.files:
            source.claims.append(claim.of(name))
        elif claim.name or claim.algorithm not in WEAK:  # which would more often be a commit
            source.unnamed.append(claim)


def _strongest(claims: list[Claim]) -> list[Claim]:
    """Leave out a file's weak digests if it has a strong one. What looks like a SHA-1 in a table may be a commit."""
    by_name = defaultdict(list)
    for claim in claims:
        by_name[claim.name].append(claim)
    return [claim for own in by_name.values() for claim in [one for one in own if one.algorithm not in WEAK] or own]


def _report_unread(reading: Reading, name: str, audit_log: AuditLog, *, has_claims: bool) -> None:
    """A line with part of a digest was meant for a file. Any other is a note, which only a plain list should lack."""
    damaged = {number for number, line in reading.unread if re.search(r"(?<![\w/@])\w?[0-9a-fA-F]{20}", line)}
    is_strict = reading.is_plain and has_claims and not name.lower().endswith(".md")
    lines = [(number, line) for number, line in reading.unread if number in damaged or is_strict]
    for number, line in lines[:_MOST_LINES_REPORTED]:
        if number in damaged:
            message = f"Line {number} is a damaged checksum, so its file was not checked."
            audit_log.add(name, "failed", message, _WRITE_LINES, found=excerpt(line, 200))
        else:
            audit_log.add(name, "warning", f"Line {number} is not a checksum.", found=excerpt(line, 200))
    if rest := [number for number, _ in lines[_MOST_LINES_REPORTED:]]:
        message = f"Line {rest[0]} and {count(len(rest) - 1, 'later line')} cannot be read either."
        audit_log.add(name, "warning" if damaged.isdisjoint(rest) else "failed", message, _WRITE_LINES)
