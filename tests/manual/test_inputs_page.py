from engine.compare.inputs.dataset import InputSet
from tests.builders import CHAT
from tests.manual.pages import blocks, follow, statuses
from tests.support import ROOT, SMOLLM2

CHATS = "resources/sets/chat.jsonl"


def test_a_table_and_chats_are_scored(cli, tiny_model):
    assert statuses(follow("inputs.md", cli, {SMOLLM2: tiny_model, CHATS: ROOT / CHATS})) == [0, 0]


def test_the_records_mean_what_the_page_says(tmp_path):
    for name, block in zip(("chat", "tokens"), blocks("inputs.md", "json"), strict=True):
        (tmp_path / name).write_text(block, encoding="utf-8")
    assert InputSet.read("chat", tmp_path / "chat").chats == [CHAT[1:3]] * 3
    sequences = InputSet.read("tokens", tmp_path / "tokens").sequences
    assert [tokens[rows].tolist() for tokens, rows in sequences] == [[504, 17, 92], [17, 92]]
