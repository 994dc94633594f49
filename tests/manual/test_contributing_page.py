"""The page's recipes, applied to a copy of the code."""

import json
import math
import os
import re
import shutil
import struct
import subprocess
import sys

import pytest

from engine import api
from tests.manual.pages import blocks
from tests.support import ROOT, run_program

USING_THE_JOB = """
from engine import api
from gui.widgets.table import TableView
from tests.gui.support import cell

def test_the_job(user, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "a").write_bytes(b"12345")
    panel = user.form(PANEL, folder=tmp_path / "nowhere")
    form = panel.plain_forms.get("weigh", panel.form)
    user.click(form.start_button)
    user.wait()
    assert panel.banner.isVisible() and panel.result is None
    form["folder"].set(tmp_path / "full")
    user.click(form.start_button)
    user.wait()
    assert cell(panel.view.findChild(TableView), 0, 1) == "5 bytes"
    user.press("Ctrl+S")
    user.save_as(panel, tmp_path / "a.ascope")
    assert user.open(tmp_path / "a.ascope").shown_result.sizes == {"a": 5}
    api.export(panel.result, tmp_path / "a.html")
    assert "5 bytes in 1 file." in (tmp_path / "a.html").read_text(encoding="utf-8")
"""
USING_THE_REST = """
import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox
from engine.models.devices import Compute

def test_the_option(user):
    form = user.form("Compare", reference="a", lower=True).form
    assert form.controls["lower"].isVisible()
    request = form.comparison(Compute())
    assert (request.command(), request.settings_to_resume()) == ("anchorscope compare a --lower", {"--lower": True})

def test_the_column_and_the_chart(user, tmp_path):
    for seed in range(3):
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).normal(size=(7, 8)))
    api.save_run(api.compare(*sorted(tmp_path.glob("*.npy"))), tmp_path / "run")
    tabs = user.open(tmp_path / "run").view.pages
    table = tabs.page.findChild(TableView)
    assert (table.model().headerData(4, Qt.Orientation.Horizontal), cell(table, 0, 4)) == ("Rows", "7")
    tabs.turn_to("Tokens")
    (tabs := tabs.page.tabs).turn_to("Distribution")
    assert tabs.page.findChild(QComboBox).findText("KL so far") > 0
"""


def files_shown(language):
    return [block.removeprefix("# ").split("\n", 1) for block in blocks("contributing.md", language)]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy")
    for package in ("engine", "gui", "resources"):
        shutil.copytree(ROOT / package, copy / package)
    shutil.copy(ROOT / "pyproject.toml", copy)
    for name, code in files_shown("python"):
        (copy / name).write_text(code, encoding="utf-8")
    for name, patch in files_shown("diff"):
        code = (copy / name).read_text(encoding="utf-8")
        for hunk in patch.split("...\n"):
            before, after = (re.sub(marks, "", hunk, flags=re.MULTILINE) for marks in (r"^\+.*\n|^ ", r"^."))
            assert code.count(before) == 1
            code = code.replace(before, after)
        (copy / name).write_text(code, encoding="utf-8")
    return copy


@pytest.fixture
def anchorscope(extended, tmp_path):
    return lambda *words: run_program(*words, env={"PYTHONPATH": str(extended)}, cwd=tmp_path)


def test_the_recipes_are_clean(extended):
    assert (len(files_shown("python")), len(files_shown("diff"))) == (4, 7)
    subprocess.run([sys.executable, "-m", "ruff", "check", "--no-cache"], cwd=extended, check=True)


def test_the_format(anchorscope, tmp_path):
    images = b"\0\0\x08\x03" + struct.pack(">3I", 2, 28, 28) + bytes(2 * 28 * 28)
    for data, status, message in ((images, 0, "agrees"), (images[:-1], 1, "Its size"), (images[:9], 1, "cut short")):
        (tmp_path / "images").write_bytes(data)
        ran = anchorscope("audit", "images", "--json")
        assert (json.loads(ran.stdout)["kind"], ran.returncode == 1, message in ran.stdout) == ("idx", status, True)


def test_the_source(anchorscope, tmp_path):
    (tmp_path / "a.rows").write_text("0 0\n0 0\n")
    (tmp_path / "b.rows").write_text(f"0 0\n0 {math.log(3)}\n")
    [candidate] = json.loads(anchorscope("compare", "a.rows", "b.rows", "--rows", "--json").stdout)["candidates"]
    assert [row["kl_reference_to_native"] for row in candidate["rows"]] == pytest.approx([0, math.log(4 / 3) / 2])
    assert ".rows" in anchorscope("compare", "--help").stdout


def test_the_option(anchorscope, tiny_model, tmp_path):
    (tmp_path / "loud").write_text("THE TIDE TURNS AT NOON, AND THE MILL STOPS.")
    (tmp_path / "soft").write_text("the tide turns at noon, and the mill stops.")
    lowered = json.loads(
        anchorscope("compare", tiny_model, "--variant", "q4_0", "--text", "loud", "--lower", "--json").stdout
    )
    expected = api.as_json(api.compare(tiny_model, variants=["q4_0"], text=tmp_path / "soft"))
    assert lowered["provenance"]["command"].endswith("--text loud --lower")
    for key in ("row_count", "mean_kl_reference_to_native"):
        assert lowered["candidates"][0]["aggregate"][key] == pytest.approx(expected["candidates"][0]["aggregate"][key])


def test_the_column_and_the_chart(anchorscope, tmp_path):
    (tmp_path / "a.rows").write_text("0 0\n0 1\n")
    printed = anchorscope("compare", "a.rows", "a.rows", "a.rows", "--report", "r.md").stdout
    report = (tmp_path / "r.md").read_text(encoding="utf-8")
    assert re.search("p99 +Rows +Same top", printed)
    assert "| p99 | Rows | Same top |" in report
    assert "![KL so far]" in report


def test_the_job_as_a_command(anchorscope, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "a").write_bytes(b"12345")
    assert json.loads(anchorscope("weigh", "full", "--out", "run", "--json").stdout)["sizes"] == {"a": 5}
    assert "5 bytes in 1 file." in anchorscope("show", "run").stdout
    assert "is an input" in anchorscope("weigh", "full", "--out", "full/a", "--force").stderr


@pytest.mark.parametrize("panel", ["Audit", "Weigh"])
def test_the_window(extended, tmp_path, panel):
    pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)
    copy = shutil.copytree(extended, tmp_path / "copy")
    catalogue = copy / "engine/core/catalogue.py"
    catalogue.write_text(catalogue.read_text(encoding="utf-8").replace('"weight", "Audit"', f'"weight", "{panel}"'))
    shutil.copy(ROOT / "tests/gui/conftest.py", copy)
    (copy / "test_it.py").write_text(f"PANEL = {panel!r}{USING_THE_JOB}{USING_THE_REST if panel == 'Audit' else ''}")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(copy), str(ROOT)])}
    subprocess.run([sys.executable, "-m", "pytest", "test_it.py"], cwd=copy, env=environment, check=True)
