import subprocess
import sys

from tests.benchmarks.__main__ import BENCHMARKS
from tests.manual.pages import PAGES, commands_on
from tests.support import ROOT


def test_the_command_prints_its_figures():
    """Whether they meet their targets depends on how busy the machine is, and is no matter for a test."""
    [[_, *words]] = commands_on("benchmarks.md")
    ran = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert "Traceback" not in ran.stderr
    assert "torch" in ran.stdout


def test_every_benchmark_is_on_the_page():
    page = PAGES["benchmarks.md"].read_text(encoding="utf-8")
    assert [name for name in BENCHMARKS if f"`{name}`" not in page] == []
