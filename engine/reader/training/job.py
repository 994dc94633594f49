"""This job trains a reader. The artifact appears whole at the end; until then there is only saved progress."""

import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine.core import jsonio
from engine.core.checkpoint import Checkpoint, folder_for, keeping_progress
from engine.core.errors import AnchorscopeError, Fault
from engine.core.files import walk
from engine.core.hashing import hash_bytes, hash_content, hash_files
from engine.core.output import check_output_folder, write_folder
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.unfinished import Unfinished
from engine.core.wording import count, short_path
from engine.models.hub_cache import pinned_name
from engine.models.locate import plan_model
from engine.models.model_files import ModelFiles
from engine.reader.artifact import FEATURE_NAMES, UPSTREAM_COMMIT, Sizes
from engine.reader.datasets import Example, data_files, read_examples
from engine.reader.encoder import FeatureEncoder
from engine.reader.layouts import reference
from engine.reader.layouts.reference import (
    CHECKPOINT_NAME,
    MANIFEST_NAME,
    RECORD_NAME,
    TOKENIZER_FOLDER,
    TrainingRecord,
)
from engine.reader.pipeline import PACKAGES, Models, fetch_models, is_local, load_ranker
from engine.reader.prompt import PromptBuilder, frame_of
from engine.reader.request import DEFAULT_DOCUMENT_PREFIX, DEFAULT_QUERY_PREFIX, DEFAULT_RERANKER, seconds_allowed
from engine.reader.templates import EVIDENCE, MARKER, REFERENCE
from engine.reader.training.data import (
    MAX_TOKENS,
    TrainingData,
    compute_features,
    fit_documents,
    prepare_samples,
    select_examples,
)
from engine.reader.training.request import DEFAULT_DOCUMENT_CHARS, TrainRequest
from engine.reader.training.result import Training

_OWN_NAMES = (MANIFEST_NAME, CHECKPOINT_NAME, RECORD_NAME, TOKENIZER_FOLDER.rstrip("/"))
_DATA_PIECE = "material"  # its name in saved progress
_FEATURE_SHARE = 0.4  # of a time budget


@dataclass(frozen=True)
class _Dataset:
    hashes: dict[str, str]
    examples: list[Example]
    documents: int
    warnings: list[str]


def train(request: TrainRequest, progress: Progress) -> Training:
    check_output_folder(request.out, _OWN_NAMES, force=request.force)
    files = data_files(request.data, "training")
    hashes = hash_files({path.name: path for path in files}, "Hashing the data", progress)
    data = _Dataset(hashes, *select_examples(read_examples(files, progress), request))
    out = request.out.resolve()
    run = Unfinished.of(folder_for(out), Training.kind, out.name, request)
    with keeping_progress(run, progress, resume=request.resume, force=request.force) as checkpoint:
        model = plan_model(request.model, "language model", progress)
        if model.quantization and model.quantization.method == "fp8":
            raise AnchorscopeError(
                f"{model.label} is an FP8 model, which passes no gradient back to its input.",
                "Train on its unquantised original.",
            )
        encoder = plan_model(request.encoder, "encoder", progress)
        models = fetch_models(model, encoder, request.dtype, request.compute, progress)
        return _train(request, data, models, checkpoint, progress)


def _train(
    request: TrainRequest, data: _Dataset, models: Models, checkpoint: Checkpoint, progress: Progress
) -> Training:
    from engine.models.loading import load_tokenizer
    from engine.reader.backbone import load_backbone
    from engine.reader.rformer import checkpoint_bytes
    from engine.reader.training import loop

    model_sha256 = models.model.tree_hash(progress)
    encoder = FeatureEncoder.for_training(models.encoder, models.device, progress)
    # Saved progress that names no prefixes had E5's, after any default prompt. It is of use only if that is the same.
    prefixes = encoder.query_prefix, encoder.document_prefix
    is_plain = prefixes == (DEFAULT_QUERY_PREFIX, DEFAULT_DOCUMENT_PREFIX) and not encoder.declared.default
    saved = checkpoint.load(_DATA_PIECE, TrainingData)
    ranker, reranking = None, []
    if request.prompt == "evidence" or (request.prompt is None and (saved is None or saved.shown)):
        ranker = load_ranker(request.reranker, DEFAULT_RERANKER, models.encoder, models.device, progress)
        reranking = ranker.inputs(progress)
    checkpoint.begin(
        {
            "the data": " ".join(data.hashes.values()),
            "the base model": model_sha256,
            "the encoder": encoder.sha256,
            **({} if is_plain else {"the encoder's prefixes": prefixes}),
            **({"the prompt": "evidence"} if ranker else {}),
            **{f"the {entry.role}": entry.sha256 for entry in reranking},
            "the number of documents": data.documents,
            "the number of questions": len(data.examples),
            "the characters of each document": request.document_chars or "as many as fit",
            **request.settings_to_resume(),
            "the number of steps": f"{request.epochs} epochs" if request.steps is None else request.steps,
            "the kind of device": models.device.name.partition(":")[0],
        }
    )
    try:
        tokenizer = load_tokenizer(models.model.tokenizer_folder, models.model.name)
        tokenizer.add_tokens([MARKER])
        files = _tokenizer_files(tokenizer)
        template = replace(EVIDENCE, frame=frame_of(tokenizer, models.model.name)) if ranker else REFERENCE
        prompts = PromptBuilder(tokenizer, tokenizer.convert_tokens_to_ids(MARKER), template, request.document_chars)
        backbone = load_backbone(models.model, models.device, models.dtype, progress)
        if (training_data := saved) is None:
            seconds = _FEATURE_SHARE * seconds_allowed(request.minutes)
            training_data = compute_features(
                data.examples, data.documents, encoder, ranker, request.seed, seconds, progress
            )
            checkpoint.save(_DATA_PIECE, training_data)
        examples = data.examples[: len(training_data.orders)]
        chars = request.document_chars or fit_documents(examples, training_data, prompts, backbone, progress)
        samples, too_long = prepare_samples(examples, training_data, prompts, backbone, request.seed, progress)
        embeddings = backbone.embed(prompts.build_plain(examples[0].query).tokens).float()
        sizes = Sizes(data.documents, request.width, embeddings.shape[-1])
        trainer = loop.Trainer(sizes, training_data, embeddings.std().item(), request.seed)
        losses, seconds = loop.run_phases(
            trainer, samples, backbone, request, training_data.seconds, checkpoint, progress
        )
    except AnchorscopeError as error:
        if not isinstance(error, Fault) and loop.STATE not in checkpoint.names():
            checkpoint.clear()  # nothing is trained yet, and resuming could only meet the same refusal
        raise

    inputs = [
        *(Input("data", name, digest) for name, digest in data.hashes.items()),
        Input("base model", models.model.pinned, model_sha256),
        Input("encoder", models.encoder.pinned, encoder.sha256),
        *reranking,
    ]
    provenance = Provenance.record(request.command(), inputs, models.device.label, PACKAGES, request.dtype)
    steps, planned = len(losses.answer), loop.planned_steps(request, len(samples))
    keys = tuple(example.key for example in examples)
    record = TrainingRecord(provenance.command, data.hashes, steps, provenance.versions, keys)
    files = {CHECKPOINT_NAME: checkpoint_bytes(trainer.averaged_conditioner()), **files, RECORD_NAME: _json(record)}
    manifest = _manifest(files, sizes, prompts, chars, models.model, model_sha256, encoder, record)
    write_folder(request.out, files | {MANIFEST_NAME: manifest}, force=request.force)

    warnings = [*data.warnings, *encoder.cache.warnings, *filter(None, [models.device.note])]
    if not request.document_chars and chars < DEFAULT_DOCUMENT_CHARS:
        warnings.append(
            f"Each document was cut to {chars} characters, to fit the model’s context. The artifact records that; "
            "with fewer documents, more of each fits."
        )
    if losses.answer_rose:
        warnings.append(
            "The answer loss rose. Over a few steps that may be chance, since each sees other questions: "
            "train for longer, and evaluate the reader before you use it."
        )
    if too_long:
        warnings.append(f"Skipped {count(too_long, 'question')} whose prompt was too long.")
    if len(examples) < len(data.examples):
        warnings.append(
            f"There was time for the features of {len(examples):,} of the {len(data.examples):,} questions. "
            "They are cached, so another run gets further."
        )
    if steps < planned:
        warnings.append(
            f"The time ran out after {steps:,} of {count(planned, 'step')}. To repeat this run exactly, give more "
            f"time, {count(len(examples), 'question')} (--max-examples) and {count(steps, 'step')} (--steps)."
        )
    if not steps:
        warnings.append("The language model took no part, so relevance is trained and the markers are not.")
    return Training(
        title=request.out.resolve().name,
        provenance=provenance,
        warnings=tuple(warnings),
        folder=short_path(request.out.resolve()),
        data=short_path(request.data.resolve()),
        manifest_sha256=hash_bytes(manifest),
        model=models.model.label,
        documents=data.documents,
        questions=len(examples),
        lessons=len(samples),
        planned_steps=planned,
        seconds=seconds,
        losses=losses,
        batch=request.batch,
    )


def _tokenizer_files(tokenizer: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        saved = {name: path.read_bytes() for name, path in walk(Path(scratch)).items()}
    if "tokenizer.json" in saved:  # its indentation is more than half of it
        parsed = json.loads(saved["tokenizer.json"])
        saved["tokenizer.json"] = json.dumps(parsed, ensure_ascii=False, separators=(",", ":")).encode()
    return {TOKENIZER_FOLDER + name: data for name, data in saved.items()}


def _manifest(
    files: dict[str, bytes],
    sizes: Sizes,
    prompts: PromptBuilder,
    document_chars: int,
    model: ModelFiles,
    model_sha256: str,
    encoder: FeatureEncoder,
    record: TrainingRecord,
) -> bytes:
    hashes = {name: hash_bytes(data) for name, data in files.items()}
    manifest = reference.Manifest(
        schema_version="agentinputlab.r2ag-common-support-artifact.v1",
        upstream_commit=UPSTREAM_COMMIT,
        modeling_source_sha256=reference.MODELING_SOURCE_SHA256,
        marker_token=MARKER,
        marker_token_id=prompts.marker_id,
        feature_names=FEATURE_NAMES,
        reader_backbone=model.label,
        base_model_load_set_sha256=model_sha256,
        reader_hidden_size=sizes.model_width,
        num_documents=sizes.documents,
        rformer_hidden_size=sizes.width,
        rformer_heads=sizes.heads,
        rformer_layers=sizes.layers,
        rformer_dropout=sizes.dropout,
        max_sequence_length=MAX_TOKENS,
        max_document_chars=document_chars,
        upstream_checkpoint_parity_claimed=False,
        paper_result_parity_claimed=False,
        generated_anchor_is_evidence=False,
        artifact_files=hashes,
        artifact_closure_sha256=hash_content(hashes),
        training_data_sha256=record.data_sha256,
        base_model=_name(model),
        encoder=_name(encoder.files),
        encoder_load_set_sha256=encoder.sha256,
        query_prefix=encoder.query_prefix,
        document_prefix=encoder.document_prefix,
        prefixes_replace_prompt=True,
        document_order="any",
        evidence_frame=prompts.template.frame if prompts.template.reads_evidence else None,
    )
    return _json(manifest)


def _name(model: ModelFiles) -> str:
    """Give a name that finds the model again from any working folder."""
    if model.adapter:
        return f"{pinned_name(model.folder.resolve())}+{_name(model.adapter)}"
    return short_path(model.folder.resolve()) if is_local(model) else model.name


def _json(value: object) -> bytes:
    return (jsonio.dumps(value, indent=2) + "\n").encode()
