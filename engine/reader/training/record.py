"""Reads what a trained artifact says of its own making, which holds none of the data's words."""

from dataclasses import dataclass
from typing import Literal

from engine.core import jsonio
from engine.core.errors import too_new
from engine.core.hashing import hash_tree
from engine.reader.artifact import Artifact
from engine.reader.layouts.reference import RECORD_NAME


@dataclass(frozen=True)
class Record:
    command: str
    data: dict[str, str]  # each file's SHA-256, by name
    steps: int
    versions: dict[str, str]
    questions: tuple[str, ...]  # the key of each one trained on, so that an evaluation can leave it out
    format: Literal["anchorscope-reader-training"] = "anchorscope-reader-training"
    version: int = 1

    @property
    def data_sha256(self) -> str:
        return next(iter(self.data.values())) if len(self.data) == 1 else hash_tree(self.data)


def read_record(artifact: Artifact) -> Record | None:
    """Read the artifact's record, or return None if another program made the artifact."""
    if RECORD_NAME not in artifact.files:
        return None
    parsed = jsonio.parse(artifact.read(RECORD_NAME), RECORD_NAME)
    if not isinstance(parsed, dict) or parsed.get("format") != Record.format:
        return None
    if (version := jsonio.convert(parsed.get("version"), int, f"The version of {RECORD_NAME}")) > Record.version:
        raise too_new(RECORD_NAME, version)
    return jsonio.convert(parsed, Record, RECORD_NAME)
