"""Tensors are priced and restored, and a better file is made, through the real widgets."""

import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QPushButton

from engine import api
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import PASSAGE
from tests.gui.support import cell, click_plot, page
from tests.gui.test_workspace import send
from tests.support import llama_program

DOWN, UP = "model.layers.1.mlp.down_proj.weight", "model.layers.0.mlp.up_proj.weight"


def press(user, parent, words):
    [found] = [one for one in parent.findChildren(QPushButton) if one.text() == words and one.isVisible()]
    user.click(found)
    user.wait()


def click_cell(user, plot, name_ending, layer):
    [row] = [place for place, kind in plot.chart.y.ticks if kind.endswith(name_ending)]
    click_plot(user, plot, layer, row)
    user.wait()


@pytest.fixture
def damaged(tmp_path):
    return builders.language_model(
        tmp_path / "damaged", edit=lambda model: model.get_parameter(DOWN).add_(0.1 * torch.randn(64, 96))
    )


@pytest.fixture
def stock_run(user, original, tmp_path):
    (folder := tmp_path / "files").mkdir()
    source = shutil.copy(original, folder)
    for kind in ("Q4_0", "Q5_0", "Q8_0"):
        subprocess.run(
            [llama_program("llama-quantize"), source, folder / f"tiny-{kind}.gguf", kind],
            check=True,
            capture_output=True,
        )
    api.save_run(api.compare(folder, text=PASSAGE, context=32, max_rows=600), tmp_path / "run.ascope")
    return user.open(tmp_path / "run.ascope")


def test_a_row_and_a_live_text_recover_when_the_damaged_tensor_is_restored(user, tiny_model, damaged, tmp_path):
    api.save_run(api.compare(tiny_model, damaged, text=PASSAGE, context=32, max_rows=200), tmp_path / "run.ascope")
    view = (panel := user.open(tmp_path / "run.ascope")).view
    assert "Recipe" not in view.pages.titles
    worst = page(view, "Tokens").row
    press(user, page(view, "Tensors"), "Price the tensors")
    tensors = view.pages.page
    assert view.verdict.headline.text().startswith(f"The damage is in {DOWN}")
    assert (tensors.name.text(), cell(tensors.rows, 0, 0)) == (DOWN, str(worst))
    assert tensors.facts.text().startswith("F32, 24.6 kB, 100 % of the KL. Estimated KL ")
    press(user, tensors, "Restore this tensor")
    assert f"The row’s KL falls from {view.candidate.columns.kl[worst]:.3g} to 0." in tensors.recovery.toPlainText()

    send(user, live := page(view, "Live"), "The tide")
    user.wait()
    before = live.branch.readings[view.candidate.name].mean_kl
    assert page(view, "Tensors").subject.currentText() == "Live: The tide"
    press(user, tensors, "Restore this tensor")
    assert (
        f"The mean KL falls from {before:.3g} to 0. It parts from the reference nowhere"
        in tensors.recovery.toPlainText()
    )

    click_cell(user, tensors.map.plot, "up_proj", 0)
    assert tensors.name.text() == UP
    press(user, tensors, "Restore this tensor")
    assert f"The mean KL stays at {before:.3g}" in tensors.recovery.toPlainText()  # so the other was put back
    panel.save_run()
    user.save_as(panel, tmp_path / "priced.ascope")
    api.export(saved := load_run(tmp_path / "priced.ascope"), tmp_path / "report.md")
    assert saved.candidates[0].tensors.tensors[0].name == DOWN
    assert f"The rows that {DOWN} hurts most" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_run_of_tensors_loads_nothing_until_it_is_asked_to_measure(user, tiny_model, quants, tmp_path):
    whole = api.tensors(tiny_model, quants / "tiny-Q4_0.gguf", text=PASSAGE, max_rows=100, measure=99)
    api.save_run(
        api.tensors(tiny_model, quants / "tiny-Q4_0.gguf", text=PASSAGE, max_rows=100, measure=0),
        tmp_path / "run.ascope",
    )
    tensors = (panel := user.open(tmp_path / "run.ascope")).view.page
    tensors.map.chooser.setCurrentText("KL per megabyte")
    click_cell(user, tensors.map.plot, "attn_v", 1)
    assert (tensors.name.text(), user.window.runner.process.pid) == ("blk.1.attn_v.weight", None)
    assert not tensors.restore_button.isEnabled()
    press(user, tensors, "Measure it")
    user.qtbot.keyClick(tensors.map.plot, Qt.Key.Key_Left)
    user.wait()
    measured = {one.name: one.measured_kl for one in panel.result.profile.tensors if one.measured}
    expected = {one.name: one.measured_kl for one in whole.profile.tensors}
    assert measured == pytest.approx(
        {name: expected[name] for name in ("blk.0.attn_v.weight", "blk.1.attn_v.weight")}, rel=1e-4
    )


def test_the_form_prices_the_tensors_of_a_variant(user, tiny_model):
    panel = user.form("Compare", reference=tiny_model, max_rows=20)
    press(user, panel.form, "Price the tensors")
    assert "takes one candidate" in panel.banner.text()
    panel.form.variants["q4_0"].setChecked(True)
    press(user, panel.form, "Price the tensors")
    assert cell(panel.view.page.table, 0, 1) == "Q4_0"


def test_a_better_file_is_sized_built_and_proved_in_the_run(user, stock_run, tmp_path):
    panel, view = stock_run, stock_run.view
    press(user, view.pages.page, "Make a better one")
    assert view.pages.page.form["model"].text().endswith("tiny-F16.gguf")
    view.pages.page.form["text"].set(PASSAGE.with_name("absent.txt"))
    press(user, view.pages.page, "Price every type")
    assert "absent.txt" in panel.banner.text()
    view.pages.page.form["text"].set("")
    press(user, view.pages.page, "Price every type")
    recipe, stock = view.pages.page, (tmp_path / "files/tiny-Q5_0.gguf").stat().st_size
    assert "the built-in calibration set" in recipe.detail.text()
    assert set(recipe.curve.plot.chart.marks[3].texts) == {"Q4_0", "Q5_0", "Q8_0"}

    maps = []
    for size in (150, stock / 1000):
        recipe.curve.plot.rule_moved.emit(size - 0.5)
        maps.append(recipe.map.plot.chart.marks[0].key)
        assert not user.window.runner.is_busy
    assert maps[0] != maps[1]
    mix, limit = recipe.mix, recipe.size_box.byte_count
    recipe.build_requested.emit(limit, tmp_path / "files/tiny-Q8_0.gguf")  # as when the dialog's question is answered
    assert "is an input" in panel.banner.text()
    user.click(recipe.build_button)
    user.save_as(panel, out := tmp_path / "tiny-mix-120kB.gguf")
    assert "less KL than Q5_0" in panel.banner.text()
    assert out.stat().st_size <= limit <= stock
    assert {one.name: one.tensor_type.name for one in gguf.GGUFReader(out).tensors}.items() >= mix.types.items()
    assert out.with_suffix(".command.txt").read_text().startswith("llama-quantize ")
    assert (panel.view.pages.title, panel.view.chooser.currentText()) == ("Choose", "MIX-120KB")
    assert "take MIX-120KB" in panel.view.verdict.headline.text()

    api.save_run(panel.result, tmp_path / "grown.ascope")
    np.testing.assert_array_equal(page(user.open(tmp_path / "grown.ascope").view, "Recipe").mix.kl, mix.kl)


def test_the_whole_recipe_has_a_form(user, original, tmp_path):
    panel = user.form("Compare")
    form = panel.plain_forms["recipe"]
    for name, value in {"model": original, "size": "130 kB", "out": tmp_path / "best.gguf", "text": PASSAGE}.items():
        form[name].set(value)
    form.start_button.click()
    user.wait()
    assert (tmp_path / "best.gguf").stat().st_size <= 130_000
    assert "--set" not in panel.result.provenance.command
    assert panel.view.verdict.headline.text().startswith("On unseen text, best.gguf ")
