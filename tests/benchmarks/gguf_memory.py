"""The peak memory of whole commands on two GGUF files, and how time and memory grow with the tokens."""

from tests.benchmarks.llama_cpp import CONTEXT, compare, make_files
from tests.benchmarks.measure import Figure
from tests.support import llama_program

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SEQUENCES = 5  # the first runs alone, and the rest fill a pass


def run(scratch):
    if not llama_program("llama-quantize"):
        yield Figure("Memory of two GGUF files", None, detail="llama.cpp is not installed")
        return
    rows = SEQUENCES * (CONTEXT - 1)
    text, *files = make_files(scratch)
    (few, low), (many, high) = (
        compare(files, "--text", text, "--max-rows", count, watch_memory=True) for count in (rows, 10 * rows)
    )
    yield Figure(
        "Ten times the tokens, times the time", many / few, at_most=11, detail=f"{many:.0f} against {few:.0f} s"
    )
    detail = f"{high / 1e6:,.0f} against {low / 1e6:,.0f} MB"
    yield Figure("Ten times the tokens, times the peak memory", high / low, at_most=1.1, detail=detail)

    text, *files = make_files(scratch, LARGE)
    seconds, peak = compare(files, "--text", text, "--max-rows", rows, watch_memory=True)
    stored = sum(file.stat().st_size for file in files)
    detail = f"{peak / 1e9:.2f} GB for files of {stored / 1e9:.2f} GB, in {seconds:.0f} s"
    yield Figure("1.7B, peak memory less 1 GB, times the files", (peak - 1e9) / stored, at_most=1.3, detail=detail)
