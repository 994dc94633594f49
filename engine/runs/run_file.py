"""The run file: one result, which reopens without its models or inputs."""

import pkgutil
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.files import read_head
from engine.core.findings import Ledger
from engine.core.progress import Progress
from engine.core.results import Result
from engine.core.sealed_zip import SealedFormat

RUN = SealedFormat("anchorscope-run", version=2)
SUFFIX = ".ascope"

# Named rather than imported, so that reopening one kind of result does not import the others.
_KINDS = {
    "audit": "engine.audit.result:Audit",
    "diff": "engine.audit.diff.result:Difference",
    "comparison": "engine.compare.result:Comparison",
    "drift": "engine.compare.drift.result:Drift",
    "answers": "engine.reader.result:Answers",
    "training": "engine.reader.training.result:Training",
    "evaluation": "engine.reader.evaluation.result:Evaluation",
    "ranking": "engine.prior.ranking.result:Ranking",
    "check": "engine.prior.check.result:Check",
}


def save_run(result: Result, path: Path, *, force: bool = False) -> None:
    with RUN.write(path, {"kind": result.kind, "result": result}, force=force):
        pass


def load_run(path: Path, progress: Progress | None = None) -> Result:
    """Reopen a run file, after checking its checksum."""
    if not RUN.recognises(path):
        found = "is not a run file" if read_head(path, 1) else "is empty"
        raise AnchorscopeError(f"{path.name} {found}.", "Give a file saved with --out or Save run.")
    RUN.check(path, ledger := Ledger(), progress or Progress())
    ledger.require_sound("The run file")
    return read_run(path)


def read_run(path: Path) -> Result:
    """Decode a file whose checksum has been checked."""
    with RUN.read(path) as reader:
        if (kind := str(reader.index["kind"])) not in _KINDS:
            raise AnchorscopeError(
                f"{path.name} holds a {kind!r}, which this program does not know.", "Upgrade Anchorscope."
            )
        schema: type[Result] = pkgutil.resolve_name(_KINDS[kind])
        fields = reader.index["result"]
        if reader.index["version"] == 1 and kind == "comparison":
            fields |= {"allows_for_tail": False}
        result = reader.restore(fields, schema)
        result.summary()  # fields of the right types can still disagree with each other
        return result
