"""Set up Anchorscope in `.venv` if needed, then run it.

    python run.py [ARGUMENT ...]         the window, or any `anchorscope` command
    python run.py test [ARGUMENT ...]    the tests; arguments go to pytest

It uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PINS = ROOT / ".ci" / "constraints.txt"

OLDEST_PYTHON = (3, 11)
TORCH = "2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl/"
# The CUDA builds of each platform, best first, with the compute capabilities that their kernels are compiled for.
# The figures are those of torch.cuda.PYTORCH_RELEASES_CODE_CC, where 86 stands for 8.6.
_X86 = {"cu130": {75, 80, 86, 90, 100, 120}, "cu126": {50, 60, 70, 75, 80, 86, 90}}
KERNELS = {
    "win-amd64": _X86,
    "linux-x86_64": {**_X86, "cu129": {75, 80, 86, 90, 100, 120}},
    "linux-aarch64": {"cu130": {80, 90, 100, 110, 120}, "cu126": {80, 90}, "cu129": {80, 90, 100, 120}},
}
OLDEST_DRIVER = {"cu130": 580, "cu126": 525, "cu129": 525}
PYPI_LINUX_BUILD = "cu130"  # on other systems PyPI's build has no CUDA
JETSONS = {53, 62, 72, 87, 101}  # these run no kernels but their own
SET_UP_AGAIN = "delete .venv and start run.py again"


class Card(NamedTuple):
    number: str  # as nvidia-smi counts
    uuid: str
    name: str
    driver: int  # the major version
    capability: int  # 0 if nvidia-smi does not say


def nvidia_cards() -> list[Card]:
    """List the cards of a working NVIDIA driver. An old nvidia-smi refuses the field compute_cap."""
    for more in (",compute_cap", ""):
        query = f"--query-gpu=index,uuid,name,driver_version{more}", "--format=csv,noheader"
        try:
            listing = subprocess.check_output([shutil.which("nvidia-smi") or "nvidia-smi", *query], timeout=30)
        except (OSError, subprocess.SubprocessError):
            continue
        rows = re.findall(
            r"(?m)^(\d+), (.+?), (.+?), (\d+)\.[\d.]+(?:, (\d+)\.(\d))?", listing.decode(errors="replace")
        )
        return [Card(row[0], row[1], row[2], int(row[3]), int(row[4] + row[5] or 0)) for row in rows]
    return []


def has_kernels(platform: str, build: str, capability: int) -> bool:
    """A kernel runs on its own capability, and on later ones of the same major version."""
    compiled = KERNELS.get(platform, {}).get(build, ())
    return capability not in JETSONS and any(code <= capability and code // 10 == capability // 10 for code in compiled)


def drivers_needed(platform: str, card: Card) -> dict[str, int]:
    """Give the oldest driver of each build that has kernels for the card, or may have if the card is unknown."""
    builds = KERNELS.get(platform, {})
    return {b: OLDEST_DRIVER[b] for b in builds if not card.capability or has_kernels(platform, b, card.capability)}


def served(platform: str, build: str, cards: list[Card]) -> list[Card]:
    return [card for card in cards if card.driver >= drivers_needed(platform, card).get(build, sys.maxsize)]


def is_selected(card: Card) -> bool:
    """Tell whether CUDA_VISIBLE_DEVICES names the card. By default CUDA numbers cards differently from nvidia-smi."""
    words = [word.strip() for word in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    by_index = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" and card.number in words
    return by_index or any(word.startswith("GPU-") and card.uuid.startswith(word) for word in words)


def choose_build(platform: str, cards: list[Card]) -> str:
    """Serve the selected cards first, and then the newest. Hidden cards count too, since .venv outlives the shell."""

    def merit(build: str) -> list[tuple[bool, int]]:
        return sorted(((is_selected(card), card.capability) for card in served(platform, build, cards)), reverse=True)

    return max(["cpu", *KERNELS.get(platform, {})], key=merit)


def caveat(platform: str, build: str, card: Card) -> str:
    """Say why the build will not run on the card, or may not, and what would help."""
    if served(platform, build, [card]):
        return (
            "" if card.capability else f"nvidia-smi gives no compute capability, so {build} may not suit {card.name}."
        )
    if not (needed := drivers_needed(platform, card).values()):
        reason = f"no build of torch {TORCH} for {platform} has kernels for it."
    elif card.driver < min(needed):
        reason = f"its driver, {card.driver}, is too old. Install {min(needed)} or later, {SET_UP_AGAIN}."
    else:
        reason = (
            "no one build serves all these cards, so leave it out of CUDA_VISIBLE_DEVICES. "
            f"To use it instead, set that to {card.uuid}, {SET_UP_AGAIN}."
        )
    capability = f" (compute capability {card.capability / 10})" if card.capability else ""
    return f"{card.name}{capability} cannot be used: {reason}"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)  # stdout belongs to the command, which may be printing JSON


def pip_install(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace", check=False)


def give_up(what: str, details: str) -> None:
    say(f"{details.strip()[-3000:]}\n\nSet-up could not {what}. Mend the cause above, then start run.py again.")
    raise SystemExit(2)


def install_labelled(build: str) -> bool:
    """The user's own index or wheel folder may have the build; otherwise PyTorch's index has."""
    for index in ([], ["--index-url", TORCH_INDEX + build]):
        say(f"Looking for torch=={TORCH}+{build}{' at ' + index[1] if index else ''} ...")
        if pip_install("--no-deps", "--retries", "1", f"torch=={TORCH}+{build}", *index).returncode == 0:
            return True
    return False


def install_torch(platform: str) -> None:
    cards, is_linux = nvidia_cards(), platform.startswith("linux")
    build = choose_build(platform, cards)
    for text in filter(None, dict.fromkeys(caveat(platform, build, card) for card in cards)):
        say(text)
    if (is_linux or build != "cpu") and install_labelled(build):
        return
    on_pypi = served(platform, PYPI_LINUX_BUILD if is_linux else "cpu", cards)
    if lost := ", ".join(dict.fromkeys(card.name for card in served(platform, build, cards) if card not in on_pypi)):
        say(f"PyPI's torch cannot use {lost}. When {TORCH_INDEX}{build} can be reached, {SET_UP_AGAIN}.")
        if is_linux and not on_pypi and install_labelled("cpu"):
            return
    say(f"Installing torch=={TORCH} from PyPI ...")
    if is_linux and len(on_pypi) < len(cards):  # CUDA may start on such a card, and fail at its first kernel
        say("It does not run on every card here. Choose the device yourself, as with --device cpu.")
    if (outcome := pip_install("--no-deps", f"torch=={TORCH}")).returncode:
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
        install_torch(sysconfig.get_platform())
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
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # there is a process of tests on each core
        probe = "import sys, gui.system; sys.exit(gui.system.missing_libraries_message('offscreen') or None)"
        has_qt = subprocess.run([str(PROGRAMS / "python"), "-c", probe], check=False).returncode == 0
        if not has_qt:
            say("Until then the window's tests are left out.")
        command = [
            str(PROGRAMS / "pytest"),
            *("-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"),  # each takes up to 3 GB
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
