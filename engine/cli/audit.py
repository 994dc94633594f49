"""`anchorscope audit`, `seal` and `diff`."""

import argparse
from collections.abc import Callable
from typing import TypeVar

from engine.audit.diff.job import DiffRequest, run_diff
from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.seal import SealRequest, run_seal
from engine.audit.sparing import spare_inputs_of_job
from engine.cli import options, summary_audit
from engine.cli.printing import finish, present, write_report
from engine.cli.terminal import Terminal
from engine.core.progress import Progress
from engine.core.results import Result
from engine.runs.report import SUFFIXES, check_format

Request = TypeVar("Request")
Outcome = TypeVar("Outcome", bound=Result)

_PATH_HELP = "a file, a folder, or the Hugging Face name of a downloaded model"


def register(commands: options.Commands) -> None:
    summary = "check a model download or another artifact, offline"
    parser = options.add_command(commands, "audit", summary, _audit, outputs=("report",))
    parser.add_argument("path", type=options.path, metavar="PATH", help=_PATH_HELP)
    parser.add_argument("--expect-sha256", metavar="HEX", help="the hash of the file, or of any file in the folder")
    parser.add_argument("--key", type=options.path, metavar="PEM", help="the public key that must have signed it")
    parser.add_argument(
        "--against", type=options.path, metavar="FILE", help="a checksum list or signature kept elsewhere"
    )
    parser.add_argument("--scan", action="store_true", help="also look for NaN and infinite weights")
    parser.add_argument("--tensors", action="store_true", help="also print the tensors and the chat template")
    parser.add_argument("--model", help="a reader artifact's base model, as a folder or a downloaded name")
    _add_report(parser)

    summary = "write a list of a folder's SHA-256 digests"
    parser = options.add_command(commands, "seal", summary, _seal, saves_run=False)
    parser.set_defaults(checks_own_out=True)
    parser.add_argument("folder", type=options.path, metavar="FOLDER", help="the names in the list start from here")
    parser.add_argument("--out", type=options.path, required=True, metavar="SHA256SUMS", help="the list to write")

    summary = "show what differs between two models, by tensor and by setting"
    parser = options.add_command(commands, "diff", summary, _diff, outputs=("report",))
    parser.add_argument("a", type=options.path, metavar="A", help=_PATH_HELP)
    parser.add_argument("b", type=options.path, metavar="B", help="another")
    _add_report(parser)


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", type=options.path, metavar="FILE", help=f"also export a report: {SUFFIXES}")


def _audit(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = AuditRequest(
        arguments.path,
        arguments.expect_sha256,
        arguments.model,
        arguments.key,
        arguments.against,
        arguments.scan,
        arguments.threads,
    )
    audit = _run_and_report(run_audit, request, arguments, terminal)
    status = finish(audit, arguments, terminal)
    if arguments.tensors and not terminal.as_json:
        summary_audit.print_contents(audit, terminal)
    return status


def _seal(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = SealRequest(arguments.folder, arguments.out, arguments.force, arguments.threads)
    spare_inputs_of_job(request)
    return present(terminal.run(run_seal, request), terminal)


def _diff(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = DiffRequest(arguments.a, arguments.b, arguments.threads)
    return finish(_run_and_report(run_diff, request, arguments, terminal), arguments, terminal)


def _run_and_report(
    job: Callable[[Request, Progress], Outcome], request: Request, arguments: argparse.Namespace, terminal: Terminal
) -> Outcome:
    if arguments.report:
        check_format(arguments.report)
    result = terminal.run(job, request)
    if arguments.report:
        write_report(result, arguments.report, arguments, terminal)
    return result
