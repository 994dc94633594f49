"""BRIDGE: the printers of the results that have no presenter yet."""

from functools import singledispatch
from importlib import import_module

from engine.cli.terminal import Terminal
from engine.core.catalogue import job_for
from engine.core.results import Result

MOST_LINES = 40  # of any one list


@singledispatch
def summarise(result: Result, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(result.summary())


def print_unconverted(result: Result, terminal: Terminal, with_rows: bool) -> bool:
    job = job_for(result.kind)
    if job.is_converted:
        return False
    import_module(f"engine.cli.summary_{job.panel.lower()}")
    summarise(result, terminal, with_rows)
    return True
