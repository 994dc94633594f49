"""`anchorscope reader`."""

import argparse

from engine.cli import options
from engine.cli.printing import finish, summarise
from engine.cli.terminal import Terminal
from engine.core.output import write_file
from engine.core.wording import excerpt, percent
from engine.reader.handoff import patch_file
from engine.reader.job import ask
from engine.reader.request import DEFAULT_DOCUMENT_PREFIX, DEFAULT_MAX_NEW_TOKENS, DEFAULT_QUERY_PREFIX, AskRequest
from engine.reader.result import Answers


def register(commands: options.Commands) -> None:
    group = commands.add_parser("reader", help="run the R²AG reader").add_subparsers(metavar="COMMAND", required=True)
    parser = options.add_command(
        group, "ask", "answer questions from their retrieved documents", _ask, outputs=("handoff",)
    )
    parser.add_argument("artifact", type=options.path, metavar="ARTIFACT", help="a reader artifact's folder")
    parser.add_argument("--model", help="its base model, as a folder or name (default: the one it names)")
    parser.add_argument("--encoder", metavar="MODEL", help="the sentence encoder (default: the one it names)")
    parser.add_argument(
        "--queries", type=options.path, required=True, metavar="FILE", help="JSON Lines of questions with documents"
    )
    parser.add_argument("--id", help="ask only the query with this id")
    parser.add_argument("--question", metavar="TEXT", help="ask this instead, over the same documents")
    parser.add_argument(
        "--max-new-tokens",
        type=options.at_least(1),
        default=DEFAULT_MAX_NEW_TOKENS,
        metavar="N",
        help="default %(default)s",
    )
    parser.add_argument("--seed", type=options.at_least(0), default=0, metavar="N", help="default %(default)s")
    parser.add_argument("--handoff", type=options.path, metavar="FILE", help="write the patch for an agent, one a line")
    parser.add_argument("--state", type=options.path, metavar="FILE", help="the agent's state, whose budgets apply")
    parser.add_argument("--expect-sha256", metavar="HEX", help="pin the artifact's manifest")
    parser.add_argument("--encoder-sha256", metavar="HEX", help="pin the encoder's tree hash")
    parser.add_argument("--query-prefix", metavar="TEXT", help=f"default {DEFAULT_QUERY_PREFIX!r}")
    parser.add_argument("--document-prefix", metavar="TEXT", help=f"default {DEFAULT_DOCUMENT_PREFIX!r}")


def _ask(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = AskRequest(
        artifact=arguments.artifact,
        queries=arguments.queries,
        model=arguments.model,
        encoder=arguments.encoder,
        query_prefix=arguments.query_prefix,
        document_prefix=arguments.document_prefix,
        query_id=arguments.id,
        question=arguments.question,
        max_new_tokens=arguments.max_new_tokens,
        seed=arguments.seed,
        state=arguments.state,
        for_handoff=bool(arguments.handoff),
        expect_sha256=arguments.expect_sha256,
        encoder_sha256=arguments.encoder_sha256,
        compute=options.compute(arguments),
    )
    answers = terminal.run(ask, request)
    if arguments.handoff:
        write_file(arguments.handoff, patch_file(answers.handoffs), force=arguments.force)
        terminal.wrote(arguments.handoff)
    return finish(answers, arguments, terminal)


@summarise.register
def _(answers: Answers, terminal: Terminal, with_rows: bool) -> None:
    for index, reading in enumerate(answers.readings):
        terminal.line(f"{reading.query.id}: {reading.query.question.strip()}")
        terminal.verdict(answers.summary(index))
        rows = zip(reading.query.documents, reading.relevance, reading.features, strict=True)
        terminal.table(
            ["document", "relevance", "rerank", "neighbor", "precedent"],
            (
                (
                    f"[{place}] {excerpt(document.title or document.id, 40)}",
                    percent(share),
                    *(f"{value:.3f}" for value in vars(row).values()),
                )
                for place, (document, share, row) in enumerate(rows, 1)
            ),
        )
        terminal.line()
