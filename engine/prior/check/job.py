"""The check: does choosing a graph by the query beat always using the best one?"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.progress import Progress
from engine.core.results import Input, command_line
from engine.core.wording import count
from engine.models.devices import Compute
from engine.prior.check.baseline import best_fixed, contenders, well_run
from engine.prior.check.folds import FOLD_COUNT, NO_PICK, Policy, held_out_picks
from engine.prior.check.planning import next_runs
from engine.prior.check.result import Check, Diagnostics
from engine.prior.check.sampling import find_dependence, number_queries
from engine.prior.check.scoring import FEWEST_TASKS, paired_queries
from engine.prior.codebook import NO_CODE, Codebook
from engine.prior.diagnostics import CodeUse, Coverage, EdgesAndCost, ShortList, homogeneity
from engine.prior.embedding import Embedding
from engine.prior.errors import prior_error
from engine.prior.fitting import Settings
from engine.prior.folder import is_prior
from engine.prior.history import History
from engine.prior.jobs import load_prior, open_journal, start_torch
from engine.prior.result import Ranking

_LARGEST_COST_WEIGHT = 1e100  # rewards are squared


@dataclass(frozen=True)
class CheckRequest:
    records: Path  # a journal, or a fitted folder
    changes: dict[str, Any] = field(default_factory=dict)  # to the default settings, or to a fitted folder's
    encoder: str | None = None
    profiles: Path | None = None
    kernel_only: bool = False
    opened: Ranking | None = None  # check this result's prior instead of reading `records` again
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        options = {"encoder": self.encoder, "profiles": self.profiles, "kernel_only": self.kernel_only}
        return command_line("prior", "check", self.records, **self.changes, **options, **self.compute.options())


def check(request: CheckRequest, progress: Progress) -> Check:
    embedding, journal, directions = Embedding(request.compute, progress), None, None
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
    codebook = Codebook.from_history(history, settings.capacity)
    profiles = _read_profiles(request.profiles, codebook.n) if request.profiles else []
    inputs += [Input.from_file("profiles", request.profiles)] if request.profiles else []
    picks: dict[Policy, np.ndarray] = {}
    can_measure = (history.teams_per_task > 1).sum() >= FEWEST_TASKS
    if journal and (can_measure or not journal.unembedded):  # an encoder is not loaded for nothing
        directions = embedding.of_journal(journal, request.encoder).directions()
    queries = np.arange(history.task_count) if directions is None else number_queries(history, directions)
    dependence = find_dependence(history)
    kept = _evenly_run(history) if dependence else np.ones(history.task_count, bool)
    if directions is not None and paired_queries(history, queries, kept) >= FEWEST_TASKS:
        if not request.kernel_only:
            start_torch(embedding)
        picks = held_out_picks(history, directions, queries, kept, settings, not request.kernel_only, progress)
    fixed = best_fixed(history, codebook, settings.cost_weight)
    leaders = [fixed, *(contender.team for contender in contenders(history, fixed, settings.cost_weight)[:1])]
    leaders += [dependence.first, dependence.second] if dependence else []
    warnings += [*settings.cautions(), *_twin_warnings(queries)]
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
            EdgesAndCost.of(history),
            homogeneity(profiles),
            Coverage.of(history, codebook, directions),
            _code_use(history, codebook, picks.get(settings.head, picks.get("kernel")), queries),
        ),
        queries=queries,
        dependence=dependence,
    )


def _settings(base: Settings, request: CheckRequest) -> Settings:
    settings = replace(base, **request.changes)
    settings.check()
    if abs(settings.cost_weight) > _LARGEST_COST_WEIGHT:
        raise AnchorscopeError(f"The cost weight is {settings.cost_weight}.", "Give a number nearer to 0.")
    return settings


def _evenly_run(history: History) -> np.ndarray:
    """The tasks that ran every well-run configuration, or none if even their other runs depend on outcomes."""
    kept = np.asarray(history.ran(np.flatnonzero(well_run(history))).all(axis=1))
    return kept if kept.any() and not find_dependence(history.of_tasks(kept)) else np.zeros_like(kept)


def _code_use(history: History, codebook: Codebook, teams: np.ndarray | None, queries: np.ndarray) -> CodeUse:
    if teams is None:
        return CodeUse.of(np.arange(0), len(codebook.codes))
    codes = np.full(len(history.teams), NO_CODE)
    codes[codebook.team_numbers(history)] = range(len(codebook.codes))
    picked = teams != NO_PICK
    return CodeUse.of(codes[teams[picked]], len(codebook.codes), queries[picked] % FOLD_COUNT)


def _twin_warnings(queries: np.ndarray) -> list[str]:
    twins = len(queries) - len(np.unique(queries))
    return [
        f"{count(twins, 'task')} had the query of an earlier task under another id. Tasks with one query are held "
        "out together, and count once."
    ] * bool(twins)


def _read_profiles(path: Path, team_size: int) -> list[str]:
    """One a line, or a JSON array of texts."""
    text = read_text(path).strip()
    if text.startswith("["):
        profiles = jsonio.convert(jsonio.parse(text, path.name), list[str], path.name)
    else:
        profiles = [line for line in text.split("\n") if line.strip()]
    if team_size and len(profiles) != team_size:
        cause = f"{path.name} holds {count(len(profiles), 'profile')}, and the graphs have {team_size} agents"
        raise prior_error("SizeMismatch", cause, "Give one for each agent, a line each or as a JSON array.")
    return profiles
