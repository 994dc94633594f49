"""Timing contenders fairly on a machine that may be doing other things."""

import math
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from engine.core.folders import HOME_VARIABLE
from tests.builders import PASSAGE
from tests.support import PROGRAM, ROOT


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None  # None if it could not be measured here
    at_least: float = -math.inf
    at_most: float = math.inf
    detail: str = ""

    @property
    def met(self):
        return None if self.value is None else self.at_least <= self.value <= self.at_most

    def __str__(self):
        if self.value is None:
            return f"not run  {self.name}: {self.detail}"
        if self.at_most == math.inf and self.at_least == -math.inf:
            return f"         {self.name}: {self.value:.3g}  {self.detail}"
        target = f"at least {self.at_least:g}" if self.at_most == math.inf else f"at most {self.at_most:g}"
        return f"{'met   ' if self.met else 'MISSED'}   {self.name}: {self.value:.3g} ({target})  {self.detail}"


def best_seconds(*contenders, rounds):
    """Each contender's shortest time. They take turns, so that a busy spell slows them all."""
    best = [math.inf] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            started = time.perf_counter()
            contender()
            best[index] = min(best[index], time.perf_counter() - started)
    return best


def program_cost(*arguments, home=None, watch_memory=True):
    """The wall seconds and peak resident bytes of the installed command. Its cache is in `home`, or empty."""
    with tempfile.TemporaryDirectory() as empty:
        started, environment = time.perf_counter(), os.environ | {HOME_VARIABLE: str(home or empty)}
        command, quiet = [PROGRAM, *map(str, arguments)], subprocess.DEVNULL
        process = subprocess.Popen(command, stdout=quiet, stderr=quiet, env=environment)
        watched, peak = psutil.Process(process.pid), 0
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.005)
        assert process.wait() == 0, arguments
        return time.perf_counter() - started, peak


def real_text():
    """WikiText if it is at hand, and otherwise our own short passage."""
    path = ROOT.parent / "shared/data/text/wikitext2-test-300k.txt"
    return path.read_text(encoding="utf-8") if path.exists() else PASSAGE.read_text(encoding="utf-8") * 100
