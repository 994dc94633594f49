"""Signs that an answer is wrong and, where the right one is known, the cause."""

import math
from functools import partial

from engine.core.wording import count, excerpt, percent
from engine.reader.corpus.search import Search
from engine.reader.result import Diagnosis, Reading
from engine.reader.scoring import holds

_RELEVANT = 0.5
_FAR_LESS = 0.5  # of the highest relevance
_DECISIVE = math.log(10)  # nats: the passage makes the answer ten times as likely
_CHARACTERS_SHOWN = 240


def doubt(reading: Reading) -> str:
    """A warning that the reader's own ratings give away, or nothing. A diagnosis leaves no need for one."""
    relevance, best, sources = reading.relevance, reading.most_relevant, _sources(reading)
    if reading.diagnosis:
        return ""
    if relevance[best] <= _RELEVANT:
        return (
            f"No passage seems relevant: the highest is rated {percent(relevance[best])}. "
            "The documents may not hold the answer."
        )
    if not sources or (rating := max(relevance[place] for place in sources)) >= _FAR_LESS * relevance[best]:
        return ""
    return (
        f"The answer may be wrong: {'it rests on' if reading.rests_on else 'its words are only in'} "
        f"{reading.cite(*sources)}, rated {'at most ' * (len(sources) > 1)}{percent(rating)} relevant, while "
        f"{reading.cite(best)} is rated {percent(relevance[best])} and says "
        f"“{excerpt(reading.query.documents[best].text, _CHARACTERS_SHOWN)}” Try asking over that passage alone."
    )


def diagnose(
    reading: Reading, expected: str, shown: list[tuple[str, str]], search: Search | None, *, is_chosen: bool
) -> Diagnosis:
    """Follow the expected words from the corpus to the answer, and name the first step that lost them.

    `shown` is each document's title and text as the model saw them. With `is_chosen`, the user picked the documents.
    """
    found, quoted, documents = partial(Diagnosis, expected), f"“{excerpt(expected, 60)}”", reading.query.documents
    if holds(reading.anchor, expected):
        caveat = " That is over documents that you chose: mend the files, then search again." * bool(
            is_chosen and search
        )
        return found(None, f"The answer holds {quoted}.{caveat}")
    holders = [place for place, parts in enumerate(shown) if holds(" ".join(parts), expected)]
    if not holders:
        return _never_seen(reading, expected, quoted, search)
    sources = _sources(reading)
    if sources and sources[0] not in holders and _supplied_the_answer(reading, sources[0]):
        misleading = [place for place in sources if place not in holders]
        rating = max(reading.relevance[place] for place in misleading)
        is_aside = rating < _FAR_LESS * max(reading.relevance[place] for place in holders)
        blame = f" That is rated only {percent(rating)} relevant, so the model may be at fault, not the file."
        return found(
            "misled",
            f"Misled by another passage: {quoted} is in {reading.cite(*holders)}, but the answer comes from "
            f"{reading.cite(*misleading)}.{blame * is_aside}",
            tuple(document.id for place, document in enumerate(documents) if place not in misleading),
        )
    holder = next((place for place in sources if place in holders), max(holders, key=reading.relevance.__getitem__))
    if holder in sources and holds(expected, reading.anchor):
        part = f"The answer comes from {reading.cite(holder)}, and is only a part of {quoted}."
        return found("ignored", f"{part} If that is enough, expect fewer words.")
    used = "took other words from it" if holder in sources else "did not use it"
    message = f"Retrieved but ignored: {quoted} is in {reading.cite(holder)}, and the model {used}."
    if len(documents) == 1:
        return found("ignored", f"{message} Reword the question or the passage, or use a reader of a larger model.")
    return found("ignored", message, (documents[holder].id,))


def _never_seen(reading: Reading, expected: str, quoted: str, search: Search | None) -> Diagnosis:
    found, documents = partial(Diagnosis, expected), reading.query.documents
    if cut := [place for place, document in enumerate(documents) if document.holds(expected)]:
        where = f"{quoted} is in {reading.cite(*cut)}, past the part that the model is shown"
        return found("cut_off", f"Cut off: {where}. Split that document.")
    if search is None:
        return found("not_retrieved", f"Not retrieved: no document that was read holds {quoted}.")
    if holder := next((other for other in search.runners_up if other.holds(expected)), None):
        return found(
            "not_retrieved",
            f"Not retrieved: {quoted} is in {holder.source}, which ranks {holder.rank:,} of {search.passages:,} for "
            "this question and was not read.",
            (holder.id, *(document.id for document in documents[:-1])),
        )
    advice = "Check its spelling, or add a document that says it."
    if search.skipped:
        advice = f"It may be in what was skipped: {count(len(search.skipped), 'file')}, listed with the reason."
    return found("not_in_corpus", f"Not in the corpus: no passage holds {quoted}. {advice}")


def _supplied_the_answer(reading: Reading, place: int) -> bool:
    """A slight effect is not enough to blame a passage that lacks the answer's words."""
    weight = reading.effects.weights[place] if reading.effects else 0
    return weight >= _DECISIVE or reading.query.documents[place].holds(reading.anchor)


def _sources(reading: Reading) -> list[int]:
    """Where the answer came from. With no effects to go by, its words show that."""
    documents = reading.query.documents
    return reading.rests_on or [place for place, document in enumerate(documents) if document.holds(reading.anchor)]
