"""This view shows a question's passages, with the sentences that matter marked in them."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QWidget

from engine.core.files import stays_inside
from engine.core.wording import visible
from engine.reader.corpus.files import is_corpus
from engine.reader.presenter import signed
from engine.reader.queries import Document
from engine.reader.result import Answer, Draft, Search
from engine.reader.sentences import Sentence
from gui.widgets.basics import GAP, STRETCH, TIGHT, ElidedLabel, button, card, column, label, row, scrolling
from gui.widgets.text_view import Span, TextView

_LEAST_FULL_SHADE = 3.0  # nats, so that a slight effect looks slight even when it is the largest
_FAINTEST_SHADE = 0.1
_LONGEST_SHOWN = 4000  # characters of a user's own document, after its last marked sentence


def file_of(document: Document, search: Search | None) -> Path | None:
    """A saved run may come from anyone, so only a kind of file that a corpus is made of is ever opened."""
    name = str(document.metadata.get("file", ""))
    if not (search and stays_inside(name)) or search.folder.startswith(("//", "\\\\")):
        return None
    path = Path(search.folder, name).expanduser()
    return path if path.is_absolute() and path.is_file() and is_corpus(path.resolve()) else None


def open_file(path: Path) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(path))


class EvidenceView(QWidget):
    def __init__(self, search: Search | None = None, *, is_narrow: bool = False) -> None:
        super().__init__()
        self._search, self._is_narrow = search, is_narrow
        self._draft: Draft | None = None
        self.passages: list[TextView] = []
        self.legend = label(role="muted", wrap=True)
        self._cards: list[QWidget] = []
        self._list = column(STRETCH)
        self._area = scrolling(self._list)
        self.setLayout(column(self.legend, self._area, grow=self._area, spacing=TIGHT))

    def show_answer(self, answer: Answer) -> None:
        self.show_draft(Draft(answer.query, answer.evidence, answer.read))
        if not answer.found:
            self.legend.setText("These are the nearest passages. None of their sentences scores enough to be evidence.")

    def show_draft(self, draft: Draft) -> None:
        """A draft that only has more of the answer changes nothing here."""
        if self._draft and (self._draft.query, self._draft.read) == (draft.query, draft.read):
            return
        self._draft, self.passages = draft, []
        while self._cards:
            self._cards[-1].hide()
            self._cards.pop().deleteLater()
        for place, document in enumerate(draft.query.documents):
            self._cards.append(self._card(place, document, draft))
            self._list.insertWidget(place, self._cards[-1])
        self._area.verticalScrollBar().setValue(0)
        self.mark()

    def mark(self) -> None:
        """Mark the sentences that the model reads or, if it reads whole documents, the best one."""
        assert self._draft
        read, best = self._draft.read, [own.sentence for own in self._draft.evidence[:1]]
        self._paint({own: partial(Span, marked=True) for own in read or best})
        words = "The model reads only the marked sentences." if read else "The best sentence is marked."
        self.legend.setText(words if best else "")

    def shade(self, effects: Mapping[Sentence, float], legend: str) -> None:
        full = max(*effects.values(), _LEAST_FULL_SHADE)
        shares = {own: effect / full for own, effect in effects.items()}
        read = self._draft.read if self._draft else ()
        styles = {
            own: partial(Span, bold=own in read, shade=share if share >= _FAINTEST_SHADE else 0)
            for own, share in shares.items()
            if own in read or share >= _FAINTEST_SHADE
        }
        self._paint(styles)
        self.legend.setText(legend)

    def _card(self, place: int, document: Document, draft: Draft) -> QWidget:
        self.passages.append(text := TextView(f"Passage {place + 1}"))
        text.fit_height()
        best = next((own for own in draft.evidence if own.sentence.document == place), None)
        source = best.sentence.source(draft.query.documents) if best else document.source
        title = ElidedLabel(f"{place + 1}  {visible(document.name)}", "strong")
        where = ElidedLabel(visible(source), "muted")
        score = label(f"score {signed(best.score)}" if best else "", "muted")
        path = file_of(document, self._search)
        opener = [button("Open file", partial(open_file, path), "quiet")] if path else []
        if self._is_narrow:
            lines = column(row(title, score, grow=title), row(where, *opener, grow=where), spacing=0)
            lines.setContentsMargins(TIGHT, 0, TIGHT, 0)
            return card(column(lines, text, spacing=0))
        heading = row(title, where, score, *opener, spacing=2 * GAP)
        heading.setContentsMargins(TIGHT, 0, 0 if path else TIGHT, 0)
        where.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        for part, share in enumerate((3, 2)):
            heading.setStretch(part, share)
        return card(column(heading, text, spacing=0))

    def _paint(self, styles: Mapping[Sentence, Callable[[str], Span]]) -> None:
        assert self._draft
        for place, (view, document) in enumerate(zip(self.passages, self._draft.query.documents, strict=True)):
            text, spans, end = document.text, [], 0
            for own in sorted(own for own in styles if own.document == place):
                spans += [Span(_shown(text[end : own.start]), "muted"), styles[own](_shown(text[own.start : own.end]))]
                end = own.end
            rest = text[end:].rstrip()
            view.show_spans([*spans, Span(_shown(rest[:_LONGEST_SHOWN]) + "…" * (len(rest) > _LONGEST_SHOWN), "muted")])


def _shown(text: str) -> str:
    return visible(re.sub(r"\n\s*\n", "\n", text), keep="\n\t")
