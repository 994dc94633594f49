"""The Compare panel starts its jobs, and plots a comparison's rows as they come in."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtWidgets import QFileDialog, QPushButton, QWidget

from engine.audit.protection import inputs_of, protect_inputs
from engine.compare.analysis.layers import LayerProfile
from engine.compare.analysis.prices import PriceList
from engine.compare.analysis.tensor_costs import TensorProfile
from engine.compare.capture import StoreAs, StoredReference, run_capture
from engine.compare.display.charts import kl_so_far
from engine.compare.drift.job import LayersRequest, measure_layers
from engine.compare.gates import Gate
from engine.compare.inputs.prompts import Prompt, keep_case
from engine.compare.recipe.in_run import BuildRequest, PriceRequest, build, files_for, price_types
from engine.compare.recipe.presenter import proof_in_run
from engine.compare.recipe.request import PricingOptions
from engine.compare.request import DEFAULT_LAYER_ROWS
from engine.compare.result import Comparison, Drift, TensorRun
from engine.compare.running.runner import PartialRows
from engine.compare.sources.model import VARIANTS
from engine.compare.sources.reopening import RecordedPair, find
from engine.compare.tensors.probing import ProbeRequest, price_tensors, rows_to_price
from engine.core.catalogue import job_to_run
from engine.core.output import write_file
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.wording import count, listed, number
from engine.hf2q.job import receipts_beside, write_quality_gate
from engine.models.devices import Compute
from engine.opening import FormInput, can_be_candidate
from engine.runs.card import write_card
from engine.runs.comparing import run_drift, run_extension, run_tensors
from engine.runs.diffing import RunDiffRequest, diff_runs
from engine.runs.extension import ExtendRequest
from engine.runs.run_file import SUFFIX
from gui.panels.compare.adding import AddingDialog
from gui.panels.compare.dropped import can_be_input, sort_inputs
from gui.panels.compare.form import CompareForm
from gui.panels.compare.live_jobs import LiveJobs
from gui.panels.compare.tensors_page import ProbeJobs, TensorRunView
from gui.panels.compare.view import ComparisonView, DriftView
from gui.shell.catalogue import PanelEntry
from gui.shell.exports import PLOTS, REPORTS, Export
from gui.shell.jobs import Job, JobRunner
from gui.shell.panel import Panel
from gui.shell.user_data import UserData
from gui.widgets.basics import ask_where, button, card, label, menu_button
from gui.widgets.chart import ChartView

_STORES: dict[StoreAs, tuple[str, str]] = {
    "capture": ("Exact capture", ".capture"),
    "llama.cpp": ("llama.cpp base file", ".kld"),
}
_CARD = Export(
    "Block for a model card", ".md", lambda result, path: write_card(result, path, force=path.exists()), "card"
)
_MOST_OTHER_RUNS = 8


def _with_copy(order: tuple[ExtendRequest, Comparison, UserData], progress: Progress) -> ExtendRequest:
    request, comparison, user_data = order
    kept = [path for path in user_data.files.get(comparison, ())[-1:] if path in user_data.kept and path.exists()]
    return replace(request, run=kept[0] if kept else user_data.keep(comparison, progress))


def _write_quality_gate(receipt: Path, thresholds: Path, comparison: Comparison, path: Path) -> None:
    protect_inputs(path, [receipt, thresholds, *receipts_beside(thresholds)])
    write_quality_gate(receipt, thresholds, path, force=True)


class LivePlot(ChartView):
    def __init__(self) -> None:
        super().__init__(kl_so_far(np.empty(0)))
        self.setFixedHeight(170)
        self.restart()

    def restart(self) -> None:
        self._name, self._kl, self._done = "", np.empty(0), 0
        self.show_chart(kl_so_far(self._kl))

    def add(self, part: PartialRows) -> str:
        """Take in more rows, and say where the comparison stands."""
        if part.name != self._name:
            self._name, self._kl, self._done = part.name, np.full(part.row_count, np.nan), 0
        self._kl[part.rows] = part.kl
        self._done += len(part.rows)
        self.show_chart(kl_so_far(self._kl))
        finite = self._kl[np.isfinite(self._kl)]
        return (
            f"Partial result for {part.name}: mean KL {number(finite.mean() if len(finite) else None)} "
            f"over {self._done:,} of {part.row_count:,} rows"
        )


class ComparePanel(Panel[Comparison | Drift | TensorRun]):
    commands = "compare", "extend", "capture", "drift", "tensors"
    exports = (*REPORTS, _CARD, *PLOTS)
    keeps_results = True
    form: CompareForm

    def __init__(
        self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute], user_data: UserData
    ) -> None:
        super().__init__(entry, runner, compute, user_data)
        self.drift_button = button("Find the layer", self._find_layer)
        self.tensors_button = button("Price the tensors", self._price_form)
        stores = {
            f"{title}…": partial(ask_where, self, title, "reference", suffix, partial(self._store, store_as))
            for store_as, (title, suffix) in _STORES.items()
        }
        self.store_button = menu_button("Store the reference", stores)
        self.form = CompareForm(
            self.on_start, user_data.cases, self.store_button, self.drift_button, self.tensors_button
        )
        self.live = LivePlot()
        self._live_caption = label(role="strong")
        self._live_card = card(self._live_caption, self.live)
        self._live_card.hide()
        self.diff_button = menu_button("Side by side")
        self.diff_button.menu().aboutToShow.connect(self._list_other_runs)
        self._base: Comparison | None = None  # what the running job adds to, as the user has since revised it
        self._index = 0  # of the candidate that it is for
        self._built: BuildRequest | None = None  # whose file is being added
        self.assemble(self._live_card, for_results=[self.diff_button])
        self.page_changed.connect(lambda: self.diff_button.setVisible(isinstance(self.shown_result, Comparison)))
        self.diff_button.hide()

    def submit(self) -> None:
        job, request = job_to_run(self.form.comparison(self.compute()), self.form.values())
        self.start("Comparing", job.run, request, needs_model=True)

    def build_view(self, result: Comparison | Drift | TensorRun) -> QWidget:
        if isinstance(result, Drift):
            return DriftView(result)
        origin, probes = self._origin_of(result), ProbeJobs(self._runner, self.compute, self.banner)
        if isinstance(result, TensorRun):
            pair = RecordedPair.named(result.reference_model, result.candidate_model, result.provenance, origin)
            priced = TensorRunView(result, pair, probes)
            priced.explored.connect(self._on_explored)
            return priced
        add = self._adding_button()
        jobs = LiveJobs(result, origin, self._runner, self.compute, self.banner)
        view = ComparisonView(result, origin, jobs, probes, add)
        add.setVisible(any(entry.role == "reference" for entry in result.provenance.inputs))
        view.revised.connect(self._on_revised)
        view.explored.connect(self._on_explored)
        view.layers_requested.connect(self._measure_layers)
        view.tensors_requested.connect(self._price_tensors)
        view.prices_requested.connect(self._price_types)
        view.build_requested.connect(self._build)
        view.refused.connect(self.banner.show_error)
        view.gate_save_requested.connect(self._save_gate)
        view.quality_gate_requested.connect(self._save_quality_gate)
        view.case_offered.connect(self._keep_case)
        return view

    def take(self, form_input: FormInput) -> None:
        if form_input.starts_afresh:
            for field in self.form.sources:
                field.set("")
        self.form.take([form_input.path])

    def take_drop(self, paths: Sequence[Path]) -> bool:
        """A model that is dropped on a run is added to it. Models, texts and chats on the form fill its fields."""
        sources = [path for path in paths if can_be_candidate(path)]
        inputs = [path for path in paths if path not in sources]
        if inputs and (self.shown_result or not all(map(can_be_input, inputs))):
            return False
        if isinstance(self.shown_result, Comparison):
            self.extend([str(path) for path in sources])
            return True
        self.show_form()
        self.form.take(sources)
        if inputs:
            job = Job("Reading the dropped files", sort_inputs, inputs)
            job.succeeded.connect(self._take_inputs)
            job.failed.connect(self.banner.show_error)
            self._runner.submit(job)
        return True

    def extend(self, candidates: Sequence[str], variants: Sequence[str] = ()) -> None:
        if candidates or variants:
            self._extend_by(ExtendRequest(Path(), tuple(candidates), tuple(variants)))

    def finish(self, request: object, result: Any) -> None:
        if isinstance(result, LayerProfile | TensorProfile | PriceList):
            self._add_to_base(result)
        elif isinstance(request, BuildRequest):
            self._built = request
            self._extend_base(ExtendRequest(Path(), (str(result),)))
        elif isinstance(result, ExtendRequest):
            self.start("Adding to the run", run_extension, replace(result, compute=self.compute()), needs_model=True)
        elif isinstance(result, StoredReference):
            self._use_as_reference(result)
        elif isinstance(request, ExtendRequest) and isinstance(result, Comparison):
            self._show_grown(result)
        else:
            super().finish(request, result)

    def show_partial(self, value: object) -> None:
        if isinstance(value, PartialRows):
            self._live_caption.setText(self.live.add(value))
            self.reveal(self._live_card)

    def set_running(self, running: bool) -> None:
        super().set_running(running)
        for action in (self.store_button, self.drift_button, self.tensors_button):
            action.setEnabled(not running)
        self._live_card.hide()
        self.live.restart()

    def _take_inputs(self, inputs: Sequence[tuple[str, Path]]) -> None:
        for name, path in inputs:
            self.form[name].take([str(path)])

    def _store(self, store_as: StoreAs, path: str) -> None:
        with self.showing_errors():
            request = self.form.capture(store_as, Path(path), self.compute())
            self.start("Storing the reference", run_capture, request, needs_model=True)

    def _use_as_reference(self, stored: StoredReference) -> None:
        summary = stored.summary()
        detail = " ".join([*stored.warnings, "It is now the reference, and brings its own tokens."])
        self.banner.say(summary.headline, summary.tone, detail)
        self.form.use_stored(stored.path)

    def _find_layer(self) -> None:
        with self.showing_errors():
            self.start("Finding the layer", run_drift, self.form.drift(self.compute()), needs_model=True)

    def _price_form(self) -> None:
        with self.showing_errors():
            self.start("Pricing the tensors", run_tensors, self.form.tensors(self.compute()), needs_model=True)

    def _take_base(self, index: int = 0) -> Comparison | None:
        """Note the shown run as the one that a new job adds to, unless another job is running."""
        if not isinstance(self.result, Comparison) or self.refuses_for_now():
            return None
        self._base, self._index, self._built = self.result, index, None
        return self._base

    def _extend_by(self, request: ExtendRequest) -> None:
        if self._take_base():
            self._extend_base(request)

    def _extend_base(self, request: ExtendRequest) -> None:
        """The job reads a kept copy of the run, which nothing will change before it is resumed."""
        assert self._base is not None
        request = replace(request, origin=self._origin_of(self._base))
        self.start("Keeping a copy", _with_copy, (request, self._base, self.user_data), needs_model=False)

    def _origin_of(self, result: Result) -> Path | None:
        return next(iter(self.user_data.files.get(result, ())), None)

    def _adding_button(self) -> QPushButton:
        ways = {"Files…": self._add_files, "A folder…": self._add_folder, "A name, a link or a server…": self.add_typed}
        add = menu_button("Add a candidate", ways)
        add.setToolTip("Or drop its file here. The earlier candidates are not run again.")
        variants = add.menu().addMenu("A variant of the reference")
        for name in VARIANTS:
            variants.addAction(name, partial(self.extend, (), [name]))
        return add

    def add_typed(self) -> AddingDialog:
        (dialog := AddingDialog(self)).asked.connect(self._extend_by)
        dialog.open()
        return dialog

    def _add_files(self) -> None:
        self.extend(QFileDialog.getOpenFileNames(self, "Add candidates")[0])

    def _add_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Add a model folder, or a folder of GGUF files"):
            self.extend([folder])

    def _show_grown(self, grown: Comparison) -> None:
        """The run keeps the gate, branches, prices and size limit that it has been given since its copy was made."""
        base = self._base
        assert base is not None
        gate, figures = Gate.applied_to(base), {one.name: one.aggregate for one in base.candidates}
        grown = gate.apply(grown) if gate else Gate.removed_from(grown)
        kept = [one.name for one in grown.candidates if figures.get(one.name) == one.aggregate]
        grown = grown.with_branches([branch.read_only_by(kept) for branch in base.branches])
        if limit := self._built.limit if self._built else base.size_limit_bytes:
            grown = grown.with_size_limit(limit)
        priced = {one.name: one.tensors for one in base.candidates if one.name in kept}
        for index, one in enumerate(grown.candidates):
            grown = grown.with_tensors(index, profile) if (profile := priced.get(one.name)) else grown
        grown = grown.with_prices(base.prices)
        if base is not self.result:  # the user has gone on to another result
            self.produced.emit(grown)
            return
        earlier = self.view
        self.revised.emit(base, grown)
        self.show_result(grown)
        self.keep_requested.emit(grown)
        self.noted.emit(f"Added {listed([label for name, label in grown.labels.items() if name not in kept])}")
        if isinstance(self.view, ComparisonView) and isinstance(earlier, ComparisonView):
            self.view.take_over(earlier, len(grown.candidates) - 1)
        if self._built:
            proof = proof_in_run(grown, grown.candidates[-1].name)
            self.banner.say(
                proof.text, proof.tone or "neutral", f"{self._built.beside.paths[-1].name}, beside it, rebuilds it."
            )

    def _list_other_runs(self) -> None:
        menu, own = self.diff_button.menu(), self.user_data.files.get(self.result, ()) if self.result else ()
        menu.clear()
        others = [
            path for path in self.user_data.latest(_MOST_OTHER_RUNS) if path.suffix == SUFFIX and path not in own[-1:]
        ]
        for path in others:
            made = f"{datetime.fromtimestamp(path.stat().st_mtime):%d %b %H:%M:%S}" if path.exists() else "gone"
            menu.addAction(f"{path.stem.replace('&', '&&')} ({made})", partial(self.set_beside, path))
        menu.addAction("Another run file…", self._choose_other_run)

    def _choose_other_run(self) -> None:
        if chosen := QFileDialog.getOpenFileName(self, "The earlier run", "", f"Run files (*{SUFFIX})")[0]:
            self.set_beside(Path(chosen))

    def set_beside(self, earlier: Path) -> None:
        if self.result and (files := self.user_data.files.get(self.result)):
            self.start("Pairing the runs", diff_runs, RunDiffRequest(earlier, files[-1]), needs_model=False)
        else:
            self.banner.say("This run is in no file yet.", "caution", "Save it, and open that file.")

    def _measure_layers(self, index: int) -> None:
        if (base := self._take_base(index)) and (pair := RecordedPair.of(base, index, self._origin_of(base))):
            request = LayersRequest(pair, base.layout.first_rows(DEFAULT_LAYER_ROWS), self.compute())
            self.start("Finding the layer", measure_layers, request, needs_model=True)

    def _price_tensors(self, index: int) -> None:
        if (base := self._take_base(index)) and (pair := RecordedPair.of(base, index, self._origin_of(base))):
            request = ProbeRequest(
                pair, base.layout, rows_to_price(base.layout, base.candidates[index]), self.compute()
            )
            self.start("Pricing the tensors", price_tensors, request, needs_model=True)

    def _price_types(self, options: PricingOptions) -> None:
        if base := self._take_base():
            smallest = min((one.size_bytes for one in base.choice.contenders.values()), default=0)
            self.start(
                "Pricing every type",
                price_types,
                PriceRequest(options, base.layout, smallest, self.compute()),
                needs_model=True,
            )

    def _build(self, limit: int, out: Path) -> None:
        if (base := self._take_base()) and (prices := base.prices):
            source = replace(prices.source, argument=find(prices.source.argument, self._origin_of(base)))
            request = BuildRequest(source, prices, limit, files_for(prices, out), self.compute())
            with self.showing_errors():
                for path in (out, *request.beside.paths):
                    protect_inputs(path, [source.argument, *inputs_of(base)])
                self.start(f"Building {out.name}", build, request, needs_model=True)

    def _add_to_base(self, found: LayerProfile | TensorProfile | PriceList) -> None:
        assert self._base is not None
        if isinstance(found, LayerProfile):
            revision, page = self._base.with_layers(self._index, found), "Layers"
        elif isinstance(found, TensorProfile):
            revision, page = self._base.with_tensors(self._index, found), "Tensors"
        else:
            revision, page = self._base.with_prices(found), "Recipe"
        if self._base is self.result and isinstance(self.view, ComparisonView):
            self.view.probes.is_in_use = page == "Tensors"  # which leaves the models loaded
            self.view.show_revision(revision, page)
            self.revise(revision)
            self.keep_requested.emit(revision)
        else:  # the user has gone on to another result
            self.produced.emit(revision)

    def _on_revised(self, revision: Comparison | TensorRun) -> None:
        if self._base is self.result and isinstance(revision, Comparison):
            self._base = revision
        self.revise(revision)

    def _on_explored(self, revision: Comparison | TensorRun) -> None:
        self._on_revised(revision)
        self.worked_on.emit(revision)

    def _keep_case(self, prompt: Prompt) -> None:
        with self.showing_errors():
            kept = count(keep_case(self.user_data.cases, prompt), "case")
            self.form.own_cases.setChecked(True)
            self.banner.say(
                f"Kept. You have {kept}.", "good", "A new comparison scores them while “my cases” is ticked."
            )

    def _save_gate(self, gate: Gate) -> None:
        self.choose_file(Export("Gate", ".toml", lambda _, path: write_file(path, gate.to_toml().encode(), force=True)))

    def _save_quality_gate(self, receipt: Path, thresholds: Path) -> None:
        write = partial(_write_quality_gate, receipt, thresholds)
        self.choose_file(Export("hf2q’s quality gate", ".json", write, "quality-gate"))
