"""`anchorscope prior`."""

import argparse

from engine.cli import options
from engine.cli.printing import MOST_LINES, finish, present, summarise
from engine.cli.terminal import Terminal
from engine.core.wording import excerpt, percent
from engine.prior.fitting import Settings
from engine.prior.jobs import DEFAULT_ENCODER, FitRequest, PredictRequest, fit, predict
from engine.prior.result import DEFAULT_TOP, Ranking


def register(commands: options.Commands) -> None:
    group = commands.add_parser("prior", help="rank agent-team graphs from past runs").add_subparsers(
        metavar="COMMAND", required=True
    )

    defaults = Settings()
    parser = options.add_command(group, "fit", "fit a prior to a journal of runs", _fit, saves_run=False)
    parser.add_argument("records", type=options.path, metavar="RECORDS", help="JSON Lines, one run a line")
    parser.add_argument("--out", type=options.path, required=True, metavar="FOLDER", help="where to write the prior")
    parser.add_argument("--head", choices=["kernel"], default="kernel", help="how queries are mapped to codes")
    parser.add_argument(
        "--gamma",
        type=float,
        default=defaults.gamma,
        metavar="G",
        help="sharpness of the soft targets (default %(default)s)",
    )
    parser.add_argument(
        "--cost-weight",
        type=float,
        default=defaults.cost_weight,
        metavar="L",
        help="weight of tokens in the reward (default %(default)s)",
    )
    parser.add_argument(
        "--temperature",
        type=float,
        default=defaults.temperature,
        metavar="B",
        help="larger is more local (default %(default)s)",
    )
    parser.add_argument(
        "--capacity",
        type=options.at_least(1),
        default=defaults.capacity,
        metavar="K",
        help="the most codes (default %(default)s)",
    )
    parser.add_argument(
        "--encoder", metavar="MODEL", help=f"for text (default: the journal's embedder, else {DEFAULT_ENCODER})"
    )

    parser = options.add_command(group, "predict", "rank the graphs for a query", _predict)
    parser.add_argument("path", type=options.path, metavar="PATH", help="a fitted folder or a predictor file")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="one query")
    source.add_argument("--queries", type=options.path, metavar="FILE", help="JSON Lines with query (numbers) or text")
    parser.add_argument("--temperature", type=float, metavar="B", help="default: the predictor's")
    parser.add_argument(
        "--top", type=options.at_least(0), default=DEFAULT_TOP, metavar="M", help="codes to list (default %(default)s)"
    )
    parser.add_argument("--encoder", metavar="MODEL", help="for text (default: the one it was fitted with)")


def _fit(arguments: argparse.Namespace, terminal: Terminal) -> int:
    settings = Settings(arguments.gamma, arguments.cost_weight, arguments.temperature, arguments.capacity)
    request = FitRequest(
        arguments.records, arguments.out, settings, arguments.encoder, arguments.force, options.compute(arguments)
    )
    ranking = terminal.run(fit, request)
    terminal.wrote(arguments.out)
    return present(ranking, terminal)


def _predict(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = PredictRequest(
        path=arguments.path,
        text=arguments.text,
        queries=arguments.queries,
        temperature=arguments.temperature,
        top=arguments.top,
        encoder=arguments.encoder,
        compute=options.compute(arguments),
    )
    return finish(terminal.run(predict, request), arguments, terminal)


@summarise.register
def _(ranking: Ranking, terminal: Terminal, with_rows: bool) -> None:
    for index in range(max(1, len(ranking.queries))):
        if ranking.queries:
            terminal.line(excerpt(ranking.queries[index].label, 100))
        terminal.verdict(ranking.summary(index))
        prediction = ranking.prediction(index)
        codes = prediction.top_codes(ranking.top if ranking.queries else MOST_LINES)
        rows = ((code, ranking.prior.code_name(code), percent(float(prediction.prior[code]))) for code in codes)
        terminal.table(["code", "graph", "prior"], rows)
        terminal.line()
