from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_choosing_a_quantisation_ends_in_a_report(cli, tmp_path, tiny_model):
    assert statuses(follow("compare.md", cli, {SMOLLM2: tiny_model})) == [0, 0, 0, 0, 0]
    assert "q5_0" in (tmp_path / "report.html").read_text(encoding="utf-8")
