"""Several processes may share a comparison under `torchrun`. A process that runs alone imports no torch here."""

import heapq
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.models.devices import Compute

T = TypeVar("T")

# Ranks meet only at the start and at the end, so one may wait for as long as the slowest works. A dead one is noticed
# at once, by its closed connection.
_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def launched(cls) -> "ProcessGroup":
        """Give the group that `torchrun` started this process in."""
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            return cls()
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, default)) for name, default in names.items()))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, compute: Compute) -> Iterator[Compute]:
        """Connect the ranks, and give this one its share of the machine: a GPU of its own, or some of the cores."""
        if self.size == 1:
            yield compute
            return
        import torch
        from torch import distributed

        compute = replace(compute, threads=compute.threads or torch.get_num_threads(), sharers=self.local_size)
        # Not through `choose_device`, which would make every rank take memory on the first GPU.
        if on_gpus := compute.device.startswith(("auto", "cuda")) and torch.cuda.is_available():
            if ":" in compute.device or self.local_size > torch.cuda.device_count():
                raise AnchorscopeError(
                    "Under torchrun each rank takes a GPU of its own, and there are too few, or one was named.",
                    "Start at most one rank for each GPU, and choose them with CUDA_VISIBLE_DEVICES.",
                )
            torch.cuda.set_device(self.local_rank)
            compute = replace(compute, device=f"cuda:{self.local_rank}")
        distributed.init_process_group("nccl" if on_gpus else "gloo", timeout=_TIMEOUT)
        try:
            yield compute
        finally:
            distributed.destroy_process_group()

    def gather(self, value: T) -> list[T]:
        """Wait for all ranks, and give their values in order of rank."""
        if self.size == 1:
            return [value]
        from torch import distributed

        values: list[Any] = [None] * self.size
        try:
            distributed.all_gather_object(values, value)
        except RuntimeError as error:
            raise AnchorscopeError(
                f"Rank {self.rank} lost touch with another rank.", "See what that one printed."
            ) from error
        return values

    def share(self, passes: np.ndarray, pending: np.ndarray) -> np.ndarray:
        """Give this rank's pending rows. Each pass goes whole, the longest first, to the rank that has least so far."""
        if self.size == 1:
            return pending
        lengths = np.bincount(passes, pending)
        owner, loads = np.zeros(len(lengths), np.int64), [(0.0, rank) for rank in range(self.size)]
        for index in np.argsort(-lengths, kind="stable").tolist():
            load, owner[index] = loads[0]
            heapq.heapreplace(loads, (load + lengths[index], loads[0][1]))
        mine: np.ndarray = pending & (owner[passes] == self.rank)
        return mine
