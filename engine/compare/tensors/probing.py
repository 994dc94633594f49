"""These jobs work on a run that has been made. They use Live's models, which stay in memory between them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from engine.compare.analysis.branches import AS_IT_IS, RESTORED, Branch
from engine.compare.analysis.candidate import Candidate
from engine.compare.analysis.tensor_costs import Measurement, TensorProfile
from engine.compare.inputs.layout import Layout
from engine.compare.live.job import LiveRequest, continue_on
from engine.compare.live.loaded import Side, load_pair
from engine.compare.running.resuming import tokens_of
from engine.compare.sources.reopening import RecordedPair
from engine.compare.tensors.job import DEFAULT_MEASURED
from engine.core.progress import Progress
from engine.core.resuming import keeping_unlisted
from engine.models.devices import Compute

if TYPE_CHECKING:
    from engine.compare.tensors.costs import TensorCosts

_MOST_ROWS = 2048  # of all sets together
_NEW_TOKENS = 12  # after a row


@dataclass(frozen=True, eq=False)
class ProbeRequest:
    keeps_its_models: ClassVar[bool] = True

    pair: RecordedPair
    layout: Layout
    rows: np.ndarray
    compute: Compute
    tensor: str = ""  # to measure or restore
    branch: Branch | None = None  # to restore it on
    resume: bool = False  # the window sets it to retry a job; pricing resumes either way


def rows_to_price(layout: Layout, candidate: Candidate) -> np.ndarray:
    """Choose the first rows of each set."""
    sets = list(layout.set_rows().values()) or [slice(0, len(layout))]
    real = [rows.start + np.flatnonzero(~candidate.columns.is_padding[rows]) for rows in sets]
    return np.concatenate([rows[: -(-_MOST_ROWS // len(sets))] for rows in real])


def price_tensors(request: ProbeRequest, progress: Progress) -> TensorProfile:
    (reference, candidate), costs = _load(request, progress)
    sides = {"reference": reference.source.fingerprint, "candidate": candidate.source.fingerprint}
    inputs = sides | {"variant": candidate.source.variant} | tokens_of(request.layout.only(request.rows))
    with keeping_unlisted(inputs, progress) as checkpoint:
        return costs.profile(DEFAULT_MEASURED, checkpoint)


def measure_tensor(request: ProbeRequest, progress: Progress) -> Measurement:
    return _load(request, progress)[1].measure([request.tensor])[0]


def restore_tensor(request: ProbeRequest, progress: Progress) -> Branch:
    """Have the candidate read a branch twice: as it is, and with the reference's tensor in place of its own."""
    from engine.compare.live.decoder import Decoder
    from engine.compare.tensors.swaps import swapped

    assert request.branch is not None
    (reference, candidate), costs = _load(request, progress)
    model, new_tokens = candidate.source.forward.model, 0 if request.branch.tokens else _NEW_TOKENS
    plain = LiveRequest(request.pair, AS_IT_IS, replace(request.branch, readings={}), request.compute, new_tokens)
    before = continue_on(plain, reference, candidate, progress)
    with swapped(model, reference.source.forward.model, costs.named(request.tensor).places):
        restored = replace(candidate, decoder=Decoder(model))  # the usual one has cached the other tensor's work
        return continue_on(replace(plain, name=RESTORED, branch=before, new_tokens=0), reference, restored, progress)


def _load(request: ProbeRequest, progress: Progress) -> tuple[tuple[Side, Side], "TensorCosts"]:
    """One tensor's change would be lost in the rounding noise of a 16-bit type, so they compute in float32."""
    reference, candidate = sides = load_pair(replace(request.pair, dtype="float32"), request.compute, progress)
    from engine.compare.tensors.costs import TensorCosts

    return sides, TensorCosts(reference.source, candidate.source, request.layout, request.rows, progress)
