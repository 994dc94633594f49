"""What to compare, and on what."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.compare.hf2q.jobs import ReceiptOrder
from engine.core.results import command_line
from engine.models.devices import Compute


@dataclass(frozen=True)
class CompareRequest:
    reference: str  # a model folder or name, a folder of hf2q evidence, or an hf2q receipt
    candidates: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    text: Path | None = None
    tokens: Path | None = None
    prompts: Path | None = None
    context: int | None = None
    max_rows: int | None = None
    gate: Path | None = None
    receipt: ReceiptOrder | None = None
    compute: Compute = field(default_factory=Compute)

    def model_options(self) -> dict[str, object]:
        """The options that only running a model can honour."""
        return {
            "variant": self.variants,
            "text": self.text,
            "tokens": self.tokens,
            "prompts": self.prompts,
            "context": self.context,
            "max_rows": self.max_rows,
        }

    def command(self) -> str:
        options = self.model_options() | {"gate": self.gate} | self.compute.options()
        if order := self.receipt:
            options |= {"receipt": order.path, "commit": order.commit, "completion_sha256": order.completion_sha256}
        return command_line("compare", self.reference, *self.candidates, **options)
