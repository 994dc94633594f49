"""The steps of a download's audit, in the order in which their failures say most about the cause."""

import re
from collections.abc import Iterable

from engine.audit.download import pinning, scope
from engine.audit.download.algorithms import WEAK
from engine.audit.download.contents import Contents
from engine.audit.download.inventory import Inventory, join, lies_in
from engine.audit.download.references import Reference
from engine.audit.download.verification import verify
from engine.audit.formats import git_lfs, hub_download, model_signature, runnable
from engine.audit.request import AuditRequest
from engine.audit.weights import agreement
from engine.audit.weights.structure import USUAL_WEIGHTS, Model, Structure, is_named_as_weights, is_weights
from engine.audit.weights.values import Scan
from engine.core.findings import Finding, Ledger
from engine.core.progress import Progress
from engine.core.wording import count, short_path

_MASKS = ("mask", "masked_bias", ".attn.bias")  # buffers that hold minus infinity by design
_TRAINING_STATE = re.compile(r"(?:^|/)(?:training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+$")


def audit_download(request: AuditRequest, ledger: Ledger, progress: Progress) -> Contents:
    inventory = scope.take_inventory(request.path, progress)
    references = scope.gather(request, inventory, progress)
    structure = Structure(inventory, ledger, progress)
    ledger.findings += inventory.obstacles.values()
    disagreements, models = Ledger(), []
    templates: dict[str, str] = {}
    for model in structure.models():
        agreement.check(model, disagreements)
        _note_missing_weights(model, inventory, disagreements)
        templates |= {join(model.name, name): text for name, text in model.description.chat_templates.items()}
        if model.source is not None:
            models.append(short_path(inventory.root / model.source))
    scans = {file.path: Scan(file) for file in structure.weights.values()} if request.scan else {}
    for reference in references:
        ledger.findings += reference.ledger.findings
        ledger.documents |= reference.ledger.documents
    if request.key:
        _require_signature(request, inventory, references, ledger)
    pointers = {name for name in structure.damaged if git_lfs.pointer_in(inventory.files[name].head)}
    unread = verify(inventory, references, pointers, scans, ledger, progress, request.threads)
    ledger.findings += disagreements.findings
    _report_scans((scan for path, scan in scans.items() if path not in unread), ledger)
    without_digest = _report_unlisted(inventory, references, ledger)
    for name, (message, next_step) in structure.hazards.items():
        ledger.add(name, "warning", message, next_step)
    ledger.add("safety", "not_checked", runnable.NOT_A_SCAN)

    files = [file for file in inventory.files.values() if file.name not in inventory.bookkeeping]
    weights = {file.name for file in files if is_weights(file)}
    ledger.findings.sort(key=lambda finding: finding.subject if finding.status == "ok" else "")  # a file's together
    ledger.findings.sort(key=lambda finding: finding.status == "failed" and not _is_of_weights(finding, weights))
    unread_weights = set(filter(is_named_as_weights, inventory.obstacles))
    model_weights = {name for name in weights | unread_weights if not _TRAINING_STATE.search(name)}
    claims = [claim for reference in references for claim in reference.claims]
    strong = {claim.name for claim in claims if claim.algorithm not in WEAK}
    signed = {claim.name for reference in references if reference.signer for claim in reference.claims}
    tensors = tuple(tensor for weight_set in structure.sets for tensor in weight_set.tensors)
    is_one_model = len(structure.sets) == 1 and structure.sets[0].is_whole
    return Contents(
        file_count=len(files),
        byte_count=sum({file.path: file.size for file in files}.values()),
        without_digest=len(without_digest),
        gaps=(*sorted(weights & without_digest), *inventory.obstacles),
        is_weak=not (weights - without_digest or {file.name for file in files} - without_digest) <= strong,
        evidence=tuple(dict.fromkeys(reference.title for reference in references if reference.claims)),
        signer=next((reference.signer for reference in references if reference.signer and weights <= signed), ""),
        runs_code=tuple(structure.hazards),
        was_scanned=request.scan,
        tensors=tensors,
        parameters=sum(tensor.elements for tensor in tensors) if is_one_model else None,
        chat_templates=templates,
        models=tuple(models),
        has_only_bare_weights=bool(model_weights) and model_weights <= without_digest | unread_weights,
        pinned=_pinned(references) if request.path.is_dir() else "",
        is_closed=any(reference.is_pinned for reference in references),
        may_lack_files=any(reference.may_lack_files for reference in references),
    )


def audit_seal(request: AuditRequest, ledger: Ledger, progress: Progress) -> None:
    """Check the lists and signatures that an artifact of another kind has been given."""
    inventory = scope.take_inventory(request.path, progress)
    references = [reference for reference in scope.gather(request, inventory, progress) if reference.is_manifest]
    for reference in references:
        ledger.findings += reference.ledger.findings
    if request.key:
        _require_signature(request, inventory, references, ledger)
    if references:
        verify(inventory, references, (), {}, ledger, progress, request.threads)
        _report_unlisted(inventory, references, ledger)


def _is_of_weights(finding: Finding, weights: set[str]) -> bool:
    return finding.subject in weights or is_named_as_weights(finding.subject) or finding.subject.endswith(".weight")


def _pinned(references: list[Reference]) -> str:
    """The file that a pasted digest is of."""
    names = [reference.title for reference in references if reference.is_pinned]
    names += [claim.name for reference in references if reference.title == pinning.PASTED for claim in reference.claims]
    return names[0] if names else ""


def _note_missing_weights(model: Model, inventory: Inventory, ledger: Ledger) -> None:
    if model.weights or not inventory.is_whole or not {"architectures", "model_type"} & model.description.config.keys():
        return
    files = [file for file in inventory.files.values() if file.name not in inventory.bookkeeping]
    holders = [file.name for file in files if is_weights(file) or ".index." in file.base_name] + [*inventory.obstacles]
    if not any(lies_in(name, model.name) for name in holders):
        ledger.add(
            join(model.name, USUAL_WEIGHTS),
            "warning" if holders else "failed",
            "It is missing: the folder has a model's config, but no weights in any format.",
            "The download was interrupted, or took only the config and the tokenizer. Get the weights.",
        )


def _require_signature(
    request: AuditRequest, inventory: Inventory, references: list[Reference], ledger: Ledger
) -> None:
    """Whoever gives a key expects a signature, so removing it must not pass."""
    signatures = [reference for reference in references if reference.is_closed]
    if not any(reference.claims or reference.ledger.has_failures for reference in signatures):
        message = f"A key was given, but {hub_download.title_of(request.path)} has no model signature."
        ledger.add(model_signature.USUAL_NAME, "failed", message, "If it is kept elsewhere, name it (--against).")
    elif not any(reference.ledger.has_failures for reference in signatures):
        signed = {claim.name for reference in signatures for claim in reference.claims}
        folders = [reference.folder for reference in signatures if reference.folder is not None]
        for name in (*inventory.files, *inventory.obstacles):
            if not (
                name in signed or name in inventory.bookkeeping or any(lies_in(name, folder) for folder in folders)
            ):
                ledger.add(name, "failed", "No signature covers it.", "Audit only what was signed.")


def _report_unlisted(inventory: Inventory, references: list[Reference], ledger: Ledger) -> set[str]:
    """The result is the files of which no digest speaks."""
    listed = {reference: {claim.name for claim in reference.claims} for reference in references}
    with_digest = set[str]().union(*listed.values())
    covering = [reference for reference in references if reference.folder is not None and reference.claims]
    without_digest = set()
    for name in (*inventory.files, *inventory.obstacles):
        is_empty = name in inventory.files and not inventory.files[name].size
        passed_over = [
            other for other in covering if name not in listed[other] and other.should_list(name, is_empty=is_empty)
        ]
        is_bare = name in inventory.files and name not in with_digest and name not in inventory.bookkeeping
        is_litter = name in inventory.files and pinning.is_litter(inventory.files[name])
        if is_bare:
            without_digest.add(name)
        if closed := next((other for other in passed_over if other.is_closed), None):
            message = f"It is present, but {closed.title} does not sign it."
            ledger.add(name, "failed", message, "It was added after signing. Remove it, or get a fresh copy.")
        elif (pinned := next((other for other in passed_over if other.is_pinned), None)) and not is_litter:
            message = f"It is present, but the pinned {pinned.title} does not list it."
            ledger.add(name, "failed", message, "It was added after the list was made. Remove it, or get a fresh copy.")
        elif is_bare and passed_over:
            message = f"It is present, but {passed_over[0].title} does not list it."
            ledger.add(name, "warning", message, "It may have been added afterwards. Nothing vouches for it.")
        elif is_bare:
            next_step = "Give the SHA-256 that its publisher states (--expect-sha256), or a checksum list (--against)."
            ledger.add(name, "not_checked", "No digest speaks of it, so a changed byte would go unseen.", next_step)
    return without_digest


def _report_scans(scans: Iterable[Scan], ledger: Ledger) -> None:
    for scan in scans:
        name = scan.file.name
        for tensor, (nans, infinities) in scan.nonfinite.items():
            amounts = [count(nans, "NaN")] * bool(nans) + [count(infinities, "infinite value")] * bool(infinities)
            ledger.add(
                tensor.name,
                "warning" if not nans and tensor.name.endswith(_MASKS) else "failed",
                f"It holds {' and '.join(amounts)} among {tensor.elements:,}, in {name}.",
                "If the file's digest matches, training or a conversion overflowed; otherwise get the file again.",
            )
        if scan.scanned and not scan.nonfinite:
            values = count(sum(tensor.elements for tensor in scan.scanned), "value")
            ledger.add(name, "ok", f"None of its {values} is NaN or infinite.")
        if scan.undecodable:
            message = f"Its tensors of {', '.join(sorted(scan.undecodable))} cannot be decoded, and were not scanned."
            ledger.add(name, "not_checked", message)
