"""The benchmark of recipes on SmolLM2-1.7B, which is wide enough for every stock type. It needs 12 GB of disk."""

from tests.benchmarks.recipe import against_stock


def run(scratch):
    yield from against_stock(scratch, "HuggingFaceTB/SmolLM2-1.7B-Instruct", at_least=20)
