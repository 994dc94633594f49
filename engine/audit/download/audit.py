"""The steps of a download's audit, in the order in which their failures say most about the cause."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from engine.audit.digests import git_lfs, pinning, sources
from engine.audit.digests.algorithms import WEAK
from engine.audit.digests.references import Reference
from engine.audit.download import coverage
from engine.audit.download.verification import verify
from engine.audit.inventory import Inventory, join
from engine.audit.request import AuditRequest
from engine.audit.result import Contents
from engine.audit.scope import take_inventory, title_of
from engine.audit.weights import agreement, kinds, runnable
from engine.audit.weights.parts import Parts
from engine.audit.weights.scan import NOT_SCANNED, Scan
from engine.audit.weights.structure import Structure
from engine.core.findings import AuditLog, Finding
from engine.core.progress import Progress
from engine.core.wording import short_path


def audit_download(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> tuple[Contents, list[str]]:
    """The result also says, in a sentence each, why the download cannot be loaded."""
    inventory = take_inventory(request.path, progress)
    references = sources.gather(request, inventory, progress, is_download=True)
    structure = Structure(inventory, audit_log, progress)
    audit_log.findings += inventory.obstacles.values()
    parts = Parts(inventory, structure, {name for reference in references for name in reference.offered})
    models, templates = _check_models(structure, inventory, parts, disagreements := AuditLog())
    scans = {file.path: Scan(file) for file in structure.weights.values()} if request.scan else {}
    pointers = {name for name in structure.damaged if git_lfs.is_pointer(inventory.files[name])}
    _report_sources(request, inventory, references, audit_log)
    unread = verify(inventory, references, pointers, scans, audit_log, progress, request.threads)
    audit_log.findings += disagreements.findings
    for path, scan in scans.items():
        if path not in unread:
            scan.report(audit_log)
    files = {file.name: file for file in inventory.payload()}
    weights = {name for name, file in files.items() if kinds.may_be_weights(file)}
    for name in sorted(weights - structure.weights.keys() - structure.damaged) if request.scan else ():
        audit_log.add(name, "not_checked", NOT_SCANNED)
    covered = coverage.report_unlisted(inventory, references, audit_log)
    hindrances = parts.report(audit_log)
    for name, (message, next_step) in structure.hazards.items():
        audit_log.add(name, "warning", message, next_step)
    audit_log.add("safety", "not_checked", runnable.NOT_A_SCAN)

    without_digest, unread_weights = covered.without_digest, set(kinds.unread_weights(inventory))
    bare = (weights & without_digest) | unread_weights
    gaps = sorted(bare | covered.left_out.keys(), key=lambda name: (name not in bare, name))
    audit_log.findings.sort(key=partial(_place_of, weights=weights, gaps=set() if hindrances else set(gaps)))
    lists = {covered.left_out.get(name, "") for name in gaps}
    training_state = filter(kinds.is_training_state, sorted(without_digest))
    strong = {claim.name for reference in references for claim in reference.claims if claim.algorithm not in WEAK}
    signed = {claim.name for reference in references if reference.signer for claim in reference.claims}
    tensors = tuple(tensor for weight_set in structure.sets for tensor in weight_set.tensors)
    is_one_model = len(structure.sets) == 1 and structure.sets[0].is_whole
    contents = Contents(
        file_count=len(files),
        byte_count=sum({file.path: file.size for file in files.values()}.values()),
        without_digest=len(without_digest),
        gaps=tuple(gaps),
        is_weak=not (weights - without_digest or files.keys() - without_digest) <= strong,
        evidence=tuple(dict.fromkeys(reference.title for reference in references if reference.claims)),
        signer=next((reference.signer for reference in references if reference.signer and weights <= signed), ""),
        runs_code=tuple(structure.hazards),
        tensors=tensors,
        parameters=sum(tensor.elements for tensor in tensors) if is_one_model else None,
        chat_templates=templates,
        models=tuple(models),
        has_only_bare_weights=bool(bare) and weights <= bare,
        pinned=pinning.pinned_file(references) if request.path.is_dir() else "",
        is_closed=any(reference.is_pinned for reference in references),
        may_lack_files=any(reference.may_lack_files for reference in references),
        left_out_by=lists.pop() if len(lists) == 1 else "",
        lesser_gaps=(*training_state, *(name for name in inventory.obstacles if name not in unread_weights)),
    )
    return contents, hindrances


def audit_digests(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    """Hold an artifact of another kind against the expected hash, and the lists and signatures that speak of it."""
    inventory = take_inventory(request.path, progress)
    references = sources.gather(request, inventory, progress, is_download=False)
    _report_sources(request, inventory, references, audit_log)
    if references:
        verify(inventory, references, (), {}, audit_log, progress, request.threads)
        coverage.report_unlisted(inventory, references, audit_log)


def unchecked_weights(folder: Path, audit_log: AuditLog, progress: Progress) -> list[str]:
    """Say, in a sentence each, which weights in an artifact of another kind no digest was found to match."""
    inventory = take_inventory(folder, progress)
    checked = {finding.subject for finding in audit_log.findings if finding.is_digest} | audit_log.roles.keys()
    weights = [file.name for file in inventory.payload() if kinds.may_be_weights(file)]
    names = [name for name in (*weights, *kinds.unread_weights(inventory)) if name not in checked]
    return [f"No digest vouches for {name}, so a changed weight in it would go unseen." for name in names]


def _report_sources(
    request: AuditRequest, inventory: Inventory, references: Sequence[Reference], audit_log: AuditLog
) -> None:
    for reference in references:
        audit_log.findings += reference.audit_log.findings
        audit_log.documents |= reference.audit_log.documents
    if request.key:
        coverage.require_signature(title_of(request.path), inventory, references, audit_log)


def _check_models(
    structure: Structure, inventory: Inventory, parts: Parts, audit_log: AuditLog
) -> tuple[list[str], dict[str, str]]:
    """The result is the paths of the whole models, and every chat template."""
    paths, templates = [], dict[str, str]()
    for model in structure.models():
        agreement.check(model, audit_log)
        parts.check(model)
        templates |= {join(model.name, name): text for name, text in model.description.chat_templates.items()}
        if model.source is not None:
            paths.append(short_path(inventory.root / model.source))
    return paths, templates


def _place_of(finding: Finding, weights: Collection[str], gaps: Collection[str]) -> tuple[bool, str]:
    """Among findings of one status: what the verdict rests on comes first, and a file's passes stand together."""
    subject = finding.subject
    if finding.status == "failed":
        return not (subject in weights or kinds.is_named_as_weights(subject) or subject.endswith(".weight")), ""
    if finding.status == "ok":
        return False, subject
    return subject not in gaps, ""
