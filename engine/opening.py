"""The one Open recognises a path by its content, and gives the result that shows it best. It imports no torch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from engine.audit.job import audit_as
from engine.audit.recognition import recognise, whole_artifact
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.compare.running.resuming import read_unfinished
from engine.compare.sources.gguf_folder import GgufFolder
from engine.compare.sources.registry import is_source
from engine.core.checkpoint import is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.progress import Progress
from engine.core.results import Result
from engine.hf2q import documents, schema
from engine.hf2q.evidence_set import TARGET_FILE
from engine.hf2q.job import EvidenceRequest, compare_evidence
from engine.models import safetensors_header
from engine.models.tensors import layer_of
from engine.prior.importing.recognition import is_run_table, resembles_runs
from engine.prior.ranking.predict import PredictRequest, predict
from engine.reader.corpus.files import is_corpus
from engine.reader.datasets import is_training_data
from engine.reader.queries import is_queries_file
from engine.runs.run_file import RUN, load_run


@dataclass(frozen=True)
class FormInput:
    """It is an opened file that has no result of its own, but belongs in the form of a job."""

    role: Literal["source", "reader artifact", "queries", "corpus", "journal"]
    path: Path
    starts_afresh: bool = False  # it replaces what the form holds, instead of being added to it
    more_paths: tuple[Path, ...] = ()  # that were opened with it, and are read with it as one table


def open_path(path: Path, progress: Progress) -> Result | FormInput:
    """Whatever is recognised is audited first, and anything that fails is shown as its audit."""
    if is_checkpoint(path):
        return read_unfinished(path, progress)
    path = whole_artifact(path)
    known = recognise(path)
    if known and known.kind == "run":
        return load_run(path, progress)
    if (known is None and is_source(path)) or (known and known.kind == "safetensors" and _holds_logits(path)):
        return FormInput("source", path)
    if known is None and is_queries_file(path):
        return FormInput("queries", path)
    if known is None and resembles_runs(path):
        return FormInput("journal", path)
    if known is None and (is_training_data(path) or is_corpus(path)):
        return FormInput("corpus", path)
    if known is None and is_run_table(path):
        return FormInput("journal", path)
    audit = audit_as(known, AuditRequest(path), progress)
    if audit.verdict == "failed":
        return audit
    if audit.artifact_kind in ("journal", "run_table"):
        return FormInput("journal", path)
    if audit.artifact_kind == "capture":
        return FormInput("source", path)
    if audit.artifact_kind == "prior":
        return predict(PredictRequest(path), progress)
    if path.is_file() and comparable_paths(audit):
        return compare_evidence(EvidenceRequest(str(path)), progress)
    return audit


def as_one_table(paths: Sequence[Path]) -> FormInput | None:
    """Tell quickly whether files that are opened together are runs, such as a file for each model."""
    return FormInput("journal", paths[0], more_paths=tuple(paths[1:])) if resembles_runs(*paths) else None


def can_be_candidate(path: Path) -> bool:
    """Tell quickly whether a path is a source of logits, or a folder of GGUF files."""
    with suppress(AnchorscopeError, OSError):
        if path.suffix == ".safetensors":
            return _holds_logits(path)
        return GgufFolder.recognises(str(path)) or (is_source(path) and not RUN.recognises(path))
    return False


def _holds_logits(path: Path) -> bool:
    """Logits and weights are both saved as safetensors, and only the tensors' names tell them apart."""
    try:
        names = [tensor.name for tensor in safetensors_header.read(path, path.name).tensors]
    except AnchorscopeError:
        return False  # its audit says what is wrong
    return "logits" in names or not any("weight" in name or layer_of(name) for name in names)


def comparable_paths(audit: Audit) -> list[Path]:
    """What `compare` can plot of audited hf2q evidence: a whole set, and each receipt or gate."""
    if audit.artifact_kind != "hf2q" or audit.verdict == "failed":
        return []
    path = user_path(audit.path)
    present = {
        name: role for name, role in audit.roles.items() if any(finding.subject == name for finding in audit.findings)
    }
    recorded = {documents.KINDS[kind].title for kind in (schema.ComparisonReceipt, schema.QualityGate)}
    files = [path / name if path.is_dir() else path for name, role in present.items() if role in recorded]
    is_whole = list(present.values()).count(TARGET_FILE) == 2 and all(
        link.status == "confirmed" for link in audit.links
    )
    return [path, *files] if is_whole and documents.KINDS[schema.Evidence].title in present.values() else files
