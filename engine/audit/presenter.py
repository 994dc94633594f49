"""An audit is described by its verdict, its findings, and what the artifact holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from engine.audit.result import FINDING_KEYS, Audit, Contents
from engine.core import jsonio
from engine.core.document import Block, CellBar, Column, Heading, Hint, Section, Sheet, Table, Text
from engine.core.findings import STATUS_WORDS, Finding
from engine.core.presenter import Presenter, failures_first, findings_table, name_column
from engine.core.results import Summary
from engine.core.wording import count, excerpt, size, visible
from engine.models import hub_cache
from engine.models.description import flatten
from engine.models.tensors import Tensor, natural_order

IN_JSON = "an export as JSON"

_MOST_NAMED = 2  # in a headline, after the first failure
_MOST_PRINTED = 40  # findings
_MOST_SUBJECTS = 8  # of one printed finding
_LONGEST_NAME = 200  # room for a snapshot's path, which the headline then shortens
_LONGEST_VALUE = 200
_INDEX = re.compile(r"(?<=\.)\d+(?=\.)")


class AuditPresenter(Presenter[Audit]):
    lists_warnings = True

    def verdict(self) -> Summary:
        audit, contents = self.result, self.result.contents
        counts = Counter(finding.status for finding in audit.findings)
        figures = [
            ("Digests that match", f"{audit.matching_digests:,}"),
            ("Failures", f"{counts['failed']:,}"),
            ("Warnings", f"{counts['warning']:,}"),
            ("Not checked", f"{counts['not_checked']:,}"),
        ]
        if contents:
            figures += [("Files", f"{contents.file_count:,}"), ("Size", size(contents.byte_count))]
            if contents.parameters:
                label = "Adapter parameters" if contents.adapter and not contents.models else "Parameters"
                figures.append((label, f"{contents.parameters:,}"))
            if contents.origin:
                figures.append(("Commit", contents.origin.partition("@")[2][:7]))
        if audit.verdict == "failed":
            return Summary("bad", "Failed", visible(_failure_headline(self.findings)), tuple(figures))
        if audit.doubts:
            verdict = Summary("caution", "Unverified", _doubt_headline(audit))
        elif not audit.matching_digests:
            headline = f"{audit.title} is well formed, but has no digest to check it against."
            verdict = Summary("caution", "Unverified", headline)
        elif contents:
            verdict = _download_verdict(contents, audit.title)
        else:
            verdict = _linked_verdict(audit, counts["not_checked"])
        headline = " ".join([verdict.headline, *_caveats(audit, counts["warning"])])
        return replace(verdict, headline=visible(self.shortened(headline)), figures=tuple(figures))

    def sections(self) -> Iterator[Section]:
        audit = self.result
        yield Section("", [self.verdict(), *_printed_findings(self.findings)])
        yield Section("Findings", [_findings_with_advice(self.findings)], printed=False)
        if audit.links:
            links = [
                (visible(link.source), audit.roles.get(link.target, link.target), link.status) for link in audit.links
            ]
            yield Section(
                "Links between documents", [Table.of(["Document", "Names the", "Link"], links)], printed=False
            )
        if matches := [finding for finding in self.findings if finding.is_digest and finding.status == "ok"]:
            columns = [
                Column("Subject", lambda row: visible(matches[row].subject)),
                Column("Digest", lambda row: Text(matches[row].found or "", fixed=True)),
            ]
            yield Section("Digests that match", [Table(columns, len(matches), rest_in=IN_JSON)], printed=False)
        if audit.contents and audit.contents.tensors:
            yield Section("Tensors", self._tensor_blocks(), detail=True)
        if self.documents:
            tables = (_fields_table(name, document) for name, document in self.documents.items())
            yield Section("Metadata", tables, printed=False)
        if self.chat_templates:
            blocks: list[Block] = []
            for name, template in self.chat_templates:
                if len(self.chat_templates) > 1:
                    blocks.append(Heading(visible(name)))
                blocks.append(Text(visible(template, keep="\n"), fixed=True))
            yield Section("Chat template", blocks, detail=True)

    def sheet(self) -> Sheet:
        rows = ([getattr(finding, key) for key in FINDING_KEYS] for finding in self.result.findings)
        return Sheet(FINDING_KEYS, rows)

    def shortened(self, text: str) -> str:
        """Replace the long paths of a cache's snapshots with their models' names."""
        return hub_cache.shortened(text, self._snapshot_labels) if self._snapshot_labels else text

    @cached_property
    def findings(self) -> Sequence[Finding]:
        """These are the findings as a person is shown them. JSON and CSV keep each subject's whole path."""
        if not self._snapshot_labels:
            return self.result.findings
        return [
            replace(finding, subject=self.shortened(finding.subject), message=self.shortened(finding.message))
            for finding in self.result.findings
        ]

    @property
    def documents(self) -> dict[str, Any]:
        return {self.shortened(name): document for name, document in self.result.documents.items()}

    @property
    def chat_templates(self) -> list[tuple[str, str]]:
        templates = self.result.contents.chat_templates if self.result.contents else {}
        return [(self.shortened(name), template) for name, template in templates.items()]

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The rows of `tensor_table` are numbered in this order."""
        tensors = self.result.contents.tensors if self.result.contents else ()
        return sorted(tensors, key=lambda tensor: natural_order(tensor.name))

    def tensor_table(self) -> Table:
        """A report lists a tensor that every layer has only once, because one by one they would fill pages."""
        rows = self.tensors
        patterns = [(_INDEX.sub("*", tensor.name), tensor.type, tensor.shape) for tensor in rows]
        repeats = Counter(patterns)
        sizes = [tensor.byte_count for tensor in rows]
        largest = max(*sizes, 1)

        def first_of_each_pattern(limit: int) -> list[int]:
            return sorted({patterns[row]: row for row in reversed(range(len(rows)))}.values())[:limit]

        bar = CellBar(lambda row: sizes[row] / largest)
        columns = [
            name_column("Tensor", [tensor.name for tensor in rows]),
            Column("Type", lambda row: visible(rows[row].type), [tensor.type for tensor in rows]),
            Column("Shape", lambda row: rows[row].shape_text, [tensor.elements for tensor in rows], numeric=True),
            Column("Size", lambda row: size(sizes[row]), sizes, numeric=True, width=120, drawing=bar),
            Column("Tensors like it", lambda row: f"{repeats[patterns[row]]:,}", numeric=True, secondary=True),
            Column("File", lambda row: visible(self.shortened(rows[row].file)), secondary=True, width=260),
        ]
        title = "One tensor for all that differ only in the numbers in their names"
        return Table(columns, len(rows), title, noun="tensor", first=first_of_each_pattern, rest_in=IN_JSON)

    def type_table(self) -> Table:
        """Total the tensors of each type, with the type that takes most room first."""
        amounts, values, sizes = Counter[str](), Counter[str](), Counter[str]()
        for tensor in self.tensors:
            amounts[tensor.type] += 1
            values[tensor.type] += tensor.elements
            sizes[tensor.type] += tensor.byte_count
        rows = [
            (visible(name), f"{amounts[name]:,}", f"{values[name]:,}", size(room)) for name, room in sizes.most_common()
        ]
        return Table.of(["Type", "Tensors", "Values", "Size"], rows, numeric=(1, 2, 3), title="All tensors, by type")

    def _tensor_blocks(self) -> Iterator[Block]:
        yield self.tensor_table()
        yield self.type_table()

    @cached_property
    def _snapshot_labels(self) -> dict[str, str]:
        return hub_cache.snapshot_labels(finding.subject for finding in self.result.findings)


def _findings_with_advice(findings: Sequence[Finding]) -> Table:
    """Follow each message with its next step and values, which the window shows beside the selected finding."""
    table, rows = findings_table(findings), failures_first(findings)

    def in_full(row: int) -> str:
        finding, lines = rows[row], [rows[row].message]
        if finding.status != "ok":
            values = (("Expected", finding.expected), ("Found", finding.found))
            lines += [finding.next_step, *(f"{label}: {value}" for label, value in values if value)]
        return "\n".join(visible(line) for line in lines if line)

    columns = [replace(column, cell=in_full) if column.title == "Finding" else column for column in table.columns]
    return replace(table, columns=columns)


def first_and_others(names: Sequence[str]) -> str:
    first = excerpt(names[0], _LONGEST_NAME)
    return f"{first} and {count(len(names) - 1, 'other file')}" if names[1:] else first


def _printed_findings(findings: Sequence[Finding]) -> Iterator[Hint]:
    """The terminal leaves out what passed, and says once what could not be checked for several files."""
    subjects = defaultdict(list)
    for finding in findings:
        if finding.status != "ok":
            said = replace(finding, subject="") if finding.status == "not_checked" else finding
            subjects[said].append(finding.subject)
    for finding, names in islice(subjects.items(), _MOST_PRINTED):
        tone, word = STATUS_WORDS[finding.status]
        yield Hint(f"{word}  {replace(finding, subject=first_few(names, _MOST_SUBJECTS)).sentence}", tone)
        for label, value in (("expected", finding.expected), ("found", finding.found), ("next", finding.next_step)):
            if value:
                yield Hint(f"    {label:<9}{value}")
    if len(subjects) > _MOST_PRINTED:
        yield Hint(f"… and {len(subjects) - _MOST_PRINTED:,} more; --json lists them all.")


def _fields_table(name: str, document: Any) -> Table:
    fields = list(flatten(document).items())

    def value_text(row: int) -> Text:
        _, value = fields[row]
        text = value if isinstance(value, str) else jsonio.dumps(value)
        return Text(visible(excerpt(text, _LONGEST_VALUE)), fixed=True)

    columns = [Column("Field", lambda row: visible(fields[row][0])), Column("Value", value_text)]
    return Table(columns, len(fields), visible(name), noun="field", rest_in=IN_JSON)


def first_few(names: Sequence[str], most: int) -> str:
    named = ", ".join(names[:most])
    return f"{named} and {len(names) - most:,} more" if len(names) > most else named


def _failure_headline(findings: Sequence[Finding]) -> str:
    first, *others = (finding for finding in findings if finding.status == "failed")
    if not others:
        return first.sentence
    subjects = list(dict.fromkeys(excerpt(other.subject, 60) for other in others if other.subject != first.subject))
    headline = f"{first.sentence} In all, {1 + len(others):,} checks failed."
    return f"{headline} Also at fault: {first_few(subjects, _MOST_NAMED)}." if subjects else headline


def _doubt_headline(audit: Audit) -> str:
    sentences = list(audit.doubts[:_MOST_NAMED])
    if rest := audit.doubts[_MOST_NAMED:]:
        sentences.append(f"There {'are' if rest[1:] else 'is'} {count(len(rest), 'more reason')} like these.")
    if not audit.matching_digests:
        sentences.append(f"No digest vouches for {audit.title}.")
    elif audit.contents and audit.contents.gaps:
        sentences.append(_download_verdict(audit.contents, audit.title).headline)
    else:
        sentences.append(f"Nothing in {audit.title} was found to be damaged.")
    return " ".join(sentences)


def _linked_verdict(audit: Audit, not_checked: int) -> Summary:
    """Word the verdict on an artifact that is not a download, when digests match and nothing failed."""
    if absent := list(dict.fromkeys(audit.roles[link.target] for link in audit.links if link.status == "absent")):
        others = f"and {count(len(absent) - 1, 'other kind')} of linked file are" if absent[1:] else "is"
        headline = f"What {audit.title} holds is intact, but the {absent[0]} {others} missing."
        return Summary("caution", "Verified, but incomplete", headline)
    caveat = f", with {count(not_checked, 'thing')} that could not be checked" if not_checked else ""
    return Summary("good", "Verified", f"{audit.title} is intact as far as its digests reach{caveat}.")


def _download_verdict(contents: Contents, title: str) -> Summary:
    """Word the verdict on a download, when digests match and nothing failed."""
    matches, gaps = _what_matches(contents), contents.gaps
    if contents.left_out_by:
        unlisted = f"{contents.left_out_by} does not list {first_and_others(gaps)}"
        headline = f"{unlisted}, which may have been added afterwards. In {title}, {matches}."
        return Summary("caution", "Unverified", headline)
    if contents.has_only_bare_weights:
        headline = f"No digest vouches for any of the weights in {title}, such as {first_and_others(gaps[:1])}"
        return Summary("caution", "Unverified", f"{headline}, though {matches}.")
    if names := gaps or contents.lesser_gaps:
        headline = f"No digest vouches for {first_and_others(names)} in {title}, though {matches}."
        return Summary("caution", "Unverified" if gaps else "Verified, but incomplete", headline)
    if contents.signer:
        headline = f"{title} is intact and authentic: {matches}, and your key made the signature."
        return Summary("good", "Verified and signed", headline)
    if contents.is_weak:
        headline = f"{title} shows no accidental damage: {matches}, but only by MD5 or SHA-1, which can be forged."
        return Summary("caution", "Verified, weakly", headline)
    return Summary("good", "Verified", f"{title} is intact: {matches}. That does not show who made it.")


def _what_matches(contents: Contents) -> str:
    evidence, checked = contents.evidence, contents.file_count - contents.without_digest
    joiner = " or " if contents.pinned and not contents.is_closed else " and "  # a pasted digest is of one file
    sources = joiner.join(evidence) if len(evidence) <= 3 else f"{len(evidence):,} sources of digests"
    if contents.without_digest:
        verb = "matches" if checked == 1 else "match"
        return f"{checked:,} of its {count(contents.file_count, 'file')} {verb} {sources}"
    if checked <= 1:
        return f"it matches {sources}"
    return f"both files match {sources}" if checked == 2 else f"all {checked:,} files match {sources}"


def _caveats(audit: Audit, warning_count: int) -> Iterator[str]:
    """Give the sentences that follow the headline."""
    if contents := audit.contents:
        if contents.adapter and contents.models:
            yield f"Beside its model it holds {contents.adapter.phrase}."
        elif contents.adapter:
            yield f"It is {contents.adapter.phrase}, and not a whole model."
        if contents.pinned:
            reach = "the whole folder" if contents.is_closed else "that file alone"
            yield f"Your digest is that of {first_and_others([contents.pinned])}, and pins {reach}."
        if contents.may_lack_files:
            yield f"Whether any {'other file' if audit.doubts else 'file'} is missing is not known."
        if contents.runs_code:
            yield f"{first_and_others(contents.runs_code)} would run code if loaded."
    if warning_count:
        yield f"It has {count(warning_count, 'warning')} to read."
