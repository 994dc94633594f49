"""The run file: one result, which reopens without its models or inputs."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.results import Result
from engine.core.sealed_zip import SealedFormat

RUN = SealedFormat("anchorscope-run", version=1)
SUFFIX = ".ascope"


def save_run(result: Result, path: Path, *, force: bool = False) -> None:
    with RUN.write(path, {"kind": result.kind, "result": result}, force=force):
        pass


def read_run(path: Path, kinds: Mapping[str, str]) -> Result:
    """Decode a file whose checksum has been checked. `kinds` gives each result class as module:class."""
    with RUN.read(path) as reader:
        if (kind := str(reader.index["kind"])) not in kinds:
            raise AnchorscopeError(
                f"{path.name} holds a {kind!r}, which this program does not know.", "Upgrade Anchorscope."
            )
        schema: type[Result] = pkgutil.resolve_name(kinds[kind])
        return reader.restore(reader.index["result"], schema)
