"""This module holds what was found of one candidate, with its mismatches, and ranks several candidates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from engine.compare.analysis.layers import LayerProfile
from engine.compare.analysis.statistics import Aggregate, Pair
from engine.compare.analysis.tensor_costs import TensorProfile
from engine.compare.analysis.trajectories import Trajectory
from engine.compare.inputs.layout import shared_length
from engine.compare.kernels.columns import Columns
from engine.compare.kernels.metrics import Accuracy
from engine.core.wording import visible

Kind = Literal["tokenization", "special_tokens", "chat_template", "config"]

KINDS: tuple[Kind, ...] = get_args(Kind)
LABELS: dict[Kind, str] = {
    "tokenization": "Tokenization",
    "special_tokens": "Special tokens",
    "chat_template": "Chat template",
    "config": "Config",
}
NATIVE = "native"  # hf2q's name for the candidate
WEIGHTS_ONLY = " (weights only)"  # ends the name of a GGUF file that transformers runs

_SHARED_SHOWN, _APART_SHOWN = 20, 50  # characters


@dataclass(frozen=True)
class Example:
    where: str  # such as "In the compared text"
    reference: str
    candidate: str

    @classmethod
    def of_texts(cls, where: str, reference: str, candidate: str) -> "Example":
        """Quote both texts round their first difference, with every space kept."""
        place = shared_length(reference, candidate)
        start, end = max(0, place - _SHARED_SHOWN), place + _APART_SHOWN
        ours, theirs = (
            f"“{'…' if start else ''}{visible(text[start:end])}{'…' if end < len(text) else ''}”"
            for text in (reference, candidate)
        )
        return cls(where, ours, theirs)


@dataclass(frozen=True)
class Mismatch:
    """A mismatch is a difference from the reference outside the weights, such as in the tokenizer or the config."""

    kind: Kind
    claim: str  # a sentence without its subject, which is the name of the candidate
    detail: str = ""  # whole sentences that say more
    remedy: str = ""
    example: Example | None = None

    def sentence(self, name: str) -> str:
        return f"{name} {self.claim}"

    def message(self, name: str) -> str:
        example = ""
        if shown := self.example:
            example = f"{shown.where}, it gives {shown.candidate} where the reference gives {shown.reference}."
        return " ".join(filter(None, [self.sentence(name), self.detail, example, self.remedy]))


@dataclass(frozen=True)
class MismatchReport:
    """It holds one candidate's mismatches, and the kinds that both sides state enough to check."""

    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()


def kinds_in(mismatches: Iterable[Mismatch]) -> str:
    return ", ".join(dict.fromkeys(LABELS[mismatch.kind].lower() for mismatch in mismatches))


@dataclass(frozen=True)
class ModelName:
    """It says how to load a side again, if that is a model that transformers runs."""

    argument: str
    variant: str | None = None
    sha256: str = ""  # of only the files that loading reads; a run of version 5 or earlier has none


@dataclass(frozen=True)
class Storage:
    """It says how a side's weights are stored. Only a GGUF file has a type and a make-up."""

    bits_per_weight: float
    file_type: str = ""  # as its maker gave it, such as Q4_K_M
    makeup: dict[str, float] = field(default_factory=dict)  # the share of the weights in each type, largest first

    @property
    def makeup_text(self) -> str:
        return makeup_text(self.makeup)


def makeup_text(makeup: Mapping[str, float]) -> str:
    return ", ".join(f"{share * 100:.0f} % {kind}" for kind, share in makeup.items() if share >= 0.005)


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    description: str  # how its logits were made
    columns: Columns
    aggregate: Aggregate
    trajectories: tuple[Trajectory, ...]
    accuracy: Accuracy = "exact"
    covered_mass: np.ndarray | None = None  # [N]: for a lower bound, the reference's probability on the known tokens
    size_bytes: int | None = None  # of its weights as stored
    model: ModelName | None = None
    layers: LayerProfile | None = None
    largest_left_out: float = 0.0  # the most probability that comparing only the first ids cut from any row
    mismatches: tuple[Mismatch, ...] = ()
    checked: tuple[Kind, ...] = ()  # the kinds of mismatch that both sides state enough to look for
    storage: Storage | None = None
    tensors: TensorProfile | None = None

    @property
    def mean_covered_mass(self) -> float | None:
        if self.covered_mass is None or np.isnan(self.covered_mass).all():
            return None
        return float(np.nanmean(self.covered_mass))


_WAY_OF_RUNNING = re.compile(r"(?= \((?:llama\.cpp|weights only|\d+\)))")  # or the number of a repeated name


def labels_of(candidates: Sequence[Candidate]) -> dict[str, str]:
    """Call each candidate by the type of its file, with what sets it apart from any others of that type."""
    by_type: dict[str, list[str]] = {}
    for one in candidates:
        by_type.setdefault((one.storage and one.storage.file_type) or one.name, []).append(one.name)
    labels = {}
    for file_type, names in by_type.items():
        spellings = (
            [name.replace(WEIGHTS_ONLY, "") for name in names] if all(WEIGHTS_ONLY in name for name in names) else names
        )
        parts = [_WAY_OF_RUNNING.split(spelling, maxsplit=1) for spelling in spellings]
        stems = [stem for stem, *_ in parts]
        common = stems[0][: shared_length(min(stems), max(stems))]
        shared = re.split(re.escape(file_type), common, flags=re.IGNORECASE)[0]
        start = len(re.sub(r"[^-_. ]*$", "", shared))
        for name, (stem, *way) in zip(names, parts, strict=True):
            rest = stem[start:] if len(set(stems)) > 1 else file_type
            label = rest if file_type.lower() in rest.lower() else f"{file_type} ({rest})"
            labels[name] = label + "".join(way) if names[1:] else label
    is_clear = len(set(labels.values())) == len(labels)
    return {one.name: labels[one.name] if is_clear else one.name for one in candidates}


@dataclass(frozen=True)
class Standing:
    index: int  # among the comparison's candidates
    place: int | None  # shared where no difference was measured; None for one that cannot be ranked
    pair: Pair | None = None  # its difference from the candidate ahead of it


def rank(candidates: Sequence[Candidate], pairs: Sequence[Pair]) -> list[Standing]:
    """A candidate takes a new place only if it is measurably farther than the first of the place before."""
    pair_of = {frozenset((pair.a, pair.b)): pair for pair in pairs}
    order = [index for index, candidate in enumerate(candidates) if can_be_ranked(candidate)]
    order.sort(key=lambda index: candidates[index].aggregate.mean_kl_reference_to_native or 0)
    standings = [Standing(index, 1) for index in order[:1]]
    for position, (previous, index) in enumerate(pairwise(order), 2):
        place, name = standings[-1].place, candidates[index].name
        leader = next(standing.index for standing in standings if standing.place == place)
        if (with_leader := pair_of[frozenset((candidates[leader].name, name))]).is_measurable:
            standings.append(Standing(index, position, with_leader))
        else:
            standings.append(Standing(index, place, pair_of[frozenset((candidates[previous].name, name))]))
    return standings + [Standing(index, None) for index in range(len(candidates)) if index not in order]


def can_be_ranked(candidate: Candidate) -> bool:
    totals = candidate.aggregate
    return totals.row_count > 0 and not totals.nonfinite_row_count and candidate.accuracy != "lower_bound"
