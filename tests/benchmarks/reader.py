"""The Reader under its default settings, on Natural Questions whose passages are the corpus."""

import gzip
import json
from dataclasses import replace
from statistics import fmean, median

from engine.core.findings import AuditLog
from engine.core.progress import Progress
from engine.evaluating import score
from engine.models.devices import Compute
from engine.reader.corpus.collection import read_corpus
from engine.reader.job import ask
from engine.reader.pipeline import load_pipeline, open_artifact
from engine.reader.request import Answering, AskRequest, ReaderChoice
from engine.reader.retrieval import load_retriever, retrieve
from engine.reader.scorecard.request import ScorecardRequest
from engine.reader.scorecard.result import rates_of
from engine.reader.scoring import holds
from tests.benchmarks.measure import Figure
from tests.support import ROOT, write_lines

QUESTIONS = ROOT.parent / "shared/data/nq/dev.jsonl.gz"
EXPLAINED = 30


def run(scratch):
    if not QUESTIONS.exists():
        yield Figure("The Reader's accuracy", None, detail=f"it needs {QUESTIONS}")
        return
    rows = [json.loads(line) for line in gzip.decompress(QUESTIONS.read_bytes()).splitlines()]
    passages = dict.fromkeys((row["ctxs"][0]["title"], row["ctxs"][0]["text"]) for row in rows)
    corpus = write_lines(scratch / "corpus.jsonl", [{"title": title, "text": text} for title, text in passages])
    plain = score(ScorecardRequest(data=QUESTIONS, corpus=corpus), Progress()).cases
    rates = rates_of(plain)
    yield Figure("Right in at most 30 words", rates["correct_and_short"], at_least=0.65, detail=length(rates))
    yield Figure("The first evidence holds the answer", rates["first_evidence"], at_least=0.8)
    yield Figure("Answers when the passage is there", rates["answered"], at_least=0.9)

    choice, audit_log, progress = ReaderChoice(), AuditLog(), Progress()
    pipeline = load_pipeline(choice, open_artifact(choice, audit_log, progress), Compute(), audit_log, progress)
    yield Figure("Says “not found” when it is taken out", declined(rows, corpus, pipeline), at_least=0.85)
    yield from explained([case for case in plain if not case.cause][:EXPLAINED], corpus, pipeline)


def length(rates):
    return f"exact match {rates['exact']:.3f}, {rates['median_words']:g} words at the median"


def declined(rows, path, pipeline):
    whole, progress, outcomes = read_corpus(path, 600, Progress()), Progress(), []
    for number, row in enumerate(rows):
        own = row["ctxs"][0]["text"]
        rest = replace(whole, passages=tuple(p for p in whole.passages if p.text not in own), sha256=str(number))
        assert len(rest.passages) < len(whole.passages)
        retriever = load_retriever(pipeline, Answering(), row["question"], rest.passages, progress)
        found = retrieve(rest, row["question"], pipeline.documents, retriever, progress)
        outcomes.append(found.evidence[0].score < retriever.least_score)
    return fmean(outcomes)


def explained(cases, corpus, pipeline):
    """Of right answers, how often the top sentence by each measure holds the known answer."""
    tops, faithfulness, encoder = {"effect": [], "reranker": [], "cosine": []}, [], pipeline.encoder
    for case in cases:
        [answer] = ask(AskRequest(corpus=corpus, question=case.question, explain=True), Progress()).readings
        documents, tried = answer.query.documents, [own.sentence for own in answer.attribution.sentences]
        texts = [encoder.document_text(replace(documents[own.document], text=own.text(documents))) for own in tried]
        vectors = encoder.embed([encoder.question_text(case.question), *texts], Progress())
        best = tried[0], answer.evidence[0].sentence, tried[(vectors[1:] @ vectors[0]).argmax()]
        for outcomes, sentence in zip(tops.values(), best, strict=True):
            outcomes.append(any(holds(sentence.text(documents), known) for known in case.known))
        faithfulness.append(answer.attribution.faithfulness)
    peers = ", ".join(f"by {name} {fmean(tops[name]):.3f}" for name in ("reranker", "cosine"))
    yield Figure(
        "The top sentence by effect holds the answer", fmean(tops["effect"]), detail=f"{peers}, of {len(cases)}"
    )
    known = [value for value in faithfulness if value is not None]
    yield Figure("Median faithfulness", median(known), detail=f"the least is {min(known):.2f}, of {len(known)}")
