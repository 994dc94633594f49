"""This module finds signs that an answer is wrong and, where the right one is known, the cause."""

import math
import re
from functools import partial

from engine.core.wording import count, excerpt, percent
from engine.reader.result import Answer, Diagnosis, Search
from engine.reader.scoring import holds, words_of

_RELEVANT = 0.5
_FAR_LESS = 0.5  # of the highest relevance
_DECISIVE = math.log(10)  # nats: the passage makes the answer ten times as likely
_CHARACTERS_SHOWN = 240
_FILLERS = "a an and are for in is of on the to was with you your"
_COMMAND = re.compile(r"^\d+[.)] [^:\n]*:\s+([a-z].*)", re.MULTILINE)  # after a step
# A single digit may number a list, and any word has a capital at the start of a sentence.
_CHECKED = re.compile(r"\b(?:\d[\d.,]*\d|[a-z]+_\w+|(?<=[a-z,] )[A-Z][a-z]+)\b")


def relevance_warning(answer: Answer) -> str:
    """Warn if the evidence or the reader's own ratings cast doubt on an answer that has no diagnosis."""
    if answer.diagnosis or not answer.found:
        return ""
    if answer.has_weak_evidence:
        return "No sentence of these documents seems to answer the question, so the answer is a guess."
    if answer.read and (invented := _invented(answer)):
        return f"The answer may be wrong: “{excerpt(invented[0], 40)}” is in none of the passages."
    if answer.read and _takes_nothing(answer):
        return "The answer takes no word from its evidence. Read that instead."
    return _doubt_of_ratings(answer) if answer.least_score is None and answer.arm == "r2ag" else ""


def _invented(answer: Answer) -> list[str]:
    """List the commands, names, identifiers and numbers that are in no passage. A question's number is known."""
    known = " ".join(f"{own.title} {own.text}" for own in answer.query.documents)
    lacking = (
        term for term in _COMMAND.findall(answer.anchor) + _CHECKED.findall(answer.anchor) if not holds(known, term)
    )
    return [term for term in lacking if not (term[0].isdigit() and holds(answer.query.question, term))]


def _takes_nothing(answer: Answer) -> bool:
    documents = answer.query.documents
    read = words_of(" ".join(f"{documents[own.document].title} {own.text(documents)}" for own in answer.read))
    return not (set(read) & set(words_of(answer.anchor))) - set(words_of(f"{answer.query.question} {_FILLERS}"))


def _doubt_of_ratings(answer: Answer) -> str:
    relevance, best, sources = answer.relevance, answer.most_relevant, _sources(answer)
    if relevance[best] <= _RELEVANT:
        return (
            f"No passage seems relevant: the highest is rated {percent(relevance[best])}. "
            "The documents may not hold the answer."
        )
    if not sources or (rating := max(relevance[place] for place in sources)) >= _FAR_LESS * relevance[best]:
        return ""
    bound = "at most " if len(sources) > 1 else ""
    return (
        f"The answer may be wrong: {'it rests on' if answer.rests_on else 'its words are only in'} "
        f"{answer.cite(*sources)}, rated {bound}{percent(rating)} relevant, while "
        f"{answer.cite(best)} is rated {percent(relevance[best])} and says "
        f"“{excerpt(answer.query.documents[best].text, _CHARACTERS_SHOWN)}” Try asking over that passage alone."
    )


def diagnose(
    answer: Answer, expected: str, shown: list[tuple[str, str]], search: Search | None, *, is_chosen: bool
) -> Diagnosis:
    """Follow the expected words from the corpus to the answer, and name the first step that lost them.

    `shown` is each document's title and text as the model saw them. With `is_chosen`, the user picked the documents.
    """
    found, quoted, documents = partial(Diagnosis, expected), f"“{excerpt(expected, 60)}”", answer.query.documents
    if answer.found and holds(answer.anchor, expected):
        message = f"The answer holds {quoted}."
        if is_chosen and search:
            message += " That is over documents that you chose: mend the files, then search again."
        return found(None, message)
    holders = [place for place, parts in enumerate(shown) if holds(" ".join(parts), expected)]
    sources, was_shown = _sources(answer) if answer.found else [], bool(holders and answer.found)
    if answer.read and not holders:  # another passage's sentences may have taken the place of the right one
        holders = [place for place, document in enumerate(documents) if document.holds(expected)]
    if holders and sources and sources[0] not in holders and _supplied_the_answer(answer, sources[0]):
        misleading = [place for place in sources if place not in holders]
        message = (
            f"Misled by another passage: {quoted} is in {answer.cite(*holders)}, but the answer comes from "
            f"{answer.cite(*misleading)}."
        )
        rating = max(answer.relevance[place] for place in misleading)
        if answer.least_score is None and rating < _FAR_LESS * max(answer.relevance[place] for place in holders):
            message += f" That is rated only {percent(rating)} relevant, so the model may be at fault, not the file."
        others = tuple(document.id for place, document in enumerate(documents) if place not in misleading)
        return found("misled", message, others)
    if not was_shown:
        return _never_seen(answer, expected, quoted, search)
    holder = next((place for place in sources if place in holders), max(holders, key=answer.relevance.__getitem__))
    if holder in sources and holds(expected, answer.anchor):
        part = f"The answer comes from {answer.cite(holder)}, and is only a part of {quoted}."
        return found("ignored", f"{part} If that is enough, expect fewer words.")
    used = "took other words from it" if holder in sources else "did not use it"
    message = f"Retrieved but ignored: {quoted} is in {answer.cite(holder)}, and the model {used}."
    if len(documents) == 1 or {own.document for own in answer.read} == {holder}:
        return found("ignored", f"{message} Reword the question or the passage, or use a larger model.")
    return found("ignored", message, (documents[holder].id,))


def _never_seen(answer: Answer, expected: str, quoted: str, search: Search | None) -> Diagnosis:
    found, documents = partial(Diagnosis, expected), answer.query.documents
    if cut := [place for place, document in enumerate(documents) if document.holds(expected)]:
        ids = (documents[cut[0]].id,)
        if not answer.found:
            message = f"Not found, though {quoted} is in {answer.cite(*cut)}: no sentence scores high enough."
            return found("not_found", f"{message} Ask in the passage’s own words, or lower the least score.", ids)
        if answer.read:
            message = f"Cut off: {quoted} is in {answer.cite(*cut)}, in a sentence that ranks too low to be read."
            return found("cut_off", f"{message} Ask in that sentence’s own words.", ids)
        where = f"{quoted} is in {answer.cite(*cut)}, past the part that the model is shown"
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


def _supplied_the_answer(answer: Answer, place: int) -> bool:
    """A slight effect is not enough to blame a passage that lacks the answer's words."""
    weight = answer.effects.weights[place] if answer.effects else 0
    return weight >= _DECISIVE or answer.query.documents[place].holds(answer.anchor)


def _sources(answer: Answer) -> list[int]:
    """List the documents that the answer rests on or, with no effects to go by, those that hold its words."""
    documents = answer.query.documents
    return answer.rests_on or [place for place, document in enumerate(documents) if document.holds(answer.anchor)]
