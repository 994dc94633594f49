"""`anchorscope reader`."""

import argparse
from dataclasses import fields
from typing import Any, TypeVar

from engine.audit.sparing import inputs_of, spare_inputs
from engine.cli import options, summary_reader  # noqa: F401
from engine.cli.printing import finish, present, write_run
from engine.cli.terminal import Terminal
from engine.core.errors import AnchorscopeError
from engine.core.output import write_file
from engine.reader.corpus.collection import KINDS
from engine.reader.evaluation import request as evaluation
from engine.reader.evaluation.job import evaluate
from engine.reader.handoff import patch_file
from engine.reader.job import ask
from engine.reader.request import (
    DEFAULT_DOCUMENT_PREFIX,
    DEFAULT_MAX_NEW_TOKENS,
    DEFAULT_QUERY_PREFIX,
    AskRequest,
    ReaderChoice,
)
from engine.reader.templates import PAPER_WRAPPERS
from engine.reader.training import request as training
from engine.reader.training.job import train

_DATA = "a HotpotQA, 2Wiki, MuSiQue or Natural Questions file"

T = TypeVar("T", ReaderChoice, AskRequest, training.TrainRequest, evaluation.EvaluateRequest)


def register(commands: options.Commands) -> None:
    group = commands.add_parser("reader", help="run, train and evaluate the R²AG reader").add_subparsers(
        metavar="COMMAND", required=True
    )
    _register_ask(group)
    _register_train(group)
    _register_evaluate(group)


def _add_reader(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "artifact",
        type=options.path,
        nargs="?",
        metavar="ARTIFACT",
        help="a reader's folder (default: the shipped one)",
    )
    group = parser.add_argument_group("the reader")
    group.add_argument("--model", help="its base model, as a folder or name (default: the one it names)")
    group.add_argument("--encoder", metavar="MODEL", help="the sentence encoder (default: the one it names)")
    group.add_argument("--expect-sha256", metavar="HEX", help="pin the artifact's manifest")
    group.add_argument("--encoder-sha256", metavar="HEX", help="pin the encoder's tree hash")
    group.add_argument("--query-prefix", metavar="TEXT", help=f"default {DEFAULT_QUERY_PREFIX!r}")
    group.add_argument("--document-prefix", metavar="TEXT", help=f"default {DEFAULT_DOCUMENT_PREFIX!r}")
    group.add_argument("--wrapper", choices=list(PAPER_WRAPPERS), help="for a checkpoint of the paper's code")


def _add_decoding(parser: argparse.ArgumentParser, new_tokens: int) -> None:
    for flag, least, default in (("--max-new-tokens", 1, new_tokens), ("--seed", 0, 0)):
        parser.add_argument(
            flag, type=options.at_least(least), default=default, metavar="N", help="default %(default)s"
        )


def _request(kind: type[T], arguments: argparse.Namespace, **others: Any) -> T:
    """Each field that is not among `others` is the argument of its name."""
    names = (field.name for field in fields(kind) if field.name not in others)
    return kind(**{name: getattr(arguments, name) for name in names}, **others)


def _register_ask(group: options.Commands) -> None:
    parser = options.add_command(group, "ask", "answer a question from your documents", _ask, outputs=("handoff",))
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--corpus", type=options.path, metavar="PATH", help=f"a folder or file of {KINDS}")
    source.add_argument("--queries", type=options.path, metavar="FILE", help="JSON Lines of questions with documents")
    parser.add_argument("--question", metavar="TEXT", help="with --queries, it is asked over the same documents")
    parser.add_argument("--id", dest="query_id", metavar="ID", help="ask only the query with this id")
    parser.add_argument(
        "--document",
        action="append",
        default=[],
        metavar="ID",
        help="read only these, in this order (repeatable): a file of the corpus, or an id such as wifi.txt#1",
    )
    parser.add_argument("--expected", metavar="TEXT", help="the right answer: if it is not given, say why and exit 1")
    parser.add_argument("--explain", action="store_true", help="measure each document's effect; includes --plain")
    parser.add_argument("--plain", action="store_true", help="also answer without the markers, and give the KL")
    _add_decoding(parser, DEFAULT_MAX_NEW_TOKENS)
    parser.add_argument("--handoff", type=options.path, metavar="FILE", help="write the patch for an agent, one a line")
    parser.add_argument("--state", type=options.path, metavar="FILE", help="the agent's state, whose budgets apply")
    _add_reader(parser)


def _ask(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = _request(
        AskRequest,
        arguments,
        reader=_request(ReaderChoice, arguments),
        documents=tuple(arguments.document),
        for_handoff=bool(arguments.handoff),
        compute=options.compute(arguments),
    )
    answers = terminal.run(ask, request)
    if arguments.handoff:
        spare_inputs(arguments.handoff, inputs_of(answers))
        write_file(arguments.handoff, patch_file(answers.handoffs), force=arguments.force)
        terminal.wrote(arguments.handoff)
    return finish(answers, arguments, terminal)


def _register_train(group: options.Commands) -> None:
    parser = options.add_command(
        group, "train", "train a reader on questions with answers", _train, saves_run=False, outputs=("save_run",)
    )
    parser.add_argument("data", type=options.path, metavar="DATA", help=f"{_DATA}, or a folder of *train* files")
    parser.add_argument("--out", type=options.path, required=True, metavar="FOLDER", help="where to write the artifact")
    parser.add_argument("--model", default=training.DEFAULT_MODEL, help="the frozen model (default %(default)s)")
    parser.add_argument("--encoder", default=training.DEFAULT_ENCODER, metavar="MODEL", help="default %(default)s")
    parser.add_argument("--minutes", type=float, metavar="M", help="stop and write the artifact after this long")
    for flag, least, default, metavar, words in (
        ("--documents", 2, None, "K", "read the K closest of each question's documents (default: all)"),
        ("--max-examples", 1, None, "N", "use only the first N questions"),
        ("--epochs", 1, training.DEFAULT_EPOCHS, "N", "default %(default)s"),
        ("--steps", 0, None, "N", "in place of --epochs; 0 trains relevance alone"),
        ("--batch", 1, 1, "N", "questions a step (default %(default)s)"),
        ("--width", 1, training.DEFAULT_WIDTH, "D", "of the R²-Former (default %(default)s)"),
        (
            "--document-chars",
            1,
            None,
            "N",
            f"of each document (default {training.DEFAULT_DOCUMENT_CHARS}, or what fits)",
        ),
        ("--seed", 0, 0, "N", "default %(default)s"),
    ):
        parser.add_argument(flag, type=options.at_least(least), default=default, metavar=metavar, help=words)
    parser.add_argument("--resume", action="store_true", help="go on with a run that was stopped")
    parser.add_argument("--save-run", type=options.path, metavar="RUN", help="save the loss curves as a run file")


def _train(arguments: argparse.Namespace, terminal: Terminal) -> int:
    if arguments.save_run and arguments.save_run.resolve().is_relative_to(arguments.out.resolve()):
        raise AnchorscopeError(
            f"{arguments.save_run} would be an unlisted file in the artifact.", "Write it elsewhere."
        )
    result = terminal.run(train, _request(training.TrainRequest, arguments, compute=options.compute(arguments)))
    terminal.wrote(arguments.out)
    if arguments.save_run:
        write_run(result, arguments.save_run, arguments, terminal)
    return present(result, terminal)


def _register_evaluate(group: options.Commands) -> None:
    parser = options.add_command(group, "evaluate", "score a reader against plain RAG and shuffled features", _evaluate)
    _add_reader(parser)
    parser.add_argument("data", type=options.path, metavar="DATA", help=f"{_DATA}, or a folder of *dev* files")
    parser.add_argument("--max-examples", type=options.at_least(1), metavar="N", help="only the first N questions")
    parser.add_argument("--minutes", type=float, metavar="M", help="stop after this long, and score what was done")
    parser.add_argument(
        "--explain", action="store_true", help="count how often the top effect is a supporting document"
    )
    parser.add_argument("--ranking-only", action="store_true", help="score relevance alone, and generate nothing")
    _add_decoding(parser, evaluation.DEFAULT_MAX_NEW_TOKENS)


def _evaluate(arguments: argparse.Namespace, terminal: Terminal) -> int:
    reader = _request(ReaderChoice, arguments)
    request = _request(evaluation.EvaluateRequest, arguments, reader=reader, compute=options.compute(arguments))
    return finish(terminal.run(evaluate, request), arguments, terminal)
