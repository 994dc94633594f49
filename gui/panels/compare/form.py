"""The Compare panel's form reads its fields as the request of any of the panel's jobs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from engine.compare.capture import CaptureRequest, StoreAs
from engine.compare.drift.activations import Activations
from engine.compare.drift.job import DriftRequest
from engine.compare.inputs.dataset import BUILT_IN
from engine.compare.request import DEFAULT_LAYER_ROWS, CompareRequest
from engine.compare.sources.gguf_folder import GgufFolder
from engine.compare.sources.llama_cpp import PREFIX
from engine.compare.sources.model import VARIANTS
from engine.compare.sources.registry import describe_kinds, kind_of
from engine.compare.sources.server import ServerSource
from engine.compare.tensors.job import TensorsRequest
from engine.core.checkpoint import folder_for, is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.options import Option
from engine.core.wording import short_path
from engine.hf2q.job import EvidenceRequest, is_evidence
from engine.models.devices import Compute
from engine.models.hub_names import HubName
from gui.widgets.basics import GAP, STRETCH, TIGHT, ElidedLabel, named, row, tooltip
from gui.widgets.form import Field, Form, Switch

_MOST_CANDIDATES = 8
_INTRODUCTION = (
    "Name the original model, and drop its quantisations here, as files or as a folder. Nothing else is needed. "
    "A side can also be a server, a capture or a dump of logits."
)
_REFERENCE_HINT = "The original: a model folder, a GGUF file, or a Hugging Face name or link"
_FOR_SERVERS = "model_name", "top_k", "timeout"
_FOR_EVIDENCE = "receipt", "commit", "completion_sha256", "force"


def _holds(test: Callable[[str], bool], typed: str | None) -> bool:
    """Test what has been typed so far. It may be no source yet, or only the start of a path."""
    with suppress(AnchorscopeError, OSError):
        return bool(typed and typed.strip("/\\~.") and test(typed))
    return False


def _names_gguf(source: str) -> bool:
    """Only the Hub knows what a repository holds, but one of GGUF files has that word in its name."""
    if source.startswith(PREFIX):
        return False
    if name := HubName.parse(source):
        return name.is_gguf or "gguf" in name.repo.lower()
    return source.lower().endswith(".gguf") or GgufFolder.recognises(source)


class SourceField(Field):
    """This field takes one source of logits. For a GGUF file it also asks how to run it."""

    def __init__(self, option: Option, hint: str = "") -> None:
        super().__init__(option, hint)
        self.route = named(QComboBox(), f"How to run the {option.label.lower()}")
        self.route.addItems(["Weights only", "llama.cpp’s kernels"])
        self.arguments = named(QLineEdit(placeholderText="Arguments: -ub 16"), "llama.cpp’s arguments")
        self.arguments.setToolTip("Add --build FOLDER to use a build of your own.")
        self.arguments.setMinimumWidth(220)
        for place, widget in enumerate((self.route, self.arguments), 1):
            self.line.insertWidget(place, widget)
        self.setTabOrder(self.edit, self.route)
        self.setTabOrder(self.route, self.arguments)
        self.edit.textChanged.connect(self._show_choices)
        self.route.currentIndexChanged.connect(self._show_choices)
        self._show_choices()

    def value(self) -> str | None:
        """Give the source as the command line spells it."""
        return f"{PREFIX}{self.text()} {self.arguments.text()}".strip() if self._runs_in_llama_cpp else self.text()

    @property
    def is_server(self) -> bool:
        return _holds(lambda source: kind_of(source) is ServerSource, self.text())

    @property
    def _is_gguf(self) -> bool:
        return _holds(_names_gguf, self.text())

    @property
    def _runs_in_llama_cpp(self) -> bool:
        return self._is_gguf and self.route.currentIndex() == 1

    def _show_choices(self) -> None:
        self.route.setVisible(self._is_gguf)
        self.arguments.setVisible(self._runs_in_llama_cpp)


class CompareForm(Form):
    """A field that only some sources can use is shown while one of those is named."""

    def __init__(self, on_start: Callable[[], object], cases: Path, *other_actions: QWidget) -> None:
        requests = CompareRequest, DriftRequest, TensorsRequest, CaptureRequest, EvidenceRequest
        super().__init__(requests, _INTRODUCTION, "Compare", on_start, *other_actions)
        self._cases = cases
        first = replace(self.options["candidates"], repeats=False)
        self.reference = SourceField(self.options["reference"], _REFERENCE_HINT)
        self.reference.setToolTip(tooltip(f"{describe_kinds()} A folder of hf2q evidence brings both sides."))
        self.candidate = SourceField(first, "The same, or a folder of GGUF files. Or tick variants below")
        more = (
            SourceField(replace(first, name=f"candidate_{place}", label=f"Candidate {place}"), "Optional")
            for place in range(2, _MOST_CANDIDATES + 1)
        )
        self.sources = self.reference, self.candidate, *more
        self.variants = {name: QCheckBox(name) for name in VARIANTS}
        self.sets = {name: QCheckBox(name) for name in BUILT_IN}
        self.own_cases = QCheckBox("my cases from Live")
        for field in self.sources:
            self.add(field)
            field.changed.connect(self._show_what_applies)
        self.add(Field(self.options["model_name"], "The server’s only model. For several servers, use commas"))
        self.add("top_k", "timeout")
        self.add("tolerance")
        receipt = Field(self.options["receipt"], "Optional: where to write hf2q’s own")
        self.add(receipt, Switch(replace(self.options["force"], label="Replace the receipt that is there")))
        self.add("commit", "completion_sha256")
        self.add_row("Variants", row(*self.variants.values(), STRETCH, spacing=GAP + TIGHT, margin=TIGHT))
        self.add(Field(replace(self.options["prompt"], repeats=False), "Optional: a text for both sides to continue"))
        self.add(Field(self.options["text"], "Text, JSON Lines, Parquet or CSV"), "context")
        self.add(Field(self.options["chat"], "OpenAI, ShareGPT or Alpaca records"), "max_rows")
        hint = ElidedLabel("With no input, all four are used.", "caption")
        sets = row(*self.sets.values(), self.own_cases, hint, grow=hint, spacing=GAP + TIGHT, margin=TIGHT)
        self.add_row("Built-in sets", sets)
        message = Field(replace(self.options["message"], repeats=False), "Optional: a chat for both to reply to")
        token_ids = Field(self.options["tokens"], "In place of texts and chats")
        layers = Field(self.options["layers"], f"Optional: such as {DEFAULT_LAYER_ROWS}, to find the layer too")
        self.add(message, folded=True)
        self.add("text_field", token_ids, folded=True)
        self.add("prompts", Field(self.options["cases"], "Optional: a file that Live keeps"), folded=True)
        self.add(layers, "measure", folded=True)
        self.add_the_rest("variants", "sets", "candidate", "variant", "model", "store_as")
        self._show_what_applies()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self.own_cases.setVisible(self._cases.exists())
        self.own_cases.setToolTip(tooltip(f"They are kept in {short_path(self._cases)}."))

    def take(self, paths: Sequence[Path]) -> None:
        """Each source goes into the first field that is free. A folder of GGUF files holds candidates."""
        for path in paths:
            fields = self.sources[1:] if GgufFolder.recognises(str(path)) else self.sources
            next((field for field in fields if field.text() in (None, str(path))), fields[-1]).set(path)
        if not self.reference.text():
            self.reference.setFocus()

    def comparison(self, compute: Compute) -> CompareRequest:
        candidates, sets = self._candidates(), self._sets()
        given: dict[str, object] = {}
        if not self.reference.text() and candidates and GgufFolder.recognises(candidates[0]):
            given["reference"] = candidates[0]  # which stands for its unquantised file
        if self.own_cases.isChecked() and self._cases.exists() and not self["cases"].text():
            given["cases"] = self._cases
        return self.request(
            CompareRequest, candidates=candidates, variants=self._variants(), sets=sets, compute=compute, **given
        )

    def drift(self, compute: Compute) -> DriftRequest:
        return self.request(DriftRequest, **self._one_candidate("Finding the layer"), compute=compute)

    def tensors(self, compute: Compute) -> TensorsRequest:
        return self.request(TensorsRequest, **self._one_candidate("Pricing the tensors"), compute=compute)

    def capture(self, store_as: StoreAs, out: Path, compute: Compute) -> CaptureRequest:
        """The dialog has asked about replacing a file, but not about the progress of an earlier try."""
        model, resume = self.reference.value(), is_checkpoint(folder_for(out))
        return self.request(
            CaptureRequest,
            model=model,
            store_as=store_as,
            out=out,
            force=True,
            resume=resume,
            sets=self._sets(),
            compute=compute,
        )

    def use_stored(self, reference: str) -> None:
        """A stored reference brings its own tokens, and would be refused for the options that are cleared here."""
        self.reference.set(reference)
        for name in ("text", "text_field", "chat", "tokens", "context", "prompt", "message", "cases", "prompts"):
            self[name].set("")
        for box in (*self.variants.values(), *self.sets.values(), self.own_cases):
            box.setChecked(False)
        self.controls["noise_floor"].set(None)

    def _one_candidate(self, job: str) -> dict[str, object]:
        self.reference.required()
        candidates, variants = self._candidates(), self._variants()
        if len(candidates + variants) != 1:
            raise AnchorscopeError(f"{job} takes one candidate.", "Give one source, or tick one variant.")
        if self.controls["decode"].value():
            raise AnchorscopeError(f"{job} runs whole sequences only.", "Do not feed token by token.")
        candidate, variant = (next(iter(given), None) for given in (candidates, variants))
        return {"candidate": candidate, "variant": variant, "sets": self._sets()}

    def _candidates(self) -> tuple[str, ...]:
        return tuple(filter(None, (field.value() for field in self.sources[1:])))

    def _variants(self) -> tuple[str, ...]:
        return tuple(name for name, box in self.variants.items() if box.isChecked())

    def _sets(self) -> tuple[str, ...]:
        return tuple(name for name, box in self.sets.items() if box.isChecked())

    def _show_what_applies(self) -> None:
        for earlier, later in pairwise(self.sources[1:]):
            self.set_applies([later.option.name], bool(earlier.text() or later.text()))
        self.set_applies(_FOR_SERVERS, any(field.is_server for field in self.sources))
        self.set_applies(["tolerance"], any(_holds(Activations.recognises, field.text()) for field in self.sources))
        self.set_applies(_FOR_EVIDENCE, _holds(is_evidence, self.reference.text()))
