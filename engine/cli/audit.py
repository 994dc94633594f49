"""`anchorscope audit`."""

import argparse

from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.cli import options
from engine.cli.printing import finish
from engine.cli.terminal import Terminal


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "audit", "check an artifact's digests and links", _audit)
    parser.add_argument(
        "path", type=options.path, metavar="PATH", help="a file or folder; its kind is told from its content"
    )
    parser.add_argument("--expect-sha256", metavar="HEX", help="the hash of the file, or of the folder's manifest")
    parser.add_argument("--model", help="a reader artifact's base model, as a folder or a downloaded name")


def _audit(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = AuditRequest(arguments.path, arguments.expect_sha256, arguments.model)
    return finish(terminal.run(run_audit, request), arguments, terminal)
