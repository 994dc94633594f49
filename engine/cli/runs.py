"""Commands on a finished result: `show`, `export` and `gate`."""

import argparse
from pathlib import Path

from engine.audit.result import Audit
from engine.audit.sparing import spare_inputs
from engine.cli import options
from engine.cli.printing import finish, present, write_report
from engine.cli.terminal import Terminal
from engine.compare.gates import read_gate
from engine.compare.hf2q import documents, schema
from engine.compare.hf2q.jobs import write_quality_gate
from engine.compare.job import is_hf2q, run_comparison
from engine.compare.request import CompareRequest
from engine.compare.result import Comparison
from engine.core.checkpoint import folder_for, is_checkpoint
from engine.core.errors import AnchorscopeError
from engine.core.results import ExitStatus, Result
from engine.opening import Ingredient, open_path
from engine.runs.report import SUFFIXES, check_format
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


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "show", "print a saved run", _show, saves_run=False)
    parser.add_argument("path", type=options.path, metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--rows", action="store_true", help="print every row of a comparison")

    parser = options.add_command(
        commands, "export", "write a run as a report", _export, saves_run=False, outputs=("file",)
    )
    parser.add_argument("path", type=options.path, metavar="RUN", help=_RUN_HELP)
    parser.add_argument("file", type=options.path, metavar="FILE", help=f"the format follows the suffix: {SUFFIXES}")

    parser = options.add_command(
        commands, "gate", "pass or fail a saved comparison", _gate, outputs=("receipt", "report")
    )
    parser.add_argument("--report", type=options.path, metavar="FILE", help=f"also export a report: {SUFFIXES}")
    parser.add_argument("path", type=options.path, metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--gate", type=options.path, required=True, metavar="FILE", help="TOML, or hf2q's thresholds")
    parser.add_argument(
        "--receipt",
        type=options.path,
        metavar="FILE",
        help="for an hf2q receipt that passes, write hf2q's quality gate",
    )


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
    if isinstance(opened, Ingredient):
        raise AnchorscopeError(f"{path} holds no result yet.", f"Give it to `anchorscope {_COMMAND_FOR[opened.role]}`.")
    return opened


def _open_sound(path: Path, terminal: Terminal) -> Result:
    if path.is_dir() and is_hf2q(str(path)):
        return terminal.run(run_comparison, CompareRequest(str(path)))
    result = _open(path, terminal)
    # A download's failed audit is itself the result, and a saved run may be of one.
    if isinstance(result, Audit) and result.verdict == "failed" and not (result.contents or RUN.recognises(path)):
        raise AnchorscopeError(
            f"{path.name} failed its audit. {result.summary().headline}", result.findings[0].next_step
        )
    return result


def _show(arguments: argparse.Namespace, terminal: Terminal) -> int:
    return present(_open(arguments.path, terminal), terminal, with_rows=arguments.rows)


def _export(arguments: argparse.Namespace, terminal: Terminal) -> int:
    check_format(arguments.file)
    result = _open_sound(arguments.path, terminal)
    write_report(result, arguments.file, arguments, terminal)
    if terminal.as_json:
        terminal.json({"path": str(arguments.file), "warnings": shareable(result).warnings})
    return ExitStatus.DONE


def _gate(arguments: argparse.Namespace, terminal: Terminal) -> int:
    gate = read_gate(arguments.gate)
    if arguments.report:
        check_format(arguments.report)
    if arguments.receipt:  # hf2q's gate is made from the receipts beside its thresholds too
        files = filter(Path.is_file, arguments.gate.parent.iterdir())
        receipts = [file for file in files if documents.identify(file) is schema.ComparisonReceipt]
        for output in filter(None, [arguments.receipt, arguments.report, arguments.out]):
            spare_inputs(output, receipts)
    comparison = _open_sound(arguments.path, terminal)
    if not isinstance(comparison, Comparison):
        raise AnchorscopeError(
            f"{arguments.path.name} is not a comparison.", "Give a run saved by `anchorscope compare`."
        )
    comparison = gate.apply(comparison)
    if arguments.receipt and comparison.exit_status is ExitStatus.DONE:
        write_quality_gate(arguments.path, arguments.gate, arguments.receipt, force=arguments.force)
        terminal.wrote(arguments.receipt)
    if arguments.report:
        write_report(comparison, arguments.report, arguments, terminal)
    return finish(comparison, arguments, terminal)
