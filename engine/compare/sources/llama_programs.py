"""This module finds and runs the programs of one llama.cpp build."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from engine.compare.sources.server import ServerClient
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.progress import Progress
from engine.core.scratch import ScratchFolder
from engine.core.wording import excerpt

BUILD_VARIABLE = "ANCHORSCOPE_LLAMA_CPP"

_POLL_SECONDS = 0.02
_REPLY_SECONDS = 3600  # our own server is watched through its process, not by a deadline


class LlamaBuild:
    """It runs the programs in `folder`, in the folder that the environment names, or on the PATH."""

    def __init__(self, folder: str | None, progress: Progress, cleanup: ExitStack) -> None:
        folder = folder or os.environ.get(BUILD_VARIABLE)
        self._search = folder and os.pathsep.join(str(user_path(folder) / part) for part in ("", "bin"))
        self._progress, self._cleanup = progress, cleanup
        self._scratch_folder = cleanup.enter_context(ScratchFolder("anchorscope-"))
        self.scratch = self._scratch_folder.folder

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self._search) is not None

    def devices(self) -> list[str]:
        """List what it can compute on besides the plain CPU, such as CUDA0 or BLAS."""
        return re.findall(r"^\s+(\w+): ", self._ask("--list-devices").partition("Available devices:")[2], re.MULTILINE)

    def version(self) -> str:
        log = self._ask("--version")
        return match[1].strip() if (match := re.search(r"version: (.*)", log)) else "of unknown version"

    def run(
        self,
        program: str,
        arguments: Sequence[object],
        folder: Path | None = None,
        watch: Callable[[Path], object] = lambda log: None,
        *,
        may_fail: bool = False,
    ) -> str:
        """Run a program to its end in `folder`, and return what it printed. Meanwhile, `watch` is given its log."""
        with ExitStack() as cleanup:
            process, log = self._start(program, arguments, cleanup, folder)
            while process.poll() is None:
                self._progress.check()
                watch(log)
                time.sleep(_POLL_SECONDS)
        if process.returncode and not may_fail:
            raise _failure(program, process.returncode, log)
        return log.read_text(encoding="utf-8", errors="replace")

    def serve(self, arguments: Sequence[object]) -> ServerClient:
        """Start a llama-server that only this job can use. It is stopped when the job ends."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (key_file := self.scratch / "key").write_text(key := secrets.token_hex(16), encoding="ascii")
        private = ["--parallel", 1, "--host", "127.0.0.1", "--port", port, "--api-key-file", key_file]
        process, log = self._start("llama-server", [*arguments, *private], self._cleanup)
        client = ServerClient(f"http://127.0.0.1:{port}", _REPLY_SECONDS, self._cleanup, key)
        while process.poll() is None:
            try:
                client.call("/health", dict[str, Any])
            except AnchorscopeError:  # it is still loading
                self._progress.check()
                time.sleep(5 * _POLL_SECONDS)
            else:
                return client
        raise _failure("llama-server", process.returncode, log)

    def _ask(self, flag: str) -> str:
        return self.run("llama-results" if self.has("llama-results") else "llama-server", [flag])

    def _start(
        self, program: str, arguments: Sequence[object], cleanup: ExitStack, folder: Path | None = None
    ) -> tuple["subprocess.Popen[bytes]", Path]:
        path = shutil.which(program, path=self._search)
        if path is None:
            raise AnchorscopeError(
                f"{program} was not found "
                f"{'in ' + self._search.split(os.pathsep)[0] if self._search else 'on the PATH'}.",
                "Install llama.cpp (conda-forge has it), "
                f"or name its folder in {BUILD_VARIABLE}, or as “--build FOLDER” among its arguments.",
            )
        log = self.scratch / f"{program}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [Path(path).absolute(), *map(_with_home, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
            )
        cleanup.enter_context(self._scratch_folder.supervising(process))
        return process, log


def _with_home(argument: object) -> str:
    """No shell has seen the arguments inside a source, and a recorded command spells the home folder as `~`."""
    return re.sub(r"(?:^|(?<=[,=]))~(?=[/\\])", lambda _: str(Path.home()), str(argument))


def _failure(program: str, status: int, log: Path) -> AnchorscopeError:
    lines = [line for line in log.read_text(encoding="utf-8", errors="replace").splitlines() if line.strip()]
    said = next(
        (line for line in lines if re.search(r"error|assert|failed to", line, re.IGNORECASE)),
        lines[-1] if lines else "nothing",
    )
    return AnchorscopeError(
        f"{program} ended with status {status}, saying: {excerpt(said, 300)}", "Check its arguments and the GGUF file."
    )
