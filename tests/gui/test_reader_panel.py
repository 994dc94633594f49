from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QAbstractButton, QApplication

import resources
from engine.core.chart import Axis, Chart, Line
from engine.core.document import Column, Section
from engine.core.wording import number
from engine.reader import presenter
from engine.reader.evaluation.presenter import EvaluationPresenter
from engine.reader.training.presenter import TrainingPresenter
from engine.reader.training.result import Losses
from engine.runs.run_file import save_run
from gui.widgets.chart import ChartView
from tests.builders import write_manifest
from tests.engine.reader.samples import hotpot_rows
from tests.support import DATA, read_lines, write_lines


@pytest.fixture
def panel(user):
    return user.form("Reader")


def fill(form, **fields):
    for name, value in fields.items():
        form.controls[name].set(value)


def cells(table, column):
    return [table.model().index(row, column).data() for row in range(table.model().rowCount())]


def handoff_action(panel):
    return next(action for action in panel.export_button.menu().actions() if "hand-off" in action.text())


def test_a_folder_is_asked_and_its_documents_are_rearranged_while_the_model_stays_loaded(
    user, panel, artifact, tiny_model, tiny_encoder, queries, tmp_path, monkeypatch
):
    write_manifest(artifact, base_model=str(tiny_model), encoder=str(tiny_encoder))
    user.click(user.open(artifact).view.next_step)
    user.open(resources.EXAMPLE_NOTES)
    user.start(panel)
    assert "“Question” is empty" in panel.banner.text()
    fill(panel.asking, question="Who feeds <b>here</b>?", max_new_tokens=5, explain=True)
    user.start(panel)
    first, documents = panel.view.answer, panel.view.documents
    panel.view.tabs.setCurrentWidget(documents)
    assert "Hypothesis" in panel.view.verdict.badge.text()
    assert "Question: Who feeds <b>here</b>?" in panel.view.prompt.toPlainText()
    assert [float(text.replace("−", "-")) for text in cells(documents.table, 3)] == pytest.approx(
        first.effects.effect, abs=0.006
    )
    assert len(cells(panel.view.plain.tokens, 1)) == len(first.output_ids)

    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    documents.table.select(0)
    user.click(documents.open_button)
    assert Path(opened[0].toLocalFile()) == resources.EXAMPLE_NOTES / first.query.documents[0].metadata["file"]
    user.click(documents.add_button)
    assert "Remove one first" in documents.others.actions()[0].text()
    assert not any(action.isEnabled() for action in documents.others.actions())
    documents.others.hide()
    user.click(documents.down_button)
    assert "Out of date" in panel.view.verdict.badge.text()
    user.click(documents.up_button)
    assert "Hypothesis" in panel.view.verdict.badge.text()
    user.click(documents.down_button)
    documents.table.select(2)
    user.click(documents.remove_button)
    user.click(documents.add_button)
    documents.others.actions()[1].trigger()
    documents.others.hide()
    wanted = [first.query.documents[1].id, first.query.documents[0].id, panel.result.search.runners_up[0].id]
    user.qtbot.keyClick(panel.view.question, Qt.Key.Key_Return)
    events = []
    panel.job.reported.connect(events.append)
    user.wait()
    assert [document.id for document in panel.view.answer.query.documents] == wanted
    assert "memory" not in str(events)
    assert "Loading" not in str(events)
    assert "Partial" in str(events)
    assert len(cells(panel.view.history.table, 0)) == 2
    assert first.cite(0) in panel.view.history.other.toPlainText()
    handoff_action(panel).trigger()
    user.save_as(panel, tmp_path / "patch.jsonl")
    assert read_lines(tmp_path / "patch.jsonl")[0]["method_id"] == "r2ag"

    user.open(queries)
    fill(panel.asking, question="")
    user.start(panel)
    assert [name.removeprefix("• ") for name in cells(panel.view.documents.table, 1)] == ["Tide mill", "Creek", "band"]


def test_a_reader_is_trained_through_a_cancellation_then_audited_and_evaluated(
    user, panel, tiny_model, tiny_encoder, tmp_path
):
    (data := tmp_path / "qa").mkdir()
    write_lines(data / "train.jsonl", hotpot_rows(range(10)))
    write_lines(data / "dev.jsonl", hotpot_rows(range(10, 13)))
    user.window.resize(1280, 600)
    user.open(data)
    fill(panel.training, out=tmp_path / "reader", model=tiny_model, encoder=tiny_encoder, width=8, epochs=6)
    user.click(panel.form.start_button)
    user.wait(lambda: bool(panel.curves.losses.answer))
    user.wait(lambda: panel.curves.visibleRegion().boundingRect() == panel.curves.rect() or not panel.job)
    assert panel.curves.isVisible()
    panel.job.progress.cancel()
    user.wait()
    assert not (tmp_path / "reader").exists()
    user.start(panel)
    view = panel.view
    assert view.curves.cards[0].caption.text().startswith("step 60:")
    assert not handoff_action(panel).isVisible()
    user.click(view.audit_button)
    user.wait()
    assert user.window.current_panel.result.verdict == "verified"
    user.window.show_result(panel.result)
    user.click(view.evaluate_button)
    user.start(panel)
    assert "3 held-out questions" in panel.view.verdict.headline.text()


def test_an_evaluation_opens_on_the_questions_where_the_arms_differ(user):
    panel = user.open(DATA / "saved/run-v1/evaluation.ascope")
    view, trials = panel.view, panel.result.trials
    assert cells(view.questions, 0) == [trial.query.question for trial in trials if trial.arms_differ]
    view.pairs.select(2)  # in this file the features change no verdict
    assert cells(view.questions, 0) == []
    view.pairs.select(0)
    differing = [trial for trial in trials if trial.attempts["r2ag"].correct != trial.attempts["plain"].correct]
    assert cells(view.questions, 0) == [trial.query.question for trial in differing]
    assert differing[0].query.documents[0].text in view.detail.toPlainText()


def test_the_example_shows_what_its_answer_rests_on_and_cannot_be_edited(user):
    view = user.open(resources.EXAMPLES / "reader-answer.ascope").view
    assert "1928" in view.documents.passage.toPlainText()
    assert not (view.ask_button.isVisible() or view.documents.remove_button.isVisible())


def test_a_distracted_answer_is_doubted_in_the_verdict(user, tmp_path):
    panel = user.open(DATA / "saved/run-v1/explained/answers.ascope")
    assert not panel.view.remark.isVisible()
    [reading] = panel.result.readings
    logits = tuple(4.0 if place == 3 else -4.0 for place in range(4))
    distracted = replace(panel.result, readings=(replace(reading, relevance_logits=logits),))
    save_run(distracted, tmp_path / "distracted.ascope")
    user.open(tmp_path / "distracted.ascope")
    assert panel.view.remark.isVisible()
    assert f"{reading.cite(3)} is rated 98.2 %" in panel.view.remark.text()


def tab_to(user, widget):
    """The names of the stops on the way."""
    stops = []
    while not widget.hasFocus():
        user.press("Tab")
        focused = QApplication.focusWidget()
        stops.append(focused.accessibleName() or (focused.text() if isinstance(focused, QAbstractButton) else ""))
        assert len(stops) < 40, stops
    return stops


def test_a_wrong_answer_is_traced_and_tested_from_the_keyboard(user, panel, artifact, tiny_model, tiny_encoder):
    write_manifest(artifact, base_model=str(tiny_model), encoder=str(tiny_encoder))
    fill(panel.asking, artifact=artifact, max_new_tokens=2)
    user.press("Tab")
    user.open(resources.EXAMPLE_NOTES)
    user.press("W", "Tab", *"1928", "Return")
    user.wait()
    first = panel.view.answer
    assert (first.query.question, first.diagnosis.expected) == ("w", "1928")
    assert first.diagnosis.message in panel.view.remark.text()
    assert panel.view.question.hasFocus()
    assert tab_to(user, panel.view.test_button) == [
        "Expected answer",
        "Search and ask",
        "Explain",
        "Ask plain RAG",
        "Test that",
    ]
    user.press("Return")
    user.wait()
    assert tuple(document.id for document in panel.view.answer.query.documents) == first.diagnosis.try_documents

    panel.view.tabs.setCurrentWidget(panel.view.documents)
    assert tab_to(user, panel.view.documents.reset_button)[-2:] == ["Add…", "Reset"]
    user.press("Return")
    tab_to(user, panel.view.ask_button)
    user.press("Return")
    user.wait()
    assert panel.view.answer.query == first.query
    panel.view.tabs.setCurrentWidget(panel.view.documents)
    tab_to(user, panel.view.documents.table)
    user.press("Up", "Up", "Alt+Down", "Down", "Delete")
    assert panel.view.documents.chosen_ids == tuple(first.query.documents[place].id for place in (1, 0))


@pytest.mark.parametrize("name", ["asking", "training", "evaluating"])
def test_tab_goes_through_a_form_as_it_is_read(user, panel, name):
    panel.choose(form := getattr(panel, name))
    form.more.click()
    user.press("Tab")
    form.setFocus()
    user.qtbot.wait(10)
    places = []
    while not form.start_button.hasFocus():
        middle = QApplication.focusWidget().mapTo(form, QApplication.focusWidget().rect().center())
        places.append((middle.y() // 8, middle.x()))
        user.press("Tab")
        assert len(places) < 40
    assert len(places) > 10
    assert all(
        after[0] > before[0] + 1 or (abs(after[0] - before[0]) <= 1 and after[1] > before[1])
        for before, after in pairwise(places)
    )


def test_the_arrow_keys_step_through_the_losses(user):
    panel = user.open(DATA / "saved/run-v1/training.ascope")
    card, losses = panel.view.curves.cards[0], panel.result.losses.answer
    tab_to(user, card.plot)
    user.press("Home", "Right")
    assert card.caption.text().startswith(f"step 2: {number(losses[1])},")


def test_the_fields_of_a_pages_forms_start_at_one_edge_however_they_are_folded(user, panel):
    edges = set()
    for form in (panel.asking, panel.training, panel.evaluating):
        panel.choose(form)
        for is_unfolded in (False, True):
            form.more.setChecked(is_unfolded)
            user.qtbot.wait(20)
            edges.add(form.focusProxy().x())
    assert len(edges) == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [("answers", presenter.AnswersPresenter), ("training", TrainingPresenter), ("evaluation", EvaluationPresenter)],
)
def test_a_chart_added_to_a_presenter_is_in_the_window(user, monkeypatch, name, kind):
    chart, sections = Chart("New", Axis(), Axis(), [Line([0, 1], [2, 3])]), kind.sections
    monkeypatch.setattr(kind, "sections", lambda self: [*sections(self), Section("New", [chart])])
    view = user.open(DATA / f"saved/run-v1/{name}.ascope").view
    assert chart in [plot.chart for plot in view.findChildren(ChartView)]


def test_a_column_added_to_the_presenter_is_in_the_window_and_the_terminal(user, cli, monkeypatch):
    def with_column(self, rows, table=EvaluationPresenter.question_table):
        return replace(table(self, rows), columns=[Column("New", "new{}".format), *table(self, rows).columns])

    monkeypatch.setattr(EvaluationPresenter, "question_table", with_column)
    saved = DATA / "saved/run-v1/evaluation.ascope"
    first = cells(user.open(saved).view.questions, 0)[0]
    assert first.startswith("new")
    assert first in cli("show", saved, "--rows").out


def test_a_running_job_is_shown_as_its_result_will_be(user):
    panel = user.open(DATA / "saved/run-v1/training.ascope")
    losses = panel.result.losses
    panel.show_partial(Losses(warming=losses.warming))
    assert panel.curves.cards[0].caption.text() == "no step yet"
    panel.show_partial(replace(losses, warming=[]))
    finished = [card.caption.text() for card in panel.view.curves.cards]
    user.wait(lambda: [card.caption.text() for card in panel.curves.cards] == finished)

    evaluation = user.open(DATA / "saved/run-v1/evaluation.ascope").result
    for scored in evaluation.trials:
        panel.show_partial(scored)
    sentence = panel.live.headline.text().partition(" so far")[2].partition(" points")[0]
    assert "accuracy differs" in sentence
    assert sentence in panel.view.verdict.headline.text()
