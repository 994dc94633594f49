"""A recipe is shown as its proof, the curve of predicted KL against size, and a map of its types."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import makeup_text
from engine.compare.analysis.prices import Mix, PriceList
from engine.compare.analysis.statistics import MIN_SEQUENCES_FOR_INTERVAL, Pair
from engine.compare.display import choosing
from engine.compare.display.charts import FLOOR_DECADE, height_of
from engine.compare.display.tensor_map import tensor_map
from engine.compare.recipe.menu import bits_of
from engine.compare.recipe.result import ProvedFile, Recipe
from engine.compare.result import Comparison
from engine.core.chart import Axis, Chart, Labels, Line, Mark, Points, Rule
from engine.core.document import Column, Detail, Facts, Section, Sheet, Table, Text
from engine.core.presenter import Presenter, name_column
from engine.core.results import Summary
from engine.core.wording import count, number, percent, size, visible, with_interval

METHOD = (
    "One backward pass gives each tensor’s KL in each type, and the mix with the least sum that fits is built by "
    "llama-quantize. A prediction holds to second order, on the rows that were priced. The proof runs the weights of "
    "both files on other rows, and the interval is that of their paired difference, at 95 %."
)

_CURVE_POINTS = 200
_FAINTEST = 0.12
_MOST_IN_KEY = 7
_AS_LARGE = 1.01  # a round size limit leaves a file a little smaller than the one that it is meant to match
_REACH = 1.12  # the curve is drawn this many times past the files that are shown


class RecipePresenter(Presenter[Recipe]):
    def verdict(self) -> Summary:
        recipe, built, baseline = self.result, self.result.built, self.result.baseline
        figures = (
            ("Size", size(built.size_bytes)),
            ("Mean KL", number(built.mean_kl)),
            (f"{baseline.name}: size", size(baseline.size_bytes)),
            (f"{baseline.name}: mean KL", number(baseline.mean_kl)),
            ("Unseen rows", f"{built.totals.row_count:,}"),
        )
        instead = f" Use {baseline.name} instead." if recipe.recommends_baseline else ""
        if not built.is_sound:
            flaw = (
                built.mismatches[0].sentence(built.name)
                if built.mismatches
                else f"{built.name} gives NaN or infinite values."
            )
            return Summary("bad", "Not sound", flaw + instead, figures)
        if recipe.misses_its_kl:
            words = (
                f"{built.name} has a mean KL of {number(built.mean_kl)}, which is not under {number(recipe.max_kl)}."
            )
            return Summary("bad", "KL not reached", words + instead, figures)
        words = proof_sentence(
            built.name, baseline.name, recipe.difference, baseline.mean_kl, built.size_bytes - baseline.size_bytes
        )
        if recipe.max_kl:
            words = f"The KL stays under {number(recipe.max_kl)} in {size(built.size_bytes)}. {words}"
        if recipe.is_closer:
            return Summary("good", "Closer", words, figures)
        too_large = " No stock file is small enough." if baseline.size_bytes > recipe.limit_bytes else ""
        return Summary("caution", "No closer", words + instead + too_large, figures)

    def sections(self) -> Iterator[Section]:
        recipe, files = self.result, (self.result.built, self.result.baseline)
        measured = {one.name: (one.size_bytes, one.mean_kl) for one in files if one.mean_kl is not None}
        allowed = "" if recipe.max_kl else f" of the {recipe.limit_bytes:,} allowed"
        pinned = f"; {count(pins, 'tensor')} pinned" if (pins := sum(one.is_pinned for one in recipe.tensors)) else ""
        facts: list[tuple[str, str | Text]] = [
            ("File", f"{recipe.path}, {recipe.built.size_bytes:,} bytes{allowed}"),
            ("Made of", makeup_text(recipe.makeup) + pinned),
            ("Priced on", f"{recipe.priced_on}. The predicted KL is {number(recipe.predicted_kl)}"),
            ("Proved on", f"{count(recipe.built.totals.row_count, 'row')} of {recipe.proved_on}"),
            *(("Mismatch", mismatch.message(one.name)) for one in files for mismatch in one.mismatches),
            ("Rebuild, in its folder", Text(recipe.built.command, fixed=True)),
        ]
        if recipe.recommends_baseline and recipe.baseline.command:
            facts.append((f"To build {recipe.baseline.name}", Text(recipe.baseline.command, fixed=True)))
        chart = curve_chart(recipe.curve, measured, recipe.limit_bytes)
        yield Section("", [self.verdict(), _proof_table(files), Facts(facts), chart])
        types = {one.name: one.type for one in recipe.tensors}
        yield Section("Types", [type_map(types), self._tensor_table(), Detail([Text(METHOD, muted=True)])], detail=True)

    def sheet(self) -> Sheet:
        rows = [(one.name, one.type, one.byte_count, one.estimated_kl) for one in self.result.tensors]
        return Sheet(("name", "type", "bytes", "estimated_kl"), rows)

    def _tensor_table(self) -> Table:
        tensors = self.result.tensors
        sizes, kl = [one.byte_count for one in tensors], [one.estimated_kl for one in tensors]
        types = [f"{one.type} (pinned)" if one.is_pinned else one.type for one in tensors]
        columns = [
            name_column("Tensor", [one.name for one in tensors]),
            Column("Type", lambda n: visible(types[n]), types),
            Column("Size", lambda n: size(sizes[n]), sizes, numeric=True),
            Column("Estimated KL", lambda n: number(kl[n]), kl, numeric=True),
        ]
        return Table(columns, len(tensors), noun="tensor", rest_in="an export as CSV")


def proof_sentence(ours: str, theirs: str, pair: Pair, their_kl: float | None, more_bytes: int) -> str:
    """`pair` is our mean KL minus theirs, and `more_bytes` how much larger our file is."""
    sized = (
        "at the same size"
        if abs(more_bytes) < 1000
        else f"and is {size(abs(more_bytes))} {'larger' if more_bytes > 0 else 'smaller'}"
    )
    if pair.interval is None or not their_kl:
        why = f"that takes {MIN_SEQUENCES_FOR_INTERVAL} unseen sequences" if their_kl else "that has no KL to lower"
        return f"{ours} was not shown to be closer than {theirs}, since {why}."
    if not pair.is_measurable:
        return f"On unseen text, {ours} is not measurably closer than {theirs}, {sized}."
    gap, (least, most) = pair.gap
    direction, most = ("less", min(most, their_kl)) if (pair.mean_kl_difference or 0) < 0 else ("more", most)
    spread = f"{100 * gap / their_kl:.0f} % ({100 * least / their_kl:.0f} to {100 * most / their_kl:.0f})"
    return f"On unseen text, {ours} has {spread} {direction} KL than {theirs}, {sized}."


def proof_in_run(comparison: Comparison, name: str) -> Text:
    """Hold a candidate that a recipe made against the closest other that is no larger, or else the smallest."""
    contenders, labels = comparison.choice.contenders, comparison.labels
    if not (own := contenders.get(name)) or own.flaw:
        return Text(f"{labels[name]} {own.flaw if own else 'has no finite KL'}, so it is not recommended.", "bad")
    if not (others := [one for one in contenders.values() if one is not own and not one.flaw]):
        return Text(f"{labels[name]} was added. Add a stock file to see whether it is closer.", "neutral")
    fitting = [one for one in others if one.size_bytes <= _AS_LARGE * own.size_bytes]
    rival = min(fitting, key=lambda one: one.mean_kl) if fitting else others[0]
    kl = {one.name: one.columns.kl for one in comparison.candidates}
    pair = statistics.pair(name, kl[name], rival.name, kl[rival.name], comparison.layout)
    words = proof_sentence(labels[name], labels[rival.name], pair, rival.mean_kl, own.size_bytes - rival.size_bytes)
    if pair.is_measurable and own.mean_kl < rival.mean_kl:
        return Text(words, "good")
    return Text(f"{words} Use {labels[rival.name]} instead." if fitting and pair.interval else words, "caution")


def prediction(prices: PriceList, mix: Mix, limit: int) -> Summary:
    stock = prices.stock_within(limit)
    words = f"A KL of {number(mix.kl)} in {choosing.limit_text(limit)}"  # one line, so nothing jumps during a drag
    if stock.size_bytes > limit:
        words += ". No stock file is that small."
    elif stock.kl > mix.kl:
        words += f": {100 * (1 - mix.kl / stock.kl):.0f} % less than {stock.name}, the best stock type that fits."
    else:
        words += f". The stock {stock.name} fits too, and is no worse."
    bits = 8 * sum(one.byte_count for one in mix.chosen.values()) / sum(one.elements for one in prices.tensors)
    figures = (
        ("Size", size(mix.size_bytes)),
        ("Bits per weight", f"{bits:.2f}"),
        ("Made of", makeup_text(prices.makeup(mix.types))),
    )
    return Summary("neutral", "Predicted", words, figures)


def choice_text(prices: PriceList, mix: Mix, place: int) -> str:
    """Describe the tensor at a place of the map, or with none, what the prices are from."""
    if place < 0:
        return f"Priced on {prices.description}."
    name, price = list(mix.chosen.items())[place]
    return f"{visible(name)}: {visible(price.type)}, {size(price.byte_count)}, estimated KL {number(price.kl)}"


def curve_chart(
    curve: np.ndarray, measured: Mapping[str, tuple[int, float]], limit: int, chosen_kl: float | None = None
) -> Chart:
    """`measured` holds files' sizes and KL by name. With the KL that is predicted at the limit, that can be dragged."""
    sizes, kl = (np.array([one[place] for one in measured.values()], float) for place in (0, 1))
    low, high = size_range(curve, sizes, None if chosen_kl is not None else limit)
    scale, unit = choosing.unit_for(high)
    x = np.linspace(low, high, _CURVE_POINTS)
    y, heights = height_of(np.interp(x, *curve)), height_of(kl)
    marks: list[Mark] = [
        Line(x / scale, y, colour="good", width=2, label="predicted for a recipe"),
        Rule(
            limit / scale,
            choosing.limit_text(limit) if chosen_kl is not None else "",
            colour="accent",
            is_movable=chosen_kl is not None,
        ),
        Points(sizes / scale, heights, size=1.2, label="measured"),
        Labels(sizes / scale, heights, list(measured), side="around"),
    ]
    if chosen_kl is not None:
        marks.append(Points([limit / scale], height_of(np.array([chosen_kl])), shape="star", size=1.5, colour="good"))
    everything = np.concatenate([y[y > FLOOR_DECADE], heights, y[:1]])
    room, head = 0.06 * (high - low), 0.1 * (np.ptp(everything) or 1)
    return Chart(
        "Size against KL",
        Axis(f"size ({unit})", low=(low - room) / scale, high=(high + room) / scale),
        Axis(
            "mean KL (nats)",
            "log",
            low=everything.min() - head,
            high=everything.max() + head,
            floor=FLOOR_DECADE,
            grid=True,
        ),
        marks,
        height=3.2,
    )


def size_range(curve: np.ndarray, sizes: Sequence[float] | np.ndarray, limit: int | None = None) -> tuple[float, float]:
    """Give the sizes of interest, which lie round the files that are shown."""
    shown = [*sizes, *([limit] if limit else [])] or list(curve[0])
    return max(curve[0][0], min(shown) / _REACH**2), max(curve[0][0] + 1, max(shown) * _REACH)


def type_map(types: Mapping[str, str]) -> Chart:
    """More bits give a deeper shade."""
    used = sorted(set(types.values()), key=lambda kind: (bits_of(kind), kind))
    shades = dict(zip(used, np.linspace(1, _FAINTEST, len(used))[::-1], strict=True))
    common = dict(Counter(types.values()).most_common(_MOST_IN_KEY))
    key = [(float(shade), kind) for kind, shade in shades.items() if kind in common]
    return tensor_map(
        "Type of each tensor", list(types), np.array([shades[kind] for kind in types.values()]), key, "reference"
    )


def _proof_table(files: Sequence[ProvedFile]) -> Table:
    rows = [
        (
            visible(one.name),
            f"{one.size_bytes:,}",
            with_interval(one.mean_kl, one.totals.mean_kl_interval),
            number(one.totals.p99_kl_reference_to_native),
            percent(one.totals.top1_match_rate),
        )
        for one in files
    ]
    return Table.of(["File", "Bytes", "Mean KL (95 % interval)", "p99", "Same top"], rows, numeric=[1, 2, 3, 4])
