"""What to compare, and on what."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from engine.compare.hf2q.jobs import ReceiptOrder
from engine.compare.inputs.material import RowOptions
from engine.compare.sources.base import Noise
from engine.compare.sources.setting import SourceOptions
from engine.core.shell import command_line
from engine.models.devices import Compute


@dataclass(frozen=True)
class CompareRequest:
    reference: str  # any source, a folder of hf2q evidence, or an hf2q receipt
    candidates: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    rows: RowOptions = field(default_factory=RowOptions)
    prompts: Path | None = None
    sources: SourceOptions = field(default_factory=SourceOptions)
    gate: Path | None = None
    receipt: ReceiptOrder | None = None
    compute: Compute = field(default_factory=Compute)
    noise_floor: Noise | None = None
    layers: int | None = None  # also measure each candidate's layers, on this many rows
    out: Path | None = None  # the run file, beside which progress is saved
    report: Path | None = None
    force: bool = False
    resume: bool = False
    across_ranks: bool = False  # share the work with the other processes that torchrun started

    def source_options(self) -> dict[str, object]:
        """The options that hf2q's evidence, which brings everything itself, cannot honour."""
        extras = {"noise_floor": self.noise_floor, "layers": self.layers}
        return (
            {"variant": self.variants} | asdict(self.rows) | {"prompts": self.prompts} | asdict(self.sources) | extras
        )

    def command(self) -> str:
        options = self.source_options() | {"gate": self.gate} | self.compute.options()
        if order := self.receipt:
            options |= {"receipt": order.path, "commit": order.commit, "completion_sha256": order.completion_sha256}
        return command_line("compare", self.reference, *self.candidates, **options)
