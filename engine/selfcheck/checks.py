"""Each check runs a real job or loader on the device, and returns its largest difference from the plain answer.

A limit lies well above float32's rounding, which differs between devices, and well below that of TF32 or 16 bits.
"""

import copy
import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engine.compare.capture import CaptureRequest, run_capture
from engine.compare.inputs.dataset import Dataset, DecodeRowOptions
from engine.compare.kernels.columns import TOP_TOKENS
from engine.compare.kernels.cpu import RowKernel
from engine.compare.kernels.device import awkward_rows
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.kernels.rows import as_rows, in_memory
from engine.compare.request import CompareRequest
from engine.compare.sources.base import SourceContext
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.models import encoder
from engine.models.batches import with_room
from engine.models.devices import Compute, Device
from engine.models.locate import plan_model
from engine.prior.embedding import TextEmbedder
from engine.reader import backbone
from engine.reader.artifact import FEATURE_NAMES, Sizes
from engine.reader.features import feature_matrix, features_of
from engine.reader.job import ask
from engine.reader.pipeline import Pipeline, load_pipeline, open_artifact
from engine.reader.prompt import Prompt
from engine.reader.request import AskRequest, ReaderChoice
from engine.reader.result import Answer
from engine.reader.training.data import TrainingData, TrainingSample
from engine.reader.training.job import train
from engine.reader.training.loop import Trainer
from engine.reader.training.request import TrainRequest
from engine.runs.comparing import run_comparison
from engine.selfcheck import plain
from engine.selfcheck.tiny import ANSWER, BYTE_TOKENS, DOCUMENTS, QUESTION, STOP, WIDTH, TinyModels, write_lines

_KERNEL_WIDTH = 17_001
_READER_WIDTH = 16
_ANSWER_TOKENS = 6
_TEXT_COUNT = 20  # more than a batch


@dataclass
class Trial:
    """A trial is one run of one check."""

    device: Device
    models: TinyModels
    folder: Path  # empty, and its own
    progress: Progress
    note: str = ""  # the check sets it as soon as it is known, so that a failure has it too

    @property
    def compute(self) -> Compute:
        return self.device.compute

    @property
    def rows(self) -> DecodeRowOptions:
        return DecodeRowOptions(tokens=self.models.tokens)

    def plain_rows(self, model: Path) -> np.ndarray:
        return plain.PlainModel(model).rows(self.models.sequences)

    def compare(self, reference: Path, candidate: Path) -> np.ndarray:
        """Give the KL of each row, as the compare job finds it."""
        request = CompareRequest(str(reference), (str(candidate),), rows=self.rows, compute=self.compute)
        return run_comparison(request, self.progress).candidates[0].columns.kl

    def kl_from_plain(self, model: Path, source: Path) -> float:
        np.save(dump := self.folder / "plain.npy", self.plain_rows(model))
        return _largest(self.compare(dump, source))


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Trial], float]
    measure: str
    limit: float


def unload_models() -> None:
    """The user's models would take memory from the checks, and the tiny models would keep their files open."""
    backbone.unload()
    encoder.unload()
    gc.collect()


def _row_kernel(trial: Trial) -> float:
    sides, fallbacks = awkward_rows(_KERNEL_WIDTH), list[str]()
    metrics = RowMetrics(row_count := len(sides[0]), warn=fallbacks.append)
    reference, candidate = (as_rows(torch.from_numpy(side).to(trial.device.name)) for side in sides)
    with RowKernel(trial.compute.threads) as kernel:
        metrics.add(slice(0, row_count), reference, candidate, np.zeros(row_count, np.int64), kernel)
    if not isinstance(reference, np.ndarray):
        trial.note = " ".join(fallbacks) or "The Triton kernel was used."
    elif trial.device.name != "cpu":
        trial.note = "The rows were measured on the CPU, since this device has no float64."

    expected, found = plain.kl(*sides), metrics.columns
    if not np.array_equal(finite := np.isfinite(expected), np.isfinite(found.kl)):
        raise AnchorscopeError("It was wrong about which rows have a finite KL.")
    likeliest = np.argsort(-np.stack(sides, 1)[finite], kind="stable")[..., :TOP_TOKENS]
    if not np.array_equal(likeliest, found.top_tokens[finite]):
        raise AnchorscopeError("It named other tokens as the likeliest.")
    return _largest((found.kl[finite] - expected[finite]) / np.maximum(expected[finite], 1))


def _forward_pass(trial: Trial) -> float:
    return trial.kl_from_plain(trial.models.in_float32, trial.models.in_float32)


def _bfloat16_weights(trial: Trial) -> float:
    return trial.kl_from_plain(trial.models.in_bfloat16, trial.models.in_bfloat16)


def _offloaded_weights(trial: Trial) -> float:
    """The weights are moved as they are when memory runs out: from a GPU to main memory, and from there to disk."""
    layout, places, found = Dataset.read(trial.rows).lay_out(None, (), None), [], []
    with ExitStack() as cleanup:
        source = ModelSource(str(trial.models.in_bfloat16), SourceContext(trial.compute, trial.progress, cleanup))
        source.prepare()
        source.load()
        for from_gpus in (False,) if trial.device.name == "cpu" else (True, False):
            source.store.offload(from_gpus)
            places.append(source.store.describe())
            trial.note = f"The model had {'; then '.join(places)}."
            reads = (partial(source.read, layout, batch) for batch in layout.batches(source.batch_rows))
            found.append(np.concatenate([in_memory(with_room(read, trial.progress)) for read in reads]))
    return _largest(plain.kl(trial.plain_rows(trial.models.in_bfloat16), np.stack(found)))


def _two_models(trial: Trial) -> float:
    """Both sides' rows stay on the device here, and the right KL is far from 0."""
    pair = trial.models.in_float32, trial.models.in_bfloat16
    return _largest(trial.compare(*pair) / plain.kl(*map(trial.plain_rows, pair)) - 1)


def _replay(trial: Trial) -> float:
    model, capture = trial.models.in_bfloat16, trial.folder / "tiny.capture"
    run_capture(CaptureRequest(str(model), trial.rows, compute=trial.compute, out=capture), trial.progress)
    return trial.kl_from_plain(model, capture)


def _answer(trial: Trial) -> float:
    choice, progress = ReaderChoice(_tiny_reader(trial)), trial.progress
    documents = [{"id": title, "title": title, "text": text} for title, text in DOCUMENTS.items()]
    queries = write_lines(trial.folder / "queries.jsonl", [{"id": "q", "question": QUESTION, "documents": documents}])
    request = AskRequest(choice, queries, explain=True, max_new_tokens=_ANSWER_TOKENS, compute=trial.compute)
    [answer] = ask(request, progress).readings
    pipeline = load_pipeline(choice, open_artifact(choice, AuditLog(), progress), trial.compute, AuditLog(), progress)
    return _largest_error_of(answer, pipeline, trial.models)


def _tiny_reader(trial: Trial) -> Path:
    """Train a reader without the language model, so that a faulty training step fails only its own check."""
    paragraphs = [
        {"title": title, "paragraph_text": text, "is_supporting": ANSWER in text} for title, text in DOCUMENTS.items()
    ]
    question = {"question": QUESTION, "answer": ANSWER, "paragraphs": paragraphs}
    data, folder = write_lines(trial.folder / "train.jsonl", [question]), trial.folder / "reader"
    models = str(trial.models.in_bfloat16), str(trial.models.encoder)
    train(
        TrainRequest(
            data, *models, out=folder, prompt="reference", width=_READER_WIDTH, steps=0, compute=trial.compute
        ),
        trial.progress,
    )
    return folder


def _largest_error_of(answer: Answer, pipeline: Pipeline, models: TinyModels) -> float:
    """Work out each figure of the explanation again, in nats. The pipeline gives only the prompts and the markers."""
    assert answer.effects and answer.plain
    model, prompts = plain.PlainModel(models.in_bfloat16), pipeline.reader.prompts
    query, said = answer.query, answer.output_ids
    features = feature_matrix(features_of(plain.embeddings(models.encoder, pipeline.encoder.texts(query))))
    markers = copy.deepcopy(pipeline.reader.conditioner).double()(torch.from_numpy(features).double()[None]).projection

    def rows_after(prompt: Prompt) -> np.ndarray:
        inputs = model.embed(
            prompt.tokens + said[:-1], prompt.marker_positions, markers if prompt.marker_positions else None
        )
        return plain.log_probabilities(model.last_logits(inputs, len(said))[0][0].numpy())

    has_ended = said[-1] == STOP or (pipeline.reader.one_line and "\n" in prompts.decode(said).lstrip())
    words = said[:-1] if has_ended else said

    def score(blanked: set[int]) -> float:
        return float(rows_after(prompts.build(query, blanked))[range(len(words)), words].sum())

    places, effects, rows = set(range(len(query.documents))), answer.effects, rows_after(answer.prompt)
    whole, bare = score(set()), score(places)
    errors = np.r_[
        effects.log_probability - whole,
        effects.without_documents - bare,
        [effects.effect[place] - (whole - score({place})) for place in places],
        [effects.alone[place] - (score(places - {place}) - bare) for place in places],
        answer.plain.kl - plain.kl(rows, rows_after(prompts.build_plain(query))),
        np.maximum(rows[:, BYTE_TOKENS].max(1) - rows[range(len(said)), said], 0),  # each token was the likeliest
    ]
    return _largest(errors)


def _training_step(trial: Trial) -> float:
    random, documents, folder = np.random.default_rng(0), len(DOCUMENTS), trial.models.in_bfloat16
    features = random.random((2, 1, documents, len(FEATURE_NAMES)), np.float32)
    data = TrainingData(np.tile(np.arange(documents), (2, 1, 1)), features, features[..., 0].round(), 0)
    prompt, target = map(tuple, trial.models.sequences[:2])
    sample = TrainingSample(0, Prompt((), prompt, tuple(range(5, 5 + 10 * documents, 10))), target)

    def step(model: Any) -> tuple[float, np.ndarray]:
        """Give the answer's loss, and the optimiser's first moment, which is a fixed share of the first gradient."""
        trainer = Trainer(Sizes(documents, _READER_WIDTH, WIDTH), data, embedding_std=0.2, seed=0)
        loss, _ = with_room(partial(trainer.joint_step, 0, [sample], model), trial.progress)
        moments = [values.ravel() for name, values in trainer.state().items() if name.endswith("/exp_avg")]
        return loss, np.concatenate(moments)

    files = plan_model(str(folder), "language model", trial.progress).fetch(trial.progress)
    loss, gradient = step(backbone.load_backbone(files, trial.device, "float32", trial.progress))
    plain_loss, plain_gradient = step(plain.PlainModel(folder))
    gradient_error = np.linalg.norm(gradient - plain_gradient) / np.linalg.norm(plain_gradient)
    return _largest(np.array([loss / plain_loss - 1, gradient_error]))


def _encoder(trial: Trial) -> float:
    words = " ".join(DOCUMENTS.values()).split()
    texts = [" ".join(words[start:]) for start in np.random.default_rng(0).permutation(_TEXT_COUNT)]
    found = TextEmbedder(trial.compute, trial.progress).embed(str(trial.models.encoder), texts)
    return _largest(np.linalg.norm(found - plain.embeddings(trial.models.encoder, texts), axis=1))


def _largest(differences: np.ndarray) -> float:
    """Give the largest absolute difference, or NaN if any difference is NaN."""
    return float(np.abs(differences).max())


CHECKS = (
    Check("Row kernel", _row_kernel, "KL error", 1e-8),
    Check("Forward pass", _forward_pass, "KL", 1e-8),
    Check("Weights in bfloat16", _bfloat16_weights, "KL", 1e-8),
    Check("Offloaded weights", _offloaded_weights, "KL", 1e-8),
    Check("Comparison of two models", _two_models, "relative KL error", 1e-4),
    Check("Capture’s replay", _replay, "KL", 1e-8),
    Check("Reader’s answer", _answer, "log-prob error", 5e-4),
    Check("Reader’s training step", _training_step, "relative error", 1e-4),
    Check("Prior’s encoder", _encoder, "distance", 2e-5),
)
