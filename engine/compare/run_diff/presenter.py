"""The difference between two runs is described from the first to the second."""

from collections.abc import Iterator

from engine.compare.analysis.statistics import Pair
from engine.compare.display import phrases
from engine.compare.run_diff.result import Movement, RunDiff
from engine.core.document import CellInterval, Column, Section, Sheet, Table, Text
from engine.core.presenter import Presenter
from engine.core.results import Summary, Tone
from engine.core.wording import count, number, visible, with_interval


class RunDiffPresenter(Presenter[RunDiff]):
    def verdict(self) -> Summary:
        result, movements = self.result, self.result.movements
        if not any(one.rows for one in movements):
            return Summary(
                "neutral", "Unchanged", f"In every pair, all {count(result.row_count, 'row')} have the same KL."
            )
        broken = [one for one in movements if one.rows and None in one.rows[0].kl]
        changed = [one for one in movements if one.pair.is_measurable]
        if broken:
            return Summary("bad", "Non-finite rows", f"{broken[0].label} has rows with a finite KL in only one run.")
        if not changed:
            badge = "No measurable difference" if movements[0].pair.interval else "Too few sequences"
            return Summary("neutral", badge, phrases.pair_sentence(movements[0].pair))
        largest = max(changed, key=lambda one: one.pair.gap[0])
        way = "closer to" if _tone(largest.pair) == "good" else "farther from"
        sentence = (
            f"In {result.names[1]}, {largest.label} is {way} the reference than in {result.names[0]}, "
            f"by {with_interval(*largest.pair.gap)} in mean KL."
        )
        return Summary("neutral", f"{len(changed)} of {count(len(movements), 'pair')} moved", sentence)

    def sections(self) -> Iterator[Section]:
        yield Section("", [self.verdict(), self._pairs()], printed_last=True)
        for one in self.result.movements:
            if one.rows:
                yield Section(one.label, [self._rows(one)])

    def sheet(self) -> Sheet:
        rows = ((one.label, row.row, *row.kl, row.text) for one in self.result.movements for row in one.rows)
        return Sheet(("pair", "row", "kl_a", "kl_b", "context"), rows)

    def _pairs(self) -> Table:
        """Each difference reads from the first run to the second, which is the opposite of a `Pair`'s sign."""
        lines = [
            (one, change, change.pair)
            for one in self.result.movements
            for change in (one.whole, *(one.sets if len(one.sets) > 1 else ()))
        ]
        changes = [
            (-(pair.mean_kl_difference or 0), *(-end for end in (pair.interval or ())[::-1])) for *_, pair in lines
        ]

        def mean(side: int) -> Column:
            return Column(
                f"Mean KL in {self.result.names[side]}",
                lambda row: number(lines[row][1].mean_kl[side]),
                numeric=True,
            )

        def change(row: int) -> str:
            value, *ends = (part + 0.0 for part in changes[row])
            return with_interval(value, (ends[0], ends[1]) if ends else None)

        def outcome(row: int) -> Text:
            pair = lines[row][2]
            words = "too few sequences" if pair.interval is None else "no measurable difference"
            return Text({"good": "closer", "caution": "farther"}.get((tone := _tone(pair)) or "", words), tone)

        columns = [
            Column("Candidate", lambda row: "" if lines[row][1].name else visible(lines[row][0].label)),
            Column("Rows", lambda row: visible(lines[row][1].name) or "all"),
            mean(0),
            mean(1),
            Column("Change (95 % interval)", change, numeric=True),
            Column("", lambda _: "", drawing=CellInterval(changes, lambda row: _tone(lines[row][2])), stretch=True),
            Column("Now", outcome),
        ]
        return Table(columns, len(lines))

    def _rows(self, movement: Movement) -> Table:
        rows, (first, second) = movement.rows, self.result.names
        columns = [
            Column("Row", lambda n: f"{rows[n].row:,}", [row.row for row in rows], numeric=True),
            Column(f"KL in {first}", lambda n: number(rows[n].kl[0]), numeric=True),
            Column(f"KL in {second}", lambda n: number(rows[n].kl[1]), numeric=True),
            Column("Context", lambda n: Text(visible(rows[n].text), fixed=True), stretch=True, elide_start=True),
            Column("Top token", lambda n: Text(" → ".join(dict.fromkeys(rows[n].tokens)), fixed=True)),
        ]
        return Table(columns, len(rows), "The rows that moved most", most_printed=5, most_reported=20)


def _tone(pair: Pair) -> Tone | None:
    if not pair.is_measurable:
        return None
    return "good" if (pair.mean_kl_difference or 0) > 0 else "caution"
