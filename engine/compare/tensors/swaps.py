"""The tensors of two models of one architecture are paired, so that one's can stand in for the other's."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from engine.compare.running.tracing import cast
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.compare.sources.model import ModelSource
from engine.compare.sources.rounding import bytes_per_weight
from engine.core.errors import AnchorscopeError
from engine.models.gguf_loading import names_in_file
from engine.models.held import HeldWeight, stored_values
from engine.models.loading import LanguageModel, input_device, text_decoder

_TYPE_NAMES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Place:
    module: str
    parameter: str  # empty where a quantiser has a layer of its own, which is then swapped whole

    @property
    def path(self) -> str:
        return f"{self.module}.{self.parameter or 'weight'}".removeprefix(".")


@dataclass(eq=False)
class PairedTensor:
    name: str
    type: str
    byte_count: int
    differs: bool = False
    places: list[Place] = field(default_factory=list)  # embeddings that are tied to the head have two


def pair_tensors(reference: ModelSource, candidate: ModelSource) -> dict[str, PairedTensor]:
    """Give, by name, the candidate's matrices and any other tensor that differs. Both must be loaded."""
    ours, theirs = reference.forward.model, candidate.forward.model
    modules, describe = dict(theirs.named_modules()), _Describer(reference, candidate)
    inside = {*text_decoder(ours).modules(), *ours.get_output_embeddings().modules()}
    found: dict[object, PairedTensor] = {}
    for path, module in ours.named_modules():
        if module not in inside or not (own := _parameters(module)):
            continue
        if path not in modules:
            raise _unlike(f"{candidate.name} has no {path}")
        other = _parameters(modules[path])
        if own.keys() != other.keys() or not all(map(_is_plain, (*own.values(), *other.values()))):
            found[path] = describe.layer(Place(path, ""), modules[path])
            continue
        for name, weight in own.items():
            place = Place(path, name)
            if weight.shape != other[name].shape:
                raise _unlike(f"{place.path} has the shape {list(weight.shape)} against {list(other[name].shape)}")
            tensor = found.setdefault(id(other[name]), describe.parameter(place, other[name]))
            tensor.places.append(place)
            tensor.differs |= not _are_equal(weight, other[name])
    return {
        one.name: one
        for one in found.values()
        if one.differs or ours.get_submodule(one.places[0].module).get_parameter(one.places[0].parameter).ndim > 1
    }


@contextmanager
def swapped(into: LanguageModel, other: LanguageModel, places: Sequence[Place]) -> Iterator[None]:
    """Give one model the other's tensor for the length of the block."""
    with ExitStack() as undoing:
        for place in places:
            mine, theirs = into.get_submodule(place.module), other.get_submodule(place.module)
            if place.parameter:
                own = mine._parameters[place.parameter]
                undoing.callback(mine._parameters.__setitem__, place.parameter, own)
                mine._parameters[place.parameter] = _like(own, theirs._parameters[place.parameter])
            else:
                undoing.callback(setattr, mine, "forward", mine.forward)
                mine.forward = partial(_run_in, theirs.forward, into, other)
        yield


class _Describer:
    """A tensor goes by its name in the candidate's GGUF file or the reference's, and otherwise by the model's own."""

    def __init__(self, reference: ModelSource, candidate: ModelSource) -> None:
        self._candidate = candidate
        self._stored = {tensor.name: tensor for header in candidate.files.headers for tensor in header.tensors}
        self._names: dict[str, list[str]] = {}
        for side in (reference, candidate):
            if isinstance(side, GgufWeightsSource):
                self._names = names_in_file(side.forward.model, side.file.architecture, side.file.tensors)

    def parameter(self, place: Place, weight: torch.Tensor) -> PairedTensor:
        names, candidate = self._names.get(place.path, [place.path]), self._candidate
        name = " + ".join(names)  # a model may join the gates of its experts with their other halves
        stored = [self._stored[one] for one in {*names, place.path} if one in self._stored]
        if candidate.variant and weight in candidate.rounded:
            byte_count = math.ceil(weight.numel() * bytes_per_weight(candidate.variant))
            return PairedTensor(name, candidate.variant.upper(), byte_count)
        if stored and candidate.dtype == candidate.context.dtype:
            kinds = "/".join(sorted({one.type for one in stored}))
            return PairedTensor(name, kinds, sum(one.byte_count for one in stored))
        held = stored_values(weight)
        return PairedTensor(name, _TYPE_NAMES.get(held.dtype, str(held.dtype)), held.nbytes)

    def layer(self, place: Place, module: torch.nn.Module) -> PairedTensor:
        stored = sum(one.byte_count for name, one in self._stored.items() if name.startswith(f"{place.module}."))
        byte_count = stored or sum(values.nbytes for values in (*module.parameters(), *module.buffers()))
        name = " + ".join(self._names.get(place.path, [place.path]))
        return PairedTensor(name, str(self._candidate.plan.quantization or "other"), byte_count, True, [place])


def _parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(module.named_parameters(recurse=False))


def _is_plain(weight: torch.Tensor) -> bool:
    return type(weight) in (HeldWeight, torch.nn.Parameter) and weight.dtype in _TYPE_NAMES and not weight.is_meta


def _are_equal(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    pieces = (torch.atleast_2d(stored_values(side)).flatten(0, -2).split(_ROWS_AT_ONCE) for side in (ours, theirs))
    return all(torch.equal(a.float(), b.to(a.device).float()) for a, b in zip(*pieces, strict=True))


def _like(own: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    if not isinstance(own, HeldWeight):
        return stored_values(other).to(own.device, own.dtype)
    if isinstance(other, HeldWeight):
        return HeldWeight(other.kept, own.dtype, own.device, other.block_type)
    return HeldWeight(other.detach(), own.dtype, own.device)


def _run_in(forward: Callable[..., Any], into: LanguageModel, other: LanguageModel, *given: Any, **named: Any) -> Any:
    given, named = cast((given, named), into.dtype, other.dtype, input_device(other))
    return cast(forward(*given, **named), other.dtype, into.dtype, input_device(into))


def _unlike(difference: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"The two models' tensors cannot be paired: {difference}.", "Find the layer instead, with `drift`."
    )
