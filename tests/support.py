"""Paths and small helpers that tests share."""

import json
import os
import shutil
import socket
import subprocess
import sysconfig
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests

from engine.compare.sources.llama_programs import BUILD_VARIABLE
from engine.reader.request import ANSWER_CHECKER, DEFAULT_MODEL, DEFAULT_RERANKER

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
GOLDEN = DATA / "golden"
PROGRAM = Path(sysconfig.get_path("scripts"), "anchorscope")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_KEY = "0123456789abcdef0123456789abcdef"
E5 = "intfloat/e5-small-v2"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))


def shared(name):
    """Other people's files, which are not part of this repository."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is not here")
    return path


def llama_program(name):
    folder = os.environ.get(BUILD_VARIABLE)
    return shutil.which(name, path=folder and f"{folder}/bin")


@contextmanager
def llama_server_for(*arguments):
    """The address of a real llama-server on this machine, which takes the key `LLAMA_KEY`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [llama_program("llama-server"), *arguments, "-np", 1, "--port", port, "--api-key", LLAMA_KEY]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with requests.Session() as session:
                session.trust_env = False
                while process.poll() is None:
                    with suppress(requests.ConnectionError):
                        if session.get(f"http://127.0.0.1:{port}/health", timeout=60).ok:
                            break
                    time.sleep(0.05)
            assert process.poll() is None, "llama-server ended"
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def run_program(*arguments, env=None, cwd=None):
    """The installed command in a process of its own, with no display."""
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    environment = {name: value for name, value in os.environ.items() if name not in hidden} | (env or {})
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, cwd=cwd, timeout=300)


def exact_kl(reference, candidate):
    """KL of each row by the textbook formula, in torch's float64."""
    import torch

    a, b = (torch.as_tensor(np.array(side)).double().log_softmax(-1) for side in (reference, candidate))
    return torch.where(a > -torch.inf, a.exp() * (a - b), 0).sum(-1).numpy()


def kl_column(output, candidate=0):
    return np.array([row["kl_reference_to_native"] for row in output["candidates"][candidate]["rows"]], float)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (held := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return held


def has_ended(process):
    """Whether a psutil process ends within half a minute."""

    def is_gone():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return wait_until(is_gone, 30)


def without_provenance(output):
    """A command's JSON, less what differs from one run to the next."""
    return {key: value for key, value in output.items() if key != "provenance"}


def torchrun(ranks, *arguments):
    """The command that starts the installed program under torchrun, on this machine's loopback address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = "--nproc-per-node", ranks, "--master-addr", "127.0.0.1", "--master-port", port, "--no-python"
    return list(map(str, [PROGRAM.with_name("torchrun"), *options, PROGRAM, *arguments]))


def edit_json(path, **changes):
    """Set some keys of a JSON file. None removes one."""
    document = read_json(path) | changes
    kept = {key: value for key, value in document.items() if value is not None or key not in changes}
    path.write_text(json.dumps(kept), encoding="utf-8")


needs_shipped_reader = [
    pytest.mark.hub(DEFAULT_MODEL, "language model"),
    pytest.mark.hub(E5, "encoder"),
    pytest.mark.hub(DEFAULT_RERANKER, "reranker"),
    pytest.mark.hub(ANSWER_CHECKER, "reranker"),
]
