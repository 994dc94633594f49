"""The Reader panel asks, trains and evaluates, each from a form of its own, while the model stays loaded."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QBoxLayout, QTabBar, QWidget

from engine.core.errors import AnchorscopeError
from engine.core.output import write_file
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.unfinished import Unfinished
from engine.evaluating import evaluate, score
from engine.models.devices import Compute
from engine.opening import FormInput
from engine.reader.datasets import is_training_data
from engine.reader.evaluation.presenter import scores_so_far
from engine.reader.evaluation.result import Evaluation, ScoredQuestion
from engine.reader.handoff import handoff_problem
from engine.reader.job import ask
from engine.reader.presenter import answer_so_far
from engine.reader.request import AskRequest
from engine.reader.result import Answer, Answers, Draft
from engine.reader.scorecard.presenter import cases_so_far
from engine.reader.scorecard.request import ScorecardRequest
from engine.reader.scorecard.result import Case, Scorecard, as_scorecard
from engine.reader.training.job import train
from engine.reader.training.result import Losses, Training
from engine.runs.run_file import load_run
from gui.panels.reader.answers_view import AnswersView
from gui.panels.reader.evaluation_view import EvaluationView
from gui.panels.reader.evidence_view import EvidenceView
from gui.panels.reader.forms import AskForm, EvaluateForm, TrainForm
from gui.panels.reader.scorecard_view import ScorecardView
from gui.panels.reader.training_view import LossCurves, TrainingView
from gui.shell.catalogue import PanelEntry
from gui.shell.exports import REPORTS, Export
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.shell.user_data import UserData
from gui.shell.window import MainWindow
from gui.widgets.basics import named
from gui.widgets.form import Form
from gui.widgets.verdict import VerdictCard

_LIVE_HEIGHT = 270  # pixels, of curves and evidence; the form stays in view above them

ReaderResult = Answers | Training | Evaluation | Scorecard


def _write_handoff(answers: Answers, path: Path) -> None:
    if not answers.handoffs:
        if any(answer.arm != "r2ag" for answer in answers.readings):
            raise AnchorscopeError("A hand-off holds R²AG’s own answer.", "Ask R²AG, then export that.")
        reason = next(filter(None, (handoff_problem(answer.query) for answer in answers.readings)), "")
        raise AnchorscopeError(f"No hand-off can be made. {reason}", "Correct the documents and ask again.")
    write_file(path, answers.handoff_file(), force=True)


def _beside_file(order: tuple[Scorecard, Path], progress: Progress) -> Scorecard:
    card, path = order
    return card.beside(as_scorecard(load_run(path), path.name), path.name)


class ReaderPanel(Panel[ReaderResult]):
    commands = "reader ask", "reader train", "reader evaluate"
    exports = (*REPORTS, Export("Agent hand-off", ".jsonl", _write_handoff))
    keeps_results = True

    def __init__(
        self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute], user_data: UserData
    ) -> None:
        super().__init__(entry, runner, compute, user_data)
        self._requests: WeakKeyDictionary[Result, AskRequest] = WeakKeyDictionary()
        self._history: dict[int, Answer] = {}  # by identity, in the order first shown
        self._scored: list[ScoredQuestion] = []
        self._cases: list[Case] = []
        self._scorecards: dict[int, Scorecard] = {}  # by the identity of their cases, in the order first shown
        self.asking, self.training = AskForm(self.on_start), TrainForm(self.on_start)
        self.evaluating = EvaluateForm(self.on_start)
        self._forms: tuple[Form, ...] = (self.asking, self.training, self.evaluating)
        self.form = self.asking
        self.modes = named(QTabBar(), "Task")
        self.modes.setExpanding(False)
        self.modes.setDrawBase(False)
        for form in self._forms:
            self.modes.addTab(form.start_button.text())
        self.live, self.curves, self.evidence = VerdictCard(), LossCurves(), EvidenceView()
        for tall in (self.curves, self.evidence):
            tall.setFixedHeight(_LIVE_HEIGHT)
        for hidden in (under_form := (self.training, self.evaluating, self.live, self.curves, self.evidence)):
            hidden.hide()
        self.assemble(*under_form)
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
            request = self.evaluating.read()
            self._run("Evaluating", score if isinstance(request, ScorecardRequest) else evaluate, request)

    def build_view(self, result: ReaderResult) -> QWidget:
        if isinstance(result, Evaluation):
            return EvaluationView(result)
        if isinstance(result, Scorecard):
            self._scorecards.setdefault(id(result.cases), result)
            card = ScorecardView(result, list(self._scorecards.values()))
            card.earlier_chosen.connect(partial(self._set_beside, result))
            return card
        if isinstance(result, Training):
            return TrainingView(result, self._ask_with, self._audit, self._evaluate)
        self._history |= {id(answer): answer for answer in result.readings}
        view = AnswersView(result, list(self._history.values()), can_ask=result in self._requests)
        view.asked.connect(self._ask_again)
        view.training_requested.connect(self._train_for)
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
            for form in (self.asking, self.evaluating) if self.form is self.evaluating else (self.asking,):
                form["corpus"].set(form_input.path)
            self.choose(self.asking)
            self.asking["question"].setFocus()

    def resume(self, run: Unfinished) -> None:
        self.choose(self.training if run.kind == Training.kind else self.evaluating)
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
        if isinstance(value, ScoredQuestion):
            self._scored.append(value)
            so_far = scores_so_far(self._scored)
        elif isinstance(value, Case):
            self._cases.append(value)
            so_far = cases_so_far(self._cases)
        else:
            assert isinstance(value, Draft)
            so_far = answer_so_far(value.text)
            if isinstance(self.view, AnswersView) and self.view.is_asking:
                self.view.show_draft(value)
        self.live.show_summary(so_far)
        self.reveal(self.live)
        if isinstance(value, Draft):
            self.evidence.show_draft(value)
            self.reveal(self.evidence)

    def set_running(self, running: bool) -> None:
        for form in self._forms:
            form.start_button.setEnabled(not running)
        self._scored.clear()
        self._cases.clear()
        self.curves.losses = Losses()
        for live in (self.live, self.curves, self.evidence):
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
            request = self._requests[self.result]
            answering = replace(request.answering, arm=changes.pop("arm", request.answering.arm))
            changes.setdefault("explain", bool(self.asking.controls["explain"].value()))
            self._run("Asking", ask, replace(request, state=None, answering=answering, **changes))
            self.view.start_asking()

    def _train_for(self, model: str) -> None:
        self.training["model"].set(model)
        self.choose(self.training)

    def _set_beside(self, card: Scorecard, earlier: Scorecard | str) -> None:
        if isinstance(earlier, str):
            self.start("Opening the earlier run", _beside_file, (card, Path(earlier)), needs_model=False)
            return
        number = list(self._scorecards).index(id(earlier.cases)) + 1
        with self.showing_errors():
            self.produced.emit(card.beside(earlier, f"evaluation {number}"))

    def _ask_with(self, training: Training) -> None:
        self.asking["artifact"].set(training.folder)
        self.asking["model"].set("")
        self.choose(self.asking)

    def _audit(self, training: Training) -> None:
        if isinstance(window := self.window(), MainWindow):
            window.open(Path(training.folder).expanduser())

    def _evaluate(self, training: Training) -> None:
        self.evaluating["artifact"].set(training.folder)
        self.evaluating["data"].set(training.data)
        self.choose(self.evaluating)
