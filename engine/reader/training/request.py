"""This module declares what to train a reader on, and how."""

from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request, Resume, RunFile
from engine.models.devices import Compute, Dtype
from engine.reader.artifact import Sizes
from engine.reader.request import DATA_HELP, DEFAULT_ENCODER, DEFAULT_MODEL, Minutes, MostQuestions, Reranker, Seed

DEFAULT_DOCUMENT_CHARS = 600

_MAX_WIDTH = 4096
_model = partial(Option, role="model", recorded="always")
_resolved = partial(Option, checked_on_resume=False)  # the job checks what these came to


@dataclass(frozen=True)
class TrainRequest(Request):
    name = "reader train"
    purpose = "train a reader on questions with answers"
    saves_run = False

    data: Annotated[Path, Option("Questions", DATA_HELP.format("train"), role="path", positional=True)]
    model: Annotated[str, _model("Base model", "the frozen model")] = DEFAULT_MODEL
    encoder: Annotated[str, _model("Encoder", "the sentence encoder")] = DEFAULT_ENCODER
    _: KW_ONLY
    out: Annotated[Path, Option("Save as", "a new folder for the reader", "FOLDER", role="output folder")]
    reranker: Reranker = None
    prompt: Annotated[
        Literal["evidence", "reference"] | None,
        _resolved(
            "Prompt",
            "the best sentences in the model’s chat template, or the reference reader’s whole documents with none",
            unset="evidence",
        ),
    ] = None
    documents: Annotated[
        int | None,
        _resolved("Documents", "read the closest of each question’s documents", "K", unset="all", at_least=2),
    ] = None
    document_chars: Annotated[
        int | None,
        _resolved(
            "Characters",
            "the most characters to read of each document",
            unset=f"{DEFAULT_DOCUMENT_CHARS}, or what fits, of each",
            at_least=1,
        ),
    ] = None
    width: Annotated[int, Option("Width", "the R²-Former’s width", "D", at_least=1, checked_on_resume="the width")] = (
        256
    )
    max_examples: MostQuestions = None
    minutes: Minutes = None  # from when the language model has loaded
    steps: Annotated[
        int | None,
        _resolved(
            "Steps", "in place of epochs; 0 trains relevance alone", unset="as many as the epochs take", at_least=0
        ),
    ] = None
    epochs: Annotated[int, _resolved("Epochs", "passes over the questions", at_least=1)] = 2
    batch: Annotated[
        int, Option("Questions a step", "how many questions make a step", at_least=1, checked_on_resume="the batch")
    ] = 1
    seed: Seed = 0
    dtype: Dtype = "float32"
    save_run: RunFile = None
    resume: Resume = False
    force: Force = False
    compute: Compute = field(default_factory=Compute)

    def __post_init__(self) -> None:
        if self.width > _MAX_WIDTH or self.width % Sizes.heads:
            raise AnchorscopeError(
                f"The R²-Former cannot be {self.width} wide.", f"Give a multiple of {Sizes.heads}, up to {_MAX_WIDTH}."
            )
        if self.save_run and self.save_run.resolve().is_relative_to(self.out.resolve()):
            raise AnchorscopeError(f"{self.save_run} would be an unlisted file in the artifact.", "Write it elsewhere.")
