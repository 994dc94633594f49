"""What to train a reader on, and how."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.shell import command_line
from engine.models.devices import Compute

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_WIDTH = 256
DEFAULT_DOCUMENT_CHARS = 600
DEFAULT_EPOCHS = 2
HEADS = 4


@dataclass(frozen=True)
class TrainRequest:
    data: Path
    out: Path
    model: str = DEFAULT_MODEL
    encoder: str = DEFAULT_ENCODER
    documents: int | None = None  # as many as most questions have
    max_examples: int | None = None
    minutes: float | None = None  # from when the language model has loaded
    steps: int | None = None  # of the joint loss, in place of `epochs`
    epochs: int = DEFAULT_EPOCHS
    batch: int = 1  # questions a step
    width: int = DEFAULT_WIDTH
    document_chars: int | None = None  # the default, or fewer if the model's context needs it
    seed: int = 0
    resume: bool = False
    force: bool = False
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        return command_line(
            "reader",
            "train",
            self.data,
            model=self.model,
            encoder=self.encoder,
            out=self.out,
            documents=self.documents,
            document_chars=self.document_chars,
            width=None if self.width == DEFAULT_WIDTH else self.width,
            max_examples=self.max_examples,
            minutes=self.minutes and f"{self.minutes:g}",
            steps=self.steps,
            epochs=None if self.epochs == DEFAULT_EPOCHS else self.epochs,
            batch=None if self.batch == 1 else self.batch,
            seed=self.seed or None,
            **self.compute.options(),
        )
