"""What to ask the reader."""

from dataclasses import dataclass, field
from pathlib import Path

from engine.core.results import command_line
from engine.models.devices import Compute

DEFAULT_MAX_NEW_TOKENS = 96
DEFAULT_QUERY_PREFIX = "query: "
DEFAULT_DOCUMENT_PREFIX = "passage: "


@dataclass(frozen=True)
class AskRequest:
    artifact: Path
    queries: Path
    model: str | None = None  # these four default to what the artifact names
    encoder: str | None = None
    query_prefix: str | None = None
    document_prefix: str | None = None
    query_id: str | None = None  # ask only this query
    question: str | None = None  # ask this instead, over the same documents
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    seed: int = 0
    state: Path | None = None
    for_handoff: bool = False  # refuse documents that cannot be handed to an agent
    expect_sha256: str | None = None
    encoder_sha256: str | None = None
    compute: Compute = field(default_factory=Compute)

    def command(self) -> str:
        return command_line(
            "reader",
            "ask",
            self.artifact,
            model=self.model,
            encoder=self.encoder,
            queries=self.queries,
            id=self.query_id,
            question=self.question,
            max_new_tokens=self.max_new_tokens,
            seed=self.seed or None,
            state=self.state,
            expect_sha256=self.expect_sha256,
            encoder_sha256=self.encoder_sha256,
            query_prefix=self.query_prefix,
            document_prefix=self.document_prefix,
            **self.compute.options(),
        )
