"""The Compare panel's form, and the rows plotted as they come in."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

from PySide6.QtWidgets import QComboBox, QMenu, QWidget

from engine.compare.capturing import CaptureRequest, StoreAs, Stored, run_capture
from engine.compare.drift.job import DriftRequest, LayersRequest, measure_layers, run_drift
from engine.compare.drift.profile import Profile
from engine.compare.drift.result import Drift
from engine.compare.gates import Gate
from engine.compare.inputs import DEFAULT_CONTEXT, RowOptions
from engine.compare.job import run_comparison
from engine.compare.measuring import FreshRows
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.compare.sources.base import SourceOptions
from engine.compare.variants import VARIANTS
from engine.core.checkpoint import folder_for, is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.output import write_file
from engine.core.results import Result
from engine.models.devices import Compute
from engine.opening import Ingredient
from gui.panels.compare.layers_view import DriftView
from gui.panels.compare.plots import LivePlot
from gui.panels.compare.source_field import SourceField
from gui.panels.compare.view import ComparisonView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import PLOTS, REPORTS, Export, Panel
from gui.widgets.basics import STRETCH, TIGHT, button, card, label, named, row, toggle
from gui.widgets.form import Field, Form

_INTRODUCTION = (
    "A source is a model folder or Hugging Face name, a GGUF file, "
    "a capture, a llama.cpp base file, a dump of logits or a "
    "server’s address. A folder of hf2q evidence brings both sides."
)
_MOST_CANDIDATES = 8
_NOISES = {
    None: "No noise floor",
    "batch": "Noise floor: another batch shape",
    "bf16": "Noise floor: the reference in bf16",
    "fp16": "Noise floor: the reference in fp16",
}
_STORES: dict[StoreAs, tuple[str, str]] = {
    "capture": ("Exact capture", ".capture"),
    "llama.cpp": ("llama.cpp base file", ".kld"),
}


class ComparePanel(Panel[Comparison | Drift]):
    exports = (*REPORTS, *PLOTS)
    keeps_results = True

    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.reference = SourceField("Reference", "Such as HuggingFaceTB/SmolLM2-135M-Instruct")
        self.candidate = SourceField("Candidate", "A source with the same tokenizer, or choose variants below")
        self.more_candidates = [
            SourceField(f"Candidate {place}", "Optional") for place in range(2, _MOST_CANDIDATES + 1)
        ]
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
        self.noise_floor = named(QComboBox(), "Noise floor")
        for noise, title in _NOISES.items():
            self.noise_floor.addItem(title, noise)
        self.drift_button = button("Find the layer", self._find_layer)
        self.store_button = button("Store the reference", role="menu")
        self.store_button.setMenu(menu := QMenu(self))
        for store_as, (title, suffix) in _STORES.items():
            menu.addAction(
                f"{title}…", partial(self.ask_where, title, "reference", suffix, partial(self._store, store_as))
            )
        self.form = Form(_INTRODUCTION, "Compare", self.on_start, self.store_button, self.drift_button)
        for field in (self.reference, self.candidate, *self.more_candidates):
            self.form.add(field)
            field.edit.textChanged.connect(self._offer_another_candidate)
        self._offer_another_candidate()
        self.form.add_row("Variants", row(*self.variants.values(), STRETCH, spacing=TIGHT))
        self.form.add(self.text, self.context)
        self.form.add(self.chat, self.max_rows)
        self.form.add(self.tokens, self.vocab)
        self.form.add(self.prompts, self.gate)
        self.form.add_row("Feeding", row(self.feeding, self.noise_floor, STRETCH))
        self.live = LivePlot()
        self._live_caption = label(role="strong")
        self._live_card = card(self._live_caption, self.live)
        self._live_card.hide()
        self.assemble(self._live_card)

    def submit(self) -> None:
        request = CompareRequest(
            reference=self._reference(),
            candidates=self._candidates(),
            variants=self._variants(),
            rows=self._rows(),
            prompts=self.prompts.path(),
            sources=SourceOptions(vocab=self.vocab.number(int, 0, lowest=1) or None),
            gate=self.gate.path(),
            compute=self.compute(),
            noise_floor=self.noise_floor.currentData(),
        )
        self.start("Comparing", run_comparison, request, needs_model=True)

    def build_view(self, result: Comparison | Drift) -> QWidget:
        if isinstance(result, Drift):
            return DriftView(result)
        view = ComparisonView(result)
        view.revised.connect(self._on_gate_edited)
        view.layers_requested.connect(self._measure_layers)
        view.gate_save_requested.connect(self._save_gate)
        return view

    def take(self, ingredient: Ingredient) -> None:
        """Each opened source goes into the first field that is free."""
        fields = (self.reference, self.candidate, *self.more_candidates)
        for field in fields if ingredient.starts_afresh else ():
            field.set("")
        next((field for field in fields if field.text() in (None, str(ingredient.path))), fields[-1]).set(
            ingredient.path
        )

    def finish(self, request: object, result: Result | Profile) -> None:
        if isinstance(result, Profile):
            self._add_layers(result)
        elif isinstance(result, Stored):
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
        for action in (self.store_button, self.drift_button):
            action.setEnabled(not running)
        self._live_card.hide()
        self.live.restart()

    def _reference(self) -> str:
        return self.reference.source() or self.reference.required()

    def _candidates(self) -> tuple[str, ...]:
        return tuple(filter(None, (field.source() for field in (self.candidate, *self.more_candidates))))

    def _variants(self) -> tuple[str, ...]:
        return tuple(name for name, chip in self.variants.items() if chip.isChecked())

    def _offer_another_candidate(self) -> None:
        for earlier, field in pairwise((self.candidate, *self.more_candidates)):
            self.form.show_field(field, bool(earlier.text() or field.text()))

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
        with self.showing_errors():
            # The dialog has asked about replacing a file, but not about the progress of an earlier try.
            resume = is_checkpoint(folder_for(out := Path(path)))
            request = CaptureRequest(self._reference(), out, self._rows(), store_as, True, self.compute(), resume)
            self.start("Storing the reference", run_capture, request, needs_model=True)

    def _find_layer(self) -> None:
        with self.showing_errors():
            reference, candidates, variants = self._reference(), self._candidates(), self._variants()
            if len(candidates + variants) != 1:
                raise AnchorscopeError(
                    "Finding the layer takes one candidate.", "Give one source or choose one variant."
                )
            candidate, variant = (next(iter(given), None) for given in (candidates, variants))
            request = DriftRequest(reference, candidate, variant, self._rows(), compute=self.compute())
            self.start("Finding the layer", run_drift, request, needs_model=True)

    def _measure_layers(self, index: int) -> None:
        assert isinstance(self.result, Comparison)
        if self.job:
            self.banner.say("Another job is running in this panel. Wait for it, or cancel it.")
        elif request := LayersRequest.of(self.result, index, self.compute()):
            self._layers_for = self.result, index
            self.start("Finding the layer", measure_layers, request, needs_model=True)

    def _add_layers(self, profile: Profile) -> None:
        comparison, index = self._layers_for
        revision = comparison.with_layers(index, profile)
        if comparison is self.result and isinstance(self.view, ComparisonView):
            self.view.show_revision(revision, "Layers")
            self.revise(revision)
            self.keep_requested.emit(revision)
        else:  # the user has gone on to another result
            self.produced.emit(revision)

    def _on_gate_edited(self, revision: Comparison) -> None:
        if self.job and isinstance(self.job.request, LayersRequest) and self._layers_for[0] is self.result:
            self._layers_for = revision, self._layers_for[1]
        self.revise(revision)

    def _save_gate(self, gate: Gate) -> None:
        self.choose_file(Export("Gate", ".toml", lambda _, path: write_file(path, gate.to_toml().encode(), force=True)))
