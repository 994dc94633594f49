from tests.manual.pages import follow, statuses


def test_a_saved_run_becomes_a_report(cli, tmp_path):
    assert statuses(follow("reports.md", cli)) == [0]
    assert (tmp_path / "report.pdf").read_bytes().startswith(b"%PDF")
