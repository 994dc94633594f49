"""The parser of every command and of the window's launcher."""

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any, NoReturn

from engine.core.credentials import WHERE_KEYS_GO
from engine.core.errors import AnchorscopeError
from engine.core.redaction import names_a_key

# Only a flag's name, without a value that was typed straight after it.
_FLAG = re.compile(
    r"-+(?:api[-_]?key|hf[-_]token)|--+[a-z]+(?:[-_][a-z]+)*(?:\d{1,3}$)?|-[a-z]{2,6}$|-[a-z]", re.IGNORECASE
)


class _StoreOnce(argparse.Action):
    """argparse would keep the last value and drop the others in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("given_flags", {})
        if flag and self.dest in given and given[self.dest] != value:
            raise AnchorscopeError(f"`{flag}` was given twice, with different values.", "Give it once.")
        given[self.dest] = value
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Its errors are `AnchorscopeError`s, which never repeat the value of an unknown flag: it may be a key."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.allow_abbrev = False
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise AnchorscopeError(f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.refuse_unknown_flags(args)
        return super().parse_known_args(args, namespace)

    def refuse_unknown_flags(self, words: Sequence[str]) -> None:
        known = self._option_string_actions
        if not self._subparsers and {"-h", "--help"}.intersection(words):
            return
        for previous, word in pairwise(["", *takewhile(lambda word: word != "--", words)]):
            if self._subparsers and not word.startswith("-"):
                return  # the rest is for the command's own parser
            follows_flag = previous in known and known[previous].nargs != 0
            is_text = " " in word and (follows_flag or not word.startswith("--"))
            if (name := word.partition("=")[0]) not in known and not is_text and (flag := _FLAG.match(name)):
                hint = f"{WHERE_KEYS_GO} " if names_a_key(flag[0]) else ""
                raise AnchorscopeError(f"There is no flag called `{flag[0]}`.", f"{hint}See `{self.prog} --help`.")
