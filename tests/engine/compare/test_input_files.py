"""Texts, chats and token ids give the same rows in every container."""

import bz2
import csv
import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.compare.inputs import dataset
from engine.compare.inputs.dataset import Dataset, InputSet, RowOptions
from engine.compare.inputs.vocabulary import HuggingFaceVocabulary
from engine.compare.recipe.rows import read_checked
from engine.core.errors import AnchorscopeError
from tests import builders
from tests.builders import CHAT
from tests.support import kl_column, write_lines

LINES = ["", " = Harbour = \n", "", ' The café opened , and its owner said " never " . \n', " 港口在冬天关闭 。 \n"]
LONG = "The ferry leaves at six, and comes back on the evening tide."


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def as_table(records, separator=","):
    """Nested values are spelled as Python does, like pandas."""
    writer = csv.DictWriter(file := io.StringIO(), list(records[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue().encode()


def as_parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file := io.BytesIO(), row_group_size=100)
    return file.getvalue()


CONTAINERS = {
    "a.jsonl": as_lines,
    "lines.txt": as_lines,
    "a.json": lambda records: json.dumps(records, indent=2).encode(),
    "wrapped.json": lambda records: json.dumps({"version": 1, "data": records}).encode(),
    "a.CSV": as_table,
    "a.tsv": lambda records: as_table(records, "\t"),
    "table.txt": lambda records: as_table(records, "\t"),
    "a.parquet": as_parquet,
    "parquet": as_parquet,
}


@pytest.fixture(params=[name + ending for name in CONTAINERS for ending in ("", ".gz")])
def save(request, tmp_path):
    def write(records):
        data = CONTAINERS[request.param.removesuffix(".gz")](records)
        (path := tmp_path / request.param).write_bytes(gzip.compress(data) if request.param.endswith(".gz") else data)
        return path

    return write


@pytest.fixture
def written(tmp_path):
    def write(name, data):
        (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


@pytest.fixture(scope="module")
def vocabulary():
    return HuggingFaceVocabulary(builders.tokenizer())


def text_of(path, field=None):
    """The text, and then any warnings."""
    one = InputSet.read("text", path, RowOptions(text_field=field))
    return *one.passages, *one.warnings


def sequences_of(path):
    return [(tokens.tolist(), rows.tolist()) for tokens, rows in InputSet.read("tokens", path).sequences]


def test_lines_are_joined_as_they_were_and_documents_by_an_empty_line(save):
    assert text_of(save([{"id": 1, "text": line} for line in LINES])) == ("".join(LINES),)
    assert text_of(save([{"Title": "A", "Content": text} for text in ("One.\r\nTwo.", LONG)])) == (
        f"One.\nTwo.\n\n{LONG}",
    )


def test_chats_read_alike_in_every_container(save):
    assert InputSet.read("chat", save([{"id": 1, "messages": CHAT}] * 2)).chats == [CHAT, CHAT]
    alpaca = [{"instruction": "Is the tide in?", "input": "", "output": "Not yet."}]
    assert InputSet.read("chat", save(alpaca * 2)).chats == [CHAT[1:3]] * 2


def test_padding_is_removed_and_labels_choose_the_rows(save):
    path = save(
        [
            {"input_ids": [0, 0, 5, 6, 7], "attention_mask": [0, 0, 1, 1, 1], "labels": [-100, -100, 5, 6, 7]},
            {"input_ids": [5, 6, 7, 8, 0], "attention_mask": [1, 1, 1, 1, 0], "labels": [-100, -100, 7, 8, 0]},
        ]
    )
    assert sequences_of(path) == [([5, 6, 7], [1, 2]), ([5, 6, 7, 8], [2, 3])]
    padding, labels = InputSet.read("tokens", path).warnings
    assert "3 pad tokens" in padding and "1 token unscored" in labels


def test_a_comparison_of_records_is_that_of_their_text(cli, tiny_model, written):
    records = [{"line": line, "note": LONG} for line in LINES]
    packed, plain = (
        written("a.parquet", as_parquet(records)),
        written("a.txt.gz", gzip.compress("".join(LINES).encode())),
    )
    found, expected = (
        kl_column(cli.json("compare", tiny_model, "--variant", "q4_0", "--rows", "--text", *given))
        for given in ([packed, "--text-field", "line"], [plain])
    )
    assert np.array_equal(found, expected)
    assert read_checked(packed, RowOptions(sets=("code",), text_field="line")).sets[0].passages == ["".join(LINES)]
    assert InputSet.read("text", plain).name == "a"


def test_labelled_tokens_score_the_same_rows_as_bare_ones(cli, tiny_model, other_model, tmp_path):
    labelled = write_lines(tmp_path / "a", [{"input_ids": [1, 2, 3, 4], "labels": [-100, -100, 3, 4]}])
    found, whole = (
        kl_column(cli.json("compare", tiny_model, other_model, "--rows", "--tokens", path))
        for path in (labelled, write_lines(tmp_path / "b", [[1, 2, 3, 4]]))
    )
    assert found == pytest.approx(whole[1:], abs=1e-6)


@given(st.lists(st.text('ab ,;\t"\né', min_size=1).map(lambda text: f"{text}.\n"), min_size=1, max_size=5))
def test_any_texts_survive_a_table(tmp_path, texts):
    for records in ([{"text": text} for text in texts], [{"id": 1, "text": text} for text in texts]):
        (tmp_path / "a.csv").write_bytes(as_table(records))
        assert text_of(tmp_path / "a.csv") == ("".join(texts),)


@pytest.mark.parametrize(
    ("name", "data", "field", "text", "warning"),
    [
        ("a.json", '["One", "Two"]', None, "One\n\nTwo", ""),
        ("a.json", '{"text": ["One", "Two"]}', None, "One\n\nTwo", ""),
        ("a.jsonl", '{"text": "NaN", "score": NaN}\n{"text": "\\" Infinity"}', None, 'NaN\n\n" Infinity', ""),
        ("a.jsonl", '{"pair": {"en": "One", "fr": "Un"}}', "pair.fr", "Un", ""),
        ("a.jsonl", '{"text": "One"}\n{"text": null}\n{"text": "Two"}', None, "One\n\nTwo", "a.jsonl line 2"),
        ("a.jsonl", json.dumps({"id": "a1", "review": LONG}), None, LONG, "“review” was scored"),
        ("a.csv", 'Reviews of May\n\nid; Text\n1; "One; two"\n', None, "One; two", ""),
        ("a.csv", "text\nOne, two\nThree, four\n", None, "One, two\n\nThree, four", ""),
        ("a.tsv", 'id\ttext\n1\t"No," she said.\n2\t"Yes\n', None, '"No," she said.\n\n"Yes', ""),
        ("a.txt", "One.", "text", "One.", "plain text with no fields"),
    ],
)
def test_the_field_is_found_and_what_is_left_out_is_said(written, name, data, field, text, warning):
    found, *warnings = text_of(written(name, data), field)
    assert found == text
    assert [warning in one for one in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    "text",
    [
        "[1] A footnote.\n[2] Another.\n",
        "{\n  int text = 1;\n}\n",
        'The reply was\n{"text": "no"}\nand that was all.\n',
        "text, name = read()\nprint(text)\nreturn a, b, c\n",
        "Title, text, and more\nare what a page has.\nSo it goes.\n",
        "def swap(name, other):\n    return name, text\nprint(a, b)\n",
        "| text | note |\n|---|---|\n| One | Two |\n",
        "<!doctype html>\n<p>text</p>\n",
        "%PDF- starts a document.",
        "Text, as we know it, is old.\nIt was made by people, long ago, far away.\n",
    ],
)
def test_prose_and_source_code_are_scored_as_they_stand(written, text):
    assert text_of(written("a.txt", text)) == (text,)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", json.dumps({"en": LONG, "fr": LONG}), "not evident.*“en” and “fr”"),
        ("a.csv", "city,height\nHull,3\n", "not evident.*“city” and “height”"),
        ("a.csv", f'1,"{LONG}"\n2,"{LONG}"\n', "not evident"),
        ("a.csv", "id,text\n1,One, two\n", "line 2 has 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,"One\n2,Two\n', "line 2: a quote is out of place"),
        ("a.jsonl", '{"text": "One"}\n{"text": "Tw', "line 2 is not valid JSON"),
        ("a.jsonl", '{"version": 1}', "holds any text"),
    ],
)
def test_unclear_records_are_refused_and_can_be_scored_as_they_stand(written, name, data, message):
    with pytest.raises(AnchorscopeError, match=f"{message}.*“none” as the text field"):
        text_of(path := written(name, data))
    assert text_of(path, "none") == (data,)


def test_a_json_file_of_settings_is_scored_as_it_stands(written):
    assert text_of(written("a.json", '{"version": 1}')) == ('{"version": 1}',)


def test_a_field_that_is_not_there_names_those_that_are(written):
    with pytest.raises(AnchorscopeError, match="under “txt”; they have it under “text”"):
        text_of(written("a.jsonl", '{"id": 1, "text": "One"}'), "txt")
    with pytest.raises(AnchorscopeError, match="under “text”; they have it under “note”"):
        text_of(written("a.csv", "text,note\n,One\n"))


@pytest.mark.parametrize("records", [[[1, 2], [3, 4]], [{"input_ids": [1, 2], "source": LONG}]])
def test_token_ids_are_no_text(written, records):
    with pytest.raises(AnchorscopeError, match=r"holds token ids.*--tokens"):
        text_of(written("a.txt", as_lines(records)))


def archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as packed:
            packed.writestr("a.txt", LONG)
    else:
        with tarfile.open(fileobj=file, mode="w:gz") as packed:
            packed.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


def as_arrow(opener):
    table = pyarrow.table({"text": [LONG]})
    with opener(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


WRONG_FILES = [
    (b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n", "a PDF"),
    (rb"{\rtf1\ansi The tide.}", "word processor"),
    (archive("zip"), "a zip archive"),
    (archive("tar"), "an archive"),
    (bz2.compress(LONG.encode()), "an archive"),
    (as_arrow(pyarrow.ipc.new_stream), "an Arrow file"),
    (as_arrow(pyarrow.ipc.new_file), "an Arrow file"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    (as_parquet([{"text": LONG}])[:-9], "cannot be read as Parquet"),
    (as_parquet([{"content": b"\xff\xd8\xff\xe0" * 20}]), "holds any text"),
    (gzip.compress(LONG.encode())[:-9], "damaged gzip"),
    (gzip.compress(bytes(range(256))), "not text"),
]


@pytest.mark.parametrize(("data", "message"), WRONG_FILES, ids=[message for _, message in WRONG_FILES])
def test_a_file_that_is_no_text_is_named_for_what_it_is(written, data, message):
    with pytest.raises(AnchorscopeError, match=message):
        text_of(written("a.txt", data))
    with pytest.raises(AnchorscopeError):
        text_of(written("a.txt", data), "none")


def test_parquet_gives_no_message_the_keys_of_another(written):
    calls = [{"name": "tide", "arguments": {"port": "Hull"}}, {"name": "wind", "arguments": {"hour": 6}}]
    reply = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": one} for one in calls]}
    assert InputSet.read("chat", written("a", as_parquet([{"messages": [CHAT[1], reply]}]))).chats == [[CHAT[1], reply]]


@pytest.mark.parametrize(
    ("record", "sequences", "warning"),
    [
        ({"input_ids": [[1, 2, 0], [3, 4, 5]], "attention_mask": [[1, 1, 0], [1, 1, 1]]}, [[1], [1, 2]], "1 pad token"),
        ({"input_ids": [1, 2, 3], "completion_mask": [False, False, True]}, [[2]], "1 token unscored"),
        ({"input_ids": [1, 2, 3], "labels": [2, 3, -100]}, [[1, 2]], "were ignored"),
        ({"input_ids": [1, 2, 3], "labels": [7]}, [[1, 2]], "were ignored"),
        ({"token_ids": [1, 2, 3], "labels": "positive"}, [[1, 2]], ""),
    ],
)
def test_token_records_as_tokenizers_and_trainers_save_them(written, record, sequences, warning):
    path = written("a.json", json.dumps(record))
    assert [rows for _, rows in sequences_of(path)] == sequences
    assert [warning in one for one in InputSet.read("tokens", path).warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("record", "message"),
    [({"text": "One"}, "no “input_ids”; it has “text”"), ({"input_ids": [1, 2], "attention_mask": [1]}, "2 ids and 1")],
)
def test_token_records_that_cannot_be_read_are_refused(written, record, message):
    with pytest.raises(AnchorscopeError, match=message):
        sequences_of(written("a.json", json.dumps(record)))


@pytest.mark.parametrize("role", ["text", "chat"])
def test_the_start_of_a_large_file_gives_its_first_rows(save, vocabulary, monkeypatch, role):
    path = save([{"text": f"Déjà {number},\nvu.\n", "messages": CHAT[1:3]} for number in range(120)])
    whole = Dataset.read(RowOptions(**{role: (path,)}, context=20)).lay_out(vocabulary, [], 30).first_rows(30)
    monkeypatch.setattr(dataset, "MAX_READ_BYTES", 2001)
    start = Dataset.read(RowOptions(**{role: (path,)}, context=20, max_rows=30))
    assert start.lay_out(vocabulary, [], None).first_rows(30).has_rows_of(whole)
    assert start.sets[0].is_cut == (".json" not in path.suffixes)  # one JSON value can only be read whole
    if start.sets[0].is_cut:
        with pytest.raises(AnchorscopeError, match=r"row limit \(--max-rows\) of at most"):
            start.lay_out(vocabulary, [], 10**6)
        with pytest.raises(AnchorscopeError, match="only its start is read"):
            Dataset.read(RowOptions(**{role: (path,)})).lay_out(vocabulary, [], None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("line", ["Déjà vu à l’école.\n", "Déjà vu à l’école. "])
def test_a_large_text_is_never_cut_inside_a_character(written, monkeypatch, encoding, line):
    path = written("a.txt", (line * 50).encode(encoding))
    for most in range(200, 230):
        monkeypatch.setattr(dataset, "MAX_READ_BYTES", most)
        [text] = text_of(path)
        assert text == line * (len(text) // len(line))


VALUES = st.recursive(
    st.none() | st.integers(-200, 2**40) | st.sampled_from(["", "[1]", "{", "user", "assistant", "text", "tool", 1.5]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    *("messages", "role", "content", "type", "text", "tools", "tool_calls", "function", "name"),
                    *("arguments", "reasoning", "instruction", "output", "history", "system", "input_ids", "labels"),
                ]
            ),
            inner,
            max_size=4,
        )
    ),
)


@given(st.lists(VALUES, min_size=1, max_size=2), VALUES)
def test_any_records_are_read_or_refused_by_name(tmp_path, values, other):
    extra = other if isinstance(other, dict) else {"content": other}
    inside = [{"messages": [CHAT[1], CHAT[2] | extra]}], [{"input_ids": [1, 2], "messages": CHAT} | extra]
    for records in (values, *inside):
        for role in ("text", "chat", "tokens"):
            try:
                assert InputSet.read(role, write_lines(tmp_path / "mine.jsonl", records)).name == "mine"
            except AnchorscopeError as error:
                assert "mine.jsonl" in error.cause


@pytest.mark.parametrize(
    "rows", [[["Notes of May"], ["id", "text"], [1, "One"], [2, "Two"]], [["text"], ["One"], ["Two"]]]
)
def test_a_workbook_is_read_like_a_table(tmp_path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert text_of(tmp_path / "a.xlsx") == ("One\n\nTwo",)


def test_every_job_takes_the_text_field_and_says_what_it_left_out(cli, tiny_model, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"en": LONG, "fr": LONG}, {"fr": LONG}])
    given = ("--text", path, "--text-field", "en")
    for job in (["capture", "--out", "a.capture"], *([name, "--variant", "q8_0"] for name in ("drift", "tensors"))):
        assert any("a.jsonl line 2" in one for one in cli.json(job[0], tiny_model, *job[1:], *given)["warnings"])
    cli.json("compare", tiny_model, "--variant", "q8_0", *given, "--out", "run")
    assert len(cli.json("extend", "run", "--variant", "q4_0", "--out", "more")["candidates"]) == 2


def test_a_dump_with_rows_for_masked_tokens_is_told_why_it_does_not_fit(cli, tmp_path):
    np.save("a.npy", np.random.default_rng(0).normal(size=(3, 9)))
    path = write_lines(tmp_path / "a", [{"input_ids": [1, 2, 3, 0], "attention_mask": [1, 1, 1, 0]}])
    assert "without the mask" in cli.refusal("compare", "a.npy", "a.npy", "--tokens", path)
