"""How soon the evidence comes from 10,000 passages, and how indexing grows from there."""

import os
import time
from random import Random
from statistics import median
from unittest.mock import patch

import resources
from engine.core.folders import HOME_VARIABLE
from engine.core.progress import Partial, Progress
from engine.reader.job import ask
from engine.reader.request import AskRequest
from tests import builders
from tests.benchmarks.measure import Figure, program_cost, real_text
from tests.support import write_lines

PASSAGES = 10_000
WORDS = 80  # of each, which is about 450 characters


def run(scratch):
    words, random = real_text().split(), Random(0)

    def corpus(name, passages, length):
        starts = (random.randrange(len(words) - length) for _ in range(passages))
        rows = [
            {"title": f"Note {n}", "text": " ".join(words[start : start + length])} for n, start in enumerate(starts)
        ]
        return write_lines(scratch / name, rows)

    with patch.dict(os.environ, {HOME_VARIABLE: str(scratch / "home")}):
        path = corpus("notes.jsonl", PASSAGES, WORDS)
        seconds_to_evidence(resources.EXAMPLE_NOTES, "When did the mill stop?")
        yield Figure("Seconds to index 10,000 passages", seconds_to_evidence(path, "Who wrote the poem?"))
        questions = (f"What is said of {' '.join(random.sample(words, 3))}?" for _ in range(10))
        times = [seconds_to_evidence(path, question) for question in questions]
        yield Figure("Most seconds to the evidence", max(times), at_most=2, detail=f"the median is {median(times):.2f}")

        # The real encoder takes the same time for each passage, and would hide all that does not.
        tiny = "--model", builders.language_model(scratch / "model"), "--encoder", builders.encoder(scratch)
        asking = "reader", "ask", *tiny, "--question", "Who wrote the poem?", "--max-new-tokens", 8, "--corpus"
        base, small, large = (program_cost(*asking, corpus(f"{n}.jsonl", n, 12)) for n in (10, PASSAGES, 10 * PASSAGES))
    for place, (name, unit, scale) in enumerate([("time", "s", 1), ("memory", "MB", 1e6)]):
        before, after = ((cost[place] - base[place]) / scale for cost in (small, large))
        detail = f"{after:.0f} against {before:.1f} {unit} above a corpus of 10"
        yield Figure(f"Indexing ten times as many, times the {name}", after / before, at_most=10, detail=detail)


def seconds_to_evidence(corpus, question):
    started, times = time.perf_counter(), []
    progress = Progress(lambda event: isinstance(event, Partial) and times.append(time.perf_counter() - started))
    ask(AskRequest(corpus=corpus, question=question, max_new_tokens=1), progress)
    return times[0]
