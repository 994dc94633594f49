from contextlib import nullcontext

import pytest

from tests.manual.pages import blocks, follow, statuses
from tests.support import SMOLLM2


@pytest.mark.parametrize(("variant", "status"), [("fp16", 0), ("q4_0", 1)])
def test_the_gates_in_ci_and_in_pytest(cli, tmp_path, tiny_model, variant, status):
    [gate], [program] = blocks("gates.md", "toml"), blocks("gates.md", "python")
    (tmp_path / "gate.toml").write_text(gate)
    assert statuses(follow("gates.md", cli, {SMOLLM2: tiny_model, "q8_0": variant})) == [status] * 2
    assert (tmp_path / "report.html").exists()
    exec(program.replace(SMOLLM2, tiny_model.as_posix()).replace("q8_0", variant), names := {})
    with pytest.raises(AssertionError, match="max_mean_kl failed by") if status else nullcontext():
        names["test_the_quantised_model_stays_close"]()
