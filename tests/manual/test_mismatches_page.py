import pytest

from tests import builders
from tests.manual.pages import follow
from tests.support import SMOLLM2


@pytest.mark.parametrize(("settings", "is_found"), [({}, False), ({"eos_token_id": 7}, True)])
def test_a_wrong_stop_token_is_found_in_a_few_rows(cli, tmp_path, tiny_model, settings, is_found):
    builders.write_gguf(tiny_model, tmp_path / "model.gguf", **settings)
    [outcome] = follow("mismatches.md", cli, {SMOLLM2: tiny_model})
    assert (outcome.status, "stops at" in outcome.out) == (0, is_found)
