"""Two one-thread ranks under torchrun against one process, on SmolLM2. The log's stages leave the loading out."""

import os
import re
import subprocess
from datetime import datetime

from engine import api
from engine.core.folders import HOME_VARIABLE
from tests.benchmarks.measure import Figure, real_text
from tests.support import PROGRAM, SMOLLM2, torchrun

_ROWS = 16 * 255


def run(scratch):
    (text := scratch / "text.txt").write_text(real_text()[:40_000], encoding="utf-8")
    rows = "--text", text, "--context", 256, "--max-rows", _ROWS

    def compare(ranks):
        """From the first rank's first row to the run being written."""
        home, out = scratch / f"home-{ranks}", scratch / f"run-{ranks}"
        words = "compare", SMOLLM2, "--variant", "q4_0", *rows, "--threads", 1, "--device", "cpu", "--out", out
        command = torchrun(ranks, *words) if ranks > 1 else [PROGRAM, *map(str, words)]
        subprocess.run(command, env=os.environ | {HOME_VARIABLE: str(home)}, check=True, capture_output=True)
        begun = re.search(r"^(\S+ \S+) .* Comparing$", (home / "anchorscope.log").read_text(), re.MULTILINE)[1]
        return out.stat().st_mtime - datetime.fromisoformat(begun).timestamp(), api.load_run(out).candidates[
            0
        ].columns.kl

    (one, alone), (two, shared) = compare(1), compare(2)
    detail = f"{_ROWS / two:.0f} against {_ROWS / one:.0f} rows/s"
    yield Figure("Two ranks' rows a second, times one's", one / two, at_least=1.7, detail=detail)
    yield Figure("Largest difference between their rows' KL", abs(alone - shared).max(), at_most=0)
