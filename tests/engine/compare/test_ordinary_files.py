"""Each reader of the comparator, given its file as people really save it."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.inputs.prompts import Prompt, read_cases, read_prompts
from engine.core.errors import AnchorscopeError
from engine.hf2q.gate_file import read_gate
from tests.builders import CHAT

TOKENS = [[1, 2, 3], [40, 50]]
PROMPTS = ["Déjà vu à l’école", "The tide, at 3 €"]
CHATS = [{"messages": CHAT}, {"messages": CHAT[:3]}]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


# By name: the clean text, how it is read, and what that must give.
READERS = {
    "text": ("Déjà vu.\nIt cost 3 €.\n", lambda path: Dataset.read(RowOptions(text=(path,))).sets[0].passages[0], None),
    "chat": (lines(CHATS), lambda path: Dataset.read(RowOptions(chat=(path,))).chats, [CHAT, CHAT[:3]]),
    "tokens": (
        lines(TOKENS),
        lambda path: [tokens.tolist() for tokens, _ in Dataset.read(RowOptions(tokens=path)).sets[0].sequences],
        TOKENS,
    ),
    "prompts": ("\n".join(PROMPTS) + "\n", lambda path: [prompt.text for prompt in read_prompts(path)], PROMPTS),
    "cases": (
        lines([{"prompt": "Déjà vu"}, {"message": "Ça coûte 3 € ?"}]),
        read_cases,
        [Prompt("Déjà vu"), Prompt("Ça coûte 3 € ?", True)],
    ),
    "gate": (
        "# réglé à la main\nmax_mean_kl = 0.02\nmax_abs = 5\n",
        lambda path: read_gate(path).limits,
        {"max_mean_kl": 0.02, "max_abs": 5},
    ),
}
SAVINGS = {
    "as it is": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: text.encode("cp1252"),
}
# A reader, another way to write its text, and the message if it is refused. In a text, all is content.
WRITINGS = [
    *(
        (name, "blank lines", "\n" + READERS[name][0].replace("\n", "\n \n\n"), None)
        for name in ("chat", "tokens", "prompts", "gate")
    ),
    *((name, "a title", "My export\n" + READERS[name][0], "line 1") for name in ("chat", "tokens", "gate")),
    ("chat", "an array", json.dumps(CHATS, indent=2), None),
    ("tokens", "an array", json.dumps(TOKENS, indent=2), None),
    ("prompts", "an array", json.dumps(PROMPTS, indent=2), None),
    ("prompts", "a broken array", '[\n  "The tide",\n]', "trailing comma"),
    ("chat", "another key for the text", lines(CHATS).replace('"content"', '"text"'), "line 1 .* no “content”"),
    ("chat", "letter case", lines(CHATS).replace("messages", "Messages").replace('"role"', '"ROLE"'), None),
    ("gate", "letter case", "MAX_MEAN_KL = 0.02\nMax_Abs = 5", None),
    ("gate", "letter case twice", "MAX_ABS = 9\nmax_abs = 5", "sets max_abs twice"),
    ("gate", "a separator", "max_mean_kl: 0.02", "Expected '='.*line 1"),
    ("gate", "a decimal comma", "max_abs = 5\nmax_mean_kl = 0,02", "line 2"),
    *(
        ("tokens", f"separated by {gap!r}", f"1{gap}2{gap}3\n", r"line 1.*such as \[1, 504, 17\]")
        for gap in (",", ";", " ", "\t")
    ),
    ("tokens", "floats", "[1.0, 2.0, 3.0]\n[40.0, 50.0]", None),
]


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "données d’essai").mkdir()
    return folder / "mon fichier é.TXT"


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", READERS)
def test_any_encoding_gives_the_clean_files_result(path, name, saving):
    text, read, expected = READERS[name]
    path.write_bytes(SAVINGS[saving](text))
    assert read(path) == (expected or text)


@pytest.mark.parametrize(("name", "form", "text", "message"), WRITINGS, ids=[" with ".join(w[:2]) for w in WRITINGS])
def test_another_writing_gives_the_clean_files_result_or_names_the_line(path, name, form, text, message):
    _, read, expected = READERS[name]
    path.write_bytes(text.encode())
    if message:
        with pytest.raises(AnchorscopeError, match=message):
            read(path)
    else:
        assert read(path) == expected


def test_the_syntax_of_records_is_not_taken_for_prompts(path):
    (path := path.with_suffix(".JSONL")).write_text(lines({"prompt": prompt} for prompt in PROMPTS), encoding="utf-8")
    assert read_prompts(path) == [*map(Prompt, PROMPTS)]
    path.write_text(lines({"ask": prompt} for prompt in PROMPTS), encoding="utf-8")
    with pytest.raises(AnchorscopeError, match="array of strings"):
        read_prompts(path)


def test_arrays_are_found_in_any_letter_case_and_among_finders_litter(cli, path):
    values = np.random.default_rng(0).normal(size=(4, 6)).astype("f4")
    for name in ("L.NPY", "layer_0.NPY", "Layer_1.npy"):
        with path.with_name(name).open("wb") as file:
            np.save(file, values)
    save_file({"Logits": torch.tensor(values), "ids": torch.ones(4)}, path.with_name("é.SafeTensors"))
    [candidate] = cli.json("compare", path.with_name("L.NPY"), path.with_name("é.SafeTensors"))["candidates"]
    assert candidate["aggregate"]["max_abs"] == 0
    path.with_name("._layer_0.npy").write_bytes(b"\0\5\26\7")
    assert [layer["relative_error"] for layer in cli.json("drift", path.parent, path.parent)["layers"]] == [0, 0]
