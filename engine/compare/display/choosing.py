"""The choice among several candidates is shown as one sentence, one chart and one table."""

from collections.abc import Callable
from pathlib import PureWindowsPath

import numpy as np

from engine.compare.analysis.candidate import Candidate, kinds_in
from engine.compare.analysis.choice import Contender, rows_to_settle
from engine.compare.analysis.statistics import MIN_SEQUENCES_FOR_INTERVAL, Aggregate, Pair
from engine.compare.display import phrases
from engine.compare.display.charts import FLOOR_DECADE, height_of
from engine.compare.result import Comparison
from engine.core.chart import Axis, Chart, Intervals, Labels, Line, Mark, Points, Rule, Targets
from engine.core.document import Column, Table, Text
from engine.core.wording import count, excerpt, number, percent, size, visible

_MOST_ROWS_NAMED = 10**8  # more than a comparison can hold
_LONGEST_LABEL = 32  # characters, beside a dot


def limit_text(byte_count: int) -> str:
    """Unlike a size, a limit is not rounded: a file must be seen to fit under it."""
    scale, unit = next(((s, u) for s, u in ((1e9, "GB"), (1e6, "MB")) if byte_count >= s), (1e3, "kB"))
    return f"{byte_count / scale:,.9g} {unit}"


def taken(comparison: Comparison) -> Contender | None:
    choice = comparison.choice
    return choice.under(choice.limit(comparison.size_limit_bytes)) if choice.is_open else None


def advice(comparison: Comparison) -> str:
    """Say which candidate to take, and the one thing more that most bears on that. There may be no sizes to go by."""
    choice, labels = comparison.choice, comparison.labels
    if not (choice.is_open and (frontier := choice.frontier)):
        return ""
    limit = limit_text(choice.limit(comparison.size_limit_bytes))
    if (best := taken(comparison)) is None:
        smallest = f"{labels[frontier[0].name]}, at {size(frontier[0].size_bytes)}"
        return f"There is nothing to take under {limit}. The smallest that can be taken is {smallest}."
    sentence = f"Under {limit}, take {labels[best.name]}."
    if all(pair.interval is None for pair in comparison.pairs):
        return f"{sentence} That is not certain, since it takes {MIN_SEQUENCES_FOR_INTERVAL} sequences to be sure."
    for name, pair in choice.ties(best.name):
        if (other := choice.contenders.get(name)) and not other.flaw and other.size_bytes < best.size_bytes:
            saved = size(best.size_bytes - other.size_bytes)
            return f"{sentence} {labels[name]} is {saved} smaller, and {_tie(comparison, pair, 'it')}."
    for one in choice.contenders.values():
        if not one.flaw and (other := choice.dominating(one.name)) and other.size_bytes < one.size_bytes:
            return f"{sentence} {labels[one.name]} is larger than {labels[other.name]} and no closer to the reference."
    return sentence


def details(comparison: Comparison, candidate: Candidate) -> str:
    """Say what a file is made of, and which others it cannot be told from."""
    labels, storage = comparison.labels, candidate.storage
    label, sentences = labels[candidate.name], []
    if storage and storage.makeup:
        file = PureWindowsPath(candidate.model.argument).name if candidate.model else candidate.name  # either slash
        subject = label if label == candidate.name else f"{label} is {file}, and"
        sentences.append(f"{subject} holds {storage.makeup_text}.")
    for name, pair in [tie for tie in comparison.choice.ties(candidate.name) if tie[1].interval][:2]:
        sentences.append(f"{label} {_tie(comparison, pair, labels[name])}.")
    return " ".join(sentences)


def _tie(comparison: Comparison, pair: Pair, other: str) -> str:
    if pair.interval is None:
        return f"was measured on too few sequences to be told from {other}"
    if pair.interval == (0, 0):
        return f"has the same KL as {other}"
    more = _more_rows(comparison, pair)
    return f"cannot be told from {other}" + (f": about {count(more, 'more row')} would settle it" if more else "")


def _more_rows(comparison: Comparison, pair: Pair) -> int | None:
    more = rows_to_settle(pair, len(comparison.layout))
    return more if more and more <= _MOST_ROWS_NAMED else None


def note(comparison: Comparison, candidate: Candidate) -> Text:
    """Say in a few words where a candidate stands."""
    choice, labels, name = comparison.choice, comparison.labels, candidate.name
    if comparison.failures_of(candidate):
        return Text("failed the gate", "bad")
    if candidate.mismatches:
        return Text(f"mismatch in {kinds_in(candidate.mismatches)}", "caution")
    standing = next(one for one in comparison.standings if comparison.candidates[one.index] is candidate)
    if standing.place is None:
        return Text(phrases.standing_text(standing, candidate), "caution")
    if (own := choice.contenders.get(name)) and own.flaw:
        return Text(own.flaw, "caution")
    words = []
    if ties := [(other, pair) for other, pair in choice.ties(name) if pair.interval]:
        other, pair = ties[0]
        more = _more_rows(comparison, pair)
        words.append(f"ties with {labels[other]}" + (f" (about {more:,} more rows to tell)" if more else ""))
    elif smaller := choice.dominating(name):
        words.append(f"no closer than {labels[smaller.name]}")
    if own and own is taken(comparison):
        return Text("; ".join(["take this", *words]), "good")
    return Text("".join(words), muted=True)


def table(comparison: Comparison) -> Table:
    """List the candidates, the closest first. A row's number is the candidate's index in the comparison."""
    candidates, choice = comparison.candidates, comparison.choice
    beaten = [choice.dominating(one.name) is not None for one in candidates]
    totals = [one.aggregate for one in candidates]

    def figure(
        title: str, values: list[float | None], spell: Callable[[int], str], *, secondary: bool = False
    ) -> Column:
        keys = np.array(values, float)
        return Column(title, lambda n: Text(spell(n), muted=beaten[n]), keys, numeric=True, secondary=secondary)

    def kl(title: str, values: list[float | None], *, secondary: bool = False) -> Column:
        return figure(title, values, lambda n: phrases.kl_text(candidates[n], values[n]), secondary=secondary)

    def means(of: list[Aggregate]) -> list[float | None]:
        return [one.mean_kl_reference_to_native for one in of]

    def interval(n: int) -> Text:
        ends = totals[n].mean_kl_interval
        return Text((" to " if ends[0] < 0 else "–").join(map(number, ends)) if ends else "n/a", muted=beaten[n])

    names = [visible(comparison.labels[one.name]) for one in candidates]
    sizes: list[float | None] = [one.size_bytes for one in candidates]
    bits = [one.storage.bits_per_weight if one.storage else None for one in candidates]
    rates = [one.top1_match_rate for one in totals]
    columns = [Column("File" if all(sizes) else "Candidate", lambda n: Text(names[n], muted=beaten[n]), names)]
    if any(sizes):
        columns.append(figure("Size", sizes, lambda n: size(value) if (value := sizes[n]) else "n/a"))
    if any(bits):
        columns.append(figure("Bits", bits, lambda n: f"{bits[n]:.2f}" if bits[n] else "n/a"))
    columns += [
        kl("Mean KL", means(totals)),
        Column("95 % interval", interval, numeric=True, secondary=True),
        kl("p99", [one.p99_kl_reference_to_native for one in totals]),
        figure("Same top", rates, lambda n: percent(rates[n])),
    ]
    if len(sets := comparison.layout.sets) > 1:
        by_set = [comparison.set_totals[one.name] for one in candidates]
        columns += [kl(visible(excerpt(one.name, 20)), means([of[one.name] for of in by_set])) for one in sets]
    notes = [note(comparison, one) for one in candidates]
    columns.append(Column("Note", notes.__getitem__, stretch=True, width=200))
    return Table(columns, [standing.index for standing in comparison.standings], noun="candidate")


def chart(comparison: Comparison) -> Chart | None:
    """Each point leads to its candidate. There is no chart unless two have both a size and a mean KL."""
    if not (choice := comparison.choice).is_open:
        return None
    contenders, best = list(choice.contenders.values()), taken(comparison)
    index_of = {one.name: index for index, one in enumerate(comparison.candidates)}
    indices = [index_of[one.name] for one in contenders]
    scale, unit = unit_for(contenders[-1].size_bytes)
    x, y = (
        np.array([one.size_bytes / scale for one in contenders]),
        height_of(np.array([one.mean_kl for one in contenders])),
    )
    ends = [comparison.candidates[index].aggregate.mean_kl_interval or (np.nan, np.nan) for index in indices]
    lows, highs = height_of(np.array(ends)).T
    on_frontier = np.array([one in choice.frontier for one in contenders])
    is_flawed, is_taken = np.array([(bool(one.flaw), one is best) for one in contenders]).T
    on_frontier_too, is_beaten = on_frontier & ~is_taken, ~on_frontier & ~is_flawed
    points = [
        Points(x[is_taken], y[is_taken], shape="star", size=1.5, colour="good", label="take this"),
        Points(x[on_frontier_too], y[on_frontier_too], size=1.2, label="frontier"),
        Points(x[is_beaten], y[is_beaten], size=1.2, hollow=True, colour="muted", label="no closer than a smaller one"),
        Points(x[is_flawed], y[is_flawed], shape="cross", colour="caution", label="not to be taken"),
    ]
    limit = choice.limit(comparison.size_limit_bytes)
    names = [_shortened(comparison.labels[one.name]) for one in contenders]
    marks: list[Mark] = [
        Line(x[on_frontier], y[on_frontier], faint=True, width=2),
        Intervals(x, lows, highs, colour="muted"),
        Rule(limit / scale, f"limit: {limit_text(limit)}", colour="accent", is_movable=True),
        *(mark for mark in points if np.size(mark.x)),
        Labels(x, y, names, side="around", is_muted=~on_frontier),
    ]
    room = 0.12 * (np.ptp(x) or x[0])
    bottom, top = np.nanmin([lows, y]), np.nanmax([highs, y])
    head = 0.12 * (top - bottom or 1)
    return Chart(
        "Size against KL",
        Axis(f"size ({unit})", low=max(0, x[0] - room), high=x[-1] + room),
        Axis("mean KL (nats)", "log", low=bottom - head, high=top + head, floor=FLOOR_DECADE, grid=True),
        marks,
        height=3.2,
        targets=Targets(x, y, row_of=indices.__getitem__),
    )


def _shortened(label: str) -> str:
    """The end of a long name is what sets it apart."""
    return label if len(label) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"


def unit_for(largest: float) -> tuple[float, str]:
    return next(((scale, unit) for scale, unit in ((1e9, "GB"), (1e6, "MB")) if largest >= 2 * scale), (1e3, "kB"))
