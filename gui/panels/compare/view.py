"""A finished comparison has a page for each question, and a drift has one view."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QComboBox, QTabWidget, QWidget

from engine.compare.analysis.branches import Branch, branch_at_row
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.tensor_costs import TensorProfile
from engine.compare.display import choosing
from engine.compare.drift.presenter import METHOD as DRIFT_METHOD
from engine.compare.drift.presenter import DriftPresenter
from engine.compare.gates import Gate
from engine.compare.presenter import METHOD, ComparisonPresenter
from engine.compare.recipe.in_run import can_be_bettered
from engine.compare.request import DEFAULT_LAYER_ROWS
from engine.compare.result import Comparison, Drift
from engine.compare.tensors import presenter as costs
from engine.compare.tensors.probing import rows_to_price
from engine.core.document import Text, unwrapped
from engine.core.wording import count
from gui.panels.compare.choose_page import ChoosePage
from gui.panels.compare.gate_page import GatePage
from gui.panels.compare.live_jobs import LiveJobs
from gui.panels.compare.live_page import LivePage
from gui.panels.compare.pages import LayersCard, MismatchesPage, above_tables, other_tables
from gui.panels.compare.recipe_page import RecipePage
from gui.panels.compare.tensors_page import ProbeJobs, TensorsPage
from gui.panels.compare.tokens_page import TokensPage
from gui.widgets.basics import TIGHT, button, card, column, empty_state, holding, named, row, split
from gui.widgets.evidence import FindingsView, provenance_view
from gui.widgets.lazy_tabs import LazyTabs
from gui.widgets.table import TableView
from gui.widgets.verdict import VerdictCard

_ZOOM_STEP = 2
_LONGEST_NAME = 260  # pixels, in the chooser


class ComparisonView(QWidget):
    revised = Signal(object)  # the comparison under another gate or size limit
    explored = Signal(object)  # the comparison with other branches
    layers_requested = Signal(int)
    tensors_requested = Signal(int)
    prices_requested = Signal(object)
    build_requested = Signal(object, object)
    refused = Signal(object)  # an error in a form
    gate_save_requested = Signal(object)
    quality_gate_requested = Signal(object, object)  # the paths of a receipt and of its thresholds
    case_offered = Signal(object)

    def __init__(
        self, comparison: Comparison, run_file: Path | None, live_jobs: LiveJobs, probes: ProbeJobs, *actions: QWidget
    ) -> None:
        """`actions` stand at the end of the tabs."""
        super().__init__()
        self.comparison, self._run_file, self._live_jobs, self.probes = comparison, run_file, live_jobs, probes
        for jobs in (live_jobs, probes):
            jobs.setParent(self)
        self.chooser = named(QComboBox(), "Candidate")
        self.chooser.addItems(list(comparison.labels.values()))
        self.chooser.setCurrentIndex(_first_to_show(comparison))
        self.chooser.setMaximumWidth(_LONGEST_NAME)
        self.verdict = VerdictCard(comparison.warnings)
        self.pages = LazyTabs(self._page_makers())
        self.pages.setCornerWidget(corner := holding(row(self.chooser, *actions)))
        corner.setContentsMargins(0, 0, 0, TIGHT)
        self.chooser.setVisible(len(comparison.candidates) > 1)
        self.setLayout(column(self.pages))
        self._keys = [
            self._key("N", lambda page: page.step(1)),
            self._key("P", lambda page: page.step(-1)),
            self._key("W", TokensPage.select_worst),
            self._key("L", lambda page: page.live_button.click()),
            self._key("+", lambda page: page.plot.zoom(1 / _ZOOM_STEP)),
            self._key("=", lambda page: page.plot.zoom(1 / _ZOOM_STEP)),  # + without Shift
            self._key("-", lambda page: page.plot.zoom(_ZOOM_STEP)),
            self._key("0", lambda page: page.plot.fit()),
            self._key("Ctrl+F", TokensPage.search),
        ]
        first = "Live" if comparison.has_only_prompts else "Choose", "Mismatches", "Tokens"
        self.pages.turn_to(next(title for title in first if title in self.pages.titles))
        self.pages.page_shown.connect(self._update)
        self.chooser.currentIndexChanged.connect(self._show_candidate)
        self._update()

    @property
    def candidate(self) -> Candidate:
        return self.comparison.candidates[self.chooser.currentIndex()]

    @property
    def presenter(self) -> ComparisonPresenter:
        return ComparisonPresenter(self.comparison)

    def show_revision(self, comparison: Comparison, *stale_pages: str) -> None:
        """Show the same rows with more measured on them, or under another gate or size limit."""
        self.comparison = comparison
        self.pages.drop("Method", *stale_pages)

    def take_over(self, earlier: "ComparisonView", added: int) -> None:
        """Open on a candidate that was added, unless the user is at work in Live."""
        if earlier.pages.title == "Live" and isinstance(live := earlier.pages.page, LivePage):
            self.chooser.setCurrentText(earlier.chooser.currentText())
            self.pages.turn_to("Live")
            if isinstance(page := self.pages.page, LivePage):
                page.take_over(live)
        else:
            self.chooser.setCurrentIndex(added)

    def _key(self, keys: str, act: Callable[[TokensPage], object]) -> QShortcut:
        """These keys are of the Tokens page, and lead there."""

        def press() -> None:
            self.pages.turn_to("Tokens")
            if isinstance(page := self.pages.page, TokensPage):
                act(page)

        shortcut = QShortcut(QKeySequence(keys), self)
        shortcut.activated.connect(press)
        return shortcut

    def _show_candidate(self) -> None:
        self.pages.drop("Mismatches", "Layers", "Tensors", "Method")

    def _update(self) -> None:
        page, title, index = self.pages.page, self.pages.title, self.chooser.currentIndex()
        self.pages.put_above_page(self.verdict)
        if isinstance(page, TensorsPage) and (profile := self.candidate.tensors):
            self.verdict.show_summary(costs.summary(profile))
            tokens, live = self.pages.made("Tokens"), self.pages.made("Live")
            page.offer(
                tokens.row if isinstance(tokens, TokensPage) else None,
                live.branch if isinstance(live, LivePage) and live.branches else None,
            )
        else:
            self.verdict.show_summary(self.presenter.verdict(None if title == "Choose" else index))
        self.verdict.setVisible(title not in ("Live", "Recipe"))
        for shortcut in self._keys:
            shortcut.setEnabled(title not in ("Live", "Recipe"))
        if isinstance(page, ChoosePage):
            page.show_choice(self.comparison, index)
        elif isinstance(page, TokensPage):
            page.show_candidate(self.candidate)
        elif isinstance(page, LivePage):
            page.show_candidate(index)
        elif isinstance(page, GatePage):
            page.show_checks(self.comparison, self.candidate)

    def _page_makers(self) -> dict[str, Callable[[], QWidget]]:
        makers: dict[str, Callable[[], QWidget]] = {}
        if len(self.comparison.candidates) > 1:
            makers["Choose"] = self._choose_page
        if any(candidate.mismatches for candidate in self.comparison.candidates):
            makers["Mismatches"] = lambda: MismatchesPage(self.comparison, self.candidate)
        makers |= {"Tokens": self._tokens_page, "Live": self._live_page}
        makers |= {"Layers": self._layers_page, "Tensors": self._tensors_page}
        if can_be_bettered(self.comparison):
            makers["Recipe"] = self._recipe_page
        makers["Gate"] = self._gate_page
        if self.comparison.findings:
            makers["Audit"] = lambda: FindingsView(self.comparison.findings)
        return makers | {"Method": self._method_page}

    def _choose_page(self) -> QWidget:
        page = ChoosePage(self.comparison)
        page.chosen.connect(self.chooser.setCurrentIndex)
        page.opened.connect(lambda: self.pages.turn_to("Tokens"))
        page.limit_changed.connect(self._apply_limit)
        page.better_requested.connect(self._open_recipe)
        return page

    def _tokens_page(self) -> QWidget:
        page = TokensPage(self.comparison, self.candidate)
        page.live_requested.connect(self._open_in_live)
        return page

    def _live_page(self) -> QWidget:
        page = LivePage(self.comparison, self._live_jobs)
        page.changed.connect(self._apply_branches)
        page.case_offered.connect(self.case_offered)
        return page

    def _layers_page(self) -> QWidget:
        blocks = list(unwrapped(self.presenter.topics(self.candidate)["Layers"]()))
        if profile := self.candidate.layers:
            caption = " ".join(block.text for block in blocks if isinstance(block, Text))
            page: QWidget = LayersCard(profile, blocks, caption)
        elif self.comparison.reference_model and self.candidate.model:
            rows = min(DEFAULT_LAYER_ROWS, len(self.comparison.layout))
            page = empty_state(
                f"Put each block of {self.chooser.currentText()} into the reference in turn, and see which does the "
                f"damage. It loads both models again, and uses the first {rows:,} rows.",
                button("Find the layer", lambda: self.layers_requested.emit(self.chooser.currentIndex()), "primary"),
            )
        else:
            page = empty_state(
                "This run does not name two models whose layers can be swapped. "
                "Under “New comparison”, “Find the layer” takes two models, or dumps of their activations."
            )
        return above_tables(page, other_tables(blocks))

    def _tensors_page(self) -> QWidget:
        comparison, index = self.comparison, self.chooser.currentIndex()
        if (pair := self._live_jobs.pairs[index]) is None:
            return empty_state(
                "Pricing tensors needs two models that Anchorscope runs itself: model folders or names, variants, or "
                "GGUF files by their weights."
            )
        if (profile := self.candidate.tensors) is None:
            return empty_state(
                f"See which tensors the KL of {self.chooser.currentText()} comes from. It loads both models again, and "
                f"uses {count(len(rows_to_price(comparison.layout, self.candidate)), 'row')}.",
                button("Price the tensors", lambda: self.tensors_requested.emit(index), "primary"),
            )
        page = TensorsPage(profile, comparison.layout, comparison.token_text, pair, self.probes)
        page.measured.connect(self._apply_measurement)
        return page

    def _recipe_page(self) -> QWidget:
        page = RecipePage(self.comparison, self._run_file)
        page.prices_requested.connect(self.prices_requested)
        page.build_requested.connect(self.build_requested)
        page.refused.connect(self.refused)
        return page

    def _open_recipe(self) -> None:
        self.pages.turn_to("Recipe")
        if isinstance(page := self.pages.page, RecipePage):
            page.start_at(self.comparison.choice.limit(self.comparison.size_limit_bytes))

    def _apply_measurement(self, profile: TensorProfile) -> None:
        self.comparison = self.comparison.with_tensors(self.chooser.currentIndex(), profile)
        self.explored.emit(self.comparison)
        self._update()

    def _gate_page(self) -> QWidget:
        page = GatePage(self.comparison, self._run_file)
        page.quality_gate_requested.connect(self.quality_gate_requested)
        page.edited.connect(self._apply_gate)
        page.save_requested.connect(self.gate_save_requested)
        return page

    def _method_page(self) -> QWidget:
        return provenance_view(self.comparison, [*self.presenter.sides(self.candidate), ("Method", METHOD)])

    def _open_in_live(self, row: int) -> None:
        self.pages.turn_to("Live")
        if isinstance(page := self.pages.page, LivePage):
            page.begin(branch_at_row(self.comparison.layout, self.comparison.token_text, row))

    def _apply_gate(self, gate: Gate | None) -> None:
        self.show_revision(gate.apply(self.comparison) if gate else Gate.removed_from(self.comparison), "Mismatches")
        self.revised.emit(self.comparison)

    def _apply_limit(self, byte_count: int) -> None:
        self.show_revision(self.comparison.with_size_limit(byte_count))
        self.revised.emit(self.comparison)

    def _apply_branches(self, branches: list[Branch]) -> None:
        self.comparison = self.comparison.with_branches(branches)
        self.explored.emit(self.comparison)


class DriftView(QWidget):
    def __init__(self, drift: Drift) -> None:
        super().__init__()
        presenter, profile = DriftPresenter(drift), drift.profile
        self.verdict, self.table = VerdictCard(drift.warnings), TableView("Parts")
        self.verdict.show_summary(presenter.verdict())
        blocks = [block for section in presenter.sections() for block in unwrapped(section.blocks)]
        self.layers = LayersCard(profile, blocks)
        self.table.show_table(presenter.table())
        self.table.picked.connect(self.layers.select)
        self.layers.plot.picked.connect(self.table.select)
        tabs = QTabWidget()
        tabs.addTab(above_tables(card(self.table), other_tables(blocks, "part")), "Parts")
        tabs.addTab(provenance_view(drift, [*presenter.sides(), ("Method", DRIFT_METHOD)]), "Provenance")
        panes = split(Qt.Orientation.Vertical, (self.layers, 55), (tabs, 45))
        self.setLayout(column(self.verdict, panes, grow=panes))
        self.table.select(profile.parts.index(profile.suspect))


def _first_to_show(comparison: Comparison) -> int:
    """Choose a candidate that has something wrong, if any has, and otherwise the one to take."""
    taken = choosing.taken(comparison)
    weights = [
        (bool(comparison.failures_of(one)), bool(one.mismatches), taken is not None and taken.name == one.name)
        for one in comparison.candidates
    ]
    return weights.index(max(weights))
