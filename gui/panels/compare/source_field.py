"""A field for one source of logits. For a GGUF file it also asks how to run it."""

from PySide6.QtWidgets import QComboBox, QLineEdit

from engine.compare.sources.llama_cpp import PREFIX
from gui.widgets.basics import named
from gui.widgets.form import Field


class SourceField(Field):
    def __init__(self, name: str, placeholder: str) -> None:
        super().__init__(name, placeholder, files=True, folders=True)
        self.route = named(QComboBox(), f"How to run the {name.lower()}")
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

    def source(self) -> str | None:
        """The source as the command line spells it."""
        return f"{PREFIX}{self.text()} {self.arguments.text()}".strip() if self._runs_in_llama_cpp else self.text()

    @property
    def _is_gguf(self) -> bool:
        text = self.text() or ""
        return text.lower().endswith(".gguf") and not text.startswith(PREFIX)

    @property
    def _runs_in_llama_cpp(self) -> bool:
        return self._is_gguf and self.route.currentIndex() == 1

    def _show_choices(self) -> None:
        self.route.setVisible(self._is_gguf)
        self.arguments.setVisible(self._runs_in_llama_cpp)
