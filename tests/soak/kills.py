"""Real processes stopped by signals at random moments, then resumed and checked against an unbroken run."""

import hashlib
import multiprocessing
import os
import signal
import sys
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from engine import api
from engine.cli.main import main
from engine.core import checkpoint
from tests import builders
from tests.engine.reader.samples import hotpot_rows
from tests.support import without_provenance, write_lines

_SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]
# Each run is forked from one process that has imported these, which would otherwise take longer than the run.
_PRELOADED = [
    "tests.soak.kills",
    "engine.compare.kernels.cpu",
    "engine.compare.sources.forward",
    "transformers.models.llama.modeling_llama",
    "scipy.special",
    "sentence_transformers",
]


@dataclass
class Counts:
    runs: int = 0
    stops: int = 0
    resumed_with_progress: int = 0


def run_content(path):
    return without_provenance(api.load_run(path).to_full_json())


def capture_content(path):
    with zipfile.ZipFile(path) as archive:
        return {
            name: hashlib.sha256(archive.read(name)).digest() for name in archive.namelist() if name.endswith(".npy")
        }


def jobs(folder):
    """By name, each job's command and what must be equal of its output."""
    model, other = (builders.language_model(folder / f"model-{seed}", seed=seed) for seed in (0, 1))
    random = np.random.default_rng(0)
    sequences = [random.integers(384, size=random.integers(2, 40)).tolist() for _ in range(120)]
    rows = "--tokens", write_lines(folder / "ids.jsonl", sequences)
    (folder / "prompts.txt").write_text("The tide\n")
    compare = "compare", model, other, "--variant", "q4_0", *rows
    questions = write_lines(folder / "questions.jsonl", hotpot_rows(range(12)))
    train = "reader", "train", questions, "--model", model, "--encoder", builders.encoder(folder)
    return {
        "compare": ((*compare, "--prompts", folder / "prompts.txt"), run_content),
        "compare in turn": ((*compare, "--max-rows", 500, "--max-memory", 0.001), run_content),
        "capture": (("capture", model, *rows), capture_content),
        "training": ((*train, "--width", 8, "--steps", 40), lambda path: (path / "checkpoint.pt").read_bytes()),
    }


def _run(words, log, started):
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the launcher does
    checkpoint._SECONDS_BETWEEN_SAVES = 0.02, 0.02  # so that many stops land inside a save
    started.send(None)
    sys.exit(main([*map(str, words), "--threads", "1"]))


def soak(folder, seed, rounds, report=lambda text: None):
    random, counts = np.random.default_rng(seed), Counts()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    log = folder / "log.txt"

    def run(words, seconds=None):
        """The exit status, and the seconds that it ran."""
        waiting, started = context.Pipe(duplex=False)
        process = context.Process(target=_run, args=(words, log, started))
        process.start()
        waiting.recv()
        begun = time.monotonic()
        process.join(seconds)
        if process.is_alive():
            counts.stops += 1
            with suppress(ProcessLookupError):
                os.kill(process.pid, random.choice(_SIGNALS))
            process.join()
        return process.exitcode, time.monotonic() - begun

    for name, (command, content) in jobs(folder).items():
        status, seconds = run([*command, "--out", folder / name])
        assert status == 0, log.read_text()
        expected = content(folder / name)
        for number in range(rounds):
            (place := folder / f"{name} {number}").mkdir()
            out = place / "out"
            for patience in [*random.uniform(0.1, 0.9, random.integers(1, 4)) * seconds, None]:
                had_progress = bool(checkpoint.Pieces(checkpoint.folder_for(out)).names())
                status, _ = run([*command, "--out", out, "--resume"], patience)
                counts.resumed_with_progress += had_progress
                if out.exists():  # whenever it exists it is whole, even if the stop came just after it was written
                    break
                assert patience is not None, log.read_text()
            assert content(out) == expected, f"{name}, round {number} of seed {seed}"
            assert status != 0 or list(place.iterdir()) == [out]
            counts.runs += 1
        report(f"{name}: {rounds} runs were stopped, resumed, and equal to the unbroken one")
    return counts
