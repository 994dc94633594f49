"""This module holds a prior, and what it answers for one query."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from engine.prior.errors import prior_error
from engine.prior.graphs import Team, team_name
from engine.prior.history import TOKENS, History, Runs
from engine.prior.method.codebook import Codebook
from engine.prior.method.heads import Networks, Prediction, Predictor
from engine.prior.method.router import Cells, Router, choose
from engine.prior.method.settings import Head, SavedSettings, Settings
from engine.prior.vectors import as_float32, unit

DEFAULT_TOP = 5  # codes that the selector scores


@dataclass(frozen=True)
class CodeStatistics:
    name: str
    runs: int
    mean_utility: float
    mean_tokens: float  # in the fit's unit of cost


@dataclass(frozen=True)
class Fit:
    """It holds what is known of a prior beyond its predictor file."""

    settings: SavedSettings
    embedder: str | None
    records_name: str
    records_sha256: str
    codes: tuple[CodeStatistics, ...]
    task_ids: tuple[str, ...]
    task_texts: tuple[str, ...]
    cautions: tuple[str, ...]
    embedder_sha256: str | None = None  # of its weights, where it embedded the journal's texts
    embedder_prompt: str | None = None  # what stood before each of those texts; None is the encoder's default
    cost_unit: str = TOKENS
    teams: tuple[Team, ...] = ()
    team_names: tuple[str, ...] = ()
    epochs: dict[str, int] = field(default_factory=dict)  # by network


@dataclass(frozen=True, eq=False)
class Expectation:
    """It holds each code's means over the past tasks, weighted by their likeness to a query, as [K]."""

    utility: np.ndarray  # NaN where no task with any weight ran the code
    cost: np.ndarray


@dataclass(frozen=True, eq=False)
class Answer:
    kernel: Prediction
    similar: Prediction  # the same, but with the router's weights if it chose
    expected: Expectation | None  # None for a prior that does not hold its runs
    order: np.ndarray  # all codes, as the router or the head ranks them
    mlp: np.ndarray | None  # float32 [K]
    prior: np.ndarray  # that of the head which answers
    candidates: np.ndarray  # the first codes of `order`
    estimates: np.ndarray | None  # the proxy's utility and relative cost, [K, 2]
    scores: np.ndarray | None  # [K]
    chosen: int
    closest_cosine: float | None
    is_far: bool | None  # None where there are too few anchor tasks to tell

    def top_codes(self, count: int | None = None) -> list[int]:
        return [int(code) for code in self.order[:count]]


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior from a bare predictor file has only its predictor, and so knows codes and tasks by number."""

    predictor: Predictor
    codebook: Codebook | None = None
    fit: Fit | None = None
    runs: Runs | None = None
    networks: Networks | None = None
    router: Router | None = None

    @property
    def settings(self) -> Settings:
        return self.fit.settings if self.fit else Settings(temperature=self.predictor.temperature)

    @cached_property
    def history(self) -> History | None:
        if (fit := self.fit) and self.runs:
            history = History(fit.task_ids, fit.task_texts, fit.teams, fit.team_names, fit.cost_unit, self.runs)
            return history.with_repeats(fit.settings.repeats)
        return None

    @cached_property
    def run_codes(self) -> np.ndarray:
        return self.codebook.run_codes(self.history) if self.codebook and self.history else np.arange(0)

    @cached_property
    def cells(self) -> Cells | None:
        """What each code did on each task."""
        if self.codebook and self.history:
            return Cells.of(self.history, self.codebook.team_numbers(self.history).tolist())
        return None

    @cached_property
    def code_features(self) -> np.ndarray:
        assert self.codebook is not None
        return self.codebook.features(self.codebook.codes)

    @property
    def has_graphs(self) -> bool:
        return bool(self.codebook and self.codebook.n)

    def team(self, code: int) -> Team | None:
        return self.codebook.codes[code] if self.codebook else None

    def code_name(self, code: int) -> str:
        if self.fit:
            return self.fit.codes[code].name
        return team_name(self.codebook.codes[code]) if self.codebook else f"code {code}"

    def task_text(self, anchor: int) -> str:
        return (self.fit.task_texts[anchor] or self.fit.task_ids[anchor]) if self.fit else f"anchor task {anchor}"

    def head(self, wanted: Head | None = None) -> Head:
        """Name the head that answers, which is the one wanted or else the one that the prior was fitted with."""
        head = wanted or self.settings.head
        if head == "mlp" and self.networks is None:
            raise prior_error("BadConfig", "This prior has no MLP head", "Fit it with --head mlp or --selector.")
        return head

    def routes(self, wanted: Head | None) -> bool:
        """Tell whether the router chooses, which it does if there is one and no head is asked for."""
        return self.router is not None and wanted is None

    def route(self, query: np.ndarray) -> tuple[int, np.ndarray]:
        """Give the router's choice for a finite query of the right width, and each past task's weight."""
        assert self.router is not None
        kernel, codes = self.router.kernel, list(self.router.codes)
        weights = kernel.weights(self._places @ kernel.place(unit(query)[0])).astype(np.float64)
        weights[list(self.router.left_out)] = 0
        expected = self._expect(weights)
        return codes[choose(expected.utility[codes], expected.cost[codes], self.router.cost_weight)], weights

    def answer(
        self,
        query: np.ndarray,
        temperature: float | None = None,
        head: Head | None = None,
        top: int = DEFAULT_TOP,
    ) -> Answer:
        kernel = self.predictor.predict(query, temperature)
        direction, has_direction = unit(as_float32(query, "The query")[None])
        mlp = estimates = scores = None
        if self.networks:
            mlp = self.networks.priors(direction)[0]
            estimates = self.networks.estimates(self.code_features, direction)[0]
            scores = expected_rewards(estimates, self.settings.cost_weight)
        prior = mlp if self.head(head) == "mlp" and mlp is not None else kernel.prior
        candidates = shortlist(prior, top)
        chosen = int(candidates[0]) if scores is None else select(prior, scores, top)
        cosines = kernel.cosines[self.predictor.has_direction & has_direction]
        closest = float(cosines.max()) if len(cosines) else None
        is_far = None
        if self.predictor.can_judge_distance:
            is_far = closest is None or closest < (self.predictor.far_threshold or 0)
        similar, order = kernel, ranked(prior)
        if self.routes(head):
            chosen, weights = self.route(as_float32(query, "The query"))
            similar = replace(kernel, weights=weights / weights.sum())
        expected = self._expect(similar.weights) if self.cells else None
        if self.router and expected and self.routes(head):
            worth, codes = expected.utility - self.router.cost_weight * expected.cost, np.arange(len(prior))
            order = np.lexsort((-worth, ~np.isin(codes, self.router.codes), codes != chosen))
            candidates = order[: max(top, 1)]
        return Answer(
            kernel, similar, expected, order, mlp, prior, candidates, estimates, scores, chosen, closest, is_far
        )

    def _expect(self, weights: np.ndarray) -> Expectation:
        assert self.cells is not None
        return Expectation(*self.cells.means(weights @ self.cells.terms))

    @cached_property
    def _places(self) -> np.ndarray:
        assert self.router is not None
        return self.router.kernel.place(self.predictor.directions)


def ranked(priors: np.ndarray) -> np.ndarray:
    """Order codes by falling probability, along the last axis. An exact tie goes to the lower code."""
    return np.argsort(-priors, axis=-1, kind="stable")


def expected_rewards(estimates: np.ndarray, cost_weight: float) -> np.ndarray:
    """Compute the reward that the proxy expects from its [..., 2] estimates."""
    with np.errstate(over="ignore"):
        expected: np.ndarray = np.nan_to_num(estimates[..., 0] - cost_weight * estimates[..., 1])
    return expected


def shortlist(prior: np.ndarray, top: int = DEFAULT_TOP) -> np.ndarray:
    """List the top codes. A flat prior lists them all, since otherwise only the lowest could ever win."""
    return ranked(prior)[: max(top, 1) if np.ptp(prior) else None]


def select(prior: np.ndarray, code_scores: np.ndarray, top: int = DEFAULT_TOP) -> int:
    """Select, of the codes that a head ranks highest, the one that the proxy expects to pay best.

    A tie goes to the candidate that the prior ranks higher.
    """
    codes = shortlist(prior, top)
    return int(codes[code_scores[codes].argmax()])
