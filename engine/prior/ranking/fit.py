"""The job `fit` imports torch only to train the networks or to embed a new text."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request
from engine.core.output import check_output_folder
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models.devices import Compute
from engine.prior.embedding import JournalEncoder
from engine.prior.frontier.fitting import fit_router
from engine.prior.history import History
from engine.prior.method.codebook import Codebook
from engine.prior.method.diagnostics import CodeUse, Coverage, baseline_findings, best_fixed
from engine.prior.method.heads import fit_predictor, sample_anchors
from engine.prior.method.prior import CodeStatistics, Fit, Prior
from engine.prior.method.settings import SavedSettings, Settings
from engine.prior.ranking.past_runs import PastRuns
from engine.prior.ranking.result import Ranking
from engine.prior.storage import FILE_NAMES, write_prior


@dataclass(frozen=True)
class FitRequest(Request):
    name = "prior fit"
    purpose = "fit a prior that chooses a model or a team for each query"
    saves_run = False

    records: Annotated[
        Path, Option("Past runs", "a journal, a table, or a fitted folder", role="path", positional=True)
    ]
    out: Annotated[Path, Option("Save the prior in", "a new or empty folder", "FOLDER", role="output folder")]
    settings: Settings = field(default_factory=Settings)
    selector: Annotated[
        bool, Option("Selector", "also train the MLP head and the selector’s proxy, as --head mlp does")
    ] = False
    encoder: JournalEncoder = None
    budget: Annotated[
        str | None,
        Option(
            "Budget",
            "route within this mean cost of a query; auto takes the point that the check suggests",
            "COST|auto",
            unset="no router, so a head chooses",
        ),
    ] = None
    force: Force = False
    checked: History | None = None  # the runs of the check that gave the budget
    is_moved: bool = False  # those runs stand in for `records`. Otherwise it must still hold them
    compute: Compute = field(default_factory=Compute)


def fit(request: FitRequest, progress: Progress) -> Ranking:
    settings = request.settings
    settings.check()
    budget = _budget(request)
    check_output_folder(request.out, FILE_NAMES, force=request.force)
    past = PastRuns(
        request.records, request.encoder, request.compute, progress, request.checked if request.is_moved else None
    )
    if request.checked and not past.history.has_runs_of(request.checked):
        raise AnchorscopeError(f"{request.records.name} has changed since it was checked.", "Check it again.")
    history, embedding = past.history.with_repeats(settings.repeats), past.embedding
    codebook = Codebook.from_history(history, settings.capacity)
    directions = past.directions(settings.repeats)
    networks = router = None
    cautions: list[str] = []
    if request.budget is not None:
        router, codebook, cautions = fit_router(history, directions, codebook, budget, progress)
    progress.stage("Fitting")
    predictor = fit_predictor(history, directions, codebook, settings)
    epochs: dict[str, int] = {}
    if request.selector or settings.head == "mlp":
        embedding.start_torch()
        from engine.prior.method.training import FEWEST_TO_HOLD_BACK, MOST_EPOCHS, train_networks

        progress.stage("Training the MLP head and the proxy", 2 * MOST_EPOCHS)
        networks, epochs = train_networks(history, codebook, predictor, settings.seed, progress)
        if history.task_count < FEWEST_TO_HOLD_BACK:
            cautions.append(
                f"With fewer than {FEWEST_TO_HOLD_BACK} tasks none can be held back, so the networks were trained "
                f"for {MOST_EPOCHS} epochs and have probably learnt their tasks by heart."
            )
    codes = _code_statistics(history, codebook)
    findings = []
    if not router:  # these findings are about the heads, which a router does not use
        head = networks if networks and settings.head == "mlp" else predictor
        use = CodeUse.of(head.priors(directions[sample_anchors(history.task_count)]).argmax(axis=1), len(codes))
        findings += Coverage.of(history, codebook, directions).findings(history)
        findings += use.findings([code.name for code in codes])
        findings += baseline_findings(history, codebook, best_fixed(history, codebook, settings.cost_weight))
    origin = past.origin
    facts = Fit(
        settings=SavedSettings.of(settings),
        embedder=origin.embedder,
        records_name=origin.name,
        records_sha256=origin.sha256,
        codes=codes,
        task_ids=history.task_ids,
        task_texts=history.task_texts,
        cautions=(
            *settings.cautions(),
            *(f"{one.message} {one.next_step}".strip() for one in findings if one.status == "warning"),
            *cautions,
        ),
        embedder_sha256=origin.embedder_sha256,
        embedder_prompt=origin.embedder_prompt,
        cost_unit=history.cost_unit,
        teams=history.teams,
        team_names=history.team_names,
        epochs=epochs,
    )
    prior = Prior(predictor, codebook, facts, history.runs, networks, router)
    progress.stage(f"Writing {request.out.name}")
    write_prior(prior, request.out, force=request.force)
    return Ranking(
        request.out.resolve().name,
        embedding.provenance(request.command(), past.inputs),
        (*past.warnings, *embedding.warnings, *facts.cautions),
        prior,
        short_path(request.out),
    )


def _budget(request: FitRequest) -> float | None:
    """Give the budget, if it is a number."""
    if request.budget is not None and (request.selector or request.settings.head == "mlp"):
        raise AnchorscopeError(
            "A prior with a budget chooses by its router, and not by the MLP head or the selector.",
            "Ask for one of them.",
        )
    if request.budget in (None, "auto"):
        return None
    with suppress(ValueError):
        if 0 <= (budget := float(request.budget or "")) < math.inf:
            return budget
    raise AnchorscopeError(f"The budget is {request.budget!r}.", "Give the mean cost of a query as a number, or auto.")


def _code_statistics(history: History, codebook: Codebook) -> tuple[CodeStatistics, ...]:
    all_codes, counted_codes = codebook.run_codes(history), codebook.run_codes(history.counted)
    facts = []
    for code, team in enumerate(codebook.team_numbers(history)):
        runs, run_count = history.counted.runs.where(counted_codes == code), int((all_codes == code).sum())
        facts.append(
            CodeStatistics(history.team_names[team], run_count, float(runs.utility.mean()), float(runs.cost.mean()))
        )
    return tuple(facts)
