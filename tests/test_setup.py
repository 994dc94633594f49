import re
import sys
import tomllib
from importlib import metadata

import pytest

import run
from gui import system
from tests.support import ROOT


@pytest.mark.parametrize(
    ("platform", "driver", "build"),
    [
        ("linux", None, "+cpu"),
        ("linux", 590, "+cu130"),
        ("linux", 550, "+cu126"),
        ("win32", 590, "+cu130"),
        ("win32", None, ""),
        ("darwin", None, ""),
    ],
)
def test_the_torch_build_suits_the_machine(platform, driver, build):
    sources = run.torch_sources(platform, driver)
    assert sources[0] == [f"torch=={run.TORCH}{build}"]
    assert not build or sources[1][-1].endswith(build[1:])


def declared_with(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return {
        re.match(r"[\w-]+", line)[0].lower()
        for line in project["dependencies"] + project["optional-dependencies"][extra]
    }


def test_every_dependency_is_pinned():
    pins = run.PINS.read_text().lower().replace("_", "-").splitlines()
    assert declared_with("dev") <= {pin.partition("==")[0] for pin in pins}
    assert f"torch=={run.TORCH}" in pins


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux needs system libraries for Qt")
def test_missing_qt_libraries_are_named_by_package(monkeypatch):
    monkeypatch.setattr(system, "_loads", lambda library: library != "libxcb-cursor.so.0")
    assert "apt-get install libxcb-cursor0" in system.missing_libraries_message("xcb")
    assert not system.missing_libraries_message("offscreen")


def test_every_library_that_is_imported_is_declared():
    sources = (path for package in ("engine", "gui", "resources") for path in (ROOT / package).rglob("*.py"))
    lines = "\n".join(path.read_text(encoding="utf-8") for path in sources)
    imported = set(
        re.findall(r"^ *(?:from (?=[\w.]+ import )|import (?=[\w.]+(?: as \w+)?$))(\w+)", lines, re.MULTILINE)
    )
    declared = declared_with("triton")
    providers = metadata.packages_distributions()
    for module in imported - sys.stdlib_module_names - {"engine", "gui", "resources"}:
        assert {name.lower().replace("_", "-") for name in providers.get(module, [module])} & declared, module
