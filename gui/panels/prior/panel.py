"""The Prior panel's form, and querying an open prior."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QWidget

from engine.core.results import Result
from engine.models.devices import Compute
from engine.opening import Ingredient
from engine.prior.fitting import Settings
from engine.prior.jobs import DEFAULT_ENCODER, FitRequest, PredictRequest, fit, predict
from engine.prior.result import Ranking
from gui.panels.prior.view import RankingView
from gui.shell.catalogue import PanelEntry
from gui.shell.jobs import JobRunner
from gui.shell.panel import Panel
from gui.widgets.form import Field, Form

_DEFAULTS = Settings()


class PriorPanel(Panel[Ranking]):
    def __init__(self, entry: PanelEntry, runner: JobRunner, compute: Callable[[], Compute]) -> None:
        super().__init__(entry, runner, compute)
        self.records = Field(
            "Journal", "JSON Lines: task_id, text or query, topology, utility and tokens for each run", files=True
        )
        self.out = Field("Save the prior in", "A new or empty folder", folders=True)
        self.encoder = Field("Encoder", f"For texts: the journal’s embedder, or else {DEFAULT_ENCODER}", folders=True)
        self.gamma = Field("Sharpness γ", str(_DEFAULTS.gamma))
        self.cost_weight = Field("Cost weight λ", str(_DEFAULTS.cost_weight))
        self.temperature = Field("Temperature β", str(_DEFAULTS.temperature))
        self.capacity = Field("Code limit", str(_DEFAULTS.capacity))
        introduction = (
            "Each task becomes an anchor task that remembers which graphs paid. "
            "To query a prior you already have, open its folder."
        )
        self.form = Form(introduction, "Fit", self.on_start)
        for field in (self.records, self.out, self.encoder):
            self.form.add(field)
        self.form.add(self.gamma, self.cost_weight)
        self.form.add(self.temperature, self.capacity)
        self.assemble()

    def submit(self) -> None:
        settings = Settings(
            self.gamma.number(float, _DEFAULTS.gamma),
            self.cost_weight.number(float, _DEFAULTS.cost_weight),
            self.temperature.number(float, _DEFAULTS.temperature),
            self.capacity.number(int, _DEFAULTS.capacity, lowest=1),
        )
        request = FitRequest(
            self.records.required_path(),
            self.out.required_path(),
            settings,
            self.encoder.text(),
            compute=self.compute(),
        )
        self.start("Fitting", fit, request, needs_model=True)

    def build_view(self, result: Ranking) -> QWidget:
        view = RankingView(result)
        view.text_asked.connect(self._rank_text)
        view.file_asked.connect(self._rank_file)
        return view

    def finish(self, request: object, result: Result) -> None:
        if isinstance(request, FitRequest):
            self.saved.emit(request.out)
        super().finish(request, result)

    def take(self, ingredient: Ingredient) -> None:
        self.records.set(ingredient.path)

    def _rank_text(self, text: str, temperature: float) -> None:
        self._rank(text, None, temperature)

    def _rank_file(self, path: str, temperature: float) -> None:
        self._rank(None, Path(path), temperature)

    def _rank(self, text: str | None, queries: Path | None, temperature: float) -> None:
        if opened := self.result:
            request = PredictRequest(
                Path(opened.source).expanduser(), text, queries, temperature, opened=opened, compute=self.compute()
            )
            self.start("Ranking", predict, request, needs_model=True)
