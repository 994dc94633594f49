import shutil

import pytest

from engine.compare.inputs.chats import read_chats
from engine.core.errors import AnchorscopeError
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import CHAT
from tests.support import SMOLLM2, kl_column, write_lines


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
    assert "line 2 has no reply" in cli.refusal(
        "compare",
        tiny_model,
        tiny_model,
        "--chat",
        write_lines(tmp_path / "c", [{"messages": CHAT}, {"messages": CHAT[:2]}]),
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
