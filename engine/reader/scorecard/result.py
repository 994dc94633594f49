"""This module holds what a corpus answered to each of the user's questions, and what changed since an earlier run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import Any, ClassVar

from engine.core.errors import AnchorscopeError
from engine.core.findings import Finding
from engine.core.results import Result
from engine.reader.evaluation.result import Difference, paired_rates
from engine.reader.result import Answer, Cause, Search
from engine.reader.scoring import holds, normalise

SHORT_WORDS = 30  # a longer answer holds a known one too easily


@dataclass(frozen=True)
class Case:
    known: tuple[str, ...]  # empty if "not found" is right
    reading: Answer

    @property
    def question(self) -> str:
        return self.reading.query.question.strip()

    @property
    def cause(self) -> Cause | None:
        return self.reading.diagnosis.cause if self.reading.diagnosis else None

    @property
    def words(self) -> int:
        return len(self.reading.anchor.split())

    @property
    def evidence_holds_it(self) -> bool:
        first = [own.sentence.text(self.reading.query.documents) for own in self.reading.evidence[:1]]
        return any(holds(text, answer) for text in first for answer in self.known)

    def to_json(self) -> dict[str, Any]:
        return {"answers": self.known, "correct": not self.cause, "cause": self.cause} | self.reading.to_json()


@dataclass(frozen=True)
class Earlier:
    title: str
    cases: tuple[Case | None, ...]  # one for each case of the later run; None if its question was not asked


def rates_of(cases: Sequence[Case]) -> dict[str, float | None]:
    """`correct` is over all questions, `declined` over those with no answer, and the others over those with one."""
    with_answer, without = ([case for case in cases if bool(case.known) == has] for has in (True, False))
    lengths = [case.words for case in with_answer if case.reading.found]

    def share(values: list[bool]) -> float | None:
        return fmean(values) if values else None

    return {
        "correct": share([not case.cause for case in cases]),
        "correct_and_short": share([not case.cause and case.words <= SHORT_WORDS for case in with_answer]),
        "exact": share([normalise(case.reading.anchor) in map(normalise, case.known) for case in with_answer]),
        "median_words": median(lengths) if lengths else None,
        "first_evidence": share([case.evidence_holds_it for case in with_answer]),
        "answered": share([case.reading.found for case in with_answer]),
        "declined": share([not case.reading.found for case in without]),
    }


@dataclass(frozen=True, eq=False)
class Scorecard(Result):
    kind: ClassVar[str] = "scorecard"

    cases: tuple[Case, ...]
    search: Search
    findings: tuple[Finding, ...]
    earlier: Earlier | None = None

    @cached_property
    def causes(self) -> dict[Cause, int]:
        return dict(Counter(cause for case in self.cases if (cause := case.cause)).most_common())

    @property
    def pairs(self) -> dict[int, tuple[Case, Case]]:
        """Give the earlier and the later case of each question that both runs asked, by its place in the later."""
        earlier = self.earlier.cases if self.earlier else ()
        return {place: (before, self.cases[place]) for place, before in enumerate(earlier) if before}

    @property
    def mended(self) -> list[int]:
        return [place for place, (before, now) in self.pairs.items() if before.cause and not now.cause]

    @property
    def broken(self) -> list[int]:
        return [place for place, (before, now) in self.pairs.items() if now.cause and not before.cause]

    @property
    def change(self) -> Difference:
        pairs = self.pairs.values()
        return paired_rates([not now.cause for _, now in pairs], [not before.cause for before, _ in pairs])

    def beside(self, other: "Scorecard", title: str) -> "Scorecard":
        by_question = {case.question: case for case in other.cases}
        if not any(cases := tuple(by_question.get(case.question) for case in self.cases)):
            raise no_shared_question(title)
        return replace(self, earlier=Earlier(title, cases))

    def to_json(self) -> dict[str, Any]:
        beside = None
        if self.earlier:
            beside = {"title": self.earlier.title, "questions": len(self.pairs), "change": self.change}
            for name, places in (("mended", self.mended), ("broken", self.broken)):
                beside[name] = [self.cases[place].question for place in places]
        return {
            "questions": len(self.cases),
            "rates": rates_of(self.cases),
            "causes": self.causes,
            "beside": beside,
            "results": [case.to_json() for case in self.cases],
            "corpus": self.search,
        } | super().to_json()


def as_scorecard(result: Result, title: str) -> Scorecard:
    if not isinstance(result, Scorecard):
        raise AnchorscopeError(
            f"{title} is not an evaluation of a corpus.", "Give a run of `reader evaluate` with --corpus."
        )
    return result


def no_shared_question(title: str) -> AnchorscopeError:
    return AnchorscopeError(f"{title} asked none of these questions.", "Give a run of the same questions.")
