"""Comparisons from hf2q's evidence, and the receipts and gates that hf2q would write for them."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import engine
from engine.compare.gates import Gate
from engine.compare.hf2q import acceptance, canonical, documents, receipts, schema
from engine.compare.hf2q.chain import Chain
from engine.compare.hf2q.documents import Document
from engine.compare.hf2q.evidence_set import EvidenceSet
from engine.compare.hf2q.recompute import Sides, compare_sides, describe
from engine.compare.result import Comparison
from engine.core.errors import AnchorscopeError
from engine.core.findings import Ledger, require
from engine.core.hashing import parse_hex
from engine.core.output import check_output, write_file
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.wording import short_path

_NOT_RECOMPUTED = (
    "These are the receipt's own numbers. Its self-hash and aggregate hold, "
    "but no logits were at hand to recompute them."
)


@dataclass(frozen=True)
class ReceiptOrder:
    """Where to write hf2q's comparison receipt, and the two hashes it needs if the evidence does not give them."""

    path: Path
    commit: str | None = None
    completion_sha256: str | None = None
    force: bool = False


def compare_evidence(
    path: Path, command: str, order: ReceiptOrder | None, threads: int | None, progress: Progress
) -> Comparison:
    """Audit a folder and compare its target files, or show what a receipt or gate records."""
    if order:
        check_output(order.path, force=order.force)
    ledger = Ledger()
    files = EvidenceSet.read(path, ledger, progress)
    chain = Chain(files, progress).check()
    ledger.require_sound(path.resolve().name)
    inputs = {
        item.name: Input(ledger.roles[item.name], item.name, item.file_sha256)
        for item in files.documents
        if item.file_sha256
    }
    inputs |= {name: Input(ledger.roles[name], name, file.sha256) for name, file in files.targets.items() if file}
    provenance = Provenance.record(command, inputs.values(), packages=["numpy", "numba"])
    if path.is_dir() or order:
        sides = _only_sides(chain, files, path)
        identity = order and (_commit(order), _completion_hash(order, files, sides))
        comparison = compare_sides(sides, progress, threads, in_token_order=order is not None)
        if order and identity:
            receipt = receipts.make_receipt(comparison, sides.native, sides.evidence, *identity)
            write_file(order.path, canonical.file_bytes(receipt), force=order.force)
    else:
        comparison = _recorded(files, path, provenance)
    return replace(
        comparison,
        title=path.resolve().name,
        provenance=provenance,
        warnings=(*comparison.warnings, *ledger.warnings()),
        findings=tuple(ledger.findings),
    )


def write_quality_gate(receipt_path: Path, thresholds_path: Path, out: Path, *, force: bool) -> None:
    """Write hf2q's gate for a passing receipt. The two receipts that the thresholds name must lie beside them."""
    receipt = documents.read_sound(receipt_path, schema.ComparisonReceipt)
    thresholds = documents.read_sound(thresholds_path, schema.Thresholds)
    ledger = Ledger()
    files = EvidenceSet(ledger)
    for neighbour in sorted(thresholds_path.parent.iterdir()):
        if neighbour.is_file() and documents.identify(neighbour) is schema.ComparisonReceipt:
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
    ledger.require_sound("The new gate")
    write_file(out, canonical.file_bytes(gate), force=force)


def _recorded(files: EvidenceSet, path: Path, provenance: Provenance) -> Comparison:
    value = files.documents[0].value if files.documents else None
    receipt = value.comparison if isinstance(value, schema.QualityGate) else value
    if not isinstance(receipt, schema.ComparisonReceipt):
        raise AnchorscopeError(
            f"{path.name} is hf2q's {files.ledger.roles[path.name]}, which holds no comparison.",
            "Give the whole folder, or a comparison receipt.",
        )
    comparison = Comparison(
        title=path.name,
        provenance=provenance,
        warnings=(_NOT_RECOMPUTED,),
        reference_name="external reference",
        reference_description=describe(receipt.external_implementation),
        layout=receipts.recorded_layout(receipt),
        candidates=(receipts.recorded_candidate(receipt),),
    )
    return (
        Gate.from_thresholds(value.thresholds).apply(comparison)
        if isinstance(value, schema.QualityGate)
        else comparison
    )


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
    raise AnchorscopeError(
        f"{path} cannot be compared: it lacks {', '.join(missing) or 'two sides that share one plan'}.",
        f"To see recorded numbers, give one receipt, such as {recorded[0]}."
        if recorded
        else "Put them all in one folder.",
    )


def _completion_hash(order: ReceiptOrder, files: EvidenceSet, sides: Sides) -> str:
    known: set[str] = {
        summary.value.completion_receipt_sha256
        for summary in files.sound(schema.NativeSummary)
        if summary.value.structural_target_receipt == sides.native
    }
    if order.completion_sha256:
        known.add(parse_hex(order.completion_sha256, "--completion-sha256"))
    if len(known) > 1:
        raise AnchorscopeError("--completion-sha256 differs from the native summary's.", "Leave the flag out.")
    if not known:
        raise AnchorscopeError(
            "A receipt records the native run's completion hash, and there is no native summary to take it from.",
            "Add the summary to the folder, or give --completion-sha256.",
        )
    return known.pop()


def _commit(order: ReceiptOrder) -> str:
    """The commit of the comparing program: the one given, or else that of this checkout."""
    if order.commit:
        return parse_hex(order.commit, "--commit", digits=40)
    git = ["git", "--git-dir", str(Path(engine.__file__).parents[1] / ".git"), "rev-parse", "HEAD"]
    try:
        return subprocess.run(git, capture_output=True, encoding="utf-8", check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise AnchorscopeError(
            "A receipt records the comparing program's commit, and this copy is not a git checkout.", "Give --commit."
        ) from error
