"""Install Anchorscope as a stranger would, into a clean environment, and use it from another folder.

    python -m tests.installs [wheel] [git] [lowest] [--python PYTHON]

`lowest` takes the lowest version that pyproject.toml allows of each dependency, and also runs the tests. Each way
downloads its own torch, which can be several gigabytes. The git URL gives what is committed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support import ROOT, SMOLLM2

WAYS = "wheel", "git", "lowest"


def call(*words, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["QT_QPA_PLATFORM"] = "offscreen"
    command = [str(word) for word in words]
    return subprocess.run(
        command, cwd=cwd, env=environment, check=True, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout


def new_environment(folder, python=sys.executable):
    """The folder of its programs."""
    call(python, "-m", "venv", folder)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def build_wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("anchorscope-*.whl"))


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["quantised"]
    return ["==".join(re.match(r"([\w-]+)>=([\d.]+)", line).groups()) for line in declared]


def use(programs, folder, model):
    """The main job, with all that must be installed beside the code: examples, templates, the icon and the reader."""

    def anchorscope(*words):
        return call(programs / "anchorscope", *words, cwd=folder)

    folder.mkdir()
    (folder / "engine.py").write_text("raise SystemExit('The working folder was imported from.')")
    anchorscope("examples", "--out", "examples")
    rows = "--text", "examples/passage.txt", "--max-rows", 64
    output = json.loads(anchorscope("compare", model, "--variant", "q4_0", *rows, "--out", "run.ascope", "--json"))
    assert output["candidates"][0]["aggregate"]["mean_kl_reference_to_native"] > 0
    for report in ("report.html", "report.pdf"):
        anchorscope("export", "run.ascope", report)
    anchorscope("run.ascope", "--screenshot", "window.png")
    assert all((folder / name).stat().st_size > 10_000 for name in ("report.html", "report.pdf", "window.png"))
    probe = (
        "import resources; from PySide6 import QtGui; application = QtGui.QGuiApplication([]); "
        "assert not QtGui.QIcon(str(resources.ICONS / 'anchorscope.svg')).pixmap(16).isNull(); print(resources.READER)"
    )
    reader = Path(call(programs / "python", "-P", "-c", probe, cwd=folder).strip())
    assert reader.is_relative_to(programs.parent)
    assert json.loads(anchorscope("audit", reader, "--json"))["verdict"] == "verified"
    return output["provenance"]["versions"]


def ask(programs, folder):
    """The shipped reader's answer from the examples that `use` wrote."""
    question = "--corpus", "examples/office", "--question", "How many days of paid leave do staff get?"
    [result] = json.loads(call(programs / "anchorscope", "reader", "ask", *question, "--json", cwd=folder))["results"]
    assert "27" in result["reader"]["anchor"]
    return result["reader"]["anchor"]


def main():
    parser = argparse.ArgumentParser("python -m tests.installs", description=__doc__)
    parser.add_argument("ways", nargs="*", metavar="|".join(WAYS))
    parser.add_argument("--python", default=sys.executable)
    arguments = parser.parse_args()
    for way in arguments.ways or WAYS:
        with tempfile.TemporaryDirectory() as name:
            programs = new_environment((scratch := Path(name)) / "environment", arguments.python)
            wheel = build_wheel(scratch)
            wanted = {
                "wheel": [wheel],
                "git": [f"git+{ROOT.as_uri()}"],
                "lowest": [f"{wheel}[dev]", *lowest_versions()],
            }
            call(programs / "python", "-m", "pip", "install", "--quiet", *wanted[way])
            print(
                way, use(programs, scratch / "mes données", SMOLLM2), ask(programs, scratch / "mes données"), flush=True
            )
            if way == "lowest":
                subprocess.run(
                    [programs / "pytest", "-q", "-n", "auto", "--dist", "worksteal"],
                    cwd=ROOT,
                    env=os.environ | {"PYTHONPATH": str(ROOT)},
                    check=True,
                )


if __name__ == "__main__":
    main()
