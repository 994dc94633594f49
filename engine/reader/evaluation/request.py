"""What to evaluate a reader on."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.shell import command_line
from engine.models.devices import Compute
from engine.reader.request import ReaderChoice

DEFAULT_MAX_NEW_TOKENS = 32


@dataclass(frozen=True)
class EvaluateRequest:
    data: Path
    reader: ReaderChoice = field(default_factory=ReaderChoice)
    max_examples: int | None = None
    minutes: float | None = None  # loading aside
    explain: bool = False  # also measure how often the top effect is a supporting document
    ranking_only: bool = False  # score relevance alone, and generate nothing
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    seed: int = 0
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        return command_line(
            "reader",
            "evaluate",
            *self.reader.words(),
            self.data,
            **self.reader.options(),
            max_examples=self.max_examples,
            minutes=self.minutes and f"{self.minutes:g}",
            explain=self.explain,
            ranking_only=self.ranking_only,
            max_new_tokens=None if self.max_new_tokens == DEFAULT_MAX_NEW_TOKENS else self.max_new_tokens,
            seed=self.seed or None,
            **self.compute.options(),
        )
