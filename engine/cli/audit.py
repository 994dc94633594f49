"""`anchorscope audit`."""

import argparse

from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.result import Audit
from engine.cli import options
from engine.cli.printing import MOST_LINES, finish, summarise
from engine.cli.terminal import Terminal
from engine.core.findings import STATUS_WORDS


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


@summarise.register
def _(audit: Audit, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(audit.summary())
    notable = [finding for finding in audit.findings if finding.status != "ok"]
    for finding in notable[:MOST_LINES]:
        tone, word = STATUS_WORDS[finding.status]
        terminal.line(f"{word}  {finding.subject}: {finding.message}", tone)
        if finding.status != "not_checked":
            for label, value in (("expected", finding.expected), ("found", finding.found), ("next", finding.next_step)):
                if value:
                    terminal.line(f"    {label:<9}{value}")
    if len(notable) > MOST_LINES:
        terminal.line(f"… and {len(notable) - MOST_LINES:,} more; --json lists them all.")
