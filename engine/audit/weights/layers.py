"""Whether a layer lacks a tensor that the layers like it have.

Layers may differ by design: a hybrid alternates kinds, a mixture of experts may start dense, some share keys and
values, and the first or the last often has a part more or less. So a layer is held only against those that have all
of its tensors, and the outcome is a warning. No design has half of a block, so that alone is certain.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from engine.core.findings import AuditLog
from engine.core.wording import count
from engine.models.tensors import Tensor, layer_of, natural_order

_FEED_FORWARD = re.compile(
    r"(?:^|\.)(?:(?:gate|up|down|gate_up)_proj|ffn_(?:gate|up|down)(?:_exps)?|fc[12]|w[123])\.weight$"
)
_ATTENTION = re.compile(
    r"(?:^|\.)(?:(?:[qkvo]|qkv|out|c)_proj|c_attn|c_fc|query|key|value|query_key_value|attn_(?:[qkv]|qkv|output)"
    r"|(?:input|post_attention)_layernorm)\.weight$"
)
# Keys and values are left out, since a layer may share another's.
_IN_BLOCK = re.compile(r"(?:(?:gate|up|down|[qo])_proj|ffn_(?:gate|up|down)|attn_(?:q|output)|fc[12]|w[123])\.weight$")
# A stack whose layers begin with a norm also ends with one.
_NORMS = {"model.layers.0.input_layernorm.weight": "model.norm.weight", "blk.0.attn_norm.weight": "output_norm.weight"}
_MOST_KINDS = 200  # of layer in one stack, since each is held against every other
NEXT_STEP = "Unless the model is built so, a loader would fill it with random values. Get or convert it again."


def check(tensors: Iterable[Tensor], audit_log: AuditLog) -> None:
    for stack, layers in _stacks(tensors).items():
        for index, lacking, peers in _gaps(layers):
            verb = "has" if peers == 1 else "have"
            message = f"It is missing, though {count(peers, 'other layer')} of its kind {verb} one."
            if rest := lacking[1:]:
                message += f" Its layer lacks {count(len(rest), 'more tensor')}."
            audit_log.add(f"{stack}{index}.{lacking[0]}", "warning", message, NEXT_STEP)


def lost(tensors: Sequence[Tensor]) -> Iterator[str]:
    """The final norm if it is absent, and for each layer that holds only a part of a block, a tensor that it lacks."""
    names = {tensor.name for tensor in tensors}
    if not any(re.search(r"norm|ln_", name) and not layer_of(name) for name in names):
        yield from (last for first, last in _NORMS.items() if first in names)
    for stack, layers in _stacks(tensors).items():
        for index, lacking, _ in _gaps(layers):
            begun = set(filter(None, map(_block_of, layers[index])))
            if name := next((name for name in lacking if _block_of(name) in begun), None):
                yield f"{stack}{index}.{name}"


def _block_of(name: str) -> tuple[str, bool] | None:
    match = _IN_BLOCK.search(name)
    return (name[: match.start()], bool(_FEED_FORWARD.search(name))) if match else None


def _stacks(tensors: Iterable[Tensor]) -> dict[str, dict[int, frozenset[str]]]:
    """The names within each layer of each stack."""
    stacks: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for tensor in tensors:
        if place := layer_of(tensor.name):
            stack, index = place
            stacks[stack][index].add(tensor.name[len(stack) :].partition(".")[2])
    return {stack: {index: frozenset(names) for index, names in layers.items()} for stack, layers in stacks.items()}


def _gaps(layers: dict[int, frozenset[str]]) -> Iterator[tuple[int, list[str], int]]:
    """Each layer that lacks something, what it lacks, and how many layers have that."""
    kinds = Counter(layers.values())
    common = [kind for kind, _ in kinds.most_common(_MOST_KINDS)]
    fuller_kinds = {kind: next((other for other in common if other > kind), None) for kind in common}
    ends = min(layers), max(layers)
    for index, held in sorted(layers.items()):
        if (fuller := fuller_kinds.get(held)) is None or kinds[held] > kinds[fuller]:
            continue
        lacking = set(fuller - held)
        if kinds[held] > 1:  # a pattern is design, unless it breaks a feed-forward block
            lacking = set(filter(_FEED_FORWARD.search, lacking)) if any(map(_FEED_FORWARD.search, held)) else set()
        elif index in ends or kinds[fuller] == 1:
            lacking = {name for name in lacking if _FEED_FORWARD.search(name) or _ATTENTION.search(name)}
        if lacking:
            yield index, sorted(lacking, key=natural_order), kinds[fuller]
