"""The job `fit` imports torch only to train the networks or to embed a new text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from engine.core.options import Force, Option, Request
from engine.core.output import check_output_folder
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models.devices import Compute
from engine.prior.embedding import JournalEncoder, TextEmbedder
from engine.prior.history import History
from engine.prior.importing.table import open_journal
from engine.prior.method.codebook import Codebook
from engine.prior.method.diagnostics import CodeUse, Coverage, baseline_findings, best_fixed
from engine.prior.method.heads import fit_predictor, sample_anchors
from engine.prior.method.prior import CodeStatistics, Fit, Prior
from engine.prior.method.settings import SavedSettings, Settings
from engine.prior.ranking.result import Ranking
from engine.prior.storage import FILE_NAMES, write_prior


@dataclass(frozen=True)
class FitRequest(Request):
    name = "prior fit"
    purpose = "fit a prior to a journal of runs"
    saves_run = False

    records: Annotated[Path, Option("Past runs", "a journal: JSON Lines, with one run a line", positional=True)]
    out: Annotated[Path, Option("Save the prior in", "a new or empty folder", "FOLDER", role="output folder")]
    settings: Settings = field(default_factory=Settings)
    selector: Annotated[
        bool, Option("Selector", "also train the MLP head and the selector’s proxy, as --head mlp does")
    ] = False
    encoder: JournalEncoder = None
    force: Force = False
    compute: Compute = field(default_factory=Compute)


def fit(request: FitRequest, progress: Progress) -> Ranking:
    settings = request.settings
    settings.check()
    check_output_folder(request.out, FILE_NAMES, force=request.force)
    journal, records = open_journal(request.records, progress)
    journal = journal.with_repeats(settings.repeats)
    history, embedding = journal.history, TextEmbedder(request.compute, progress)
    codebook = Codebook.from_history(history, settings.capacity)
    journal = embedding.of_journal(journal, request.encoder)
    progress.stage("Fitting")
    predictor = fit_predictor(history, journal.directions(), codebook, settings)
    networks, cautions = None, []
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
    head = networks if networks and settings.head == "mlp" else predictor
    use = CodeUse.of(head.priors(predictor.directions[sample_anchors(history.task_count)]).argmax(axis=1), len(codes))
    findings = Coverage.of(history, codebook, predictor.directions).findings(history)
    findings += use.findings([code.name for code in codes])
    findings += baseline_findings(history, codebook, best_fixed(history, codebook, settings.cost_weight))
    facts = Fit(
        settings=SavedSettings.of(settings),
        embedder=journal.embedder,
        records_name=request.records.name,
        records_sha256=records.sha256,
        codes=codes,
        task_ids=history.task_ids,
        task_texts=history.task_texts,
        cautions=(
            *settings.cautions(),
            *(finding.message for finding in findings if finding.status == "warning"),
            *cautions,
        ),
        embedder_sha256=embedding.weights_sha256,
        embedder_prompt=embedding.prompt,
        cost_unit=history.cost_unit,
        teams=history.teams,
        team_names=history.team_names,
        epochs=epochs,
    )
    prior = Prior(predictor, codebook, facts, history.runs, networks)
    progress.stage(f"Writing {request.out.name}")
    write_prior(prior, request.out, force=request.force)
    return Ranking(
        request.out.resolve().name,
        embedding.provenance(request.command(), [records]),
        (*journal.warnings, *embedding.warnings, *facts.cautions),
        prior,
        short_path(request.out),
    )


def _code_statistics(history: History, codebook: Codebook) -> tuple[CodeStatistics, ...]:
    all_codes, counted_codes = codebook.run_codes(history), codebook.run_codes(history.counted)
    facts = []
    for code, team in enumerate(codebook.team_numbers(history)):
        runs, run_count = history.counted.runs.where(counted_codes == code), int((all_codes == code).sum())
        facts.append(
            CodeStatistics(history.team_names[team], run_count, float(runs.utility.mean()), float(runs.cost.mean()))
        )
    return tuple(facts)
