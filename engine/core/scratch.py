"""A small process clears up after a job that was killed. It ends its programs and removes its scratch folder.

It waits on a pipe, which closes however the job's process ends. It runs as a script, on the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class ScratchFolder:
    """It owns a scratch folder and the programs that work in it. Use it as a context manager."""

    def __init__(self, prefix: str, parent: Path | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # In a session of its own, so that a signal to the job's whole group does not take this process too.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> "ScratchFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    @contextmanager
    def supervising(self, process: "subprocess.Popen[bytes]") -> Iterator[None]:
        """The process ends with the block, or with this process."""
        assert self._process.stdin is not None
        with process:
            try:
                self._process.stdin.write(b"%d\n" % process.pid)
                yield
            finally:
                process.kill()
                with suppress(OSError):
                    self._process.stdin.write(b"%d\n" % -process.pid)  # its number may be given to another


def _clear_up(folder: str) -> None:
    running: set[int] = set()
    for pid in map(int, sys.stdin):
        running = running | {pid} if pid > 0 else running - {-pid}
    for pid in running:
        with suppress(OSError):
            os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # on Windows any signal is final
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clear_up(sys.argv[1])
