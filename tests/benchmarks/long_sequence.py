"""One sequence of 8,192 tokens through a tiny model with a real vocabulary's width."""

import transformers

from tests import builders
from tests.benchmarks.kernel import WIDTH
from tests.benchmarks.measure import Figure, program_cost
from tests.support import write_lines

TOKENS = 8192


def run(scratch):
    config = transformers.LlamaConfig(**builders.LLAMA | {"vocab_size": WIDTH, "max_position_embeddings": TOKENS})
    model = builders.language_model(scratch / "model", config)
    short, long = (
        program_cost(
            "compare", model, model, "--device", "cpu", "--tokens", write_lines(scratch / "t", [list(range(length))])
        )[1]
        for length in (8, TOKENS)
    )
    detail = f"{(long - short) / 1e6:.0f} MB more than 8 tokens take, against {4 * WIDTH * TOKENS / 1e6:.0f} MB"
    yield Figure(
        "8,192 tokens, peak memory over one side's logits",
        (long - short) / (4 * WIDTH * TOKENS),
        at_most=0.5,
        detail=detail,
    )
