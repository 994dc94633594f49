"""Each of the user's questions is asked of the corpus, as `reader ask` would ask it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from engine.core.checkpoint import keeping_units
from engine.core.findings import AuditLog
from engine.core.progress import Partial, Progress
from engine.core.results import Input
from engine.core.resuming import fingerprint_of, keeping_run, what_must_match
from engine.core.wording import count, short_path
from engine.reader.answering import Answerer, passage_chars
from engine.reader.corpus.collection import read_corpus
from engine.reader.pipeline import load_pipeline, open_artifact
from engine.reader.request import AskRequest, seconds_allowed
from engine.reader.result import Diagnosis
from engine.reader.retrieval import Found, load_retriever, retrieve
from engine.reader.scorecard.questions import Question, read_questions
from engine.reader.scorecard.request import ScorecardRequest
from engine.reader.scorecard.result import Case, Scorecard, no_shared_question


@dataclass(frozen=True)
class TimedCase:
    """This is the unit of saved progress."""

    case: Case
    seconds: float  # that the evaluation had taken by its end


@contextmanager
def scoring(
    request: ScorecardRequest, earlier: Scorecard | None, progress: Progress, protect: Callable[[Sequence[str]], None]
) -> Iterator[Scorecard]:
    """Keep the saved progress until the block has ended well. Each `Case` is reported as a partial result."""
    assert request.corpus
    choice, audit_log, quiet = request.reader, AuditLog(), progress.silent()
    artifact = open_artifact(choice, audit_log, progress)
    protect([*filter(None, [choice.model or artifact.needs.base_model, choice.encoder or artifact.needs.encoder])])
    questions = read_questions(request.data)[: request.max_examples]
    earlier_name = request.beside.name if request.beside else ""
    if earlier and not {case.question for case in earlier.cases} & {question.text.strip() for question in questions}:
        raise no_shared_question(earlier_name)
    title = f"{request.data.name} on {request.corpus.resolve().name}"
    with keeping_run(request, Scorecard.kind, title, progress) as checkpoint:
        corpus = read_corpus(request.corpus, passage_chars(artifact), progress)
        pipeline = load_pipeline(choice, artifact, request.compute, audit_log, progress)
        retrievers = [
            load_retriever(pipeline, request.answering, question.text, corpus.passages, quiet if place else progress)
            for place, question in enumerate(questions)
        ]
        inputs = [*dict.fromkeys(entry for retriever in retrievers for entry in retriever.inputs)]
        inputs += [Input("corpus", short_path(request.corpus), corpus.sha256), Input.from_file("data", request.data)]
        provenance = pipeline.provenance(request.command(), inputs)
        hashes = {f"the {entry.role}": fingerprint_of(entry.sha256) for entry in provenance.inputs}
        checkpoint.begin(what_must_match(provenance, hashes, request, provenance.device))
        search = retrieve(corpus, questions[0].text, pipeline.documents, retrievers[0], progress).search  # it indexes
        assert search
        asking = AskRequest(choice, max_new_tokens=request.max_new_tokens, answering=request.answering)

        with keeping_units(checkpoint, "cases", TimedCase) as units:
            done = units.done
            units.announce(len(questions), "question", progress)
            progress.stage(f"Asking {count(len(questions), 'question')}", len(questions) - len(done), saved=len(done))
            started = time.monotonic() - max((saved.seconds for saved in done.values()), default=0)
            for number, (question, retriever) in enumerate(zip(questions, retrievers, strict=True)):
                if number not in done:
                    if done and time.monotonic() - started > seconds_allowed(request.minutes):
                        break
                    found = retrieve(corpus, question.text, pipeline.documents, retriever, quiet, (), question.known)
                    found = replace(found, query=replace(found.query, id=str(number + 1)))
                    case = _case(question, found, Answerer(pipeline, retriever, asking, None, quiet))
                    units.add(number, TimedCase(case, time.monotonic() - started))
                    progress.advance()
                progress.report(Partial(done[number].case))
        cases = tuple(done[number].case for number in sorted(done) if number < len(questions))
        warnings = [*dict.fromkeys(note for retriever in retrievers for note in retriever.notes)]
        warnings += [*pipeline.warnings(audit_log), *search.warnings()]
        if len(cases) < len(questions):
            warnings.append(f"The time ran out after {len(cases):,} of the {len(questions):,} questions.")
        card = Scorecard(
            title=title,
            provenance=provenance,
            warnings=tuple(warnings),
            cases=cases,
            search=replace(search, runners_up=()),
            findings=tuple(audit_log.findings),
        )
        yield card.beside(earlier, earlier_name) if earlier else card


def _case(question: Question, found: Found, answerer: Answerer) -> Case:
    answerer.check_length(found)
    answer, _ = answerer.answer(found, question.known)
    if answer.found and not question.known:
        message = f"The documents should hold no answer, but one was taken from {answer.cite(answer.main_source)}."
        answer = replace(answer, diagnosis=Diagnosis("", "unfounded", message))
    return Case(question.known, answer)
