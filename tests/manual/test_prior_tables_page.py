from tests.manual.pages import follow, statuses
from tests.support import read_lines


def test_the_example_is_previewed_and_imported(cli, tmp_path):
    preview, imported = outcomes = follow("prior-tables.md", cli)
    assert statuses(outcomes) == [0, 0]
    assert ("Nothing was written" in preview.out, "prior check runs.jsonl" in imported.out) == (True, True)
    assert len(read_lines(tmp_path / "runs.jsonl")) == 180
