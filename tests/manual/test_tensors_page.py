from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_a_variants_tensors_are_priced(cli, tiny_model):
    outcomes = follow("tensors.md", cli, {SMOLLM2: tiny_model})
    assert statuses(outcomes) == [0]
    assert "Half of the KL comes from" in outcomes[0].out
