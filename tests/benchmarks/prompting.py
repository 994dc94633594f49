"""A second prompt in Live, through the model process as the window sends it, against transformers' own generation."""

import statistics
import time

import torch
import transformers

from engine import api
from engine.compare.analysis.branches import Branch
from engine.compare.inputs.prompts import Prompt
from engine.compare.live.job import LiveRequest, continue_branch
from engine.compare.sources.reopening import RecordedPair
from engine.core.progress import Partial, Progress
from engine.models.devices import Compute
from engine.models.process import ModelProcess
from tests.benchmarks.measure import Figure
from tests.support import SMOLLM2

QUESTIONS = "Why is the sea salty?", "How do I boil an egg?", "What is a prime?", "Describe a fox.", "Who was Euclid?"


def run(scratch):
    pair = RecordedPair.of(api.compare(SMOLLM2, variants=["q4_0"], prompt="A", device="cpu"), 0, None)
    model, process = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32), ModelProcess()

    def ask(question):
        times, started = [], time.perf_counter()
        progress = Progress(lambda event: isinstance(event, Partial) and times.append(time.perf_counter() - started))
        request = LiveRequest(pair, "q4_0", Branch(Prompt(question, is_chat=True)), Compute("cpu"))
        return process.run(continue_branch, request, progress), times

    cold = ask("Hello")[1][0]
    firsts, ours, theirs, tokens = [], 0, 0, 0
    for question in QUESTIONS:
        branch, times = ask(question)
        firsts.append(times[0])
        ours, tokens, started = ours + times[-1], tokens + len(branch.tokens), time.perf_counter()
        length = len(branch.tokens)
        model.generate(torch.tensor([branch.prompt]), min_new_tokens=length, max_new_tokens=length, do_sample=False)
        theirs += time.perf_counter() - started
    process.stop()
    detail = f"median {statistics.median(firsts):.2f} s; {cold:.0f} s for the first prompt"
    yield Figure("Seconds to the first token of a later prompt, at most", max(firsts), at_most=1, detail=detail)
    yield Figure(
        "Three streams, times one of generate()",
        ours / theirs,
        at_most=3,
        detail=f"{tokens / ours:.1f} tokens a second",
    )
