"""File › Cached references."""

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QLabel

from engine import api
from gui.shell.cache import CacheDialog


def shown(user):
    user.wait()
    return next(dialog for dialog in user.window.findChildren(CacheDialog) if dialog.isVisible())


def test_a_reference_is_listed_and_cleared(user, tiny_model, tokens):
    api.compare(tiny_model, variants=["q4_0"], tokens=tokens)
    [action] = [action for action in user.window.findChildren(QAction) if action.text() == "Cac&hed references…"]
    action.trigger()
    dialog = shown(user)
    assert "1 reference" in dialog.verdict.headline.text()
    assert tiny_model.name in [label.text() for label in dialog.findChildren(QLabel)]
    user.click(dialog.clear_button)
    dialog = shown(user)
    assert "was freed" in dialog.verdict.headline.text()
    assert not dialog.clear_button.isEnabled()
    assert not api.cache().references
