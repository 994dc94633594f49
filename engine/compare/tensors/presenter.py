"""A run of `tensors`, and a comparison whose tensors have been priced, share this verdict, table and map."""

from collections.abc import Iterator

import numpy as np

from engine.compare.analysis.branches import AS_IT_IS, RESTORED, Branch
from engine.compare.analysis.tensor_costs import TensorCost, TensorProfile
from engine.compare.display import passages, phrases
from engine.compare.display.tensor_map import tensor_map
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import CANDIDATE, REFERENCE
from engine.compare.result import TensorRun
from engine.core.chart import Chart
from engine.core.document import Block, Column, Detail, Facts, Heading, Section, Shaded, Sheet, Table, Text
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.wording import count, number, percent, size, unbroken, visible, with_interval

METHOD = (
    "A tensor’s cost is the mean KL when it alone is the candidate’s. The estimate comes from one backward pass of the "
    "reference, and holds to second order, so it is too high for a tensor that is badly broken. The measurement swaps "
    "that tensor into the reference. The costs of independent rounding errors add up to about the whole KL."
)

_MOST_PRINTED, _MOST_REPORTED = 12, 50
_CONTEXT_TOKENS = 8
_EXPLAINED_SHARE = 0.4  # of the whole KL, below which the tensors do not account for it
_NOISE_KL = 1e-9
_DOMINANT_SHARE = 0.75


class TensorsPresenter(Presenter[TensorRun]):
    def verdict(self) -> Summary:
        return summary(self.result.profile)

    def sections(self) -> Iterator[Section]:
        run = self.result
        yield Section("", [self.verdict(), Facts(self.sides()), *charts(run.profile)])
        yield Section("Tensors", [*tables(run.profile, run.layout, run.token_text), Detail([Text(METHOD, muted=True)])])

    def sheet(self) -> Sheet:
        headers = "name", "type", "bytes", "estimated_kl", "measured_kl"
        return Sheet(headers, [[one.to_json()[key] for key in headers] for one in self.result.profile.tensors])

    def sides(self) -> list[tuple[str, str]]:
        return [("Reference", self.result.reference_description), ("Candidate", self.result.candidate_description)]


def summary(profile: TensorProfile) -> Summary:
    if profile.is_finite:
        return Summary("neutral", "Tensors priced", headline(profile), _figures(profile))
    return Summary("bad", "Non-finite values", headline(profile), _figures(profile))


def headline(profile: TensorProfile) -> str:
    worst, whole, total = profile.worst, profile.whole_kl, profile.damage.sum()
    if not np.isfinite(total):
        return f"{worst.name} gives NaN or infinite values."
    if whole is None:
        return "The candidate gives NaN or infinite values, and no one tensor does. Find the layer with `drift`."
    if whole > _NOISE_KL and total < _EXPLAINED_SHARE * whole:
        return (
            f"The tensors account for only {percent(total / whole)} of the KL of {number(whole)}. "
            "Look at the config, and at the type in which the candidate computes."
        )
    if not total:
        return "No tensor of the candidate differs from the reference’s."
    if worst.damage >= _DOMINANT_SHARE * total:
        return f"The damage is in {worst.name}: on its own it gives a KL of {number(worst.damage)}."
    half = int(np.searchsorted(np.cumsum(profile.damage[profile.ranking]), total / 2)) + 1
    sizes = [profile.tensors[place].byte_count for place in profile.ranking]
    return (
        f"Half of the KL comes from {half:,} of {count(len(sizes), 'tensor')}, which hold "
        f"{percent(sum(sizes[:half]) / sum(sizes))} of the bytes. "
        f"The costliest is {worst.name}, with a KL of {number(worst.damage)}."
    )


def _figures(profile: TensorProfile) -> tuple[tuple[str, str], ...]:
    found = [("Whole KL", _kl_text(profile.whole_kl)), ("Sum of the estimates", _kl_text(profile.summed_kl))]
    if pairs := [(one.measured_kl, one.estimated_kl) for one in profile.tensors if one.measured]:
        sums = map(_kl_text, np.array(pairs, float).sum(0))
        found.append((f"{count(len(pairs), 'tensor')}: measured / estimated", " / ".join(sums)))
    return *found, ("Rows", f"{len(profile.rows):,}")


def charts(profile: TensorProfile) -> Iterator[Chart]:
    """The shade follows the square root, so that one costly tensor does not leave the rest blank."""
    names, kl = [one.name for one in profile.tensors], profile.damage
    megabytes = np.array([max(one.byte_count, 1) / 1e6 for one in profile.tensors])
    for title, values in (("KL of each tensor", kl), ("KL per megabyte", kl / megabytes)):
        deepest = values[np.isfinite(values)].max(initial=0) or 1
        key = [(shade, number(deepest * shade**2, 2)) for shade in (0.25, 0.5, 1)] if values.any() else []
        yield tensor_map(title, names, np.sqrt(values / deepest).clip(0, 1), key, "candidate")


def table(profile: TensorProfile) -> Table:
    tensors, kl = profile.tensors, profile.damage
    names, sizes = [one.name for one in tensors], np.array([one.byte_count for one in tensors])
    estimated, measured = np.array([(one.estimated_kl, one.measured_kl) for one in tensors], float).T
    dense = kl / np.maximum(sizes, 1) * 1e6
    columns = [
        Column("Tensor", lambda n: visible(names[n]), names, stretch=True, width=190, elide_start=True),
        Column("Type", lambda n: visible(tensors[n].type), [one.type for one in tensors]),
        Column("Size", lambda n: size(sizes[n]), sizes, numeric=True, secondary=True),
        Column("Estimated KL", lambda n: _kl_text(tensors[n].estimated_kl), estimated, numeric=True),
        Column(
            "Measured KL", lambda n: _kl_text(one.kl) if (one := tensors[n].measured) else "", measured, numeric=True
        ),
        Column("Share", lambda n: percent(profile.share_of(tensors[n])), kl, numeric=True, secondary=True),
        Column("KL per MB", lambda n: number(dense[n], 2), dense, numeric=True, secondary=True),
    ]
    most = max(min(_MOST_PRINTED, int((kl > 0).sum())), int(np.isfinite(measured).sum()), 1)
    return Table(columns, profile.ranking, noun="tensor", most_printed=most, most_reported=_MOST_REPORTED)


def tables(profile: TensorProfile, layout: Layout, text: TokenText) -> Iterator[Block]:
    yield table(profile)
    if (worst := profile.worst).measured:
        yield Detail([Heading(f"The rows that {worst.name} hurts most"), hurt_rows(worst, layout, text)])


def facts(tensor: TensorCost, profile: TensorProfile) -> str:
    """Give one tensor's type, size and cost in a line or two."""
    share = "" if (part := profile.share_of(tensor)) is None else f", {percent(part)} of the KL"
    words = f"{tensor.type}, {size(tensor.byte_count)}{share}. Estimated KL {_kl_text(tensor.estimated_kl)}."
    if not (measured := tensor.measured):
        return words
    return (
        f"{words} Measured {'as not finite' if measured.kl is None else with_interval(measured.kl, measured.interval)}."
    )


def hurt_rows(tensor: TensorCost, layout: Layout, text: TokenText) -> Table:
    rows = tensor.measured.worst_rows if tensor.measured else ()

    def context(place: int) -> Text:
        return Text(visible(phrases.ending(layout.prefix(rows[place].row).tolist(), text, _CONTEXT_TOKENS)), fixed=True)

    columns = [
        Column("Row", lambda n: f"{rows[n].row:,}", numeric=True),
        Column("Its KL", lambda n: _kl_text(rows[n].kl), numeric=True),
        Column("After", context, stretch=True, elide_start=True),
    ]
    return Table(columns, len(rows))


def recovery(branch: Branch) -> Iterator[Block]:
    """Show a branch as the candidate read it, without and with one of the reference's tensors."""
    readings, text = {name: branch.readings[name] for name in (AS_IT_IS, RESTORED)}, branch.text
    before, after = readings.values()
    if branch.title:  # a row of the run, which is its first token
        subject, old, new = "The row’s KL", before.columns.kl[0], after.columns.kl[0]
        wanted, was, now = (
            before.columns.argmax[0, REFERENCE],
            *(one.columns.argmax[0, CANDIDATE] for one in (before, after)),
        )
        label = unbroken(text.label(int(now)))
        outcome = {
            (True, True): "",
            (False, True): f" It picks the reference’s {label} again.",
            (True, False): f" It now picks {label}, unlike the reference.",
            (False, False): f" It picks {label}, and the reference {unbroken(text.label(int(wanted)))}.",
        }[was == wanted, now == wanted]
    else:
        subject, old, new = "The mean KL", before.columns.kl.mean(), after.columns.kl.mean()
        was, now = ("nowhere" if one.parts_at is None else f"at token {one.parts_at + 1}" for one in (before, after))
        outcome = f" It parts from the reference {now}, {'as before' if was == now else f'and before it did {was}'}."
    is_better = new < old or (np.isfinite(new) and not np.isfinite(old))
    change = "stays at" if new == old else f"{'falls' if is_better else 'rises'} from {_kl_text(old)} to"
    yield Text(f"{subject} {change} {_kl_text(new)}.{outcome}", "good" if is_better and not 2 * new > old else None)
    deepest = max(passages.deepest_kl(one.columns) for one in readings.values())
    lead = phrases.ending(branch.prompt, text, _CONTEXT_TOKENS), 0.0
    for name, reading in readings.items():
        rows = range(len(reading.columns))
        pieces = [one.text for one in passages.passage(branch.layout(len(rows)), text, rows) if one.row is not None]
        shades = [(piece, passages.shade(reading.columns, row, deepest)) for row, piece in enumerate(pieces)]
        yield from (Text(""), Shaded(f"{name.capitalize()}, shaded by KL", [lead, *shades]))


def _kl_text(kl: float | None) -> str:
    return number(kl) if kl is not None and np.isfinite(kl) else "not finite"
