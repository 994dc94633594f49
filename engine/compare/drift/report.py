"""The layers, as a report shows them."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from engine.compare.drift.profile import Profile
from engine.compare.drift.result import Drift
from engine.core.document import Block, Plot, Section, Table, Text
from engine.core.palette import LIGHT
from engine.core.wording import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHOD = (
    "A part’s isolated KL is the mean KL when that part alone is the candidate’s. Its relative error is "
    "‖candidate − reference‖ / ‖reference‖ of its output, meaned over the rows, with each model run whole; "
    "its isolated error is the same when it is given the reference’s input. The head includes the final norm."
)


def sections(drift: Drift) -> Iterator[Section]:
    yield Section("", [drift.summary(), Table([], drift.sides()), *plots(drift.profile)])
    yield Section("Every part", [table(drift.profile), Text(METHOD, muted=True)])


def plots(profile: Profile) -> list[Block]:
    errors = Plot("Relative error after each part", partial(_errors, profile), 2.0)
    if profile.tolerance is not None:
        return [errors]
    return [Plot("KL when one part alone is the candidate’s", partial(_isolated, profile), 2.2), errors]


def table(profile: Profile) -> Table:
    headers = ["Part", "Relative error", "Isolated error", kl_title(profile)]
    rows = [
        (part.name, number(part.relative_error), number(part.isolated_error), part.kl_text) for part in profile.parts
    ]
    shown = 4 if profile.tolerance is None else 2
    return Table(headers[:shown], [row[:shown] for row in rows], range(1, shown))


def kl_title(profile: Profile) -> str:
    return "Isolated KL" + " (95 % interval)" * any(part.isolated_kl_interval is not None for part in profile.parts)


def tick_labels(profile: Profile, most: int) -> list[tuple[int, str]]:
    """By place among the parts. Blocks next to the embeddings or the head give way to their longer names."""
    parts, step = profile.parts, -(-len(profile.layers) // most)
    ends = [place for place, part in enumerate(parts) if part.index is None]
    return [
        (place, "emb." if part is profile.embeddings else part.name if part.index is None else str(part.index))
        for place, part in enumerate(parts)
        if part.index is None or (part.index % step == 0 and all(abs(place - end) >= step for end in ends))
    ]


def _isolated(profile: Profile, axes: "Axes") -> None:
    parts = profile.parts
    colours = [LIGHT.candidate if part is profile.suspect else LIGHT.reference for part in parts]
    bars = axes.bar(range(len(parts)), [part.isolated_kl or 0 for part in parts], color=colours)
    worst = "largest" if profile.suspect.isolated_kl else ""
    axes.bar_label(bars, ["NaN" if part.nonfinite else worst * (part is profile.suspect) for part in parts], size=8)
    _finish(profile, axes, "isolated KL (nats)")


def _errors(profile: Profile, axes: "Axes") -> None:
    errors = [float("nan") if part.relative_error is None else part.relative_error for part in profile.parts]
    axes.plot(errors, "o-", color=LIGHT.reference, markersize=3.5, linewidth=1)
    if profile.tolerance and max(errors) > profile.tolerance / 10:
        axes.axhline(profile.tolerance, color=LIGHT.muted, linestyle="--", linewidth=0.8)
    if departure := profile.first_departure:
        axes.axvline(profile.parts.index(departure), color=LIGHT.candidate, linestyle=":", label="first departure")
        axes.legend(loc="upper left")
    _finish(profile, axes, "relative error")


def _finish(profile: Profile, axes: "Axes", quantity: str) -> None:
    axes.set_xticks(*zip(*tick_labels(profile, 32), strict=True))
    axes.set(xlabel="decoder block", ylabel=quantity, xlim=(-0.7, len(profile.parts) - 0.3))
    axes.margins(y=0.15)
    axes.set_ylim(bottom=0)
    axes.grid(axis="y")
