"""This module evaluates a reader: three arms answer the same held-out questions."""

import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from engine.core.checkpoint import Checkpoint, keeping_units
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.hashing import hash_content
from engine.core.progress import Partial, Progress
from engine.core.results import Input
from engine.core.resuming import fingerprint_of, keeping_run, what_must_match
from engine.core.wording import count
from engine.reader.artifact import Artifact
from engine.reader.datasets import Example, data_files, is_training_data, read_examples, select_questions
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.evaluation.result import ArmAnswer, Evaluation, ScoredQuestion
from engine.reader.evidence import Ranker, best_first, to_read
from engine.reader.features import choose_documents, features_of, reordered
from engine.reader.layouts.recognition import layout_of
from engine.reader.layouts.reference import read_record
from engine.reader.pipeline import Pipeline, load_pipeline, load_ranker, open_artifact
from engine.reader.request import DEFAULT_RERANKER, seconds_allowed
from engine.reader.scoring import is_correct, word_f1
from engine.reader.sentences import keeping

_QUESTIONS_AT_ONCE = 8


@dataclass(frozen=True)
class TriedQuestion:
    """This is the unit of saved progress."""

    scored: ScoredQuestion | None  # None if its prompt was too long
    overflow: str  # the limit that the prompt broke
    seconds: float  # that the evaluation had taken by its end


@contextmanager
def evaluating(
    request: EvaluateRequest, progress: Progress, protect: Callable[[Sequence[str]], None]
) -> Iterator[Evaluation]:
    """Score the reader, and keep the saved progress until the block has ended well.

    Each `ScoredQuestion` is reported as a partial result. `protect` is given the models before anything is written.
    """
    if request.explain and request.ranking_only:
        raise AnchorscopeError("There is no answer to explain when only the ranking is scored.", "Choose one of them.")
    if request.data.is_dir() and layout_of(request.data) and not is_training_data(request.data):
        raise AnchorscopeError(
            f"{request.data} is a reader, and no questions were given to evaluate it on.",
            "Give the reader first, then a file or folder of questions (DATA).",
        )
    choice, audit_log = request.reader, AuditLog()
    artifact = open_artifact(choice, audit_log, progress)
    files = data_files(request.data, "evaluation")
    protect([*filter(None, [choice.model or artifact.needs.base_model, choice.encoder or artifact.needs.encoder])])
    title = f"{artifact.folder.resolve().name if choice.artifact else 'Shipped reader'} on {request.data.name}"
    with keeping_run(request, Evaluation.kind, title, progress) as checkpoint:
        data = [Input.from_file("data", path) for path in files]
        rows = read_examples(files, progress)
        examples, held_out, warnings = _hold_out(rows, artifact)
        pipeline = load_pipeline(choice, artifact, request.compute, audit_log, progress)
        pipeline.require_markers("Without a corpus, an evaluation")
        ranker = None
        if pipeline.reader.prompts.template.reads_evidence and not request.ranking_only:
            ranker = load_ranker(request.reranker, DEFAULT_RERANKER, pipeline.encoder.files, pipeline.device, progress)
        usable, notes = select_questions(
            examples, rows, pipeline.documents, request.max_examples, request.seed, request.data.name
        )
        warnings += notes
        provenance = pipeline.provenance(request.command(), [*(ranker.inputs(progress) if ranker else ()), *data])
        inputs = what_must_match(provenance, _inputs_of(pipeline, data), request, provenance.device)
        checkpoint.begin(inputs | {"the number of questions": len(usable)})

        tried = _try_questions(usable, pipeline, ranker, request, checkpoint, progress)
        if not (results := tuple(question.scored for question in tried if question.scored)):
            checkpoint.clear()  # resuming could only meet the same refusal
            raise AnchorscopeError(
                f"Every prompt is too long: the first {tried[0].overflow}.", "Give shorter documents."
            )
        if skipped := len(tried) - len(results):
            warnings.append(f"Skipped {count(skipped, 'question')} whose prompt was too long.")
        if len(tried) < len(usable):
            warnings.append(f"The time ran out after {len(tried):,} of the {len(usable):,} questions.")
        yield Evaluation(
            title=title,
            provenance=provenance,
            warnings=(*pipeline.warnings(audit_log), *warnings),
            trials=results,
            held_out=held_out,
            findings=tuple(audit_log.findings),
        )


def derangement(length: int, seed: int, key: str) -> list[int]:
    """Draw an order that leaves nothing in its place, and depends only on the seed and the question."""
    random = np.random.default_rng([seed, int(key, 16)])
    while ((order := random.permutation(length)) == np.arange(length)).any():
        pass
    return [int(place) for place in order]


def _hold_out(examples: list[Example], artifact: Artifact) -> tuple[list[Example], bool | None, list[str]]:
    if (record := read_record(artifact)) is None:
        return examples, None, ["The artifact does not record its training questions, so these may not be held out."]
    trained_on = set(record.questions)
    if not (unseen := [example for example in examples if example.key not in trained_on]):
        return examples, False, ["The reader was trained on every one of these questions, so the scores flatter it."]
    seen = len(examples) - len(unseen)
    return unseen, True, [f"Left out {count(seen, 'question')} that the reader was trained on."] if seen else []


def _inputs_of(pipeline: Pipeline, data: Sequence[Input]) -> dict[str, object]:
    hashes = {f"the {entry.role}": entry.sha256 for entry in pipeline.inputs}
    hashes["the reader"] = hash_content(pipeline.fingerprint()["reader"])
    hashes["the data"] = hash_content([entry.sha256 for entry in data])
    return {name: fingerprint_of(sha256) for name, sha256 in hashes.items()}


def _try_questions(
    examples: list[Example],
    pipeline: Pipeline,
    ranker: Ranker | None,
    request: EvaluateRequest,
    checkpoint: Checkpoint,
    progress: Progress,
) -> list[TriedQuestion]:
    """Try the questions that are not saved, while there is time. What the saved ones took counts against it."""
    with keeping_units(checkpoint, "questions", TriedQuestion) as units:
        done, total = units.done, len(examples)
        units.announce(total, "question", progress)
        progress.stage(f"Evaluating on {count(total, 'question')}", total - len(done), saved=len(done))
        for _, saved in sorted(done.items()):
            if saved.scored:
                progress.report(Partial(saved.scored))
        started = time.monotonic() - max((saved.seconds for saved in done.values()), default=0)
        deadline = started + seconds_allowed(request.minutes)
        for number, whole, embedded in _with_chosen_documents(examples, done, pipeline, progress.silent()):
            if time.monotonic() > deadline and any(question.scored for question in done.values()):
                break
            example, vectors = _as_shown(whole, embedded, ranker, progress) if ranker else (whole, embedded)
            prompt = pipeline.reader.prompts.build(example.query)
            overflow = "" if request.ranking_only else pipeline.overflow(prompt, request.max_new_tokens)
            scored = None if overflow else _score_question(example, vectors, pipeline, request, progress)
            units.add(number, TriedQuestion(scored, overflow, time.monotonic() - started))
            if scored:
                progress.report(Partial(scored))
            progress.advance()
    return [done[number] for number in sorted(done)]


def _with_chosen_documents(
    examples: list[Example], done: Container[int], pipeline: Pipeline, progress: Progress
) -> Iterator[tuple[int, Example, np.ndarray]]:
    """Yield each example that is not done, with its number, only the documents that are read, and their vectors.

    Batches lie where they would with nothing done, because their shape decides how the encoder's sums are rounded.
    """
    for start in range(0, len(examples), _QUESTIONS_AT_ONCE):
        batch = dict(enumerate(examples[start : start + _QUESTIONS_AT_ONCE], start))
        if all(number in done for number in batch):
            continue
        embedded = pipeline.encoder.embed_queries([example.query for example in batch.values()], progress)
        for (number, example), vectors in zip(batch.items(), embedded, strict=True):
            if number not in done:
                ranked = pipeline.artifact.needs.ranked
                order = choose_documents(vectors[0], vectors[1:], pipeline.documents, ranked=ranked)
                yield number, example.with_documents(order), reordered(vectors, order)


def _as_shown(example: Example, vectors: np.ndarray, ranker: Ranker, progress: Progress) -> tuple[Example, np.ndarray]:
    """Put the documents in the order of their best sentences, and keep only the sentences that are read."""
    evidence = ranker.evidence(example.query, progress)
    order = best_first(evidence, len(example.query.documents))
    shown = replace(example, query=keeping(example.query, to_read(evidence, example.query.documents)))
    return shown.with_documents(order), reordered(vectors, order)


def _score_question(
    example: Example, vectors: np.ndarray, pipeline: Pipeline, request: EvaluateRequest, progress: Progress
) -> ScoredQuestion:
    from engine.reader.explanation import Ablations

    reader, query = replace(pipeline.reader, one_line=True), example.query  # only the first line is scored
    features = features_of(vectors)
    conditioning = reader.condition(features)
    shown = zip(query.documents, reader.prompts.shown(query), strict=True)
    scored = ScoredQuestion(
        replace(query, documents=tuple(replace(document, text=text) for document, (_, text) in shown)),
        example.answers,
        example.supporting,
        tuple(row.rerank for row in features),
        tuple(conditioning.relevance_logits[0].tolist()),
    )
    if request.ranking_only:
        return scored
    shuffled = tuple(features[place] for place in derangement(len(features), request.seed, example.key))
    marked = reader.prompts.build(query)
    arms = {
        "plain": (reader.prompts.build_plain(query), None),
        "r2ag": (marked, conditioning.projection),
        "shuffled_features": (marked, reader.condition(shuffled).projection),
    }
    for arm, (prompt, projection) in arms.items():
        generation = reader.generate(prompt, projection, request.max_new_tokens, lambda text: progress.check())
        scores = is_correct(generation.text, example.answers), word_f1(generation.text, example.answers)
        scored.attempts[arm] = ArmAnswer(generation.text, *scores)
        if request.explain and arm == "r2ag":
            scored = replace(scored, effects=Ablations(reader, generation, progress.silent()).of_documents(query))
    return scored
