"""The GPU's row kernel, with all that it records, against a copy of the same logits on the device."""

import numpy as np
import torch

from engine.compare.kernels.columns import Columns
from engine.compare.kernels.device import DeviceKernel
from tests.benchmarks.kernel import logit_pair
from tests.benchmarks.measure import Figure, best_seconds

ROWS = 4096
NAME = "Triton kernel, share of copy bandwidth"


def run(scratch):
    if not torch.cuda.is_available():
        yield Figure(NAME, None, detail="there is no CUDA device")
        return
    pair = [torch.from_numpy(side).cuda() for side in logit_pair(ROWS)]
    spare, warnings = torch.empty_like(pair[0]), []
    kernel, columns, targets = DeviceKernel(warnings.append), Columns.allocate(ROWS), np.zeros(ROWS, np.int64)

    def copy():
        spare.copy_(pair[0])  # it reads one side and writes as much: the bytes that the kernel reads
        torch.cuda.synchronize()

    ours, theirs = best_seconds(lambda: kernel.compare(*pair, targets, columns), copy, rounds=10)
    yield Figure(NAME, theirs / ours, at_least=0.5, detail=" ".join([torch.cuda.get_device_name(), *warnings]))
