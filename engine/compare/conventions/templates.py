"""Two chat templates should render the same prompts, however their source is written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from engine.compare.analysis.candidate import Example, Mismatch
from engine.compare.inputs.vocabulary import Message, tools_of
from engine.compare.sources.conventions import SHADOWED, Conventions
from engine.core.wording import excerpt, visible
from engine.models import sandbox

_MOST_OWN_CHATS = 50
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
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Find the {name}.", "parameters": _PLACE}}
    for name in ("tide", "wind")
]
_UNTIDY = [
    {"role": "user", "content": ' <b>"Ebb" & flow</b>, à 5 € ?\n'},
    {"role": "assistant", "content": "\nYes. "},
]
_REASONED = {"role": "assistant", "content": "<think>\nThe moon is new.\n</think>\n\nAt noon."}
_REASONED_APART = _REPLY | {"reasoning_content": "The moon is new.", "thinking": "The moon is new."}


def _using_tools(*calls: object) -> list[Message]:
    """Make a question, a reply that calls a tool once with each of these arguments, and the tool's answers."""
    ids = [f"call{number:05}" for number in range(len(calls))]  # Mistral's templates insist on nine characters
    made = [
        {"id": name, "type": "function", "function": {"name": "tide", "arguments": arguments}}
        for name, arguments in zip(ids, calls, strict=True)
    ]
    answers = [{"role": "tool", "name": "tide", "tool_call_id": name, "content": "12:00"} for name in ids]
    return [_QUESTION, {"role": "assistant", "content": "", "tool_calls": made}, *answers]


_PROBES: dict[str, dict[str, Any]] = {
    "a single question": {"messages": [_QUESTION]},
    "a chat with a system message": {"messages": [_SYSTEM, _QUESTION]},
    "a chat of several turns": {"messages": [_QUESTION, _REPLY, _FOLLOW_UP]},
    "a finished chat": {"messages": [_QUESTION, _REPLY], "add_generation_prompt": False},
    "messages with signs and outer spaces": {"messages": [*_UNTIDY, _FOLLOW_UP]},
    "a reply with reasoning": {"messages": [_QUESTION, _REASONED, _FOLLOW_UP]},
    "a question with thinking on": {"messages": [_QUESTION], "enable_thinking": True},
    "a question with thinking off": {"messages": [_QUESTION], "enable_thinking": False},
    "a question with low reasoning effort": {"messages": [_QUESTION], "reasoning_effort": "low"},
    "a reply with its reasoning apart": {"messages": [_QUESTION, _REASONED_APART], "add_generation_prompt": False},
    "a later system message": {"messages": [_QUESTION, _REPLY, _SYSTEM, _FOLLOW_UP]},
    "a question with tools on offer": {"messages": [_QUESTION], "tools": _TOOLS},
    "a chat with a tool call": {"messages": _using_tools({"place": "Dover"}), "tools": _TOOLS},
    "a chat with two tool calls": {"messages": _using_tools({"place": "Dover"}, {"place": "Hull"}), "tools": _TOOLS},
    "a tool call with its arguments as text": {"messages": _using_tools('{"place": "Dover"}'), "tools": _TOOLS},
}


def find_mismatch(
    reference: Conventions, candidate: Conventions, chats: Sequence[Sequence[Message]]
) -> Mismatch | None:
    """`chats` are the user's own, which are tried after the probes."""
    found = _compare(reference, candidate, chats)
    if found or candidate.templates.get(SHADOWED) in (None, reference.templates.get(SHADOWED)):
        return found
    found = _compare(reference, replace(candidate, templates={"default": candidate.templates[SHADOWED]}), chats)
    claim = f"has a second chat template in {SHADOWED}, which some engines read, and it is not the reference's."
    return replace(found, claim=claim, remedy="Remove that one.") if found else None


def _compare(reference: Conventions, candidate: Conventions, chats: Sequence[Sequence[Message]]) -> Mismatch | None:
    if _source_of(reference) == _source_of(candidate):
        return None
    if not reference.templates:
        claim = "has a chat template, and the reference has none."
        return Mismatch("chat_template", claim, remedy="Check that both are the same model, or remove it.")
    own = {
        f"your chat {number}": {"messages": list(messages), "tools": tools_of(messages), "add_generation_prompt": False}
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
            claim = "has no chat template, and the reference has one."
            example = replace(Example.of_texts(f"For {name}", a, ""), candidate="nothing")
            return Mismatch("chat_template", claim, remedy=_REMEDY, example=example)
        if theirs.error:
            detail = f"For {name}, it says: {visible(excerpt(theirs.error, 200)).rstrip('.')}."
            claim = "has a chat template that fails on a chat that the reference's renders."
            return Mismatch("chat_template", claim, detail, _REMEDY)
        example = Example.of_texts(f"For {name}", a, b)
        claim = "has a chat template that renders other prompts than the reference's."
        return Mismatch("chat_template", claim, remedy=_REMEDY, example=example)
    if all(rendering.error for rendering in expected):
        detail = f"The reference's renders no probe chat, and says: {visible(excerpt(expected[0].error, 200))}"
        return Mismatch("chat_template", "has another chat template than the reference.", detail, _REMEDY)
    return None


def _source_of(side: Conventions) -> tuple[dict[str, str], dict[str, str]]:
    """Give the templates and tokens that a rendering depends on."""
    text = "".join(side.templates.values())
    return side.templates, {role: token for role, token in side.template_tokens.items() if role in text}


def _render(side: Conventions, probes: Sequence[Mapping[str, Any]]) -> list[sandbox.Rendering]:
    jobs = []
    for probe in probes:
        for_tools = side.templates.get("tool_use") if probe.get("tools") else None
        variables = side.template_tokens | {"add_generation_prompt": True, "tools": None, "documents": None}
        jobs.append((for_tools or side.templates.get("default", ""), variables | dict(probe)))
    return sandbox.render(jobs)
