"""This module lists an answer's documents, which the user may remove, add to and reorder before asking again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QMenu, QWidget

from engine.core.palette import MARKS
from engine.core.wording import excerpt, visible
from engine.reader.presenter import document_table, legend
from engine.reader.queries import Document, places_of
from engine.reader.result import Answer, Answers
from gui.panels.reader.evidence_view import file_of, open_file
from gui.widgets.basics import TIGHT, ElidedLabel, button, card, column, on_keys, row, split
from gui.widgets.table import TableView
from gui.widgets.text_view import Span, TextView


class DocumentsView(QWidget):
    """A row's number is a document's place among those that were read, which the runners-up follow."""

    edited = Signal()

    def __init__(self, answers: Answers, *, can_edit: bool) -> None:
        super().__init__()
        self._search, self._were_chosen = answers.search, answers.documents_were_chosen
        self._most = answers.fingerprint["reader"]["num_documents"]
        self._answer = answers.readings[0]
        self._unread = answers.search.runners_up if answers.search else ()
        self._order: list[int] = []
        self.table, self.passage = TableView("Documents", most_lines=2), TextView("Selected document")
        self._source = ElidedLabel(role="strong")
        self._source.setContentsMargins(TIGHT, 0, 0, 0)
        self.open_button = button("Open file", self._open_file, "quiet")
        self.up_button = button("Move up", partial(self._move, -1), "quiet")
        self.down_button = button("Move down", partial(self._move, 1), "quiet")
        self.remove_button = button("Remove", self._remove, "quiet")
        self.add_button = button("Add…", self._offer_others, "quiet")
        self.reset_button = button("Reset", self._reset, "quiet")
        self.others = QMenu(self)
        editing = (self.up_button, self.down_button, self.remove_button, self.add_button, self.reset_button)
        heading = row(self._source, self.open_button, *editing, grow=self._source)
        panes = (card(self.table), 48), (card(heading, self.passage, grow=self.passage), 52)
        self.setLayout(column(split(Qt.Orientation.Vertical, *panes)))
        for action in editing:
            action.setVisible(can_edit)
        for keys, action in zip(("Alt+Up", "Alt+Down", "Delete"), editing if can_edit else (), strict=False):
            on_keys(self.table, action.click, keys)
            action.setToolTip(f"{keys}, in the table")
        self.table.picked.connect(self._show_document)

    @property
    def is_edited(self) -> bool:
        """These are no longer the documents that the answer was given."""
        return self._order != list(range(len(self._answer.query.documents)))

    @property
    def chosen_ids(self) -> tuple[str, ...]:
        """There are no chosen ids while the documents are as the retriever gave them."""
        is_chosen = self._were_chosen or self.is_edited
        return tuple(self._documents[place].id for place in self._order) if is_chosen else ()

    @property
    def _documents(self) -> tuple[Document, ...]:
        return self._answer.query.documents + self._unread

    def show_answer(self, answer: Answer) -> None:
        self._answer = answer
        self._arrange(list(range(len(answer.query.documents))), answer.main_source)

    def choose(self, ids: Sequence[str]) -> None:
        order = places_of(ids, self._documents, "The answer")
        self._arrange(order, order[0])

    def _arrange(self, order: list[int], selected: int) -> None:
        self._order = order
        self.table.show_table(replace(document_table(self._answer, self._unread), rows=order))
        self.table.select(selected)
        self._show_document(selected)
        self.edited.emit()

    def _show_document(self, place: int) -> None:
        document, answer = self._documents[place], self._answer
        lead = f"{MARKS['neutral']} The answer rests on " if place in answer.rests_on else ""
        self._source.setText(lead + visible(document.source))
        text = Span(visible(document.text.strip(), keep="\n\t"))
        self.passage.show_spans([text, Span(f"\n\n{legend(answer)}", "muted")])
        self.open_button.setVisible(file_of(document, self._search) is not None)
        self.up_button.setEnabled(place != self._order[0])
        self.down_button.setEnabled(place != self._order[-1])
        self.remove_button.setEnabled(len(self._order) > 1)
        self.reset_button.setEnabled(bool(self.chosen_ids))

    def _open_file(self) -> None:
        if path := file_of(self._documents[self.table.selected or 0], self._search):
            open_file(path)

    def _move(self, by: int) -> None:
        order, place = [*self._order], self.table.selected or 0
        at = order.index(place)
        order.insert(at + by, order.pop(at))
        self._arrange(order, place)

    def _remove(self) -> None:
        at = self._order.index(self.table.selected or 0)
        order = self._order[:at] + self._order[at + 1 :]
        self._arrange(order, order[min(at, len(order) - 1)])

    def _offer_others(self) -> None:
        self.others.clear()
        others = [(place, document) for place, document in enumerate(self._documents) if place not in self._order]
        has_room = len(self._order) < self._most
        if not (others and has_room):
            full = f"This reader reads up to {self._most} documents. Remove one first."
            self.others.addAction(full if others else "There is no other document to add.").setEnabled(False)
        for place, document in others:
            words = visible(excerpt(f"{document.name}: {document.text}", 80)).replace("&", "&&")
            self.others.addAction(words, partial(self._arrange, [*self._order, place], place)).setEnabled(has_room)
        self.others.popup(self.add_button.mapToGlobal(self.add_button.rect().bottomLeft()))

    def _reset(self) -> None:
        self._were_chosen = False
        self.show_answer(self._answer)
