"""`anchorscope prior`."""

import argparse
from dataclasses import fields
from typing import Any

from engine.cli import options, summary_prior  # noqa: F401
from engine.cli.printing import finish, present
from engine.cli.terminal import Terminal
from engine.prior.check.job import CheckRequest, check
from engine.prior.embedding import DEFAULT_ENCODER
from engine.prior.importing.job import ImportRequest, import_runs
from engine.prior.importing.roles import ROLES, Mapping, flag
from engine.prior.journal.history import REPEATS
from engine.prior.method.prior import DEFAULT_TOP
from engine.prior.method.settings import HEADS, Settings
from engine.prior.ranking.fit import FitRequest, fit
from engine.prior.ranking.predict import PredictRequest, predict


def register(commands: options.Commands) -> None:
    order = "Import a table of past runs, and check whether choosing a graph by the query pays. If so, fit and predict."
    parser = commands.add_parser("prior", help="choose agent-team graphs from past runs", description=order)
    group = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for register_command in (_register_import, _register_check, _register_fit, _register_predict):
        register_command(group)


def _register_import(group: options.Commands) -> None:
    parser = options.add_command(
        group, "import", "make a journal from a table of runs", _import, saves_run=False, outputs=("out",)
    )
    parser.add_argument(
        "table", type=options.path, metavar="TABLE", help="CSV, JSON Lines or a JSON array, one run a row"
    )
    parser.add_argument(
        "--out", type=options.path, metavar="JOURNAL", help="where to write it; without this, it only shows the mapping"
    )
    columns = parser.add_argument_group("columns", "Each is guessed from its name unless given. '' means none.")
    for name, role in ROLES.items():
        columns.add_argument(flag(name), metavar="COLUMN", help=role.meaning)
    parser.add_argument("--cost-unit", metavar="UNIT", help="tokens, seconds, USD or any other (default: guessed)")
    parser.add_argument("--utility-max", type=float, default=1.0, metavar="X", help="a perfect score (default 1)")
    parser.add_argument(
        "--agents", type=options.at_least(2), metavar="N", help="draw names such as chain and star for this many agents"
    )
    parser.add_argument("--embedder", metavar="MODEL", help="the encoder that made the table's vectors")


def _register_check(group: options.Commands) -> None:
    parser = options.add_command(group, "check", "test whether choosing by query beats the best fixed graph", _check)
    parser.add_argument("records", type=options.path, metavar="RECORDS", help="a journal, or a fitted folder")
    parser.add_argument("--kernel-only", action="store_true", help="leave out the MLP head and the selector")
    parser.add_argument("--profiles", type=options.path, metavar="FILE", help="the agents' profiles, one a line")
    _add_settings(parser, "the head whose best codes the selector scores")


def _register_fit(group: options.Commands) -> None:
    parser = options.add_command(group, "fit", "fit a prior to a journal of runs", _fit, saves_run=False)
    parser.add_argument("records", type=options.path, metavar="RECORDS", help="JSON Lines, one run a line")
    parser.add_argument("--out", type=options.path, required=True, metavar="FOLDER", help="where to write the prior")
    parser.add_argument(
        "--selector", action="store_true", help="also train the MLP head and the selector's proxy, as --head mlp does"
    )
    _add_settings(parser, "the head that answers queries")


def _register_predict(group: options.Commands) -> None:
    parser = options.add_command(group, "predict", "rank the graphs for a query", _predict)
    parser.add_argument("path", type=options.path, metavar="PATH", help="a fitted folder or a predictor file")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="one query")
    source.add_argument("--queries", type=options.path, metavar="FILE", help="JSON Lines with query (numbers) or text")
    parser.add_argument("--head", choices=HEADS, help="default: the one it was fitted with")
    parser.add_argument("--temperature", type=float, metavar="B", help="of the kernel head (default: the predictor's)")
    parser.add_argument(
        "--top",
        type=options.at_least(0),
        default=DEFAULT_TOP,
        metavar="M",
        help="codes to list, and for the selector to score (default %(default)s)",
    )
    parser.add_argument("--encoder", metavar="MODEL", help="for text (default: the one it was fitted with)")


def _add_settings(parser: argparse.ArgumentParser, head_meaning: str) -> None:
    defaults = Settings()
    parser.add_argument("--head", choices=HEADS, help=f"{head_meaning} (default {defaults.head})")
    for name, kind, metavar, meaning in (
        ("gamma", float, "G", "sharpness of the soft targets"),
        ("cost_weight", float, "L", "weight of cost in the reward"),
        ("temperature", float, "B", "larger is more local"),
        ("capacity", options.at_least(1), "K", "the most codes"),
        ("seed", options.at_least(0), "N", "for training the networks"),
    ):
        described = f"{meaning} (default {getattr(defaults, name)})"
        parser.add_argument(flag(name), type=kind, metavar=metavar, help=described)
    parser.add_argument(
        "--repeats",
        choices=REPEATS,
        help=f"average the runs of one task and team, or sum them as the crate does (default {defaults.repeats})",
    )
    parser.add_argument(
        "--encoder", metavar="MODEL", help=f"for text (default: the journal's embedder, else {DEFAULT_ENCODER})"
    )


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    return _given(arguments, *(setting.name for setting in fields(Settings)))


def _import(arguments: argparse.Namespace, terminal: Terminal) -> int:
    mapping = Mapping(
        _given(arguments, *ROLES), arguments.cost_unit, arguments.utility_max, arguments.agents, arguments.embedder
    )
    imported = terminal.run(import_runs, ImportRequest(arguments.table, arguments.out, mapping, arguments.force))
    if arguments.out:
        terminal.wrote(arguments.out)
    return present(imported, terminal)


def _fit(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = FitRequest(
        records=arguments.records,
        out=arguments.out,
        settings=Settings(**_given_settings(arguments)),
        encoder=arguments.encoder,
        force=arguments.force,
        compute=options.compute(arguments),
        selector=arguments.selector,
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
        head=arguments.head,
        compute=options.compute(arguments),
    )
    return finish(terminal.run(predict, request), arguments, terminal)


def _check(arguments: argparse.Namespace, terminal: Terminal) -> int:
    request = CheckRequest(
        records=arguments.records,
        changes=_given_settings(arguments),
        encoder=arguments.encoder,
        profiles=arguments.profiles,
        kernel_only=arguments.kernel_only,
        compute=options.compute(arguments),
    )
    return finish(terminal.run(check, request), arguments, terminal)
