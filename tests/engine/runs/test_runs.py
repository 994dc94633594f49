import base64
import json
import re
import shutil
import zipfile
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import resources
from engine.audit.formats.run import load_run
from engine.core.errors import AnchorscopeError
from engine.runs import run_file
from engine.runs.report import export
from tests.builders import PASSAGE
from tests.support import DATA, GOLDEN, flip_byte


def test_every_kind_of_result_reopens_with_its_inputs_gone(
    cli, tmp_path, tiny_model, tiny_encoder, artifact, queries, evidence
):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    commands = {
        "audit": ("audit", evidence),
        "hf2q": ("compare", evidence, "--rows"),
        "models": ("compare", model, "--variant", "q4_0", "--text", PASSAGE, "--context", 50, "--rows"),
        "reader": (
            "reader",
            "ask",
            artifact,
            "--model",
            model,
            "--encoder",
            tiny_encoder,
            "--queries",
            queries,
            "--max-new-tokens",
            3,
        ),
        "prior": ("prior", "predict", GOLDEN / "predictor.json", "--queries", GOLDEN / "queries.jsonl"),
    }
    outputs = {name: cli.json(*command, "--out", f"{name}.run") for name, command in commands.items()}
    for folder in (model, artifact, evidence):
        shutil.rmtree(folder)
    for name, output in outputs.items():
        assert cli.json("show", f"{name}.run", "--rows") == output
        assert cli("show", f"{name}.run").out.strip()


@pytest.mark.parametrize(
    "path", sorted((DATA / "saved").glob("*/*.ascope")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_saved_runs_keep_opening(cli, path):
    def holds(found, expected):
        """Later versions may add keys."""
        if isinstance(expected, dict):
            return all(holds(found[key], value) for key, value in expected.items())
        if isinstance(expected, list):
            return len(found) == len(expected) and all(map(holds, found, expected))
        return found == (pytest.approx(expected) if isinstance(expected, float) else expected)

    assert holds(cli.json("show", path, "--rows"), json.loads(path.with_suffix(".json").read_text()))


def test_a_saved_prior_folder_keeps_opening(cli):
    output = cli.json("prior", "predict", DATA / "saved/prior-v1", "--queries", GOLDEN / "queries.jsonl")
    assert output["results"][0]["prior"][0] == pytest.approx(0.62012553, abs=1e-5)


def test_standard_tools_can_read_a_run(cli, evidence):
    kl = [
        row["kl_reference_to_native"]
        for row in cli.json("compare", evidence, "--rows", "--out", "run")["candidates"][0]["rows"]
    ]
    with zipfile.ZipFile("run") as archive:
        index = json.loads(archive.read("anchorscope-run.json"))
        assert index["version"] == 1
        assert np.load(archive.open(index["result"]["candidates"][0]["columns"]["kl"])).tolist() == kl


def test_any_damage_to_a_run_is_refused_by_name(cli, evidence, tmp_path):
    cli.json("compare", evidence, "--out", "mine.ascope")
    path = tmp_path / "mine.ascope"
    original = path.read_bytes()
    for offset in (0, 10, 35, -1, -70, -100, *range(50, len(original), 997)):
        flip_byte(path, offset)
        assert path.name in cli.refusal("export", path, "report.html")
        cli.json("audit", path, status=1)
        path.write_bytes(original)
    path.write_bytes(original[:5000])
    assert "truncated" in cli.refusal("export", path, "report.html")
    assert not (tmp_path / "report.html").exists()


def test_a_run_from_a_later_version_asks_for_an_upgrade(cli, evidence, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(run_file, "RUN", replace(run_file.RUN, version=99))
        cli.json("compare", evidence, "--out", "run")
    with pytest.raises(AnchorscopeError, match="Upgrade"):
        load_run(tmp_path / "run")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_file_with_plots_hashes_and_the_command(cli, tmp_path):
    example = resources.EXAMPLES / "smollm2-q4_0.ascope"
    cli.json("export", example, "Report.HTML")
    page, run = Page(tmp_path / "Report.HTML"), load_run(example)
    assert len(page.addresses) == 3
    for address in page.addresses:
        assert ElementTree.fromstring(
            base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"))
        ).tag.endswith("svg")
    for expected in (
        run.summary().headline,
        run.provenance.command,
        *(entry.sha256 for entry in run.provenance.inputs),
    ):
        assert expected in page.text
    assert not re.search(r"url\(|@import", page.text)


def test_users_text_stays_text_in_the_report(tmp_path):
    markup = '<script>alert("$x^$")</script>'
    run = load_run(resources.EXAMPLES / "smollm2-q4_0.ascope")
    [candidate] = run.candidates
    candidate = replace(candidate, name=markup, trajectories=(replace(candidate.trajectories[0], stable_id="$x^$<b>"),))
    text = replace(run.token_text, pieces=dict.fromkeys(run.token_text.pieces, markup.encode()))
    export(
        replace(run, title=markup, warnings=(markup,), candidates=(candidate,), token_text=text), tmp_path / "r.html"
    )
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "b"}
    assert markup in page.text
