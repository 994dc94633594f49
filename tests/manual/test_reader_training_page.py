import json

from engine.core.progress import Progress
from engine.reader.datasets import read_examples
from engine.reader.request import DEFAULT_MODEL
from tests.manual.pages import blocks, follow, statuses
from tests.support import E5, write_lines


def test_a_reader_is_trained_asked_and_evaluated_on_the_example(cli, tiny_model, tiny_encoder):
    outcomes = follow("reader-training.md", cli, {DEFAULT_MODEL: tiny_model, E5: tiny_encoder})
    assert statuses(outcomes) == [0, 0, 0, 0]
    assert "held-out questions" in " ".join(outcomes[-1].out.split())


def test_the_line_shown_is_a_question(tmp_path):
    path = write_lines(tmp_path / "questions.jsonl", map(json.loads, blocks("reader-training.md", "json")))
    [example] = read_examples([path], Progress())
    assert (example.answers, example.supporting) == (("chalk",), (True,))
