from tests.engine.audit.downloads import downloading
from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_seeing_what_a_fine_tune_changed(cli, tmp_path, tiny_model, other_model, monkeypatch):
    published = {SMOLLM2.removesuffix("-Instruct"): other_model, SMOLLM2: tiny_model}
    outcomes = follow("diff.md", cli, others={"hf": downloading(published, tmp_path / "hub", monkeypatch)})
    assert statuses(outcomes) == [0, 0, 1]
    assert "moved most" in (tmp_path / "diff.html").read_text(encoding="utf-8")
