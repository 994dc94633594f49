"""A branch of Live, or a scored prompt of a run, is put into words and tables."""

from collections.abc import Iterator

import numpy as np

from engine.compare.analysis.branches import Branch
from engine.compare.display import passages, phrases
from engine.compare.inputs.vocabulary import TokenText
from engine.compare.kernels.columns import CANDIDATE, REFERENCE, Columns
from engine.compare.result import Comparison
from engine.core.document import Block, CellBar, Column, Detail, Facts, Shaded, Table, Text
from engine.core.wording import count, excerpt, number, percent, unbroken, visible

_PROMPT_TOKENS = 60
_TITLE_CHARACTERS = 60


def title(branch: Branch) -> str:
    if branch.parent is None:
        return visible(branch.title or excerpt(branch.typed.text, _TITLE_CHARACTERS))
    return f"{branch.text.label(branch.tokens[branch.given_count - 1])} at token {branch.given_count}"


def outcome(branch: Branch, name: str, label: str) -> str:
    """Say where a candidate parts from the reference. `label` is what it is called."""
    reading = branch.readings[name]
    mean = "" if reading.mean_kl is None else unbroken(f"Mean KL {number(reading.mean_kl)}.")
    if (step := reading.parts_at) is None:
        free = count(max(len(reading.columns) - branch.given_count, 0), "token")
        return f"{label} continues as the reference does, for {free}. {mean}".strip()
    ours, theirs = (unbroken(branch.text.label(token)) for token in (branch.tokens[step], reading.own_tokens[0]))
    return f"{label} parts from the reference at token {step + 1}, with {theirs} in place of {ours}. {mean}".strip()


def blocks(comparison: Comparison, branch: Branch, name: str) -> Iterator[Block]:
    reading, text, own = branch.readings[name], branch.text, comparison.of_branch(branch, name)
    columns = reading.columns
    facts = [
        ("Prompt", phrases.ending(branch.prompt, text, _PROMPT_TOKENS)),
        ("Forced", text.join(branch.tokens[: branch.given_count])),
        ("Reference", text.join(branch.tokens[branch.given_count :])),
    ]
    if reading.parts_at is not None:
        facts.append(
            ("Candidate", text.join(branch.tokens[branch.given_count : reading.parts_at] + reading.own_tokens))
        )
    yield Text(outcome(branch, name, comparison.labels[name]))
    yield Facts([(side, Text(f"“{visible(words)}”", fixed=True)) for side, words in facts if words])
    deepest, rows = passages.deepest_kl(columns), range(len(columns))
    pieces = [piece for piece in passages.passage(own.layout, text, rows) if piece.row is not None]
    shades = [(piece.text, passages.shade(columns, row, deepest)) for row, piece in enumerate(pieces)]
    yield Shaded(f"The reference’s continuation; the deepest shade is a KL of {number(deepest)} or more", shades)
    table = [
        Column("#", lambda row: str(row + 1), numeric=True),
        Column("Token", lambda row: Text(text.label(branch.tokens[row]), fixed=True)),
        Column("KL", lambda row: number(columns.kl[row]), numeric=True),
        Column("Ref. p", lambda row: percent(float(np.exp(columns.target_logprobs[row, REFERENCE]))), numeric=True),
        Column("Cand. p", lambda row: percent(float(np.exp(columns.target_logprobs[row, CANDIDATE]))), numeric=True),
        Column(
            "The candidate picks", lambda row: _marked(columns, row, text.label(int(columns.argmax[row, CANDIDATE])))
        ),
    ]
    listing = Table(table, len(columns), noun="token", most_reported=64)
    yield listing if len(comparison.candidates) == 1 else Detail([listing])


def layers_outcome(columns: Columns, text: TokenText, parts_at: int | None) -> str:
    ours, theirs = (unbroken(text.label(token)) for token in columns.argmax[-1].tolist())
    if parts_at is None:
        widest = int(np.nan_to_num(columns.kl, nan=np.inf).argmax())
        return f"Both end on {ours}. They are farthest apart after block {widest}."
    return (
        f"From block {parts_at} on, their top tokens differ. The reference ends on {ours}, the candidate on {theirs}."
    )


def layers_table(columns: Columns, text: TokenText) -> Table:
    """List the blocks from the last, where the prediction is made."""
    shares = np.nan_to_num(columns.kl / (np.nanmax(columns.kl, initial=0) or 1))

    def top(row: int, side: int) -> str:
        return text.label(int(columns.argmax[row, side]))

    def probability(side: int) -> Column:
        return Column(
            "p",
            lambda row: f"{100 * np.exp(columns.top_logprobs[row, side, 0, side]):.0f} %",
            numeric=True,
            width=46,
            secondary=True,
        )

    table = [
        Column("Block", str, numeric=True, width=48),
        Column("Reference", lambda row: top(row, REFERENCE), stretch=True, width=100),
        probability(REFERENCE),
        Column("Candidate", lambda row: _marked(columns, row, top(row, CANDIDATE)), stretch=True, width=100),
        probability(CANDIDATE),
        Column(
            "KL",
            lambda row: number(columns.kl[row], 2),
            numeric=True,
            width=60,
            drawing=CellBar(shares.item, "candidate"),
        ),
    ]
    return Table(table, range(len(columns))[::-1], noun="block")


def _marked(columns: Columns, row: int, words: str) -> Text:
    return Text(words) if columns.top1_match[row] else Text(words, "caution", mark="◆")
