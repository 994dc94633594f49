"""What a bug report needs: versions, devices and the end of the log. It imports no torch."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil

from engine import __version__
from engine.core.log import log_file
from engine.core.wording import short_path, size
from engine.models.devices import survey_devices
from engine.models.memory import free_memory

_LOG_LINES = 40


@dataclass(frozen=True)
class Diagnostics:
    versions: dict[str, str]
    system: str
    devices: list[str]
    log_file: str
    log_tail: list[str]

    @classmethod
    def gather(cls) -> "Diagnostics":
        versions = {"anchorscope": __version__, "python": platform.python_version()}
        for requirement in metadata.requires("anchorscope") or ():
            if "dev" not in requirement.partition(";")[2]:
                name = re.split(r"[^\w.-]", requirement)[0]
                with suppress(metadata.PackageNotFoundError):
                    versions[name] = metadata.version(name)
        survey = survey_devices()
        memory = f"{size(free_memory())} of {size(psutil.virtual_memory().total)} of memory free"
        lines: list[str] = []
        with suppress(OSError):
            lines = log_file().read_text(encoding="utf-8", errors="replace").splitlines()[-_LOG_LINES:]
        home = Path.home()
        return cls(
            versions,
            f"{platform.platform()}, {psutil.cpu_count()} cores, {memory}",
            [label for _, label in survey.choices] + [survey.obstacle] * bool(survey.obstacle),
            short_path(log_file()),
            [line.replace(str(home), "~") if home.name else line for line in lines],
        )

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        facts = f"Versions: {versions}", f"System: {self.system}", f"Devices: {'; '.join(self.devices)}"
        return "\n".join([*facts, f"The end of {self.log_file}:", *self.log_tail])
