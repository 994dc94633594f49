"""Two dumps from the page cache, hashing included, against torch in float64 that hashes nothing."""

from functools import partial

import numpy as np

from engine.compare.request import CompareRequest
from engine.core.progress import Progress
from engine.runs.comparing import run_comparison
from tests.benchmarks.kernel import BATCHES, logit_pair, torch_rows
from tests.benchmarks.measure import Figure, best_seconds

FEW, MANY = 64, 704


def run(scratch):
    pair, contenders = logit_pair(MANY), []
    for rows in (FEW, MANY):
        paths = [scratch / f"{name}-{rows}.npy" for name in ("reference", "candidate")]
        for path, side in zip(paths, pair, strict=True):
            np.save(path, side[:rows])

        def peer(batch, paths=paths):
            torch_rows(*(np.load(path, mmap_mode="r") for path in paths), batch)

        request = CompareRequest(str(paths[0]), (str(paths[1]),))
        contenders += [partial(run_comparison, request, Progress()), *(partial(peer, batch) for batch in BATCHES)]
    few, many = np.reshape(best_seconds(*contenders, rounds=4), (2, -1))
    ours, theirs = ((many[side].min() - few[side].min()) / (MANY - FEW) for side in (slice(1), slice(1, None)))
    detail = f"{ours * 1e3:.2f} against {theirs * 1e3:.2f} ms a row"
    yield Figure("Dumps, times as fast as torch float64 per extra row", theirs / ours, at_least=2.5, detail=detail)
