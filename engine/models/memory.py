"""This module finds how much main memory this process may still take, and sets how it is taken."""

import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
# For each version of cgroups: its folder, and the names of its limit, its use, and the file cache within that use.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # as glibc numbers them
_NEW_OBJECTS = 50_000  # between searches for cycles; importing transformers makes a million


def tune_for_models() -> None:
    """Set up a process that is our own, before torch is imported. A program that calls the engine is left alone."""
    gc.set_threshold(_NEW_OBJECTS)  # `gc.freeze` would quicken the exit too, but triton would then report leaks
    if platform.libc_ver()[0] == "glibc":
        # By default each large activation is given back and faulted in again, which is a tenth of a pass's time.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**27)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages, as for a batch of logits


def give_back_memory() -> None:
    """Return what an unloaded model took to the system, so that it counts as free for the next one."""
    gc.collect()  # a model holds reference cycles
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_memory(cap: int | None = None, sharers: int = 1) -> int:
    """Return the least that the machine, a container, `ulimit` and `cap` leave. `sharers` split the first two."""
    used = psutil.Process().memory_info()
    room = [min([psutil.virtual_memory().available, *_cgroup_room()]) // sharers]
    room += [] if cap is None else [cap - used.rss]
    if sys.platform == "linux":
        import resource

        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - taken)
    return max(0, min(room))


def _cgroup_room() -> list[int]:
    """A limit may be set on this process's group, or on any group above it."""
    room = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _CGROUP_FILES:
                limit, use, cache = _CGROUP_FILES[controller]
                for name in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError, KeyError):  # no such group here, or its limit is "max"
                        folder = _CGROUPS / controller / name
                        stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                        taken = int((folder / use).read_text()) - int(stats[cache])
                        room.append(int((folder / limit).read_text()) - taken)
    return room
