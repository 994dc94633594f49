import sysconfig
from pathlib import Path

from engine import __version__
from tests import installs
from tests.manual.pages import commands_on
from tests.support import ROOT


def test_an_installed_copy_does_the_main_job_from_another_folder(tmp_path, tiny_model):
    """With this environment's libraries. `python -m tests.installs` fetches them afresh."""
    programs = installs.new_environment(tmp_path / "environment")
    [pip, *arguments], *commands = commands_on("setup.md")
    installs.call(programs / pip, *arguments, "--no-deps", cwd=ROOT)
    libraries = installs.call(programs / "python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    Path(libraries.strip(), "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    printed = [installs.call(programs / program, *words, cwd=tmp_path) for program, *words in commands]
    assert printed[0] == f"anchorscope {__version__}\n"
    assert (tmp_path / "examples" / "passage.txt").exists()
    assert installs.use(programs, tmp_path / "mes données", tiny_model)["anchorscope"] == __version__
