import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QAbstractButton, QApplication, QPushButton, QTabBar

import resources
from engine import api
from engine.compare.drift.presenter import DriftPresenter
from engine.compare.presenter import ComparisonPresenter
from engine.compare.sources.base import SourceOptions
from engine.core.document import Detail, Section, Table
from engine.core.errors import AnchorscopeError
from engine.models.devices import Compute
from engine.runs.run_file import load_run
from gui.widgets.table import TableView
from tests import builders
from tests.builders import PASSAGE, logits_of
from tests.gui.support import cell, click_plot, every_page, page
from tests.support import DATA

EXAMPLE = resources.EXAMPLES / "smollm2-q4_0.ascope"


def selected_text(text):
    [mark] = text.extraSelections()
    return mark.cursor.selectedText()


def test_the_plot_the_text_the_table_and_the_detail_point_at_the_same_row(user):
    view = user.open(EXAMPLE).view
    run, text = view.comparison, page(view, "Text").text
    lowest = int(page(view, "Tokens").plot.chart.targets.y.argmin())
    click_plot(user, page(view, "Tokens").plot, lowest, page(view, "Tokens").plot.chart.targets.y[lowest])
    assert page(view, "Tokens").detail.heading.text().startswith(f"Row {lowest} ")
    assert selected_text(text) == run.token_text.join([run.layout.target(lowest)])

    page(view, "Tokens").select(3)
    user.click(text.viewport(), text.cursorRect(text.cursor_at(9)).center() + QPoint(3, 0))
    assert page(view, "Tokens").detail.heading.text().startswith("Row 9 ")
    user.qtbot.keyClick(text, Qt.Key.Key_Right)
    table = page(view, "Rows").table
    assert cell(table, table.currentIndex().row(), 0) == "10"
    user.qtbot.keyClick(table, Qt.Key.Key_Down)
    assert page(view, "Tokens").row != 10
    assert selected_text(page(view, "Text").text) == run.token_text.join([run.layout.target(page(view, "Tokens").row)])


def test_keys_step_through_the_worst_rows_and_zoom(user):
    view = user.open(EXAMPLE).view
    user.window.activateWindow()
    user.wait(user.window.isActiveWindow)
    (text := page(view, "Text").text).setFocus()
    worst, visited = np.argsort(-view.candidate.columns.kl)[:3].tolist(), []
    for key in "wnnpw":
        user.qtbot.keyClick(text, key)
        visited.append(page(view, "Tokens").row)
    assert visited == [worst[0], worst[1], worst[2], worst[1], worst[0]]
    user.qtbot.keyClick(text, "+")
    assert np.ptp(page(view, "Tokens").plot.view.viewRange()[0]) < 0.6 * len(view.candidate.columns)


def test_the_table_filters_and_searches(user):
    view = user.open(EXAMPLE).view
    rows, columns = page(view, "Rows"), view.candidate.columns
    rows.kind.setCurrentText("Top token differs")
    assert rows.table.model().rowCount() == (~columns.top1_match).sum()
    user.qtbot.keyClicks(rows.least_kl, "0.5")
    user.wait(lambda: rows.table.model().rowCount() == (~columns.top1_match & (columns.kl >= 0.5)).sum())
    user.qtbot.keyClicks(rows.search, "no such words")
    user.wait(lambda: rows.extent.text().startswith("0 of"))
    assert rows.search.text() == "no such words"


def test_a_band_leads_to_its_worst_row(user):
    view = user.open(EXAMPLE).view
    distribution = page(view, "Distribution")
    distribution.chooser.setCurrentText("KL by position")
    click_plot(user, distribution.plot, 0, 0.01)
    assert (
        page(view, "Tokens").row
        == np.where(view.comparison.layout.prefix_length <= 4, view.candidate.columns.kl, 0).argmax()
    )


def test_the_gate_is_edited_saved_and_exported(user, tmp_path):
    panel = user.open(EXAMPLE)
    gate = page(panel.view, "Gate")

    def enter(text):
        gate.fields["max_mean_kl"].clear()
        user.qtbot.keyClicks(gate.fields["max_mean_kl"], text)
        user.qtbot.keyClick(gate.fields["max_mean_kl"], Qt.Key.Key_Return)

    enter("9")
    assert "Gate passed" in panel.view.verdict.badge.text()
    enter("0.001")
    assert "failed by" in gate.outcomes["max_mean_kl"].text()
    assert user.window.sidebar.items.item(0).text().startswith("✗")
    user.click(gate.save_button)
    user.save_as(panel, tmp_path / "gate.toml")
    assert tomllib.loads((tmp_path / "gate.toml").read_text()) == {"max_mean_kl": 0.001}
    panel.save_run()
    user.save_as(panel, tmp_path / "run.ascope")
    assert api.load_run(tmp_path / "run.ascope").gate.passed is False
    for text, complaint in (("lots", "not a number"), ("nan", "finite")):
        enter(text)
        assert complaint in gate.note.text()
    enter("")
    assert panel.result.gate is None
    gate.load(tmp_path / "gate.toml")
    assert (gate.fields["max_mean_kl"].text(), panel.result.gate.passed) == ("0.001", False)


def test_a_plot_saves_as_png_and_svg(user, tmp_path):
    panel = user.open(EXAMPLE)
    for action, name in zip(page(panel.view, "Tokens").plot.actions(), ("plot.png", "plot.svg"), strict=True):
        action.trigger()
        user.save_as(panel, tmp_path / name)
    assert QImage(str(tmp_path / "plot.png")).size() == page(panel.view, "Tokens").plot.canvas.size() * 2
    assert "KL (nats)" in "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())


def test_a_saved_run_ranks_its_candidates_and_goes_on_to_the_worst_layer(user, tmp_path, tiny_model):
    damaged = builders.language_model(
        tmp_path / "damaged", edit=lambda model: model.model.layers[1].mlp.up_proj.weight.mul_(3)
    )
    api.save_run(api.compare(tiny_model, damaged, variants=["q8_0"], text=PASSAGE, context=64), tmp_path / "run")
    panel = user.open(tmp_path / "run")
    view = panel.view
    ranking = page(view, "Choose")
    assert [cell(ranking.table, place, 0) for place in (0, 1)] == ["q8_0", "damaged"]
    assert ranking.extent.text().endswith(f"reference {cell(ranking.table, 1, 1)}")
    ranking.table.selectRow(0)
    assert view.candidate.name == "q8_0"
    ranking.table.selectRow(1)
    layers = page(view, "Layers")
    user.qtbot.wait(20)
    user.click(layers.findChild(QPushButton))
    user.wait()
    assert page(view, "Layers").detail.text().startswith("Block 1")
    assert api.load_run(user.window.user_data.recent[0]).candidates[0].layers.worst_layer == 1

    panel = user.form("Compare", reference=tiny_model, candidate=damaged, text=PASSAGE, max_rows=50)
    user.click(panel.drift_button)
    user.wait()
    assert "The damage is in block 1" in panel.view.verdict.headline.text()
    click_plot(user, panel.view.layers.plot, 0, 0.001)
    assert panel.view.table.selected == 0


@pytest.mark.parametrize("logits", [np.full((3, 5), np.nan), np.array([[2.0, -1]])], ids=["no finite row", "one row"])
def test_every_tab_shows_a_run_that_has_little_to_show(user, tmp_path, logits):
    np.save(path := tmp_path / "a.npy", logits)
    api.save_run(api.compare(path, path, path), tmp_path / "run")
    view = user.open(tmp_path / "run").view
    for _ in every_page(view):
        assert not view.grab().isNull()
        page(view, "Tokens").step(1)
    assert page(view, "Tokens").row == len(logits) - 1
    assert (
        page(view, "Tokens")
        .detail.outcome.text()
        .startswith("✗ Both sides give NaN" if np.isnan(logits).any() else "Both pick")
    )


def test_a_comparison_asks_before_downloading_then_runs_and_is_kept(hub, user):
    panel = user.form("Compare", reference="someone/tiny", text=PASSAGE, context=64)
    for name in ("q8_0", "q4_0"):
        user.click(panel.form.variants[name], QPoint(6, 8))
    user.start(panel)
    assert "Will download someone/tiny" in panel.banner.text()
    assert not [path for method, path in hub if method == "GET" and not path.endswith("/config.json")]
    partial_results = []
    user.click(panel.banner.accept_button)
    panel.job.reported.connect(partial_results.append)
    user.wait()
    assert panel.view.verdict.headline.text().startswith("Under ")
    page(panel.view, "Tokens")
    assert panel.view.verdict.headline.text().startswith("q8_0 picks")
    panel.view.chooser.setCurrentIndex(1)
    assert panel.view.verdict.headline.text().startswith("q4_0 picks")
    assert any(getattr(event, "value", None) for event in partial_results)
    assert load_run(user.window.user_data.recent[0]).title == panel.result.title

    shown = panel.result
    user.start(user.form("Compare", reference="someone/nothing"))
    assert "someone/nothing is neither" in panel.banner.text()
    user.click(panel.switch_button)
    assert panel.shown_result is shown


def test_a_reference_is_captured_and_then_compared_with_a_dropped_dump(user, tiny_model, tokens, sequences, tmp_path):
    panel = user.form("Compare", reference=tiny_model, tokens=tokens)
    panel.store_button.menu().actions()[0].trigger()
    user.save_as(panel, tmp_path / "tiny")
    assert "smaller than its 16-bit logits" in panel.banner.text()
    assert (panel.form.reference.path(), panel.form["tokens"].path()) == (tmp_path / "tiny.capture", None)
    np.save(tmp_path / "engine.npy", logits_of(tiny_model, sequences))
    user.start(user.open(tmp_path / "engine.npy"))
    assert panel.view.verdict.headline.text().startswith("engine.npy ")
    assert panel.result.candidates[0].aggregate.top1_match_rate == 1


def test_a_gguf_file_is_offered_both_ways(user):
    field = user.form("Compare").form.candidate
    assert not field.route.isVisible()
    field.set("my model.gguf")
    assert (field.route.isVisible(), field.value()) == (True, "my model.gguf")
    field.route.setCurrentIndex(1)
    user.qtbot.keyClicks(field.arguments, "-ub 16")
    assert field.value() == "llama.cpp:my model.gguf -ub 16"


def test_an_axis_keeps_its_scale_when_the_theme_changes(user):
    distribution = page(user.open(EXAMPLE).view, "Distribution")
    distribution.chooser.setCurrentText("KL by position")
    user.qtbot.wait(20)
    user.window.set_theme("dark")
    assert distribution.plot.item.getAxis("left").autoSIPrefixScale == 1


def test_fields_are_shown_and_read_only_while_a_source_can_use_them(user, tmp_path):
    form = user.form("Compare", reference="some/model", top_k=7, timeout=2.5, tolerance=0.1).form
    np.save(tmp_path / "layers.npy", np.ones((2, 3, 4)))
    fields = form["top_k"], form["timeout"], form["tolerance"]
    for candidate, shown, options, tolerance in (
        ("other/model", [False] * 3, SourceOptions(), None),
        ("http://localhost:8080", [True, True, False], SourceOptions(top_k=7, timeout=2.5), None),
        (tmp_path / "layers.npy", [False, False, True], SourceOptions(), 0.1),
    ):
        form.candidate.set(candidate)
        assert [field.isVisible() for field in fields] == shown
        assert (form.comparison(Compute()).sources, form.drift(Compute()).tolerance) == (options, tolerance)
    form["tolerance"].set("nan")
    with pytest.raises(AnchorscopeError, match="above 0"):
        form.drift(Compute())


def test_a_quantisation_is_chosen_and_its_report_written_from_the_keyboard_alone(user, tiny_model, tmp_path):
    panel = user.form("Compare")
    form = panel.form

    def tab_to(widget):
        for _ in range(60):
            if widget.hasFocus():
                return
            user.press("Tab")
            focused = QApplication.focusWidget()
            assert focused.accessibleName() or isinstance(focused, QAbstractButton | QTabBar), focused
        pytest.fail(f"Tab never reaches {widget}")

    def type_into(field, text):
        tab_to(field)
        user.qtbot.keyClicks(field, str(text))

    def turn_to(title, tabs):
        tab_to(tabs.tabBar())
        steps = tabs.titles.index(title) - tabs.currentIndex()
        user.press(*["Right" if steps > 0 else "Left"] * abs(steps))
        return tabs.page

    type_into(form.reference.edit, tiny_model)
    for name in ("q8_0", "q4_0"):
        tab_to(form.variants[name])
        user.press("Space")
    type_into(form["text"].edit, PASSAGE)
    type_into(form["context"].edit, 64)
    user.press("Return")
    user.wait()

    view = panel.view
    tab_to(view.pages.page.plot)
    user.press("Home")  # the smallest
    tab_to((rows := turn_to("Tokens", view.pages)).plot)
    assert view.verdict.headline.text().startswith("q4_0 picks")
    user.press("Home", "Right", "Right")
    assert rows.detail.heading.text().startswith("Row 2 ")
    tab_to(turn_to("Distribution", rows.tabs).plot)
    user.press("End")
    assert view.candidate.columns.place_among_worst(page(view, "Tokens").row) < 20
    type_into(turn_to("Gate", view.pages).fields["max_mean_kl"], 0.01)
    user.press("Return", "Ctrl+E", "Return")
    user.save_as(panel, tmp_path / "report.html")
    assert "Gate failed for 1 of 2 candidates" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_arrow_keys_move_through_the_prompts_and_the_layers(user):
    divergence = page(user.open(EXAMPLE).view, "Divergence")
    user.qtbot.keyClick(divergence.plot, Qt.Key.Key_Down)
    assert divergence.chooser.currentIndex() == 1
    drift = user.open(DATA / "saved/run-v1/drift.ascope").view
    for key in (Qt.Key.Key_End, Qt.Key.Key_Right):
        user.qtbot.keyClick(drift.layers.plot, key)
    assert (drift.table.selected, drift.layers.detail.text()[:5]) == (3, "Head:")


def test_a_mismatch_opens_on_its_example_and_fails_the_gate_until_it_is_accepted(user, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", chat_template="<b>{{ messages[0].content }}</b>")
    panel = user.form("Compare", reference=tiny_model, text=PASSAGE, context=64)
    panel.form.candidate.set(path)
    user.start(panel)
    view = panel.view
    assert view.verdict.headline.text().startswith("bad (weights only) has a chat template that renders other")
    assert "Candidate  “<b>When is high tide?</b>”" in view.pages.page.text.toPlainText()
    gate = page(view, "Gate")
    user.qtbot.keyClicks(gate.fields["max_mean_kl"], "0.01\r")
    assert view.verdict.badge.text() == "✗ Gate failed on chat template"
    user.click(gate.accepts["chat_template"], QPoint(6, 8))
    assert view.comparison.gate.passed
    assert "Chat template, accepted" in page(view, "Mismatches").text.toPlainText()


def test_several_candidates_open_on_the_one_with_a_mismatch(user, tiny_model, tmp_path):
    files = [builders.write_gguf(tiny_model, tmp_path / f"{eos}.gguf", eos_token_id=eos) for eos in (0, 7)]
    api.save_run(api.compare(tiny_model, *files, text=PASSAGE, max_rows=40), tmp_path / "run.ascope")
    view = user.open(tmp_path / "run.ascope").view
    assert view.verdict.headline.text().startswith("F32 (7) stops at")
    assert view.candidate.name == "7 (weights only)"
    table = page(view, "Choose").table
    assert cell(table, 1, table.model().columnCount() - 1) == "! mismatch in special tokens"
    assert cell(table, 0, table.model().columnCount() - 1) == "✓ take this"


NEW_TABLE = Table.of(["New"], [["a new cell"]], title="A new table")


def new_tables_in(widget):
    return [table for table in widget.findChildren(TableView) if cell(table, 0, 0) == "a new cell"]


@pytest.mark.parametrize("topic", ["Distribution", "Divergence", "Layers", "A new topic"])
def test_a_table_added_to_a_topic_is_on_its_tab(monkeypatch, user, topic):
    def with_table(*arguments, topics=ComparisonPresenter.topics):
        found = topics(*arguments)
        return found | {topic: lambda: [Detail([NEW_TABLE]), *found.get(topic, list)()]}

    monkeypatch.setattr(ComparisonPresenter, "topics", with_table)
    shown = page(user.open(EXAMPLE).view, topic)
    assert new_tables_in(shown) == shown.findChildren(TableView) != []


def test_a_table_added_to_the_ranking_is_on_the_choose_page(monkeypatch, user, tmp_path):
    ranking = ComparisonPresenter.ranking
    monkeypatch.setattr(ComparisonPresenter, "ranking", lambda self: [*ranking(self), NEW_TABLE])
    np.save(path := tmp_path / "a.npy", np.eye(3) - 2)
    api.save_run(api.compare(path, path, path), tmp_path / "run")
    shown = page(user.open(tmp_path / "run").view, "Choose")
    assert (len(new_tables_in(shown)), len(shown.findChildren(TableView))) == (1, 2)


def test_a_table_added_to_a_drift_is_in_its_view(monkeypatch, user):
    sections = DriftPresenter.sections
    monkeypatch.setattr(DriftPresenter, "sections", lambda self: [*sections(self), Section("", [NEW_TABLE])])
    view = user.open(DATA / "saved/run-v1/drift.ascope").view
    assert (len(new_tables_in(view)), len(view.findChildren(TableView))) == (1, 2)


def test_the_form_computes_in_float32_unless_another_type_is_chosen(user, tiny_model, other_model, tokens):
    panel = user.form("Compare", reference=str(tiny_model), candidate=str(other_model), tokens=str(tokens))
    user.start(panel)
    assert ("Computed in", "float32") in panel.result.provenance.facts()
    user.start(user.form("Compare", dtype="bfloat16"))
    assert ("Computed in", "bfloat16") in panel.result.provenance.facts()
    assert panel.result.candidates[0].description.endswith("run in bfloat16")
