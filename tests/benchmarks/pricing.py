"""How well `tensors` ranks the tensors of SmolLM2's Q4_K_M file, and what pricing costs in passes and memory."""

import multiprocessing
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import psutil
from scipy.stats import spearmanr

from engine.compare.analysis.candidate import ModelName
from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.recipe import rows
from engine.compare.recipe.pricing import Pricing
from engine.compare.recipe.quantizer import Quantizer
from engine.compare.sources.base import SourceContext
from engine.compare.sources.reopening import open_model
from engine.compare.tensors.costs import TensorCosts
from engine.core.progress import Progress
from engine.models.devices import Compute
from tests import builders
from tests.benchmarks.measure import Figure, real_text
from tests.support import SMOLLM2, llama_program

ROWS, RANKED, CONTEXT = 2044, 20, 512
TIMED_SEQUENCES = 4  # of the forward pass, which takes the same time for each


@dataclass
class Cost:
    stored_bytes: int
    batch_bytes: int
    peak_bytes: int = 0  # beyond the libraries
    seconds: float = 0
    forward_seconds: float = 0


def run(scratch):
    if not llama_program("llama-quantize"):
        yield Figure("Pricing tensors", None, detail="llama.cpp is not installed")
        return
    (text := scratch / "text.txt").write_text(real_text(), encoding="utf-8")
    source, stock = builders.write_gguf(SMOLLM2, scratch / "F16.gguf", matrices="F16"), scratch / "Q4_K_M.gguf"
    subprocess.run([llama_program("llama-quantize"), source, stock, "Q4_K_M"], capture_output=True, check=True)
    samples, cost = in_own_process(price_a_file, source, stock, text)
    for name, (estimated, measured) in samples.items():
        ratios = np.divide(estimated, measured)
        detail = f"estimates are {ratios.min():.2f} to {ratios.max():.2f} times the measurements"
        correlation = spearmanr(estimated, measured).statistic
        yield Figure(f"Rank correlation over {RANKED} tensors, {name}", correlation, at_least=0.9, detail=detail)
    yield from cost_figures("One file's tensors", cost)


def cost_figures(name, cost):
    detail = f"{cost.seconds:.0f} s against {cost.forward_seconds:.1f} s"
    yield Figure(f"{name}, in forward passes", cost.seconds / cost.forward_seconds, at_most=5, detail=detail)
    rest = cost.peak_bytes - cost.batch_bytes
    detail = f"{rest / 1e6:,.0f} MB for {cost.stored_bytes / 1e6:,.0f}"
    name += ", peak memory beyond the libraries and a batch, times the stored weights"
    yield Figure(name, rest / cost.stored_bytes, at_most=2, detail=detail)


def in_own_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


@contextmanager
def loaded(*paths):
    """Yield the models, and a cost whose peak follows this process from before they are loaded."""
    with ExitStack() as cleanup:
        context, done = SourceContext(Compute("cpu"), Progress(), cleanup), threading.Event()
        sources = [open_model(ModelName(str(path)), context) for path in paths]
        for source in sources:
            source.prepare()
        cost = Cost(sum(path.stat().st_size for path in paths), 2 * CONTEXT * sources[0].width * 4)
        process = psutil.Process()
        libraries = process.memory_info().rss

        def watch():
            while not done.wait(0.01):
                cost.peak_bytes = max(cost.peak_bytes, process.memory_info().rss - libraries)

        threading.Thread(target=watch).start()
        cleanup.callback(done.set)
        for source in sources:
            source.load()
        yield sources, cost, done.set


def forward_seconds(source, layout):
    source.load()
    first, *timed = list(layout.batches(CONTEXT))[: TIMED_SEQUENCES + 1]
    source.forward.read(layout, first)
    started = time.perf_counter()
    for batch in timed:
        source.forward.read(layout, batch)
    return (time.perf_counter() - started) * len(layout) / sum(map(len, timed))


def price_a_file(source, stock, text):
    with loaded(source, stock) as ((reference, candidate), cost, stop_watching):
        layout = Dataset.read(RowOptions((text,))).lay_out(reference.vocabulary, [], ROWS).first_rows(ROWS)
        started = time.perf_counter()
        costs = TensorCosts(reference, candidate, layout, np.arange(len(layout)), Progress())
        estimates = costs.estimate()
        cost.seconds = time.perf_counter() - started
        stop_watching()
        cost.forward_seconds = forward_seconds(reference, layout)
        drawn = [estimates[place] for place in np.random.default_rng(0).permutation(len(estimates))[:RANKED]]
        samples = {}
        for name, tensors in {"drawn at random": drawn, "the costliest": estimates[:RANKED]}.items():
            measured = costs.measure([one.name for one in tensors])
            samples[name] = [one.estimated_kl for one in tensors], [one.kl for one in measured]
    return samples, cost


def price_every_type(path, texts, like):
    """Price as `recipe --like` does."""
    with loaded(path) as ([source], cost, stop_watching):
        quantizer = Quantizer(source.progress, source.context.cleanup, psutil.cpu_count())
        pricing = Pricing(source, quantizer, None, ())
        pricing.menu = pricing.menu.for_size(pricing.menu.size_of(quantizer.stock_types(source.file, like)))
        priced, _ = rows.split(
            rows.read_priced(RowOptions(tuple(texts))), rows.read_checked(builders.PASSAGE, RowOptions()), source
        )
        source.loaded_sha256  # noqa: B018, as hashing is no part of pricing
        started = time.perf_counter()
        prices = pricing.run(priced.layout, priced.name, None)
        cost.seconds = time.perf_counter() - started
        stop_watching()
        cost.forward_seconds = forward_seconds(source, priced.layout)
    return prices, cost
