"""The request for a comparison declares its options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from engine.compare.inputs.dataset import DecodeRowOptions, PromptOptions
from engine.compare.sources.base import Noise, SourceOptions
from engine.compare.sources.llama_cpp import PREFIX
from engine.compare.sources.model import VARIANTS
from engine.compare.sources.registry import describe_kinds
from engine.core.options import Force, Option, OwnRunFile, ReportFile, Request, Resume
from engine.models.devices import Compute, Dtype

DEFAULT_LAYER_ROWS = 256  # Each row costs about half as many passes as there are blocks.

GateFile = Annotated[Path | None, Option("Gate", "bounds in TOML; hf2q’s thresholds will also do")]

Candidates = Annotated[
    tuple[str, ...],
    Option("Candidate", "a source, or a folder of GGUF files", "CANDIDATE", role="source", positional=True),
]
Variants = Annotated[
    tuple[str, ...],
    Option("Variants", f"a candidate made from the reference: {', '.join(VARIANTS)}", "NAME", flag="--variant"),
]
SizeLimit = Annotated[
    int | None,
    Option(
        "Size limit (MB)",
        "recommend the closest candidate of at most this many megabytes",
        "MB",
        unset="the frontier’s knee",
        positive=True,
        at_most=10**9,
        scale=10**6,
        checked_on_resume=False,
    ),
]

_NOISES = {"batch": "Another batch shape", "bf16": "The reference in bf16", "fp16": "The reference in fp16"}


@dataclass(frozen=True)
class CompareRequest(Request):
    name = "compare"
    purpose = "measure how far a candidate's logits are from a reference's"
    epilog = (
        f"{describe_kinds()} A plain GGUF file gives its weights only. For llama.cpp's own kernels and settings, "
        f"give '{PREFIX}FILE.gguf [--build FOLDER] [ARGUMENTS]'. A folder of hf2q evidence, or an hf2q receipt, "
        "brings both sides. A folder of GGUF files stands for each of them. With no input, the built-in sets are used."
    )

    reference: Annotated[
        str,
        Option(
            "Reference",
            "a source, such as HuggingFaceTB/SmolLM2-135M-Instruct; or an hf2q folder or receipt",
            role="source",
            positional=True,
        ),
    ]
    candidates: Candidates = ()
    variants: Variants = ()
    rows: DecodeRowOptions = field(default_factory=DecodeRowOptions)
    asked: PromptOptions = field(default_factory=PromptOptions)
    sources: SourceOptions = field(default_factory=SourceOptions)
    noise_floor: Annotated[
        Noise | None,
        Option(
            "Noise floor",
            "also compare the reference with itself, in another batch shape or precision",
            choices=_NOISES,
            bare="batch",
        ),
    ] = None
    layers: Annotated[
        int | None,
        Option(
            "Rows for layers",
            "also find which layers do the damage, on the first rows",
            "ROWS",
            at_least=1,
            bare=DEFAULT_LAYER_ROWS,
        ),
    ] = None
    dtype: Dtype = "float32"
    gate: GateFile = None
    size_limit: SizeLimit = None
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False
    across_ranks: bool = False  # share the work with the other processes that torchrun started
