"""A drift, and a comparison that has measured layers, share this verdict, table and charts."""

import math
from collections.abc import Iterator
from dataclasses import astuple

import numpy as np

from engine.compare.analysis.layers import LayerProfile, Part
from engine.compare.result import Drift
from engine.core.chart import Axis, Bars, Chart, Labels, Mark, Rule, Targets
from engine.core.document import Column, Detail, Facts, Section, Sheet, Table, Text
from engine.core.presenter import Presenter
from engine.core.results import ExitStatus, Summary
from engine.core.wording import count, number, percent, visible, with_interval

METHOD = (
    "A part’s isolated KL is the mean KL when that part alone is the candidate’s. Its relative error is "
    "‖candidate − reference‖ / ‖reference‖ of its output, meaned over the rows, with each model run whole; "
    "its isolated error is the same when it is given the reference’s input. The head includes the final norm."
)

# Below this share of the whole KL, the parts do not account for it.
_EXPLAINED_SHARE = 0.25
_NOISE_KL = 1e-9
# One part is the cause, rather than the largest of many, if it does this many times the damage of all the others.
_DOMINANCE = 3
_MOST_TICKS = 16


class DriftPresenter(Presenter[Drift]):
    def verdict(self) -> Summary:
        profile = self.result.profile
        words = headline(profile), tuple(_figures(profile))
        if self.result.exit_status is ExitStatus.FOUND_FAILURE:
            return Summary("bad", "Non-finite values", *words)
        badge = "Layers isolated" if profile.tolerance is None else "Activations compared"
        return Summary("caution" if profile.first_departure else "neutral", badge, *words)

    def sections(self) -> Iterator[Section]:
        yield Section("", [self.verdict(), Facts(self.sides()), *charts(self.result.profile)])
        yield Section("Every part", [self.table(), Detail([Text(METHOD, muted=True)])])

    def sheet(self) -> Sheet:
        headers = "index", "name", "relative_error", "isolated_error", "isolated_kl"
        return Sheet(headers, [astuple(part)[: len(headers)] for part in self.result.profile.parts])

    def sides(self) -> list[tuple[str, str]]:
        return [("Reference", self.result.reference_description), ("Candidate", self.result.candidate_description)]

    def table(self) -> Table:
        parts = self.result.profile.parts
        errors = np.array([part.relative_error for part in parts], float)
        isolated = np.array([part.isolated_error for part in parts], float)
        kl = np.array([part.isolated_kl for part in parts], float)
        has_intervals = any(part.isolated_kl_interval for part in parts)
        kl_title = "Isolated KL (95 % interval)" if has_intervals else "Isolated KL"
        columns = [
            Column("Part", lambda row: visible(parts[row].name), range(len(parts)), stretch=True),
            Column("Relative error", lambda row: number(errors[row]), errors, numeric=True),
        ]
        if self.result.profile.tolerance is None:
            columns += [
                Column("Isolated error", lambda row: number(isolated[row]), isolated, numeric=True),
                Column(kl_title, lambda row: _kl_text(parts[row]), kl, numeric=True),
            ]
        return Table(columns, len(parts), noun="part", most_printed=len(parts), falling_by=kl_title)


def charts(profile: LayerProfile) -> Iterator[Chart]:
    """Dumps of activations give only the error after each part."""
    parts = profile.parts
    if profile.tolerance is None:
        yield _chart(profile, "KL of each part alone", "isolated KL (nats)", [part.isolated_kl for part in parts])
    yield _chart(profile, "Error after each part", "relative error", [part.relative_error for part in parts])
    if profile.tolerance is None:
        yield _chart(profile, "Error of each part alone", "relative error", [part.isolated_error for part in parts])


def headline(profile: LayerProfile) -> str:
    suspect = profile.suspect
    if suspect.nonfinite:
        verb = "give" if suspect is profile.embeddings else "gives"
        return f"{_the(suspect).capitalize()} {verb} NaN or infinite values."
    if profile.tolerance is not None:
        error = number(suspect.relative_error)
        if not profile.first_departure:
            limit = number(profile.tolerance)
            return f"No layer departs by more than {limit}. The farthest is {_the(suspect)}, at {error}."
        named = "" if suspect.index is None else f" ({suspect.name})"
        worst = suspect.worst_row
        row = f", and {number(worst.relative_error)} at row {worst.row:,}" if worst else ""
        return f"The first to depart is {_the(suspect)}{named}: a mean relative error of {error}{row}."
    whole, others = profile.whole_kl or 0, sum(part.damage for part in profile.parts if part is not suspect)
    if whole > _NOISE_KL and suspect.damage + others < _EXPLAINED_SHARE * whole:
        return (
            f"The parts on their own do not account for the KL of {number(whole)}. "
            "Look at what they share: position encoding, attention masks, the config."
        )
    if not suspect.damage:
        return "No part of the candidate differs from the reference's."
    kl = number(suspect.isolated_kl)
    if suspect.damage >= _DOMINANCE * others:
        return f"The damage is in {_the(suspect)}: on its own it gives a KL of {kl}."
    share = percent(suspect.damage / (suspect.damage + others))
    return f"The damage is spread out. The most is in {_the(suspect)}: a KL of {kl}, {share} of all parts' sum."


def part_text(part: Part) -> str:
    """Give one part's figures on a line."""
    name = part.name.capitalize() if part.index is None else f"Block {part.index}"
    error = f"error {number(part.relative_error)}"
    if part.isolated_kl is None and not part.nonfinite:
        return f"{name}: {error}"
    return f"{name}: KL alone {_kl_text(part)} · {error}"


def _figures(profile: LayerProfile) -> Iterator[tuple[str, str]]:
    if profile.tolerance is None:
        worst = max(profile.layers, key=lambda part: part.damage)
        name = "Worst block" if profile.worst_layer is None else f"Worst block ({worst.index})"
        yield f"{name} alone, nats", number(worst.isolated_kl)
        for part in filter(None, (profile.embeddings, profile.head)):
            yield f"{part.name.capitalize()} alone", number(part.isolated_kl)
        yield "Whole candidate", number(profile.whole_kl)
    else:
        yield "Tolerance", number(profile.tolerance)
    yield "Depth", count(len(profile.layers), "block")
    yield "Rows", f"{profile.row_count:,}"


def _chart(profile: LayerProfile, title: str, quantity: str, values: list[float | None]) -> Chart:
    parts, heights = profile.parts, np.array([value or 0 for value in values], float)
    places, suspect = range(len(parts)), parts.index(profile.suspect)
    broken = [place for place in places if parts[place].nonfinite]
    marks: list[Mark] = [
        Bars(np.delete(places, suspect), np.delete(heights, suspect), width=0.7),
        Bars([suspect], [heights[suspect]], width=0.7, colour="candidate", label=_why_suspect(profile)),
        Labels(broken, heights[broken], ["✗" for _ in broken], colour="bad"),
    ]
    if heights[suspect] and suspect not in broken:
        marks.append(Labels([suspect], [heights[suspect]], ["▼"], colour="candidate"))
    if profile.tolerance and heights.max() > profile.tolerance / 10:
        marks.append(Rule(profile.tolerance, "tolerance", horizontal=True))
    return Chart(
        title,
        Axis("decoder block", low=-1.2, high=len(parts) + 0.2, ticks=list(_ticks(profile))),
        Axis(quantity, low=0, margin=0.2, grid=True),
        marks,
        height=2.0,
        targets=Targets(places),
    )


def _why_suspect(profile: LayerProfile) -> str:
    if profile.tolerance is None:
        return "most damage" if profile.suspect.damage else ""
    return "first departure" if profile.first_departure else "farthest"


def _ticks(profile: LayerProfile) -> Iterator[tuple[int, str]]:
    """Blocks next to the embeddings or the head give way to their longer names."""
    parts, step = profile.parts, math.ceil(len(profile.layers) / _MOST_TICKS)
    ends = [place for place, part in enumerate(parts) if part.index is None]
    for place, part in enumerate(parts):
        if part.index is None:
            yield place, "emb." if part is profile.embeddings else part.name
        elif part.index % step == 0 and all(abs(place - end) >= step for end in ends):
            yield place, str(part.index)


def _kl_text(part: Part) -> str:
    if part.nonfinite:
        return "not finite"
    return with_interval(part.isolated_kl, part.isolated_kl_interval if part.isolated_kl else None)


def _the(part: Part) -> str:
    return f"the {part.name}" if part.index is None else f"block {part.index}"
