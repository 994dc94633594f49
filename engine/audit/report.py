"""What an audit's reports say."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from engine.audit.result import Audit
from engine.core import jsonio
from engine.core.document import Block, Facts, Heading, Section, Table, Text
from engine.core.findings import STATUS_WORDS, Finding
from engine.core.wording import count, excerpt, size, visible
from engine.models.description import flatten
from engine.models.tensors import Tensor, natural_order

Item = TypeVar("Item")

MOST_ROWS = 500  # of any one table
TYPE_HEADERS = ["Type", "Tensors", "Values", "Size"]

_LONGEST_VALUE = 200
_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")


def sections(audit: Audit) -> Iterator[Section]:
    yield Section("", [audit.summary()])
    yield Section("Findings", table(["Status", "Subject", "Finding"], audit.readable_findings, _finding_row))
    if audit.links:
        rows = [[visible(link.source), audit.roles.get(link.target, link.target), link.status] for link in audit.links]
        yield Section("Links between documents", table(["Document", "Names the", "Link"], rows, list))
    if digests := [finding for finding in audit.readable_findings if finding.is_digest and finding.status == "ok"]:
        yield Section("Digests that match", table(["Subject", "Digest"], digests, _digest_row))
    if not (contents := audit.contents):
        return
    if contents.tensors:
        totals = Table.of(TYPE_HEADERS, by_type(contents.tensors), numeric=(1, 2, 3))
        headers = ["Tensor", "Count", "Type", "Shape", "Size of each"]
        yield Section("Tensors", [totals, *table(headers, _alike(contents.tensors), _tensor_row, numeric=(1, 3, 4))])
    blocks: list[Block] = []
    for name, document in audit.documents.items():
        blocks += [Heading(visible(audit.shortened(name))), *table([], list(flatten(document).items()), _field_row)]
    for name, template in contents.chat_templates.items():
        blocks += [Heading(visible(audit.shortened(name))), Text(visible(template, keep="\n"), fixed=True)]
    if blocks:
        yield Section("Metadata", blocks)


def table(
    headers: list[str], items: Sequence[Item], row_of: Callable[[Item], list[str | Text]], numeric: tuple[int, ...] = ()
) -> list[Block]:
    """A table of the first items, which says so if there are more."""
    rest = Text(f"… and {count(len(items) - MOST_ROWS, 'more row')}, which an export as JSON holds.", muted=True)
    rows = [row_of(item) for item in items[:MOST_ROWS]]
    shown = Table.of(headers, rows, numeric) if headers else Facts([(label, value) for label, value in rows])
    return [shown, rest] if len(items) > MOST_ROWS else [shown]


def by_type(tensors: Sequence[Tensor]) -> list[list[str]]:
    """Rows under `TYPE_HEADERS`, with the type that takes most room first."""
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.type].append(tensor)
    totals = {name: sum(tensor.byte_count for tensor in group) for name, group in groups.items()}
    return [
        [
            visible(name),
            f"{len(groups[name]):,}",
            f"{sum(tensor.elements for tensor in groups[name]):,}",
            size(totals[name]),
        ]
        for name in sorted(groups, key=totals.__getitem__, reverse=True)
    ]


def _finding_row(finding: Finding) -> list[str | Text]:
    tone, word = STATUS_WORDS[finding.status]
    lines = [finding.message]
    if finding.status != "ok":
        values = (("Expected", finding.expected), ("Found", finding.found))
        lines += [finding.next_step, *(f"{label}: {value}" for label, value in values if value)]
    return [Text(word, tone), visible(finding.subject), "\n".join(visible(line) for line in lines if line)]


def _digest_row(finding: Finding) -> list[str | Text]:
    return [visible(finding.subject), Text(finding.found or "", fixed=True)]


def _alike(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    """Those that differ only in the numbers in their names, such as their layer's. One by one they fill pages."""
    groups = defaultdict(list)
    for tensor in sorted(tensors, key=lambda tensor: natural_order(tensor.name)):
        groups[_INDEX.sub("*", tensor.name), tensor.type, tensor.shape].append(tensor)
    return list(groups.values())


def _tensor_row(alike: list[Tensor]) -> list[str | Text]:
    first = alike[0]
    name = first.name if first.name == alike[-1].name else _INDEX.sub("*", first.name)
    return [visible(name), f"{len(alike):,}", visible(first.type), first.shape_text, size(first.byte_count)]


def _field_row(field: tuple[str, object]) -> list[str | Text]:
    key, value = field
    text = value if isinstance(value, str) else jsonio.dumps(value)
    return [visible(key), Text(visible(excerpt(text, _LONGEST_VALUE)), fixed=True)]
