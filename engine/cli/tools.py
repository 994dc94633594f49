"""These commands are no jobs. They act on a finished result, or tell about Anchorscope itself.

Each is a request that runs itself, and its class has the name of its command.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

import resources
from engine.audit.protection import inputs_of, protect_inputs
from engine.audit.result import Audit
from engine.cli.running import Saving, present
from engine.cli.terminal import Terminal
from engine.compare.request import SizeLimit
from engine.core.checkpoint import folder_for, is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.files import walk
from engine.core.options import REPORT_SUFFIXES, Option, Request
from engine.core.output import write_files
from engine.core.results import ExitStatus, Result
from engine.hf2q.gate_file import read_gate
from engine.hf2q.job import EvidenceRequest, compare_evidence, is_evidence, receipts_beside, write_quality_gate
from engine.models import diagnostics
from engine.opening import FormInput, open_path
from engine.runs.card import write_card
from engine.runs.comparing import require_comparison
from engine.runs.report import card_plot
from engine.runs.run_file import RUN
from engine.runs.sharing import shareable

_RUN_HELP = "a run file, or anything else that the window opens, such as an hf2q receipt"
_COMMAND_FOR = {
    "source": "compare",
    "reader artifact": "reader ask",
    "queries": "reader ask",
    "corpus": "reader ask",
    "journal": "prior fit",
}
_Run = Annotated[Path, Option("Run", _RUN_HELP, "RUN", role="path", positional=True)]


@dataclass(frozen=True)
class Show(Request):
    name = "show"
    purpose = "print a saved run"
    saves_run = False

    path: _Run
    rows: Annotated[bool, Option("Every row", "print all of the result")] = False

    def run(self, saving: Saving, terminal: Terminal) -> int:
        return present(_open(self.path, terminal), terminal, with_rows=self.rows)


@dataclass(frozen=True)
class Export(Request):
    name = "export"
    purpose = "write a run as a report"
    saves_run = False

    path: _Run
    report: Annotated[
        Path, Option("Report", f"its name ends in {REPORT_SUFFIXES}", "FILE", role="report", positional=True)
    ]
    card: Annotated[bool, Option("Card", "of a comparison, write only a short block for a model card")] = False
    size_limit: SizeLimit = None

    def run(self, saving: Saving, terminal: Terminal) -> int:
        result = _open_sound(self.path, terminal)
        if self.size_limit:
            result = require_comparison(result, self.path).with_size_limit(self.size_limit)
        if self.card:
            protect_inputs(self.report, inputs_of(result))
            write_card(result, self.report, force=saving.force)
            terminal.wrote(self.report)
            terminal.wrote(card_plot(self.report))
        else:
            replace(saving, report=self.report).write(result, terminal)
        if terminal.as_json:
            terminal.json({"path": str(self.report), "warnings": shareable(result).warnings})
        return ExitStatus.DONE


@dataclass(frozen=True)
class Gate(Request):
    name = "gate"
    purpose = "pass or fail a saved comparison"

    path: _Run
    gate: Annotated[Path, Option("Gate", "TOML, or hf2q’s thresholds")]
    receipt: Annotated[
        Path | None,
        Option("Quality gate", "for an hf2q receipt that passes, write hf2q’s quality gate", role="output file"),
    ] = None
    details: bool = False

    def inputs(self) -> list[str | Path]:
        """hf2q's gate is made from the receipts beside its thresholds too."""
        return [*super().inputs(), *receipts_beside(self.gate)] if self.receipt else super().inputs()

    def run(self, saving: Saving, terminal: Terminal) -> int:
        gate = read_gate(self.gate)
        comparison = gate.apply(require_comparison(_open_sound(self.path, terminal), self.path))
        if self.receipt and comparison.exit_status is ExitStatus.DONE:
            write_quality_gate(self.path, self.gate, self.receipt, force=saving.force)
            terminal.wrote(self.receipt)
        saving.write(comparison, terminal)
        return present(comparison, terminal, with_rows=self.details)


@dataclass(frozen=True)
class Examples(Request):
    name = "examples"
    purpose = "copy the example files"
    saves_run = False

    out: Annotated[Path, Option("Folder", "where to put them", "FOLDER", role="output folder")]

    def run(self, saving: Saving, terminal: Terminal) -> int:
        files = {name: path.read_bytes() for name, path in walk(resources.EXAMPLES).items()}
        write_files({self.out / name: data for name, data in files.items()}, force=saving.force)
        terminal.wrote(self.out)
        if terminal.as_json:
            terminal.json({"path": str(self.out), "files": list(files), "warnings": []})
        return ExitStatus.DONE


@dataclass(frozen=True)
class Diagnostics(Request):
    name = "diagnostics"
    purpose = "print versions, devices and the end of the log, for a bug report"
    saves_run = False

    def run(self, saving: Saving, terminal: Terminal) -> int:
        found = diagnostics.Diagnostics.gather()
        if terminal.as_json:
            terminal.json(asdict(found) | {"warnings": []})
        else:
            terminal.line(str(found))
        return ExitStatus.DONE


def _open(path: Path, terminal: Terminal) -> Result:
    if path.name and is_checkpoint(saved := folder_for(path)):
        if path.exists():
            terminal.note(f"This is an earlier {path.name}: the latest run to that name is unfinished, in {saved}.")
        else:
            raise AnchorscopeError(
                f"{path} was never finished.",
                f"Go on with it by adding --resume, or look at its saved rows in {saved}.",
            )
    opened = terminal.run(open_path, path)
    if isinstance(opened, FormInput):
        raise AnchorscopeError(f"{path} holds no result yet.", f"Give it to `anchorscope {_COMMAND_FOR[opened.role]}`.")
    return opened


def _open_sound(path: Path, terminal: Terminal) -> Result:
    if path.is_dir() and is_evidence(str(path)):
        return terminal.run(compare_evidence, EvidenceRequest(str(path)))
    result = _open(path, terminal)
    # A download's failed audit is itself the result, and a saved run may be of one.
    if isinstance(result, Audit) and result.verdict == "failed" and not (result.contents or RUN.recognises(path)):
        raise AnchorscopeError(
            f"{path.name} failed its audit. {result.summary().headline}", result.findings[0].next_step
        )
    return result
