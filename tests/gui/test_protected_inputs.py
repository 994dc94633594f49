"""The window replaces a file that the user agrees to replace, unless it is an input."""

import shutil

import resources
from engine import api
from gui.shell.exports import REPORTS, RUN_FILE
from gui.widgets.chart import ChartView
from tests.support import run_program


def test_an_export_spares_the_inputs_of_its_result(user, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    panel = user.open(model)
    for choice in (REPORTS[-1], RUN_FILE):
        panel.banner.hide()
        panel.write_file(choice, panel.result, str(model / "config.json"))
        user.wait(panel.banner.isVisible)
        assert "is an input" in panel.banner.text()
    assert (model / "config.json").read_bytes() == (tiny_model / "config.json").read_bytes()


def test_a_saved_plot_spares_the_inputs_of_its_result(user, tiny_model, tokens, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "logo.png").write_bytes(b"the model's own")
    api.save_run(api.compare(tiny_model, model, tokens=tokens), tmp_path / "run.ascope")
    panel = user.open(tmp_path / "run.ascope")
    plot = panel.findChild(ChartView)
    plot.save(str(model / "logo.png"))
    assert ("is an input" in panel.banner.text(), (model / "logo.png").read_bytes()) == (True, b"the model's own")
    plot.save(str(tmp_path / "plot.png"))
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_storing_the_reference_spares_it_and_its_text(user, tiny_model, tokens):
    panel = user.form("Compare", reference=tiny_model, tokens=tokens)
    for path in (tokens, tiny_model / "config.json"):
        panel._store("capture", str(path))
        assert (panel.job, f"{path} " in panel.banner.text(), "is an input" in panel.banner.text()) == (
            None,
            True,
            True,
        )


def test_a_screenshot_spares_what_it_shows(tokens):
    before = tokens.read_bytes()
    outcome = run_program(tokens, "--screenshot", tokens, "--force")
    assert (outcome.returncode, "is an input" in outcome.stderr, tokens.read_bytes()) == (2, True, before)


def test_a_new_markdown_report_replaces_no_plot_unasked(user, tmp_path):
    panel = user.open(resources.EXAMPLES / "smollm2-q4_0.ascope")
    (plot := tmp_path / "card-plots" / "plot-1.png").parent.mkdir()
    plot.write_text("mine")
    [markdown] = [choice for choice in REPORTS if choice.suffix == ".md"]
    panel.write_file(markdown, panel.result, str(tmp_path / "card.md"))
    user.wait(panel.banner.isVisible)
    assert ("was kept" in panel.banner.text(), plot.read_text()) == (True, "mine")
