"""The check asks what choosing a configuration per query saves or gains over always using the best one."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.options import Option, Request, options_of
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import count
from engine.models.devices import Compute
from engine.prior.check.cross_validation import (
    FOLD_COUNT,
    NO_PICK,
    Policy,
    held_out_picks,
    paired_queries,
)
from engine.prior.check.result import Check, Diagnostics
from engine.prior.check.workload import (
    EdgesAndCost,
    ShortList,
    homogeneity,
    next_runs,
    read_profiles,
)
from engine.prior.embedding import JournalEncoder
from engine.prior.frontier.tracing import Tracer
from engine.prior.history import History
from engine.prior.method.codebook import NO_CODE, Codebook
from engine.prior.method.diagnostics import CodeUse, Coverage, best_fixed, contenders
from engine.prior.method.evidence import FEWEST_TASKS, evenly_run, find_dependence, number_queries
from engine.prior.method.settings import SavedSettings, Settings
from engine.prior.ranking.past_runs import PastRuns
from engine.prior.ranking.result import Ranking

_LARGEST_COST_WEIGHT = 1e100  # rewards are squared


@dataclass(frozen=True)
class CheckRequest(Request):
    name = "prior check"
    purpose = "find how much choosing per query would save, at the same quality"

    records: Annotated[
        Path, Option("Past runs", "a journal, a table, or a fitted folder", role="path", positional=True)
    ]
    # What is not given is the default, or a fitted folder's own setting.
    changes: Annotated[dict[str, Any], options_of(Settings)] = field(default_factory=dict)
    encoder: JournalEncoder = None
    profiles: Annotated[Path | None, Option("Agents’ profiles", "the agents’ profiles, one a line")] = None
    kernel_only: Annotated[
        bool, Option("Kernel only", "skip training the MLP head and the selector, which takes most of the time")
    ] = False
    opened: Ranking | None = None  # check this result's prior instead of reading `records` again
    compute: Compute = field(default_factory=Compute)


def check(request: CheckRequest, progress: Progress) -> Check:
    past = PastRuns(request.records, request.encoder, request.compute, progress, request.opened)
    settings, embedding, inputs = _settings(past.settings, request), past.embedding, list(past.inputs)
    history = past.history.with_repeats(settings.repeats)
    codebook = Codebook.from_history(history, settings.capacity)
    profiles = read_profiles(request.profiles, codebook.n) if request.profiles else []
    inputs += [Input.from_file("profiles", request.profiles)] if request.profiles else []
    picks: dict[Policy, np.ndarray] = {}
    frontier = None
    can_measure = (history.teams_per_task > 1).sum() >= FEWEST_TASKS
    # An encoder is not loaded for nothing.
    directions = past.directions(settings.repeats) if can_measure or past.is_embedded else None
    queries = np.arange(history.task_count) if directions is None else number_queries(history, directions)
    dependence = find_dependence(history)
    kept = evenly_run(history) if dependence else np.ones(history.task_count, bool)
    if directions is not None and paired_queries(history, queries, kept) >= FEWEST_TASKS:
        tracer = Tracer(history, directions, queries, kept, progress)
        frontier = tracer.trace() if tracer.can_trace else None
        if not request.kernel_only:
            embedding.start_torch()
        picks = held_out_picks(history, directions, queries, kept, settings, not request.kernel_only, progress)
    fixed = best_fixed(history, codebook, settings.cost_weight)
    leaders = [fixed, *(contender.team for contender in contenders(history, fixed, settings.cost_weight)[:1])]
    leaders += [dependence.first, dependence.second] if dependence else []
    warnings = [*past.warnings, *settings.cautions(), *_duplicate_query_warnings(queries)]
    return Check(
        title=f"Check of {request.records.resolve().name}",
        provenance=embedding.provenance(request.command(), inputs),
        warnings=(*warnings, *embedding.warnings),
        settings=settings,
        history=history,
        codebook=codebook,
        best_fixed=fixed,
        picks=picks,
        next_runs=next_runs(history, codebook, leaders, every_task=dependence is not None),
        diagnostics=Diagnostics(
            ShortList.of(history, settings.capacity),
            EdgesAndCost.of(history.counted),
            homogeneity(profiles),
            Coverage.of(history, codebook, directions),
            _code_use(history, codebook, picks.get(settings.head, picks.get("kernel")), queries),
        ),
        queries=queries,
        dependence=dependence,
        frontier=frontier,
    )


def _settings(base: Settings, request: CheckRequest) -> SavedSettings:
    settings = SavedSettings.of(replace(base, **request.changes))
    settings.check()
    if abs(settings.cost_weight) > _LARGEST_COST_WEIGHT:
        raise AnchorscopeError(f"The cost weight is {settings.cost_weight}.", "Give a number nearer to 0.")
    return settings


def _code_use(history: History, codebook: Codebook, teams: np.ndarray | None, queries: np.ndarray) -> CodeUse:
    if teams is None:
        return CodeUse.of(np.arange(0), len(codebook.codes))
    codes = np.full(len(history.teams), NO_CODE)
    codes[codebook.team_numbers(history)] = range(len(codebook.codes))
    picked = teams != NO_PICK
    return CodeUse.of(codes[teams[picked]], len(codebook.codes), queries[picked] % FOLD_COUNT)


def _duplicate_query_warnings(queries: np.ndarray) -> list[str]:
    if not (duplicates := len(queries) - len(np.unique(queries))):
        return []
    return [
        f"{count(duplicates, 'task')} had the query of an earlier task under another id. Tasks with one query are held "
        "out together, and count once."
    ]
