"""A whole comparison of SmolLM2 with its Q4_0, from process start to exit, against llama-perplexity's two passes."""

import subprocess

import psutil

from tests import builders
from tests.benchmarks.measure import Figure, best_seconds, program_cost, real_text
from tests.support import SMOLLM2, llama_program

CHUNKS, CONTEXT = 16, 512
NAME = "Whole comparison, times llama-perplexity's tokens a second"


def make_files(scratch):
    """The text, and the model as a float32 and a Q4_0 GGUF."""
    (text := scratch / "text.txt").write_text(real_text(), encoding="utf-8")
    reference, candidate = builders.write_gguf(SMOLLM2, scratch / "f32.gguf"), scratch / "q4_0.gguf"
    subprocess.run([llama_program("llama-quantize"), reference, candidate, "Q4_0"], capture_output=True, check=True)
    return text, reference, candidate


def run(scratch):
    if not llama_program("llama-perplexity"):
        yield Figure(NAME, None, detail="llama.cpp is not installed")
        return
    text, reference, candidate = make_files(scratch)
    common = [
        llama_program("llama-perplexity"),
        "-c",
        str(CONTEXT),
        "-t",
        str(psutil.cpu_count()),
        "--kl-divergence-base",
        scratch / "base",
    ]

    def theirs():
        for arguments in (["-m", reference, "-f", text, "--chunks", str(CHUNKS)], ["-m", candidate, "--kl-divergence"]):
            subprocess.run([*common, *arguments], capture_output=True, check=True)

    def ours():
        program_cost(
            "compare",
            SMOLLM2,
            "--variant",
            "q4_0",
            "--text",
            text,
            "--max-rows",
            CHUNKS * (CONTEXT - 1),
            "--device",
            "cpu",
        )

    our_seconds, their_seconds = best_seconds(ours, theirs, rounds=1)
    detail = (
        f"{CHUNKS * CONTEXT / our_seconds:.0f} against {CHUNKS * CONTEXT / their_seconds:.0f}; "
        "it scores half of the rows"
    )
    yield Figure(NAME, their_seconds / our_seconds, at_least=1.2, detail=detail)
