"""A request declares each of its options once, as a field that is annotated with an `Option`:

    context: Annotated[int | None, Option("Context", "the length of a sequence", at_least=2)] = None

The parser, the form's field, the recorded command, the checks of a value and the resume check all derive from that.
A field whose type is another dataclass brings in that class's options, so that several requests can share them.
"""

import math
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields, is_dataclass, replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin, get_type_hints

from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.shell import read_command, spell_command

# What a value stands for. A "path" is a file or a folder, a "model" is a folder or a Hugging Face name, and a "source"
# is anything that gives logits. A job writes its own outputs, but whoever runs it writes a "run file".
Input = Literal["file", "folder", "path", "model", "source"]
Output = Literal["output file", "output folder", "report", "run file"]
# Where values come from. The command line and a form give numbers as text, and each has its own name for an option.
Caller = Literal["python", "command", "form"]

REPORT_SUFFIXES = ".html, .pdf, .md, .csv or .json, or .png or .svg for the plots alone"

_METAVARS: dict[object, str] = {int: "N", float: "X", "folder": "FOLDER", "path": "PATH", "model": "MODEL"}


class BadOption(AnchorscopeError):
    name = ""  # of the field, so that a form can put the focus there


@dataclass(frozen=True, eq=False)
class Option:
    label: str  # in a form
    help: str
    metavar: str = ""
    _: KW_ONLY
    role: Input | Output | None = None  # a `Path` is an input file unless this says otherwise
    positional: bool = False
    flag: str = ""  # by default, it is the field's name with hyphens
    unset: str = ""  # what leaving it out means, where the default does not say that itself
    at_least: int | None = None
    at_most: int | None = None
    positive: bool = False
    choices: Mapping[str, str] | None = None  # each with its words in a form; by default, those of a `Literal`
    synonyms: Mapping[str, str] | None = None  # other spellings of the choices
    bare: object = None  # the value of the flag when nothing follows it
    scale: float | None = None  # the field holds the user's number times this, rounded
    units: Mapping[str, int] | None = None  # in lower case, that may follow a whole number given as text
    recorded: Literal["if changed", "always", "never"] = "if changed"  # in the command that repeats the request
    # Whether saved progress must have had the same value. A string names the value there, and saves even the default.
    checked_on_resume: bool | str = True
    # The rest is taken from the field.
    name: str = ""
    kind: type = str
    default: Any = None
    is_required: bool = False
    repeats: bool = False

    @property
    def is_input(self) -> bool:
        return self.role in get_args(Input)

    @property
    def is_output(self) -> bool:
        return self.role in get_args(Output)

    @property
    def default_words(self) -> str:
        """Return what leaving it out means. It is empty if there is nothing to say."""
        is_plain = self.is_required or self.repeats or self.kind is bool or self.default is None
        return self.unset or ("" if is_plain else str(self.spelled(self.default)))

    def of_field(self, name: str, annotation: Any = str | None, default: Any = None) -> "Option":
        """Complete the declaration with what its field says."""
        repeats, kind = get_origin(annotation) is tuple, annotation
        if repeats or get_origin(annotation) in (Union, UnionType):
            kind = next(part for part in get_args(annotation) if part is not NoneType)
        choices = self.choices
        if get_origin(kind) is Literal:
            choices, kind = choices or {choice: choice for choice in get_args(kind)}, str
        role = self.role or ("file" if kind is Path else None)
        metavar = name.upper() if self.positional else _METAVARS.get(role or kind, "FILE" if kind is Path else "TEXT")
        return replace(
            self,
            metavar=self.metavar or ("|".join(choices) if choices else metavar),
            role=role,
            flag=self.flag or f"--{name.replace('_', '-')}",
            choices=choices,
            name=name,
            kind=kind,
            default=default,
            is_required=default is MISSING,
            repeats=repeats,
        )

    def called(self, caller: Caller) -> str:
        if caller == "command":
            return f"`{self.metavar if self.positional else self.flag}`"
        return f"“{self.label.removeprefix('or ')}”" if caller == "form" else self.name

    def spelled(self, value: Any) -> Any:
        """Return a value as the user would give it."""
        if self.scale:
            value /= self.scale
        return repr(value).removesuffix(".0") if isinstance(value, float) else value

    def accept(self, value: Any, caller: Caller) -> Any:
        """Check a caller's value, and give it in the field's type."""
        # An empty name, as from a shell's unset variable, is for the job to judge: an audit refuses it.
        if self.default is None and (value is None or (self.role == "model" and value == "")):
            return value
        if self.repeats:
            if value is None and self.kind is Path:  # as for one file
                return ()
            is_many = isinstance(value, Iterable) and not isinstance(value, str)
            return tuple(self._accept_one(item, caller) for item in (value if is_many else [value]))
        return self._accept_one(value, caller)

    def refusal(self, caller: Caller, found: str, next_step: str) -> BadOption:
        error = BadOption(f"{self.called(caller)} {found}.", next_step)
        error.name = self.name
        return error

    def _accept_one(self, value: Any, caller: Caller) -> Any:
        if self.kind is bool:
            return bool(value)
        if self.kind in (int, float):
            return self._accept_number(value, caller)
        if self.role:
            return self._accept_path(value, caller)
        if self.synonyms and isinstance(value, str):
            value = self.synonyms.get(value, value)
        if self.choices and value not in list(self.choices):
            raise self.refusal(caller, f"is {value!r}", f"Choose from {', '.join(self.choices)}.")
        if not isinstance(value, str):
            raise self.refusal(caller, f"is {value!r}", "Give it as text.")
        return value

    def _accept_path(self, value: Any, caller: Caller) -> Path | str:
        word = os.fspath(value) if isinstance(value, str | os.PathLike) else None
        if not isinstance(word, str) or not word or "\0" in word:
            found = "will not do: the path is empty" if word == "" else f"will not do: {value!r} is not a path"
            raise self.refusal(caller, found, "Name it." if self.is_output else "Give a file, a folder or a name.")
        # A source is checked when it is opened. An output's name is new, so only an address is suspect there.
        if self.role != "source" and (self.is_input or ":/" in word):
            refuse_credentials(word)
        return user_path(word) if self.kind is Path else word

    def _accept_number(self, value: Any, caller: Caller) -> float:
        is_whole = self.kind is int and not self.scale
        is_number = isinstance(value, numbers.Integral if is_whole else numbers.Real) and not isinstance(value, bool)
        amount = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]+)", value.strip().lower()) if isinstance(value, str) else None
        if amount and (unit := (self.units or {}).get(amount[2])):
            value, is_number = int(Decimal(amount[1]) * unit), True
        try:
            if is_number or caller != "python":
                number = int(value) if is_whole else float(value)
                if self._is_in_bounds(number):
                    return round(number * self.scale) if self.scale else number
        except ValueError:
            pass
        wanted = "a whole number" if is_whole else "a number"
        if self.units:
            wanted += ", or a number with its unit, such as 4.4GB"
        elif self.positive:
            wanted += f" above 0, up to {self.at_most:,}" if self.at_most else " above 0"
        elif self.at_least is not None:
            wanted += f" from {self.at_least} to {self.at_most:,}" if self.at_most else f" of {self.at_least} or more"
        raise self.refusal(caller, f"is {value!r}", f"Give {wanted}.")

    def _is_in_bounds(self, number: float) -> bool:
        if self.positive and not 0 < number < math.inf:
            return False
        return (self.at_least is None or number >= self.at_least) and (self.at_most is None or number <= self.at_most)


Force = Annotated[
    bool, Option("Replace what is there", "replace outputs that exist", recorded="never", checked_on_resume=False)
]
Resume = Annotated[
    bool,
    Option(
        "Resume",
        "go on from the progress that a stopped run of the same command saved",
        recorded="never",
        checked_on_resume=False,
    ),
]
RunFile = Annotated[
    Path | None,
    Option("Run file", "save a run file, which reopens without the models", "RUN", role="run file", recorded="never"),
]
# A job that saves its progress writes its run file and report itself, because the progress must outlast the writing.
OwnRunFile = Annotated[Path | None, replace(get_args(RunFile)[1], role="output file")]
ReportFile = Annotated[
    Path | None,
    Option("Report", f"also export a report: {REPORT_SUFFIXES}", role="report", recorded="never"),
]


class Request:
    """A request is what a command is asked to do. Each subclass is a frozen dataclass."""

    name: ClassVar[str]  # the words of its command
    purpose: ClassVar[str]  # one line for the list of commands
    epilog: ClassVar[str] = ""  # the end of its help
    saves_run: ClassVar[bool] = True  # whether its command offers a run file and a report
    details_flag: ClassVar[str] = "--rows"  # prints all of the result
    exclusive: ClassVar[tuple[str, ...]] = ()  # at most one of these fields may be given
    needs_one: ClassVar[bool] = False  # of the exclusive fields

    @classmethod
    def options(cls) -> tuple[Option, ...]:
        return options_of(cls)

    @classmethod
    def of(cls, values: Mapping[str, Any], caller: Caller = "python") -> Self:
        """Check values, given flat by their fields' names, and make the request. Other names are passed over."""
        accepted = dict(values)
        for option in cls.options():
            if option.name in values:
                accepted[option.name] = option.accept(values[option.name], caller)
            elif option.is_required:
                raise option.refusal(caller, "is empty", "Fill it in, then start again.")
        rivals = [option for option in cls.options() if option.name in cls.exclusive]
        given = [option for option in rivals if accepted.get(option.name) is not None]
        advice = f"Give one of {', '.join(option.called(caller) for option in rivals)}."
        if len(given) > 1:
            raise given[1].refusal(caller, f"cannot be given with {given[0].called(caller)}", advice)
        if cls.needs_one and not given:
            raise rivals[0].refusal(caller, "or another source is required", advice)
        request: Self = _build(cls, accepted)
        return request

    @classmethod
    def of_command(cls, command: str) -> Self:
        """Undo `command`."""
        words, flags = read_command(command)
        words = words[len(cls.name.split()) :]
        values: dict[str, Any] = {}
        for option in cls.options():
            given = words if option.positional else [value for flag, value in flags if flag == option.flag]
            if given:
                values[option.name] = tuple(given) if option.repeats else given.pop(0)
        names = {option.flag: option.name for option in cls.options()}
        return cls.of(values | {"flag_order": tuple(names[flag] for flag, _ in flags if flag in names)}, "command")

    @classmethod
    def in_place_of(cls, first: Any, values: Mapping[str, Any]) -> Self | None:
        """Return this job's request if it takes over from the first job of the same command.

        `values` are those of the command line, among which may be options that the first request does not have.
        """
        return None

    @classmethod
    def in_labels(cls, message: str) -> str:
        """Put a form's labels in place of the flags that a message names."""
        labels = {option.flag: option.called("form") for option in cls.options()}
        return re.sub(r"--[a-z0-9]+(-[a-z0-9]+)*", lambda flag: labels.get(flag[0], flag[0]), message)

    def inputs(self) -> list[str | Path]:
        """Return the files, models and sources that it names."""
        given = [value if option.repeats else (value,) for option, value in _values(self) if option.is_input and value]
        return [value for values in given for value in values]

    def outputs(self) -> list[tuple[Option, Path]]:
        return [(option, value) for option, value in _values(self) if option.is_output and value]

    def files_of(self, result: Any) -> dict[Path, bytes]:
        """Return the outputs that are made from the finished result, which the job leaves to its caller."""
        return {}

    def command(self) -> str:
        """Return the shell command that repeats it."""
        words: list[object] = [*self.name.split()]
        flags: list[tuple[str, object]] = []
        for option, value in _values(self):
            if value is None or option.recorded == "never":
                continue
            if option.positional:
                words += value if option.repeats else [value]
            elif option.recorded == "always" or value != option.default:
                flags.append((option.flag, option.spelled(value)))
        return spell_command(words, flags)

    def settings_to_resume(self) -> dict[str, object]:
        """Return the settings that saved progress must share. A job checks its inputs itself, by their content."""
        settings: dict[str, object] = {}
        for option, value in _values(self):
            if isinstance(option.checked_on_resume, str):
                settings[option.checked_on_resume] = value
            elif option.checked_on_resume and not option.role and value != option.default:
                settings[option.flag] = ", ".join(value) if option.repeats else value
        return settings


def options_of(group: type) -> tuple[Option, ...]:
    """Return the options of a dataclass and of the dataclasses among its fields, in order."""
    found: list[Option] = []
    for part in _parts(group).values():
        if isinstance(part, Option):
            found.append(part)
        elif part:
            found += options_of(part) if isinstance(part, type) else part
    return tuple(found)


@cache
def _parts(group: type) -> dict[str, Option | type | Sequence[Option] | None]:
    """Each field is an option, a dataclass of options, a dictionary of the given ones of some options, or internal."""
    annotations = get_type_hints(group, include_extras=True)
    parts: dict[str, Option | type | Sequence[Option] | None] = {}
    for field in fields(group):
        annotation = annotations[field.name]
        if get_origin(annotation) is not Annotated:
            parts[field.name] = annotation if isinstance(annotation, type) and is_dataclass(annotation) else None
        elif isinstance(declared := get_args(annotation)[1], Option):
            parts[field.name] = declared.of_field(field.name, get_args(annotation)[0], field.default)
        else:
            parts[field.name] = declared
    return parts


def _build(group: type, values: Mapping[str, Any]) -> Any:
    arguments = {}
    for name, part in _parts(group).items():
        if isinstance(part, Sequence):
            arguments[name] = {option.name: values[option.name] for option in part if option.name in values}
        elif isinstance(part, type) and not isinstance(values.get(name), part):
            arguments[name] = _build(part, values)
        elif name in values:
            arguments[name] = values[name]
    return group(**arguments)


def in_given_order(group: Any) -> Iterator[tuple[Option, Any]]:
    """Yield each value of the repeated options of a group, in the order of its `flag_order` as far as that goes."""
    repeated = {option.name: option for option in options_of(type(group)) if option.repeats}
    left = {name: list(getattr(group, name)) for name in repeated}
    for name in (*group.flag_order, *(name for name, values in left.items() for _ in values)):
        if left.get(name):
            yield repeated[name], left[name].pop(0)


def _values(group: Any) -> Iterator[tuple[Option, Any]]:
    kind: type = type(group)
    if is_ordered := "flag_order" in _parts(kind):
        yield from ((option, (value,)) for option, value in in_given_order(group))
    for name, part in _parts(kind).items():
        value = getattr(group, name)
        if isinstance(part, Option):
            if not (is_ordered and part.repeats):
                yield part, value
        elif isinstance(part, type):
            yield from _values(value)
        elif part:
            yield from (
                (replace(option, recorded="always"), value[option.name]) for option in part if option.name in value
            )
