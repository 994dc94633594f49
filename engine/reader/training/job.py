"""The training job. The artifact appears whole at the end; until then there is only saved progress beside it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from engine.core.checkpoint import Checkpoint, folder_for, keeping_progress
from engine.core.errors import AnchorscopeError, Fault
from engine.core.hashing import hash_bytes, hash_files
from engine.core.output import check_output_folder, write_folder
from engine.core.progress import Progress
from engine.core.results import Input, Provenance
from engine.core.unfinished import Unfinished
from engine.core.wording import count, short_path
from engine.models.locate import plan_model
from engine.reader.artifact import Sizes
from engine.reader.datasets import Example, data_files, read_examples
from engine.reader.encoder import FeatureEncoder
from engine.reader.fetching import PACKAGES, Models, fetch_models
from engine.reader.layouts.reference import CHECKPOINT_NAME, MANIFEST_NAME, RECORD_NAME, TOKENIZER_FOLDER
from engine.reader.prompt import PromptBuilder
from engine.reader.request import DEFAULT_DOCUMENT_PREFIX, DEFAULT_QUERY_PREFIX
from engine.reader.templates import MARKER, REFERENCE
from engine.reader.training.data import TrainingData, compute_material, select_examples
from engine.reader.training.record import Record
from engine.reader.training.request import DEFAULT_DOCUMENT_CHARS, TrainRequest
from engine.reader.training.result import Training

_OWN_NAMES = (MANIFEST_NAME, CHECKPOINT_NAME, RECORD_NAME, TOKENIZER_FOLDER.rstrip("/"))
_MATERIAL = "material"
_FEATURE_SHARE = 0.4  # of a time budget


@dataclass(frozen=True)
class _Data:
    hashes: dict[str, str]
    examples: list[Example]
    documents: int
    warnings: list[str]


def train(request: TrainRequest, progress: Progress) -> Training:
    check_output_folder(request.out, _OWN_NAMES, force=request.force)
    files = data_files(request.data, "training")
    hashes = hash_files({path.name: path for path in files}, "Hashing the data", progress)
    data = _Data(hashes, *select_examples(read_examples(files, progress), request))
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
        return _train(request, data, fetch_models(model, encoder, request.compute, progress), checkpoint, progress)


def _train(request: TrainRequest, data: _Data, models: Models, checkpoint: Checkpoint, progress: Progress) -> Training:
    from engine.models.loading import load_tokenizer
    from engine.reader.backbone import load_backbone
    from engine.reader.training import lessons, loop, writing
    from engine.reader.training.learner import Learner

    model_sha256 = models.model.tree_hash(progress)
    encoder = FeatureEncoder.for_training(models.encoder, models.device.name, progress)
    # Saved progress that names no prefixes had E5's, after any default prompt. It is of use only if that is the same.
    prefixes = encoder.query_prefix, encoder.document_prefix
    is_plain = prefixes == (DEFAULT_QUERY_PREFIX, DEFAULT_DOCUMENT_PREFIX) and not encoder.declared.default
    checkpoint.begin(
        {
            "the data": " ".join(data.hashes.values()),
            "the base model": model_sha256,
            "the encoder": encoder.sha256,
            **({} if is_plain else {"the encoder's prefixes": prefixes}),
            "the number of documents": data.documents,
            "the number of questions": len(data.examples),
            "the characters of each document": request.document_chars or "as many as fit",
            **request.settings_to_resume(),
            "the number of steps": f"{request.epochs} epochs" if request.steps is None else request.steps,
            "the kind of device": models.device.name.partition(":")[0],
        }
    )
    with _nothing_left_if_refused(checkpoint, loop.STATE):
        tokenizer = load_tokenizer(models.model.folder, models.model.name)
        tokenizer.add_tokens([MARKER])
        tokenizer_files = writing.tokenizer_files(tokenizer)
        prompts = PromptBuilder(tokenizer, tokenizer.convert_tokens_to_ids(MARKER), REFERENCE, request.document_chars)
        backbone = load_backbone(models.model, models.device.name, progress)
        if (material := checkpoint.load(_MATERIAL, TrainingData)) is None:
            seconds = _FEATURE_SHARE * 60 * (request.minutes or math.inf)
            material = compute_material(data.examples, data.documents, encoder, request.seed, seconds, progress)
            checkpoint.save(_MATERIAL, material)
        examples = data.examples[: len(material.orders)]
        chars = request.document_chars or lessons.fit_documents(examples, material, prompts, backbone, progress)
        taught, too_long = lessons.prepare_lessons(examples, material, prompts, backbone, request.seed, progress)
        sample = backbone.embed(prompts.build_plain(examples[0].query).tokens).float()
        learner = Learner(
            Sizes(data.documents, request.width, sample.shape[-1]), material, sample.std().item(), request.seed
        )
        losses, seconds = loop.run_phases(learner, taught, backbone, request, material.seconds, checkpoint, progress)

    inputs = [
        *(Input("data", name, digest) for name, digest in data.hashes.items()),
        Input("base model", models.model.name, model_sha256),
        Input("encoder", models.encoder.name, encoder.sha256),
    ]
    provenance = Provenance.record(request.command(), inputs, models.device.label, PACKAGES)
    steps, planned = len(losses.answer), loop.planned_steps(request, len(taught))
    keys = tuple(example.key for example in examples)
    record = Record(provenance.command, data.hashes, steps, provenance.versions, keys)
    files = writing.artifact_files(
        learner.finished(),
        tokenizer_files,
        prompts.marker_id,
        models.model,
        model_sha256,
        encoder,
        chars,
        record,
    )
    write_folder(request.out, files, force=request.force)
    notes = {
        models.device.note: models.device.note,
        f"Each document was cut to {chars} characters, to fit the model’s context. The artifact records that; "
        "with fewer documents, more of each fits.": not request.document_chars and chars < DEFAULT_DOCUMENT_CHARS,
        "The answer loss rose. Over a few steps that may be chance, since each sees other questions: "
        "train for longer, and evaluate the reader before you use it.": losses.answer_rose,
        f"Skipped {count(too_long, 'question')} whose prompt was too long.": too_long,
        f"There was time for the features of {len(examples):,} of the {len(data.examples):,} questions. "
        "They are cached, so another run gets further.": len(examples) < len(data.examples),
        f"The time ran out after {steps:,} of {count(planned, 'step')}. To repeat this run exactly, give more time, "
        f"{count(len(examples), 'question')} (--max-examples) and {count(steps, 'step')} (--steps).": steps < planned,
        "The language model took no part, so relevance is trained and the markers are not.": not steps,
    }
    return Training(
        title=request.out.resolve().name,
        provenance=provenance,
        warnings=(*data.warnings, *encoder.cache.warnings, *(note for note, applies in notes.items() if applies)),
        folder=short_path(request.out.resolve()),
        data=short_path(request.data.resolve()),
        manifest_sha256=hash_bytes(files[MANIFEST_NAME]),
        model=models.model.label,
        documents=data.documents,
        questions=len(examples),
        lessons=len(taught),
        planned_steps=planned,
        seconds=seconds,
        losses=losses,
        batch=request.batch,
    )


@contextmanager
def _nothing_left_if_refused(checkpoint: Checkpoint, trained: str) -> Iterator[None]:
    """Until the piece `trained` is saved, resuming could only meet the same refusal."""
    try:
        yield
    except AnchorscopeError as error:
        if not isinstance(error, Fault) and trained not in checkpoint.names():
            checkpoint.clear()
        raise
