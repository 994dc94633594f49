"""A model stays loaded in a child process that runs `llama_library`. A crash there ends only that process."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

import numpy as np

from engine.compare.sources import llama_library
from engine.compare.sources.llama_programs import LlamaBuild, failure, with_home
from engine.core.progress import Progress

_POLL_SECONDS = 0.05


class LlamaProcess:
    """It lasts until `cleanup` is closed. `shape` is that of the most logits that will be taken at once."""

    def __init__(
        self,
        name: str,
        build: LlamaBuild,
        arguments: Sequence[object],
        shape: tuple[int, int],
        progress: Progress,
        cleanup: ExitStack,
    ) -> None:
        self._build, self._progress, self._log = build, progress, build.scratch / "model.log"
        self._name = name
        shared = build.scratch / uuid.uuid4().hex
        np.zeros(shape, np.float32).tofile(shared)  # a full disk is an error now, where a sparse file would crash later
        self._logits = np.asarray(np.memmap(shared, np.float32, "r", shape=shape))
        self._reader = cleanup.enter_context(ThreadPoolExecutor(1, "llama.cpp"))  # it ends after the process
        with self._log.open("wb") as log:
            command = [sys.executable, "-I", "-S", llama_library.__file__]
            # llama.cpp would take these as arguments, which the result would not record.
            variables = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=variables)
        cleanup.enter_context(build.supervising(self._process))
        self.width, self.context_length = self._ask(
            shared=str(shared),
            libraries=list(map(str, build.libraries())),
            programs=str(build.program_folder),
            arguments=list(map(with_home, arguments)),
        )
        with suppress(OSError):  # Windows keeps a mapped file until the scratch folder goes
            shared.unlink()

    def start(self, tokens: Sequence[int], positions: Sequence[int]) -> None:
        """Begin a new sequence, whose rows follow the tokens at those positions. Nothing runs until they are taken."""
        self._ask(restart=True, tokens=list(tokens), positions=list(positions), skip=0, count=0)

    def take(self, count: int, skip: int = 0) -> np.ndarray:
        """Give the logits [count, V] of the sequence's next rows. They last only until more are asked for."""
        return self._rows([], skip, count)

    def append(self, token: int) -> np.ndarray:
        """Add a token to a sequence whose rows have all been taken, and give the logits [1, V] that follow it."""
        return self._rows([token], 0, 1)

    def _rows(self, tokens: list[int], skip: int, count: int) -> np.ndarray:
        [written] = self._ask(restart=False, tokens=tokens, positions=[0], skip=skip, count=count)
        assert written == self._logits[:count].nbytes
        return self._logits[:count]

    def _ask(self, **request: object) -> list[int]:
        assert self._process.stdin is not None and self._process.stdout is not None
        with suppress(OSError):  # a process that has ended is reported where its reply is missing
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        reading = self._reader.submit(self._process.stdout.readline)
        while not wait([reading], _POLL_SECONDS).done:
            self._progress.check()
        if reply := reading.result():
            return list(map(int, reply.split()))
        with suppress(OSError):  # or what could not be sent would fail again, in place of this error
            self._process.stdin.close()
        if (status := self._process.wait()) == llama_library.UNKNOWN_INTERFACE:
            raise self._build.unusable(self._log.read_text(encoding="utf-8", errors="replace").splitlines()[-1])
        raise failure(self._name, status, self._log)
