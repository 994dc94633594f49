"""This module evaluates a reader: three arms answer the same held-out questions."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.progress import Partial, Progress
from engine.core.results import Input
from engine.core.wording import count
from engine.reader.artifact import Artifact
from engine.reader.datasets import Example, data_files, is_training_data, read_examples, select_questions
from engine.reader.encoder import SilentProgress
from engine.reader.evaluation.request import EvaluateRequest
from engine.reader.evaluation.result import ArmAnswer, Evaluation, ScoredQuestion
from engine.reader.features import choose_documents, features_of, reordered
from engine.reader.layouts.recognition import layout_of
from engine.reader.layouts.reference import read_record
from engine.reader.pipeline import Pipeline, load_pipeline, open_artifact
from engine.reader.request import seconds_allowed
from engine.reader.scoring import is_correct, word_f1

_QUESTIONS_AT_ONCE = 8


def evaluate(request: EvaluateRequest, progress: Progress) -> Evaluation:
    """Score the reader. Each `ScoredQuestion` is reported as a partial result."""
    if request.explain and request.ranking_only:
        raise AnchorscopeError("There is no answer to explain when only the ranking is scored.", "Choose one of them.")
    if request.data.is_dir() and layout_of(request.data) and not is_training_data(request.data):
        raise AnchorscopeError(
            f"{request.data} is a reader, and no questions were given to evaluate it on.",
            "Give the reader first, then a file or folder of questions (DATA).",
        )
    audit_log = AuditLog()
    artifact = open_artifact(request.reader, audit_log, progress)
    files = data_files(request.data, "evaluation")
    rows = read_examples(files, progress)
    examples, held_out, warnings = _hold_out(rows, artifact)
    pipeline = load_pipeline(request.reader, artifact, request.compute, audit_log, progress)
    usable, notes = select_questions(
        examples, rows, pipeline.documents, request.max_examples, request.seed, request.data.name
    )
    warnings += notes

    progress.stage(f"Evaluating on {count(len(usable), 'question')}", len(usable))
    deadline, results, overflows = time.monotonic() + seconds_allowed(request.minutes), [], []
    for example, vectors in _with_chosen_documents(usable, pipeline, SilentProgress(progress)):
        prompt = pipeline.reader.prompts.build(example.query)
        if not request.ranking_only and (overflow := pipeline.overflow(prompt, request.max_new_tokens)):
            overflows.append(overflow)
        else:
            results.append(_score_question(example, vectors, pipeline, request, progress))
            progress.report(Partial(results[-1]))
        progress.advance()
        if results and time.monotonic() > deadline:
            break
    if not results:
        raise AnchorscopeError(f"Every prompt is too long: the first {overflows[0]}.", "Give shorter documents.")
    if overflows:
        warnings.append(f"Skipped {count(len(overflows), 'question')} whose prompt was too long.")
    if (tried := len(results) + len(overflows)) < len(usable):
        warnings.append(f"The time ran out after {tried:,} of the {len(usable):,} questions.")
    name = artifact.folder.resolve().name if request.reader.artifact else "Shipped reader"
    return Evaluation(
        title=f"{name} on {request.data.name}",
        provenance=pipeline.provenance(request.command(), [Input.from_file("data", path) for path in files]),
        warnings=(*pipeline.warnings(audit_log), *warnings),
        trials=tuple(results),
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


def _with_chosen_documents(
    examples: list[Example], pipeline: Pipeline, progress: Progress
) -> Iterator[tuple[Example, np.ndarray]]:
    """Yield each example with only the documents that the reader is given, and the vectors that go with it."""
    for start in range(0, len(examples), _QUESTIONS_AT_ONCE):
        batch = examples[start : start + _QUESTIONS_AT_ONCE]
        embedded = pipeline.encoder.embed_queries([example.query for example in batch], progress)
        for example, vectors in zip(batch, embedded, strict=True):
            order = choose_documents(vectors[0], vectors[1:], pipeline.documents, ranked=pipeline.artifact.needs.ranked)
            yield example.with_documents(order), reordered(vectors, order)


def _score_question(
    example: Example, vectors: np.ndarray, pipeline: Pipeline, request: EvaluateRequest, progress: Progress
) -> ScoredQuestion:
    from engine.reader.explanation import measure_effects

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
            scored = replace(scored, effects=measure_effects(reader, query, generation, SilentProgress(progress)))
    return scored
