"""What the terminal prints of the results of `audit`."""

from collections import defaultdict
from collections.abc import Sized
from dataclasses import replace
from itertools import islice

from engine.audit.diff.changes import SIGNS
from engine.audit.diff.result import Difference
from engine.audit.report import TYPE_HEADERS, by_type
from engine.audit.result import Audit
from engine.cli.summary_bridge import MOST_LINES, summarise
from engine.cli.terminal import Terminal
from engine.core.findings import STATUS_WORDS
from engine.core.wording import percent, size
from engine.models.tensors import natural_order

_MOST_NAMED = 8


@summarise.register
def _(audit: Audit, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(audit.summary())
    alike = defaultdict(list)  # the subjects of what is said of several, such as that there is no digest
    for finding in audit.readable_findings:
        if finding.status != "ok":
            alike[replace(finding, subject=finding.subject * (finding.status != "not_checked"))].append(finding.subject)
    for finding, subjects in islice(alike.items(), MOST_LINES):
        tone, word = STATUS_WORDS[finding.status]
        named = ", ".join(subjects[:_MOST_NAMED])
        named += f" and {len(subjects) - _MOST_NAMED:,} more" * (len(subjects) > _MOST_NAMED)
        terminal.line(f"{word}  {replace(finding, subject=named).sentence}", tone)
        for label, value in (("expected", finding.expected), ("found", finding.found), ("next", finding.next_step)):
            if value:
                terminal.line(f"    {label:<9}{value}")
    _say_the_rest(alike, terminal)
    if with_rows:
        print_contents(audit, terminal)


@summarise.register
def _(difference: Difference, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(difference.summary())
    most = None if with_rows else MOST_LINES
    if changes := sorted(difference.changes, key=lambda change: -change.rank):
        terminal.line()
        terminal.table(
            ["", "Tensor or file", "Relative change", "Largest", "Values changed", "A → B"],
            (
                [
                    SIGNS[change.status],
                    change.name,
                    change.relative_text,
                    change.distance.largest_text if change.distance else "",
                    percent(change.distance.changed_share) if change.distance else "",
                    change.forms + ", NaN or infinity" * bool(change.distance and change.distance.nonfinite_changes),
                ]
                for change in changes[:most]
            ),
        )
        _say_the_rest(() if with_rows else changes, terminal)
    if settings := difference.settings:
        terminal.line()
        rows = ([SIGNS[setting.status], setting.aspect, setting.name, setting.gist] for setting in settings[:most])
        terminal.table(["", "Part", "Setting", "A → B"], rows)
        _say_the_rest(() if with_rows else settings, terminal)


def _say_the_rest(items: Sized, terminal: Terminal) -> None:
    if len(items) > MOST_LINES:
        terminal.line(f"… and {len(items) - MOST_LINES:,} more; --json lists them all.")


def print_contents(audit: Audit, terminal: Terminal) -> None:
    if not (contents := audit.contents):
        return
    if tensors := sorted(contents.tensors, key=lambda tensor: natural_order(tensor.name)):
        terminal.line()
        rows = (
            [tensor.name, tensor.type, tensor.shape_text, size(tensor.byte_count), audit.shortened(tensor.file)]
            for tensor in tensors
        )
        terminal.table(["Tensor", "Type", "Shape", "Size", "File"], rows)
        terminal.line()
        terminal.table(TYPE_HEADERS, by_type(tensors))
    for name, template in contents.chat_templates.items():
        terminal.line(f"\n{name}:\n{template}")
