"""This module declares which questions to ask a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, OwnRunFile, ReportFile, Resume, options_of
from engine.models.devices import Compute
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.request import (
    CORPUS_KINDS,
    DEFAULT_MAX_NEW_TOKENS,
    Answering,
    AnswerLimit,
    Minutes,
    MostQuestions,
    ReaderRequest,
)


@dataclass(frozen=True, kw_only=True)
class ScorecardRequest(ReaderRequest):
    """`reader evaluate` comes here when it is given a corpus."""

    name = "reader evaluate"

    data: Annotated[Path, Option("Questions", "questions with their answers", role="path", positional=True)]
    corpus: Annotated[
        Path | None, Option("Documents", f"ask the questions of this folder or file of {CORPUS_KINDS}", role="path")
    ] = None
    beside: Annotated[
        Path | None, Option("Earlier run", "show what was mended and broken since this evaluation of a corpus", "RUN")
    ] = None
    answering: Answering = field(default_factory=Answering)
    max_examples: MostQuestions = None
    minutes: Minutes = None  # loading and indexing aside
    max_new_tokens: AnswerLimit = DEFAULT_MAX_NEW_TOKENS
    compute: Compute = field(default_factory=Compute)
    out: OwnRunFile = None
    report: ReportFile = None
    force: Force = False
    resume: Resume = False

    @classmethod
    def in_place_of(cls, first: EvaluateRequest, values: Mapping[str, Any]) -> Self | None:
        if not values.get("corpus"):
            own = {option.name for option in first.options()}
            for option in options_of(cls):
                if option.name not in own and values.get(option.name) is not None:
                    raise AnchorscopeError(f"{option.flag} is for an evaluation of a corpus.", "Add --corpus.")
            return None
        if first.explain or first.ranking_only:
            raise AnchorscopeError(
                "--explain and --ranking-only are for questions that bring their documents.",
                "Leave them out. On a corpus, every wrong answer is explained.",
            )
        return cls.of(values, "command")
