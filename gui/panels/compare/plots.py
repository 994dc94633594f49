"""KL against the rows, while a comparison is running."""

import numpy as np

from engine.compare.display.charts import kl_so_far
from engine.compare.running.fresh_rows import FreshRows
from engine.core.wording import number
from gui.widgets.chart import ChartView


class LivePlot(ChartView):
    def __init__(self) -> None:
        super().__init__(kl_so_far(np.empty(0)))
        self.setFixedHeight(170)
        self.restart()

    def restart(self) -> None:
        self._name, self._kl, self._done = "", np.empty(0), 0
        self.show_chart(kl_so_far(self._kl))

    def add(self, fresh: FreshRows) -> str:
        """Take in more rows, and say where the comparison stands."""
        if fresh.name != self._name:
            self._name, self._kl, self._done = fresh.name, np.full(fresh.row_count, np.nan), 0
        self._kl[fresh.rows] = fresh.kl
        self._done += len(fresh.rows)
        self.show_chart(kl_so_far(self._kl))
        finite = self._kl[np.isfinite(self._kl)]
        return (
            f"Partial result for {fresh.name}: mean KL {number(finite.mean() if len(finite) else None)} "
            f"over {self._done:,} of {fresh.row_count:,} rows"
        )
