"""What the terminal prints of the results of `reader`."""

from engine.cli.summary_bridge import summarise
from engine.cli.terminal import Terminal
from engine.core.shell import command_line
from engine.core.wording import count, excerpt
from engine.reader.evaluation.report import explanation_words, pair_table
from engine.reader.evaluation.result import Evaluation
from engine.reader.report import document_table
from engine.reader.result import Answers
from engine.reader.training.result import Training

_SKIPPED_SHOWN = 5


@summarise.register
def _(answers: Answers, terminal: Terminal, with_rows: bool) -> None:
    for index, reading in enumerate(answers.readings):
        terminal.line(("" if answers.search else f"{reading.query.id}: ") + reading.query.question.strip())
        terminal.verdict(answers.summary(index))
        terminal.line()
        terminal.show(document_table(reading))
        terminal.line()
        for place in reading.rests_on:
            document = reading.query.documents[place]
            terminal.line(f"Rests on {document.source}: {excerpt(document.text, 600)}")
        if not reading.effects:
            terminal.line("Relevance does not say where the answer came from; --explain measures that.")
        if reading.plain:
            terminal.line(f"Plain RAG says: {excerpt(reading.plain.answer, 600)}")
        if diagnosis := reading.diagnosis:
            terminal.line(diagnosis.message, diagnosis.tone)
            if diagnosis.try_documents:
                flags = command_line(document=diagnosis.try_documents).removeprefix("anchorscope ")
                terminal.line(f"To test that, ask again with {flags}")
        if index + 1 < len(answers.readings):
            terminal.line()
    if search := answers.search:
        terminal.line(f"Searched {search.describe()}")
        if skipped := search.skipped[: None if with_rows else _SKIPPED_SHOWN]:
            terminal.table(["skipped", "reason"], ((file.path, file.reason) for file in skipped))
        if more := len(search.skipped) - len(skipped):
            terminal.line(f"… and {more:,} more, which --json lists.")


@summarise.register
def _(training: Training, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(training.summary())
    terminal.table([], training.facts())


@summarise.register
def _(evaluation: Evaluation, terminal: Terminal, with_rows: bool) -> None:
    terminal.verdict(evaluation.summary())
    if not evaluation.arms:
        return
    terminal.line()
    terminal.show(pair_table(evaluation))
    terminal.line()
    if words := explanation_words(evaluation):
        terminal.line(words)
    differing = [trial for trial in evaluation.trials if trial.arms_differ]
    listed = "; `show --rows` lists them from a saved run" if differing and not with_rows else ""
    terminal.line(f"The arms differ in correctness on {count(len(differing), 'question')}{listed}.")
    for trial in differing if with_rows else ():
        terminal.line(f"{trial.query.id}: {trial.query.question} ({trial.answers[0]})")
        for arm, attempt in trial.attempts.items():
            terminal.line(f"{arm}: {attempt.answer}", "good" if attempt.correct else "bad")
