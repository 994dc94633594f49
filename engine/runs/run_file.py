"""A run file holds one result, which reopens without its models or inputs."""

from pathlib import Path

from engine.core.catalogue import JOBS, job_for
from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import AuditLog
from engine.core.migrations import RUN_MIGRATIONS
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.sealed_zip import SealedFormat

RUN = SealedFormat("anchorscope-run", version=10, migrations=RUN_MIGRATIONS)
SUFFIX = ".ascope"
# These results only describe a file that their job wrote, or the machine. They have no schema and do not reopen.
KINDS_WITHOUT_RUN_FILES = ("seal", "stored", "import", "selfcheck", "cache")


def save_run(result: Result, path: Path, *, force: bool = False) -> None:
    with RUN.write(path, {"kind": result.kind, "result": result}, force=force):
        pass


def load_run(path: Path, progress: Progress | None = None) -> Result:
    """Reopen a run file, after checking its checksum."""
    if not RUN.recognises(path):
        found = "is not a run file" if read_head(path, 1) else "is empty"
        raise AnchorscopeError(f"{path.name} {found}.", "Give a file saved with --out or Save run.")
    RUN.check(path, audit_log := AuditLog(), progress or Progress())
    audit_log.require_sound("The run file")
    return read_run(path)


def read_run(path: Path) -> Result:
    """Decode a file whose checksum has been checked."""
    with RUN.read(path) as reader:
        kind = str(reader.index["kind"])
        if kind in KINDS_WITHOUT_RUN_FILES or all(job.kind != kind for job in JOBS):
            raise AnchorscopeError(
                f"{path.name} holds a {kind!r}, which this program does not know.", "Upgrade Anchorscope."
            )
        result: Result = reader.restore(reader.index["result"], job_for(kind).result_type)
        result.summary()  # fields of the right types can still disagree with each other
        return result
