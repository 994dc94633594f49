"""The Compare panel's form. It reads its fields as the request of any of the panel's jobs."""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from engine.compare.capture.job import CaptureRequest, StoreAs
from engine.compare.drift.activations import Activations
from engine.compare.drift.job import DriftRequest
from engine.compare.inputs.material import DEFAULT_CONTEXT, RowOptions
from engine.compare.request import CompareRequest
from engine.compare.sources.registry import describe_kinds
from engine.compare.sources.server import LLAMA_SERVER_TOP_K, VLLM_TOP_K, ServerSource
from engine.compare.sources.setting import DEFAULT_TIMEOUT_SECONDS, SourceOptions
from engine.compare.sources.variants import VARIANTS
from engine.core.checkpoint import folder_for, is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.models.devices import Compute
from gui.panels.compare.source_field import SourceField
from gui.widgets.basics import GAP, STRETCH, TIGHT, named, row
from gui.widgets.form import Field, Form

_MOST_CANDIDATES = 8
_NOISES = {
    None: "No noise floor",
    "batch": "Noise floor: another batch shape",
    "bf16": "Noise floor: the reference in bf16",
    "fp16": "Noise floor: the reference in fp16",
}


class CompareForm(Form):
    """A field that only some sources can use is shown while one of those is named."""

    def __init__(self, on_start: Callable[[], object], *other_actions: QWidget) -> None:
        super().__init__(
            f"{describe_kinds()} A folder of hf2q evidence brings both sides.", "Compare", on_start, *other_actions
        )
        self.reference = SourceField("Reference", "Such as HuggingFaceTB/SmolLM2-135M-Instruct")
        self.candidate = SourceField("Candidate", "A source with the same tokenizer, or tick variants below")
        more = (SourceField(f"Candidate {place}", "Optional") for place in range(2, _MOST_CANDIDATES + 1))
        self.sources = self.reference, self.candidate, *more
        self.variants = {name: QCheckBox(name) for name in VARIANTS}
        self.text = Field("Text", "A file to score", files=True)
        self.context = Field("Context", f"{DEFAULT_CONTEXT} tokens")
        self.chat = Field("or chats", "JSON Lines of messages", files=True)
        self.max_rows = Field("Row limit", "None")
        self.tokens = Field("or token ids", "JSON Lines, one array a line", files=True)
        self.vocab = Field("Vocabulary size", "For a .bin dump, or padded widths")
        self.prompts = Field("Prompts", "Optional: one a line, to continue", files=True)
        self.gate = Field("Gate", "Optional: TOML or hf2q thresholds", files=True)
        self.top_k = Field("Top-k", f"{LLAMA_SERVER_TOP_K} log-probs a row; {VLLM_TOP_K} of vLLM")
        self.timeout = Field("Time-out", f"{DEFAULT_TIMEOUT_SECONDS:g} seconds for each reply")
        self.tolerance = Field("Tolerance", "For finding the layer in dumped activations; by default set by their type")
        self.feeding = named(QComboBox(), "Feeding")
        self.feeding.addItems(["Whole sequences", "Token by token, through the cache"])
        self.noise_floor = named(QComboBox(), "Noise floor")
        for noise, title in _NOISES.items():
            self.noise_floor.addItem(title, noise)
        for field in self.sources:
            self.add(field)
            field.edit.textChanged.connect(self._show_what_applies)
        self.add_row("Variants", row(*self.variants.values(), STRETCH, spacing=GAP + TIGHT, margin=TIGHT))
        self.add(self.text, self.context)
        self.add(self.chat, self.max_rows)
        self.add(self.tokens, self.vocab)
        self.add(self.prompts, self.gate)
        self.add(self.top_k, self.timeout)
        self.add(self.tolerance)
        self.add_row("Feeding", row(self.feeding, self.noise_floor, STRETCH))
        self._show_what_applies()

    def comparison(self, compute: Compute) -> CompareRequest:
        return CompareRequest(
            reference=self._reference(),
            candidates=self._candidates(),
            variants=self._variants(),
            rows=self._rows(),
            prompts=self.prompts.path(),
            sources=SourceOptions(_count(self.vocab), _count(self.top_k), _amount(self.timeout)),
            gate=self.gate.path(),
            compute=compute,
            noise_floor=self.noise_floor.currentData(),
        )

    def drift(self, compute: Compute) -> DriftRequest:
        reference, candidates, variants = self._reference(), self._candidates(), self._variants()
        if len(candidates + variants) != 1:
            raise AnchorscopeError("Finding the layer takes one candidate.", "Give one source, or tick one variant.")
        candidate, variant = (next(iter(given), None) for given in (candidates, variants))
        return DriftRequest(reference, candidate, variant, self._rows(), _amount(self.tolerance), compute)

    def capture(self, store_as: StoreAs, out: Path, compute: Compute) -> CaptureRequest:
        """The dialog has asked about replacing a file, but not about the progress of an earlier try."""
        resume = is_checkpoint(folder_for(out))
        return CaptureRequest(self._reference(), out, self._rows(), store_as, True, compute, resume)

    def _reference(self) -> str:
        return self.reference.source() or self.reference.required()

    def _candidates(self) -> tuple[str, ...]:
        return tuple(filter(None, (field.source() for field in self.sources[1:])))

    def _variants(self) -> tuple[str, ...]:
        return tuple(name for name, box in self.variants.items() if box.isChecked())

    def _rows(self) -> RowOptions:
        files = self.text.path(), self.chat.path(), self.tokens.path()
        return RowOptions(*files, _count(self.context, 2), _count(self.max_rows), self.feeding.currentIndex() == 1)

    def _show_what_applies(self) -> None:
        for earlier, later in pairwise(self.sources[1:]):
            self.show_field(later, bool(earlier.text() or later.text()))
        given = [text for field in self.sources if (text := field.text())]
        for field in (self.top_k, self.timeout):
            self.show_field(field, any(map(ServerSource.recognises, given)))
        self.show_field(self.tolerance, any(map(Activations.recognises, given)))


def _count(field: Field, lowest: int = 1) -> int | None:
    return None if field.isHidden() else field.number(int, 0, lowest) or None


def _amount(field: Field) -> float | None:
    if field.isHidden() or field.text() is None:
        return None
    if not 0 < (value := field.number(float, 0.0)) < math.inf:
        raise AnchorscopeError(f"“{field.name}” is {field.text()!r}.", "Give a number above 0.")
    return value
