"""Which reader to use, and what to ask it."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from engine.core.errors import AnchorscopeError
from engine.core.shell import command_line
from engine.models.devices import Compute

DEFAULT_MAX_NEW_TOKENS = 96
DEFAULT_QUERY_PREFIX = "query: "
DEFAULT_DOCUMENT_PREFIX = "passage: "


@dataclass(frozen=True)
class ReaderChoice:
    artifact: Path | None = None  # the shipped reader
    model: str | None = None  # these four default to what the artifact names
    encoder: str | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None
    wrapper: str | None = None  # round the prompt of a checkpoint from the paper's code
    expect_sha256: str | None = None
    encoder_sha256: str | None = None

    def words(self) -> list[Path]:
        return [self.artifact] if self.artifact else []

    def options(self) -> dict[str, object]:
        """These settings as command-line options."""
        return {name: value for name, value in asdict(self).items() if name != "artifact"}


@dataclass(frozen=True)
class AskRequest:
    reader: ReaderChoice = field(default_factory=ReaderChoice)
    queries: Path | None = None  # one of these two
    corpus: Path | None = None
    question: str | None = None  # with queries, it is asked instead, over the same documents
    query_id: str | None = None  # ask only this query
    documents: tuple[str, ...] = ()  # read only those with these ids, in this order
    expected: str | None = None  # the right answer; if another is given, the result says why
    explain: bool = False  # it includes `plain`
    plain: bool = False
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    seed: int = 0
    state: Path | None = None
    for_handoff: bool = False  # refuse documents that cannot be handed to an agent
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        return command_line(
            "reader",
            "ask",
            *self.reader.words(),
            **self.reader.options(),
            queries=self.queries,
            corpus=self.corpus,
            id=self.query_id,
            question=self.question,
            document=self.documents,
            expected=self.expected,
            explain=self.explain,
            plain=self.plain and not self.explain,
            max_new_tokens=None if self.max_new_tokens == DEFAULT_MAX_NEW_TOKENS else self.max_new_tokens,
            seed=self.seed or None,
            state=self.state,
            **self.compute.options(),
        )


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**64:
        raise AnchorscopeError(f"The seed {seed} is out of range.", "Use a whole number from 0 to 2**64 - 1.")


def check_new_tokens(max_new_tokens: int) -> None:
    if max_new_tokens < 1:
        raise AnchorscopeError(f"{max_new_tokens} new tokens cannot hold an answer.", "Allow 1 or more.")


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise AnchorscopeError(f"{minutes:g} minutes is no time budget.", "Give a number above 0.")
