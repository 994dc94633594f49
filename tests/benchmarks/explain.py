"""Both effects of K documents, against K separate passes, which would give only the first."""

from dataclasses import replace
from functools import partial

import torch

from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.models.devices import Compute
from engine.reader.corpus.blocks import Block
from engine.reader.corpus.passages import cut_passages
from engine.reader.explanation import Ablations
from engine.reader.pipeline import load_pipeline, open_artifact
from engine.reader.queries import Document, Query
from engine.reader.request import ReaderChoice
from engine.reader.rformer import Conditioner
from tests.benchmarks.measure import Figure, best_seconds, real_text

ANSWER_TOKENS, DOCUMENT_CHARS = 6, 320


def run(scratch):
    choice, audit_log, progress = ReaderChoice(), AuditLog(), Progress()
    pipeline = load_pipeline(choice, open_artifact(choice, audit_log, progress), Compute("cpu"), audit_log, progress)
    reader = pipeline.reader
    note = Block(" ".join(real_text()[:20_000].split()), 1, ("A note",))
    pieces = list(cut_passages([note], DOCUMENT_CHARS, "free"))
    for count in (pipeline.documents, 10):
        documents = tuple(Document(str(n), piece.text, piece.title) for n, piece in enumerate(pieces[:count]))
        query = Query("1", "Who is the subject of these notes?", documents)
        with torch.no_grad():  # the time does not depend on what the markers hold
            conditioning = Conditioner(replace(reader.conditioner.sizes, documents=count))(torch.rand(1, count, 3))
        generation = reader.generate(
            reader.prompts.build(query), conditioning.projection, ANSWER_TOKENS, lambda text: None
        )
        ours, theirs = best_seconds(
            partial(Ablations(reader, generation, progress).of_documents, query),
            partial(separately, reader, query, generation),
            rounds=2,
        )
        name = f"Explaining {count} documents, times {count} separate passes"
        yield Figure(name, ours / theirs, at_most=1, detail=f"{ours:.1f} against {theirs:.1f} s")


@torch.inference_mode()
def separately(reader, query, generation):
    for place in range(len(query.documents)):
        prompt = reader.prompts.build(query, {place})
        embeddings = reader.backbone.embed(
            prompt.tokens + generation.tokens[:-1], prompt.marker_positions, generation.projection
        )
        reader.backbone.last_logits(embeddings, len(generation.tokens), use_cache=False)
