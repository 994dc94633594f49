"""Every command and the window's launcher use this parser. Listing the commands imports none of their code."""

import argparse
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import partial
from itertools import pairwise, takewhile
from typing import Any, NoReturn

from engine.core.catalogue import JOBS
from engine.core.credentials import WHERE_KEYS_GO
from engine.core.errors import AnchorscopeError
from engine.core.options import Option
from engine.core.redaction import names_a_key

# Each has a class in `tools`.
TOOLS = "show", "export", "gate", "examples", "diagnostics"
COMMANDS = tuple(dict.fromkeys([*(job.command.split()[0] for job in JOBS), *TOOLS]))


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
        if flag and self.dest in given and not self.is_same(given[self.dest], value):
            raise AnchorscopeError(f"`{flag}` was given twice, with different values.", "Give it once.")
        given[self.dest] = value
        setattr(namespace, self.dest, value)

    def is_same(self, first: str, second: str) -> bool:
        return first == second


class _StoreNumberOnce(_StoreOnce):
    """Values are still text here, so one number may be spelled in two ways."""

    def is_same(self, first: str, second: str) -> bool:
        try:
            return first == second or Decimal(first) == Decimal(second)
        except ArithmeticError:
            return False


class _AppendInOrder(argparse._AppendAction):
    """It also notes the order of the flags that repeat, which their separate lists would lose."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        super().__call__(parser, namespace, value, flag)
        namespace.flag_order = (*getattr(namespace, "flag_order", ()), self.dest)


def _add_option(parser: "argparse._ActionsContainer", option: Option) -> None:
    words = option.help
    if option.bare:
        words += f" (with no value: {option.bare})"
    if option.repeats and not option.positional:
        words += " (repeatable)"
    if option.default_words:
        words += f" (default: {option.default_words})"
    add = partial(parser.add_argument, default=argparse.SUPPRESS, help=words.replace("%", "%%"))
    if option.positional:
        add(option.name, metavar=option.metavar, nargs="*" if option.repeats else None if option.is_required else "?")
    elif option.kind is bool:
        add(option.flag, dest=option.name, action="store_true")
    else:
        store = _StoreNumberOnce if option.kind in (int, float) else _StoreOnce
        add(
            option.flag,
            dest=option.name,
            action=_AppendInOrder if option.repeats else store,
            nargs="?" if option.bare else None,
            const=option.bare,
            choices=None if option.synonyms else option.choices,
            required=option.is_required,
            metavar=option.metavar,
        )


class Parser(argparse.ArgumentParser):
    """Its errors are `AnchorscopeError`s, which never repeat the value of an unknown flag: it may be a key."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.allow_abbrev = False
        self.register("action", None, _StoreOnce)

    def add_options(self, options: Iterable[Option], exclusive: Sequence[str] = (), needs_one: bool = False) -> None:
        """Only what is given is parsed, as text. The request checks it and supplies the defaults."""
        rivals = self.add_mutually_exclusive_group(required=needs_one) if exclusive else self
        for option in options:
            _add_option(rivals if option.name in exclusive else self, option)

    def add_common(self, options: Sequence[Option]) -> None:
        """These are listed apart, and are left out of the usage line."""
        self.usage = self.format_usage().removeprefix("usage: ").replace(" [-h]", "", 1).rstrip().replace("%", "%%")
        group = self.add_argument_group("common options")
        for option in options:
            _add_option(group, option)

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
