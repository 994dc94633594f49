"""The hf2q files of a folder are each checked on its own. `chain` then checks the links between them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from engine.core import jsonio
from engine.core.files import is_litter, read_text, walk
from engine.core.findings import AuditLog, require
from engine.core.progress import Progress
from engine.core.wording import count
from engine.hf2q import acceptance, documents, plan_rules, receipts, schema, target_file
from engine.hf2q.documents import KINDS, Document
from engine.hf2q.target_file import TargetFile

TARGET_FILE = "target file"

_RULES: dict[type[msgspec.Struct], tuple[Callable[[Any], None], str]] = {
    schema.Plan: (plan_rules.check_plan, "Its counts, limits and points agree."),
    schema.ReferenceInput: (plan_rules.check_input, "Its tokens reproduce every example and prefix hash of its plan."),
    schema.TargetReceipt: (plan_rules.check_target_receipt, "Its counts, offsets and trajectory hashes agree."),
    schema.NativeSummary: (plan_rules.check_summary, "It agrees with the documents that it holds."),
    schema.Evidence: (plan_rules.check_evidence, "Its implementation record and trajectory hashes are sound."),
    schema.ComparisonReceipt: (receipts.check_receipt, "Its aggregate reproduces from its rows."),
    schema.Thresholds: (acceptance.check_thresholds, "It is well formed."),
    schema.QualityGate: (acceptance.check_gate, "Its evaluation reproduces, and every threshold is met."),
}


def is_hf2q_file(path: Path) -> bool:
    return path.is_file() and (target_file.is_target_file(path) or documents.identify(path) is not None)


def holds_hf2q(path: Path) -> bool:
    return any(map(is_hf2q_file, path.iterdir())) if path.is_dir() else is_hf2q_file(path)


@dataclass
class EvidenceSet:
    audit_log: AuditLog
    documents: list[Document] = field(default_factory=list)
    targets: dict[str, TargetFile | None] = field(default_factory=dict)  # None if damaged

    @classmethod
    def read(cls, path: Path, audit_log: AuditLog, progress: Progress) -> "EvidenceSet":
        """Read a folder, or one file alone."""
        found = cls(audit_log)
        for name, file in (walk(path) if path.is_dir() else {path.name: path.resolve()}).items():
            progress.check()
            with audit_log.check(name):
                found.add_file(file, name, progress)
        return found

    def of_type(self, document_type: type[msgspec.Struct]) -> list[Document]:
        return [document for document in self.documents if document.schema is document_type]

    def sound(self, document_type: type[msgspec.Struct]) -> list[Document]:
        return [document for document in self.of_type(document_type) if document.value is not None]

    def add_file(self, path: Path, name: str, progress: Progress) -> None:
        if path.is_symlink() or not path.is_file():
            message = "It is a link or a special file, which hf2q refuses; it was not read."
            self.audit_log.add(name, "failed", message, "Copy the real file in its place.")
        elif target_file.is_target_file(path):
            self.audit_log.roles[name] = TARGET_FILE
            self.targets[name] = None  # stays so if the scan raises
            self.targets[name] = scanned = target_file.scan(path, progress)
            shape = f"{count(len(scanned.argmax), 'row')} of {scanned.width:,} finite logits"
            self.audit_log.add(name, "ok", f"Its frames are sound: {shape}.")
        elif document_type := documents.identify(path):
            self.audit_log.roles[name] = KINDS[document_type].title
            self.add(documents.read(path, name, document_type, self.audit_log))
        else:
            self._note_extra_file(path, name)

    def add(self, document: Document) -> None:
        """Take in a parsed document and those it embeds. One that breaks a rule is kept as damaged."""
        name, value = document.name, document.value
        kept = Document(name, document.schema, None)
        if value is not None and self._embedded_hashes_match(document):
            rule, passed = _RULES[document.schema]
            with self.audit_log.check(name, passed):
                rule(value)
                kept = document
        self.documents.append(kept)
        if isinstance(kept.value, schema.ComparisonReceipt):
            for anomaly in receipts.anomalies(value):
                self.audit_log.add(name, "warning", anomaly)
        elif isinstance(kept.value, schema.ReferenceInput):
            self.documents.append(Document(name, schema.Plan, value.prediction_plan))
        elif isinstance(value, schema.NativeSummary):
            for part in (value.reference_input, value.structural_target_receipt):
                self.add(Document(name, type(part), part if self._is_intact(part, name) else None))

    def _embedded_hashes_match(self, document: Document) -> bool:
        if isinstance(document.value, schema.ReferenceInput):
            return self._is_intact(document.value.prediction_plan, document.name)
        if isinstance(document.value, schema.QualityGate):
            return self._is_intact(document.value.comparison, document.name)
        return True

    def _is_intact(self, part: msgspec.Struct, name: str) -> bool:
        return documents.check_self_hash(part, name, f"The self-hash of its {KINDS[type(part)].title}", self.audit_log)

    def _note_extra_file(self, path: Path, name: str) -> None:
        """Other files may lie beside the evidence, but an empty or broken one may be what is left of some."""
        suffix, byte_count = path.suffix.lower(), path.stat().st_size
        require(byte_count or suffix not in (".json", ".bin"), "It is empty.")
        if suffix == ".json" and byte_count <= documents.MAX_DOCUMENT_BYTES and not is_litter(name):
            jsonio.parse(read_text(path), path.name)
        self.audit_log.add(name, "not_checked", "It is an extra file, which none of hf2q's digests covers.")
