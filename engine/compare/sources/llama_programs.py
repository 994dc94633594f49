"""This module finds the programs and libraries of one llama.cpp build, and runs its programs."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.progress import Progress
from engine.core.scratch import ScratchFolder
from engine.core.wording import excerpt

BUILD_VARIABLE = "ANCHORSCOPE_LLAMA_CPP"
TESTED_BUILD = 9222

_POLL_SECONDS = 0.02
_MAIN_PROGRAMS = "llama-server", "llama-results", "llama-cli", "llama-perplexity"  # any of them can describe the build
_ERROR_LINE = re.compile("error|assert|failed to", re.IGNORECASE)
_LIBRARIES = "llama", "llama-common"
_LIBRARY_FORMS = "lib%s.so*", "lib%s.*dylib", "%s.dll"


class LlamaBuild:
    """It runs the programs in `folder`, in the folder that the environment names, or on the PATH."""

    def __init__(self, folder: str | None, progress: Progress, cleanup: ExitStack) -> None:
        folder = folder or os.environ.get(BUILD_VARIABLE)
        self._search = folder and os.pathsep.join(str(user_path(folder) / part) for part in ("", "bin"))
        self._progress = progress
        self._scratch_folder = cleanup.enter_context(ScratchFolder("anchorscope-"))
        self.scratch = self._scratch_folder.folder
        self.supervising = self._scratch_folder.supervising

    def has(self, program: str) -> bool:
        return shutil.which(program, path=self._search) is not None

    @cached_property
    def devices(self) -> dict[str, int]:
        """Give the free bytes of all that it can compute on besides the plain CPU, such as CUDA0 or BLAS."""
        listing = self.run(self._main_program.name, ["--list-devices"], self.program_folder)
        found = re.findall(r"^\s+(\w+): .*?(?:(\d+) MiB free.*)?$", listing.partition("devices:\n")[2], re.MULTILINE)
        return {name: int(free or 0) * 2**20 for name, free in found}

    @cached_property
    def version(self) -> str:
        log = self.run(self._main_program.name, ["--version"], self.program_folder)
        return match[1].strip() if (match := re.search(r"version: (.*)", log)) else "of unknown version"

    @property
    def program_folder(self) -> Path:
        return self._main_program.resolve().parent

    def libraries(self) -> list[Path]:
        """Find the two shared libraries that load and run a model. They lie beside the programs, or in `lib`."""
        for folder in (self.program_folder, *(self.program_folder.with_name(name) for name in ("lib", "lib64"))):
            found = [
                sorted(path for form in _LIBRARY_FORMS for path in folder.glob(form % name)) for name in _LIBRARIES
            ]
            if all(found):
                return [paths[0].resolve() for paths in found]
        raise self.unusable("it has no shared library llama-common, so it is older or was built as static")

    def library_files(self) -> list[Path]:
        """List every library of the build, with those of its backends."""
        folders = self.program_folder, self.libraries()[0].parent
        found = {path for folder in folders for name in ("*llama*.*", "*ggml*.*") for path in folder.glob(name)}
        return sorted(path for path in found if {".so", ".dylib", ".dll"} & set(path.suffixes) and path.exists())

    def unusable(self, reason: str) -> AnchorscopeError:
        return AnchorscopeError(
            f"llama.cpp {self.version} cannot be given token ids: {reason}.",
            f"Use a build with shared libraries, such as conda-forge's {TESTED_BUILD}, which is tested. "
            "Or start this one's llama-server, and give its address.",
        )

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
        command, log = [str(self._find(program)), *map(with_home, arguments)], self.scratch / f"{program}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder)
        with self.supervising(process):
            while process.poll() is None:
                self._progress.check()
                watch(log)
                time.sleep(_POLL_SECONDS)
        if process.returncode and not may_fail:
            raise failure(program, process.returncode, log)
        return log.read_text(encoding="utf-8", errors="replace")

    @cached_property
    def _main_program(self) -> Path:
        return self._find(next(filter(self.has, _MAIN_PROGRAMS), _MAIN_PROGRAMS[0]))

    def _find(self, program: str) -> Path:
        if (path := shutil.which(program, path=self._search)) is None:
            raise AnchorscopeError(
                f"{program} was not found "
                f"{'in ' + self._search.split(os.pathsep)[0] if self._search else 'on the PATH'}.",
                "Install llama.cpp (conda-forge has it), "
                f"or name its folder in {BUILD_VARIABLE}, or as “--build FOLDER” among its arguments.",
            )
        return Path(path).absolute()


def with_home(argument: object) -> str:
    """No shell has seen the arguments inside a source, and a recorded command spells the home folder as `~`."""
    return re.sub(r"(?:^|(?<=[,=]))~(?=[/\\])", lambda _: str(Path.home()), str(argument))


def failure(program: str, status: int, log: Path) -> AnchorscopeError:
    if -status == getattr(signal, "SIGKILL", None):
        return AnchorscopeError(f"{program} was killed, perhaps for lack of memory.", "Free some, and try again.")
    lines = [line for line in log.read_text(encoding="utf-8", errors="replace").splitlines() if line.strip()]
    errors = (line for line in lines if _ERROR_LINE.search(line))
    said = next(errors, lines[-1] if lines else "nothing").removeprefix("error: ")
    return AnchorscopeError(
        f"{program} ended with status {status}, saying: {excerpt(said, 300).rstrip('.')}.",
        "Check its arguments and the GGUF file.",
    )
