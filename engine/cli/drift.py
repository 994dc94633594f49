"""`anchorscope drift`."""

import argparse

from engine.cli import options, summary_drift  # noqa: F401
from engine.cli.compare import add_row_options, row_options
from engine.cli.printing import finish
from engine.cli.terminal import Terminal
from engine.compare.drift.job import DriftRequest, run_drift


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "drift", "find which layer of a candidate does the damage", _drift)
    parser.epilog = (
        "A side is a model folder or name, a GGUF file, or a dump of activations: an .npz or .safetensors file, or a "
        "folder of .npy files, with one numbered array for each block."
    )
    parser.add_argument("reference", metavar="REFERENCE", help="a model, or a dump of activations")
    parser.add_argument("candidate", metavar="CANDIDATE", nargs="?", help="the same")
    parser.add_argument("--variant", metavar="NAME", help="a candidate made from the reference, such as q4_0")
    add_row_options(parser, decode=False)
    parser.add_argument(
        "--tolerance",
        type=options.positive,
        metavar="E",
        help="the relative error beyond which a dumped layer departs (default: by the dump's type)",
    )


def _drift(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = DriftRequest(
        arguments.reference,
        arguments.candidate,
        arguments.variant,
        row_options(arguments),
        arguments.tolerance,
        options.compute(arguments),
    )
    return finish(terminal.run(run_drift, request), arguments, terminal)
