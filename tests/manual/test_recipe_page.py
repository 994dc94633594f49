from tests.builders import PASSAGE
from tests.manual.pages import follow, statuses


def test_a_recipe_is_built_and_proved(cli, original):
    outcomes = follow("recipe.md", cli, {"model-F16.gguf": original, "sample.txt": PASSAGE})
    assert statuses(outcomes) == [0]
    assert "less KL than Q4_K_M" in outcomes[0].out
