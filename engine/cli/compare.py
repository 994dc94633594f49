"""`anchorscope compare`."""

import argparse

from engine.cli import options
from engine.cli.printing import check_out, present
from engine.cli.terminal import Terminal
from engine.compare.hf2q.jobs import ReceiptOrder
from engine.compare.inputs import DEFAULT_CONTEXT
from engine.compare.job import run_comparison
from engine.compare.request import CompareRequest
from engine.compare.variants import VARIANTS
from engine.core.errors import AnchorscopeError
from engine.runs.report import check_export, export
from engine.runs.run_file import save_run


def register(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "compare", "measure how far a candidate's logits are from a reference's", _compare
    )
    parser.add_argument(
        "reference", metavar="REFERENCE", help="a model folder or name, an hf2q folder, or an hf2q receipt"
    )
    parser.add_argument("candidates", metavar="CANDIDATE", nargs="*", default=[], help="a model folder or name")
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="NAME",
        help=f"a candidate made from the reference: {', '.join(VARIANTS)}",
    )
    material = parser.add_mutually_exclusive_group()
    material.add_argument(
        "--text", type=options.path, metavar="FILE", help="text, cut into sequences of --context tokens"
    )
    material.add_argument(
        "--tokens", type=options.path, metavar="FILE", help="JSON Lines, one array of token ids a line"
    )
    parser.add_argument("--prompts", type=options.path, metavar="FILE", help="one prompt a line, to continue greedily")
    parser.add_argument(
        "--context",
        type=options.at_least(2),
        metavar="N",
        help=f"tokens per sequence of text (default {DEFAULT_CONTEXT})",
    )
    parser.add_argument("--max-rows", type=options.at_least(1), metavar="N", help="stop after this many rows")
    parser.add_argument("--gate", type=options.path, metavar="FILE", help="bounds to pass: TOML, or hf2q's thresholds")
    parser.add_argument("--rows", action="store_true", help="print every row")
    parser.add_argument("--report", type=options.path, metavar="FILE", help="also export a report (.html or .json)")
    hf2q = parser.add_argument_group("hf2q's own receipt")
    hf2q.add_argument("--receipt", type=options.path, metavar="FILE", help="write it")
    hf2q.add_argument("--commit", metavar="HEX", help="the comparing program's commit (default: this checkout's)")
    hf2q.add_argument(
        "--completion-sha256", metavar="HEX", help="the native run's completion hash (default: the summary's)"
    )


def _compare(arguments: argparse.Namespace, terminal: Terminal) -> int:
    check_out(arguments)
    if arguments.report:
        check_export(arguments.report, force=arguments.force)
    outputs = [path.resolve() for path in (arguments.out, arguments.report, arguments.receipt) if path]
    if len(set(outputs)) < len(outputs):
        raise AnchorscopeError("Two outputs have the same name.", "Give each its own.")
    if (arguments.commit or arguments.completion_sha256) and not arguments.receipt:
        raise AnchorscopeError("--commit and --completion-sha256 only go into a receipt.", "Add --receipt FILE.")
    request = CompareRequest(
        reference=arguments.reference,
        candidates=tuple(arguments.candidates),
        variants=tuple(arguments.variant),
        text=arguments.text,
        tokens=arguments.tokens,
        prompts=arguments.prompts,
        context=arguments.context,
        max_rows=arguments.max_rows,
        gate=arguments.gate,
        receipt=arguments.receipt
        and ReceiptOrder(arguments.receipt, arguments.commit, arguments.completion_sha256, arguments.force),
        compute=options.compute(arguments),
    )
    comparison = terminal.run(run_comparison, request)
    if arguments.receipt:
        terminal.wrote(arguments.receipt)
    for write, path in ((save_run, arguments.out), (export, arguments.report)):
        if path:
            write(comparison, path, force=arguments.force)
            terminal.wrote(path)
    return present(comparison, terminal, with_rows=arguments.rows)
