"""What programs can rely on, as sets of short statements. A later release may add statements, and remove none."""

import argparse
import importlib
import inspect

from engine.cli.main import build_parser
from gui.launch import window_parser

MODULES = "engine.api", "engine.prior"
MEMBERS = {
    "Result": ("title", "kind", "warnings", "exit_status", "summary"),
    "Audit": ("verdict",),
    "GateOutcome": ("passed",),
    "Selector": ("choose", "explain"),
    "Choice": ("code", "name", "topology", "edges"),
    "Graph": ("n", "edges", "mermaid"),
}


def parsers():
    """Each command's parser by its words, with the window's under none."""

    def under(parser, words):
        groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
        if not groups:
            yield words, parser
        for group in groups:
            for name, inner in group.choices.items():
                yield from under(inner, f"{words} {name}")

    return {"anchorscope": window_parser(), **dict(under(build_parser(), "anchorscope"))}


def of_command(parser):
    """What it accepts, and what it insists on."""
    accepts, requires = set(), set()
    for place, action in enumerate(parser._get_positional_actions(), 1):
        accepts.add(f"argument {place}" + "…" * (action.nargs in ("*", "+")))
        requires |= {f"argument {place}"} if action.nargs in (None, "+") else set()
    for action in parser._get_optional_actions():
        for flag in action.option_strings:
            values = {0: [""], "?": ["", *(action.choices or ["VALUE"])]}.get(action.nargs, action.choices or ["VALUE"])
            accepts |= {f"{flag} {value}".strip() for value in values}
            requires |= {flag} if action.required else set()
    return accepts, requires


def of_callable(function):
    accepts, requires = set(), set()
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        accepts.add(f"{parameter.name} at {place}" if is_positional else parameter.name)
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        requires |= {parameter.name} if parameter.default is parameter.empty and not is_variadic else set()
    return accepts, requires


def of_python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            member, where = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(member) or name == "Selector":  # the only class that programs construct
                yield where, of_callable(member)
            if inspect.isclass(member):
                present = {*dir(member), *(field for base in member.__mro__ for field in inspect.get_annotations(base))}
                yield f"{where} members", (present.intersection(MEMBERS.get(name, ())), set())
                for method in MEMBERS.get(name, ()):
                    if inspect.isfunction(function := getattr(member, method, None)):
                        yield f"{where}.{method}", of_callable(function)


def key_paths(value, path=""):
    """Such as `candidates[].aggregate.max_abs`. The names of libraries and of files are data, not keys."""
    if isinstance(value, list):
        return {inner for item in value for inner in key_paths(item, f"{path}[]")}
    if not isinstance(value, dict) or path.endswith(("versions", "files")):
        return set()
    named = {f"{path}.{key}".removeprefix("."): item for key, item in value.items()}
    return {*named, *(inner for key, item in named.items() for inner in key_paths(item, key))}
