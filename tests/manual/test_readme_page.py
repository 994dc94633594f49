import subprocess
import sys
from pathlib import Path

import pytest

import run
from tests.manual.pages import commands_on
from tests.support import ROOT, SMOLLM2

# What keeps each command from waiting for a person, or from running these tests again.
ENDINGS = {(): ["--screenshot", "window.png"], ("test",): ["-q", "tests/test_setup.py"]}


@pytest.mark.skipif(Path(sys.prefix) != run.VENV, reason="run.py would first set up an environment")
def test_the_commands_open_the_window_run_tests_and_write_a_report(tmp_path, tiny_model):
    printed = ""
    for python, script, *words in commands_on("README.md"):
        assert python == "python"
        words = [tiny_model if word == SMOLLM2 else word for word in words + ENDINGS.get(tuple(words), [])]
        printed += subprocess.check_output([sys.executable, ROOT / script, *words], cwd=tmp_path, encoding="utf-8")
    assert " passed" in printed
    assert (tmp_path / "window.png").exists()
    assert "q4_0" in (tmp_path / "quants.html").read_text(encoding="utf-8")
