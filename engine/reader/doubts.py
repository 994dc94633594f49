"""Signs that an answer is wrong, which the reader's own ratings give away."""

from engine.core.wording import excerpt, percent
from engine.reader.result import Reading
from engine.reader.scoring import holds

_RELEVANT = 0.5
_FAR_LESS = 0.5  # of the highest relevance
_CHARACTERS_SHOWN = 240


def doubt(reading: Reading) -> str:
    """A warning, or nothing. With no effects to go by, the answer's words show where it came from."""
    relevance, best, documents = reading.relevance, reading.most_relevant, reading.query.documents
    if relevance[best] <= _RELEVANT:
        return (
            f"No passage seems relevant: the highest is rated {percent(relevance[best])}. "
            "The documents may not hold the answer."
        )
    measured = reading.effects.rests_on if reading.effects else []
    sources = measured or [n for n, one in enumerate(documents) if holds(f"{one.title} {one.text}", reading.anchor)]
    if not sources or (rating := max(relevance[place] for place in sources)) >= _FAR_LESS * relevance[best]:
        return ""
    return (
        f"The answer may be wrong: {'it rests on' if measured else 'its words are only in'} {reading.cite(*sources)}, "
        f"rated {'at most ' * (len(sources) > 1)}{percent(rating)} relevant, while {reading.cite(best)} is rated "
        f"{percent(relevance[best])} and says “{excerpt(documents[best].text, _CHARACTERS_SHOWN)}” "
        "Try asking over that passage alone."
    )
