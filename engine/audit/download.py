"""The audit of a download checks its structure, its files against every digest, and what the digests leave out.

The steps come in the order in which their failures say most about the cause.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from engine.audit.digests import model_signature
from engine.audit.digests.base import WEAK, DigestSource
from engine.audit.digests.sources import gather_sources, pinned_file
from engine.audit.inventory import File, Inventory, join, places_of, take_inventory, title_of
from engine.audit.request import AuditRequest
from engine.audit.result import Contents
from engine.audit.verification import verify
from engine.audit.weights import kinds
from engine.audit.weights.adapters import Adapter
from engine.audit.weights.completeness import CompletenessCheck
from engine.audit.weights.consistency import check_consistency
from engine.audit.weights.scan import NOT_SCANNED, NonFiniteScan
from engine.audit.weights.structure import Structure
from engine.core.findings import AuditLog, Finding
from engine.core.progress import Progress
from engine.core.wording import short_path
from engine.models import hub_cache

_GET_A_DIGEST = (
    "Check it against Hugging Face (--online), or give the publisher's SHA-256 (--expect-sha256) or list (--against)."
)


def audit_download(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> tuple[Contents, list[str]]:
    """Audit a download. Give its contents, and a sentence for each reason to doubt it or why it cannot be loaded."""
    inventory = take_inventory(request.path, progress)
    sources = gather_sources(request, inventory, progress, is_download=True)
    structure = Structure(inventory, audit_log, progress)
    audit_log.findings += inventory.unreadable.values()
    completeness = CompletenessCheck(inventory, structure, {name for source in sources for name in source.remote_files})
    models, templates, adapters = _check_models(structure, inventory, completeness, disagreements := AuditLog())
    scans = {file.path: NonFiniteScan(file) for file in structure.weights.values()} if request.scan else {}
    pointers = {name for name in structure.damaged if kinds.is_lfs_pointer(inventory.files[name])}
    _report_sources(request, inventory, sources, audit_log)
    unread = verify(inventory, sources, pointers, scans, audit_log, progress, request.threads)
    audit_log.findings += disagreements.findings
    for path, scan in scans.items():
        if path not in unread:
            scan.report(audit_log)
    files = {file.name: file for file in inventory.payload()}
    weights = {name for name, file in files.items() if kinds.may_be_weights(file)}
    for name in sorted(weights - structure.weights.keys() - structure.damaged) if request.scan else ():
        audit_log.add(name, "not_checked", NOT_SCANNED)
    without_digest, left_out = _report_unlisted(inventory, sources, audit_log)
    load_problems = completeness.report(audit_log)
    for name, (message, next_step) in structure.hazards.items():
        audit_log.add(name, "warning", message, next_step)
    audit_log.add("safety", "not_checked", kinds.NOT_A_SCAN)

    unread_weights = set(kinds.unread_weights(inventory))
    bare = (weights & without_digest) | unread_weights
    gaps = sorted(bare | left_out.keys(), key=lambda name: (name not in bare, name))
    audit_log.findings.sort(key=partial(_sort_key, weights=weights, gaps=set() if load_problems else set(gaps)))
    lists = {left_out.get(name, "") for name in gaps}
    training_state = filter(kinds.is_training_state, sorted(without_digest))
    strong = {claim.name for source in sources for claim in source.claims if claim.algorithm not in WEAK}
    signed = {claim.name for source in sources if source.signer for claim in source.claims}
    tensors = tuple(tensor for weight_set in structure.sets for tensor in weight_set.tensors)
    is_one_model = len(structure.sets) == 1 and structure.sets[0].is_whole
    contents = Contents(
        file_count=len(files),
        byte_count=sum({file.path: file.size for file in files.values()}.values()),
        without_digest=len(without_digest),
        gaps=tuple(gaps),
        is_weak=not (weights - without_digest or files.keys() - without_digest) <= strong,
        evidence=tuple(dict.fromkeys(source.title for source in sources if source.claims)),
        signer=next((source.signer for source in sources if source.signer and weights <= signed), ""),
        runs_code=tuple(structure.hazards),
        tensors=tensors,
        parameters=sum(tensor.elements for tensor in tensors) if is_one_model else None,
        chat_templates=templates,
        models=tuple(models),
        has_only_bare_weights=bool(bare) and weights <= bare,
        pinned=pinned_file(sources) if request.path.is_dir() else "",
        is_closed=any(source.is_pinned for source in sources),
        may_lack_files=any(source.may_lack_files for source in sources),
        left_out_by=lists.pop() if len(lists) == 1 else "",
        lesser_gaps=(*training_state, *(name for name in inventory.unreadable if name not in unread_weights)),
        origin=next((source.listing_of for source in sources if source.listing_of), hub_cache.commit_of(request.path)),
        adapter=adapters.get(""),
    )
    doubted = [finding.sentence for source in sources for finding in source.doubted if finding.subject in weights]
    return contents, [*doubted, *load_problems]


def audit_digests(request: AuditRequest, audit_log: AuditLog, progress: Progress) -> None:
    """Check an artifact that is not a download against the expected hash, and any lists and signatures of it."""
    inventory = take_inventory(request.path, progress)
    sources = gather_sources(request, inventory, progress, is_download=False)
    _report_sources(request, inventory, sources, audit_log)
    if sources:
        verify(inventory, sources, (), {}, audit_log, progress, request.threads)
        _report_unlisted(inventory, sources, audit_log)


def unchecked_weights(folder: Path, audit_log: AuditLog, progress: Progress) -> list[str]:
    """Give a sentence for each weight file that no digest covers, in an artifact that is not a download."""
    inventory = take_inventory(folder, progress)
    checked = {finding.subject for finding in audit_log.findings if finding.is_digest} | audit_log.roles.keys()
    weights = [file.name for file in inventory.payload() if kinds.may_be_weights(file)]
    names = [name for name in (*weights, *kinds.unread_weights(inventory)) if name not in checked]
    return [f"No digest vouches for {name}, so a changed weight in it would go unseen." for name in names]


def _report_sources(
    request: AuditRequest, inventory: Inventory, sources: Sequence[DigestSource], audit_log: AuditLog
) -> None:
    for source in sources:
        audit_log.findings += source.audit_log.findings
        audit_log.documents |= source.audit_log.documents
        for repository in source.may_lack_files:
            cause = "The server gave" if source.listing_of else "The cache kept"
            message = f"{cause} no listing of the repository, so whether the download is complete is not known."
            next_step = "Check it against Hugging Face's own listing (--online), or against the model's page."
            audit_log.add(repository, "not_checked", message, next_step)
    if request.key:
        _require_signature(title_of(request.path), inventory, sources, audit_log)


def _check_models(
    structure: Structure, inventory: Inventory, completeness: CompletenessCheck, audit_log: AuditLog
) -> tuple[list[str], dict[str, str], dict[str, Adapter]]:
    """Check each model. Give the paths of the whole ones, every chat template, and the adapters by name."""
    paths, templates, adapters = [], dict[str, str](), {}
    for model in structure.models():
        check_consistency(model, audit_log)
        completeness.check(model)
        templates |= {join(model.name, name): text for name, text in model.description.chat_templates.items()}
        if model.source is not None:
            paths.append(short_path(inventory.root / model.source))
        if adapter := model.adapter:
            adapters[model.name] = adapter
            subject = model.name or hub_cache.title_of(inventory.root)
            next_step = "Audit the base model on its own."
            audit_log.add(subject, "not_checked", f"It holds {adapter.phrase}. The base was not checked.", next_step)
    return paths, templates, adapters


def _sort_key(finding: Finding, weights: Collection[str], gaps: Collection[str]) -> tuple[bool, str]:
    """Order the findings of one status: what the verdict rests on comes first, and a file's passes stand together."""
    subject = finding.subject
    if finding.status == "failed":
        return not (subject in weights or kinds.is_named_as_weights(subject) or subject.endswith(".weight")), ""
    if finding.status == "ok":
        return False, subject
    return subject not in gaps, ""


def _require_signature(title: str, inventory: Inventory, sources: Sequence[DigestSource], audit_log: AuditLog) -> None:
    """Whoever gives a key expects a signature, so removing it must not pass."""
    signatures = [source for source in sources if source.is_signature]
    if any(source.audit_log.has_failures for source in signatures):
        return
    if not (signed := {claim.name for source in signatures for claim in source.claims}):
        message = f"A key was given, but {title} has no model signature."
        audit_log.add(model_signature.USUAL_NAME, "failed", message, "If it is kept elsewhere, name it (--against).")
        return
    folders = {source.folder for source in signatures}
    for name in (*inventory.files, *inventory.unreadable):
        if name not in signed and name not in inventory.bookkeeping and folders.isdisjoint(places_of(name)):
            audit_log.add(name, "failed", "No signature covers it.", "Audit only what was signed.")
    for file in inventory.payload():
        is_exempt = any(signature.exempts(file.name, is_empty=False) for signature in signatures)
        if file.name not in signed and is_exempt and kinds.may_be_weights(file):
            message = "The signature was made to leave these weights out, so your key does not vouch for them."
            audit_log.add(file.name, "failed", message, "Remove them, or get a signature that covers them.")


def _report_unlisted(
    inventory: Inventory, sources: Sequence[DigestSource], audit_log: AuditLog
) -> tuple[set[str], dict[str, str]]:
    """Give the files that have no digest, and for each of a model's files that a list leaves out, that list's title."""
    listed = {source: {claim.name for claim in source.claims} for source in sources}
    without_digest = {file.name for file in inventory.payload()}.difference(*listed.values())
    left_out, covering = {}, defaultdict(list)
    # Whoever adds weights can add a list of them too, which must not make up for the list that the user keeps.
    independent = set[str]().union(*(names for other, names in listed.items() if other.origin != "inside"))
    loaded = Counter(file.folder for file in inventory.payload() if kinds.is_loaded(file))
    seals = {other for other in sources if other.folder is not None and _is_seal(listed[other], loaded, inventory)}
    for source in sources:
        if source.folder is not None and source.claims:
            covering[source.folder].append(source)
    for name in (*inventory.files, *inventory.unreadable):
        file = inventory.files.get(name)
        omitting = [
            other
            for place in places_of(name)
            for other in covering.get(place, ())
            if name not in listed[other] and not other.exempts(name, is_empty=bool(file and not file.size))
        ]
        if signature := next((other for other in omitting if other.is_signature), None):
            message = f"It is present, but {signature.title} does not sign it."
            audit_log.add(name, "failed", message, "It was added after signing. Remove it, or get a fresh copy.")
        elif (pinned := next((other for other in omitting if other.is_pinned), None)) and not (file and file.is_litter):
            message = f"It is present, but the pinned {pinned.title} does not list it."
            audit_log.add(
                name, "failed", message, "It was added after the list was made. Remove it, or get a fresh copy."
            )
        elif file and (lacking := omitting if name in without_digest else _kept_elsewhere(file, omitting, independent)):
            message = f"It is present, but {lacking[0].title} does not list it."
            next_step = "It may have been added afterwards. Remove it, or if you trust it, seal the folder again."
            audit_log.add(name, "warning", message, next_step)
            if kinds.may_be_weights(file) or (_changes_a_model(file) and not seals.isdisjoint(lacking)):
                left_out[name] = lacking[0].title
        elif name in without_digest:
            audit_log.add(name, "not_checked", "There is no digest, so a changed byte would go unseen.", _GET_A_DIGEST)
    return without_digest, left_out


def _kept_elsewhere(file: File, omitting: Sequence[DigestSource], independent: set[str]) -> list[DigestSource]:
    is_at_stake = file.name not in independent and (kinds.may_be_weights(file) or _changes_a_model(file))
    return [other for other in omitting if other.origin == "outside" and is_at_stake]


def _changes_a_model(file: File) -> bool:
    return kinds.is_loaded(file) or file.suffix == ".py"  # which a config's auto_map can name


def _is_seal(listed: set[str], loaded: Counter[str], inventory: Inventory) -> bool:
    """Say whether a list was made of a whole model. A publisher's often names only the weights and the config."""
    files = [inventory.files[name] for name in listed if name in inventory.files]
    folders = {file.folder for file in files if kinds.may_be_weights(file)}
    named = sum(file.folder in folders and kinds.is_loaded(file) for file in files)
    return 2 * named > sum(loaded[folder] for folder in folders)
