"""Many files are worked on at once, in threads, with one account of the bytes done."""

import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TypeVar

from engine.core.errors import Cancelled
from engine.core.progress import Event, Progress, Step
from engine.core.wording import size

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Advance = Callable[[int], None]  # counts bytes as done, and raises once the work should stop

_SECONDS_BETWEEN_COUNTS = 0.05
_SMALL_BYTES = 2**16  # below this the interpreter does most of the work, and threads only queue for it


def in_parallel(
    work: Callable[[Item, Advance], Outcome],
    sizes: Mapping[Item, int],
    stage: str,
    progress: Progress,
    threads: int | None = None,
) -> dict[Item, Outcome]:
    """Return each item's outcome, in the order given. The largest start first, so that the threads end together."""
    total = sum(sizes.values())
    waiting = deque(sorted((item for item in sizes if sizes[item] >= _SMALL_BYTES), key=sizes.__getitem__))
    small = deque(item for item in sizes if sizes[item] < _SMALL_BYTES)
    outcomes: dict[Item, Outcome] = {}
    done: deque[int] = deque()
    stop = threading.Event()

    def advance(byte_count: int) -> None:
        if stop.is_set():
            raise Cancelled
        done.append(byte_count)

    def drain(*queues: deque[Item]) -> None:
        for queue in queues:
            while not stop.is_set():
                try:
                    item = queue.pop()
                except IndexError:
                    break
                outcomes[item] = work(item, advance)

    def with_bytes(step: Event) -> None:
        assert isinstance(step, Step)
        progress.report(replace(step, stage=f"{stage}: {size((step.fraction or 0) * total)} of {size(total)}"))

    meter = Progress(with_bytes)
    meter.stage(stage, total)
    helpers = min((threads or os.cpu_count() or 1) - 1, len(waiting))
    with ThreadPoolExecutor(1 + helpers) as pool:
        try:
            running = {pool.submit(drain, small, waiting), *(pool.submit(drain, waiting) for _ in range(helpers))}
            while running:  # only this thread reports, since a listener need not be safe in others
                ended, running = wait(running, _SECONDS_BETWEEN_COUNTS, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                progress.check()
                meter.advance(sum(done.popleft() for _ in range(len(done))))
        finally:
            stop.set()
    return {item: outcomes[item] for item in sizes}
