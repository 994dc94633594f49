"""This module declares what to evaluate a reader on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from engine.core.options import Force, Option, OwnRunFile, ReportFile, Resume
from engine.models.devices import Compute
from engine.reader.request import DATA_HELP, AnswerLimit, Minutes, MostQuestions, ReaderRequest, Reranker, Seed


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest(ReaderRequest):
    name = "reader evaluate"
    purpose = "score your own questions on a corpus, or R²AG against plain RAG"

    data: Annotated[
        Path,
        Option("Questions", "your own with a corpus, or else " + DATA_HELP.format("dev"), role="path", positional=True),
    ]
    max_examples: MostQuestions = None
    minutes: Minutes = None  # loading aside
    explain: Annotated[
        bool, Option("Also test what the answers rest on", "count how often the top effect is a supporting document")
    ] = False
    ranking_only: Annotated[bool, Option("Score relevance alone", "score relevance alone, and generate nothing")] = (
        False
    )
    max_new_tokens: AnswerLimit = 32
    reranker: Reranker = None
    seed: Seed = 0
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False
