from pathlib import Path

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt

import resources
from engine.audit.formats.run import load_run
from tests.builders import PASSAGE, logits_of
from tests.support import GOLDEN, flip_byte, read_lines, shared


def cell(table, row, column):
    return table.model().index(row, column).data()


def click_plot(user, plot, x, y):
    user.qtbot.wait(20)  # pyqtgraph lays itself out when first painted
    user.click(plot.canvas.viewport(), plot.canvas.mapFromScene(plot.view.mapViewToScene(QPointF(x, y))))


def test_an_audit_shows_the_failure_first_with_expected_beside_found(user, evidence):
    flip_byte(evidence / "native-target.bin", 200)
    panel = user.form("Audit", path=evidence)
    user.start(panel)
    view, failure = panel.view, panel.result.findings[0]
    assert (cell(view.findings.table, 0, 0), cell(view.findings.table, 0, 1)) == ("✗ failed", "native-target.bin")
    assert f"Expected\n{failure.expected}\n\nFound\n{failure.found}" in view.findings.detail.toPlainText()
    user.click(view.chain, view.chain.boxes()["external-evidence.json"].center().toPoint())
    assert "external-evidence.json" in view.findings.detail.toPlainText()


def test_an_empty_field_is_named(user):
    panel = user.form("Audit")
    user.start(panel)
    assert "“Artifact” is empty" in panel.banner.text()


def test_audited_evidence_goes_on_to_its_plots(user, evidence):
    user.open(evidence).view.next_step.menu().actions()[0].trigger()
    user.wait()
    view = user.window.current_panel.view
    assert view.detail.heading.text() == "Row 6 · KL 4.51 nats"
    view.tabs.turn_to("Divergence")
    divergence = view.tabs.page
    click_plot(user, divergence.plot, 10, 1)
    assert divergence.chooser.currentText() == "syn-prompt-002: diverges after 7 of 32 tokens"


def test_the_real_receipts_verify_and_plot(user):
    audit = user.open(shared("hf2q"))
    assert audit.result.verdict == "verified"
    row_counts = []
    for action in audit.view.next_step.menu().actions():
        action.trigger()
        user.wait()
        row_counts.append(user.window.current_panel.view.tabs.page.table.model().rowCount())
    assert row_counts[:3] == [1, 1, 22]


def test_a_comparison_asks_before_downloading_then_runs_and_is_kept(hub, user):
    panel = user.form("Compare", reference="someone/tiny", text=PASSAGE, context=64)
    for name in ("q8_0", "q4_0"):
        user.click(panel.variants[name])
    user.start(panel)
    assert "Will download someone/tiny" in panel.banner.text()
    assert not [path for method, path in hub if method == "GET" and not path.endswith("/config.json")]
    partial_results = []
    user.click(panel.banner.accept_button)
    panel.job.reported.connect(partial_results.append)
    user.wait()
    assert panel.view.verdict.headline.text().startswith("q8_0 picks")
    panel.view.chooser.setCurrentIndex(1)
    assert panel.view.verdict.headline.text().startswith("q4_0 picks")
    assert any(getattr(event, "value", None) for event in partial_results)
    assert load_run(user.window.memory.recent[0]).title == panel.result.title

    shown = panel.result
    user.start(user.form("Compare", reference="someone/nothing"))
    assert "someone/nothing is neither" in panel.banner.text()
    user.click(panel.switch_button)
    assert panel.shown_result is shown


def test_the_reader_answers_and_stays_loaded_for_the_next_question(
    user, artifact, tiny_model, tiny_encoder, queries, tmp_path
):
    user.click(user.open(artifact).view.next_step)
    panel = user.form("Reader", model=tiny_model, encoder=tiny_encoder, queries=queries, max_new_tokens=5)
    user.start(panel)
    view = panel.view
    assert "Hypothesis" in view.verdict.badge.text()
    assert [cell(view.documents, row, 1) for row in range(3)] == ["Tide mill", "Creek", "band"]
    view.question.setText("Who feeds <b>here</b>?")
    user.click(view.ask_button)
    events = []
    panel.job.reported.connect(events.append)
    user.wait()
    assert "Question: Who feeds <b>here</b>?" in panel.view.prompt.toPlainText()
    assert "already loaded" in str(events)
    assert "Loading" not in str(events)
    assert len(user.window.sidebar.results) == 3
    panel.export_button.menu().actions()[1].trigger()
    user.save_as(panel, tmp_path / "patch.jsonl")
    assert read_lines(tmp_path / "patch.jsonl")[0]["method_id"] == "r2ag"


def test_a_prior_is_fitted_and_queried_and_redraws_with_the_temperature(user, tiny_encoder, tmp_path):
    panel = user.form(
        "Prior",
        records=resources.EXAMPLES / "invented-runs.jsonl",
        out=tmp_path / "prior",
        encoder=tiny_encoder,
        gamma="x",
    )
    user.start(panel)
    assert "“Sharpness γ” is 'x'" in panel.banner.text()
    user.start(user.form("Prior", gamma=3))
    assert Path(tmp_path, "prior/predictor.json").exists()
    assert panel.view.codes.model().rowCount() == 5
    panel.view.query.setText("What is the capital of Portugal?")
    user.qtbot.keyClick(panel.view.query, Qt.Key.Key_Return)
    user.wait()
    view = panel.view
    assert cell(view.anchors, 0, 0) == "What is the capital of Portugal?"
    view.slider.setValue(0)
    assert view.prediction.prior == pytest.approx(panel.result.prior.predictor.soft_targets.mean(axis=0), abs=1e-6)
    view.codes.select(2)
    assert view.graph.graph == panel.result.prior.codebook.codes[2]


def test_a_bare_predictor_shows_only_numbers(user):
    view = user.open(GOLDEN / "predictor.json").view
    assert (cell(view.codes, 0, 1), view.graph.isVisible()) == ("code 4", False)


def test_a_reference_is_captured_and_then_compared_with_a_dropped_dump(user, tiny_model, tokens, sequences, tmp_path):
    panel = user.form("Compare", reference=tiny_model, tokens=tokens)
    panel.store_button.menu().actions()[0].trigger()
    user.save_as(panel, tmp_path / "tiny")
    assert "smaller than its 16-bit logits" in panel.banner.text()
    assert (panel.reference.path(), panel.tokens.path()) == (tmp_path / "tiny.capture", None)
    np.save(tmp_path / "engine.npy", logits_of(tiny_model, sequences))
    user.start(user.open(tmp_path / "engine.npy"))
    assert panel.view.verdict.headline.text().startswith("engine.npy ")
    assert panel.result.candidates[0].aggregate.top1_match_rate == 1


def test_a_gguf_file_is_offered_both_ways(user):
    field = user.form("Compare").candidate
    assert not field.route.isVisible()
    field.set("my model.gguf")
    assert (field.route.isVisible(), field.source()) == (True, "my model.gguf")
    field.route.setCurrentIndex(1)
    user.qtbot.keyClicks(field.arguments, "-ub 16")
    assert field.source() == "llama.cpp:my model.gguf -ub 16"
