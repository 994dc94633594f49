import shutil
from dataclasses import replace

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import QApplication, QLabel

from engine.audit.diff.presenter import DifferencePresenter
from engine.audit.presenter import AuditPresenter
from engine.core.chart import Axis, Chart, Points
from engine.core.document import Column, Section
from engine.core.findings import Finding
from gui.widgets.chart_card import ChartCard
from tests.builders import CHAT_TEMPLATE, write_gguf
from tests.engine.audit.conftest import listing_hub  # noqa: F401
from tests.engine.audit.downloads import COMMIT, WEIGHTS, edit_tensors, hub_cache, key_pair, sha256, sign
from tests.engine.audit.listing_hub import REPO
from tests.gui.support import cell
from tests.support import edit_json, flip_byte

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def model(tmp_path, tiny_model):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.mark.parametrize("as_gguf", [False, True])
def test_an_opened_model_shows_its_audit_and_goes_on_to_compare(user, model, tmp_path, as_gguf):
    path = write_gguf(model, tmp_path / "tiny.gguf") if as_gguf else model
    view = user.open(path).view
    assert view.verdict.badge.text() == "! Unverified"
    assert [view.tabs.tabText(tab) for tab in range(1, 4)] == ["Tensors", "Metadata", "Chat template"]
    assert CHAT_TEMPLATE in view.templates.toPlainText()
    view.tabs.setCurrentIndex(1)
    listing = view.tensors.listing
    user.qtbot.keyClicks(listing.filter, "1. UP")
    assert listing.extent.text() == "1 of 21 tensors"
    assert [cell(listing.table, 0, column) for column in (1, 2, 3)] == ["F32", "96 × 64", "24.6 kB"]
    assert user.window.size().toTuple() == (1280, 720)
    user.click(view.next_step)
    assert user.window.current_panel.form.reference.path() == path


def test_a_model_that_cannot_load_says_why_and_is_not_offered_for_use(user, model):
    (model / "tokenizer.json").unlink()
    panel = user.open(model)
    assert (panel.view.verdict.badge.text(), panel.view.next_step) == ("! Unverified", None)
    assert panel.result.summary().headline.startswith("tokenizer.json is missing")
    assert cell(panel.view.findings.table, 0, 1) == "tokenizer.json"


def test_a_sealed_folder_verifies_until_a_byte_is_flipped(user, model):
    panel = user.form("Audit", path=model)
    user.click(panel.seal_button)
    user.save_as(panel, model / "SHA256SUMS")
    assert "SHA256SUMS lists 6 files" in panel.banner.text()
    user.start(panel)
    assert panel.view.verdict.badge.text() == "✓ Verified"
    flip_byte(model / WEIGHTS, -1)
    view = user.open(model).view
    assert (cell(view.findings.table, 0, 0), cell(view.findings.table, 0, 1)) == ("✗ failed", WEIGHTS)
    assert view.next_step is None


def test_an_audit_can_be_taken_further_with_a_key_and_a_scan(user, model, tmp_path):
    private, public = key_pair(tmp_path / "signer")
    sign(model, private)
    panel = user.open(model)
    user.click(panel.view.other_steps[0])
    panel.form["key"].set(public)
    user.click(panel.form.controls["scan"].box, QPoint(6, 8))
    user.start(panel)
    assert panel.view.verdict.badge.text() == "✓ Verified and signed"
    assert panel.result.provenance.command.endswith("signer.pub --scan")


def test_a_diff_points_plot_table_and_detail_at_one_tensor_and_goes_on_to_compare(user, model, tiny_model):
    def edit(tensors):
        tensors[UP] *= 1.01
        tensors["lm_head.weight"] *= 2

    edit_tensors(model / WEIGHTS, edit)
    edit_json(model / "tokenizer_config.json", eos_token="<s>")
    panel = user.open(tiny_model)
    user.click(panel.view.other_steps[1])
    panel.diff_form["b"].set(model)
    user.qtbot.keyClick(panel.diff_form["b"].edit, Qt.Key.Key_Return)
    user.wait()
    view, plot = panel.view, panel.view.plot
    table = view.tensors.listing.table
    assert [cell(table, 0, column) for column in (1, 2)] == ["lm_head.weight", "100 %"]
    user.qtbot.wait(20)  # pyqtgraph lays itself out when first painted
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(plot.view.mapViewToScene(QPointF(1, -2))))
    assert cell(table, table.currentIndex().row(), 1) == UP
    assert view.tensors.detail.toPlainText().startswith(UP)
    assert "A\n<|end|>\n\nB\n<s>" in view.settings.detail.toPlainText()
    assert {label.textFormat() for label in panel.findChildren(QLabel)} == {Qt.TextFormat.PlainText}
    assert user.window.size().toTuple() == (1280, 720)
    user.click(view.next_step)
    compare = user.window.current_panel
    assert (compare.form.reference.path(), compare.form.candidate.path()) == (tiny_model, model)


def test_secondary_columns_leave_room_for_every_tensors_name(user, model, tiny_model):
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.update({name: 2 * one for name, one in tensors.items()}))
    panel = user.form("Audit", a=tiny_model, b=model)
    user.click(panel.diff_form.start_button)
    user.wait()
    table = panel.view.tensors.listing.table
    longest = "model.layers.0.post_attention_layernorm.weight"
    assert table.columnWidth(1) > table.fontMetrics().horizontalAdvance(longest)


def test_a_failed_job_gives_the_keyboard_back_to_the_field_that_started_it(user, model):
    panel = user.form("Audit", a=model, b=model / "absent")
    (edit := panel.diff_form["b"].edit).setFocus()
    user.qtbot.waitUntil(edit.hasFocus)
    user.qtbot.keyClick(edit, Qt.Key.Key_Return)
    user.wait()
    assert "absent" in panel.banner.text()
    assert edit.hasFocus()


def test_a_diff_names_an_empty_field_and_says_when_nothing_differs(user, model, tiny_model):
    panel = user.form("Audit", a=model)
    user.click(panel.diff_form.start_button)
    assert "“Model B” is empty" in panel.banner.text()
    panel.diff_form["b"].set(tiny_model)
    user.click(panel.diff_form.start_button)
    user.wait()
    assert panel.view.verdict.headline.text() == "Nothing differs in the 21 tensors and 5 files compared."


def test_a_hundred_thousand_findings_can_be_sorted_and_filtered(user, evidence):
    panel = user.open(evidence)
    findings = tuple(Finding(f"part/{index:06}", "ok", "It matches.") for index in range(100_000))
    panel.produced.emit(replace(panel.result, findings=findings, links=()))
    listing = panel.view.findings.listing
    listing.table.sort_by(1, falling=True)
    assert cell(listing.table, 0, 1) == "part/099999"
    listing.filter.setText("/0421")
    assert (listing.extent.text(), cell(listing.table, 0, 1)) == ("100 of 100,000 findings", "part/042199")


def test_advice_names_the_windows_fields_and_every_finding_can_be_read(user, model):
    panel = user.open(model)
    findings = panel.view.findings
    assert "the field “Expected SHA-256”" in findings.detail.toPlainText()
    assert not any("(--" in finding.next_step for finding in findings.findings)
    table, longest = findings.table, [finding.subject for finding in findings.findings].index("safety")
    user.qtbot.waitUntil(lambda: table.rowHeight(longest) >= 2 * table.fontMetrics().height())
    user.click(panel.view.other_steps[2])
    user.save_as(panel, model / "SHA256SUMS")
    assert "SHA256SUMS lists 6 files" in panel.banner.text()
    user.click(panel.view.other_steps[0])
    assert (panel.form["path"].path(), panel.diff_form["a"].path()) == (model, model)


@pytest.mark.parametrize("presenter", [AuditPresenter, DifferencePresenter])
def test_a_column_or_chart_that_a_presenter_gains_is_shown(user, model, tiny_model, monkeypatch, presenter):
    sections, tensor_table = presenter.sections, presenter.tensor_table
    chart = Chart("New", Axis(), Axis(), [Points([0], [0])])

    def with_column(self):
        table = tensor_table(self)
        return replace(table, columns=[*table.columns, Column("New", lambda row: "new")])

    monkeypatch.setattr(presenter, "sections", lambda self: [*sections(self), Section("New", [chart])])
    monkeypatch.setattr(presenter, "tensor_table", with_column)
    edit_tensors(model / WEIGHTS, lambda tensors: tensors[UP].fill(1))
    panel = user.form("Audit", path=model, a=model, b=tiny_model)
    user.click((panel.form if presenter is AuditPresenter else panel.diff_form).start_button)
    user.wait()
    table = panel.view.tensors.listing.table
    assert cell(table, 0, table.model().columnCount() - 1) == "new"
    assert panel.view.findChild(ChartCard).chooser.findText("New") >= 0


def tab_to(user, widget):
    """The names of the stops on the way, each of which must have one."""
    names = []
    while not widget.hasFocus():
        user.press("Tab")
        stop = QApplication.focusWidget()
        names.append(QAccessible.queryAccessibleInterface(stop).text(QAccessible.Text.Name))
        assert names[-1]
        assert len(names) < 40, names
    return names


def type_in(user, text):
    user.qtbot.keyClicks(QApplication.focusWidget(), str(text))


def test_an_audit_and_a_diff_from_the_keyboard_alone(user, model, tiny_model):
    digest = sha256(model / WEIGHTS)
    edit_tensors(model / WEIGHTS, lambda tensors: [tensors[name].fill(1) for name in (UP, "lm_head.weight")])
    user.press("Ctrl+1")
    panel = user.window.current_panel
    tab_to(user, panel.form["path"].edit)
    type_in(user, model)
    assert tab_to(user, panel.form["expect_sha256"].edit) == [
        "Artifact: choose a file",
        "Artifact: choose a folder",
        "Expected SHA-256",
    ]
    type_in(user, digest)
    tab_to(user, panel.form.controls["scan"].box)
    user.press("Space", "Tab", "Tab", "Tab", "Return")
    user.wait()
    view = panel.view
    assert (panel.result.verdict, panel.result.provenance.command.endswith("--scan")) == ("failed", True)
    assert tab_to(user, view.findings.table)[-4:] == ["Check further…", "Diff…", "Findings", "Findings"]
    assert digest in view.findings.detail.toPlainText()
    user.press("Down")
    assert "There is no digest" in view.findings.detail.toPlainText()
    user.press("Shift+Tab", "Right")
    tab_to(user, view.tensors.listing.table)
    user.press("Down")
    assert view.tensors.detail.toPlainText().startswith("model.embed_tokens.weight")

    tab_to(user, view.other_steps[1])
    user.press("Return")
    type_in(user, tiny_model)
    user.press("Return")
    user.wait()
    view = panel.view
    tab_to(user, view.plot)
    for key, name in (("Home", "lm_head.weight"), ("Right", UP)):
        user.press(key)
        assert view.tensors.detail.toPlainText().startswith(name)


def test_a_cache_is_shown_by_its_models_names(user, model, tmp_path):
    repository = hub_cache(tmp_path / "hub", model).parents[1]
    shutil.copytree(repository, repository.with_name("models--someone--other"), symlinks=True)
    view = user.open(tmp_path / "hub").view
    assert {"tiny/config.json", f"other/{WEIGHTS}"} < {finding.subject for finding in view.findings.findings}
    assert [action.text() for action in view.next_step.menu().actions()] == ["other", "tiny"]


def test_a_copy_with_no_digests_is_checked_against_the_hub(user, model, listing_hub):  # noqa: F811
    listing_hub.publish(model, COMMIT)
    user.start(panel := user.form("Audit", path=str(model), online=True, repo=REPO))
    shown = " ".join(label.text() for label in panel.view.findChildren(QLabel))
    assert "Verified" in shown and COMMIT[:7] in shown
