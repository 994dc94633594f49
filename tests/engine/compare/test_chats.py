import json
import shutil

import pytest

from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.inputs.vocabulary import HuggingFaceVocabulary
from engine.core.errors import AnchorscopeError
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import CHAT
from tests.support import SMOLLM2, kl_column, write_lines

TIDE = {"name": "tide", "parameters": {"type": "object", "properties": {"port": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": TIDE}]
CALL = {"name": "tide", "arguments": {"port": "Hull"}}
SPELLED_CALL = CALL | {"arguments": json.dumps(CALL["arguments"])}
ASKED, ANSWERED = {"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "Noon."}
USING_A_TOOL = [
    ASKED,
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": '{"hour": 12}'},
    ANSWERED,
]
REASONED = ANSWERED | {"reasoning_content": "New moon.", "thinking": "New moon."}
AGENT_TEMPLATE = builders.CHAT_TEMPLATE.replace(
    "{{ message.content }}",
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}"
    "{% for call in message.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}",
).replace("{% for message", "{% if tools %}{{ tools | tojson }}{% endif %}{% for message")


def read_chats(path):
    return Dataset.read(RowOptions(chat=(path,))).chats


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


def scored_text(cli, model, tmp_path, *more):
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": CHAT}])
    cli.json("compare", model, model, "--chat", chats, "--out", "run", *more)
    run = load_run(tmp_path / "run")
    return run.token_text.join(run.layout.target(row) for row in range(len(run.layout))), run.layout


def test_only_the_assistants_tokens_are_rows(cli, tiny_model, tmp_path):
    text, layout = scored_text(cli, tiny_model, tmp_path)
    assert (text, len(layout.sequence_ids)) == ("Not yet.<|end|>Yes — à demain.<|end|>", 1)


def test_a_template_that_rewrites_earlier_replies_gives_each_a_sequence(cli, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "thinking")
    thinking = (
        "{% if loop.last and message.role == 'assistant' %}<think></think>{{ '\\n' }}{% endif %}{{ message.content }}"
    )
    (model / "chat_template.jinja").write_text(builders.CHAT_TEMPLATE.replace("{{ message.content }}", thinking))
    text, layout = scored_text(cli, model, tmp_path)
    assert (text, len(layout.sequence_ids)) == ("Not yet.<|end|>Yes — à demain.<|end|>", 2)


def test_chat_rows_are_the_same_through_the_cache_and_from_a_capture(cli, tiny_model, other_model, tmp_path):
    chat = ("--chat", write_lines(tmp_path / "chats.jsonl", [{"messages": CHAT}]))
    plain = kl_column(cli.json("compare", tiny_model, other_model, *chat, "--rows"))
    cli.json("capture", tiny_model, *chat, "--decode", "--out", "capture")
    assert kl_column(cli.json("compare", "capture", other_model, "--rows", "--decode")) == pytest.approx(
        plain, abs=1e-4
    )


def test_chats_that_give_no_rows_are_refused(cli, tiny_model, tmp_path):
    assert "line 1 has no reply" in cli.refusal(
        "compare", tiny_model, tiny_model, "--chat", write_lines(tmp_path / "c", [{"messages": CHAT[:2]}])
    )
    bare = shutil.copytree(tiny_model, tmp_path / "bare")
    (bare / "chat_template.jinja").unlink()
    assert "no chat template" in cli.refusal(
        "compare", bare, bare, "--chat", write_lines(tmp_path / "c", [{"messages": CHAT}])
    )


@pytest.mark.hub(SMOLLM2, "language model")
def test_a_real_chat_template(cli, tmp_path):
    assert scored_text(cli, SMOLLM2, tmp_path)[0] == "Not yet.<|im_end|>Yes — à demain.<|im_end|>"


def test_roles_and_content_are_read_as_people_export_them(tmp_path):
    exported = [{"role": " User", "content": [{"type": "text", "text": "Hi"}]}, {"role": "Assistant", "content": None}]
    [chat] = read_chats(write_lines(tmp_path / "c", [{"messages": exported}]))
    assert chat == [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}]
    with pytest.raises(AnchorscopeError, match="'asistant'"):
        read_chats(write_lines(tmp_path / "c", [{"messages": [*CHAT, {"role": "asistant", "content": "x"}]}]))


def test_a_chat_with_no_reply_is_left_out_with_a_warning(cli, tiny_model, tmp_path):
    chats = write_lines(tmp_path / "c", [{"messages": CHAT}, {"messages": CHAT[:2]}, {"conversations": []}])
    [warning] = cli.json("compare", tiny_model, tiny_model, "--chat", chats)["warnings"]
    assert "2 chats" in warning and "c line 2" in warning
    assert read_chats(chats) == [CHAT]


SYSTEM = {"role": "system", "content": "Be brief."}
LAYOUTS = {
    "ShareGPT": ({"id": 1, "conversations": sharegpt(("human", "Tide?"), ("gpt", "Noon."))}, [ASKED, ANSWERED]),
    "ShareGPT with roles": ({"conversations": [ASKED, ANSWERED], "system": "Be brief."}, [SYSTEM, ASKED, ANSWERED]),
    "another name": ({"prompt_id": "a", "dialog": [ASKED, ANSWERED]}, [ASKED, ANSWERED]),
    "bare messages": ([ASKED, ANSWERED], [ASKED, ANSWERED]),
    "Alpaca": ({"instruction": "Tide?", "input": "", "output": "Noon."}, [ASKED, ANSWERED]),
    "Alpaca in full": (
        {"instruction": "Add.", "input": "1, 2", "output": 3, "system": "Be brief.", "history": [["Tide?", "Noon."]]},
        [SYSTEM, ASKED, ANSWERED, ASKED | {"content": "Add.\n1, 2"}, ANSWERED | {"content": "3"}],
    ),
    "Dolly": ({"instruction": "Tide?", "context": "", "response": "Noon.", "category": "qa"}, [ASKED, ANSWERED]),
    "TRL": ({"prompt": [ASKED], "completion": [ANSWERED]}, [ASKED, ANSWERED]),
    "parts": (
        {
            "messages": [
                ASKED | {"content": [{"type": "input_text", "text": "Ti"}, {"type": "text", "text": "de?"}]},
                ANSWERED | {"content": [{"type": "thinking", "thinking": "New moon."}, {"text": "Noon."}]},
            ]
        },
        [ASKED, REASONED],
    ),
    **{
        key: ({"messages": [ASKED, ANSWERED | {key: "New moon.", "tool_calls": None}]}, [ASKED, REASONED])
        for key in ("reasoning_content", "thinking", "reasoning")
    },
}
TOOL_LAYOUTS = {
    "transformers": {"messages": USING_A_TOOL, "tools": TOOLS},
    "OpenAI": {
        "messages": [
            ASKED,
            {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": SPELLED_CALL}]},
            {"role": "tool", "content": [{"type": "text", "text": '{"hour": 12}'}]},
            ANSWERED,
        ],
        "tools": TOOLS,
    },
    "OpenAI's functions": {
        "messages": [
            ASKED,
            {"role": "assistant", "function_call": SPELLED_CALL},
            {"role": "function", "content": {"hour": 12}},
            ANSWERED,
        ],
        "functions": [TIDE],
    },
    "ShareGPT": {
        "conversations": sharegpt(
            ("human", "Tide?"), ("function_call", json.dumps(CALL)), ("observation", '{"hour": 12}'), ("gpt", "Noon.")
        ),
        "tools": json.dumps([TIDE]),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_plain_messages_and_is_no_text(tmp_path, layout):
    record, messages = LAYOUTS[layout]
    assert read_chats(write_lines(tmp_path / "one", [record])) == [messages]
    assert read_chats(write_lines(tmp_path / "two", [record, record])) == [messages, messages]
    for name in ("one", "two"):
        with pytest.raises(AnchorscopeError, match=r"holds chats.*--chat"):
            Dataset.read(RowOptions(text=(tmp_path / name,)))


@pytest.mark.parametrize("layout", TOOL_LAYOUTS)
def test_tools_and_their_calls_take_the_form_that_transformers_documents(tmp_path, layout):
    [chat] = read_chats(write_lines(tmp_path / "c", [TOOL_LAYOUTS[layout]]))
    assert (chat, chat.tools) == (USING_A_TOOL, TOOLS)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"chosen": [ASKED, ANSWERED], "rejected": [ASKED, ANSWERED]}, "no known layout.*“chosen” and “rejected”"),
        ({"text": "The tide."}, "no known layout.*--text"),
        ({"messages": [ASKED | {"content": [{"type": "image_url", "image_url": {"url": "a"}}]}]}, "'image_url'"),
        ({"messages": [{"content": "Tide?"}]}, "no “role”"),
        ({"messages": [ASKED, ANSWERED | {"function_call": CALL | {"arguments": "{port"}}]}, "arguments of a tool"),
    ],
)
def test_a_chat_that_cannot_be_read_is_refused_by_its_cause(tmp_path, record, message):
    with pytest.raises(AnchorscopeError, match=f"c line 1.*{message}"):
        read_chats(write_lines(tmp_path / "c", [record]))


@pytest.mark.parametrize("as_gguf", [False, True])
def test_calls_and_reasoning_are_scored_but_not_what_a_tool_returns(cli, tiny_model, tmp_path, as_gguf):
    model = shutil.copytree(tiny_model, tmp_path / "agent")
    (model / "chat_template.jinja").write_text(AGENT_TEMPLATE)
    (tokenizer := builders.tokenizer()).chat_template = AGENT_TEMPLATE
    side = builders.write_gguf(model, tmp_path / "agent.gguf") if as_gguf else model
    messages = [*USING_A_TOOL[:-1], REASONED]
    chats = write_lines(tmp_path / "c", [{"messages": messages, "tools": TOOLS}])
    cli.json("compare", side, side, "--chat", chats, "--out", "run")
    layout = load_run(tmp_path / "run").layout
    assert tokenizer.decode(layout.tokens) == tokenizer.apply_chat_template(messages, TOOLS, tokenize=False).rstrip()
    scored = tokenizer.decode([layout.target(row) for row in range(len(layout))])
    assert scored == f"<call>{json.dumps(CALL)}</call><|end|><think>New moon.</think>Noon.<|end|>"


def test_what_a_template_leaves_out_is_named(tmp_path):
    chats = write_lines(tmp_path / "c", [{"messages": [*USING_A_TOOL[:-1], REASONED], "tools": TOOLS}])
    dataset, vocabulary = Dataset.read(RowOptions(chat=(chats,))), HuggingFaceVocabulary(plain := builders.tokenizer())
    [warning] = dataset.warnings(vocabulary)
    assert "leaves out the tools, tool calls and reasoning" in warning
    plain.chat_template = {"default": builders.CHAT_TEMPLATE, "tool_use": AGENT_TEMPLATE}
    assert not list(dataset.warnings(vocabulary))
    plain.chat_template = "{{ raise_exception('Roles must alternate') }}"
    with pytest.raises(AnchorscopeError, match="c line 1: Roles must alternate"):
        dataset.lay_out(vocabulary, [], None)
