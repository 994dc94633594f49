"""The Compare panel's form, and the rows plotted as they come in."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QWidget

from engine.compare.inputs import DEFAULT_CONTEXT
from engine.compare.job import run_comparison
from engine.compare.loop import FreshRows
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.variants import VARIANTS
from engine.models.devices import Compute
from engine.opening import Ingredient
from engine.runs.report import export
from gui.panels.compare.plots import LivePlot
from gui.panels.compare.view import ComparisonView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import JSON, Export, Panel
from gui.widgets.basics import STRETCH, TIGHT, button, card, label, row
from gui.widgets.form import Field, Form

_MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")


class ComparePanel(Panel[Comparison]):
    exports = (Export("HTML report", ".html", partial(export, force=True)), JSON)
    keeps_results = True

    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.reference = Field(
            "Reference",
            "A model folder or Hugging Face name, or a folder of hf2q evidence",
            folders=True,
            suggestions=_MODELS,
        )
        self.candidate = Field(
            "Candidate", "Another model with the same tokenizer, or choose variants below", folders=True
        )
        self.variants = {name: button(name) for name in VARIANTS}
        self.text = Field("Text", "A text file to score", files=True)
        self.tokens = Field("or token ids", "JSON Lines, one array a line", files=True)
        self.prompts = Field("Prompts", "Optional: one a line, to continue", files=True)
        self.gate = Field("Gate", "Optional: TOML or hf2q thresholds", files=True)
        self.context = Field("Context", f"{DEFAULT_CONTEXT} tokens")
        self.max_rows = Field("Most rows", "All")
        for toggle in self.variants.values():
            toggle.setCheckable(True)
        self.form = Form(
            "Both sides are fed the same tokens, and each position’s whole distribution is compared.",
            "Compare",
            self.on_start,
        )
        self.form.add(self.reference)
        self.form.add(self.candidate)
        self.form.add_row(
            "Variants",
            row(*self.variants.values(), label("  made from the reference", "muted"), STRETCH, spacing=TIGHT),
        )
        self.form.add(self.text, self.tokens)
        self.form.add(self.prompts, self.gate)
        self.form.add(self.context, self.max_rows)
        self.live = LivePlot()
        self._live_caption = label(role="strong")
        self._live_card = card(self._live_caption, self.live)
        self._live_card.hide()
        self.assemble(self._live_card)

    def submit(self) -> None:
        request = CompareRequest(
            reference=self.reference.required(),
            candidates=tuple(filter(None, [self.candidate.text()])),
            variants=tuple(name for name, toggle in self.variants.items() if toggle.isChecked()),
            text=self.text.path(),
            tokens=self.tokens.path(),
            prompts=self.prompts.path(),
            context=self.context.number(int, 0, lowest=2) or None,
            max_rows=self.max_rows.number(int, 0, lowest=1) or None,
            gate=self.gate.path(),
            compute=self.compute(),
        )
        self.start("Comparing", run_comparison, request, needs_model=True)

    def build_view(self, result: Comparison) -> QWidget:
        return ComparisonView(result)

    def take(self, ingredient: Ingredient) -> None:
        is_second = self.reference.text() not in (None, str(ingredient.path)) and not self.candidate.text()
        (self.candidate if is_second else self.reference).set(ingredient.path)

    def show_partial(self, value: object) -> None:
        if isinstance(value, FreshRows):
            self._live_caption.setText(self.live.add(value))
            self._live_card.show()

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        self._live_card.hide()
