"""A saved run of a million rows: reopening it, moving about in it, and its report."""

import os
import statistics
import time
import zipfile

import numpy as np

from engine import api
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.statistics import aggregate
from engine.compare.display.charts import kl_per_row
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import Columns
from engine.compare.result import Comparison
from engine.core.results import Provenance
from gui.system import has_display
from tests.benchmarks.measure import Figure, best_seconds

_CONTEXT, _WIDTH, _SPIKES, _STEPS = 500, 50_000, 25, 30


def invented_run(row_count):
    """A run, and the rows of its spikes."""
    random, count = np.random.default_rng(0), row_count // _CONTEXT
    sequences = random.integers(_WIDTH, size=(count, _CONTEXT + 1))
    layout = Layout.of([f"sequence-{n}" for n in range(count)], sequences, [range(1, _CONTEXT + 1)] * count)
    columns = Columns.allocate(row_count)
    columns.kl[:] = random.lognormal(-5, 1, row_count)
    columns.kl[spikes := random.choice(row_count, _SPIKES, replace=False)] = 20
    columns.top_tokens[:] = random.integers(_WIDTH, size=(row_count, 1, 10))
    columns.top_tokens[random.random(row_count) < 0.1, 1, 0] = 0
    columns.argmax[:] = columns.top_tokens[:, :, 0]
    columns.top_logprobs[:] = -np.arange(10)[:, None] - random.exponential(size=(row_count, 1, 1, 2))
    columns.target_logprobs[:] = -random.exponential(size=(row_count, 2))
    candidate = Candidate("candidate", "invented", columns, aggregate(columns, layout), ())
    text = TokenText({token: b" w%x" % token for token in range(_WIDTH)})
    return Comparison("invented", Provenance.record("", ()), (), "reference", "", layout, (candidate,), text), spikes


def read_arrays(path):
    with zipfile.ZipFile(path) as archive:
        return [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]


def run(scratch):
    if not has_display():
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from PySide6.QtWidgets import QApplication

    from engine.models.devices import Compute
    from gui.panels.compare.live_jobs import LiveJobs
    from gui.panels.compare.view import ComparisonView
    from gui.shell.jobs import JobRunner
    from gui.shell.theme import apply_theme
    from gui.widgets.banner import Banner

    application = QApplication.instance() or QApplication([])
    apply_theme("light")
    runner = JobRunner(application)
    (small, _), (large, spikes) = invented_run(10_000), invented_run(1_000_000)
    api.save_run(large, path := scratch / "large.ascope")

    def shown(comparison):
        view = ComparisonView(comparison, LiveJobs(comparison, None, runner, Compute, Banner()))
        view.resize(1064, 620)
        view.show()
        application.processEvents()
        return view

    plain, reopened, on_screen = best_seconds(
        lambda: read_arrays(path), lambda: api.load_run(path), lambda: shown(api.load_run(path)).close(), rounds=5
    )
    yield Figure(
        "Reopening, times reading the arrays",
        reopened / plain,
        at_most=3,
        detail=f"{reopened:.2f} against {plain:.2f} s",
    )
    yield Figure("The same, up to its first paint", on_screen / plain, at_most=3, detail=f"{on_screen:.2f} s")

    def zoom(view, step):
        plot = view.pages.page.plot
        plot.fit() if step % 5 == 0 else plot.zoom(0.9)  # the widest views are the costly ones

    def select(view, step):
        view.pages.page.select(step * 7919 * 131 % len(view.comparison.layout))

    views = [shown(small), shown(large)]
    for name, tab, action in (("Zoom", "Text", zoom), ("Selection", "Text", select), ("Selection", "Rows", select)):
        seconds = [[], []]
        for step in range(_STEPS):
            for view, taken in zip(views, seconds, strict=True):
                view.pages.page.tabs.turn_to(tab)
                started = time.perf_counter()
                action(view, step)
                application.processEvents()
                taken.append(time.perf_counter() - started)
        few, many = map(statistics.median, seconds)
        detail = f"{many * 1000:.0f} against {few * 1000:.0f} ms"
        yield Figure(f"{name} with {tab} shown, times 10,000 rows", many / few, at_most=2, detail=detail)

    drawn = np.concatenate(
        [points.by_x[0][places] for points, places in kl_per_row(large.candidates[0]).sample(3000).items()]
    )
    yield Figure("Share of spikes drawn", np.isin(spikes, drawn).mean(), at_least=1)
    api.export(large, scratch / "report.html")
    yield Figure("The HTML report, MB", (scratch / "report.html").stat().st_size / 1e6, at_most=5)
