"""The reader's answers as a report, and as rows."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import Any

from engine.core.document import Block, Facts, Heading, Section, Shaded, Sheet, Table, Text
from engine.core.wording import excerpt, number, percent
from engine.reader.artifact import FEATURE_NAMES
from engine.reader.result import Answers, Plain, Reading

_FEATURE_LEGEND = (
    "Relevance is the R²-Former’s estimate that the document supports the answer. Rerank is its cosine with the "
    "question, neighbor with the documents beside it, and precedent with those before it."
)
_EFFECT_LEGEND = (
    "Effect is the fall in the answer’s log-probability, in nats, when this text is blanked. Alone is the rise when it "
    "is the only text shown, which stays large when another passage holds the same fact."
)
_KL_LEGEND = "The R²AG answer, each token shaded by the KL of its distribution from plain RAG’s at the same place."


def signed(nats: float) -> str:
    return f"{nats:+z.2f}".replace("-", "−")


def legend(reading: Reading) -> str:
    return f"{_EFFECT_LEGEND} {_FEATURE_LEGEND}" if reading.effects else _FEATURE_LEGEND


def document_table(reading: Reading) -> Table:
    effects = reading.effects
    headers = ["Document", "Source", *(["Effect", "Alone"] if effects else []), "Relevance"]
    rows = [
        [
            f"[{index + 1}] {excerpt(document.name, 40)}",
            document.source,
            *([signed(effects.effect[index]), signed(effects.alone[index])] if effects else []),
            percent(reading.relevance[index]),
            *(f"{value:.3f}" for value in astuple(reading.features[index])),
        ]
        for index, document in enumerate(reading.query.documents)
    ]
    headers += [name.capitalize() for name in FEATURE_NAMES]
    return Table.of(headers, rows, range(2, len(headers)))


def _kl_shades(tokens: list[str], plain: Plain) -> list[tuple[str, float]]:
    deepest = max(*plain.kl, 1.0)
    return [(token, kl / deepest) for token, kl in zip(tokens, plain.kl, strict=True)]


def sections(answers: Answers) -> Iterator[Section]:
    for index, reading in enumerate(answers.readings):
        question = reading.query.question.strip()
        yield Section("" if question == answers.title else question, [answers.summary(index), *_evidence(reading)])
    if search := answers.search:
        skipped = Table.of(["Skipped", "Reason"], [(file.path, file.reason) for file in search.skipped])
        yield Section("Corpus", [Text(search.describe()), *([skipped] if search.skipped else [])])


def sheet(answers: Answers) -> Sheet:
    headers = ["query", "question", "hypothesis", "place", "id", "title", "source", "effect", "effect_alone"]
    rows: Iterator[tuple[Any, ...]] = (
        (
            reading.query.id,
            reading.query.question,
            reading.anchor,
            index + 1,
            document.id,
            document.title,
            document.source,
            *((reading.effects.effect[index], reading.effects.alone[index]) if reading.effects else (None, None)),
            reading.relevance[index],
            *astuple(reading.features[index]),
            document.text,
        )
        for reading in answers.readings
        for index, document in enumerate(reading.query.documents)
    )
    return Sheet([*headers, "relevance", *FEATURE_NAMES, "text"], rows)


def _evidence(reading: Reading) -> Iterator[Block]:
    if diagnosis := reading.diagnosis:
        yield Text(diagnosis.message, diagnosis.tone)
    yield document_table(reading)
    yield Text(legend(reading), muted=True)
    for index in reading.rests_on:
        document = reading.query.documents[index]
        yield Heading(f"It rests on [{index + 1}] {document.name} ({document.source})")
        yield Text(document.text.strip())
    if plain := reading.plain:
        yield Heading("Beside plain RAG")
        yield Facts([("R²AG", reading.anchor), ("Plain", plain.answer), ("Mean KL", f"{number(plain.mean_kl)} nats")])
        yield Shaded(_KL_LEGEND, _kl_shades(reading.spelled_tokens, plain))
    yield Heading("Prompt")
    yield Text(reading.prompt.text, fixed=True)
