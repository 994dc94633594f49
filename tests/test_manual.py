"""The manual's examples, run as they are written."""

import re
import shlex
import shutil

import pytest

from tests.builders import PASSAGE
from tests.support import ROOT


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
