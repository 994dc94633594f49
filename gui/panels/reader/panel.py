"""The Reader panel: asking, training and evaluating, while the model stays loaded."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QBoxLayout, QTabBar, QWidget

from engine.core.errors import AnchorscopeError
from engine.core.output import write_file
from engine.core.results import Result
from engine.core.unfinished import Unfinished
from engine.models.devices import Compute
from engine.opening import FormInput
from engine.reader.datasets import is_training_data
from engine.reader.evaluation.job import evaluate
from engine.reader.evaluation.result import Evaluation, Trial, summarise_so_far
from engine.reader.handoff import obstacle, patch_file
from engine.reader.job import ask
from engine.reader.request import AskRequest
from engine.reader.result import Answers, Reading
from engine.reader.training.job import train
from engine.reader.training.result import Losses, Training
from gui.panels.reader.evaluation_view import EvaluationView
from gui.panels.reader.forms import AskForm, EvaluateForm, TrainForm
from gui.panels.reader.training_view import LossCurves, TrainingView
from gui.panels.reader.view import AnswersView, answer_so_far
from gui.shell.catalogue import PanelEntry
from gui.shell.exports import REPORTS, Export
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.shell.window import MainWindow
from gui.widgets.basics import named
from gui.widgets.form import Form
from gui.widgets.verdict import VerdictCard

_LIVE_CURVES_HEIGHT = 270  # pixels; the form stays in view above them


def _write_handoff(answers: Answers, path: Path) -> None:
    if not answers.handoffs:
        reason = next(filter(None, (obstacle(reading.query) for reading in answers.readings)), "")
        raise AnchorscopeError(f"No hand-off can be made. {reason}", "Correct the documents and ask again.")
    write_file(path, patch_file(answers.handoffs), force=True)


class ReaderPanel(Panel[Answers | Training | Evaluation]):
    commands = "reader ask", "reader train", "reader evaluate"
    exports = (*REPORTS, Export("Agent hand-off", ".jsonl", _write_handoff))
    keeps_results = True

    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self._requests: WeakKeyDictionary[Result, AskRequest] = WeakKeyDictionary()
        self._history: dict[int, Reading] = {}  # by identity, in the order first shown
        self._trials: list[Trial] = []
        self.asking, self.training = AskForm(self.on_start), TrainForm(self.on_start)
        self.evaluating = EvaluateForm(self.on_start)
        self._forms: tuple[Form, ...] = (self.asking, self.training, self.evaluating)
        self.form = self.asking
        self.modes = named(QTabBar(), "Task")
        self.modes.setExpanding(False)
        self.modes.setDrawBase(False)
        for form in self._forms:
            self.modes.addTab(form.start_button.text())
        self.live, self.curves = VerdictCard(), LossCurves()
        self.curves.setFixedHeight(_LIVE_CURVES_HEIGHT)
        for hidden in (self.training, self.evaluating, self.live, self.curves):
            hidden.hide()
        self.assemble(self.training, self.evaluating, self.live, self.curves)
        layout = self.layout()
        assert isinstance(layout, QBoxLayout)
        layout.insertWidget(layout.indexOf(self.banner) + 1, self.modes)
        QWidget.setTabOrder(self.export_button, self.modes)
        self.modes.currentChanged.connect(self._show_mode)
        self.page_changed.connect(self._on_page_changed)

    def submit(self) -> None:
        if self.form is self.asking:
            self._run("Asking", ask, self.asking.read())
        elif self.form is self.training:
            self._run("Training", train, self.training.read())
        else:
            self._run("Evaluating", evaluate, self.evaluating.read())

    def build_view(self, result: Answers | Training | Evaluation) -> QWidget:
        if isinstance(result, Evaluation):
            return EvaluationView(result)
        if isinstance(result, Training):
            return TrainingView(result, self._ask_with, self._audit, self._evaluate)
        self._history |= {id(reading): reading for reading in result.readings}
        view = AnswersView(result, list(self._history.values()), can_ask=result in self._requests)
        view.asked.connect(self._ask_again)
        return view

    def finish(self, request: Any, result: Result) -> None:
        if isinstance(request, AskRequest):
            self._requests[result] = request
        had_focus = self.hasFocus()
        super().finish(request, result)
        if had_focus and isinstance(self.view, AnswersView):
            self.view.question.setFocus()

    def take(self, form_input: FormInput) -> None:
        if form_input.role == "reader artifact":
            for form in (self.asking, self.evaluating):
                form["artifact"].set(form_input.path)
            self.choose(self.evaluating if self.form is self.evaluating else self.asking)
        elif form_input.role == "corpus" and is_training_data(form_input.path):
            for data in (self.training["data"], self.evaluating["data"]):
                data.set(form_input.path)
            self.choose(self.evaluating if self.form is self.evaluating else self.training)
        else:
            self.asking["corpus"].set(form_input.path)
            self.choose(self.asking)
            self.asking["question"].setFocus()

    def resume(self, run: Unfinished) -> None:
        self.choose(self.training)
        super().resume(run)

    def choose(self, form: Form) -> None:
        self.modes.setCurrentIndex(self._forms.index(form))
        self.show_form()
        form.setFocus()

    def show_partial(self, value: object) -> None:
        if isinstance(value, Losses):
            self.curves.extend(value)
            self.reveal(self.curves)
            return
        if isinstance(value, Trial):
            self._trials.append(value)
            so_far = summarise_so_far(self._trials)
        else:
            so_far = answer_so_far(str(value))
            if isinstance(self.view, AnswersView) and self.view.is_asking:
                self.view.verdict.show_summary(so_far)
        self.live.show_summary(so_far)
        self.reveal(self.live)

    def set_running(self, running: bool) -> None:
        for form in self._forms:
            form.start_button.setEnabled(not running)
        self._trials.clear()
        self.curves.clear()
        for live in (self.live, self.curves):
            live.hide()
        if isinstance(self.view, AnswersView) and not running:
            self.view.stop_asking()

    def _run(self, title: str, work: Callable[[Any, Any], Result], request: Any) -> None:
        self.start(title, work, replace(request, compute=self.compute()), needs_model=True)

    def _show_mode(self, index: int) -> None:
        self.form = self._forms[index]
        for form in self._forms:
            form.setVisible(form is self.form)

    def _on_page_changed(self) -> None:
        self.modes.setVisible(self.shown_result is None)
        self.export_button.menu().actions()[-1].setVisible(isinstance(self.shown_result, Answers))

    def _ask_again(self, changes: dict[str, Any]) -> None:
        if self.result is not None and isinstance(self.view, AnswersView) and not self.refuses_for_now():
            self._run("Asking", ask, replace(self._requests[self.result], state=None, **changes))
            self.view.start_asking()

    def _ask_with(self, training: Training) -> None:
        self.asking["artifact"].set(training.folder)
        self.choose(self.asking)

    def _audit(self, training: Training) -> None:
        if isinstance(window := self.window(), MainWindow):
            window.open(Path(training.folder).expanduser())

    def _evaluate(self, training: Training) -> None:
        self.evaluating["artifact"].set(training.folder)
        self.evaluating["data"].set(training.data)
        self.choose(self.evaluating)
