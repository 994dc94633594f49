from tests.manual.pages import blocks, follow, statuses
from tests.support import SMOLLM2


def test_a_variants_layers_are_isolated_and_a_faithful_dump_does_not_depart(cli, tiny_model):
    [program] = blocks("layers.md", "python")
    exec(program.replace(SMOLLM2, tiny_model.as_posix()), {})
    outcomes = follow("layers.md", cli, {SMOLLM2: tiny_model})
    assert statuses(outcomes) == [0, 0]
    assert "No layer departs" in outcomes[1].out
