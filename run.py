"""Set up Anchorscope in `.venv` if needed, then run it.

    python run.py [ARGUMENT ...]         the window, or any `anchorscope` command
    python run.py test [ARGUMENT ...]    the tests; arguments go to pytest

It uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PINS = ROOT / ".ci" / "constraints.txt"

OLDEST_PYTHON = (3, 11)
TORCH = "2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl/"
FIRST_CUDA_13_DRIVER = 580


def nvidia_driver() -> int | None:
    """Return the major version of a working NVIDIA driver."""
    try:
        listing = subprocess.check_output(
            [shutil.which("nvidia-smi") or "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"],
            timeout=30,
        )
        return int(listing.split(b".")[0])
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def torch_sources(platform: str, driver: int | None) -> list[list[str]]:
    """Return pip's arguments for each way of getting the right torch, best first.

    PyPI's build has CUDA 13 on Linux, at several gigabytes, and no CUDA on Windows or macOS.
    """
    plain = [f"torch=={TORCH}"]
    if driver is None and platform != "linux":
        return [plain]
    build = "cpu" if driver is None else "cu130" if driver >= FIRST_CUDA_13_DRIVER else "cu126"
    labelled = [f"torch=={TORCH}+{build}"]
    # The user's own index or wheel folder may have that build; otherwise PyTorch's index has.
    return [labelled, [*labelled, "--index-url", TORCH_INDEX + build], plain]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)  # stdout belongs to the command, which may be printing JSON


def pip_install(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", check=False)


def give_up(what: str, details: str) -> None:
    say(f"{details.strip()[-3000:]}\n\nSet-up could not {what}. Mend the cause above, then start run.py again.")
    raise SystemExit(2)


def install_torch() -> None:
    *preferred, last = torch_sources(sys.platform, nvidia_driver())
    for source in preferred:
        say(f"Looking for {source[0]}{' at ' + source[-1] if source[1:] else ''} ...")
        if pip_install("--no-deps", "--retries", "1", *source).returncode == 0:
            return
    say(
        f"Installing {last[0]} from "
        f"PyPI{', because the build that suits this machine was not found' if preferred else ''} ..."
    )
    if (outcome := pip_install("--no-deps", *last)).returncode:
        give_up("install torch", outcome.stderr)


def set_up(extras: str) -> None:
    # The environment holds absolute paths, so a checkout that has moved is set up again.
    wanted = hashlib.sha256(os.fsencode(ROOT) + PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / f"anchorscope-{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if extras == "dev":
        say(f"Setting up {VENV}. This takes a few minutes, once.")
        try:
            venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        except (OSError, subprocess.CalledProcessError) as error:
            give_up("create .venv (on Debian or Ubuntu it needs the package python3-venv)", str(error))
        install_torch()
    say(f"Installing anchorscope[{extras}] ...")
    if (outcome := pip_install("--constraint", str(PINS.relative_to(ROOT)), "--editable", f".[{extras}]")).returncode:
        give_up("install the libraries", outcome.stderr)
    stamp.write_text(wanted)


def main(arguments: list[str]) -> int:
    if sys.version_info < OLDEST_PYTHON:
        say(
            f"Anchorscope needs Python {OLDEST_PYTHON[0]}.{OLDEST_PYTHON[1]} or later; "
            f"this is {sys.version.split()[0]}."
        )
        return 2
    set_up("dev")
    command = [str(PROGRAMS / "anchorscope"), *arguments]
    if arguments[:1] == ["test"]:
        set_up("quantised,triton")  # large, and most users never need them
        os.chdir(ROOT)
        probe = "import sys, gui.system; sys.exit(gui.system.missing_libraries_message('offscreen') or None)"
        has_qt = subprocess.run([str(PROGRAMS / "python"), "-c", probe], check=False).returncode == 0
        if not has_qt:
            say("Until then the window's tests are left out.")
        command = [
            str(PROGRAMS / "pytest"),
            *([] if has_qt else ["-p", "no:pytest-qt", "--ignore", "tests/gui"]),
            *arguments[1:],
        ]
    if os.name != "nt":
        os.execv(command[0], command)  # signals and the exit status are then the program's own
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
