"""A bug report needs versions, devices and the end of the log. Gathering them imports no torch."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

import psutil

from engine import __version__
from engine.core.log import log_file
from engine.core.redaction import HIDDEN, without_credentials, without_value_of
from engine.core.wording import short_path, size, without_home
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
        return cls(
            versions,
            f"{platform.platform()}, {psutil.cpu_count()} cores, {memory}",
            [*(label for _, label in survey.choices), *filter(None, [survey.obstacle])],
            short_path(log_file()),
            _log_tail(),
        )

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        facts = f"Versions: {versions}", f"System: {self.system}", f"Devices: {'; '.join(self.devices)}"
        return "\n".join([*facts, f"The end of {self.log_file}:", *self.log_tail])


def _log_tail() -> list[str]:
    """Release 0.1.0 logged a command before parsing it, so the value of any flag that it then refused may be a key."""
    try:
        text = log_file().read_text(encoding="utf-8", errors="replace")
    except OSError:
        return []
    refused = re.findall(r"(?i)unrecognized arguments: (.*)", text)
    text = re.sub(r"(?i)(unrecognized arguments: |COMMAND: invalid choice: ).*", rf"\1{HIDDEN}", text)
    refused += re.findall(r"INFO anchorscope \S+ (?:--json |--debug |reader |prior )*(-(?!-json|-debug)\S+)", text)
    text = "\n".join(text.splitlines()[-_LOG_LINES:])
    for flag in set(re.findall(r"(?<!\S)--?[A-Za-z][\w-]*", " ".join(refused))):
        text = without_value_of(flag, text)
    return without_home(without_credentials(text)).splitlines()
