"""This module describes the reader's answers for the terminal, the window and reports."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from engine.core.document import Block, CellBar, Column, Detail, Heading, Hint, Section, Shaded, Sheet, Table, Text
from engine.core.palette import Colour
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.shell import command_line
from engine.core.wording import count, excerpt, number, percent, visible
from engine.reader.artifact import FEATURE_NAMES
from engine.reader.queries import Document
from engine.reader.result import Answer, Answers, PlainAnswer, Search

KL_LEGEND = (
    "Plain RAG is the same model with the same documents and no markers. Both are fed the R²AG answer; the KL of "
    "R²AG’s next-token distribution from plain RAG’s shows how far the markers move the model at each token."
)
_FEATURE_LEGEND = (
    "Relevance is the R²-Former’s estimate that the document supports the answer. Rerank is its cosine with the "
    "question, neighbor with the documents beside it, and precedent with those before it."
)
_EFFECT_LEGEND = (
    "Effect is the fall in the answer’s log-probability, in nats, when this text is blanked. Alone is the rise when it "
    "is the only text shown, which stays large when another passage holds the same fact."
)
_HYPOTHESIS = "Hypothesis, not evidence"
_CONTROL_TOKEN = re.compile(r"<.+>|\[[A-Z/_]+\]")
_LONGEST_PRINTED = 600  # characters
_LEAST_FULL_BAR = 10  # nats, so that a slight effect looks slight even when it is an answer's largest


class AnswersPresenter(Presenter[Answers]):
    def verdict(self, index: int = 0) -> Summary:
        answer, rests_on = self.result.readings[index], "not measured"
        if answer.effects:
            rests_on = answer.cite(*answer.rests_on) or "no document"
        figures = (
            ("Rests on", rests_on),
            *([("KL from plain RAG", f"{number(answer.plain.mean_kl)} nats")] if answer.plain else []),
            ("Base model", self.result.base_model_status),
            ("Prompt tokens", f"{len(answer.prompt.tokens):,}"),
            ("Answer tokens", f"{len(answer.output_ids):,}"),
        )
        if diagnosis := answer.diagnosis:
            badge = "Hypothesis, not as expected" if diagnosis.cause else "Hypothesis, as expected"
            return Summary(diagnosis.tone, badge, answer.anchor, figures)
        return Summary("caution", _HYPOTHESIS, answer.anchor, figures)

    def sections(self) -> Iterator[Section]:
        search = self.result.search
        for index, answer in enumerate(self.result.readings):
            question, blocks = answer.query.question.strip(), [self.verdict(index), *_evidence(answer)]
            title = question if search else f"{answer.query.id}: {question}"
            if question == self.result.title:  # a report already has it as its own title
                yield Section("", [Hint(title), *blocks])
            else:
                yield Section(title, blocks)
        if search:
            yield Section("Corpus", [Text(f"Searched {search_text(search)}"), skipped_table(search)])

    def sheet(self) -> Sheet:
        headers = ["query", "question", "hypothesis", "place", "id", "title", "source", "effect", "effect_alone"]
        rows: Iterator[tuple[Any, ...]] = (
            (
                answer.query.id,
                answer.query.question,
                answer.anchor,
                index + 1,
                document.id,
                document.title,
                document.source,
                *((answer.effects.effect[index], answer.effects.alone[index]) if answer.effects else (None, None)),
                answer.relevance[index],
                *astuple(answer.features[index]),
                document.text,
            )
            for answer in self.result.readings
            for index, document in enumerate(answer.query.documents)
        )
        return Sheet([*headers, "relevance", *FEATURE_NAMES, "text"], rows)


def answer_so_far(text: str) -> Summary:
    return Summary("caution", _HYPOTHESIS, f"{text} ▮".lstrip())


def signed(nats: float) -> str:
    return f"{nats:+z.2f}".replace("-", "−")


def legend(answer: Answer) -> str:
    return f"{_EFFECT_LEGEND} {_FEATURE_LEGEND}" if answer.effects else _FEATURE_LEGEND


def search_text(search: Search) -> str:
    cached = search.passages - search.embedded
    how = f"{search.embedded:,} embedded now, and {cached:,} cached"
    if not (cached and search.embedded):
        how = "all cached" if cached else "all embedded now"
    return f"{count(search.passages, 'passage')} of {count(search.files, 'file')}; {how}."


def document_table(answer: Answer, unread: tuple[Document, ...] = ()) -> Table:
    """List the documents that were read. The `unread` ones, which the window can add, follow with no figures."""
    documents, read, rests_on = answer.query.documents + unread, len(answer.features), answer.rests_on

    def figures(title: str, values: Sequence[float], spell: Callable[[float], str]) -> Column:
        return Column(title, lambda row: spell(values[row]) if row < read else "n/a", numeric=True)

    def bars(values: Sequence[float], full: float, colour: Colour) -> Column:
        bar = CellBar(lambda row: max(values[row], 0) / full if row < read else 0, colour)
        return Column("", lambda row: "", width=44, drawing=bar)

    def name(row: int) -> Text:
        return Text(visible(excerpt(documents[row].name, 50)), "neutral" if row in rests_on else None)

    columns = [
        Column("#", lambda row: str(row + 1) if row < read else "new", numeric=True, width=48),
        Column("Document", name, stretch=True),
        Column("Source", lambda row: visible(documents[row].source), stretch=True, elide_start=True),
    ]
    if effects := answer.effects:
        largest = max(*effects.effect, *effects.alone, _LEAST_FULL_BAR)
        for title, values in (("Effect", effects.effect), ("Alone", effects.alone)):
            columns += [figures(title, values, signed), bars(values, largest, "candidate")]
    columns += [figures("Relevance", answer.relevance, percent), bars(answer.relevance, 1, "reference")]
    for feature in FEATURE_NAMES:
        columns += [figures(feature.capitalize(), [getattr(row, feature) for row in answer.features], "{:.3f}".format)]
    return Table(columns, len(documents), noun="document", most_printed=len(documents))


def token_table(answer: Answer, plain: PlainAnswer) -> Table:
    kl, tokens = np.array(plain.kl), _spelled_tokens(answer, plain)

    def token(row: int) -> str:
        return f"“{visible(tokens[row])}”" if tokens[row] == plain.tokens[row] else tokens[row].strip()

    columns = [
        Column("Token of the R²AG answer", token, stretch=True),
        Column("KL (nats)", lambda row: number(kl[row]), kl, numeric=True),
        Column("", lambda row: "", width=96, drawing=CellBar(lambda row: kl[row] / max(kl.max(), 1), "candidate")),
    ]
    title, falling = "The tokens that moved most", np.argsort(-kl, kind="stable")
    return Table(columns, len(kl), title, noun="token", most_reported=5, first=lambda most: falling[:most])


def skipped_table(search: Search) -> Table:
    columns = [
        Column("Skipped file", lambda row: visible(search.skipped[row].path), width=320, elide_start=True),
        Column("Reason", lambda row: visible(search.skipped[row].reason), stretch=True),
    ]
    return Table(columns, len(search.skipped), noun="file", most_printed=5, rest_in="an export as JSON")


def _evidence(answer: Answer) -> Iterator[Block]:
    if diagnosis := answer.diagnosis:
        yield Text(diagnosis.message, diagnosis.tone)
        if diagnosis.try_documents:
            flags = command_line(document=diagnosis.try_documents).removeprefix("anchorscope ")
            yield Hint(f"To test that, ask again with {flags}")
    yield document_table(answer)
    yield Detail([Text(legend(answer), muted=True)])
    if not answer.effects:
        yield Hint("Relevance does not say where the answer came from; --explain measures that.")
    for index in answer.rests_on:
        document = answer.query.documents[index]
        yield Detail([Heading(f"[{index + 1}] {document.name}")])
        yield from _quoted(f"Rests on {document.source}", document.text.strip())
    if plain := answer.plain:
        yield Detail([Heading("Beside plain RAG"), Text(f"R²AG says: {answer.anchor}")])
        yield from _quoted("Plain RAG says", plain.answer)
        shades = np.divide(plain.kl, max(*plain.kl, 1.0)).tolist()
        pieces = list(zip(_spelled_tokens(answer, plain), shades, strict=True))
        shaded = Shaded("The R²AG answer, each token shaded by its KL", pieces)
        yield Detail([Text(KL_LEGEND, muted=True), shaded, token_table(answer, plain)])
    yield Detail([Heading("Prompt"), Text(answer.prompt.text, fixed=True)])


def _quoted(lead: str, text: str) -> list[Block]:
    """The terminal keeps a text to one line of limited length, and leaves the whole of it to the details."""
    line, whole = excerpt(text, _LONGEST_PRINTED), Text(f"{lead}: {text}")
    return [whole] if line == text else [Hint(f"{lead}: {line}"), Detail([whole])]


def _spelled_tokens(answer: Answer, plain: PlainAnswer) -> list[str]:
    """List the tokens that have a KL. A control token, which the answer's text leaves out, is put in words."""
    tokens = list(plain.tokens)
    for place, token in enumerate(plain.tokens):
        if _CONTROL_TOKEN.fullmatch(token) and token not in answer.anchor:
            tokens[place] = " (end of answer)" if place == len(tokens) - 1 else " (control token)"
    return tokens
