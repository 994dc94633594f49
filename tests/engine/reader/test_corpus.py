import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import resources
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.corpus.blocks import Block
from engine.reader.corpus.collection import read_corpus
from engine.reader.corpus.files import is_corpus
from engine.reader.corpus.passages import cut_passages
from engine.reader.presenter import search_text
from engine.reader.result import Search
from tests.engine.reader.samples import overriding
from tests.support import read_json, write_lines

AWKWARD = st.lists(st.sampled_from([*'ab \n\n.#`,;"\t{}[]:é。', "---\n", "text", "```"]), max_size=80).map("".join)


@pytest.fixture
def notes(tmp_path):
    return shutil.copytree(resources.EXAMPLE_NOTES, tmp_path / "my notés")


@pytest.fixture
def search(artifact, models):
    return "reader", "ask", artifact, *models, "--question", "When did it stop?", "--max-new-tokens", 3, "--corpus"


def passages(path):
    return [(passage.title, passage.text) for passage in read_corpus(path, 100, Progress()).passages]


@given(AWKWARD, st.integers(1, 30))
def test_cutting_loses_nothing_keeps_to_the_limit_and_knows_the_line(text, limit):
    pieces = list(cut_passages([Block(text, 1, ("a",))], limit, "lines"))
    assert "".join("".join(piece.text for piece in pieces).split()) == "".join(text.split())
    for piece in pieces:
        assert 0 < len(piece.text) <= limit
        assert piece.text.split("\n")[0] in text.split("\n")[piece.place - 1]


def test_markdown_is_cut_at_headings_and_then_at_sentences(tmp_path):
    text = "---\ntags: a\n---\n# Mill\nOld.\n##\xa0Wheel\nIt is of elm. It turns slowly.\n## C#\n```\n# code\n```\n"
    (path := tmp_path / "file.md").write_text(text)
    assert [(one.title, one.text, one.metadata["line"]) for one in read_corpus(path, 20, Progress()).passages] == [
        ("file", "tags: a", 2),
        ("Mill", "Old.", 5),
        ("Mill: Wheel", "It is of elm.", 7),
        ("Mill: Wheel", "It turns slowly.", 7),
        ("Mill: C#", "```\n# code\n```", 9),
    ]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("name,kind\nLease,letter\nPlan,document\n", ["name: Lease; kind: letter", "name: Plan; kind: document"]),
        ("Rooms, by floor\nroom,seats,floor\nAtlas,12,1\n", ["room: Atlas; seats: 12; floor: 1"]),
        ("Notes, 2024\ntitle,text\nMill,Wheat.\n", ["Wheat.", "Notes, 2024"]),
        ("text\nWheat, barley.\nOats, rye.\n", ["Wheat, barley.", "Oats, rye."]),
        ("crop\nWheat\nOats; rye\nFlax\n", ["crop: Wheat", "crop: Oats; rye", "crop: Flax"]),
        (",crop\n0,Wheat\n1,Oats\n", ["column 1: 0; crop: Wheat", "column 1: 1; crop: Oats"]),
        ("field\tcrop\nEast\tWheat, oats, rye\n", ["field: East; crop: Wheat, oats, rye"]),
    ],
)
def test_the_header_is_told_from_a_title_above_it_and_from_the_rows_below(tmp_path, text, found):
    (path := tmp_path / "a.csv").write_text(text)
    assert [text for _, text in passages(path)] == found


def test_a_table_with_no_text_is_read_from_its_other_fields(tmp_path):
    (path := tmp_path / "tides.csv").write_text("port,height\nDover,6.7\n")
    assert passages(path) == [("tides", "port: Dover; height: 6.7")]
    path.write_text("title,text\nSpring tides,\n,\n")
    assert passages(path) == [("Spring tides", "Spring tides")]


@given(text=AWKWARD, suffix=st.sampled_from([".csv", ".jsonl", ".md", ".html", ".rst", ".yaml"]))
def test_any_file_gives_passages_or_a_reason(tmp_path, text, suffix):
    (path := tmp_path / f"a{suffix}").write_text(text, encoding="utf-8")
    with suppress(AnchorscopeError):
        assert all(text.strip() for _, text in passages(path))


def test_records_that_share_an_id_can_still_be_told_apart(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        write_lines(tmp_path / name, [{"id": 1, "text": "x"}, {"id": 1, "text": "y"}, {"id": name, "text": "z"}])
    ids = [passage.id for passage in read_corpus(tmp_path, 100, Progress()).passages]
    assert ids == ["a.jsonl#1", "a.jsonl#1 (2)", "a.jsonl", "b.jsonl#1", "b.jsonl#1 (2)", "b.jsonl"]


def test_passages_follow_their_evidence_and_link_back_to_their_files(cli, search, notes):
    [result] = cli.json(*search, notes)["results"]
    cited = list(dict.fromkeys(evidence["document"] for evidence in result["evidence"]))
    assert [document["id"] for document in result["documents"]][: len(cited)] == cited
    for evidence in result["evidence"]:
        assert evidence["sentence"][:8] in (notes / evidence["file"]).read_text().split("\n")[evidence["line"] - 1]
    for document in result["documents"]:
        assert document["text"][:20] in (notes / document["file"]).read_text().split("\n")[document["line"] - 1]


def test_only_what_changed_is_embedded_again(cli, search, notes):
    first, again = cli.json(*search, notes), cli.json(*search, notes)
    assert (first["corpus"]["embedded"], again["corpus"]["embedded"]) == (first["corpus"]["passages"], 0)
    assert again["results"] == first["results"]
    (notes / "tides.txt").write_text("Neap tides are small.")
    assert cli.json(*search, notes.rename(notes.with_name("moved")))["corpus"]["embedded"] == 1


def test_skipped_files_are_listed_with_the_reason(cli, search, notes, monkeypatch):
    monkeypatch.setattr("engine.reader.corpus.collection.MAX_FILE_BYTES", 1000)
    (notes / ".git").mkdir()
    files = {
        ".git/a.txt": b"a",
        "a.odt": b"PK",
        "b.txt": b"\0\1\2\xff" * 9,
        "c.md": b"",
        "d.jsonl": b"{",
        "e.txt": b"e" * 1001,
        "Thumbs.db": b"\0",
    }
    for name, data in files.items():
        (notes / name).write_bytes(data)
    output = cli.json(*search, notes)
    reasons = {file["path"]: file["reason"] for file in output["corpus"]["skipped"]}
    causes = {
        ".git": "hidden",
        "a.odt": "end in .odt",
        "b.txt": "UTF-8",
        "c.md": "empty",
        "d.jsonl": "JSON",
        "e.txt": "limit",
    }
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[name] for name, cause in causes.items())
    assert output["warnings"][-1] == "Skipped 6 files."


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("a.md", "# Dentist at 9\n", ["Dentist at 9"]),
        ("a.md", "# To do\n## Dentist at 9\n## Shop\nMilk.\n## Call Jo", ["Dentist at 9", "Milk.", "Call Jo"]),
        ("a.md", "---\ncode: 12\n---\n", ["code: 12"]),
        ("README", "The code is 12.", ["The code is 12."]),
    ],
)
def test_a_note_with_no_body_or_no_suffix_is_read(tmp_path, name, text, found):
    (folder := tmp_path / "notes").mkdir()
    (folder / name).write_text(text)
    assert [text for _, text in passages(folder)] == found


@pytest.mark.parametrize("bad", ["{oops", "7", '{"text": NaN}'])
def test_a_bad_line_costs_only_itself(cli, search, tmp_path, bad):
    (path := tmp_path / "a.jsonl").write_text(f'{{"text": "Car"}}\n{bad}\n{{"text": "Bike"}}\n')
    output = cli.json(*search, path)
    assert {(one["text"], one["line"]) for one in output["results"][0]["documents"]} == {("Car", 1), ("Bike", 3)}
    assert output["corpus"]["skipped"][0]["reason"].startswith("Line 2 is not")
    assert output["warnings"][-1] == "Skipped part of 1 file."


@pytest.mark.parametrize(("embedded", "words"), [(7, "all embedded now"), (0, "all cached"), (2, "and 5 cached")])
def test_what_was_embedded_is_counted(embedded, words):
    assert search_text(Search("", 1, 7, embedded, (), ())).endswith(f"{words}.")


def test_a_document_can_be_chosen_by_its_file(cli, search, notes):
    (notes / "sub").mkdir()
    (notes / "sub/long.txt").write_text("The tide turns. " * 100)
    [result] = cli.json(*search, notes, "--document", "band.md#1", "--document", "long.txt")["results"]
    assert [document["file"] for document in result["documents"]] == ["band.md", "sub/long.txt", "sub/long.txt"]
    (notes / "sub/cafe\u0301.txt").write_text("It opens at nine.")
    [result] = cli.json(*search, notes, "--document", "SUB\\Café.txt")["results"]
    assert [document["text"] for document in result["documents"]] == ["It opens at nine."]
    assert "The nearest are tides.txt#1" in cli.refusal(*search, notes, "--document", "tide.txt")


def test_an_empty_or_oversized_corpus_is_refused_by_cause(cli, search, notes, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    assert "is empty. It holds no files" in cli.refusal(*search, empty)
    (empty / "a.txt").write_text(" \n")
    assert "a.txt: It holds no text" in cli.refusal(*search, empty)
    assert "does not exist" in cli.refusal(*search, "nowhere")
    assert "blank" in cli.refusal(*overriding(*search, notes, "--question", " "))
    assert "max_sequence_length" in cli.refusal(*overriding(*search, notes, "--question", "why " * 600))
    monkeypatch.setattr("engine.reader.corpus.collection.MAX_PASSAGES", 3)
    assert "more than 3 passages" in cli.refusal(*search, notes)


@pytest.mark.parametrize(("name", "found"), [("tides.txt", 1), ("orchard.csv", 2)])
def test_fewer_passages_than_the_artifact_expects_are_read_with_a_warning(cli, search, notes, name, found):
    output = cli.json(*search, notes / name, "--explain")
    assert len(output["results"][0]["reader"]["marker_positions"]) == found
    assert any(f"trained on 3 documents and read {found}" in warning for warning in output["warnings"])


def test_documents_can_be_chosen_and_reordered_and_handed_off(cli, search, notes, tmp_path):
    ids = ["tides.txt#1", "band.md#1"]
    choice = [word for own_id in ids for word in ("--document", own_id)]
    output = cli.json(*search, notes, *choice, "--handoff", "patch.json")
    assert [document["id"] for document in output["results"][0]["documents"]] == ids
    assert "--document 'tides.txt#1' --document 'band.md#1'" in output["provenance"]["command"]
    assert [block["block_id"] for block in read_json(tmp_path / "patch.json")["operations"][0]["value"][:2]] == ids
    assert "no document with the id 'x'" in cli.refusal(*search, notes, "--document", "x")
    assert "has 4 documents" in cli.refusal(*search, notes, *choice, *choice)


def test_a_damaged_cache_costs_only_a_warning(cli, search, notes, data_home):
    (data_home / "embeddings-v1.sqlite").write_bytes(b"not a database" * 100)
    assert any("may be deleted" in warning for warning in cli.json(*search, notes)["warnings"])


def test_a_corpus_is_told_from_other_folders(notes, tiny_model, tiny_encoder, evidence):
    assert is_corpus(notes)
    assert is_corpus(notes / "band.md")
    assert not any(map(is_corpus, (tiny_model, tiny_encoder, evidence, notes / "absent.md")))
