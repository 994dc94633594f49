import pytest

from engine.prior import embedding
from tests.manual.pages import blocks, commands_on, follow, statuses


def test_the_commands_lead_from_a_table_to_a_choice(cli, tmp_path, small_encoder):
    check, *_, predicted = outcomes = follow("prior.md", cli)
    assert statuses(outcomes) == [0] * 4
    assert ("Best single choice" in check.out, "most similar past tasks" in predicted.out) == (True, True)
    report = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert [words for words in ("Cost and quality", "Does the query matter", "Selector") if words not in report] == []


@pytest.mark.hub(embedding.DEFAULT_ENCODER, "encoder")
def test_the_example_shows_the_gain_that_the_page_shows(cli):
    [shown] = blocks("prior.md", "text")
    assert " ".join(shown.split()) in " ".join(cli(*commands_on("prior.md")[0][1:], "--kernel-only").out.split())
