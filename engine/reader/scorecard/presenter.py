"""This module describes how a corpus answered the user's questions, and what changed since an earlier run."""

from collections.abc import Iterator, Sequence

from engine.core.document import CellBar, Column, Heading, Section, Sheet, Table, Text
from engine.core.presenter import Presenter
from engine.core.results import Summary, Tone
from engine.core.wording import count, excerpt, percent, visible
from engine.reader.evaluation.presenter import in_points
from engine.reader.presenter import corpus_section, evidence_table
from engine.reader.result import Cause
from engine.reader.scorecard.result import SHORT_WORDS, Case, Scorecard, rates_of

# Each with its name and what to do about it.
CAUSES: dict[Cause, tuple[str, str]] = {
    "not_in_corpus": ("Not in the corpus", "Add a document that says it, or spell the answer as they do."),
    "not_retrieved": ("Not retrieved", "Put the question’s words in the passage or its heading."),
    "not_found": ("Wrongly not found", "Reword the passage, or lower the least score."),
    "cut_off": ("Cut off", "Say it in one sentence, with the question’s words."),
    "misled": ("Misled", "Correct or remove the other passage."),
    "ignored": ("Read and ignored", "Reword the passage, or use a larger model."),
    "unfounded": ("Unanswerable, yet answered", "Raise the least score."),
}
_RATES = {
    "correct_and_short": f"Right in at most {SHORT_WORDS} words",
    "exact": "Exact match",
    "first_evidence": "In the first evidence",
    "declined": "Rightly not found",
}
_MOST_DETAILED = 50  # wrong answers, whose evidence a report gives


class ScorecardPresenter(Presenter[Scorecard]):
    def verdict(self) -> Summary:
        result = self.result
        wrong = sum(result.causes.values())
        tone: Tone = "caution" if wrong else "good"
        headline = _right_text(result.cases)
        for cause in list(result.causes)[:1]:
            headline += f" The commonest cause of a wrong one is “{CAUSES[cause][0]}”."
        badge = count(wrong, "wrong answer") if wrong else "Every answer is right"
        if result.earlier:
            badge = f"{len(result.mended):,} mended, {len(result.broken):,} broken"
            headline = f"{_right_text(result.cases)} {self.change_text()}"
        return Summary(tone, badge, headline, _figures(result.cases))

    def change_text(self) -> str:
        result = self.result
        assert result.earlier
        shared = count(len(result.pairs), "shared question")
        return f"Since {result.earlier.title}, on {shared}, that moved by {in_points(result.change)} points."

    def sections(self) -> Iterator[Section]:
        result = self.result
        yield Section("", [self.verdict()])
        for title, places in (("Mended", result.mended), ("Broken", result.broken)):
            if places:
                yield Section(title, [self.question_table(places)])
        if wrong := [place for place, case in enumerate(result.cases) if case.cause]:
            yield Section("Wrong answers by cause", [self.cause_table(), self.question_table(wrong)])
            yield Section("The evidence of the wrong answers", self._evidence(wrong[:_MOST_DETAILED]), detail=True)
        yield corpus_section(result.search)

    def sheet(self) -> Sheet:
        rows = []
        for place, case in enumerate(self.result.cases):
            answer, before = case.reading, self.result.pairs.get(place, (None,))[0]
            best = [own.sentence for own in answer.evidence[:1]]
            rows.append(
                [
                    *(case.question, " | ".join(case.known), answer.anchor, int(not case.cause), case.cause),
                    "".join(own.text(answer.query.documents) for own in best),
                    "".join(own.source(answer.query.documents) for own in best),
                    *((before.reading.anchor, int(not before.cause)) if before else (None, None)),
                ]
            )
        names = ["question", "answers", "hypothesis", "correct", "cause", "evidence", "source"]
        return Sheet([*names, "earlier_hypothesis", "earlier_correct"], rows)

    def cause_table(self) -> Table:
        causes, counts = list(self.result.causes), list(self.result.causes.values())
        columns = [
            Column("Cause", lambda row: CAUSES[causes[row]][0]),
            Column("Questions", lambda row: f"{counts[row]:,}", counts, numeric=True),
            Column("", lambda row: "", width=96, drawing=CellBar(lambda row: counts[row] / counts[0], "candidate")),
            Column("What to do", lambda row: CAUSES[causes[row]][1], stretch=True),
        ]
        return Table(columns, len(causes))

    def question_table(self, rows: Sequence[int]) -> Table:
        cases, pairs = self.result.cases, self.result.pairs

        def given(case: Case) -> Text:
            return Text(visible(excerpt(case.reading.anchor, 200)), "bad" if case.cause else "good")

        earlier = Column("Earlier", lambda row: given(pairs[row][0]) if row in pairs else "not asked", stretch=True)
        columns = [
            Column("Question", lambda row: visible(excerpt(cases[row].question, 200)), stretch=True),
            Column("Known", lambda row: visible(excerpt(known_text(cases[row]), 40)), secondary=True),
            *([earlier] if pairs else []),
            Column("Answer", lambda row: given(cases[row]), [not case.cause for case in cases], stretch=True),
        ]
        return Table(columns, rows, noun="question", most_reported=200, most_printed=10, rest_in="an export as CSV")

    def _evidence(self, places: Sequence[int]) -> Iterator[Heading | Text | Table]:
        for answer in (self.result.cases[place].reading for place in places):
            assert answer.diagnosis
            yield from (Heading(answer.query.question), Text(answer.anchor), Text(answer.diagnosis.message, "bad"))
            yield evidence_table(answer)


def known_text(case: Case) -> str:
    return " | ".join(case.known) or "none"


def cases_so_far(cases: Sequence[Case]) -> Summary:
    return Summary("neutral", "Partial", _right_text(cases), _figures(cases))


def _right_text(cases: Sequence[Case]) -> str:
    right = sum(not case.cause for case in cases)
    verb = "is" if right == 1 else "are"
    return f"{right:,} of {count(len(cases), 'answer')} {verb} right ({percent(right / len(cases))})."


def _figures(cases: Sequence[Case]) -> tuple[tuple[str, str], ...]:
    rates = rates_of(cases)
    figures = [(name, percent(rates[key])) for key, name in _RATES.items() if rates[key] is not None]
    return (*figures, *([("Median words", f"{words:g}")] if (words := rates["median_words"]) else []))
