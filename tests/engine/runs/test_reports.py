import base64
import csv
import io
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pypdf
import pytest
from markdown_it import MarkdownIt

import resources
from engine import api
from engine.compare.display.phrases import kl_text
from engine.compare.gates import Gate
from engine.compare.presenter import ComparisonPresenter
from engine.core.chart import Axis, Chart
from engine.core.document import Facts, Table, Text, for_report
from engine.runs import pdf_report
from engine.runs.outline import Outline
from tests.builders import PASSAGE

EXAMPLE = resources.EXAMPLES / "smollm2-q4_0.ascope"
AWKWARD = [
    '<script>alert("$x^$")</script>',
    "a | b \\| c",
    "`` *x* [y](z) ![i](j) `",
    "# &lt; <b>_u_</b> ~~s~~",
    "=1+1",
    " @SUM(A1)",
    "-2+3",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_of(path):
    text = path.read_text(encoding="utf-8")
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(text) if path.suffix == ".md" else text)


def squeezed(text):
    """A PDF breaks lines anywhere."""
    return "".join(text.split())


def text_of(path):
    if path.suffix == ".pdf":
        return squeezed("".join(page.extract_text() for page in pypdf.PdfReader(path).pages))
    return squeezed(page_of(path).text)


@pytest.fixture(scope="module")
def run(tiny_model):
    made = api.compare(tiny_model, variants=["q4_0", "q8_0"], text=PASSAGE, context=64, noise_floor="batch")
    return Gate.of({"max_mean_kl": 0.01}).apply(made)


@pytest.mark.parametrize("suffix", [".html", ".md", ".pdf"])
def test_each_readable_report_holds_the_verdict_plots_worst_rows_and_provenance(run, tmp_path, suffix):
    api.export(run, path := tmp_path / f"my report{suffix}")
    text, worst = text_of(path), run.candidates[0].columns.worst_rows(1)[0]
    for expected in (
        "q8_0 is closest to the reference.",
        ComparisonPresenter(run).verdict(0).headline,
        ComparisonPresenter(run).verdict(0).badge,
        run.checks_of(run.candidates[0])[0].margin_text,
        f"{worst} {kl_text(run.candidates[0], run.candidates[0].columns.kl[worst])}",
        *(value for _, value in run.provenance.facts()),
        *(entry.sha256 for entry in run.provenance.inputs),
    ):
        assert squeezed(expected) in text
    if suffix == ".pdf":
        assert sum(len(page.images) for page in pypdf.PdfReader(path).pages) == 9
    else:
        assert len(page_of(path).addresses) == 9


def test_the_html_report_is_one_file_that_loads_nothing(cli, tmp_path):
    cli.json("export", EXAMPLE, "Report.HTML")
    page = page_of(tmp_path / "Report.HTML")
    assert page.addresses
    for address in page.addresses:
        picture = base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"))
        assert ElementTree.fromstring(picture).tag.endswith("svg")
    assert not re.search(r"url\(|@import", page.text)
    assert [path.name for path in tmp_path.iterdir()] == ["Report.HTML"]


def test_markdown_keeps_its_plots_beside_it_and_replaces_none_unasked(cli, tmp_path):
    cli.json("export", EXAMPLE, "card.md")
    first, *others = page_of(tmp_path / "card.md").addresses
    assert all((tmp_path / address).read_bytes().startswith(b"\x89PNG") for address in others)
    (tmp_path / "card.md").unlink()
    (tmp_path / first).write_text("mine")
    assert "already exists" in cli.refusal("export", EXAMPLE, "card.md")
    assert (tmp_path / first).read_text() == "mine"


def test_the_plots_save_alone(cli, tmp_path):
    cli.json("export", EXAMPLE, "plots.svg")
    cli.json("export", EXAMPLE, "plots.png")
    assert ElementTree.parse(tmp_path / "plots.svg").getroot().tag.endswith("svg")
    assert (tmp_path / "plots.png").read_bytes().startswith(b"\x89PNG")


def with_text(texts):
    run = api.load_run(EXAMPLE)
    candidate = run.candidates[0]
    candidate = replace(
        candidate, name=texts[0], trajectories=(replace(candidate.trajectories[0], stable_id=texts[0]),)
    )
    pieces = {token: texts[token % len(texts)].encode() for token in run.token_text.pieces}
    listed = dict.fromkeys(candidate.columns.argmax[candidate.columns.worst_rows(12)].ravel().tolist())
    text = replace(run.token_text, pieces=pieces | dict(zip(listed, map(str.encode, texts), strict=False)))
    return replace(run, title=texts[0], warnings=tuple(texts), candidates=(candidate,), token_text=text)


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_users_text_adds_no_markup_and_breaks_no_table(tmp_path, suffix):
    for name, texts in (("awkward", AWKWARD), ("plain", ["word"] * len(AWKWARD))):
        api.export(with_text(texts), tmp_path / f"{name}{suffix}")
    awkward, plain = (page_of(tmp_path / f"{name}{suffix}") for name in ("awkward", "plain"))
    assert [tag for tag in awkward.tags if tag != "code"] == [tag for tag in plain.tags if tag != "code"]
    for text in AWKWARD:
        assert f"“{text}”" in awkward.text


def test_users_text_stays_text_in_a_pdf(tmp_path):
    api.export(with_text([*AWKWARD, "東", "x" * 3000]), tmp_path / "r.pdf")
    text = text_of(tmp_path / "r.pdf")
    assert all(squeezed(expected) in text for expected in (*AWKWARD, "\\u6771"))


@pytest.mark.parametrize("lines_above", range(44, 54))
def test_a_short_row_of_a_pdf_stays_on_one_page(lines_above):
    row = "\n".join(["first", *["middle"] * 10, "last"])
    blocks = [Text("above")] * lines_above + [Table.of(["Heading"], [(row,)])]
    pages = pypdf.PdfReader(io.BytesIO(pdf_report.render(Outline("", "", [], [("", list(for_report(blocks)))])))).pages
    [page] = [text for page in pages if "first" in (text := page.extract_text())]
    assert "last" in page


@pytest.mark.parametrize("lines_above", range(34, 50, 2))
@pytest.mark.parametrize(
    "first",
    [Facts([("Opening", "x"), *[("fact", "two\nlines")] * 8]), Chart("Opening", Axis("x"), Axis("y"), [])],
    ids=["facts", "chart"],
)
def test_a_section_of_a_pdf_starts_on_the_page_of_its_title(lines_above, first):
    sections = [("", [Text("above")] * lines_above), ("Title", list(for_report([first])))]
    pages = pypdf.PdfReader(io.BytesIO(pdf_report.render(Outline("", "", [], sections)))).pages
    [page] = [text for page in pages if "Title" in (text := page.extract_text())]
    assert "Opening" in page


def test_a_row_taller_than_a_page_of_a_pdf_is_split_and_whole():
    table = Table.of(["Heading"], [("\n".join(["line"] * 200),)])
    pages = pypdf.PdfReader(io.BytesIO(pdf_report.render(Outline("", "", [], [("", list(for_report([table])))])))).pages
    assert sum(page.extract_text().count("line") for page in pages) == 200


def test_the_csv_has_every_row_exactly_and_starts_no_formula(tmp_path):
    api.export(run := with_text([*AWKWARD[::-1], 'a,"b"\nc']), tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["kl"]) for row in rows] == run.candidates[0].columns.kl.tolist()
    cells = {row[key] for row in rows for key in ("candidate", "true_token", "reference_token", "candidate_token")}
    assert {"'=1+1", "' @SUM(A1)", "'-2+3", 'a,"b"\\nc'} <= cells
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize("suffix", [".html", ".md", ".pdf", ".csv"])
def test_a_drift_and_rows_without_tokens_or_finite_kl_have_reports_too(cli, tmp_path, tiny_model, tokens, suffix):
    np.save("nan.npy", np.full((3, 5), np.nan))
    cli.json("compare", "nan.npy", "nan.npy", "nan.npy", "--out", "nan", status=1)
    cli.json("drift", tiny_model, "--variant", "q4_0", "--tokens", tokens, "--out", "drift")
    for name, expected in (("nan", "nan.npy"), ("drift", "model.layers.1")):
        cli.json("export", name, path := tmp_path / f"{name}{suffix}")
        assert expected in (path.read_text() if suffix == ".csv" else text_of(path))


def test_printing_a_result_loads_no_library_that_draws():
    code = "import sys; from engine.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code, "show", EXAMPLE, "--rows"], capture_output=True, check=True)
    modules = ran.stdout.splitlines()[-1].decode().split()
    assert "engine.compare.presenter" in modules
    assert not {"matplotlib", "pyqtgraph", "PySide6", "torch", "transformers"}.intersection(modules)
