"""A value for each tensor is drawn as a map, with a column for each layer and a row for each kind of tensor.

Those outside the layers, such as the embeddings, come after the last.
"""

import re
from collections.abc import Sequence

import numpy as np

from engine.core.chart import Axis, Chart, Image, Targets
from engine.core.palette import Colour
from engine.models.tensors import layer_of

_MOST_TICKS = 16
_INCHES_PER_KIND = 0.22


def tensor_map(
    title: str, names: Sequence[str], shades: np.ndarray, key: Sequence[tuple[float, str]], colour: Colour
) -> Chart:
    """`shades` are from 0 to 1, and `key` says what some of them stand for. A cell leads to its place in `names`."""
    layers, kinds = [layer_of(name) for name in names], list(map(_kind_of, names))
    depth = 1 + max((layer[1] for layer in layers if layer), default=-1)
    listed = sorted(dict(zip(kinds, layers, strict=True)).items(), key=lambda kind: (kind[1] is None, kind[0]))
    place_of = {kind: place for place, (kind, _) in enumerate(listed)}
    x, y = np.array([layer[1] if layer else depth for layer in layers]), np.array([place_of[kind] for kind in kinds])
    values = np.zeros((len(place_of), x.max() + 1))
    np.maximum.at(values, (y, x), shades)
    step = -(-depth // _MOST_TICKS) or 1
    ticks = [(float(layer), str(layer)) for layer in range(0, depth, step)]
    order = np.lexsort((x, y))
    return Chart(
        title,
        Axis("layer", low=-0.5, high=x.max() + 0.5, ticks=ticks),
        Axis.of_categories(list(place_of), inverted=True),
        [Image(values, key, colour=colour)],
        height=0.9 + _INCHES_PER_KIND * len(place_of),
        targets=Targets(x[order], y[order], row_of=order.item),
    )


def _kind_of(name: str) -> str:
    """Drop the layer's number and all before it. Separate experts share a row."""
    kinds = (
        re.sub(r"\.\d+(?=\.)", "", re.sub(r"^.*?\.\d+\.|^model\.|\.weight$", "", one)) for one in name.split(" + ")
    )
    return " + ".join(kinds)
