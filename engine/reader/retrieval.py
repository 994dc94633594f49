"""This module finds a question's passages by words and by meaning, and reranks them and their sentences."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from engine.core.folders import cache_folder
from engine.core.progress import Progress
from engine.core.results import Input
from engine.core.wording import count, short_path
from engine.reader import languages
from engine.reader.corpus.collection import Corpus
from engine.reader.encoder import FeatureEncoder
from engine.reader.evidence import Evidence, Ranker, as_ranked, best_first, renumbered
from engine.reader.pipeline import Pipeline, fetch_helper, is_local, load_ranker
from engine.reader.queries import Document, Query, places_of
from engine.reader.request import DEFAULT_RERANKER, MULTILINGUAL_ENCODER, MULTILINGUAL_RERANKER, Answering
from engine.reader.result import Search
from engine.reader.words import WordIndex, look_alike_penalties

_RERANKED = 16  # passages
_RUNNERS_UP = 6
_PASSAGES_AT_ONCE = 2000
# Under this, the best sentence is "not found". Each was chosen on training questions.
_LEAST_SCORES = {DEFAULT_RERANKER: -1.0, MULTILINGUAL_RERANKER: -2.0}


@dataclass(frozen=True)
class Retriever:
    encoder: FeatureEncoder | None  # None if there is none that can read the language
    ranker: Ranker
    least_score: float | None  # None without a reranker, whose scores alone mean the same for every question
    inputs: tuple[Input, ...] = ()  # the models that the reader does not have itself
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Found:
    """It holds the documents to read for a question, and their sentences, the best first."""

    query: Query
    evidence: list[Evidence]
    search: Search | None = None


@dataclass(frozen=True)
class _Index:
    words: WordIndex
    vectors: np.ndarray | None  # [passages, d]


_indexed: dict[object, _Index] = {}  # only the last corpus


def load_retriever(
    pipeline: Pipeline,
    settings: Answering,
    question: str,
    documents: Sequence[Document],
    progress: Progress,
    searches: bool = True,
) -> Retriever:
    """Choose the encoder and the reranker for the language of the question and the documents."""
    own, device, sample = pipeline.encoder, pipeline.device, languages.sample_of(documents)
    encoder: FeatureEncoder | None = own
    inputs, notes = [], []
    if not languages.can_read(own, question, sample, progress):
        encoder, instead = None, "they were found by their words alone" if searches else "it did not rank them"
        if searches and not is_local(own.files):
            files = fetch_helper(MULTILINGUAL_ENCODER, "encoder", device, progress)
            encoder = FeatureEncoder(files, files.tree_hash(progress), device, "", "", role="multilingual encoder")
            inputs.append(Input(encoder.role, files.pinned, encoder.sha256))
            instead = f"{files.label} found them"
        notes.append(
            f"{own.files.label} cannot read the language of this question or its passages, so {instead}. "
            "The R²-Former’s features and relevance mean little here."
        )
    is_english = is_local(own.files) or languages.is_english(question, sample)
    default = DEFAULT_RERANKER if is_english else MULTILINGUAL_RERANKER
    ranker, least_score = load_ranker(settings.reranker, default, own.files, device, progress), None
    if ranker.reranker:
        least_score = _LEAST_SCORES.get(ranker.reranker.name, _LEAST_SCORES[DEFAULT_RERANKER])
        least_score = least_score if settings.min_score is None else settings.min_score
    return Retriever(encoder, ranker, least_score, (*inputs, *ranker.inputs(progress)), tuple(notes))


def retrieve(
    corpus: Corpus,
    question: str,
    wanted: int,
    retriever: Retriever,
    progress: Progress,
    named: tuple[str, ...] = (),
    expected: Sequence[str] = (),
) -> Found:
    """Find the `wanted` best passages, or the `named` ones. The runners-up include the best with `expected` words."""
    passages, ranker = corpus.passages, retriever.ranker
    index, embedded = _index(corpus, retriever.encoder, progress)
    ranking, by_words = _ranking(index, len(passages), question, retriever.encoder, progress)
    candidates = _named(named, passages, ranking, wanted) if named else ranking[: max(_RERANKED, wanted)]
    documents = [passages[place] for place in candidates]
    if ranker.reranker:
        scores = ranker.passage_scores(question, documents, progress)
    else:  # the order so far also knows the passages' meaning
        scores = -np.arange(len(documents)) - np.array(look_alike_penalties(question, [own.text for own in documents]))
    score_of = dict(zip(candidates, scores.tolist(), strict=True))
    if not named:
        candidates = sorted(candidates, key=lambda place: -score_of[place])
        ranking = candidates + ranking[len(candidates) :]
        # In a table, the one row that matters is a small part of its passage, which only the words notice.
        candidates = list(dict.fromkeys(candidates[:wanted] + by_words[:1]))

    def scored(place: int) -> Document:
        return replace(passages[place], score=score_of.get(place), corpus_revision=f"sha256:{corpus.sha256}")

    query = Query("1", question, tuple(map(scored, candidates)))
    evidence = ranker.evidence(query, progress, np.array([score_of[place] for place in candidates]))
    order = list(range(len(candidates))) if named else best_first(evidence, len(candidates))[:wanted]
    chosen = [candidates[place] for place in order]

    def holds_expected(place: int) -> bool:
        return any(map(passages[place].holds, expected))

    unread = (place for place in ranking if place not in chosen)
    others = list(islice(unread, _RUNNERS_UP))
    if expected and not any(map(holds_expected, chosen + others)):
        others += islice(filter(holds_expected, unread), 1)
    ranked = ranking if named else chosen + [place for place in ranking if place not in chosen]
    runners_up = tuple(replace(scored(place), rank=ranked.index(place) + 1) for place in others)
    search = Search(short_path(corpus.folder), corpus.file_count, len(passages), embedded, corpus.skipped, runners_up)
    return Found(query.with_documents(order), renumbered(evidence, order), search)


def _index(corpus: Corpus, encoder: FeatureEncoder | None, progress: Progress) -> tuple[_Index, int]:
    """Return the corpus's index, and how many of its passages had to be embedded for it."""
    passages, embedded = corpus.passages, 0
    reading = encoder and (encoder.sha256, encoder.prompt, encoder.document_prefix, cache_folder())
    key = corpus.sha256, len(passages), reading
    if key not in _indexed:
        _indexed.clear()
        vectors, words = None, WordIndex()
        if encoder:
            progress.stage(f"Embedding {count(len(passages), 'passage')}", len(passages))
            vectors, embedded = encoder.embed_cached(list(map(encoder.document_text, passages)), progress)
        progress.stage("Indexing their words", len(passages))
        for start in range(0, len(passages), _PASSAGES_AT_ONCE):
            words.add(f"{own.title}\n{own.text}" for own in passages[start : start + _PASSAGES_AT_ONCE])
            progress.advance(min(_PASSAGES_AT_ONCE, len(passages) - start))
        _indexed[key] = _Index(words, vectors)
    return _indexed[key], embedded


def _ranking(
    index: _Index, length: int, question: str, encoder: FeatureEncoder | None, progress: Progress
) -> tuple[list[int], list[int]]:
    """Rank every passage by the better of its two ranks. Also list those that share a word, the best first."""
    progress.stage("Searching")
    by_words, ranks = list(index.words.scores(question)), np.full((2, length), length)
    ranks[0, by_words] = np.arange(len(by_words))
    if encoder and index.vectors is not None:
        [asked] = encoder.embed([encoder.question_text(as_ranked(question))], progress)
        ranks[1, np.argsort(-(index.vectors @ asked), kind="stable")] = np.arange(length)
    return np.lexsort([ranks.sum(0), ranks.min(0)]).tolist(), by_words


def _named(names: tuple[str, ...], passages: tuple[Document, ...], ranking: list[int], wanted: int) -> list[int]:
    """A name is a passage's id, or a file. Files share the room that is left, which their closest passages fill."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for place in ranking:
        path = _as_typed(passages[place].metadata["file"])
        by_path[path].append(place)
        by_name[path.rpartition("/")[2]].append(place)
    ids, known = {passage.id for passage in passages}, by_name | by_path
    files = {name: known[_as_typed(name)] for name in names if _as_typed(name) in known and name not in ids}
    own = [name for name in names if name not in files]
    exact = dict(zip(own, places_of(own, passages, "The corpus"), strict=True))
    share = max((wanted - len(own)) // max(len(files), 1), 1)
    return [place for name in names for place in (files[name][:share] if name in files else [exact[name]])]


def _as_typed(path: str) -> str:
    """Windows users type backslashes and any letter case, and macOS may store an accent apart from its letter."""
    return unicodedata.normalize("NFC", path).replace("\\", "/").casefold()
