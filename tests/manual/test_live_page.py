from tests.manual.pages import follow
from tests.support import SMOLLM2


def test_prompts_need_no_other_input(cli, tiny_model):
    [outcome] = follow("live.md", cli, {SMOLLM2: tiny_model})
    assert (outcome.status, outcome.out.count("Prompt: ")) == (0, 2)
