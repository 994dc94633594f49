"""How often `prior check` claims a gain on noise, and how often it finds one that was planted. Nothing is timed."""

from engine.core.progress import Progress
from engine.prior.check.job import CheckRequest, check
from engine.prior.check.result import LEARNERS
from tests.benchmarks.measure import Figure
from tests.engine.prior.journals import invented_runs
from tests.support import write_lines

TASKS = 100
KERNEL_SEEDS, NOISE_SEEDS, PLANTED_SEEDS = 1000, 100, 10


def run(scratch):
    def scores(seeds, planted, kernel_only=False):
        journals = (
            write_lines(scratch / "runs.jsonl", invented_runs(TASKS, planted=planted, seed=s)) for s in range(seeds)
        )
        return [check(CheckRequest(path, kernel_only=kernel_only), Progress()).outcomes.scores for path in journals]

    def share(found, policies, claim="gain"):
        return 100 * sum(any(getattr(seed[policy], claim) for policy in policies) for seed in found) / len(found)

    noise = scores(KERNEL_SEEDS, planted=False, kernel_only=True)
    detail = (
        f"of {KERNEL_SEEDS} journals; the interval alone lies above 0 in {share(noise, ['kernel'], 'may_gain'):g} %"
    )
    yield Figure("False gains of the kernel head, %", share(noise, ["kernel"]), at_most=2.5, detail=detail)
    noise = scores(NOISE_SEEDS, planted=False)
    detail = f"of {NOISE_SEEDS} journals; " + ", ".join(f"{policy} {share(noise, [policy]):g} %" for policy in LEARNERS)
    yield Figure("False gains of any of the three policies, %", share(noise, LEARNERS), at_most=7.5, detail=detail)
    planted = scores(PLANTED_SEEDS, planted=True)
    for policy in LEARNERS:
        detail = f"of {PLANTED_SEEDS} journals"
        yield Figure(
            f"Planted gains that {LEARNERS[policy]} finds, %", share(planted, [policy]), at_least=80, detail=detail
        )
