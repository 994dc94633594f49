"""A command is spelled for this system's shell, so that it can be pasted there."""

import os
import shlex
import subprocess

from engine.core.wording import short_path


def command_line(*words: object, **options: object) -> str:
    """Return the shell command for a request. An option that is None or False is left out; a tuple repeats its flag."""
    parts = [_quote(word) for word in words]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, tuple) else (given,):
            if value is True:
                parts.append(flag)
            elif value is not None and value is not False:
                # After a space, a value that starts with a dash would be read as another flag.
                parts.append(flag + ("=" if str(value).startswith("-") else " ") + _quote(value))
    return " ".join(["anchorscope", *parts])


def _quote(word: object) -> str:
    if os.name == "nt":
        return subprocess.list2cmdline([str(word)])
    shortened = short_path(str(word))
    if shortened != str(word) and shortened.startswith("~/"):
        return "~/" + shlex.quote(shortened[2:])  # a quoted tilde is not expanded
    return shlex.quote(str(word))
