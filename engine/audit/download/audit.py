"""The steps of a download's audit, in the order in which their failures say most about the cause."""

import re
from collections.abc import Collection, Sequence

from engine.audit.digests import git_lfs, pinning, sources
from engine.audit.digests.algorithms import WEAK
from engine.audit.digests.references import Reference
from engine.audit.download import coverage
from engine.audit.download.contents import Contents
from engine.audit.download.verification import verify
from engine.audit.inventory import Inventory, join, places_of
from engine.audit.request import AuditRequest
from engine.audit.scope import take_inventory, title_of
from engine.audit.weights import agreement, runnable
from engine.audit.weights.kinds import is_named_as_weights, is_weights
from engine.audit.weights.scan import Scan
from engine.audit.weights.structure import USUAL_WEIGHTS, Structure
from engine.core.findings import Finding, Ledger
from engine.core.progress import Progress
from engine.core.wording import short_path

_TRAINING_STATE = re.compile(r"(?:^|/)(?:training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+$")


def audit_download(request: AuditRequest, ledger: Ledger, progress: Progress) -> Contents:
    inventory = take_inventory(request.path, progress)
    references = sources.gather(request, inventory, progress, is_download=True)
    structure = Structure(inventory, ledger, progress)
    ledger.findings += inventory.obstacles.values()
    weights = {file.name for file in inventory.payload() if is_weights(file)}
    models, templates = _check_models(structure, inventory, weights, disagreements := Ledger())
    scans = {file.path: Scan(file) for file in structure.weights.values()} if request.scan else {}
    pointers = {name for name in structure.damaged if git_lfs.is_pointer(inventory.files[name])}
    _report_sources(request, inventory, references, ledger)
    unread = verify(inventory, references, pointers, scans, ledger, progress, request.threads)
    ledger.findings += disagreements.findings
    for path, scan in scans.items():
        if path not in unread:
            scan.report(ledger)
    without_digest = coverage.report_unlisted(inventory, references, ledger)
    for name, (message, next_step) in structure.hazards.items():
        ledger.add(name, "warning", message, next_step)
    ledger.add("safety", "not_checked", runnable.NOT_A_SCAN)
    ledger.findings.sort(key=lambda finding: _place_of(finding, weights))

    files = {file.name: file for file in inventory.payload()}
    unread_weights = set(filter(is_named_as_weights, inventory.obstacles))
    model_weights = {name for name in weights | unread_weights if not _TRAINING_STATE.search(name)}
    strong = {claim.name for reference in references for claim in reference.claims if claim.algorithm not in WEAK}
    signed = {claim.name for reference in references if reference.signer for claim in reference.claims}
    tensors = tuple(tensor for weight_set in structure.sets for tensor in weight_set.tensors)
    is_one_model = len(structure.sets) == 1 and structure.sets[0].is_whole
    return Contents(
        file_count=len(files),
        byte_count=sum({file.path: file.size for file in files.values()}.values()),
        without_digest=len(without_digest),
        gaps=(*sorted(weights & without_digest), *inventory.obstacles),
        is_weak=not (weights - without_digest or files.keys() - without_digest) <= strong,
        evidence=tuple(dict.fromkeys(reference.title for reference in references if reference.claims)),
        signer=next((reference.signer for reference in references if reference.signer and weights <= signed), ""),
        runs_code=tuple(structure.hazards),
        tensors=tensors,
        parameters=sum(tensor.elements for tensor in tensors) if is_one_model else None,
        chat_templates=templates,
        models=tuple(models),
        has_only_bare_weights=bool(model_weights) and model_weights <= without_digest | unread_weights,
        pinned=pinning.pinned_file(references) if request.path.is_dir() else "",
        is_closed=any(reference.is_pinned for reference in references),
        may_lack_files=any(reference.may_lack_files for reference in references),
    )


def audit_digests(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    """Hold an artifact of another kind against the expected hash, and the lists and signatures that speak of it."""
    inventory = take_inventory(request.path, progress)
    references = sources.gather(request, inventory, progress, is_download=False)
    _report_sources(request, inventory, references, ledger)
    if references:
        verify(inventory, references, (), {}, ledger, progress, request.threads)
        coverage.report_unlisted(inventory, references, ledger)


def _report_sources(
    request: AuditRequest, inventory: Inventory, references: Sequence[Reference], ledger: Ledger
) -> None:
    for reference in references:
        ledger.findings += reference.ledger.findings
        ledger.documents |= reference.ledger.documents
    if request.key:
        coverage.require_signature(title_of(request.path), inventory, references, ledger)


def _check_models(
    structure: Structure, inventory: Inventory, weights: Collection[str], ledger: Ledger
) -> tuple[list[str], dict[str, str]]:
    """The result is the paths of the whole models, and every chat template."""
    indexes = (file.name for file in inventory.payload() if ".index." in file.base_name)
    with_weights = {place for name in (*weights, *indexes, *inventory.obstacles) for place in places_of(name)}
    paths, templates = [], dict[str, str]()
    for model in structure.models():
        agreement.check(model, ledger)
        is_config = not model.description.config.keys().isdisjoint(("architectures", "model_type"))
        if is_config and inventory.is_whole and model.name not in with_weights:
            ledger.add(
                join(model.name, USUAL_WEIGHTS),
                "warning" if with_weights else "failed",
                "It is missing: the folder has a model's config, but no weights in any format.",
                "The download was interrupted, or took only the config and the tokenizer. Get the weights.",
            )
        templates |= {join(model.name, name): text for name, text in model.description.chat_templates.items()}
        if model.source is not None:
            paths.append(short_path(inventory.root / model.source))
    return paths, templates


def _place_of(finding: Finding, weights: Collection[str]) -> tuple[bool, str]:
    """Among findings of one status: the weights' failures come first, and a file's passes stand together."""
    subject = finding.subject
    if finding.status == "failed":
        return not (subject in weights or is_named_as_weights(subject) or subject.endswith(".weight")), ""
    return False, subject if finding.status == "ok" else ""
