"""PDF and Word files become passages with their page or paragraph, or are skipped by cause."""

from contextlib import suppress
from random import Random

import docx
import pytest
from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import parse_xml
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import PageBreak, Table

from engine.core.errors import AnchorscopeError
from tests.engine.reader.documents import WORD, add_part, drawn_pdf, flowed_pdf, read, reason, shown, styled, with_parts
from tests.engine.reader.test_limits import damaged, refusal_and_peak

PARTS = [["Part", "Price", "Bin"], ["AX-4410", "12.50", "C7"], ["AX-4411", "", "C8"]]
ROWS = "Part: AX-4410; Price: 12.50; Bin: C7\nPart: AX-4411; Bin: C8"


def placed(path, unit):
    passages = read(path).passages
    assert all(passage.metadata.keys() == {"file", unit} for passage in passages)
    return [(passage.title, passage.text, passage.metadata[unit]) for passage in passages]


def word_file(path, *paragraphs):
    document = docx.Document()
    for xml in paragraphs:
        document.element.body.sectPr.addprevious(parse_xml(f"<w:p {WORD}>{xml}</w:p>"))
    document.save(path)
    return path


def run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def test_a_pdf_has_its_evident_headings_its_tables_and_its_pages(tmp_path):
    long = "Copies are kept for thirty days, " + "and then for a few days more, " * 8 + "in the loft."
    story = [styled("Manual", "Title"), styled("Backups", "Heading2"), styled("Retention", "Heading3"), styled(long)]
    story += [PageBreak(), styled("Stock", "Heading2"), Table(PARTS)]
    assert placed(flowed_pdf(tmp_path / "a.pdf", story), "page") == [
        ("Manual: Backups: Retention", long, 1),
        ("Manual: Stock", ROWS, 2),
    ]


@pytest.mark.parametrize("alignment", ["TOP", "MIDDLE", "BOTTOM"])
def test_a_row_of_a_pdf_whose_cells_wrap_is_one_line(tmp_path, alignment):
    use = "It holds the upper stone clear of the lower one while the wheel is at rest"
    cells = [["Part", "Use", "Bin"], ["AX-4410", use, "C7"], ["Long spindle of forged iron", "Spare", "C8"]]
    table = Table(
        [list(map(styled, row)) for row in cells], [90, 150, 60], style=[("VALIGN", (0, 0), (-1, -1), alignment)]
    )
    assert shown(flowed_pdf(tmp_path / "a.pdf", [table, styled("Ask Jo.")])) == [
        ("a", f"Part: AX-4410; Use: {use}; Bin: C7\nPart: Long spindle of forged iron; Use: Spare; Bin: C8\n\nAsk Jo.")
    ]


def test_bookmarks_name_the_sections_of_a_pdf(tmp_path):
    canvas = Canvas(str(path := tmp_path / "a.pdf"))
    canvas.setTitle("Manual")
    for height, line in zip(
        (700, 660, 620, 580), ("1 Backups", "They run nightly.", "1.1 Retention", "A month."), strict=True
    ):
        canvas.drawString(72, height, line)
    for level, title in enumerate(("Backups", "Retention")):
        canvas.bookmarkPage(title)
        canvas.addOutlineEntry(title, title, level)
    canvas.save()
    assert shown(path) == [("Manual: 1 Backups", "They run nightly."), ("Manual: 1 Backups: 1.1 Retention", "A month.")]


def test_only_the_hyphens_that_break_a_word_are_taken_out(tmp_path):
    lines = [
        "The well-known mill keeps all its docu-",
        "ments in a loft, in which a very well-",
        "known owl has nested for many years.",
    ]
    [(_, text)] = shown(drawn_pdf(tmp_path / "a.pdf", [lines]))
    assert text.startswith("The well-known mill keeps all its documents in a loft, in which a very well-known owl has")


def test_a_sentence_and_a_table_run_on_over_a_page_and_its_footer(tmp_path):
    def footer(canvas, document):
        canvas.drawString(72, 30, f"Hallow Creek Trust, page {document.page}")

    sentences = [
        f"Stone {n} was dressed by the miller in the spring of that year, with a steel pick." for n in range(150)
    ]
    rows = [["Part", "Bin"], *([f"AX-{n}", f"C{n}"] for n in range(90))]
    found = placed(flowed_pdf(tmp_path / "a.pdf", [styled(" ".join(sentences)), Table(rows)], footer), "page")
    text = "\n".join(text for _, text, _ in found)
    assert [sentence for sentence in sentences if sentence not in text] == []
    assert [line for line in text.split("\n") if "AX-" in line] == [f"Part: AX-{n}; Bin: C{n}" for n in range(90)]
    assert text.count("Hallow Creek Trust") == 1
    assert {page for _, _, page in found} >= {1, 2, 3, 4}


def test_a_form_and_a_comment_in_a_pdf_are_read(tmp_path):
    canvas = Canvas(str(path := tmp_path / "a.pdf"))
    canvas.acroForm.textfield(name="Tenant", value="Jo Ash")
    canvas.textAnnotation("Ask about the rent.")
    canvas.showPage()
    canvas.save()
    assert shown(path) == [("a", "Tenant: Jo Ash\nComment: Ask about the rent.")]


def test_scanned_pages_are_named_and_blank_ones_are_not(tmp_path):
    assert reason(drawn_pdf(tmp_path / "a.pdf", [None, None])).startswith("It is a scan with no text.")
    [skipped] = read(drawn_pdf(tmp_path / "b.pdf", [["Wheat."], None, [], None, None, None])).skipped
    assert (skipped.reason, skipped.partly) == ("Pages 2 and 4 to 6 are scans with no text. The rest was read.", True)


def test_an_encrypted_or_damaged_file_is_skipped_by_cause(tmp_path):
    assert "encrypted" in reason(drawn_pdf(tmp_path / "a.pdf", [["Wheat."]], encrypt="secret"))
    (path := tmp_path / "a.docx").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504))
    assert "encrypted" in reason(path)
    for path in (drawn_pdf(tmp_path / "b.pdf", [["Wheat."]]), word_file(tmp_path / "b.docx", run("Wheat."))):
        path.write_bytes(path.read_bytes()[:300])
        assert "damaged" in reason(path)


def test_word_has_its_headings_lists_tables_and_paragraph_numbers(tmp_path):
    document = docx.Document()
    for level, heading in enumerate(("Manual", "Backups", "Retention")):
        document.add_heading(heading, level)
    document.add_paragraph("To restore:")
    document.add_paragraph("Stop the mill", "List Number")
    document.add_paragraph("Copy the files", "List Number")
    document.add_heading("Stock", 1)
    table = document.add_table(3, 3)
    for row, texts in zip(table.rows, PARTS, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    document.add_paragraph("Spare parts", "Caption")
    document.save(path := tmp_path / "a.docx")
    assert placed(path, "paragraph") == [
        ("Manual: Backups: Retention: To restore", "To restore:\n\n1. Stop the mill\n2. Copy the files", 4),
        ("Manual: Stock: Spare parts", ROWS, 11),
    ]


def test_word_keeps_a_term_with_its_definition_the_lines_of_code_and_a_power(tmp_path):
    document = docx.Document()
    for style, text in {"Definition Term": "Sluice", "Definition": "A gate.", "Source Code": "stop\nstart"}.items():
        document.add_paragraph(text, document.styles.add_style(style, WD_STYLE_TYPE.PARAGRAPH))
    document.add_paragraph("It holds 10").add_run("3").font.superscript = True
    document.save(path := tmp_path / "a.docx")
    assert shown(path) == [("a: Sluice", "A gate."), ("a", "stop\nstart\n\nIt holds 10^3")]


def test_what_stands_around_the_text_in_word_is_read_once(tmp_path):
    box = f"<w:txbxContent><w:p>{run('Mind the step.')}</w:p></w:txbxContent>"
    path = word_file(
        tmp_path / "a.docx",
        f"{run('It opens at ')}<w:del><w:r><w:delText>ten</w:delText></w:r></w:del><w:ins>{run('nine.')}</w:ins>"
        '<w:r><w:footnoteReference w:id="2"/><mc:AlternateContent xmlns:mc="urn:mc">'
        f"<mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent></w:r>",
    )
    document = docx.Document(path)
    document.add_comment(document.paragraphs[0].runs[0], "Is that so?", "Jo")
    document.sections[0].header.paragraphs[0].text, document.sections[0].footer.paragraphs[0].text = "Draft", "Trust"
    document.save(path)
    notes = f'<w:footnotes {WORD}><w:footnote w:id="2"><w:p>{run("Not in May.")}</w:p></w:footnote></w:footnotes>'
    [(_, text)] = shown(with_parts(path, lambda parts: add_part(parts, "footnotes", notes)))
    assert list(filter(None, text.split("\n"))) == [
        *("It opens at nine.", "Comment by Jo: Is that so?", "Footnote: Not in May.", "Mind the step."),
        *("Header: Draft", "Footer: Trust"),
    ]


def test_a_word_file_that_unpacks_past_the_limit_is_not_unpacked(tmp_path):
    path = with_parts(word_file(tmp_path / "a.docx"), lambda parts: parts.update({"word/document.xml": b" " * 2**26}))
    cause, peak = refusal_and_peak(lambda: read(path))
    assert ("unpacks to more than" in cause, peak < 2**23) == (True, True)


def test_entities_are_never_expanded(tmp_path):
    (other := tmp_path / ".other").write_text("Barley")
    declared = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{other.as_uri()}">]>'
    xml = f"{declared}<w:document {WORD}><w:body><w:p>{run('Oats &e;')}</w:p></w:body></w:document>"
    path = with_parts(word_file(tmp_path / "a.docx"), lambda parts: parts.update({"word/document.xml": xml}))
    assert "entities" in reason(path)
    (path := tmp_path / "a.html").write_text(f"{declared}<p>Oats &e;")
    assert shown(path)[-1][1].endswith("Oats &e;")


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_a_damaged_file_gives_passages_or_a_reason(tmp_path, name, cases=100):
    path, random, results = tmp_path / name, Random(0), []
    if name == "a.pdf":
        drawn_pdf(path, [["Wheat is ground.", "Oats are not."], ["Rye."]], pageCompression=0)
    else:
        word_file(path, run("Wheat."))
    sound = path.read_bytes()
    for _ in range(cases):
        path.write_bytes(damaged(sound, random))
        with suppress(AnchorscopeError):
            results.append(shown(path))
    assert results
    assert all(results)


def test_a_centred_title_is_not_joined_to_a_heading_in_the_same_type(tmp_path):
    story = [
        styled("Handbook", "Title"),
        styled("Leave", "Heading1"),
        styled("Staff get 25 days of paid leave a year."),
    ]
    story += [styled("Meals", "Heading1"), styled("Meals under 50 euros need no receipt at all.")]
    titles = [title for title, *_ in placed(flowed_pdf(tmp_path / "a.pdf", story), "page")]
    assert titles == ["Handbook: Leave", "Handbook: Meals"]
