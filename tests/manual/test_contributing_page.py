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

from tests.manual.pages import blocks
from tests.support import ROOT, run_program

USING_THE_PANEL = """
from engine import api

def test_it(user, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "a").write_bytes(b"12345")
    panel = user.form("Weigh", folder=tmp_path / "nowhere")
    user.start(panel)
    assert panel.banner.isVisible() and panel.result is None
    panel.folder.set(tmp_path / "full")
    user.start(panel)
    user.press("Ctrl+S")
    user.save_as(panel, tmp_path / "a.ascope")
    assert user.open(tmp_path / "a.ascope").shown_result.sizes == {"a": 5}
    api.export(panel.result, tmp_path / "a.html")
    assert "5 bytes in 1 file." in (tmp_path / "a.html").read_text(encoding="utf-8")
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


def test_each_recipe_is_one_module_and_one_registration_and_is_clean(extended):
    assert len(files_shown("python")) == len(files_shown("diff")) == 4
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


def test_the_job_and_the_panel(extended):
    pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)
    shutil.copy(ROOT / "tests/gui/conftest.py", extended)
    (extended / "test_it.py").write_text(USING_THE_PANEL)
    environment = os.environ | {"PYTHONPATH": str(extended)}
    subprocess.run([sys.executable, "-m", "pytest", "test_it.py"], cwd=extended, env=environment, check=True)
