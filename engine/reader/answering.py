"""One question's answer from a loaded reader, with what was asked to be measured of it."""

from dataclasses import replace

import numpy as np
import torch

from engine.core.errors import AnchorscopeError
from engine.core.progress import Partial, Progress
from engine.core.wording import excerpt
from engine.reader.artifact import QWEN_FP8_BACKBONE
from engine.reader.explanation import compare_with_plain, measure_effects
from engine.reader.features import closest_first, features_of, reordered
from engine.reader.queries import Query
from engine.reader.request import AskRequest
from engine.reader.result import Reading
from engine.reader.rformer import tensor_hash
from engine.reader.setup import Setup


def answer(
    query: Query, vectors: np.ndarray, setup: Setup, request: AskRequest, progress: Progress
) -> tuple[Reading, list[str]]:
    """One answer, and notes on it. The partial result is the answer so far, as text."""

    reader, needs, max_new_tokens = setup.reader, setup.artifact.needs, request.max_new_tokens
    order = closest_first(vectors[0], vectors[1:])
    is_out_of_order = needs.ranked and order != sorted(order)
    if is_out_of_order and not request.documents:
        query, vectors = query.with_documents(order), reordered(vectors, order)
    features = features_of(vectors)
    conditioning = reader.condition(features)
    progress.stage(f"Answering “{excerpt(query.question, 50)}”")  # an answer's length is not known
    torch.manual_seed(request.seed)
    draft = reader.draft(
        reader.prompts.build(query),
        conditioning.projection,
        max_new_tokens,
        lambda text: progress.report(Partial(text)),
    )
    if not draft.text:
        raise AnchorscopeError(
            f"The reader gave an empty answer to query {query.id}.", "Allow more new tokens, or use a trained artifact."
        )
    reading = Reading(
        query=query,
        features=features,
        relevance_logits=tuple(conditioning.relevance_logits[0].tolist()),
        prompt=draft.prompt,
        anchor=draft.text,
        output_ids=draft.tokens,
        rformer_output_sha256=tensor_hash(conditioning.hidden),
        projection_output_sha256=tensor_hash(conditioning.projection),
        min_new_tokens=int(draft.was_kept_going or needs.backbone == QWEN_FP8_BACKBONE),
    )
    if request.explain or request.expected:
        progress.stage("Measuring what the answer rests on", 2 * len(features))
        reading = replace(reading, effects=measure_effects(reader, query, draft, progress))
    if request.explain or request.plain:
        progress.stage("Answering without the markers")
        reading = replace(reading, plain=compare_with_plain(reader, query, draft, max_new_tokens, progress))
    subject = "The answer" if request.corpus else f"The answer to query {query.id}"
    notes = {
        f"The reader was trained on {setup.documents} documents and read {len(features)}, "
        "so its relevance is less sure.": len(features) < setup.documents,
        "This artifact was trained on documents in falling rerank order, "
        f"{'and these are not' if request.documents else 'so they were sorted'}.": is_out_of_order,
        f"{subject} reached the limit of {max_new_tokens} new tokens.": not draft.has_ended,
        f"{subject} was kept from stopping at once (min_new_tokens=1).": reading.min_new_tokens,
    }
    return reading, reader.prompts.notes(query) + [note for note, applies in notes.items() if applies]
