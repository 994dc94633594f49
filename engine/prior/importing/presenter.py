"""An import is described by how the columns were read, and which rows were left out."""

from collections.abc import Callable, Iterator

from engine.core.document import Block, Column, Hint, Section, Table, Text
from engine.core.files import user_path
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.shell import command_line
from engine.core.wording import count, visible
from engine.prior.history import UNKNOWN_UNIT
from engine.prior.importing.job import Import
from engine.prior.importing.roles import ROLES


class ImportPresenter(Presenter[Import]):
    def verdict(self) -> Summary:
        imported = self.result
        if not (history := imported.history):
            return Summary("bad", "Cannot import", imported.failure.cause if imported.failure else "")
        cost = f"cost in {history.cost_unit}" if "cost" in imported.mapping.columns else "no cost"
        if history.cost_unit == UNKNOWN_UNIT:
            cost = "cost in a unit that is not stated"
        headline = f"{history.amounts}, with {cost}."
        badge = "Imported" if imported.out else "Preview"
        if imported.bad_rows:
            return Summary("caution", badge, f"{headline} It leaves out {count(len(imported.bad_rows), 'bad row')}.")
        return Summary("good", badge, headline)

    def sections(self) -> Iterator[Section]:
        columns, out = self.result.mapping.columns, self.result.out
        mapping = [[visible(name), ROLES[role].label, ROLES[role].flag] for role, name in columns.items()]
        blocks: list[Block] = [
            self.verdict(),
            *([Text(visible(self.result.layout))] if self.result.layout else []),
            Table.of(["Column", "Read as", "Set by"], mapping),
            self.bad_rows_table(),
        ]
        if out:
            command = command_line("prior", "check", user_path(out))
            blocks.append(Hint(f"To see whether choosing by query pays: {command}"))
        else:
            blocks.append(Hint("Nothing was written. If the columns are right, add --out JOURNAL."))
        yield Section("", blocks)

    def bad_rows_table(self, reword: Callable[[str], str] = str) -> Table:
        """List the rows that were left out. A form rewords the messages, which name the file and its flags."""
        rows = self.result.bad_rows
        title = f"{count(len(rows), 'bad row')}, left out"
        column = Column(title, lambda row: visible(reword(rows[row].message)), stretch=True)
        return Table([column], len(rows), noun="bad row", rest_in="--json")
