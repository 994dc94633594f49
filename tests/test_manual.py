"""The manual's examples, run as they are written."""

import re
import shlex
import shutil

import pytest

import resources
from engine.cli.commands import COMMANDS
from engine.cli.main import build_parser
from tests.builders import PASSAGE
from tests.support import ROOT, SMOLLM2


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("passes", [True, False])
def test_the_gates_in_ci_and_in_pytest(cli, tmp_path, tiny_model, other_model, passes):
    shutil.copytree(tiny_model, tmp_path / "original")
    shutil.copytree(tiny_model if passes else other_model, tmp_path / "quantised")
    shutil.copy(PASSAGE, tmp_path / "eval.txt")
    for name in ("gate.toml", "stricter.toml"):
        (tmp_path / name).write_text("max_mean_kl = 0.02")
    [commands], [program] = blocks("gates.md", "text"), blocks("gates.md", "python")
    assert [cli(*shlex.split(line)[1:]).status for line in commands.splitlines()] == [int(not passes)] * 2
    assert (tmp_path / "report.html").exists()
    exec(program, names := {})
    if passes:
        names["test_the_quantised_model_stays_close"]()
    else:
        with pytest.raises(AssertionError, match="max_mean_kl failed by"):
            names["test_the_quantised_model_stays_close"]()


def commands_on(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [words[1:] for line in lines if (words := shlex.split(line, comments=True))[:1] == ["anchorscope"]]


@pytest.mark.parametrize("page", sorted(path.name for path in (ROOT / "docs").glob("*.md") if commands_on(path.name)))
def test_every_command_shown_is_one_that_the_program_takes(page):
    for words in commands_on(page):
        if words[0] in COMMANDS:  # any other word is a path for the window
            assert build_parser(words[0]).parse_args(words).run


@pytest.mark.parametrize("page", ["compare.md", "layers.md", "reports.md"])
def test_the_comparators_pages_run_in_order_with_a_tiny_model(cli, tmp_path, tiny_model, page):
    shutil.copytree(resources.EXAMPLES, tmp_path / "resources" / "examples")
    for words in commands_on(page):
        words = [tiny_model if word == SMOLLM2 else word for word in words]
        outcome = cli(*words) if words[0] in COMMANDS else cli("show", *words)
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
