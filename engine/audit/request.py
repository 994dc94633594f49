"""What to audit."""

from dataclasses import dataclass
from pathlib import Path

from engine.core.shell import command_line


@dataclass(frozen=True)
class AuditRequest:
    path: Path
    expect_sha256: str | None = None  # of the file, or of a folder's manifest or any file of a download
    model: str | None = None  # the base model of a reader artifact
    key: Path | None = None  # the public key that must have signed it
    against: Path | None = None  # a checksum list or a signature that is kept elsewhere
    scan: bool = False  # whether to look for NaN and infinite weights
    threads: int | None = None

    def command(self) -> str:
        options = {name: getattr(self, name) for name in ("expect_sha256", "model", "key", "against", "scan")}
        return command_line("audit", self.path, **options)
