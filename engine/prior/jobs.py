"""Fitting and checking from Python. Each function does what its command does, and prints nothing."""

import os
from pathlib import Path
from typing import Any

from engine.core.errors import explaining
from engine.core.progress import Progress
from engine.core.results import Result
from engine.models.devices import Compute
from engine.prior.check.job import CheckRequest, check
from engine.prior.journal.history import Repeats
from engine.prior.method.settings import Head, Settings
from engine.prior.ranking.fit import FitRequest, fit

_Path = str | os.PathLike[str]


@explaining()
def fit_prior(
    records: _Path,
    out: _Path,
    *,
    repeats: Repeats | None = None,
    head: Head | None = None,
    gamma: float | None = None,
    cost_weight: float | None = None,
    temperature: float | None = None,
    capacity: int | None = None,
    seed: int | None = None,
    selector: bool = False,
    encoder: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Result:
    """As `anchorscope prior fit`. A setting that is None has its default."""
    changes = _given(
        repeats=repeats,
        head=head,
        gamma=gamma,
        cost_weight=cost_weight,
        temperature=temperature,
        capacity=capacity,
        seed=seed,
    )
    request = FitRequest(_path(records), _path(out), Settings(**changes), encoder, force, Compute(device), selector)
    return fit(request, Progress())


@explaining()
def check_prior(
    records: _Path,
    *,
    repeats: Repeats | None = None,
    head: Head | None = None,
    gamma: float | None = None,
    cost_weight: float | None = None,
    temperature: float | None = None,
    capacity: int | None = None,
    seed: int | None = None,
    kernel_only: bool = False,
    profiles: _Path | None = None,
    encoder: str | None = None,
    device: str = "auto",
) -> Result:
    """As `anchorscope prior check`. A setting that is None has its default, or else the fitted folder's value."""
    changes = _given(
        repeats=repeats,
        head=head,
        gamma=gamma,
        cost_weight=cost_weight,
        temperature=temperature,
        capacity=capacity,
        seed=seed,
    )
    listed = None if profiles is None else _path(profiles)
    request = CheckRequest(_path(records), changes, encoder, listed, kernel_only, compute=Compute(device))
    return check(request, Progress())


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _path(path: _Path) -> Path:
    return Path(path).expanduser()
