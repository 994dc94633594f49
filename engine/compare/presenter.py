"""The terminal, the window and reports all render this description of a comparison."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from engine.compare.analysis.breakdown import llama_cpp_summary
from engine.compare.analysis.candidate import KINDS, Candidate
from engine.compare.analysis.statistics import MIN_SEQUENCES_FOR_INTERVAL
from engine.compare.display import charts, choosing, exploring, passages, phrases, tables, verdicts
from engine.compare.drift import presenter as layers
from engine.compare.result import Comparison
from engine.compare.tensors import presenter as costs
from engine.core.document import Block, Detail, Facts, Heading, Hint, Section, Shaded, Sheet, Text
from engine.core.presenter import Presenter, findings_table
from engine.core.results import Summary
from engine.core.wording import count, number, percent, size

_SHADED_ROWS = 160
_LLAMA_CPP_LINES = {
    "kld_mean": "Mean KLD",
    "ppl_q": "PPL(Q)",
    "ppl_base": "PPL(base)",
    "dp_rms_pct": "RMS Δp, %",
    "same_top_pct": "Same top p, %",
}
_MOST_PROMPTS = 8  # of a run's own, in the terminal and in a report
READING = (
    "KL, in nats, is how far a candidate’s next-token probabilities are from the reference’s; 0 means the same. "
    "p99 is the 99th percentile of the rows’ KL, “same top” is how often both pick the same token, and bits are per "
    "weight. A set’s column holds its mean KL."
)
METHOD = (
    "A row is one position’s next-token distribution. KL is KL(reference ‖ candidate) over the whole vocabulary, in "
    "nats, computed in float64; “≥” marks a lower bound from top-k log-probs, and “≈” a value from a 16-bit clipped "
    "file. The logit gap is the largest absolute difference of raw logits; it also reacts to a constant shift and to "
    "tokens of no probability. Percentiles are nearest-rank. Intervals are 95 %: they leave out one sequence at a "
    f"time, allow for the long tail of KL, and need {MIN_SEQUENCES_FOR_INTERVAL} sequences. Padding is in no figure. "
    "Candidates are compared in pairs on the same rows. A flip "
    "is a near-tie if the reference gives the candidate’s token at least half the probability of its own. Δp is the "
    "candidate’s probability of the true next token minus the reference’s. A model’s hash is the tree hash of its "
    "files."
)


class ComparisonPresenter(Presenter[Comparison]):
    def verdict(self, index: int | None = None) -> Summary:
        """Judge one candidate, or with no index the whole run."""
        if index is None and len(self.result.candidates) > 1:
            return verdicts.on_run(self.result)
        return verdicts.on_candidate(self.result, self.result.candidates[index or 0])

    def sections(self) -> Iterator[Section]:
        comparison = self.result
        has_several = len(comparison.candidates) > 1
        if has_several:
            yield Section("", self.ranking(), printed_last=True)
        for standing in comparison.standings:
            title = comparison.labels[comparison.candidates[standing.index].name] if has_several else ""
            yield Section(title, self._candidate(standing.index))
        if comparison.findings:
            yield Section("Audit of the evidence", [findings_table(comparison.findings)], detail=True)
        method = [Text(METHOD, muted=True)]
        if any(candidate.layers for candidate in comparison.candidates):
            method.append(Text(layers.METHOD, muted=True))
        if any(candidate.tensors for candidate in comparison.candidates):
            method.append(Text(costs.METHOD, muted=True))
        yield Section("Method", method, detail=True)

    def sheet(self) -> Sheet:
        return tables.sheet(self.result)

    def ranking(self) -> Iterator[Block]:
        comparison = self.result
        yield self.verdict()
        row_count = max(candidate.aggregate.row_count for candidate in comparison.candidates)
        extent = f"{count(row_count, 'row')} in {count(len(comparison.layout.sequence_ids), 'sequence')}"
        closest = f" {verdicts.closest(comparison)}" if choosing.advice(comparison) else ""
        yield Text(f"Reference: {self._reference()}. Measured on {extent}.{closest}", muted=True)
        if chart := choosing.chart(comparison):
            yield chart
        yield choosing.table(comparison)
        details = [choosing.details(comparison, comparison.candidates[one.index]) for one in comparison.standings]
        yield Detail([*(Text(words, muted=True) for words in details if words), Text(READING, muted=True)])

    def topics(self, candidate: Candidate) -> dict[str, Callable[[], Iterator[Block]]]:
        """Give what follows a candidate's rows. In the window, each topic is a tab."""
        return {
            "Distribution": partial(self.distribution, candidate),
            "Divergence": partial(self.divergence, candidate),
            "Layers": partial(self.layers, candidate),
            "Tensors": partial(self.tensors, candidate),
        }

    def distribution(self, candidate: Candidate) -> Iterator[Block]:
        breakdown = self.result.breakdown(candidate)
        yield charts.distribution(candidate)
        if len(bands := breakdown.by_position) > 1:
            yield charts.kl_by_band("KL by position", bands, "tokens before the row")
        if len(bands := breakdown.by_confidence) > 1:
            yield charts.kl_by_band("KL by confidence", bands, "probability of the reference’s top token (%)")
        if candidate.accuracy == "approximate" and (summary := llama_cpp_summary(candidate.columns)):
            values = [" ± ".join(number(value, 5) for value in summary[key]) for key in _LLAMA_CPP_LINES]
            yield Facts(list(zip(_LLAMA_CPP_LINES.values(), values, strict=True)), "As llama.cpp prints it")

    def divergence(self, candidate: Candidate) -> Iterator[Block]:
        if candidate.trajectories:
            yield charts.divergence(candidate.trajectories)
            yield tables.continuations(self.result, candidate)

    def layers(self, candidate: Candidate) -> Iterator[Block]:
        if profile := candidate.layers:
            yield Heading("Layers")
            yield Text(f"{layers.headline(profile)} Measured on the first {count(profile.row_count, 'row')}.")
            yield from layers.charts(profile)

    def tensors(self, candidate: Candidate) -> Iterator[Block]:
        if profile := candidate.tensors:
            yield Heading("Tensors")
            yield Text(f"{costs.headline(profile)} Priced on {count(len(profile.rows), 'row')}.")
            yield from costs.charts(profile)
            yield from costs.tables(profile, self.result.layout, self.result.token_text)

    def sides(self, candidate: Candidate) -> Iterator[tuple[str, str]]:
        """Say how each side's logits were made, as (label, words)."""
        comparison = self.result
        yield "Reference", self._reference()
        yield "Candidate", candidate.description
        if comparison.noise_floor:
            yield "Noise floor from", comparison.noise_floor.description
        yield from phrases.conditions(comparison, [candidate])
        yield "Besides the weights", phrases.coverage(candidate)

    def breakdown(self, candidate: Candidate) -> Iterator[tuple[str, str]]:
        """Give the tail, the flips and the perplexity, as (label, value)."""
        breakdown = self.result.breakdown(candidate)
        flips = breakdown.flips
        if breakdown.tail_share:
            yield "Worst 1 % of rows", f"{percent(breakdown.tail_share)} of all KL"
        if flips.unknown:
            yield "Top-token flips", f"{flips.unknown:,}, margins unknown"
        else:
            yield "Top-token flips", f"{count(flips.near_ties, 'near-tie')}, {flips.confident:,} confident"
        if true := breakdown.true_token:
            spread = " ({:.4f}–{:.4f})".format(*ends) if (ends := true.perplexity_ratio_interval) else ""
            yield "Perplexity", f"{number(true.reference_perplexity, 4)} → {number(true.candidate_perplexity, 4)}"
            yield "Perplexity ratio", f"{true.perplexity_ratio:.4f}{spread}"
            yield "True token: mean Δp", f"{number(100 * true.mean_probability_change)} %"
            yield "True token: RMS Δp", f"{number(100 * true.rms_probability_change)} %"

    def _reference(self) -> str:
        """Describe the reference, with its size for comparison with the candidates'."""
        description, byte_count = self.result.reference_description, self.result.reference_size_bytes
        words = f"{description} ({size(byte_count)} as stored)" if byte_count else description
        if (execution := self.result.execution) and (cached := execution.cached_rows):
            share = "its" if cached == len(self.result.layout) else f"{cached:,} of its"
            return f"{words}; {share} rows came from the cache"
        return words

    def _candidate(self, index: int) -> Iterator[Block]:
        comparison, candidate = self.result, self.result.candidates[index]
        yield self.verdict(index)
        mismatches = [(phrases.mismatch_heading(comparison, one), one.message("It")) for one in candidate.mismatches]
        yield Facts(mismatches, "Mismatches")
        yield Facts([*self.sides(candidate), *self.breakdown(candidate)], "Measurement")
        yield tables.sets(comparison, candidate)
        yield Detail([tables.gate_checks(comparison, candidate)])
        for check in comparison.checks_of(candidate):  # a log of CI gets sentences, which name the gate's own keys
            if check.name not in KINDS:
                yield Hint(check.outcome(), phrases.check_tone(check))
        yield charts.kl_per_row(candidate)
        if not comparison.has_only_prompts:
            yield tables.rows(comparison, candidate)
            yield Detail(self._text_round_worst_row(candidate))
        else:
            yield Detail([tables.rows(comparison, candidate)])
        tried = [branch for branch in comparison.branches if candidate.name in branch.readings]
        prompts = {branch.prompt for branch in tried if branch.parent is None}
        for branch in (
            *(one for one in comparison.scored_prompts[:_MOST_PROMPTS] if one.prompt not in prompts),
            *tried,
        ):
            yield Heading(f"{'Prompt' if branch.parent is None else 'Branch'}: {exploring.title(branch)}")
            yield from exploring.blocks(comparison, branch, candidate.name)
        for topic in self.topics(candidate).values():
            yield from topic()

    def _text_round_worst_row(self, candidate: Candidate) -> Iterator[Block]:
        layout, text, columns = self.result.layout, self.result.token_text, candidate.columns
        if not (layout.has_tokens and text.pieces):
            return
        start = int(np.clip(columns.worst_rows(1)[0] - _SHADED_ROWS // 2, 0, max(0, len(layout) - _SHADED_ROWS)))
        deepest = passages.deepest_kl(columns)
        pieces = passages.passage(layout, text, range(len(layout))[start : start + _SHADED_ROWS])
        yield Shaded(
            f"The text round the worst row; the deepest shade is a KL of {number(deepest)} or more",
            [(piece.text, 0 if piece.row is None else passages.shade(columns, piece.row, deepest)) for piece in pieces],
        )
