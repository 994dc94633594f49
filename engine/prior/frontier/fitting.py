"""A router is fitted at one point of the frontier."""

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.wording import excerpt
from engine.prior.frontier.curve import Curve
from engine.prior.frontier.tracing import Tracer
from engine.prior.history import PER_RUN, History
from engine.prior.method.codebook import Codebook
from engine.prior.method.evidence import FEWEST_TASKS, evenly_run, find_dependence, number_queries
from engine.prior.method.router import Router
from engine.prior.units import Units


def fit_router(
    history: History, directions: np.ndarray, codebook: Codebook, budget: float | None, progress: Progress
) -> tuple[Router, Codebook, list[str]]:
    """Fit to a budget, or else at the suggested point. The codebook gains the router's choices, and cautions follow."""
    if budget is not None and history.cost_unit == PER_RUN:
        raise AnchorscopeError("These runs have no costs, so there is no budget to keep to.", "Give auto (--budget).")
    queries, units = number_queries(history, directions), Units.of(history)
    kept = evenly_run(history) if find_dependence(history) else np.ones(history.task_count, bool)
    if not (tracer := Tracer(history, directions, queries, kept, progress)).can_trace:
        raise AnchorscopeError(
            f"A router needs {FEWEST_TASKS} different queries that all ran the same two configurations or more, "
            "whatever the outcome of the first.",
            "Add tasks, or do the runs that `prior check` lists.",
        )
    curve = Curve(history, tracer.trace(), queries)
    budget = curve.suggested.budget if budget is None else budget
    if (point := curve.within(budget)) is None:
        raise AnchorscopeError(
            f"A budget of {units.cost(budget)} is below what the cheapest choices cost.",
            f"Give {units.cost(curve.routed[0].budget)} or more.",
        )
    teams = [history.teams[team] for team in tracer.teams]
    codebook = Codebook.of([*codebook.codes, *teams])
    router = Router(
        kernel=tracer.kernel,
        codes=tuple(map(codebook.codes.index, teams)),
        left_out=tuple(np.flatnonzero(~kept).tolist()),
        cost_weight=tracer.sweep.within(budget),
        budget=budget,
        mean_utility=point.utility,
        mean_cost=point.cost,
    )
    if curve.claim or curve.over_mixing(point).gain:
        return router, codebook, []
    caution = (
        "On held-out tasks, this router did not clearly beat choices that ignore the query. Always using "
        f"{excerpt(curve.best_name, 60)} gave {units.quality(curve.best_fixed.utility)}."
    )
    return router, codebook, [caution]
