import shutil

import pytest

from tests.manual.pages import blocks, follow, statuses
from tests.support import E5, SMOLLM2, Outcome


def copy(words):
    shutil.copytree(*words[1:])
    return Outcome(0, "", "")


def remove(words):
    shutil.rmtree(words[1])
    return Outcome(0, "", "")


@pytest.mark.hub(SMOLLM2, "language model")
@pytest.mark.hub(E5, "encoder")
def test_the_shipped_readers_wrong_answer_is_traced_and_mended(cli):
    outcomes = follow("reader.md", cli, others={"cp": copy, "rm": remove})
    assert statuses(outcomes) == [0, 1, 0, 0, 0, 0]
    _, wrong, _, _, mended, explained = outcomes
    for shown, outcome in zip(blocks("reader.md", "text"), (wrong, mended), strict=True):
        assert all(line in " ".join(outcome.out.split()) for line in shown.splitlines())
    assert "ask again with --document" in wrong.out
    assert explained.json["results"][0]["rests_on"] == ["tide-mill.md#1"]
