import shutil

from tests.manual.pages import blocks, follow, statuses
from tests.support import Outcome, needs_shipped_reader

pytestmark = needs_shipped_reader


def copy(words):
    shutil.copytree(*words[1:])
    return Outcome(0, "", "")


def remove(words):
    shutil.rmtree(words[1])
    return Outcome(0, "", "")


def test_the_shipped_reader_is_asked_debugged_explained_and_evaluated(cli):
    outcomes = follow("reader.md", cli, others={"cp": copy, "rm": remove})
    assert statuses(outcomes) == [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    _, first, wrong, _, _, mended, explained, given, _, beside = outcomes
    for shown, outcome in zip(blocks("reader.md", "text"), (first, wrong, mended, beside), strict=True):
        assert [
            line for line in shown.splitlines() if " ".join(line.split()) not in " ".join(outcome.out.split())
        ] == []
    assert "ask again with --document" in wrong.out
    [result] = explained.json["results"]
    assert (result["rests_on"], "27 days" in result["sentences"][0]["text"]) == (["people/leave.md#1"], True)
    assert "Another system’s answer: 27 days" in given.out
