from PySide6.QtCore import Qt

from tests.gui.support import cell, click_plot, page
from tests.support import flip_byte, shared


def test_an_audit_shows_the_failure_first_with_expected_beside_found(user, evidence):
    flip_byte(evidence / "native-target.bin", 200)
    panel = user.form("Audit", path=evidence)
    user.start(panel)
    view, failure = panel.view, panel.result.findings[0]
    assert (cell(view.findings.table, 0, 0), cell(view.findings.table, 0, 1)) == ("✗ failed", "native-target.bin")
    assert f"Expected\n{failure.expected}\n\nFound\n{failure.found}" in view.findings.detail.toPlainText()
    user.click(view.chain, view.chain.boxes()["external-evidence.json"].center().toPoint())
    assert "external-evidence.json" in view.findings.detail.toPlainText()
    seen = set()
    for _ in view.chain.boxes():
        user.qtbot.keyClick(view.chain, Qt.Key.Key_Down)
        seen.add(cell(view.findings.table, view.findings.table.currentIndex().row(), 1))
    assert seen == view.chain.boxes().keys()


def test_an_empty_field_is_named(user):
    panel = user.form("Audit")
    user.start(panel)
    assert "“Artifact” is empty" in panel.banner.text()


def test_audited_evidence_goes_on_to_its_plots(user, evidence):
    user.open(evidence).view.next_step.menu().actions()[0].trigger()
    user.wait()
    view = user.window.current_panel.view
    assert view.pages.page.detail.heading.text() == "Row 6 · KL 4.51 nats"
    divergence = page(view, "Divergence")
    click_plot(user, divergence.plot, 10, 1)
    assert divergence.chooser.currentText() == "syn-prompt-002: diverges after 7 of 32 tokens"


def test_the_real_receipts_verify_and_plot(user):
    audit = user.open(shared("hf2q"))
    assert audit.result.verdict == "verified"
    row_counts = []
    for action in audit.view.next_step.menu().actions():
        action.trigger()
        user.wait()
        row_counts.append(user.window.current_panel.view.pages.page.tabs.page.table.model().rowCount())
    assert row_counts[:3] == [1, 1, 22]
