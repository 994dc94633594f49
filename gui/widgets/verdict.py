"""Every result opens with this card, which has one sentence and the figures under it."""

from collections.abc import Sequence

from PySide6.QtWidgets import QFrame, QGridLayout, QSizePolicy, QWidget

from engine.core.palette import MARKS
from engine.core.results import Summary
from gui.widgets.basics import GAP, PAD, STRETCH, TIGHT, WIDE, ElidedLabel, column, label, row, set_style, tooltip

_MOST_WARNINGS = 2
_MOST_LINES = 4
_MOST_CHARACTERS = 420


class VerdictCard(QFrame):
    """`chooser` is shown beside the badge, for a result that has several parts."""

    def __init__(self, warnings: Sequence[str] = (), chooser: QWidget | None = None) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.badge = label(role="strong")
        self.headline = label(role="headline", wrap=True)
        self._figures: list[tuple[ElidedLabel, ElidedLabel]] = []
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(WIDE)
        self._grid.setVerticalSpacing(0)
        self._grid.setContentsMargins(0, TIGHT, 0, 0)
        top = row(self.badge, STRETCH, *([chooser] if chooser else []))
        layout = column(top, self.headline, row(self._grid, STRETCH), *_warning_lines(warnings), spacing=TIGHT)
        layout.setContentsMargins(PAD, GAP + TIGHT, PAD, GAP + TIGHT)
        self.setLayout(layout)

    def show_summary(self, summary: Summary) -> None:
        self.badge.setText(f"{MARKS[summary.tone]} {summary.badge}")
        set_style(self.badge, tone=summary.tone)
        shown = "\n".join(summary.headline.split("\n")[:_MOST_LINES])[:_MOST_CHARACTERS]
        is_cut = shown != summary.headline
        self.headline.setText(f"{shown}…" if is_cut else shown)
        self.headline.setToolTip(tooltip(summary.headline) if is_cut else "")
        while len(self._figures) < len(summary.figures):
            self._figures.append(pair := (ElidedLabel(role="figure"), ElidedLabel(role="caption")))
            for line, widget in enumerate(pair):
                widget.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)  # cut only if need be
                self._grid.addWidget(widget, line, len(self._figures))
        for index, (value, caption) in enumerate(self._figures):
            name, text = summary.figures[index] if index < len(summary.figures) else ("", "")
            value.setText(text)
            caption.setText(name)
            for widget in (value, caption):
                widget.setVisible(index < len(summary.figures))


def _warning_lines(warnings: Sequence[str]) -> list[ElidedLabel]:
    lines = [ElidedLabel(f"{MARKS['caution']} {warning}") for warning in warnings[:_MOST_WARNINGS]]
    if len(warnings) > _MOST_WARNINGS:
        lines.append(ElidedLabel(f"… and {len(warnings) - _MOST_WARNINGS} more, listed on the last tab"))
    for line in lines:
        line.setProperty("tone", "caution")
    return lines
