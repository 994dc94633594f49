"""On the Live page, a typed prompt is continued by both sides, and any token can be forced."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QApplication, QComboBox, QStackedWidget, QTabBar, QTabWidget, QWidget

from engine.compare.analysis.branches import Branch
from engine.compare.display import exploring, passages
from engine.compare.inputs.prompts import Prompt
from engine.compare.live.job import NEW_TOKENS, Lens, LensRequest
from engine.compare.result import Comparison
from gui.panels.compare.live_jobs import LiveJobs
from gui.panels.compare.live_parts import BranchTree, LensView, OwnText, PromptBox, prompt_shown
from gui.panels.compare.row_detail import RowDetail
from gui.panels.compare.text_page import ShadedText, shade_legend
from gui.widgets.basics import (
    STRETCH,
    TIGHT,
    ElidedLabel,
    button,
    card,
    column,
    empty_state,
    label,
    named,
    on_keys,
    row,
    split,
)

_MOST_PROMPTS = 50  # of the run's own
_HINTS = (
    "Type the start of a text, and press Enter",
    "Type a message, and press Enter. A line may start with system:, user: or assistant:",
)
_EMPTY = (
    "Type a prompt above, or open a row from the Tokens page. The reference continues it, each token is shaded by how "
    "far the candidate is there, and the candidate’s own words appear beside it from where they part."
)
_NO_MODELS = (
    "Live needs two models that Anchorscope runs itself: model folders or names, variants, or GGUF files by their "
    "weights. For llama.cpp’s kernels or a server, give a Prompt under “New comparison”."
)


class LivePage(QWidget):
    changed = Signal(object)  # all of the branches
    case_offered = Signal(object)

    def __init__(self, comparison: Comparison, jobs: LiveJobs) -> None:
        super().__init__()
        self._comparison, self._jobs = comparison, jobs
        self._scored = comparison.scored_prompts[:_MOST_PROMPTS]
        self.branches = list(comparison.branches or self._scored)
        self.current, self.step = len(self.branches) - 1 if comparison.branches else 0, -1
        self._index = -1  # of the candidate
        self._growing = self._goal = -1  # the branch that the running job is for, and the tokens that it will have
        self._is_following = True
        self._lens_key: tuple[object, ...] = ()
        self._build()
        jobs.grew.connect(self._on_grown)
        jobs.ended.connect(self._show)
        jobs.looked.connect(self._on_looked)
        jobs.agreed.connect(self.go_on)

    def _build(self) -> None:
        self.prompt, self.mode = PromptBox(), named(QComboBox(), "Kind of prompt")
        self.mode.addItems(["Text", "Chat"])
        self.mode.currentIndexChanged.connect(lambda index: self.prompt.setPlaceholderText(_HINTS[index]))
        self.mode.setCurrentIndex(-1)
        self.mode.setCurrentIndex(int(self._comparison.has_chats))
        self.send_button = button("Send", self._send_or_stop, "primary")
        self.prompt.entered.connect(self.send)
        self.outcome, self.legend = label(role="strong", wrap=True), ElidedLabel(role="caption")
        self.text, self.own_text, self._own_name = ShadedText(), OwnText(), ElidedLabel(role="candidate")
        self.more_button, self.reply_button = (
            button("More tokens", self._ask_for_more, "quiet"),
            button("Reply", self._reply, "quiet"),
        )
        self.undo_button, self.keep_button = (
            button("Undo", self.undo, "quiet"),
            button("Keep as a case", self._keep, "quiet"),
        )
        self.undo_button.setToolTip("Take back the latest prompt or branch (Ctrl+Z)")
        self.keep_button.setToolTip("Have later comparisons score this prompt too.")
        for text in (self.text, self.own_text):
            text.setProperty("role", "reading")
        self.tree, self.detail, self.lens = BranchTree(), RowDetail(is_live=True), LensView()
        self.side = QTabWidget()
        self.side.addTab(self.detail, "Next token")
        self.side.addTab(self.lens, "Layer by layer")
        reference = label("Reference", "reference")
        for heading in (self.outcome, reference, self._own_name, self.legend):
            heading.setContentsMargins(TIGHT, TIGHT, 0, 0)  # as the texts have
        sides = row(
            column(reference, self.text, spacing=0),
            column(self._own_name, self.own_text, spacing=0),
        )
        sides.setStretch(0, 1)
        sides.setStretch(1, 1)
        actions = self.more_button, self.reply_button, self.keep_button, self.undo_button
        texts = card(self.outcome, sides, self.legend, row(*actions, STRETCH, spacing=TIGHT), grow=sides)
        left = split(Qt.Orientation.Vertical, (texts, 72), (card(self.tree), 28))
        self._body = QStackedWidget()
        for page in (empty_state(_EMPTY), empty_state(_NO_MODELS)):
            self._body.addWidget(page)
        self._body.addWidget(split(Qt.Orientation.Horizontal, (left, 63), (self.side, 37)))
        self._asking = card(row(self.mode, self.prompt, self.send_button, grow=self.prompt))
        self.setLayout(column(self._asking, self._body, grow=self._body))
        self.text.picked.connect(self.select)
        self.text.verticalScrollBar().valueChanged.connect(self.own_text.verticalScrollBar().setValue)
        self.tree.picked.connect(self.walk_to)
        self.detail.forced.connect(self.force)
        self.detail.stepped.connect(self._step_among_worst)
        self.side.currentChanged.connect(self._show_layers)
        on_keys(self, self.undo_button.click, "Ctrl+Z")

    @property
    def branch(self) -> Branch:
        return self.branches[self.current]

    def show_candidate(self, index: int) -> None:
        """The text stays, and the new candidate reads it."""
        if index != self._index:
            self._index, self._name = index, self._comparison.candidates[index].name
            self._deepest = passages.deepest_kl(self._comparison.candidates[index].columns)
            if self._jobs.is_running and self._growing == self.current and self._can_run:
                self._grow(self._goal - len(self.branch.tokens))
            else:
                self._catch_up()
        if not self.branches and not isinstance(QApplication.focusWidget(), QTabBar | QComboBox):
            self.prompt.setFocus()  # unless the arrow keys are only passing through

    def take_over(self, earlier: "LivePage") -> None:
        """Go on where the page of the same run stood before that gained a candidate."""
        self.mode.setCurrentIndex(earlier.mode.currentIndex())
        self.prompt.fill(earlier.prompt.toPlainText())
        if earlier.prompt.textCursor().hasSelection():  # as a prompt is once it has been sent
            self.prompt.selectAll()
        self._jobs.was_used = earlier._jobs.was_used
        if self.branches:
            self.walk_to(earlier.current)

    def send(self) -> None:
        if (text := self.prompt.toPlainText()).strip():
            self.prompt.selectAll()
            self.begin(Branch(Prompt(text, is_chat=self.mode.currentIndex() == 1)))

    def begin(self, branch: Branch) -> None:
        """Add a branch and continue it, or go to it if the tree already has it."""
        if not self._can_run:
            return
        self._jobs.supersede()
        self.current = next((n for n, other in enumerate(self.branches) if other.starts_as(branch)), len(self.branches))
        if self.current == len(self.branches):
            self.branches.append(branch)
        # A forced token, or a recorded row, is what the user came to see.
        self.step, self._is_following = max(branch.given_count - 1, 0), not branch.prompt
        self._jobs.was_used = True
        self.changed.emit(self.branches)
        self._catch_up()

    def force(self, token: int) -> None:
        if token != self.branch.tokens[self.step]:
            self.begin(self.branch.forcing(self.current, self.step, token))

    def go_on(self) -> None:
        is_begun = len(self.branch.tokens) > self.branch.given_count
        self._grow(0 if is_begun and not self.branch.is_read_by(self._name) else NEW_TOKENS)

    def undo(self) -> None:
        self._jobs.supersede()
        undone = self.branches.pop()
        if undone.parent is None and not undone.title:
            self.mode.setCurrentIndex(int(undone.typed.is_chat))
            self.prompt.fill(undone.typed.text)
        if self.current == len(self.branches):
            self.current = len(self.branches) - 1 if undone.parent is None else undone.parent
            self.step = undone.given_count - 1
        self.changed.emit(self.branches)
        self._catch_up()

    def walk_to(self, place: int) -> None:
        self.current, self.step = place, self.branches[place].given_count - 1
        self._catch_up()

    def select(self, step: int) -> None:
        self.step, self._is_following = step, False
        self._show()

    @property
    def _can_run(self) -> bool:
        return self._jobs.pairs[self._index] is not None

    def _catch_up(self) -> None:
        """Show the current branch, and once Live is in use, have the candidate read what it has not."""
        if self.branches and self._can_run and self._jobs.was_used and not self.branch.is_read_by(self._name):
            self.go_on()
        else:
            self._show()

    def _grow(self, new_tokens: int) -> None:
        self._growing, self._goal = self.current, len(self.branch.tokens) + new_tokens
        self._jobs.grow(self._index, self.branch, new_tokens)
        self._show()

    def _ask_for_more(self) -> None:
        self._is_following = True
        self.go_on()

    def _send_or_stop(self) -> None:
        if self._jobs.is_running:
            self._jobs.stop()
        else:
            self.send()

    def _reply(self) -> None:
        self.mode.setCurrentIndex(1)
        self.prompt.fill(self.branch.transcript())

    def _keep(self) -> None:
        self.case_offered.emit(self.branch.typed)

    def _step_among_worst(self, places: int) -> None:
        self.select(self.branch.readings[self._name].columns.stepped_among_worst(self.step, places))

    def _on_grown(self, branch: Branch) -> None:
        self.branches[self._growing] = branch
        self.changed.emit(self.branches)
        if self._is_following and self._growing == self.current:
            self.step = -1
        self._show()

    def _show(self) -> None:
        is_running, label = self._jobs.is_running, self._comparison.labels[self._name]
        self._asking.setEnabled(self._can_run)
        self.send_button.setText("Stop" if is_running else "Send")
        self._body.setCurrentIndex(2 if self.branches else int(not self._can_run))
        self.tree.show_branches(self.branches, self.current, self._name)
        if not self.branches:
            return
        branch, reading = self.branch, self.branch.readings.get(self._name)
        is_read = branch.is_read_by(self._name)
        self._own_name.setText(label)
        self.more_button.setText("More tokens" if is_read else "Continue")
        self.more_button.setEnabled(self._can_run and not is_running and not (is_read and branch.has_ended))
        self.reply_button.setVisible(branch.typed.is_chat and self._can_run)
        self.reply_button.setEnabled(not is_running and bool(branch.tokens))
        self.keep_button.setEnabled(bool(branch.tokens))  # so that it is no prompt that was refused
        self.undo_button.setEnabled(len(self.branches) > len(self._scored))
        self.side.setEnabled(reading is not None)
        if reading is None:
            self._show_unread(label)
            return
        if self.step < 0:  # where they part, or else where they are farthest
            self.step = int(reading.columns.worst_rows(1)[0]) if reading.parts_at is None else reading.parts_at
        step, own = min(self.step, len(reading.columns) - 1), self._comparison.of_branch(branch, self._name)
        deepest = self._deepest or passages.deepest_kl(reading.columns)
        self.outcome.setText(exploring.outcome(branch, self._name, label))
        self.legend.setText(shade_legend(deepest))
        self.text.show_rows(own, own.candidates[0], deepest, prompt_shown(branch))
        self.text.select(step)
        self.own_text.show_branch(branch, self._name)
        if is_running and self._growing == self.current and self._is_following:
            self.text.moveCursor(QTextCursor.MoveOperation.End)
        self.own_text.document().size()  # lays it out, which sets its scroll bar's range
        self.own_text.verticalScrollBar().setValue(self.text.verticalScrollBar().value())
        self.detail.show_row(own, own.candidates[0], step)
        self._show_layers()

    def _show_unread(self, label: str) -> None:
        if self._jobs.is_running:
            self.outcome.setText(f"Starting {label}… The models load once, and then stay in memory.")
        else:
            others = [self._comparison.labels[name] for name in self.branch.readings]
            advice = f"Press Continue, or choose {' or '.join(others)} above." if others else "Press Continue."
            self.outcome.setText(f"{label} has not read this yet. {advice}" if self._can_run else _NO_MODELS)
        typed = self.branch.typed
        self.text.show_unshaded(typed.text + "\n\n" * typed.is_chat + self.branch.text.join(self.branch.tokens))
        self.own_text.show_spans([])
        self.detail.show_nothing()
        self.lens.show_lens(None)
        self._lens_key = ()

    def _wanted_lens(self) -> tuple[object, ...]:
        return self._jobs.pairs[self._index], self.branch.prompt + self.branch.tokens[: self.step]

    def _show_layers(self) -> None:
        if (
            self.side.currentWidget() is not self.lens
            or self._name not in self.branch.readings
            or self._wanted_lens() == self._lens_key
        ):
            return
        self._lens_key = ()
        self.lens.show_lens(None, "Reading the layers…" if self._can_run else _NO_MODELS)
        self._jobs.look(self._index, self.branch.prompt + self.branch.tokens[: self.step])

    def _on_looked(self, request: LensRequest, lens: Lens | None) -> None:
        if lens is None:
            self.lens.show_lens(None, "The layers were not read.")
        elif self.branches and (request.pair, request.tokens) == self._wanted_lens():
            self._lens_key = self._wanted_lens()
            self.lens.show_lens(lens)
        elif self.branches:
            self._show_layers()
