"""A result is cleaned before it leaves the user's machine in a report, a run file or the command's output."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from engine.core.redaction import without_credentials
from engine.core.results import Result
from engine.core.wording import home_shortener

R = TypeVar("R", bound=Result)

# The fields that quote a user's text or a model's answer. Figures and hashes describe them exactly as they are.
_QUOTED = {"text", "pieces", "question", "anchor", "answer", "answers", "tokens", "handoffs", "task_texts", "label"}
_QUOTED |= {"r2ag_answer", "known"}


def shareable(result: R) -> R:
    """Spell the home folder as `~` wherever it is named, such as in a server's reply or in llama.cpp's arguments."""
    command = result.provenance.command
    names_a_program = result.kind == "comparison" and ("://" in command or "llama.cpp:" in command)
    if names_a_program and without_credentials(command) != command:  # release 0.1.0 let some into its run files
        result = respelt(result, without_credentials)
    shortened: R = respelt(result, home_shortener())
    return shortened


def respelt(value: Any, respell: Callable[[str], str]) -> Any:
    """What does not change is the same object, and so keeps whatever it has cached."""
    if type(value) is str:
        return value if (text := respell(value)) == value else text
    if type(value) in (list, tuple):
        items = [respelt(item, respell) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    if isinstance(value, dict):
        pairs = list(value.items())
        return value if (changed := respelt(pairs, respell)) is pairs else dict(changed)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changes = {
            name: new
            for name, old in fields.items()
            if name not in _QUOTED and (new := respelt(old, respell)) is not old
        }
        return dataclasses.replace(value, **changes) if changes else value
    return value
