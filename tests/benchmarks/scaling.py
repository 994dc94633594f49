"""Ten times the rows. Time is measured in this process, so that start-up cannot flatter it; memory in a fresh one."""

from functools import partial

import numpy as np

from engine.compare.request import CompareRequest
from engine.core.progress import Progress
from engine.runs.comparing import run_comparison
from tests.benchmarks.kernel import logit_pair
from tests.benchmarks.measure import Figure, best_seconds, program_cost

ROWS, WIDTH = 50_000, 256


def run(scratch):
    jobs, peaks = [], []
    for rows in (ROWS, 10 * ROWS):
        paths = [str(scratch / f"{name}-{rows}.npy") for name in ("reference", "candidate")]
        for path, side in zip(paths, logit_pair(rows, WIDTH), strict=True):
            np.save(path, side.reshape(-1, 500, WIDTH))
        jobs.append(partial(run_comparison, CompareRequest(paths[0], (paths[1],)), Progress()))
        peaks.append(program_cost("compare", *paths, "--out", scratch / f"{rows}.ascope")[1])
    few, many = best_seconds(*jobs, rounds=5)
    yield Figure("Ten times the rows, times the time", many / few, at_most=11, detail=f"{many:.2f} against {few:.2f} s")
    yield Figure("Ten times the rows, peak bytes per extra row", (peaks[1] - peaks[0]) / (9 * ROWS), at_most=400)
