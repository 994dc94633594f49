"""Timing contenders fairly on a machine that may be doing other things."""

import math
import time
from dataclasses import dataclass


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
