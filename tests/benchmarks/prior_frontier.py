"""What routing saves on nine real models, how often a saving is claimed on noise, and how a check's time grows."""

import csv
from collections import Counter
from functools import partial

import numpy as np

from engine.core.progress import Progress
from engine.models.devices import Compute
from engine.prior.check.job import CheckRequest, check
from engine.prior.embedding import DEFAULT_ENCODER, TextEmbedder
from tests.benchmarks.measure import Figure, best_seconds
from tests.engine.prior.journals import priced_runs
from tests.support import ROOT, write_lines

TABLE = ROOT.parent / "shared/data/routing/nine-models.csv"
HALVES, SEEDS, SIZES = 20, 200, (30, 100, 300, 1000)
# Each model's chance to solve a task, whatever the task, and its price.
NOISE = {
    "a cheap, weak model": ([0.7, 0.5], [1, 0.1]),
    "a cheap model that is nearly as good": ([0.7, 0.67], [1, 0.1]),
    "four equal models": ([0.6] * 4, [1, 0.5, 0.2, 0.1]),
    "four unequal models, one of them free": ([0.8, 0.7, 0.6, 0.3], [1, 0.5, 0.2, 0]),
}
# The cheap model solves the easy half of the tasks as often as the dear one, so 45 % can be saved.
PLANTED, PLANTED_SAVING = [[0.9, 0.9], [0.85, 0.2]], 0.45


def checked(path, kernel_only=True):
    return check(CheckRequest(path, kernel_only=kernel_only), Progress())


def invented(scratch, tasks, chances, prices, seed):
    costs = {f"model {place}": price for place, price in enumerate(prices)}
    return checked(write_lines(scratch / "runs.jsonl", priced_runs(tasks, chances, costs, seed=seed)))


def write_journal(path, rows, vectors):
    models = [name for name in rows[0] if f"{name}|total_cost" in rows[0]]
    records = (
        {"task_id": str(task), "topology": name, "utility": float(row[name])}
        | {"cost": float(row[f"{name}|total_cost"]), "cost_unit": "USD"}
        | ({} if place else {"query": vector.round(5).tolist()})
        for task, (row, vector) in enumerate(zip(rows, vectors.astype(float), strict=True))
        for place, name in enumerate(models)
    )
    return write_lines(path, records)


def real(scratch):
    curve = checked(TABLE).curve
    low, high = (100 * end for end in curve.saving.interval)
    detail = f"{low:.0f} to {high:.0f}; at the same cost {curve.same_cost.over(curve.best_fixed)} in accuracy"
    yield Figure("Saved on nine models, %", 100 * curve.saving.share, at_least=50, detail=detail)
    with TABLE.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    vectors = TextEmbedder(Compute(), Progress()).embed(DEFAULT_ENCODER, [row["prompt"].strip() for row in rows])
    random, shares = np.random.default_rng(0), []
    for _ in range(HALVES):
        half = random.permutation(len(rows))[: len(rows) // 2]
        journal = write_journal(scratch / "half.jsonl", [rows[row] for row in half], vectors[half])
        shares.append(100 * checked(journal).curve.saving.share)
    detail = f"the median of {HALVES}; {min(shares):.0f} to {max(shares):.0f}; {sum(s < 50 for s in shares)} under 50"
    yield Figure("Saved on a random half of its rows, %", float(np.median(shares)), detail=detail)
    [seconds] = best_seconds(partial(checked, TABLE, kernel_only=False), rounds=1)
    yield Figure("A check of the table once it is embedded, seconds", seconds, at_most=60)
    # Each copy of a task is moved a little, or the copies would count as one query.
    copies = np.tile(vectors, (10, 1)) + random.normal(scale=0.02, size=(10 * len(rows), vectors.shape[1]))
    journals = write_journal(scratch / "1.jsonl", rows, vectors), write_journal(scratch / "10.jsonl", rows * 10, copies)
    for flag in ("", " with --kernel-only"):
        few, many = best_seconds(*(partial(checked, path, bool(flag)) for path in journals), rounds=2 if flag else 1)
        detail = f"{many:.1f} against {few:.1f} s"
        yield Figure(f"Ten times the rows{flag}, times the time", many / few, at_most=12, detail=detail)


def run(scratch):
    if TABLE.exists():
        yield from real(scratch)
    else:
        yield Figure("Saved on nine models, %", None, detail=f"it needs {TABLE.name}")
    for name, (chances, prices) in NOISE.items():
        claims = Counter(
            size
            for size in SIZES
            for seed in range(SEEDS)
            if invented(scratch, size, [chances], prices, seed).curve.claim
        )
        detail = (
            ", ".join(f"{100 * claims[size] / SEEDS:g} % at {size}" for size in SIZES) + f" tasks, {SEEDS} seeds each"
        )
        worst = 100 * max(claims.values(), default=0) / SEEDS
        yield Figure(f"Savings or gains claimed on noise with {name}, at worst, %", worst, at_most=5, detail=detail)
    for size in SIZES[1:]:
        savings = [invented(scratch, size, PLANTED, [1, 0.1], seed).curve.saving for seed in range(SEEDS // 2)]
        found = [saving for saving in savings if saving.share]
        covered = sum(saving.interval[0] <= PLANTED_SAVING <= saving.interval[1] for saving in savings) / len(savings)
        median = np.median([saving.share for saving in found])
        detail = f"as {100 * median:.0f} % at the median; {100 * covered:.0f} % of intervals hold it"
        yield Figure(
            f"A planted saving of 45 % is found in {size} tasks, %", 100 * len(found) / len(savings), detail=detail
        )
