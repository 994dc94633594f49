"""This module audits the reader that a request chooses, and loads it with its encoder."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import resources
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text, user_path
from engine.core.findings import AuditLog
from engine.core.hashing import parse_hex
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.wording import short_path
from engine.models.devices import Compute, Device, DtypeName, choose_device
from engine.models.locate import ModelPlan, plan_model
from engine.models.model_files import ModelFiles, Purpose
from engine.models.placement import announce
from engine.reader.artifact import Artifact
from engine.reader.encoder import FeatureEncoder, check_encoder
from engine.reader.evidence import Ranker
from engine.reader.layouts import reference, snapshots
from engine.reader.layouts.recognition import LAYOUTS, confirm_base_model, layout_of
from engine.reader.layouts.reference import read_record
from engine.reader.prompt import Prompt
from engine.reader.request import ANSWER_CHECKER, DEFAULT_RERANKER, ReaderChoice
from engine.reader.templates import EVIDENCE, PAPER_WRAPPERS, REFERENCE, Template

if TYPE_CHECKING:
    from engine.reader.generation import Reader

PACKAGES = ("torch", "transformers", "sentence-transformers")


@dataclass(frozen=True)
class Models:
    model: ModelFiles
    encoder: ModelFiles
    device: Device
    dtype: DtypeName  # of the language model


@dataclass(frozen=True)
class Pipeline:
    artifact: Artifact
    reader: "Reader"
    encoder: FeatureEncoder
    device: Device
    dtype: DtypeName
    base_model_confirmed: bool
    inputs: tuple[Input, ...]
    has_markers: bool  # False with a model that the reader was not made for: the R²-Former then only rates relevance

    @property
    def documents(self) -> int:
        return self.reader.conditioner.sizes.documents

    def fingerprint(self) -> dict[str, Any]:
        reader = self.artifact.fingerprint(self.documents)
        return {
            "runtime": "r2ag_common_support_context_runtime.v1",
            "reader": reader | (self.reader.conditioner.stored_hashes if self.artifact.is_from_paper_code else {}),
            "feature_encoder": self.encoder.fingerprint(),
        }

    def provenance(self, command: str, more_inputs: list[Input]) -> Provenance:
        return Provenance.record(command, [*self.inputs, *more_inputs], self.device.label, PACKAGES, self.dtype)

    def warnings(self, audit_log: AuditLog) -> list[str]:
        return [*filter(None, [self.device.note]), *audit_log.warnings(), *self.encoder.cache.warnings]

    def require_markers(self, purpose: str) -> None:
        if not self.has_markers:
            raise AnchorscopeError(
                f"{purpose} needs R²AG, and the shipped reader was made for {self.artifact.needs.backbone}.",
                "Leave the model out, or train a reader for it with `reader train --model`.",
            )

    def overflow(self, prompt: Prompt, max_new_tokens: int, agent_budget: int | None = None) -> str:
        """Say which limit the prompt breaks, or nothing if it fits."""
        length, context = len(prompt.tokens), self.reader.backbone.context_limit
        if (limit := self.artifact.needs.max_prompt_tokens) is not None and length > limit:
            name = "the artifact's max_sequence_length"
        elif (limit := agent_budget) is not None and length > limit:
            name = "the agent's max_context_tokens budget"
        elif context is not None and length > (limit := context - max_new_tokens):
            name = f"the model's context, less {max_new_tokens} new tokens,"
        else:
            return ""
        return f"has {length:,} tokens, and {name} is {limit:,}"


def open_artifact(choice: ReaderChoice, audit_log: AuditLog, progress: Progress) -> Artifact:
    """Audit the chosen artifact, and refuse settings that it cannot take. This imports no torch."""
    path = choice.artifact or resources.READER
    path.stat()  # a missing path gets its own message
    folder = path.parent if path.is_file() and any(path.name == known.manifest for known in LAYOUTS) else path
    if (layout := layout_of(folder)) is None:
        if snapshots.is_closed(folder):
            raise AnchorscopeError(
                f"{path} is a snapshot of a model or an encoder, and holds no reader checkpoint.",
                "Give it as the base model or the encoder, with the checkpoint's folder as the artifact.",
            )
        raise AnchorscopeError(
            f"{path} is not a reader artifact.",
            f"Give the folder that holds {reference.MANIFEST_NAME}, or none for the shipped reader.",
        )
    audit_log.pin(folder / layout.manifest, choice.expect_sha256, progress)
    artifact = layout.audit(folder, audit_log, progress)
    audit_log.require_sound("The reader artifact")
    assert artifact is not None
    if choice.expect_sha256 and artifact.manifest_sha256 != parse_hex(choice.expect_sha256, "The expected SHA-256"):
        raise AnchorscopeError(f"{layout.manifest} changed while it was being audited.", "Audit the artifact again.")
    read_record(artifact)  # a newer one may say something of how to run it
    if not artifact.is_from_paper_code:
        if "" in (choice.query_prefix, choice.document_prefix):
            raise AnchorscopeError(
                "The query and document prefixes cannot be empty.", "Leave them out to get E5's own."
            )
        if choice.wrapper:
            raise AnchorscopeError("Only a checkpoint of the paper's code has a wrapper.", "Leave the wrapper out.")
    return artifact


def load_pipeline(
    choice: ReaderChoice, artifact: Artifact, compute: Compute, audit_log: AuditLog, progress: Progress
) -> Pipeline:
    model_name, encoder_name = _model_names(choice, artifact)
    plans = plan_model(model_name, "language model", progress), plan_model(encoder_name, "encoder", progress)
    models = fetch_models(*plans, choice.dtype, compute, progress)
    for files in (models.model, models.encoder):
        if snapshots.is_closed(files.folder):
            snapshots.audit_closed(files.folder, snapshot := AuditLog(), progress)
            snapshot.require_sound(files.name)
            audit_log.add(files.label, "ok", f"Its files are those of its {snapshots.MANIFEST_NAME}.")
    encoder = check_encoder(choice, artifact, models.encoder, models.device, audit_log, progress)
    has_markers = bool(choice.artifact) or _is_base_model(artifact, models.model, progress)
    confirmed = has_markers and confirm_base_model(artifact, models.model, audit_log, progress)
    audit_log.require_sound("The base model")
    if artifact.needs.without_model:
        audit_log.add("base model", "warning", f"{artifact.needs.without_model} {models.model.label} is used for it.")
    from engine.reader.generation import load_reader

    template = _template(choice, artifact) if has_markers else None
    reader = load_reader(artifact, models.model, template, models.device, models.dtype, progress)
    manifest = short_path(artifact.folder / artifact.manifest_name) if choice.artifact else "the shipped reader"
    inputs = (
        Input("artifact manifest", manifest, artifact.manifest_sha256),
        Input("base model", models.model.pinned, models.model.tree_hash(progress)),
        Input("encoder", models.encoder.pinned, encoder.sha256),
    )
    return Pipeline(artifact, reader, encoder, models.device, models.dtype, confirmed, inputs, has_markers)


def fetch_models(
    model: ModelPlan, encoder: ModelPlan, dtype: DtypeName, compute: Compute, progress: Progress
) -> Models:
    """Get both models onto the disk, after saying what that will cost."""
    progress.stage("Importing torch and transformers")
    device = choose_device(compute)
    from engine.reader.backbone import is_loaded

    if not (is_loaded(model.on_disk, device, dtype) and encoder.on_disk):
        weight_bytes = model.weight_bytes(dtype, device.name) + encoder.weight_bytes("float32", device.name)
        announce([model, encoder], weight_bytes, device, progress)
    return Models(model.fetch(progress), encoder.fetch(progress), device, dtype)


def is_local(model: ModelFiles) -> bool:
    """Tell whether a model was given as a folder. A user who gives the encoder as a folder may have no network."""
    return user_path(model.name).is_dir()


def fetch_helper(name: str, purpose: Purpose, device: Device, progress: Progress) -> ModelFiles:
    """Get a reranker or a second encoder onto the disk, after saying what that will cost."""
    plan = plan_model(name, purpose, progress)
    if not plan.on_disk:
        announce([plan], plan.weight_bytes("float32", device.name), device, progress)
    return plan.fetch(progress)


def load_ranker(name: str | None, default: str, encoder: ModelFiles, device: Device, progress: Progress) -> Ranker:
    if not name and is_local(encoder):
        return Ranker(None, device)
    files = fetch_helper(name or default, "reranker", device, progress)
    config = jsonio.parse_settings(read_text(files.folder / "config.json"), f"config.json of {files.name}")
    # Any other model would load too, with a random head.
    if not (isinstance(config, dict) and "SequenceClassification" in str(config.get("architectures"))) or (
        len(config.get("id2label") or "0") != 1
    ):
        raise AnchorscopeError(
            f"{files.name} is not a cross-encoder that gives one score.", f"Give a reranker such as {default}."
        )
    is_default = files.name == DEFAULT_RERANKER
    return Ranker(files, device, fetch_helper(ANSWER_CHECKER, "reranker", device, progress) if is_default else None)


def _is_base_model(artifact: Artifact, model: ModelFiles, progress: Progress) -> bool:
    needs = artifact.needs
    hashes = (form.tree_hash(progress) for form in model.forms("language model"))
    return model.name == needs.base_model or any(own == needs.base_model_sha256 for own in hashes)


def _template(choice: ReaderChoice, artifact: Artifact) -> Template:
    if artifact.is_from_paper_code:
        return PAPER_WRAPPERS[choice.wrapper or "instruction"]
    return replace(EVIDENCE, frame=frame) if (frame := artifact.needs.evidence_frame) else REFERENCE


def _model_names(choice: ReaderChoice, artifact: Artifact) -> tuple[str, str]:
    needs = artifact.needs
    model, encoder = choice.model or needs.base_model, choice.encoder or needs.encoder
    if model and encoder:
        return model, encoder
    missing = []
    if not model:
        cause = needs.without_model or "No base model was given, and the artifact does not say where to find it."
        missing.append((cause, f"Give the folder or Hugging Face name of {needs.backbone} (--model)."))
    if not encoder:
        example = "the one that it was trained with" if artifact.is_from_paper_code else "such as intfloat/e5-small-v2"
        missing.append(("The artifact does not name its encoder.", f"Give one (--encoder), {example}."))
    raise AnchorscopeError(*map(" ".join, zip(*missing, strict=True)))
