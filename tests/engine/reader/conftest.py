import pytest

from tests.engine.reader.samples import hotpot_rows
from tests.support import write_lines


@pytest.fixture
def models(tiny_model, tiny_encoder):
    return "--model", tiny_model, "--encoder", tiny_encoder


@pytest.fixture
def ask(artifact, models, queries):
    """The arguments of a question."""
    return "reader", "ask", artifact, *models, "--queries", queries, "--max-new-tokens", 6


@pytest.fixture
def questions(tmp_path):
    return write_lines(tmp_path / "questions.jsonl", hotpot_rows(range(12)))
