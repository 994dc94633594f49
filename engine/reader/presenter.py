"""This module describes the reader's answers for the terminal, the window and reports."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import PureWindowsPath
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
from engine.reader.result import Answer, Answers, Attribution, PlainAnswer, Search
from engine.reader.sentences import Sentence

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
_ARM_CAPTIONS = {"r2ag": "Model (R²AG)", "plain": "Model (plain RAG)", "given": "Explaining model"}
_SENTENCES_SHOWN = 3
_CONTROL_TOKEN = re.compile(r"<.+>|\[[A-Z/_]+\]")
_LONGEST_PRINTED = 600  # characters
_LEAST_FULL_BAR = 10  # nats, so that a slight effect looks slight even when it is an answer's largest


class AnswersPresenter(Presenter[Answers]):
    def verdict(self, index: int = 0) -> Summary:
        answer = self.result.readings[index]
        best = [
            ("Best evidence" if answer.found else "Nearest", excerpt(source.rpartition("/")[2], 44))
            for source in (own.sentence.source(answer.query.documents) for own in answer.evidence[:1])
        ]
        if not answer.found:
            sentence = f"{answer.anchor}: no passage seems to answer the question."
            return Summary(
                answer.diagnosis.tone if answer.diagnosis else "neutral", "No evidence", sentence, tuple(best)
            )
        figures = [*best, *([("Rests on", answer.cite(*answer.rests_on) or "no document")] if answer.effects else [])]
        if answer.attribution and (faithfulness := answer.attribution.faithfulness) is not None:
            figures.append(("Faithfulness", f"{faithfulness:.2f}".replace("-", "−")))
        parts = [PureWindowsPath(part).name.partition("@")[0] for part in self.result.model.split("+")]  # either slash
        model = " + ".join(excerpt(part, 30) for part in parts)
        figures.append((_ARM_CAPTIONS[answer.arm], model))
        if self.result.has_markers and not self.result.base_model_confirmed:
            figures.append(("Base model", self.result.base_model_status))
        if diagnosis := answer.diagnosis:
            badge = "Hypothesis, not as expected" if diagnosis.cause else "Hypothesis, as expected"
            return Summary(diagnosis.tone, badge, answer.anchor, tuple(figures))
        badge = "Another system’s answer" if answer.arm == "given" else _HYPOTHESIS
        return Summary("caution", badge, answer.anchor, tuple(figures))

    def sections(self) -> Iterator[Section]:
        search = self.result.search
        for index, answer in enumerate(self.result.readings):
            question = excerpt(answer.query.question, _LONGEST_PRINTED)
            blocks = [self.verdict(index), *_evidence(answer)]
            title = question if search else f"{answer.query.id}: {question}"
            if question == self.result.title:  # a report already has it as its own title
                yield Section("", [Hint(title), *blocks])
            else:
                yield Section(title, blocks)
        if search:
            yield corpus_section(search)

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


def evidence_table(answer: Answer) -> Table:
    evidence = answer.evidence[:_SENTENCES_SHOWN]
    score = Column("Score", lambda row: signed(evidence[row].score), numeric=True)
    title = "Evidence" if answer.found else "Nearest sentences"
    return _sentence_table(answer, [own.sentence for own in evidence], score, title)


def attribution_table(answer: Answer, attribution: Attribution) -> Table:
    found = attribution.sentences
    effect = Column("Effect", lambda row: signed(found[row].effect), numeric=True)
    table = _sentence_table(answer, [own.sentence for own in found], effect, "What the answer rests on")
    if all(own.was_read for own in found):
        return table
    return replace(table, columns=[*table.columns, Column("Read", lambda row: "yes" if found[row].was_read else "no")])


def _sentence_table(answer: Answer, sentences: Sequence[Sentence], figure: Column, title: str) -> Table:
    documents = answer.query.documents
    columns = [
        Column("Sentence", lambda row: visible(sentences[row].text(documents)), stretch=True),
        Column("Source", lambda row: visible(sentences[row].source(documents))),
        figure,
    ]
    return Table(columns, len(sentences), title, noun="sentence")


def faithfulness_text(attribution: Attribution) -> str:
    effect = "Effect is how much a sentence raises the answer’s log-probability, in nats."
    if attribution.faithfulness is None:
        return f"{effect} These sentences leave too few fresh ablations to test that on."
    ablations = count(attribution.fresh_ablations, "fresh ablation")
    return f"{effect} Faithfulness is how well the effects rank {ablations}, from −1 to 1."


def corpus_section(search: Search) -> Section:
    return Section("Corpus", [Text(f"Searched {search_text(search)}"), skipped_table(search)])


def _passage(answer: Answer, place: int) -> Text:
    document = answer.query.documents[place]
    return Text(f"[{place + 1}] {document.name} ({document.source}): {document.text.strip()}")


def token_table(plain: PlainAnswer) -> Table:
    kl, tokens = np.array(plain.kl), _spelled_tokens(plain)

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
    if answer.evidence:
        yield evidence_table(answer)
    if attribution := answer.attribution:
        yield attribution_table(answer, attribution)
        yield Text(faithfulness_text(attribution), muted=True)
    elif answer.found:
        yield Hint("--explain measures which sentences the answer rests on.")
    documents: list[Block] = [document_table(answer), Detail([Text(legend(answer), muted=True)])]
    yield from [Detail([Heading("Passages and features"), *documents])] if answer.evidence else documents
    for index in answer.rests_on or [answer.main_source]:
        yield Detail([_passage(answer, index)])
    if plain := answer.plain:
        arms = [("R²AG says", plain.r2ag_answer), ("Plain RAG says", plain.answer)]
        shown, other = arms if answer.arm == "r2ag" else arms[::-1]
        yield Detail([Heading("Both arms"), Text(": ".join(shown))])
        yield from _quoted(*other)
        shades = np.divide(plain.kl, max(*plain.kl, 1.0)).tolist()
        pieces = list(zip(_spelled_tokens(plain), shades, strict=True))
        shaded = Shaded("The R²AG answer, each token shaded by its KL", pieces)
        yield Detail([Text(KL_LEGEND, muted=True), shaded, token_table(plain)])
    if answer.found:
        yield Detail([Heading("Prompt"), Text(answer.prompt.text, fixed=True)])


def _quoted(lead: str, text: str) -> list[Block]:
    """The terminal keeps a text to one line of limited length, and leaves the whole of it to the details."""
    line, whole = excerpt(text, _LONGEST_PRINTED), Text(f"{lead}: {text}")
    return [whole] if line == text else [Hint(f"{lead}: {line}"), Detail([whole])]


def _spelled_tokens(plain: PlainAnswer) -> list[str]:
    """List the tokens that have a KL. A control token, which the answer's text leaves out, is put in words."""
    tokens = list(plain.tokens)
    for place, token in enumerate(plain.tokens):
        if _CONTROL_TOKEN.fullmatch(token) and token not in plain.r2ag_answer:
            tokens[place] = " (end of answer)" if place == len(tokens) - 1 else " (control token)"
    return tokens
