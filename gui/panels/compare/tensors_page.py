"""The Tensors page maps where a candidate's KL comes from, and shows what restoring one tensor gives back."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.compare.analysis.branches import Branch, branch_at_row
from engine.compare.analysis.tensor_costs import Measurement, TensorCost, TensorProfile
from engine.compare.display import exploring
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.result import TensorRun
from engine.compare.sources.reopening import RecordedPair
from engine.compare.tensors import presenter
from engine.compare.tensors.probing import ProbeRequest, measure_tensor, restore_tensor
from engine.core.document import Text
from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.wording import visible
from engine.models.devices import Compute
from gui.shell.jobs import Job, JobRunner
from gui.widgets.banner import Banner
from gui.widgets.basics import GAP, TIGHT, ElidedLabel, button, card, column, label, named, row, split
from gui.widgets.blocks import spans_of
from gui.widgets.chart_card import ChartCard
from gui.widgets.evidence import provenance_view
from gui.widgets.table import TableView
from gui.widgets.text_view import TextView
from gui.widgets.verdict import VerdictCard

_HURT_ROWS_AT_ONCE = 4
_RESTORE_HINT = "Restoring gives the candidate the reference’s tensor, and shows how much of a row or a text recovers."


class ProbeJobs(QObject):
    """A request with a branch restores a tensor, and one without measures it. One runs at a time."""

    ended = Signal(object, object)  # a request, and what it gave or None

    def __init__(self, runner: JobRunner, compute: Callable[[], Compute], banner: Banner) -> None:
        super().__init__()
        self._runner, self.compute, self._banner = runner, compute, banner
        self.running: ProbeRequest | None = None
        self.is_in_use = False  # until then, merely looking at a run must load nothing

    def start(self, request: ProbeRequest) -> None:
        self.running, self.is_in_use = request, True
        title, work = ("Restoring", restore_tensor) if request.branch else ("Measuring", measure_tensor)
        job = Job(f"{title} {request.tensor}", work, request, needs_model=True)
        job.succeeded.connect(self._end)
        job.cancelled.connect(self._end)
        job.failed.connect(self._on_failed)
        self.destroyed.connect(lambda *_, cancel=job.progress.cancel: cancel())  # with the view of its run
        self._runner.submit(job)

    def _end(self, outcome: object = None) -> None:
        request, self.running, self.is_in_use = self.running, None, outcome is not None
        self.ended.emit(request, outcome)

    def _on_failed(self, error: AnchorscopeError) -> None:
        if isinstance(error, ConsentNeeded) and (request := self.running):
            agreed = replace(request, compute=replace(request.compute, ask_first=False))
            self._banner.ask(error.cause, "Go ahead", partial(self.start, agreed))
        else:
            self._banner.show_error(error)
        self._end()


class TensorsPage(QWidget):
    measured = Signal(object)  # the profile, with one more tensor measured

    def __init__(
        self, profile: TensorProfile, layout: Layout, text: TokenText, pair: RecordedPair, jobs: ProbeJobs
    ) -> None:
        super().__init__()
        self._profile, self._layout, self._text, self._pair, self._jobs = profile, layout, text, pair, jobs
        self.place, self._offered = profile.ranking[0], dict[str, Branch]()
        self._waiting: ProbeRequest | None = None  # for the running job to end
        self.map = ChartCard(list(presenter.charts(profile)))
        self.table, self.rows = TableView("Tensors"), TableView("The rows that it hurts most")
        self.table.show_table(presenter.table(profile))
        self.name, self.facts = ElidedLabel(role="figure"), label(wrap=True)
        self._rows_title, self.measure_button = ElidedLabel(role="muted"), button("Measure it", self._measure, "quiet")
        self.measure_button.setToolTip("Swap it into the reference, and run both.")
        self.subject = named(
            QComboBox(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon),
            "What to restore it on",
        )
        self.restore_button, self.recovery = (
            button("Restore this tensor", self._restore, "primary"),
            TextView("Recovery"),
        )
        self.recovery.document().setDocumentMargin(0)
        detail = card(
            self.name,
            self.facts,
            row(self._rows_title, self.measure_button, grow=self._rows_title),
            self.rows,
            row(self.subject, self.restore_button, grow=self.subject),
            self.recovery,
            grow=self.recovery,
            margin=GAP + TIGHT,
        )
        left = split(Qt.Orientation.Vertical, (self.map, 60), (card(self.table), 40))
        self.setLayout(column(split(Qt.Orientation.Horizontal, (left, 61), (detail, 39))))
        self.map.plot.picked.connect(self.select)
        self.map.chooser.currentIndexChanged.connect(self._mark)
        self.table.picked.connect(self.select)
        self.rows.picked.connect(self._on_row_picked)
        self.rows.activated.connect(self.restore_button.click)
        jobs.ended.connect(self._on_ended)
        self._show()

    @property
    def tensor(self) -> TensorCost:
        return self._profile.tensors[self.place]

    def offer(self, row: int | None, live: Branch | None) -> None:
        """These are what the user last looked at on the other pages, and a tensor can be restored on them too."""
        earlier, self._offered = self._offered, {}
        if row is not None:
            self._offered[f"Row {row:,}, from Tokens"] = branch_at_row(self._layout, self._text, row)
        if live and live.tokens:
            self._offered[f"Live: {exploring.title(live)}"] = replace(live, title="")
        if new := [title for title in self._offered if title not in earlier]:
            self.rows.clear_selection()
        self._list_subjects(new[-1] if new else None)

    def select(self, place: int) -> None:
        if place != self.place:
            self.place = place
            self._show()
            if self._jobs.is_in_use:
                self._measure()

    def _mark(self) -> None:
        self.map.plot.select(self.place)
        self.table.select(self.place)

    def _show(self) -> None:
        self._mark()
        self.name.setText(visible(self.tensor.name))
        self.recovery.show_spans(spans_of([Text(_RESTORE_HINT, muted=True)]))
        self._show_measurement()

    def _show_measurement(self) -> None:
        tensor = self.tensor
        self.facts.setText(visible(presenter.facts(tensor, self._profile)))
        self.rows.show_table(presenter.hurt_rows(tensor, self._layout, self._text))
        self.rows.fit_height(_HURT_ROWS_AT_ONCE)
        self.rows.setVisible(has_rows := bool(tensor.measured and tensor.measured.worst_rows))
        if has_rows and self.subject.currentText() not in self._offered:
            self.rows.select(0)
        self._list_subjects()
        self._show_work()

    def _show_work(self) -> None:
        tensor, asked = self.tensor, (self._jobs.running, self._waiting)
        own = [one for one in asked if one and (one.pair, one.tensor) == (self._pair, tensor.name)]
        is_measuring = any(not one.branch for one in own)
        if not tensor.damage:
            words = "It does not change the rows that were priced."
        elif tensor.measured:
            words = "The rows that it hurts most"
        else:
            words = (
                "Finding the rows that it hurts most…"
                if is_measuring
                else "Measuring finds the rows that it hurts most."
            )
        self._rows_title.setText(words)
        self.measure_button.setVisible(bool(tensor.damage) and not (tensor.measured or is_measuring))
        self.restore_button.setEnabled(self.subject.count() > 0)
        self.subject.setEnabled(self.subject.count() > 0)

    def _subjects(self) -> dict[str, Branch]:
        hurt, place = self.tensor.measured, self.rows.selected
        if not (hurt and hurt.worst_rows):
            return self._offered
        row = hurt.worst_rows[min(place or 0, len(hurt.worst_rows) - 1)].row
        return {f"Row {row:,}": branch_at_row(self._layout, self._text, row)} | self._offered

    def _list_subjects(self, wanted: str | None = None) -> None:
        wanted = wanted or self.subject.currentText()
        self.subject.clear()
        self.subject.addItems(list(self._subjects()))
        self.subject.setCurrentIndex(max(0, self.subject.findText(wanted)))
        self._show_work()

    def _on_row_picked(self) -> None:
        self._list_subjects(next(iter(self._subjects())))

    def _measure(self) -> None:
        if self.tensor.damage and not self.tensor.measured:
            self._ask(None)

    def _restore(self) -> None:
        self.recovery.show_spans(spans_of([Text("Restoring…", muted=True)]))
        self._ask(self._subjects()[self.subject.currentText()])

    def _ask(self, branch: Branch | None) -> None:
        """The latest request waits for the running one, since cancelling that could unload the models."""
        request = ProbeRequest(
            self._pair, self._layout, self._profile.rows, self._jobs.compute(), self.tensor.name, branch
        )
        if self._jobs.running:
            self._waiting = request
        else:
            self._jobs.start(request)
        self._show_work()

    def _on_ended(self, request: ProbeRequest, outcome: Measurement | Branch | None) -> None:
        is_shown = (request.pair, request.tensor) == (self._pair, self.tensor.name)
        if isinstance(outcome, Measurement) and request.pair == self._pair:
            self._profile = self._profile.with_measurement(request.tensor, outcome)
            self.table.show_table(presenter.table(self._profile))
            self._mark()
            self.measured.emit(self._profile)
            if is_shown:
                self._show_measurement()
        elif is_shown and not isinstance(outcome, Measurement):
            self.recovery.show_spans(
                spans_of(presenter.recovery(outcome) if outcome else [Text(_RESTORE_HINT, muted=True)])
            )
        waiting, self._waiting = self._waiting, None
        if waiting and outcome is not None and (waiting.branch or waiting.tensor != request.tensor):
            self._jobs.start(waiting)
        self._show_work()


class TensorRunView(QWidget):
    explored = Signal(object)  # the run, with one more tensor measured

    def __init__(self, run: TensorRun, pair: RecordedPair, jobs: ProbeJobs) -> None:
        super().__init__()
        jobs.setParent(self)
        self._run, self.verdict = run, VerdictCard(run.warnings)
        self.verdict.show_summary(run.summary())
        self.page = TensorsPage(run.profile, run.layout, run.token_text, pair, jobs)
        self.page.measured.connect(self._on_measured)
        tabs = QTabWidget()
        tabs.addTab(self.page, "Tensors")
        tabs.addTab(
            provenance_view(run, [*presenter.TensorsPresenter(run).sides(), ("Method", presenter.METHOD)]), "Provenance"
        )
        self.setLayout(column(self.verdict, tabs, grow=tabs))

    def _on_measured(self, profile: TensorProfile) -> None:
        self._run = replace(self._run, profile=profile)
        self.verdict.show_summary(self._run.summary())
        self.explored.emit(self._run)
