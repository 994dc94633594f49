"""The Reader panel's form, and asking again while the model stays loaded."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from PySide6.QtWidgets import QWidget

from engine.core.errors import AnchorscopeError
from engine.core.output import write_file
from engine.core.results import Result, Summary
from engine.models.devices import Compute
from engine.opening import Ingredient
from engine.reader.handoff import obstacle, patch_file
from engine.reader.job import ask
from engine.reader.request import DEFAULT_MAX_NEW_TOKENS, AskRequest
from engine.reader.result import HYPOTHESIS, Answers
from gui.panels.reader.view import AnswersView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import REPORTS, Export, Panel
from gui.widgets.form import Field, Form
from gui.widgets.verdict import VerdictCard

_ENCODER = "intfloat/e5-small-v2"


def _write_handoff(answers: Answers, path: Path) -> None:
    if not answers.handoffs:
        reason = next(filter(None, (obstacle(reading.query) for reading in answers.readings)), "")
        raise AnchorscopeError(f"No hand-off can be made. {reason}", "Correct the queries file and ask again.")
    write_file(path, patch_file(answers.handoffs), force=True)


class ReaderPanel(Panel[Answers]):
    exports = (*REPORTS, Export("Agent hand-off", ".jsonl", _write_handoff))
    keeps_results = True

    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self._requests: WeakKeyDictionary[Result, AskRequest] = WeakKeyDictionary()
        self.artifact = Field("Reader artifact", "The folder that holds artifact-manifest.json", folders=True)
        self.model = Field(
            "Base model", "The model the artifact was made for: a folder or Hugging Face name", folders=True
        )
        self.encoder = Field("Encoder", f"A folder or Hugging Face name, such as {_ENCODER}", folders=True)
        self.queries = Field("Queries", "JSON Lines: a question and its retrieved documents on each line", files=True)
        self.query_id = Field("Query id", "Optional: ask only this one")
        self.max_new_tokens = Field("Answer limit", f"{DEFAULT_MAX_NEW_TOKENS} tokens")
        self.manifest_pin = Field("Manifest SHA-256", "Optional")
        self.encoder_pin = Field("Encoder SHA-256", "Optional")
        self.state = Field("Agent state", "Optional: its budgets apply, and the hand-off is made for it", files=True)
        self.form = Form(
            "The artifact is audited first. The models stay loaded, so later questions start at once.",
            "Ask",
            self.on_start,
        )
        for field in (self.artifact, self.model, self.encoder, self.queries):
            self.form.add(field)
        self.form.add(self.query_id, self.max_new_tokens)
        self.form.add(self.manifest_pin, self.encoder_pin)
        self.form.add(self.state)
        self.live = VerdictCard()
        self.live.hide()
        self.assemble(self.live)

    def submit(self) -> None:
        self._ask(
            AskRequest(
                artifact=self.artifact.required_path(),
                queries=self.queries.required_path(),
                model=self.model.text(),
                encoder=self.encoder.text(),
                query_id=self.query_id.text(),
                max_new_tokens=self.max_new_tokens.number(int, DEFAULT_MAX_NEW_TOKENS, lowest=1),
                state=self.state.path(),
                expect_sha256=self.manifest_pin.text(),
                encoder_sha256=self.encoder_pin.text(),
            )
        )

    def build_view(self, result: Answers) -> QWidget:
        view = AnswersView(result, can_ask=result in self._requests)
        view.asked.connect(self._ask_again)
        return view

    def finish(self, request: Any, result: Result) -> None:
        self._requests[result] = request
        super().finish(request, result)

    def take(self, ingredient: Ingredient) -> None:
        (self.queries if ingredient.role == "queries" else self.artifact).set(ingredient.path)

    def show_partial(self, value: object) -> None:
        so_far = Summary("caution", HYPOTHESIS, f"{value} ▮")
        self.live.show_summary(so_far)
        self.reveal(self.live)
        if isinstance(self.view, AnswersView) and self.view.is_asking:
            self.view.verdict.show_summary(so_far)

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        self.live.hide()
        if isinstance(self.view, AnswersView) and not running:
            self.view.stop_asking()

    def _ask_again(self, query_id: str, question: str) -> None:
        if self.result is not None:
            self._ask(replace(self._requests[self.result], query_id=query_id, question=question, state=None))

    def _ask(self, request: AskRequest) -> None:
        self.start("Asking", ask, replace(request, compute=self.compute()), needs_model=True)
