"""This module declares which reader to use, and what to ask it."""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import resources
from engine.core.options import Option, Request
from engine.models.devices import Compute, Dtype
from engine.reader.templates import PAPER_WRAPPERS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_ENCODER = "intfloat/e5-small-v2"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ANSWER_CHECKER = "cross-encoder/qnli-electra-base"  # it goes with that reranker
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MULTILINGUAL_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
DEFAULT_MAX_NEW_TOKENS = 96
DEFAULT_QUERY_PREFIX = "query: "
DEFAULT_DOCUMENT_PREFIX = "passage: "
CORPUS_KINDS = "PDF, Word, HTML, Markdown, text, JSON or CSV"
DATA_HELP = "a HotpotQA, 2Wiki, MuSiQue or Natural Questions file, or a folder of *{}* files"

Seed = Annotated[
    int, Option("Seed", "fixes every random choice", at_least=0, at_most=2**64 - 1, checked_on_resume="the seed")
]
AnswerLimit = Annotated[int, Option("Answer tokens", "the most tokens of an answer", at_least=1)]
# A resumed run may be given more time. Training checks how many questions the limit left it.
Minutes = Annotated[
    float | None,
    Option("Minutes", "stop after this long, and keep what was done", "M", positive=True, checked_on_resume=False),
]
MostQuestions = Annotated[
    int | None,
    Option("Most questions", "use only the first questions", unset="all", at_least=1, checked_on_resume=False),
]

Reranker = Annotated[
    str | None,
    Option(
        "Reranker",
        "the cross-encoder that ranks sentences",
        role="model",
        unset="one for the language, or none if the encoder is a folder",
    ),
]

_named_model = partial(Option, role="model", unset="the one that the reader names")


@dataclass(frozen=True)
class ReaderChoice:
    artifact: Annotated[
        Path | None, Option("Reader", "a reader’s folder", role="folder", positional=True, unset="the shipped one")
    ] = None
    model: Annotated[str | None, _named_model("Base model", "its base model or, with no reader, any causal model")] = (
        None
    )
    encoder: Annotated[str | None, _named_model("Encoder", "the sentence encoder")] = None
    query_prefix: Annotated[
        str | None, Option("Query prefix", "what the encoder reads before a question", unset=repr(DEFAULT_QUERY_PREFIX))
    ] = None
    document_prefix: Annotated[
        str | None, Option("Document prefix", "the same before a document", unset=repr(DEFAULT_DOCUMENT_PREFIX))
    ] = None
    wrapper: Annotated[
        str | None,
        Option(
            "Paper’s wrapper",
            "how a checkpoint of the paper’s code wraps its prompt",
            choices={name: name for name in PAPER_WRAPPERS},
        ),
    ] = None
    expect_sha256: Annotated[str | None, Option("Manifest SHA-256", "pins the artifact’s manifest", "HEX")] = None
    encoder_sha256: Annotated[str | None, Option("Encoder SHA-256", "pins the encoder’s tree hash", "HEX")] = None
    dtype: Dtype = "float32"


@dataclass(frozen=True)
class Answering:
    arm: Annotated[
        Literal["plain", "r2ag"] | None,
        Option(
            "Answer with",
            "whose answer is shown",
            choices={"plain": "Plain RAG", "r2ag": "R²AG"},
            unset="plain RAG, or R²AG if a reader is given",
        ),
    ] = None
    reranker: Reranker = None
    min_score: Annotated[
        float | None,
        Option(
            "Least score",
            "say “not found” if no sentence scores this much",
            unset="the reranker’s own",
            at_least=-100,
            at_most=100,
        ),
    ] = None


@dataclass(frozen=True)
class ReaderRequest(Request):
    """This is the base of the requests that run a trained reader."""

    reader: ReaderChoice = field(default_factory=ReaderChoice)

    def inputs(self) -> list[str | Path]:
        return super().inputs() if self.reader.artifact else [*super().inputs(), resources.READER]


@dataclass(frozen=True)
class AskRequest(ReaderRequest):
    name = "reader ask"
    purpose = "answer a question from your documents"
    exclusive = "corpus", "queries"
    needs_one = True

    queries: Annotated[Path | None, Option("Queries", "JSON Lines of questions with their documents")] = None
    corpus: Annotated[Path | None, Option("Documents", f"a folder or file of {CORPUS_KINDS}", role="path")] = None
    query_id: Annotated[str | None, Option("Query id", "ask only this one of the queries", "ID", flag="--id")] = None
    question: Annotated[str | None, Option("Question", "what to ask; with queries, over the same documents")] = None
    documents: Annotated[
        tuple[str, ...],
        Option(
            "Only these",
            "read only these, in this order: a file of the corpus, or an id such as wifi.txt#1",
            "ID",
            flag="--document",
        ),
    ] = ()
    expected: Annotated[
        str | None, Option("Expected", "the right answer; if another is given, it says why and exits with 1")
    ] = None
    explain: Annotated[
        bool,
        Option(
            "Show which sentences the answer rests on",
            "measure each sentence’s and document’s effect; it includes --plain",
        ),
    ] = False
    plain: Annotated[
        bool, Option("Show the answers of both arms", "answer with and without the markers, and give the KL")
    ] = False
    max_new_tokens: AnswerLimit = DEFAULT_MAX_NEW_TOKENS
    seed: Seed = 0
    state: Annotated[Path | None, Option("Agent state", "an agent’s state, whose budgets apply")] = None
    handoff: Annotated[
        Path | None,
        Option("Hand-off", "write the patch for an agent, one a line", role="output file", recorded="never"),
    ] = None
    compute: Compute = field(default_factory=Compute)
    answer: Annotated[str | None, Option("Another’s answer", "explain this answer, which another system gave")] = None
    answering: Answering = field(default_factory=Answering)

    def files_of(self, result: Any) -> dict[Path, bytes]:
        return {self.handoff: result.handoff_file()} if self.handoff else {}


def seconds_allowed(minutes: float | None) -> float:
    return 60 * minutes if minutes else math.inf
