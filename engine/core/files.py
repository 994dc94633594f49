"""Users' files are read within limits, and folders are walked without leaving them."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

from engine.core.errors import AnchorscopeError, first_line
from engine.core.wording import size

MAX_TEXT_BYTES = 2**30

_SNIFF_BYTES = 2**18
_GZIP = b"\x1f\x8b"
_LITTER = ".ds_store", ".localized", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory"
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "cp949", "big5", "gb18030", "euc-jp"),
    *("koi8-r", "cp866", "iso8859-2", "mac-roman"),  # not cp850, for which sentences in cp1252 are then mistaken
)
_LEAST_CONFIDENCE = 0.1  # below it a guess is a toss-up, which would read a lone “café” as Cyrillic


def user_path(text: str | os.PathLike[str]) -> Path:
    """Make a path, with `~` as the home folder. Path's own method raises for a name such as ~notes.txt."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def open_regular(path: Path) -> BinaryIO:
    """Open a file for reading. Opening a pipe would block for ever, so anything else is refused."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        found = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
        raise AnchorscopeError(f"{path} is {found}.", "Give one file, by its name.")
    return path.open("rb")


def state_of(status: os.stat_result) -> tuple[int, int]:
    """Return a value that changes when a file is written to."""
    return status.st_size, status.st_mtime_ns


def changed_while_read(name: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} changed while it was being read.", "Wait for the download or copy to end, then try again."
    )


def read_head(path: Path, byte_count: int) -> bytes:
    with open_regular(path) as file:
        return file.read(byte_count)


def sniff(head: bytes) -> str:
    """Keep the ASCII in the start of a file, however it is encoded, cut or damaged. It only tells kinds apart."""
    return head.replace(b"\0", b"").decode("ascii", "ignore")


def sniff_text(path: Path, byte_count: int = _SNIFF_BYTES) -> str:
    return sniff(read_head(path, byte_count))


def mentions_keys(path: Path, *keys: str) -> int:
    """Count how many of these keys stand near the start of a JSON file."""
    head = sniff_text(path) if path.is_file() else ""
    return sum(f'"{key}"' in head for key in keys) if head.lstrip().startswith(("{", "[")) else 0


def read_bytes(path: Path, limit: int) -> bytes:
    """Read the whole of a file that holds between 1 and `limit` bytes."""
    with open_regular(path) as file:
        found = os.fstat(file.fileno()).st_size
        if found > limit:
            raise AnchorscopeError(
                f"{path.name} holds {size(found)}; the limit is {size(limit)}.", "Check that it is the right file."
            )
        data = file.read()
    if not data:
        raise AnchorscopeError(f"{path.name} is empty.", "Save or download it again.")
    return data


def is_gzip(path: Path) -> bool:
    return read_head(path, len(_GZIP)) == _GZIP


def read_unpacked_head(path: Path, byte_count: int) -> bytes:
    """Read the start of a file or, if it is gzipped, of the file that it holds."""
    if not is_gzip(path):
        return read_head(path, min(byte_count, path.stat().st_size))  # all that is asked for is allocated
    with _open_gzip(path) as file:
        return file.read(byte_count)


def read_unpacked(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read the whole of a file or, if it is gzipped, of the file that it holds."""
    if not is_gzip(path):
        return read_bytes(path, limit)
    with _open_gzip(path) as file:
        if file.seek(limit + 1) > limit:  # seeking keeps nothing, so a small file that unpacks hugely takes no memory
            raise AnchorscopeError(f"{path.name} unpacks to more than {size(limit)}, which is the limit.", "Split it.")
        file.rewind()
        data = file.read()
    if not data:
        raise AnchorscopeError(f"{path.name} holds an empty file.", "Save or download it again.")
    return data


@contextmanager
def _open_gzip(path: Path) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(path) as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise AnchorscopeError(
            f"{path.name} is a truncated or damaged gzip file: {first_line(error)}", "Download it again."
        ) from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit), path.name)


def decode_text(data: bytes, name: str) -> str:
    """Decode a user's text, whatever encoding and line endings it was saved with."""
    import chardet  # it is slow to import, and many commands read no text

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    # It names no encoding for text with many control codes, such as a terminal's colours.
    encoding = (found["encoding"] or "utf-8") if found["confidence"] >= _LEAST_CONFIDENCE else "cp1252"
    with suppress(UnicodeError):
        if "\0" not in (text := data.decode(encoding)):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise AnchorscopeError(
        f"{name} is not text in UTF-8, or in any encoding that was recognised.", "Check the file, or save it as UTF-8."
    )


def walk(folder: Path) -> dict[str, Path]:
    """List everything under `folder` but real sub-folders, by relative `/` path, ordered by path component.

    Links are listed and never followed.
    """
    found: dict[str, Path] = {}
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            if stat.S_ISDIR(path.lstat().st_mode):
                pending.append(path)
            else:
                found[path.relative_to(folder).as_posix()] = path
    return dict(sorted(found.items(), key=lambda item: item[0].split("/")))


def stays_inside(name: str) -> bool:
    """Tell whether a path named by an artifact stays inside its folder on every operating system."""
    readings = (PurePosixPath(name), PureWindowsPath(name))
    return bool(name) and "\0" not in name and not any(path.anchor or ".." in path.parts for path in readings)


def is_litter(name: str) -> bool:
    """Tell whether a file is one that a file manager leaves in a folder that it has shown."""
    base = PurePosixPath(name).name
    return base.lower() in _LITTER or base.startswith("._")
