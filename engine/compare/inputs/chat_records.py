"""Records in OpenAI's, ShareGPT's and Alpaca's layouts become chats in the form that transformers documents."""

import json
from typing import Any

import msgspec

from engine.compare.inputs.chats import replies_in
from engine.compare.inputs.containers import Contents, Warn, fields_of, nested, with_plain_keys
from engine.compare.inputs.vocabulary import Chat, Message
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import count, excerpt

_MESSAGES = ("messages", "conversations", "conversation")
_QUESTIONS, _INPUTS = ("instruction", "prompt", "question", "query", "problem"), ("input", "context")
_REPLIES = ("output", "response", "completion", "solution", "answer")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_MESSAGE_FIELDS = {"role", "from", "content", "value", "name", "tool_calls", "tool_call_id", *_REASONING}

CHAT_FIELDS = (*_MESSAGES, *_QUESTIONS, *_INPUTS, *_REPLIES, "role", "content")

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")} | {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "function_response"), "tool"),
}
_EXAMPLE = '{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}'


class _Function(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | str = ""


def is_chat(value: Any) -> bool:
    """Tell whether a record is a chat, or one message of a chat."""
    if not isinstance(value, dict):
        return _is_messages(value)
    has_messages = any(key in _MESSAGES or _is_messages(item) for key, item in value.items())
    return has_messages or _is_message(value) or _is_alpaca(value)


def chats_in(contents: Contents, warn: Warn) -> list[Chat]:
    records = contents.required_records(_EXAMPLE)
    if all(_is_message(value) and value.keys() <= _MESSAGE_FIELDS for _, value in records):  # the file is one chat
        records = [(contents.name, [value for _, value in records])]
    chats = [_chat(value if isinstance(value, dict) else {"messages": value}, where) for where, value in records]
    unanswered = [chat.where for chat in chats if not replies_in(chat)]
    if len(unanswered) == len(chats):
        raise AnchorscopeError(
            f"{unanswered[0]} has no reply from the assistant, and no other chat has, so there are no rows.",
            "Add the replies, or give the questions as cases (--cases) for the reference to answer.",
        )
    if unanswered:
        warn(f"The assistant has no reply in {count(len(unanswered), 'chat')}, left out from {unanswered[0]} on.")
    return [chat for chat in chats if replies_in(chat)]


def _is_message(value: Any) -> bool:
    keys = with_plain_keys(value).keys() if isinstance(value, dict) else set()
    return keys >= {"from", "value"} or ("role" in keys and bool(keys & {"content", "tool_calls"}))


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and _is_message(value[0])


def _is_alpaca(record: dict[str, Any]) -> bool:
    return bool(record.keys() & {*_QUESTIONS, "input"} and record.keys() & {*_REPLIES})


def _first_of(record: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Give the first of those fields that is filled, since a table has every column in every row."""
    return next((record[key] for key in keys if record.get(key) not in (None, "", [])), None)


def _chat(record: dict[str, Any], where: str) -> Chat:
    turns = jsonio.convert(_turns_of(record, where), list[dict[str, Any]], f"{where}: the messages")
    messages = [_message(with_plain_keys(turn), where) for turn in turns]
    if (system := _first_of(record, ("system", "system_prompt"))) and not (turns and messages[0]["role"] == "system"):
        messages.insert(0, _message({"role": "system", "content": system}, where))
    tools = _objects(_first_of(record, ("tools", "functions")), f"{where}: the tools")
    return Chat(messages, [_wrapped(tool) for tool in tools] or None, where)


def _turns_of(record: dict[str, Any], where: str) -> Any:
    if record.keys() & {*_MESSAGES} and ((turns := _first_of(record, _MESSAGES)) or not _is_alpaca(record)):
        return nested(turns or [], f"{where}: the messages")
    if _is_alpaca(record):
        return _alpaca_turns(record, where)
    if len(lists := [item for item in record.values() if _is_messages(item)]) == 1:
        return lists[0]
    raise AnchorscopeError(
        f"{where} is in no known layout of a chat; it has {fields_of([record])}.",
        "Name its list of turns “messages” (OpenAI) or “conversations” (ShareGPT), or give it an “instruction” and an "
        "“output” (Alpaca). Plain texts go under texts (--text).",
    )


def _alpaca_turns(record: dict[str, Any], where: str) -> list[Any]:
    question, more, reply = (_first_of(record, keys) for keys in (_QUESTIONS, _INPUTS, _REPLIES))
    earlier = nested(record.get("history") or [], f"{where}: the history")
    turns: list[Any] = []
    for asked, answered in jsonio.convert(earlier, list[tuple[str, str]], f"{where}: the history"):
        turns += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    if _is_messages(question):  # as in TRL's prompts and completions
        turns += question
    else:
        asked = "\n".join(_text_and_reasoning(part, where)[0] for part in (question, more) if part is not None)
        turns.append({"role": "user", "content": asked})
    if reply is not None:
        turns += reply if _is_messages(reply) else [{"role": "assistant", "content": reply}]
    return turns


def _message(turn: dict[str, Any], where: str) -> Message:
    """Give a turn its plain role, text, reasoning and tool calls. Any other key is the template's business."""
    if not isinstance(given := turn.pop("role", None) or turn.pop("from", None), str):
        raise AnchorscopeError(f"{where} has a message with no “role”.", "Say who speaks under “role” or “from”.")
    if (role := _ROLES.get(given := given.strip().lower())) is None:  # a misspelt reply would silently go unscored
        raise AnchorscopeError(f"{where} has the role {excerpt(given, 40)!r}.", "Use system, user, assistant or tool.")
    content = turn.pop("content", turn.pop("value", turn.pop("refusal", None)))
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    reasonings = [turn.pop(key) for key in _REASONING if key in turn]
    if content is None and not calls and turn.keys() - {"name", "tool_call_id", "weight"}:
        raise AnchorscopeError(f"{where} has a message with no “content”.", "Put its text under that key.")
    if given == "function_call":  # ShareGPT's turn whose text is the call
        content, calls = None, content
    if role == "tool" and isinstance(content, dict | list) and not _is_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    text, thought = _text_and_reasoning(content, where)
    message = turn | {"role": role, "content": text}
    if reasoning := thought or next(filter(None, (_text_and_reasoning(one, where)[0] for one in reasonings)), ""):
        message |= {"reasoning_content": reasoning, "thinking": reasoning}  # templates read one or the other
    if made := [_tool_call(call, where) for call in _objects(calls, f"{where}: a tool call")]:
        message["tool_calls"] = made
    return message


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and any(isinstance(part, dict) and "text" in part for part in content)


def _text_and_reasoning(content: Any, where: str) -> tuple[str, str]:
    """Join the parts of some content. A spreadsheet gives a number where the text was one."""
    texts: list[str] = []
    thoughts: list[str] = []
    for given in content if isinstance(content, list) else [] if content is None else [content]:
        part = with_plain_keys(given) if isinstance(given, dict) else {"text": given}
        kind = str(part.get("type", "text"))
        text = part.get("text", part.get(kind))
        if isinstance(text, int | float):
            text = json.dumps(text).removesuffix(".0")
        if not isinstance(text, str) or kind not in ("text", "input_text", "output_text", "refusal", *_REASONING):
            raise AnchorscopeError(
                f"{where} has a part of the type {excerpt(kind, 40)!r}, which holds no plain text.",
                "Only text is compared, so remove that part or that chat.",
            )
        (thoughts if kind in _REASONING else texts).append(text)
    return "".join(texts), "".join(thoughts)


def _objects(value: Any, where: str) -> list[dict[str, Any]]:
    """Give tools or calls as a list, whether they are one or several, and spelled as text or not."""
    found = nested(value or [], where) or []
    items = [nested(item, where) for item in (found if isinstance(found, list) else [found])]
    return jsonio.convert(items, list[dict[str, Any]], where)


def _wrapped(given: dict[str, Any]) -> dict[str, Any]:
    """Put a bare function, whether its schema or a call of it, under the key where templates look for it."""
    if "function" in given or "name" not in given:
        return given
    outer = {"type": "function"} | ({"id": given["id"]} if "id" in given else {})
    return outer | {"function": {key: value for key, value in given.items() if key not in outer}}


def _tool_call(given: dict[str, Any], where: str) -> dict[str, Any]:
    """OpenAI spells the arguments as JSON in a string, which a template would quote a second time."""
    call = _wrapped(given)
    function = jsonio.convert_record(call.get("function"), _Function, f"{where}: a tool call")
    arguments = nested(function.arguments or {}, f"{where}: the arguments of a tool call")
    return {"type": "function"} | call | {"function": {"name": function.name, "arguments": arguments}}
