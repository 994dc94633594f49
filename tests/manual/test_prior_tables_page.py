from tests.manual.pages import follow, statuses
from tests.support import read_lines


def test_the_example_is_previewed_and_imported(cli, tmp_path):
    assert statuses(follow("prior-tables.md", cli)) == [0, 0]
    assert len(read_lines(tmp_path / "runs.jsonl")) == 180
