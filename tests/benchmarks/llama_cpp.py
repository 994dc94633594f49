"""Whole commands on SmolLM2's F16 and Q4_K_M files, from process start to exit, against llama-perplexity's passes."""

import subprocess
from functools import partial

import psutil

from engine import api
from engine.core.progress import Progress
from engine.models.locate import plan_model
from tests import builders
from tests.benchmarks.measure import Figure, best_seconds, program_cost, real_text
from tests.support import SMOLLM2, llama_program, write_lines

CHUNKS, CONTEXT = 16, 512
ROUNDS = 2
_CHATS = 4


def make_files(scratch, model=SMOLLM2, matrices="F16", kind="Q4_K_M"):
    """The text, and the model as an unquantised and a quantised GGUF file."""
    (text := scratch / "text.txt").write_text(real_text(), encoding="utf-8")
    reference = builders.write_gguf(model, scratch / f"{matrices}.gguf", matrices=matrices)
    candidate = scratch / f"{kind}.gguf"
    subprocess.run([llama_program("llama-quantize"), reference, candidate, kind], capture_output=True, check=True)
    return text, reference, candidate


def run(scratch):
    if not llama_program("llama-perplexity"):
        yield Figure("Against llama-perplexity", None, detail="llama.cpp is not installed")
        return
    text, *files = make_files(scratch)
    yield from against_the_peer(scratch, text, files)
    yield from short_runs(scratch, text, files)


def compare(sides, *options, home=None, watch_memory=False):
    """Without a `home`, the cache starts empty. Watching would take time from a job that uses every core."""
    return program_cost("compare", *sides, *options, "--device", "cpu", home=home, watch_memory=watch_memory)


def on_kernels(files):
    return [f"llama.cpp:{file}" for file in files]


def against_the_peer(scratch, text, files):
    def perplexity(*arguments):
        settings = "-c", CONTEXT, "-t", psutil.cpu_count(), "--kl-divergence-base", scratch / "base"
        command = llama_program("llama-perplexity"), *settings, *arguments
        subprocess.run(list(map(str, command)), capture_output=True, check=True)

    rows = "--text", text, "--max-rows", CHUNKS * (CONTEXT - 1)
    ways = {"by their weights": files, "through llama.cpp:": on_kernels(files)}
    for sides in ways.values():
        compare(sides, *rows, home=scratch / "home")
    first, second, *ours = best_seconds(
        partial(perplexity, "-m", files[0], "-f", text, "--chunks", CHUNKS),
        partial(perplexity, "-m", files[1], "--kl-divergence"),
        *(partial(compare, sides, *rows, home=home) for home in (None, scratch / "home") for sides in ways.values()),
        rounds=ROUNDS,
    )
    for way, seconds, target in zip(ways, ours[:2], (1.1, 0.9), strict=True):
        detail = f"{seconds:.1f} against {first + second:.1f} s"
        yield Figure(
            f"Two files {way}, times the speed of both passes", (first + second) / seconds, target, detail=detail
        )
    for way, seconds in zip(ways, ours[2:], strict=True):
        detail = f"{seconds:.1f} against {second:.1f} s"
        yield Figure(f"One more candidate {way}, times that of the second pass", second / seconds, 0.9, detail=detail)


def short_runs(scratch, text, files):
    passages = [real_text()[start : start + 1000] for start in range(0, 1000 * _CHATS, 1000)]
    turns = ([{"role": "user", "content": "Go on."}, {"role": "assistant", "content": one}] for one in passages)
    chats = write_lines(scratch / "chats.jsonl", [{"messages": messages} for messages in turns])
    row_count = len(api.compare(*on_kernels(files), chat=chats).layout)
    folder = plan_model(SMOLLM2, "language model", Progress()).fetch(Progress()).folder
    as_chat, as_text, from_files, from_folders = best_seconds(
        partial(compare, on_kernels(files), "--chat", chats),
        partial(compare, on_kernels(files), "--text", text, "--max-rows", row_count),
        *(partial(compare, sides, "--text", text, "--max-rows", 64) for sides in (files, (folder, folder))),
        rounds=ROUNDS,
    )
    detail = f"{as_chat:.1f} against {as_text:.1f} s for {row_count} rows"
    yield Figure("Chats through llama.cpp:, times a text's time", as_chat / as_text, at_most=1.3, detail=detail)
    detail = f"{from_files:.1f} against {from_folders:.1f} s"
    yield Figure(
        "64 rows of two files, times that of two folders", from_files / from_folders, at_most=1.3, detail=detail
    )
