import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="it forks, and sends POSIX signals")
def test_a_short_soak_passes():
    pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)
    command = [sys.executable, "-m", "tests.soak", "--rounds", "2", "--cycles", "12"]
    outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr[-3000:]
    assert "resumed_with_progress=0" not in outcome.stdout
