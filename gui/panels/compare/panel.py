"""The Compare panel's form, and the rows plotted as they come in."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QMenu, QWidget

from engine.compare.capturing import CaptureRequest, StoreAs, Stored, run_capture
from engine.compare.inputs import DEFAULT_CONTEXT, RowOptions
from engine.compare.job import run_comparison
from engine.compare.loop import FreshRows
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.sources.base import SourceOptions
from engine.compare.variants import VARIANTS
from engine.core.errors import AnchorscopeError
from engine.core.results import Result
from engine.models.devices import Compute
from engine.opening import Ingredient
from gui.panels.compare.plots import LivePlot
from gui.panels.compare.source_field import SourceField
from gui.panels.compare.view import ComparisonView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.widgets.basics import STRETCH, TIGHT, button, card, label, named, row, toggle
from gui.widgets.form import Field, Form

_INTRODUCTION = (
    "A source is a model folder or Hugging Face name, a GGUF file, "
    "a capture, a llama.cpp base file, a dump of logits or a "
    "server’s address. A folder of hf2q evidence brings both sides."
)
_STORES: dict[StoreAs, tuple[str, str]] = {
    "capture": ("Exact capture", ".capture"),
    "llama.cpp": ("llama.cpp base file", ".kld"),
}


class ComparePanel(Panel[Comparison]):
    keeps_results = True

    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.reference = SourceField("Reference", "Such as HuggingFaceTB/SmolLM2-135M-Instruct")
        self.candidate = SourceField("Candidate", "A source with the same tokenizer, or choose variants below")
        self.second_candidate = SourceField("Second candidate", "Optional")
        self.variants = {name: toggle(name) for name in VARIANTS}
        self.text = Field("Text", "A file to score", files=True)
        self.chat = Field("or chats", "JSON Lines of messages", files=True)
        self.tokens = Field("or token ids", "JSON Lines, one array a line", files=True)
        self.prompts = Field("Prompts", "Optional: one a line, to continue", files=True)
        self.gate = Field("Gate", "Optional: TOML or hf2q thresholds", files=True)
        self.context = Field("Context", f"{DEFAULT_CONTEXT} tokens")
        self.max_rows = Field("Row limit", "None")
        self.vocab = Field("Vocabulary size", "For a .bin dump, or padded widths")
        self.feeding = named(QComboBox(), "Feeding")
        self.feeding.addItems(["Whole sequences", "Token by token, through the cache"])
        self.store_button = button("Store the reference", role="menu")
        self.store_button.setMenu(menu := QMenu(self))
        for store_as, (title, suffix) in _STORES.items():
            menu.addAction(
                f"{title}…", partial(self.ask_where, title, "reference", suffix, partial(self._store, store_as))
            )
        self.form = Form(_INTRODUCTION, "Compare", self.on_start, self.store_button)
        for field in (self.reference, self.candidate, self.second_candidate):
            self.form.add(field)
        self.form.add_row("Variants", row(*self.variants.values(), STRETCH, spacing=TIGHT))
        self.form.add(self.text, self.context)
        self.form.add(self.chat, self.max_rows)
        self.form.add(self.tokens, self.vocab)
        self.form.add(self.prompts, self.gate)
        self.form.add_row("Feeding", row(self.feeding, STRETCH))
        self.live = LivePlot()
        self._live_caption = label(role="strong")
        self._live_card = card(self._live_caption, self.live)
        self._live_card.hide()
        self.assemble(self._live_card)

    def submit(self) -> None:
        request = CompareRequest(
            reference=self.reference.source() or self.reference.required(),
            candidates=tuple(filter(None, [self.candidate.source(), self.second_candidate.source()])),
            variants=tuple(name for name, chip in self.variants.items() if chip.isChecked()),
            rows=self._rows(),
            prompts=self.prompts.path(),
            sources=SourceOptions(vocab=self.vocab.number(int, 0, lowest=1) or None),
            gate=self.gate.path(),
            compute=self.compute(),
        )
        self.start("Comparing", run_comparison, request, needs_model=True)

    def build_view(self, result: Comparison) -> QWidget:
        return ComparisonView(result)

    def take(self, ingredient: Ingredient) -> None:
        """Each opened source goes into the first field that is free."""
        fields = (self.reference, self.candidate, self.second_candidate)
        next((field for field in fields if field.text() in (None, str(ingredient.path))), fields[-1]).set(
            ingredient.path
        )

    def finish(self, request: object, result: Result) -> None:
        if isinstance(result, Stored):
            summary = result.summary()
            self.banner.say(
                summary.headline,
                summary.tone,
                " ".join([*result.warnings, "It is now the reference, and brings its own tokens."]),
            )
            self.reference.set(result.path)
            for field in (self.text, self.chat, self.tokens, self.prompts):
                field.set("")
        else:
            super().finish(request, result)

    def show_partial(self, value: object) -> None:
        if isinstance(value, FreshRows):
            self._live_caption.setText(self.live.add(value))
            self.reveal(self._live_card)

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        self.store_button.setEnabled(not running)
        self._live_card.hide()

    def _rows(self) -> RowOptions:
        context, max_rows = self.context.number(int, 0, lowest=2), self.max_rows.number(int, 0, lowest=1)
        return RowOptions(
            self.text.path(),
            self.chat.path(),
            self.tokens.path(),
            context or None,
            max_rows or None,
            self.feeding.currentIndex() == 1,
        )

    def _store(self, store_as: StoreAs, path: str) -> None:
        try:
            model = self.reference.source() or self.reference.required()
            request = CaptureRequest(model, Path(path), self._rows(), store_as, force=True, compute=self.compute())
        except AnchorscopeError as error:
            self.banner.show_error(error)
        else:
            self.start("Storing the reference", run_capture, request, needs_model=True)
