"""The documents of an evidence set name each other by hashes. This checks those, and every rule that spans two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from engine.core.findings import AuditLog, Link, require_equal
from engine.core.progress import Progress
from engine.core.wording import count
from engine.hf2q import acceptance, canonical, plan_rules, receipts, schema
from engine.hf2q.documents import KINDS, Document
from engine.hf2q.evidence_set import EvidenceSet
from engine.hf2q.receipts import Sides, compare_sides
from engine.hf2q.target_file import TargetFile

_MISMATCHED = "One of the two files was changed or comes from another run. Get both again from their source."


class Chain:
    """It checks an evidence set's links into the audit log. Afterwards `sides` holds each possible comparison."""

    def __init__(self, files: EvidenceSet, progress: Progress) -> None:
        self._files, self._audit_log, self._progress = files, files.audit_log, progress
        self._links = LinkResolver(files.audit_log)
        self._native: dict[str, tuple[schema.TargetReceipt, TargetFile]] = {}  # by the target receipt's self-hash
        self.sides: list[Sides] = []

    def check(self) -> "Chain":
        for document_type, check in (
            (schema.TargetReceipt, self._check_target_receipt),
            (schema.Evidence, self._check_evidence),
            (schema.NativeSummary, self._check_summary),
            (schema.ComparisonReceipt, self._check_receipt),
            (schema.Thresholds, self._check_thresholds),
            (schema.QualityGate, self._check_gate),
        ):
            for document in self._files.sound(document_type):
                with self._audit_log.check(document.name):
                    check(document.name, document.value)
        self._links.finish()
        self._note_uncovered()
        return self

    def _check_target_receipt(self, name: str, receipt: schema.TargetReceipt) -> None:
        plan = self._document(name, schema.Plan, receipt.prediction_plan_sha256)
        file = self._target(name, "native target file", receipt.target_artifact)
        if plan:
            plan_rules.check_receipt_follows(receipt, plan)
            self._audit_log.add(name, "ok", "Its rows and trajectories are those of the plan.")
        for document in self._files.sound(schema.ReferenceInput):
            if document.value.prediction_plan == plan:
                require_equal("vocabulary_size", document.value.vocabulary_size, receipt.vocabulary_size)
                if document.value.target_limits != receipt.limits:
                    self._audit_log.add(name, "warning", "Its limits are not those of the reference input.")
        if file:
            inexact = file.check_records(receipt, self._progress)
            message = "Every row's hash, top logits and log-sum-exp reproduce from the file."
            if inexact:
                message += f" The log-sum-exp of {count(inexact, 'row')} agrees within 1e-9 but not bit for bit."
            self._audit_log.add(name, "ok", message)
        if plan and file:
            self._check_first_tokens(name, receipt.greedy_trajectories, plan, file)
            self._native[receipt.receipt_sha256] = receipt, file

    def _check_evidence(self, name: str, evidence: schema.Evidence) -> None:
        document = self._document(name, schema.ReferenceInput, evidence.reference_input_sha256)
        file = self._target(name, "reference target file", evidence.target_artifact)
        if not document:
            return
        plan_rules.check_evidence_follows(evidence, document)
        self._audit_log.add(name, "ok", "Its trajectories are those of the plan.")
        if file:
            file.check_follows(document)
            self._check_first_tokens(name, evidence.greedy_trajectories, document.prediction_plan, file)
            for receipt, native_file in self._native.values():
                known = any((sides.native, sides.evidence) == (receipt, evidence) for sides in self.sides)
                if receipt.prediction_plan_sha256 == evidence.prediction_plan_sha256 and not known:
                    self.sides.append(Sides(document, receipt, native_file, evidence, file))

    def _check_summary(self, name: str, summary: schema.NativeSummary) -> None:
        if summary.threshold_profile_sha256:
            self._document(name, schema.Thresholds, summary.threshold_profile_sha256)
        message = "Its commit and completion hash are outside every self-hash."
        self._audit_log.add(name, "not_checked", message, "Only a comparison receipt repeats the completion hash.")

    def _check_receipt(self, name: str, receipt: schema.ComparisonReceipt) -> None:
        document = self._document(name, schema.ReferenceInput, receipt.reference_input_sha256)
        evidence = self._document(name, schema.Evidence, receipt.external_evidence_sha256)
        native_file = self._target(name, "native target file", receipt.native_target_artifact)
        self._target(name, "reference target file", receipt.external_target_artifact)
        if document:
            require_equal(
                "prediction_plan_sha256", document.prediction_plan.manifest_sha256, receipt.prediction_plan_sha256
            )
        if evidence:
            require_equal("reference_input_sha256", evidence.reference_input_sha256, receipt.reference_input_sha256)
            plan_rules.require_same("external_implementation", evidence.implementation, receipt.external_implementation)
            require_equal(
                "external_target_artifact", evidence.target_artifact.sha256, receipt.external_target_artifact.sha256
            )
        for summary in self._files.sound(schema.NativeSummary):
            if summary.value.target_artifact_sha256 == receipt.native_target_artifact.sha256:
                completion = {summary.name: summary.value.completion_receipt_sha256}
                self._links.follow(name, "native summary", receipt.native_completion_receipt_sha256, completion, bool)
        for sides in self.sides:
            if sides.evidence == evidence and sides.native_file is native_file:
                receipts.check_reproduces(receipt, compare_sides(sides, self._progress))
                self._audit_log.add(name, "ok", "Every row and trajectory reproduces from the two target files.")
                return
        self._audit_log.add(
            name,
            "not_checked",
            "Its numbers were not recomputed from logits. A self-hash shows it is intact, not who made it.",
            "Audit a folder that also holds the input, both target files, the target receipt and the evidence.",
        )

    def _check_thresholds(self, name: str, thresholds: schema.Thresholds) -> None:
        named = thresholds.characterization
        calibration, validation = (
            self._receipt(name, role, entry.artifact_sha256, entry.prediction_plan_sha256, whole_file=True)
            for role, entry in (("calibration", named.calibration), ("policy-validation", named.policy_validation))
        )
        if calibration and validation:
            acceptance.check_derivation(thresholds, calibration, validation)
            self._audit_log.add(name, "ok", "The thresholds reproduce exactly from the two receipts.")

    def _check_gate(self, name: str, gate: schema.QualityGate) -> None:
        comparison = gate.comparison
        thresholds = self._document(name, schema.Thresholds, gate.threshold_profile_sha256)
        holdout = self._receipt(
            name, "holdout", comparison.comparison_receipt_sha256, comparison.prediction_plan_sha256
        )
        plan = self._document(name, schema.Plan, gate.acceptance_prediction_plan_sha256)
        for role, digest in (
            ("calibration", gate.calibration_comparison_receipt_sha256),
            ("policy-validation", gate.policy_validation_comparison_receipt_sha256),
        ):
            if earlier := self._receipt(name, role, digest):
                plan_rules.require_same(
                    "The implementation", earlier.external_implementation, comparison.external_implementation
                )
        if thresholds:
            acceptance.check_gate_follows(gate, thresholds)
            self._audit_log.add(name, "ok", "Its thresholds and named receipts are those of the thresholds file.")
        if holdout:
            plan_rules.require_same("The embedded receipt", holdout, comparison)
        if plan:
            acceptance.check_holdout_plan(gate, plan)

    def _check_first_tokens(
        self, name: str, trajectories: list[schema.GreedyTrajectory], plan: schema.Plan, file: TargetFile
    ) -> None:
        last_row = {point.stable_id: point.point_ordinal for point in plan.prediction_points}
        for item in trajectories:
            if item.token_ids[0] != file.argmax[last_row[item.stable_id]]:
                self._audit_log.add(
                    name, "warning", f"Trajectory {item.stable_id} does not start with its row's top token."
                )

    def _note_uncovered(self) -> None:
        """Files with no self-hash are covered only by a document that names them."""
        digests = {name: file.sha256 for name, file in self._files.targets.items() if file}
        digests |= {document.name: document.file_sha256 for document in self._files.sound(schema.Thresholds)}
        for name, digest in digests.items():
            if not self._links.is_named(digest) and not any(link.target == name for link in self._audit_log.links):
                message = "No sound document here records its hash, so a changed value could go unseen."
                self._audit_log.add(
                    name, "not_checked", message, "Audit it in one folder with the document that names it."
                )

    def _document(self, source: str, document_type: type[msgspec.Struct], expected: str) -> Any:
        documents = {document.name: document for document in self._files.of_type(document_type)}
        if document_type is schema.Plan:  # a damaged input holds a plan too
            documents = {
                item.name: item for item in self._files.of_type(schema.ReferenceInput) if not item.value
            } | documents
        digests = {name: _digest_of(document) for name, document in documents.items()}

        def is_meant(name: str) -> bool:
            return not any(link.target == name and link.status == "confirmed" for link in self._audit_log.links)

        name = self._links.follow(source, KINDS[document_type].title, expected, digests, is_meant)
        return documents[name].value if name else None

    def _receipt(
        self, source: str, role: str, expected: str, plan_sha256: str = "", *, whole_file: bool = False
    ) -> schema.ComparisonReceipt | None:
        """A folder holds several receipts, so only one of the same plan can be taken for the one meant."""
        documents = {document.name: document for document in self._files.of_type(schema.ComparisonReceipt)}
        digests = {name: _digest_of(document, whole_file=whole_file) for name, document in documents.items()}
        name = self._links.follow(
            source,
            f"{role} receipt",
            expected,
            digests,
            lambda name: documents[name].value.prediction_plan_sha256 == plan_sha256,
        )
        return documents[name].value if name else None

    def _target(
        self, source: str, role: str, artifact: schema.NativeArtifact | schema.ExternalArtifact
    ) -> TargetFile | None:
        targets = self._files.targets
        name = self._links.follow(
            source, role, artifact.sha256, {name: file.sha256 if file else None for name, file in targets.items()}
        )
        if file := targets[name] if name else None:
            require_equal(f"The byte_len of the {role}", file.byte_len, artifact.byte_len)
        return file


def _digest_of(document: Document, *, whole_file: bool = False) -> str | None:
    """Give the hash by which other documents name this one."""
    if document.value is None:
        return None
    by_file = whole_file or not KINDS[document.schema].self_hashed
    return document.file_sha256 if by_file else canonical.recorded_hash(document.value)


@dataclass(frozen=True)
class _Unresolved:
    source: str
    role: str
    expected: str
    digests: Mapping[str, str | None]
    is_meant: Callable[[str], bool]


class LinkResolver:
    """It finds files by hash. A link that finds none is judged last: broken if some file is meant, else absent."""

    def __init__(self, audit_log: AuditLog) -> None:
        self._audit_log = audit_log
        self._unresolved: list[_Unresolved] = []
        self._named_digests: set[str] = set()

    def follow(
        self,
        source: str,
        role: str,
        expected: str,
        digests: Mapping[str, str | None],
        is_meant: Callable[[str], bool] | None = None,
    ) -> str | None:
        """Find the file with the `expected` digest among `digests`, which has None for a damaged file.

        `is_meant` says whether a sound file with another digest is still the one that `source` speaks of. By default
        it is, if nothing else names it.
        """
        self._named_digests.add(expected)
        for name, digest in digests.items():
            if digest == expected:
                if name != source:
                    self._audit_log.digest(name, f"The hash that {source} records for it", expected, digest)
                    self._link(Link(source, name, "confirmed"))
                return name
        is_meant = is_meant or (lambda name: not self.is_named(digests[name]))
        self._unresolved.append(_Unresolved(source, role, expected, digests, is_meant))
        return None

    def is_named(self, digest: str | None) -> bool:
        return digest in self._named_digests

    def finish(self) -> None:
        for link in self._unresolved:
            suspects = [name for name, digest in link.digests.items() if digest is None or link.is_meant(name)]
            if not suspects:
                self._absent(link)
                continue
            # With both target files damaged, each link takes a different one.
            taken = {known.target for known in self._audit_log.links if known.source == link.source}
            name = min(suspects, key=lambda suspect: suspect in taken)
            if (found := link.digests[name]) is not None:  # a damaged file has its own finding
                self._audit_log.digest(
                    name, f"The hash that {link.source} records for it", link.expected, found, _MISMATCHED
                )
            self._link(Link(link.source, name, "broken"))

    def _absent(self, link: _Unresolved) -> None:
        self._audit_log.add(
            link.source,
            "not_checked",
            f"The {link.role} that it names is missing, so that link was not checked.",
            f"Put the {link.role} in one folder with it, and audit the folder.",
            link.expected,
        )
        placeholder = f"(no {link.role})"
        self._audit_log.roles[placeholder] = link.role
        self._link(Link(link.source, placeholder, "absent"))

    def _link(self, link: Link) -> None:
        if link not in self._audit_log.links:
            self._audit_log.links.append(link)
