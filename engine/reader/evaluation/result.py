"""What each arm answered to each question, and the scores that follow from that."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from engine.core.document import Section, Sheet
from engine.core.findings import Finding
from engine.core.results import Result, Summary, Tone
from engine.core.wording import count, number, percent
from engine.reader.evaluation.statistics import Difference, area_under_curve, paired_means, paired_rates
from engine.reader.queries import Query
from engine.reader.result import Effects

ARMS = {"plain": "Plain RAG", "r2ag": "R²AG", "shuffled_features": "Shuffled features"}
# Each pair, with what its difference is owed to.
PAIRS = {
    ("r2ag", "plain"): "markers and features together",
    ("shuffled_features", "plain"): "trained markers alone",
    ("r2ag", "shuffled_features"): "the features",
}

_FEWEST_TO_TELL = 30  # questions; with fewer, even arms that always agree may be about ten points apart


@dataclass(frozen=True)
class Attempt:
    answer: str
    correct: bool
    f1: float


@dataclass(frozen=True)
class Trial:
    """One question. Its documents are those that were read, as the model saw them."""

    query: Query
    answers: tuple[str, ...]
    supporting: tuple[bool, ...]
    cosines: tuple[float, ...]
    relevance_logits: tuple[float, ...]
    attempts: dict[str, Attempt] = field(default_factory=dict)  # by arm
    effects: Effects | None = None

    @property
    def arms_differ(self) -> bool:
        return len({attempt.correct for attempt in self.attempts.values()}) > 1

    def top_supports(self, scores: Sequence[float]) -> bool:
        return self.supporting[scores.index(max(scores))]

    def to_json(self) -> dict[str, Any]:
        effects = {"effect": self.effects.effect, "effect_alone": self.effects.alone} if self.effects else {}
        return {
            "id": self.query.id,
            "question": self.query.question,
            "answers": self.answers,
            "arms": self.attempts,
            "arms_differ": self.arms_differ,
            "supporting": self.supporting,
            "cosines": self.cosines,
            "relevance_logits": self.relevance_logits,
        } | effects


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    accuracy: Difference
    f1: Difference


def points(gap: Difference) -> str:
    """A difference of shares in percentage points, with its interval."""
    bounds = "{:+.1f} to {:+.1f}".format(*(100 * end for end in gap.interval)) if gap.interval else "no interval"
    return f"{100 * gap.difference:+.1f} ({bounds})".replace("-", "−")


def arm_scores(trials: Sequence[Trial]) -> dict[str, dict[str, float]]:
    return {
        arm: {
            "accuracy": fmean(trial.attempts[arm].correct for trial in trials),
            "f1": fmean(trial.attempts[arm].f1 for trial in trials),
        }
        for arm in trials[0].attempts
    }


def summarise_so_far(trials: Sequence[Trial]) -> Summary:
    headline = f"{count(len(trials), 'question')} answered. Intervals come at the end."
    return Summary("neutral", "Partial", headline, _arm_figures(arm_scores(trials)))


def _arm_figures(arms: dict[str, dict[str, float]]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (f"{ARMS[arm]}: accuracy · F1", f"{percent(scores['accuracy'])} · {scores['f1']:.3f}")
        for arm, scores in arms.items()
    )


@dataclass(frozen=True, eq=False)
class Evaluation(Result):
    kind: ClassVar[str] = "evaluation"

    trials: tuple[Trial, ...]
    held_out: bool | None  # None if the artifact does not record what it was trained on
    findings: tuple[Finding, ...]

    @cached_property
    def arms(self) -> dict[str, dict[str, float]]:
        return arm_scores(self.trials)

    @cached_property
    def pairs(self) -> list[Pair]:
        by_arm = {arm: [trial.attempts[arm] for trial in self.trials] for arm in self.arms}
        right = {arm: [attempt.correct for attempt in attempts] for arm, attempts in by_arm.items()}
        f1 = {arm: [attempt.f1 for attempt in attempts] for arm, attempts in by_arm.items()}
        return [Pair(a, b, paired_rates(right[a], right[b]), paired_means(f1[a], f1[b])) for a, b in PAIRS if by_arm]

    @cached_property
    def ranking(self) -> dict[str, float | None]:
        """Over every document that was read, pooled across the questions."""
        supporting = [supports for trial in self.trials for supports in trial.supporting]
        return {
            key: area_under_curve([score for trial in self.trials for score in getattr(trial, name)], supporting)
            for key, name in (("pooled_auc", "relevance_logits"), ("cosine_pooled_auc", "cosines"))
        }

    @cached_property
    def explanation(self) -> dict[str, Any] | None:
        """How often each score's top document is a supporting one, among the questions that were shown one."""
        hits = [
            (
                *map(trial.top_supports, (trial.effects.effect, trial.effects.weights, trial.cosines)),
                fmean(trial.supporting),
            )
            for trial in self.trials
            if trial.effects and any(trial.supporting)
        ]
        if not hits:
            return None
        columns: list[Any] = list(zip(*hits, strict=True))
        rates = zip(("top_effect", "rests_on", "top_cosine", "chance"), map(fmean, columns), strict=True)
        return {"questions": len(hits), **dict(rates), "effect_less_cosine": paired_rates(columns[0], columns[2])}

    def summary(self) -> Summary:
        questions = count(len(self.trials), "held-out question" if self.held_out else "question")
        areas = " against cosine’s ".join(number(area) for area in self.ranking.values())
        no_area = ""
        if self.ranking["pooled_auc"] is None:
            which = "every" if any(self.trials[0].supporting) else "no"
            areas, no_area = "n/a", f"Relevance has no AUC, because {which} document that was read is a supporting one."
        if not self.arms:
            ranked = f"On {questions}, relevance has a pooled AUC of {areas}."
            return Summary("neutral", "Ranking only", no_area or ranked)
        is_few = len(self.trials) < _FEWEST_TO_TELL
        both, _, features = self.pairs
        tones: dict[int, tuple[Tone, str]] = {
            1: ("good", "Better than plain RAG"),
            0: ("neutral", "Too few questions to tell" if is_few else "No measurable difference in accuracy"),
            -1: ("bad", "Worse than plain RAG"),
        }
        owed = {1: "add to it", 0: "make no measurable difference", -1: "take from it"}[features.accuracy.sign]
        finding = f"The features themselves {owed}."
        if is_few and not features.accuracy.sign:
            finding = "There are too few questions to tell whether the features help."
        headline = (
            f"On {questions}, R²AG’s accuracy differs from plain RAG’s by {points(both.accuracy)} points. "
            f"{finding} {no_area}"
        ).rstrip()
        return Summary(*tones[both.accuracy.sign], headline, (*_arm_figures(self.arms), ("Relevance AUC", areas)))

    def to_json(self) -> dict[str, Any]:
        return {
            "questions": len(self.trials),
            "held_out": self.held_out,
            "arms": self.arms,
            "pairs": [asdict(pair) for pair in self.pairs],
            "ranking": self.ranking,
            "explanation": self.explanation,
            "results": [trial.to_json() for trial in self.trials],
        } | super().to_json()

    def sections(self) -> Iterable[Section]:
        from engine.reader.evaluation.report import sections

        return sections(self)

    def sheet(self) -> Sheet:
        headers = [f"{arm}_{name}" for arm in self.arms for name in ("answer", "correct", "f1")]
        rows: list[list[Any]] = [
            [trial.query.id, trial.query.question, " | ".join(trial.answers)] for trial in self.trials
        ]
        for row, trial in zip(rows, self.trials, strict=True):
            row += [cell for one in trial.attempts.values() for cell in (one.answer, int(one.correct), one.f1)]
        return Sheet(["id", "question", "answers", *headers], rows)
