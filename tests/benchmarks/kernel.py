"""The row kernel against torch in float64."""

from functools import partial

import numpy as np
import torch

from engine.compare.kernels.columns import TOP_TOKENS, Columns
from engine.compare.kernels.cpu import RowKernel
from tests.benchmarks.measure import Figure, best_seconds

WIDTH = 151_936
ROWS = 256
BATCHES = (2, 4, 8, 16)  # torch is given the one that suits it best


def logit_pair(rows, width=WIDTH):
    random = np.random.default_rng(0)
    reference = random.standard_normal((rows, width), np.float32) * 3
    return reference, reference + random.standard_normal((rows, width), np.float32) * 0.3


def torch_rows(reference, candidate, batch, top=TOP_TOKENS):
    """What the kernel records, or with `top=0` only KL, both argmaxes and the largest difference. It returns KL."""
    kl = []
    for start in range(0, len(reference), batch):
        r, c = (torch.from_numpy(np.array(side[start : start + batch], np.float64)) for side in (reference, candidate))
        a, b = r.log_softmax(-1), c.log_softmax(-1)
        kl.append((a.exp() * (a - b)).sum(-1))
        (r - c).abs().max(-1)
        for side in (a, b):
            tokens = side.topk(top).indices if top else side.argmax(-1, keepdim=True)
            a.gather(-1, tokens), b.gather(-1, tokens)
    return torch.cat(kl).numpy()


def run(scratch):
    reference, candidate = logit_pair(ROWS)
    columns, targets = Columns.allocate(ROWS), np.zeros(ROWS, np.int64)
    with RowKernel(torch.get_num_threads()) as kernel:
        peers = [partial(torch_rows, reference, candidate, batch, top) for top in (TOP_TOKENS, 0) for batch in BATCHES]
        ours, *theirs = best_seconds(partial(kernel.compare, reference, candidate, targets, columns), *peers, rounds=5)
    for name, seconds in (
        ("doing the same", min(theirs[: len(BATCHES)])),
        ("without top tokens", min(theirs[len(BATCHES) :])),
    ):
        detail = f"{ours / ROWS * 1e3:.2f} against {seconds / ROWS * 1e3:.2f} ms a row"
        yield Figure(f"Row kernel, times as fast as torch float64 {name}", seconds / ours, at_least=5, detail=detail)
    yield Figure(
        "Row kernel, largest KL error", np.abs(columns.kl - torch_rows(reference, candidate, 4)).max(), at_most=1e-12
    )
