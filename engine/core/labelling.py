"""Labels are placed round the dots of a chart. The window and reports both do so, each with its own measures."""

from dataclasses import dataclass
from itertools import product

import numpy as np

# In order of preference, with up positive. An interval runs up and down from a dot, and a frontier falls to its right.
_DIRECTIONS = (1, 1), (-1, -1), (1, 0), (-1, 0), (1, -1), (-1, 1), (0, 1), (0, -1)
_MOST_STEPS = 8


@dataclass(frozen=True)
class Placing:
    middle: np.ndarray  # [2]: of the label
    tip: np.ndarray | None  # [2]: where a line from the dot meets the label, if the label would be unclear without one


def place_labels(dots: np.ndarray, sizes: np.ndarray, room: tuple[float, float], gap: float) -> list[Placing]:
    """Put each label as near to its dot as it can be while inside `room`, and clear of all dots and other labels.

    `sizes` is [N, 2], and so are the first `dots`, from the lower left corner. Any further dots have no label. `gap` is
    the distance that clears a dot.
    """
    middles, halves = dots, np.full(dots.shape, 0.7 * gap)
    dots, placings = dots[: len(sizes)], []
    for index, (dot, half) in enumerate(zip(dots, sizes / 2, strict=True)):
        options = []
        for step, (order, direction) in product(range(_MOST_STEPS), enumerate(_DIRECTIONS)):
            reach = (gap + step * half[1] * 1.5) / np.hypot(*direction)
            middle = np.clip(dot + np.multiply(direction, half + reach), half, room - half)
            overlap = np.clip(halves + half - np.abs(middles - middle), 0, None).prod(axis=1).sum()
            distances = np.hypot(*np.clip(np.abs(dots - middle) - half, 0, None).T)
            is_unclear = step > 0 or bool((np.delete(distances, index) < 2 * distances[index]).any())
            options.append(((overlap, is_unclear, step, order), middle))
        (_, is_unclear, *_), middle = min(options, key=lambda option: option[0])
        placings.append(Placing(middle, np.clip(dot, middle - half, middle + half) if is_unclear else None))
        middles, halves = np.vstack([middles, middle]), np.vstack([halves, half])
    return placings
