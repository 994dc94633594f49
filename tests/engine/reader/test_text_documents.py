"""Text, Markdown, HTML, JSON and CSV become passages that make sense alone."""

import json

import pytest

from engine.reader.corpus.files import is_corpus
from engine.reader.corpus.passages import LONGEST_TITLE
from tests.engine.reader.documents import read, reason, shown, written

FILLER = "The stones are dressed every few weeks by hand. "
HEADINGS = {
    "a.md": "# Manual\n## Backups\n### Retention\nThirty days.\n## Logs\nOne week.",
    "b.md": "Manual\n======\n\nBackups\n-------\n### Retention\nThirty days.\n\nLogs\n----\nOne week.",
    "c.md": "---\ntitle: 'Manual'\n---\n# Backups\n## Retention\nThirty days.\n# Logs\nOne week.",
    "a.rst": "======\nManual\n======\n\nBackups\n=======\n\nRetention\n~~~~~~~~~\nThirty days.\n\n"
    "Logs\n====\nOne week.",
    "a.html": "<title>Manual</title><h1>Manual</h1><h2>Backups</h2><div><h3>Retention<a href=#r>¶</a></h3>Thirty days."
    "</div><h2>Logs</h2><p>One <b>week</b>.<script>track()</script>",
}
TABLES = {
    "a.md": "| Part | Price | Bin |\n|---|--:|---|\n| AX-4410 | 12.50 | C7 |\n| AX-4411 | | C8 |",
    "a.html": "<table><tr><th>Part<th>Price<th>Bin<tr><td>AX-4410<td>12.50<td><p>C7<tr><td>AX-4411<td><td>C8</table>",
    "a.csv": 'Part,Price,Bin\nAX-4410,12.50,"C7\n"\nAX-4411,,C8',
    "a.tsv": "Part\tPrice\tBin\nAX-4410\t12.50\tC7\nAX-4411\t\tC8",
    "a.json": '[{"Part": "AX-4410", "Price": 12.50, "Bin": "C7"}, {"Part": "AX-4411", "Price": null, "Bin": "C8"}]',
}


@pytest.mark.parametrize("name", HEADINGS)
def test_a_title_is_the_whole_path_of_headings(tmp_path, name):
    assert shown(written(tmp_path, name, HEADINGS[name])) == [
        ("Manual: Backups: Retention", "Thirty days."),
        ("Manual: Logs", "One week."),
    ]


@pytest.mark.parametrize("limit", [40, 600])
@pytest.mark.parametrize("name", TABLES)
def test_a_row_is_one_line_with_the_names_of_its_columns(tmp_path, name, limit):
    lines = "\n".join(text for _, text in shown(written(tmp_path, name, TABLES[name]), limit)).split("\n")
    assert lines == ["Part: AX-4410; Price: 12.50; Bin: C7", "Part: AX-4411; Bin: C8"]


def test_a_title_that_is_printed_again_is_no_passage(tmp_path):
    text = "<title>Mill</title><h1>Mill</h1><h1>Wheel</h1>It is of elm."
    assert shown(written(tmp_path, "a.html", text)) == [("Mill: Wheel", "It is of elm.")]


def test_a_long_title_loses_its_middle_and_the_lost_headings_are_still_read(tmp_path):
    middle = [f"Chapter {word} of the miller's long handbook" for word in ("one", "two", "three", "four")]
    text = "".join(f"{'#' * level} {words}\n" for level, words in enumerate(["Manual", *middle, "Retention"], 1))
    *lost, (title, _) = shown(written(tmp_path, "a.md", text + "Thirty days."))
    assert title == f"Manual: …: {middle[2]}: {middle[3]}: Retention"
    assert len(title) <= LONGEST_TITLE
    assert [text for _, text in lost] == middle[:2]


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.md", "{}\n\n{}"), ("a.txt", "{}\n{}"), ("a.html", "<p>{}<ul>{}</ul>")],
)
def test_every_passage_of_a_list_has_its_lead_in(tmp_path, name, form):
    items = [f"Port {number} for the wheel" for number in range(8000, 8012)]
    listing = "".join(f"<li>{item}" if name == "a.html" else f"- {item}\n" for item in items)
    first, *rest = shown(written(tmp_path, name, form.format("It is old. Open these ports:", listing)), 100)
    assert (first, {title for title, _ in rest}) == (("a", "It is old."), {"a: Open these ports"})
    assert [line for _, text in rest for line in text.split("\n") if "Port " in line] == [f"- {one}" for one in items]


def test_an_item_that_is_cut_from_its_parent_names_it(tmp_path):
    text = "- Linux\n  - Run the installer as root\n  - Restart the mill service\n- Windows\n"
    assert shown(written(tmp_path, "a.md", text), 45) == [
        ("a", "- Linux\n  - Run the installer as root"),
        ("a: Linux", "- Restart the mill service"),
        ("a", "- Windows"),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.md", "Sluice\n: A gate for water.\n\nThe end."),
        ("a.rst", "Sluice\n    A gate for water.\n\nThe end."),
        ("a.html", "<dl><dt>Sluice<dd>A gate for water.</dl>The end."),
    ],
)
def test_a_definition_is_titled_with_its_term(tmp_path, name, text):
    assert shown(written(tmp_path, name, text)) == [("a: Sluice", "A gate for water."), ("a", "The end.")]


def test_code_stays_with_the_sentence_that_introduces_it(tmp_path):
    code = "```sh\nmill stop\nmill drain --all\n```"
    found = shown(written(tmp_path, "a.md", f"{FILLER}Dr. Ash stops it, e.g. Fridays, like this.\n\n{code}"), 100)
    assert [text for _, text in found] == [FILLER.strip(), f"Dr. Ash stops it, e.g. Fridays, like this.\n\n{code}"]


@pytest.mark.parametrize("name", ["a.md", "a.txt"])
def test_each_line_of_a_passage_is_that_line_of_the_file(tmp_path, name):
    text = "".join(f"Mill {n} is old.\nIt has {n} stones.\n\n\n- Item {n}\n\n" for n in range(400))
    passages = read(written(tmp_path, name, text), 90).passages
    lines = {
        number: line
        for one in passages
        for number, line in enumerate(one.text.split("\n"), one.metadata["line"])
        if line
    }
    assert lines == {number: line for number, line in enumerate(text.split("\n"), 1) if line}


def test_markdown_loses_its_marks_and_keeps_its_words(tmp_path):
    text = (
        "**Get** [the map](https://example.org/map) ![A red door](door.png) with `a_b` and <token>.\n\n"
        "[^1]: Closed in May.\n\n<details><summary>More</summary>Ask Jo.</details>\n\n|a|b|\n|-|-|\n|1|2|surplus|\n"
    )
    assert shown(written(tmp_path, "a.md", text)) == [
        ("a", "Get the map (https://example.org/map) A red door with `a_b` and <token>.\n\n[^1]: Closed in May."),
        ("a: More", "Ask Jo."),
        ("a", "a: 1; b: 2; surplus"),
    ]


def test_a_table_in_html_keeps_its_caption_and_its_spans(tmp_path):
    text = (
        "<table><caption>Fares</caption><tr><th rowspan=2>Route<th colspan=2>Price<tr><th>Adult<th>Child"
        "<tr><td rowspan=2>Quay<td>4<td>2<tr><td>5<td><img alt=free></table>"
        "<table><tr><th>Built<td>1793<tr><th>Closed<td>1928</table>"
    )
    assert shown(written(tmp_path, "a.html", text)) == [
        ("a: Fares", "Route: Quay; Price Adult: 4; Price Child: 2\nRoute: Quay; Price Adult: 5; Price Child: free"),
        ("a", "Built: 1793\nClosed: 1928"),
    ]


def test_html_is_read_however_deep_or_late_its_text_is(tmp_path):
    text = "<div>" * 5000 + "Deep." + "</div>" * 5000 + "</body></html>" + "\n" * 70_000 + "<h2>End</h2>\n<p>Late."
    passages = read(written(tmp_path, "a.html", text)).passages
    assert [(one.text, one.metadata["line"]) for one in passages] == [("Deep.", 1), ("Late.", 70_002)]


def test_a_record_with_a_title_and_a_text_is_exactly_those(tmp_path):
    record = {"id": "7", "title": "Mill:  a history", "text": "Built:\n\n- in 1793.  " + "x" * 579, "author": "Jo"}
    whole, other = read(written(tmp_path, "a.jsonl", json.dumps(record))).passages
    assert (whole.id, whole.title, whole.text) == ("7", record["title"], record["text"])
    assert (other.id, other.title, other.text) == ("7.fields", record["title"], "author: Jo")


def test_nested_json_is_titled_with_its_path_and_knows_its_line(tmp_path):
    value = {"name": "Mill", "rooms": [{"name": "Loft", "tools": [{"kind": "pick", "sharp": True}], "floor": 2}]}
    passages = read(written(tmp_path, "a.json", json.dumps(value, indent=1))).passages
    assert [(one.title, one.text, one.metadata["line"]) for one in passages] == [
        ("a: Mill: rooms", "name: Loft; floor: 2", 4),
        ("a: Mill: rooms: Loft: tools", "kind: pick; sharp: true", 7),
    ]


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("a.jsonl", '{"title": "Quay", "text": ["It is near.", "It is old."]}', [("Quay", "It is near.\nIt is old.")]),
        (
            "a.json",
            '{"tip": "Row.", "tip": "Walk.", "Bring oars": null}',
            [("a", "tip: Row.; tip: Walk."), ("a", "Left empty: Bring oars")],
        ),
        ("a.csv", "shop,town,\nMill,Rye,", [("a", "shop: Mill; town: Rye")]),
        ("a.csv", "id,text\n1,It shuts at five, or at noon.", [("a", "It shuts at five, or at noon.")]),
        ("a.csv", "shop,hours,town\nMill,nine, or ten,Rye", [("a", "shop: Mill; hours: nine, or ten; town: Rye")]),
        (
            "a.csv",
            "note\nThey feed at dawn, or dusk.\nTerns dive, then rest.",
            [("a", "note: They feed at dawn, or dusk."), ("a", "note: Terns dive, then rest.")],
        ),
        ("a.csv", "They feed at dawn.\nTerns dive.", [("a", "They feed at dawn."), ("a", "Terns dive.")]),
        ("a.csv", "Harbour facts\nfact\nThe light is green.", [("a: Harbour facts", "fact: The light is green.")]),
    ],
)
def test_a_record_of_any_shape_is_read_whole(tmp_path, name, text, found):
    assert shown(written(tmp_path, name, text)) == found


def test_damaged_json_is_skipped_with_what_is_wrong(tmp_path):
    assert "trailing comma" in reason(written(tmp_path, "a.json", '{\n"text": "Wheat.",\n}'))


def test_a_log_loses_only_its_colours(tmp_path):
    assert shown(written(tmp_path, "a.log", "\x1b[32mstarted\x1b[0m\nstopped\n")) == [("a", "started\nstopped")]


def test_a_setting_is_titled_with_what_it_stands_under(tmp_path):
    assert shown(written(tmp_path, "a.ini", "[mill]\nport = 80\n")) == [("a: mill", "port = 80")]
    text = "mill:\n  wheel:\n    wood: elm\n    metres: 4\n"
    assert shown(written(tmp_path, "a.yaml", text), 30)[-1] == ("a: mill: wheel", "wood: elm\n    metres: 4")


@pytest.mark.parametrize(
    ("name", "advice"), [("a.doc", ".docx"), ("a.XLSX", "CSV"), ("a.pptx", "PDF"), ("a.png", "OCR"), ("a.bin", "text")]
)
def test_a_kind_that_is_not_read_says_what_to_save_instead(tmp_path, name, advice):
    assert advice in reason(written(tmp_path, name, "a"))


@pytest.mark.parametrize(
    ("name", "makes_corpus"), [("a.pdf", True), ("a.DOCX", True), ("a.htm", True), ("a.log", False)]
)
def test_each_kind_can_be_dropped_but_a_log_does_not_make_a_folder_a_corpus(tmp_path, name, makes_corpus):
    assert (is_corpus(written(tmp_path, name, "a")), is_corpus(tmp_path)) == (True, makes_corpus)
