"""The check asks whether choosing a graph by the query beats always using the best one."""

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
    FEWEST_TASKS,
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
    find_dependence,
    homogeneity,
    next_runs,
    number_queries,
    read_profiles,
)
from engine.prior.embedding import JournalEncoder, TextEmbedder
from engine.prior.history import History
from engine.prior.importing.table import open_journal
from engine.prior.method.codebook import NO_CODE, Codebook
from engine.prior.method.diagnostics import CodeUse, Coverage, best_fixed, contenders, well_run
from engine.prior.method.settings import SavedSettings, Settings
from engine.prior.ranking.predict import load_prior
from engine.prior.ranking.result import Ranking
from engine.prior.storage import is_prior

_LARGEST_COST_WEIGHT = 1e100  # rewards are squared


@dataclass(frozen=True)
class CheckRequest(Request):
    name = "prior check"
    purpose = "test whether choosing by query beats the best fixed graph"

    records: Annotated[Path, Option("Past runs", "a journal, or a fitted folder", role="path", positional=True)]
    # What is not given is the default, or a fitted folder's own setting.
    changes: Annotated[dict[str, Any], options_of(Settings)] = field(default_factory=dict)
    encoder: JournalEncoder = None
    profiles: Annotated[Path | None, Option("Agents’ profiles", "the agents’ profiles, one a line")] = None
    kernel_only: Annotated[bool, Option("Kernel only", "leave out the MLP head and the selector")] = False
    opened: Ranking | None = None  # check this result's prior instead of reading `records` again
    compute: Compute = field(default_factory=Compute)


def check(request: CheckRequest, progress: Progress) -> Check:
    embedding, journal, directions = TextEmbedder(request.compute, progress), None, None
    if request.opened or is_prior(request.records):
        prior, inputs, warnings = load_prior(request.records, request.opened, progress)
        if prior.history is None:
            raise AnchorscopeError(f"{request.records.name} does not hold its runs.", "Check its journal instead.")
        embedding.check_encoder(prior, request.encoder)
        history, directions, base = prior.history, prior.predictor.directions, prior.settings
    else:
        journal, records = open_journal(request.records, progress)
        history, inputs, warnings, base = journal.history, [records], list(journal.warnings), Settings()
    settings = _settings(base, request)
    history = history.with_repeats(settings.repeats)
    codebook = Codebook.from_history(history, settings.capacity)
    profiles = read_profiles(request.profiles, codebook.n) if request.profiles else []
    inputs += [Input.from_file("profiles", request.profiles)] if request.profiles else []
    picks: dict[Policy, np.ndarray] = {}
    can_measure = (history.teams_per_task > 1).sum() >= FEWEST_TASKS
    if journal and (can_measure or not journal.unembedded):  # an encoder is not loaded for nothing
        directions = embedding.of_journal(journal.with_repeats(settings.repeats), request.encoder).directions()
    queries = np.arange(history.task_count) if directions is None else number_queries(history, directions)
    dependence = find_dependence(history)
    kept = _evenly_run(history) if dependence else np.ones(history.task_count, bool)
    if directions is not None and paired_queries(history, queries, kept) >= FEWEST_TASKS:
        if not request.kernel_only:
            embedding.start_torch()
        picks = held_out_picks(history, directions, queries, kept, settings, not request.kernel_only, progress)
    fixed = best_fixed(history, codebook, settings.cost_weight)
    leaders = [fixed, *(contender.team for contender in contenders(history, fixed, settings.cost_weight)[:1])]
    leaders += [dependence.first, dependence.second] if dependence else []
    warnings += [*settings.cautions(), *_duplicate_query_warnings(queries)]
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
    )


def _settings(base: Settings, request: CheckRequest) -> SavedSettings:
    settings = SavedSettings.of(replace(base, **request.changes))
    settings.check()
    if abs(settings.cost_weight) > _LARGEST_COST_WEIGHT:
        raise AnchorscopeError(f"The cost weight is {settings.cost_weight}.", "Give a number nearer to 0.")
    return settings


def _evenly_run(history: History) -> np.ndarray:
    """Mark the tasks that ran every well-run configuration, or none if even their other runs depend on outcomes."""
    (tasks, teams), wanted = history.pairs.T, well_run(history)
    kept = np.asarray(np.bincount(tasks[wanted[teams]], minlength=history.task_count) == wanted.sum())
    return kept if kept.any() and not find_dependence(history.of_tasks(kept)) else np.zeros_like(kept)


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
