"""A presenter describes a result once. The terminal, the window and reports all render that description."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, TypeVar, get_args

from engine.core.catalogue import job_for
from engine.core.document import Column, Section, Sheet, Table, Text
from engine.core.findings import STATUS_ORDER, STATUS_WORDS, Finding
from engine.core.results import Result, Summary
from engine.core.wording import visible

R = TypeVar("R", bound=Result)


class Presenter(ABC, Generic[R]):
    """Each kind of result has a subclass, which the catalogue names."""

    lists_warnings: ClassVar[bool] = False  # among its findings, so that they need not be shown apart
    result_type: ClassVar[type[Result]]

    def __init_subclass__(cls) -> None:
        """Note the result that it is declared for, as in `Presenter[Audit]`. That is how a run file finds its class."""
        super().__init_subclass__()
        if bases := vars(cls).get("__orig_bases__"):
            cls.result_type = get_args(bases[0])[0]

    def __init__(self, result: R) -> None:
        self.result = result

    @abstractmethod
    def verdict(self) -> Summary: ...

    def sections(self) -> Iterable[Section]:
        """Describe the whole result. Each renderer adds the title, the warnings and the provenance as it needs them."""
        return [Section("", [self.verdict()])]

    def sheet(self) -> Sheet | None:
        """Give the rows that are exported as CSV, if there are any."""
        return None

    @property
    def warnings(self) -> Sequence[str]:
        """Return the warnings that are shown apart from the sections."""
        return () if self.lists_warnings else self.result.warnings


def presenter_for(result: Result) -> Presenter[Any]:
    presenter: Presenter[Any] = job_for(result.kind).presenter_type(result)
    return presenter


def failures_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: STATUS_ORDER.index(finding.status))


def status_text(finding: Finding) -> Text:
    tone, word = STATUS_WORDS[finding.status]
    return Text(word, tone)


def name_column(title: str, names: Sequence[str]) -> Column:
    """List tensors or files, with room for a long tensor's name. They sort in the order given."""
    return Column(title, lambda row: visible(names[row]), range(len(names)), stretch=True, width=340, elide_start=True)


def findings_table(findings: Iterable[Finding]) -> Table:
    """Its rows are numbered in the order of `failures_first`."""
    rows = failures_first(findings)
    subjects = [finding.subject for finding in rows]
    columns = [
        Column("Status", lambda row: status_text(rows[row]), range(len(rows))),
        Column("Subject", lambda row: visible(subjects[row]), subjects, elide_start=True),
        Column("Finding", lambda row: visible(rows[row].message), stretch=True),
    ]
    return Table(columns, len(rows), noun="finding", rest_in="an export as JSON")
