import pytest

from engine.prior import embedding
from tests.manual.pages import blocks, commands_on, follow, statuses


def test_the_commands_lead_from_a_table_to_a_choice(cli, tmp_path, small_encoder):
    preview, imported, check, *_, predicted = outcomes = follow("prior.md", cli)
    assert statuses(outcomes) == [0] * 6
    assert ("Nothing was written" in preview.out, "prior check runs.jsonl" in imported.out) == (True, True)
    assert ("Selector − best fixed" in check.out, "past runs" in predicted.out) == (True, True)
    assert "Does the query matter?" in (tmp_path / "check.html").read_text(encoding="utf-8")


@pytest.mark.hub(embedding.DEFAULT_ENCODER, "encoder")
def test_the_example_shows_the_gain_that_the_page_shows(cli):
    cli.json(*commands_on("prior.md")[1][1:])
    printed = [line.split() for line in cli("prior", "check", "runs.jsonl", "--kernel-only").out.splitlines()]
    [shown] = blocks("prior.md", "text")
    assert [line for line in shown.splitlines() if line.split() not in printed] == []
    assert " ".join(printed[0]).startswith("✓ Gain")
