"""The request for a recipe declares its options."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from engine.compare.inputs.dataset import RowOptions
from engine.compare.recipe.building import SideFiles
from engine.core.options import Force, Option, Request, Resume, RunFile
from engine.models.devices import Compute

PRICED_ROWS, CHECKED_ROWS = 8192, 4096  # by default, of all sets together

_BYTES = {"b": 1} | {
    f"{prefix}{ending}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


@dataclass(frozen=True)
class PricingOptions(Request):
    """The window asks for these first, and for the size once it can show what each would give."""

    model: Annotated[
        str, Option("Original", "the model’s F16, BF16 or F32 GGUF file", "MODEL.gguf", role="file", positional=True)
    ]
    rows: RowOptions = field(default_factory=RowOptions)
    imatrix: Annotated[
        Path | None, Option("Importance matrix", "a file from llama-imatrix", unset="made from the text")
    ] = None
    pin: Annotated[
        tuple[str, ...], Option("Pins", "fix the type of some tensors, such as attn_v=q6_k", "PATTERN=TYPE")
    ] = ()


@dataclass(frozen=True, kw_only=True)
class RecipeRequest(PricingOptions):
    name = "recipe"
    purpose = "build the closest GGUF file that a size allows, and prove it against the stock one"
    epilog = (
        f"It needs llama.cpp's llama-quantize. Without --max-rows, it prices on up to {PRICED_ROWS:,} rows and proves "
        f"on up to {CHECKED_ROWS:,}. With no input, it uses built-in texts."
    )
    exclusive = "size", "like", "max_kl"
    needs_one = True

    size: Annotated[
        int | None,
        Option("Size", "the most bytes, such as 4400000000 or 4.4GB", "BYTES", positive=True, units=_BYTES),
    ] = None
    like: Annotated[
        str | None, Option("or as large as", "a stock type such as Q4_K_M, or a file", "FILE_OR_TYPE", role="file")
    ] = None
    max_kl: Annotated[float | None, Option("or KL under", "the mean KL to stay under", "KL", positive=True)] = None
    check_text: Annotated[
        Path | None, Option("Text for the proof", "a text that is not priced on", unset="the last third of the text")
    ] = None
    out: Annotated[Path, Option("Save as", "the file to build", "FILE.gguf", role="output file")]
    save_run: RunFile = None
    compute: Compute = field(default_factory=Compute)
    force: Force = False
    resume: Resume = False

    def outputs(self) -> list[tuple[Option, Path]]:
        (option, out), *others = super().outputs()
        beside = SideFiles.of(out, self.imatrix).paths if out.name else []
        # The importance matrix that was given may already lie where its copy would.
        new = [
            path for path in beside if not (self.imatrix and os.path.realpath(path) == os.path.realpath(self.imatrix))
        ]
        return [*((option, path) for path in (out, *new)), *others]
