"""Both themes are our own palettes on Fusion, because Qt's colour-scheme switch does nothing on bare X11."""

from dataclasses import asdict
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

import resources
from engine.core.palette import DARK, LIGHT

THEMES = ("system", "light", "dark")

_Role = QPalette.ColorRole


def apply_theme(name: str) -> None:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    system_is_dark = application.styleHints().colorScheme() == Qt.ColorScheme.Dark
    colours = DARK if name == "dark" or (name == "system" and system_is_dark) else LIGHT
    fields = asdict(colours) | {icon: (resources.ICONS / f"{icon}.svg").as_posix() for icon in ("chevron", "tick")}
    sheet = Template((resources.TEMPLATES / "window.qss").read_text(encoding="utf-8")).safe_substitute(fields)
    if sheet == application.styleSheet():
        return
    palette = QPalette(QColor(colours.surface), QColor(colours.window))
    for colour, roles in (
        (colours.surface, (_Role.Base, _Role.ToolTipBase)),
        (colours.text, (_Role.Text, _Role.WindowText, _Role.ButtonText, _Role.ToolTipText, _Role.HighlightedText)),
        (colours.muted, (_Role.PlaceholderText,)),
        (colours.selection, (_Role.Highlight,)),
        (colours.accent, (_Role.Accent, _Role.Link)),
    ):
        for role in roles:
            palette.setColor(role, QColor(colour))
    if not application.styleSheet():
        application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(sheet)  # last: its StyleChange event is what makes plots and text views redraw
