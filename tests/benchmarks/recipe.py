"""Recipes for SmolLM2-135M against stock files of the same size and importance matrix, judged by llama-perplexity."""

import re
import subprocess
import sysconfig
from pathlib import Path

import psutil

from engine.compare.recipe import in_run
from engine.core.progress import Progress
from engine.models.devices import Compute
from tests import builders
from tests.benchmarks.measure import Figure, real_text
from tests.benchmarks.pricing import cost_figures, in_own_process, price_every_type
from tests.support import SMOLLM2, llama_program

CHUNKS, CONTEXT = 8, 512
PRICED_MODULES = "calendar", "difflib", "ftplib", "statistics"
UNSEEN_MODULES = "argparse", "shutil", "tarfile", "inspect"


def run(scratch):
    yield from against_stock(scratch, SMOLLM2, at_least=45)


def write_texts(scratch):
    """Prose is from the two ends of one text, and code is from different modules of Python's library."""

    def code(modules):
        library = Path(sysconfig.get_path("stdlib"))
        return "".join((library / f"{name}.py").read_text(encoding="utf-8")[6000:12000] for name in modules)

    texts = {"prose": real_text()[:60_000], "code": code(UNSEEN_MODULES)}
    texts |= {"priced prose": real_text()[-100_000:], "priced code": code(PRICED_MODULES)}
    for name, text in texts.items():
        (scratch / f"{name}.txt").write_text(text, encoding="utf-8")
    return [scratch / f"{name}.txt" for name in texts]


def llama(program, *arguments):
    ran = subprocess.run([llama_program(program), *map(str, arguments)], capture_output=True, check=True, text=True)
    return ran.stdout + ran.stderr


def against_stock(scratch, model, at_least):
    label = model.split("/")[1]
    if not llama_program("llama-perplexity"):
        yield Figure(f"{label}, recipes against stock files", None, detail="llama.cpp is not installed")
        return
    prose, code, *priced = write_texts(scratch)
    source = in_own_process(builders.write_gguf, model, scratch / "F16.gguf", None, None, "F16")
    prices, cost = in_own_process(price_every_type, source, priced, "IQ4_XS")
    yield from cost_figures(f"{label}, every type", cost)
    (imatrix := scratch / "imatrix.gguf").write_bytes(prices.imatrix.tobytes())

    def perplexity(file, text, *more):
        settings = "-c", CONTEXT, "-t", psutil.cpu_count(), "--kl-divergence-base", text.with_suffix(".kld")
        return llama("llama-perplexity", "-m", file, *settings, *more)

    for text in (prose, code):
        perplexity(source, text, "-f", text, "--chunks", CHUNKS)
    for mix in ("Q4_K_M", "IQ4_XS"):
        llama("llama-quantize", "--imatrix", imatrix, source, stock := scratch / "stock.gguf", mix, psutil.cpu_count())
        limit, beside = stock.stat().st_size, in_run.files_for(prices, scratch / f"like-{mix}.gguf")
        ours = in_run.build(in_run.BuildRequest(prices.source, prices, limit, beside, Compute("cpu")), Progress())
        predicted = 100 * (1 - prices.within(limit).kl / next(one.kl for one in prices.stock if one.name == mix))
        for text in (prose, code):
            logs = (perplexity(file, text, "--kl-divergence") for file in (ours, stock))
            (kl, error), (their_kl, their_error) = (
                map(float, re.search(r"Mean +KLD: +(\S+) ± +(\S+)", log).groups()) for log in logs
            )
            detail = (
                f"{kl:.4f} ± {error:.4f} against {their_kl:.4f} ± {their_error:.4f}; "
                f"{ours.stat().st_size:,} bytes against {limit:,}; predicted {predicted:.0f}"
            )
            name = f"{label}, % less KL than {mix} on unseen {text.stem}"
            yield Figure(name, 100 * (1 - kl / their_kl), at_least=at_least, detail=detail)
