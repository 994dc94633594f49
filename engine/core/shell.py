"""A command is spelled for this system's shell, so that it can be pasted there."""

import os
import shlex
import subprocess
from collections.abc import Iterable

from engine.core.wording import short_path


def command_line(*words: object, **options: object) -> str:
    return spell_command(words, [("--" + name.replace("_", "-"), value) for name, value in options.items()])


def spell_command(words: Iterable[object], flags: Iterable[tuple[str, object]]) -> str:
    """Return the shell command for a request. A flag that is None or False is left out; a tuple repeats its flag."""
    parts = [_quote(word) for word in words]
    for flag, given in flags:
        for value in given if isinstance(given, tuple) else (given,):
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                # After a space, a value that starts with a dash would be read as another flag.
                parts.append(flag + ("=" if str(value).startswith("-") else " ") + _quote(value))
    return " ".join(["anchorscope", *parts])


def spell_words(words: Iterable[object]) -> str:
    return " ".join(map(_quote, words))


def read_command(command: str) -> tuple[list[str], list[tuple[str, str | bool]]]:
    """Undo `spell_command`. A run file may have come from anyone, so a command that does not parse has no words."""
    try:
        parts = shlex.split(command, posix=os.name != "nt")[1:]
    except ValueError:
        parts = []
    words: list[str] = []
    flags: list[tuple[str, str | bool]] = []
    for part in (part.strip('"') if os.name == "nt" else part for part in parts):
        if part.startswith("--"):
            flag, has_value, value = part.partition("=")
            flags.append((flag, value if has_value else True))
        elif flags:
            flags[-1] = flags[-1][0], part
        else:
            words.append(part)
    return words, flags


def _quote(word: object) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline([str(word)])
    if (shortened := short_path(str(word))).startswith("~/"):
        return "~/" + shlex.quote(shortened[2:])  # a quoted tilde is not expanded
    return shlex.quote(str(word))
