import shutil

from tests import builders
from tests.manual.pages import follow, statuses
from tests.support import SMOLLM2


def test_a_folder_ends_in_a_card(cli, tmp_path, tiny_model, quants):
    shutil.copytree(quants, "quants")
    builders.write_gguf(tiny_model, tmp_path / "sixth.gguf", matrices="Q4_1")
    assert statuses(follow("choosing.md", cli, {SMOLLM2: tiny_model})) == [0, 0, 0, 0]
    assert "| Q4_1 |" in (tmp_path / "card.md").read_text(encoding="utf-8")
