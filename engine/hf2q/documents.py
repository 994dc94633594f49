"""An hf2q document is recognised, parsed strictly, and checked against its self-hash."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes, sniff_text
from engine.core.findings import UNDO_CONVERSION, AuditLog, Violation, require
from engine.core.hashing import hash_bytes
from engine.hf2q import canonical, schema

MAX_DOCUMENT_BYTES = 2**24

T = TypeVar("T", bound=msgspec.Struct)

_RECEIPT_HASH_KEY = b',"comparison_receipt_sha256":"'
_EDITED = "The document was changed after it was written. Get it again from its source."
_CONVERTED = ("It differs from what hf2q writes only in its line endings.", UNDO_CONVERSION)
_REFORMATTED = ("Its layout is not the one hf2q writes.", "It was saved again or edited.")


@dataclass(frozen=True)
class Kind:
    title: str
    signs: tuple[str, ...]  # quoted strings, mostly near the start; any two identify even a damaged or cut file
    self_hashed: bool = True


# A document that embeds another stands before it.
KINDS: dict[type[msgspec.Struct], Kind] = {
    schema.QualityGate: Kind(
        "quality gate",
        (
            "qwen38_source_bf16_acceptance_gate_v1",
            "calibration_comparison_receipt_sha256",
            "acceptance_gate_receipt_sha256",
        ),
    ),
    schema.NativeSummary: Kind(
        "native summary",
        ("qwen38_source_teacher_canary_v1", "hf2q_git_commit", "structural_target_receipt"),
        self_hashed=False,
    ),
    schema.Thresholds: Kind(
        "thresholds",
        ("qwen38_source_bf16_acceptance_thresholds_v1", "acceptance_holdout_corpus_sha256", "characterization"),
        self_hashed=False,
    ),
    schema.ComparisonReceipt: Kind(
        "comparison receipt",
        ("qwen35_source_bf16_vs_external_reference_v1", "comparator_git_commit", "native_completion_receipt_sha256"),
    ),
    schema.Evidence: Kind(
        "external evidence",
        ("external_exact_teacher_reference_target_v1", "external_exact_teacher_logits", "evidence_sha256"),
    ),
    schema.TargetReceipt: Kind(
        "target receipt",
        ("structural_full_vocab_f32_le_rows_no_execution_authority_v1", "semantics", "prediction_point_count"),
    ),
    schema.ReferenceInput: Kind(
        "reference input", ("exact_teacher_reference_input_v1", "prediction_plan", "target_limits")
    ),
    schema.Plan: Kind(
        "prediction plan", ("dataset_partition_manifest_sha256", "evaluation_corpus_artifact_sha256", "greedy_prompts")
    ),
}


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    schema: type[msgspec.Struct]
    value: Any  # None if it is damaged
    file_sha256: str = ""


def identify(path: Path) -> type[msgspec.Struct] | None:
    """Tell which document a file is, or was before it was damaged."""
    opening = sniff_text(path, 128).lstrip()
    if not opening.startswith("{") and '"schema_version"' not in opening:
        return None
    text = sniff_text(path, MAX_DOCUMENT_BYTES)
    for document_type, kind in KINDS.items():
        found = [f'"{sign}"' in text for sign in kind.signs]
        if sum(found) >= 2 or (found[0] and kind.signs[0].endswith("_v1")):
            return document_type
    return None


def read(path: Path, name: str, document_type: type[msgspec.Struct], audit_log: AuditLog) -> Document:
    """Parse a file and check its self-hash, recording what is found."""
    with audit_log.check(name):
        data = read_bytes(path, MAX_DOCUMENT_BYTES)
        audit_log.documents[name] = parsed = jsonio.parse_strict(data, path.name)
        _require_known_version(parsed, document_type)
        value = jsonio.convert(parsed, document_type, path.name)
        rewritten = canonical.file_bytes(value)
        is_converted = data != rewritten == data.replace(b"\r\n", b"\n")
        if isinstance(value, schema.ComparisonReceipt):
            if is_converted and canonical.self_hash(value) == value.comparison_receipt_sha256:
                raise Violation(*_CONVERTED)
            intact = audit_log.digest(
                name, "The self-hash", value.comparison_receipt_sha256, _raw_self_hash(data), _EDITED
            )
        else:
            intact = not KINDS[document_type].self_hashed or check_self_hash(value, name, "The self-hash", audit_log)
            if intact and document_type is not schema.NativeSummary and data != rewritten:
                audit_log.add(name, "warning", *(_CONVERTED if is_converted else _REFORMATTED))
        if intact:
            return Document(name, document_type, value, hash_bytes(data))
    return Document(name, document_type, None)


def read_sound(path: Path, document_type: type[T]) -> T:
    """Read a document of a known type, or raise an error that says why it cannot be used."""
    title = KINDS[document_type].title
    if identify(path) is not document_type:
        raise AnchorscopeError(f"{path.name} is not hf2q's {title}.", "Check that it is the right file.")
    audit_log = AuditLog()
    value: T = read(path, path.name, document_type, audit_log).value
    audit_log.require_sound(f"The {title}")
    return value


def check_self_hash(value: msgspec.Struct, name: str, what: str, audit_log: AuditLog) -> bool:
    return audit_log.digest(name, what, canonical.recorded_hash(value), canonical.self_hash(value), _EDITED)


def _require_known_version(parsed: Any, document_type: type[msgspec.Struct]) -> None:
    known = get_args(document_type.__annotations__.get("schema_version"))
    found = parsed.get("schema_version") if isinstance(parsed, dict) else None
    if known and type(found) is int and found > known[0]:
        raise Violation(
            f"It has schema version {found:,}, and version {known[0]} is known.",
            "It is damaged, or a newer hf2q wrote it. Get it again, or upgrade Anchorscope.",
        )


def _raw_self_hash(data: bytes) -> str:
    """A comparison receipt's file is hashed as it stands, not parsed and written again."""
    body, key, rest = data.removesuffix(b"\n").rpartition(_RECEIPT_HASH_KEY)
    require(
        key and len(rest) == 66 and rest.endswith(b'"}'),
        "The self-hash does not close the file as hf2q writes it, so the file was reformatted or added to.",
    )
    return hash_bytes(body + b"}")
