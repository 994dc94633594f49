"""`anchorscope compare` and `anchorscope capture`."""

import argparse
from typing import get_args

from engine.cli import options, summary_compare  # noqa: F401
from engine.cli.printing import present
from engine.cli.terminal import Terminal
from engine.compare.capture.job import CaptureRequest, StoreAs, run_capture
from engine.compare.drift.job import DEFAULT_LAYER_ROWS
from engine.compare.hf2q.jobs import ReceiptOrder
from engine.compare.inputs.material import DEFAULT_CONTEXT, RowOptions
from engine.compare.request import CompareRequest
from engine.compare.running.team import Team
from engine.compare.sources.base import Noise
from engine.compare.sources.llama_cpp import PREFIX
from engine.compare.sources.registry import describe_kinds
from engine.compare.sources.server import LLAMA_SERVER_TOP_K, VLLM_TOP_K
from engine.compare.sources.setting import DEFAULT_TIMEOUT_SECONDS, SourceOptions
from engine.compare.sources.variants import VARIANTS
from engine.core.errors import AnchorscopeError
from engine.core.results import ExitStatus
from engine.runs.comparing import compare_and_save
from engine.runs.report import SUFFIXES, check_format

_RESUME = "go on from the progress that a stopped run of the same command saved"


def register(commands: options.Commands) -> None:
    summary = "measure how far a candidate's logits are from a reference's"
    parser = options.add_command(commands, "compare", summary, _compare, outputs=("report", "receipt"))
    parser.epilog = (
        f"{describe_kinds()} A plain GGUF file gives its weights only. For llama.cpp's own kernels and settings, "
        f"give '{PREFIX}FILE.gguf [--build FOLDER] [ARGUMENTS]'."
    )
    parser.add_argument("reference", metavar="REFERENCE", help="a source, an hf2q folder, or an hf2q receipt")
    parser.add_argument("candidates", metavar="CANDIDATE", nargs="*", default=[], help="a source")
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="NAME",
        help=f"a candidate made from the reference: {', '.join(VARIANTS)}",
    )
    add_row_options(parser)
    parser.add_argument("--prompts", type=options.path, metavar="FILE", help="one prompt a line, to continue greedily")
    parser.add_argument(
        "--vocab", type=options.at_least(1), metavar="N", help="compare the first N ids; the width of a .bin"
    )
    parser.add_argument(
        "--top-k",
        type=options.at_least(1),
        metavar="K",
        help=f"log-probs to ask of a server (default {LLAMA_SERVER_TOP_K}; {VLLM_TOP_K} of vLLM)",
    )
    parser.add_argument(
        "--timeout",
        type=options.positive,
        metavar="S",
        help=f"for each reply of a server (default {DEFAULT_TIMEOUT_SECONDS:g})",
    )
    parser.add_argument(
        "--noise-floor",
        nargs="?",
        const="batch",
        choices=get_args(Noise),
        help="also compare the reference with itself, in another batch shape (default) or precision",
    )
    parser.add_argument(
        "--layers",
        nargs="?",
        const=DEFAULT_LAYER_ROWS,
        type=options.at_least(1),
        metavar="ROWS",
        help="also find which layers do the damage, on the first rows (default %(const)s)",
    )
    parser.add_argument("--resume", action="store_true", help=_RESUME)
    parser.add_argument("--gate", type=options.path, metavar="FILE", help="bounds to pass: TOML, or hf2q's thresholds")
    parser.add_argument("--rows", action="store_true", help="print every row")
    parser.add_argument("--report", type=options.path, metavar="FILE", help=f"also export a report: {SUFFIXES}")
    hf2q = parser.add_argument_group("hf2q's own receipt")
    hf2q.add_argument("--receipt", type=options.path, metavar="FILE", help="write it")
    hf2q.add_argument("--commit", metavar="HEX", help="the comparing program's commit (default: this checkout's)")
    hf2q.add_argument(
        "--completion-sha256", metavar="HEX", help="the native run's completion hash (default: the summary's)"
    )

    summary = "run a reference once and store it, to compare with later"
    parser = options.add_command(commands, "capture", summary, _capture, saves_run=False, outputs=("out",))
    parser.add_argument("model", metavar="MODEL", help="a model folder or name, or a GGUF file")
    add_row_options(parser)
    parser.add_argument("--out", type=options.path, required=True, metavar="FILE", help="where to write it")
    parser.add_argument("--resume", action="store_true", help=_RESUME)
    parser.add_argument(
        "--format",
        choices=get_args(StoreAs),
        default="capture",
        help="an exact capture (default), or a base file for llama-perplexity",
    )


def add_row_options(parser: argparse.ArgumentParser, *, decode: bool = True) -> None:
    material = parser.add_mutually_exclusive_group()
    material.add_argument(
        "--text", type=options.path, metavar="FILE", help="text, cut into sequences of --context tokens"
    )
    material.add_argument(
        "--chat", type=options.path, metavar="FILE", help="JSON Lines of messages; the assistant's tokens are scored"
    )
    material.add_argument(
        "--tokens", type=options.path, metavar="FILE", help="JSON Lines, one array of token ids a line"
    )
    parser.add_argument(
        "--context",
        type=options.at_least(2),
        metavar="N",
        help=f"tokens per sequence of text (default {DEFAULT_CONTEXT})",
    )
    parser.add_argument("--max-rows", type=options.at_least(1), metavar="N", help="stop after this many rows")
    parser.set_defaults(decode=False)
    if decode:
        parser.add_argument(
            "--decode", action="store_true", help="feed tokens one at a time through each model's cache"
        )


def row_options(arguments: argparse.Namespace) -> RowOptions:
    return RowOptions(
        arguments.text, arguments.chat, arguments.tokens, arguments.context, arguments.max_rows, arguments.decode
    )


def _compare(arguments: argparse.Namespace, terminal: Terminal) -> int:
    if arguments.report:
        check_format(arguments.report)
    if (arguments.commit or arguments.completion_sha256) and not arguments.receipt:
        raise AnchorscopeError("--commit and --completion-sha256 only go into a receipt.", "Add --receipt FILE.")
    request = CompareRequest(
        reference=arguments.reference,
        candidates=tuple(arguments.candidates),
        variants=tuple(arguments.variant),
        rows=row_options(arguments),
        prompts=arguments.prompts,
        sources=SourceOptions(arguments.vocab, arguments.top_k, arguments.timeout),
        gate=arguments.gate,
        receipt=arguments.receipt
        and ReceiptOrder(arguments.receipt, arguments.commit, arguments.completion_sha256, arguments.force),
        compute=options.compute(arguments),
        noise_floor=arguments.noise_floor,
        layers=arguments.layers,
        out=arguments.out,
        report=arguments.report,
        force=arguments.force,
        resume=arguments.resume,
        across_ranks=True,
    )
    comparison = terminal.run(compare_and_save, request)
    if not Team.launched().leads:
        return ExitStatus.DONE  # any other status would make torchrun stop the rank that is still writing
    for path in filter(None, [arguments.receipt, arguments.out, arguments.report]):
        terminal.wrote(path)
    return present(comparison, terminal, with_rows=arguments.rows)


def _capture(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = CaptureRequest(
        arguments.model,
        arguments.out,
        row_options(arguments),
        arguments.format,
        arguments.force,
        options.compute(arguments),
        arguments.resume,
    )
    return present(terminal.run(run_capture, request), terminal)
