"""BRIDGE: the plot that draws itself, for the results that have no presenter yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plot:
    title: str
    draw: Callable[[Any], object]
    height: float = 2.6
