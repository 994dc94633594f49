"""One real comparison, SmolLM2 against its Q4_0 GGUF, through every source. Each is held to what it can resolve."""

import os
import subprocess

import numpy as np

from engine.compare.capture import CaptureRequest, run_capture
from engine.compare.inputs.dataset import DecodeRowOptions
from engine.compare.request import CompareRequest
from engine.core.progress import Progress
from engine.core.redaction import API_KEY_VARIABLE
from engine.runs.comparing import run_comparison
from tests import builders
from tests.benchmarks.llama_cpp import make_files
from tests.benchmarks.measure import Figure
from tests.support import LLAMA_KEY, SMOLLM2, llama_program, llama_server_for, write_lines

CHUNKS, CONTEXT = 2, 64


def compare(reference, candidate, **rows):
    return run_comparison(CompareRequest(str(reference), (str(candidate),), rows=DecodeRowOptions(**rows)), Progress())


def run(scratch):
    if not llama_program("llama-server"):
        yield Figure("Agreement between sources", None, detail="llama.cpp is not installed")
        return
    text, reference, candidate = make_files(scratch, matrices="F32", kind="Q4_0")
    first = compare(SMOLLM2, candidate, text=(text,), context=CONTEXT, max_rows=CHUNKS * (CONTEXT - 1))
    exact, sequences = first.candidates[0].columns.kl, first.layout.tokens.reshape(CHUNKS, CONTEXT).tolist()
    tokens = write_lines(scratch / "tokens.jsonl", sequences)
    yield Figure("Model against GGUF weights, mean KL", exact.mean(), detail=f"{len(exact)} rows")

    def agreement(name, comparison, at_most, rows=slice(None)):
        kl = comparison.candidates[0].columns.kl
        return Figure(
            f"{name}, largest difference in a row's KL",
            np.abs(kl - exact[rows]).max(),
            at_most=at_most,
            detail=f"mean KL {kl.mean():.6f} against {exact[rows].mean():.6f}",
        )

    stored = run_capture(CaptureRequest(SMOLLM2, DecodeRowOptions(tokens=tokens), out=scratch / "capture"), Progress())
    yield Figure(
        "Capture, times smaller a row than 16-bit logits",
        stored.logit_bytes_per_row / stored.bytes_per_row,
        at_least=25,
        detail=f"plus a fixed {stored.fixed_bytes / 1e6:.1f} MB",
    )
    yield agreement("Capture", compare(scratch / "capture", candidate), 1e-9)
    np.save(scratch / "dump.npy", builders.logits_of(SMOLLM2, sequences))
    yield agreement("Dump", compare(scratch / "dump.npy", candidate, tokens=tokens), 1e-4)
    yield agreement("Float32 GGUF as the reference", compare(reference, candidate, tokens=tokens), 1e-4)
    yield agreement("Token by token", compare(SMOLLM2, candidate, tokens=tokens, decode=True), 1e-3)
    yield agreement(
        "Float32 GGUF in llama.cpp as the reference",
        compare(f"llama.cpp:{reference} -ctk f32 -ctv f32 -fa off", candidate, tokens=tokens),
        1e-3,
    )
    arguments = [
        "-m",
        reference,
        "-f",
        text,
        "-c",
        CONTEXT,
        "--chunks",
        CHUNKS,
        "--kl-divergence-base",
        scratch / "base",
    ]
    subprocess.run([llama_program("llama-perplexity"), *map(str, arguments)], capture_output=True, check=True)
    yield agreement(
        "llama.cpp's base file", compare(scratch / "base", candidate), 0.02, first.layout.prefix_length > CONTEXT // 2
    )

    kernels = compare(SMOLLM2, f"llama.cpp:{candidate} -ub 16", tokens=tokens).candidates[0].columns.kl
    yield Figure(
        "llama.cpp's quantised kernels, mean KL over the weights' alone",
        kernels.mean() / exact.mean(),
        detail=f"{kernels.mean():.6f}",
    )
    os.environ[API_KEY_VARIABLE] = LLAMA_KEY
    with llama_server_for("-m", candidate, "-c", 256) as address:
        [bound] = compare(SMOLLM2, address, tokens=tokens, decode=True).candidates
    share, detail = bound.columns.kl.mean() / kernels.mean(), f"it covers {bound.mean_covered_mass:.0%} of the mass"
    yield Figure("Server's top-100 bound, share of the kernels' mean KL", share, at_most=1, detail=detail)
