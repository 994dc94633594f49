"""Two live models against their bare forward passes. Loading is left out on both sides."""

import time

import torch
import transformers

from engine import api
from engine.compare.inputs.dataset import DecodeRowOptions
from engine.compare.request import CompareRequest
from engine.core.progress import Progress, Step
from engine.models.devices import Compute
from engine.runs.comparing import run_comparison
from tests.benchmarks.measure import Figure, best_seconds, real_text
from tests.support import SMOLLM2

SEQUENCES, CONTEXT = 4, 512


def run(scratch):
    (text := scratch / "text.txt").write_text(real_text(), encoding="utf-8")
    rows = DecodeRowOptions((text,), context=CONTEXT, max_rows=SEQUENCES * (CONTEXT - 1))
    request, ours, theirs = CompareRequest(SMOLLM2, (SMOLLM2,), rows=rows, compute=Compute("cpu")), [], []
    models = [transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32) for _ in range(2)]
    started = {}

    def watch(event):
        if event == Step("Comparing", 0.0):
            started["at"] = time.perf_counter()

    def bare():
        with torch.inference_mode():
            for sequence in range(SEQUENCES):
                for model in models:
                    model(torch.tensor(layout.tokens_to_run(sequence).tolist())[None], use_cache=False)

    for _ in range(3):
        api.cache(clear=True)
        layout = run_comparison(request, Progress(watch)).layout
        ours.append(time.perf_counter() - started["at"])
        theirs += best_seconds(bare, rounds=1)
    detail = f"{min(ours):.1f} against {min(theirs):.1f} s"
    yield Figure("Live models, times their bare forward passes", min(ours) / min(theirs), at_most=1.1, detail=detail)
