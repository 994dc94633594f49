"""From a journal to a prior: rewards, soft targets and one anchor per task."""

import math
from dataclasses import dataclass

import numpy as np

from engine.core.wording import count
from engine.prior.codebook import DEFAULT_CAPACITY, Codebook
from engine.prior.errors import prior_error
from engine.prior.predictor import DEFAULT_TEMPERATURE, Predictor, check_temperature
from engine.prior.records import Journal
from engine.prior.vectors import unit


@dataclass(frozen=True)
class Settings:
    gamma: float = 2.0  # how sharply a task's soft target favours its higher rewards
    cost_weight: float = 0.1  # λ: the utility that a task's mean token count is worth
    temperature: float = DEFAULT_TEMPERATURE
    capacity: int = DEFAULT_CAPACITY

    def check(self) -> None:
        for field in ("gamma", "cost_weight"):
            if not math.isfinite(getattr(self, field)):
                raise prior_error("BadConfig", f"{field} is {getattr(self, field)}", "Give a finite number.")
        check_temperature(self.temperature)


def rewards(journal: Journal, cost_weight: float, scale: float = 1.0) -> np.ndarray:
    """Each record's reward, divided by `scale`."""
    reward: np.ndarray = journal.utility / scale - cost_weight / scale * journal.normalized_tokens()
    return reward


def record_codes(journal: Journal, codebook: Codebook) -> np.ndarray:
    codes: np.ndarray = np.array([codebook.encode(graph) for graph in journal.graphs])[journal.graph]
    return codes


def fit_predictor(journal: Journal, codebook: Codebook, settings: Settings) -> Predictor:
    """The journal's texts must already be embedded."""
    settings.check()
    task_count = len(journal.task_ids)
    targets = np.zeros((task_count, len(codebook.codes)))
    np.add.at(targets, (journal.task, record_codes(journal, codebook)), _weights(journal, settings))
    targets /= targets.sum(axis=1, keepdims=True)

    # Each query vector counts once per record that uses it. Averaging comes before scaling.
    query_task = np.zeros(len(journal.queries), np.intp)
    query_task[journal.query] = journal.task
    totals = np.zeros((task_count, len(journal.queries[0])))
    for task, uses, vector in zip(query_task, np.bincount(journal.query), journal.queries, strict=True):
        totals[task] += uses * np.asarray(vector, np.float64)
    directions, has_direction = unit(totals / np.bincount(journal.task)[:, None])
    return Predictor(
        directions.astype(np.float32),
        has_direction,
        targets.astype(np.float32),
        check_temperature(settings.temperature),
    )


def cautions(journal: Journal, codebook: Codebook, predictor: Predictor) -> list[str]:
    """Ways in which this journal teaches less than it seems to."""
    codes, task_count = record_codes(journal, codebook), len(journal.task_ids)
    codes_run = np.bincount(np.unique(np.column_stack([journal.task, codes]), axis=0)[:, 0])
    found = []
    if (single := int((codes_run == 1).sum())) > task_count / 2:
        found.append(
            f"{single:,} of {count(task_count, 'task')} ran one code only. "
            "The prior copies those choices, failures included."
        )
    if outside := int(np.array([graph not in codebook.codes for graph in journal.graphs])[journal.graph].sum()):
        found.append(
            f"{count(outside, 'record')} ran a graph outside the codebook, which adds weight to the nearest code."
        )
    if aimless := int((~predictor.has_direction).sum()):
        found.append(
            f"For {count(aimless, 'anchor task')} the query vectors are zero or cancel out, giving no direction."
        )
    return found


def _weights(journal: Journal, settings: Settings) -> np.ndarray:
    """exp(γ·R) over the task's largest, so that no finite γ or λ can overflow it or make all of a task's vanish."""
    scale = max(1.0, abs(settings.cost_weight))
    signed = math.copysign(1, settings.gamma) * rewards(journal, settings.cost_weight, scale)
    best = np.full(len(journal.task_ids), -np.inf)
    np.maximum.at(best, journal.task, signed)
    with np.errstate(over="ignore"):  # -inf is the right limit
        weights: np.ndarray = np.exp((signed - best[journal.task]) * abs(settings.gamma) * scale)
    return weights
