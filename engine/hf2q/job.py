"""This job compares hf2q's evidence, and makes the receipts and gates that hf2q would write for it."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import engine
from engine.compare.request import CompareRequest, GateFile
from engine.compare.result import Comparison
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.findings import AuditLog, require
from engine.core.hashing import parse_hex
from engine.core.options import Force, Option, Request
from engine.core.output import check_output, write_file
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.wording import short_path
from engine.hf2q import acceptance, canonical, documents, receipts, schema
from engine.hf2q.chain import Chain
from engine.hf2q.documents import Document
from engine.hf2q.evidence_set import EvidenceSet, holds_hf2q
from engine.hf2q.gate_file import gate_of, read_gate
from engine.hf2q.receipts import Sides, compare_sides, comparison_of
from engine.models.devices import Compute

_NOT_RECOMPUTED = (
    "These are the receipt's own numbers. Its self-hash and aggregate hold, "
    "but no logits were at hand to recompute them."
)


@dataclass(frozen=True)
class EvidenceRequest(Request):
    """hf2q's evidence brings both sides and its own tokens, so `compare` comes here when it is given some."""

    name = "compare"

    reference: Annotated[str, Option("Evidence", "a folder or a receipt", role="source", positional=True)]
    gate: GateFile = None
    compute: Compute = field(default_factory=Compute)
    receipt: Annotated[
        Path | None, Option("Receipt", "for hf2q’s evidence, write hf2q’s own receipt", role="output file")
    ] = None
    commit: Annotated[
        str | None, Option("Commit", "the comparing program’s commit, for the receipt", "HEX", unset="this checkout’s")
    ] = None
    completion_sha256: Annotated[
        str | None,
        Option("Completion hash", "the native run’s completion hash, for the receipt", "HEX", unset="the summary’s"),
    ] = None
    force: Force = False

    @classmethod
    def in_place_of(cls, first: CompareRequest, values: Mapping[str, Any]) -> Self | None:
        if (values.get("commit") or values.get("completion_sha256")) and not values.get("receipt"):
            raise AnchorscopeError("--commit and --completion-sha256 only go into a receipt.", "Add --receipt FILE.")
        if not is_evidence(first.reference):
            if values.get("receipt"):
                raise AnchorscopeError(
                    "hf2q's receipt can be written only for hf2q's evidence.", "Save a run (--out) instead."
                )
            return None
        if replace(first, gate=None).command() != cls(first.reference, compute=first.compute).command():
            raise AnchorscopeError(
                f"{first.reference} is hf2q evidence, which brings both sides and its own tokens.",
                "Leave out the candidates, variants and inputs.",
            )
        return cls.of({**values, "reference": first.reference, "gate": first.gate, "compute": first.compute}, "command")


def is_evidence(reference: str) -> bool:
    path = user_path(reference)
    return os.path.exists(path) and not (path / "config.json").exists() and holds_hf2q(path)


def compare_evidence(request: EvidenceRequest, progress: Progress) -> Comparison:
    """Audit a folder and compare its target files, or show what a receipt or gate records."""
    path, gate = user_path(request.reference), read_gate(request.gate) if request.gate else None
    if request.receipt:
        check_output(request.receipt, force=request.force)
    audit_log = AuditLog()
    files = EvidenceSet.read(path, audit_log, progress)
    chain = Chain(files, progress).check()
    audit_log.require_sound(path.resolve().name)
    inputs = {
        item.name: Input(audit_log.roles[item.name], item.name, item.file_sha256)
        for item in files.documents
        if item.file_sha256
    }
    inputs |= {name: Input(audit_log.roles[name], name, file.sha256) for name, file in files.targets.items() if file}
    provenance = Provenance.record(request.command(), inputs.values(), packages=["numpy", "numba"])
    if request.receipt:
        sides = _only_sides(chain, files, path)
        commit, completion = _commit(request), _completion_hash(request, files, sides)
        comparison = compare_sides(sides, progress, request.compute.threads, in_token_order=True)
        receipt = receipts.make_receipt(comparison, sides.native, sides.evidence, commit, completion)
        write_file(request.receipt, canonical.file_bytes(receipt), force=request.force)
    elif path.is_dir():
        comparison = compare_sides(_only_sides(chain, files, path), progress, request.compute.threads)
    else:
        comparison = _recorded(files, path)
    comparison = replace(
        comparison,
        title=path.resolve().name,
        provenance=provenance,
        warnings=(*comparison.warnings, *audit_log.warnings()),
        findings=tuple(audit_log.findings),
    )
    return gate.apply(comparison) if gate else comparison


def receipts_beside(thresholds: Path) -> list[Path]:
    files = filter(Path.is_file, sorted(thresholds.parent.iterdir()))
    return [file for file in files if documents.identify(file) is schema.ComparisonReceipt]


def write_quality_gate(receipt_path: Path, thresholds_path: Path, out: Path, *, force: bool) -> None:
    """Write hf2q's gate for a passing receipt. The two receipts that the thresholds name must lie beside them."""
    receipt = documents.read_sound(receipt_path, schema.ComparisonReceipt)
    thresholds = documents.read_sound(thresholds_path, schema.Thresholds)
    audit_log = AuditLog()
    files = EvidenceSet(audit_log)
    for neighbour in receipts_beside(thresholds_path):
        files.add_file(neighbour, neighbour.name, Progress())
    present = {document.file_sha256 for document in files.documents}
    named = thresholds.characterization
    require(
        {named.calibration.artifact_sha256, named.policy_validation.artifact_sha256} <= present,
        f"A gate vouches for the two receipts that {thresholds_path.name} names, and they are not beside it.",
    )
    files.add_file(thresholds_path.resolve(), thresholds_path.name, Progress())
    gate = acceptance.make_gate(thresholds, Input.from_file("gate", thresholds_path).sha256, receipt)
    files.add(Document(out.name, schema.QualityGate, gate))
    Chain(files, Progress()).check()
    audit_log.require_sound("The new gate")
    write_file(out, canonical.file_bytes(gate), force=force)


def _recorded(files: EvidenceSet, path: Path) -> Comparison:
    value = files.documents[0].value if files.documents else None
    receipt = value.comparison if isinstance(value, schema.QualityGate) else value
    if not isinstance(receipt, schema.ComparisonReceipt):
        raise AnchorscopeError(
            f"{path.name} is hf2q's {files.audit_log.roles[path.name]}, which holds no comparison.",
            "Give the whole folder, or a comparison receipt.",
        )
    candidate, layout = receipts.recorded_candidate(receipt), receipts.recorded_layout(receipt)
    comparison = replace(comparison_of(candidate, layout, receipt.external_implementation), warnings=(_NOT_RECOMPUTED,))
    return gate_of(value.thresholds).apply(comparison) if isinstance(value, schema.QualityGate) else comparison


def _only_sides(chain: Chain, files: EvidenceSet, path: Path) -> Sides:
    if len(chain.sides) > 1:
        raise AnchorscopeError(
            f"{path} holds the evidence of {len(chain.sides)} comparisons.", "Give each its own folder."
        )
    if chain.sides:
        return chain.sides[0]
    needed = (schema.ReferenceInput, schema.TargetReceipt, schema.Evidence)
    missing = [f"the {documents.KINDS[kind].title}" for kind in needed if not files.sound(kind)]
    missing += {0: ["both target files"], 1: ["one target file"]}.get(len(files.targets), [])
    by_size = sorted(files.sound(schema.ComparisonReceipt), key=lambda item: -len(item.value.rows))
    recorded = [short_path(path / item.name) for item in by_size if path.is_dir()]
    cause = f"{path} cannot be compared: it lacks {', '.join(missing) or 'two sides that share one plan'}."
    if recorded:
        raise AnchorscopeError(cause, f"To see recorded numbers, give one receipt, such as {recorded[0]}.")
    raise AnchorscopeError(cause, "Put them all in one folder.")


def _completion_hash(request: EvidenceRequest, files: EvidenceSet, sides: Sides) -> str:
    known: set[str] = {
        summary.value.completion_receipt_sha256
        for summary in files.sound(schema.NativeSummary)
        if summary.value.structural_target_receipt == sides.native
    }
    if request.completion_sha256:
        known.add(parse_hex(request.completion_sha256, "--completion-sha256"))
    if len(known) > 1:
        raise AnchorscopeError("--completion-sha256 differs from the native summary's.", "Leave the flag out.")
    if not known:
        raise AnchorscopeError(
            "A receipt records the native run's completion hash, and there is no native summary to take it from.",
            "Add the summary to the folder, or give --completion-sha256.",
        )
    return known.pop()


def _commit(request: EvidenceRequest) -> str:
    """Give the commit of the comparing program: the one in the request, or else that of this checkout."""
    if request.commit:
        return parse_hex(request.commit, "--commit", digits=40)
    git = ["git", "--git-dir", str(Path(engine.__file__).parents[1] / ".git"), "rev-parse", "HEAD"]
    try:
        return subprocess.run(git, capture_output=True, encoding="utf-8", check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise AnchorscopeError(
            "A receipt records the comparing program's commit, and this copy is not a git checkout.", "Give --commit."
        ) from error
