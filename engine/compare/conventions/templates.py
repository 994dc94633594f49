"""Whether two chat templates render the same prompts. How they are spelled does not matter."""

from collections.abc import Mapping, Sequence
from typing import Any

from engine.compare.conventions import sandbox
from engine.compare.conventions.mismatch import Mismatch
from engine.compare.conventions.record import Conventions
from engine.compare.inputs.chats import shared_length
from engine.compare.inputs.vocabulary import Message
from engine.core.wording import excerpt, visible

_MOST_OWN_CHATS = 50
_SHARED_SHOWN, _APART_SHOWN = 20, 50  # characters
_REMEDY = "Give it the reference's chat template."

_SYSTEM = {"role": "system", "content": "Answer briefly."}
_QUESTION = {"role": "user", "content": "When is high tide?"}
_REPLY = {"role": "assistant", "content": "At noon."}
_FOLLOW_UP = {"role": "user", "content": "And tomorrow?"}
_PLACE = {
    "type": "object",
    "properties": {"place": {"type": "string", "description": "A port."}},
    "required": ["place"],
}
_TOOL = {"type": "function", "function": {"name": "tide", "description": "Find high tide.", "parameters": _PLACE}}
_CALL = {"id": "call12345", "type": "function", "function": {"name": "tide", "arguments": {"place": "Dover"}}}
_USE_OF_TOOL = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "name": "tide", "tool_call_id": "call12345", "content": "12:00"},
]
_UNTIDY = [
    {"role": "user", "content": ' <b>"Ebb" & flow</b>, à 5 € ?\n'},
    {"role": "assistant", "content": "\nYes. "},
]
_REASONED = {"role": "assistant", "content": "<think>\nThe moon is new.\n</think>\n\nAt noon."}
_PROBES: dict[str, dict[str, Any]] = {
    "a single question": {"messages": [_QUESTION]},
    "a chat with a system message": {"messages": [_SYSTEM, _QUESTION]},
    "a chat of several turns": {"messages": [_QUESTION, _REPLY, _FOLLOW_UP]},
    "a finished chat": {"messages": [_QUESTION, _REPLY], "add_generation_prompt": False},
    "messages with signs and outer spaces": {"messages": [*_UNTIDY, _FOLLOW_UP]},
    "a reply with reasoning": {"messages": [_QUESTION, _REASONED, _FOLLOW_UP]},
    "a question with thinking on": {"messages": [_QUESTION], "enable_thinking": True},
    "a question with thinking off": {"messages": [_QUESTION], "enable_thinking": False},
    "a question with a tool on offer": {"messages": [_QUESTION], "tools": [_TOOL]},
    "a chat with a tool call": {"messages": [_QUESTION, *_USE_OF_TOOL], "tools": [_TOOL]},
}


def find_mismatch(
    reference: Conventions, candidate: Conventions, chats: Sequence[Sequence[Message]]
) -> Mismatch | None:
    """`chats` are the user's own, which are tried after the probes."""
    if _source_of(reference) == _source_of(candidate):
        return None
    if not reference.templates:
        claim = "has a chat template, and the reference has none."
        return Mismatch("chat_template", claim, remedy="Check that both are the same model, or remove it.")
    own = {
        f"your chat {number}": {"messages": list(messages), "add_generation_prompt": False}
        for number, messages in enumerate(chats[:_MOST_OWN_CHATS], 1)
    }
    probes = _PROBES | own
    expected, found = (_render(side, list(probes.values())) for side in (reference, candidate))
    # llama.cpp takes a start token off the rendered text and adds its own, so a template need not write one.
    sides = reference, candidate
    adders = [side for side in sides if side.engine == "llama.cpp" and side.special.before != {None}]
    start = adders[0].template_tokens.get("bos_token", "") if adders else ""
    for name, ours, theirs in zip(probes, expected, found, strict=True):
        a, b = ours.text.removeprefix(start), theirs.text.removeprefix(start)
        if ours.error or (a == b and not theirs.error):
            continue
        if not candidate.templates:
            example = f"For {name}, the reference renders {_quoted(a, 0)}."
            return Mismatch("chat_template", "has no chat template, and the reference has one.", example, _REMEDY)
        if theirs.error:
            example = f"For {name}, it says: {visible(excerpt(theirs.error, 200)).rstrip('.')}."
            claim = "has a chat template that fails on a chat that the reference's renders."
            return Mismatch("chat_template", claim, example, _REMEDY)
        place = shared_length(a, b)
        example = f"For {name}, it renders {_quoted(b, place)} where the reference renders {_quoted(a, place)}."
        claim = "has a chat template that renders other prompts than the reference's."
        return Mismatch("chat_template", claim, example, _REMEDY)
    if all(rendering.error for rendering in expected):
        example = f"The reference's renders no probe chat, and says: {visible(excerpt(expected[0].error, 200))}"
        return Mismatch("chat_template", "has another chat template than the reference.", example, _REMEDY)
    return None


def _source_of(side: Conventions) -> tuple[dict[str, str], dict[str, str]]:
    """All that a rendering depends on."""
    text = "".join(side.templates.values())
    return side.templates, {role: token for role, token in side.template_tokens.items() if role in text}


def _render(side: Conventions, probes: Sequence[Mapping[str, Any]]) -> list[sandbox.Rendering]:
    jobs = []
    for probe in probes:
        for_tools = side.templates.get("tool_use") if "tools" in probe else None
        variables = side.template_tokens | {"add_generation_prompt": True, "tools": None, "documents": None}
        jobs.append((for_tools or side.templates.get("default", ""), variables | dict(probe)))
    return sandbox.render(jobs)


def _quoted(text: str, place: int) -> str:
    """The text round a place, with every space kept."""
    start, end = max(0, place - _SHARED_SHOWN), place + _APART_SHOWN
    opening, closing = "…" if start else "", "…" if end < len(text) else ""
    return f"“{opening}{visible(text[start:end])}{closing}”"
