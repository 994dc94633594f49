"""The reader's prompt, and its tokens. What users wrote stays text: it is never a marker or a control token."""

import uuid
from dataclasses import dataclass
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.reader.artifact import MARKER, Manifest
from engine.reader.queries import Query

_INSTRUCTION = (
    "Use the retrieval signals and documents to propose a concise answer. "
    "The answer is a hypothesis and must not invent facts absent from the documents."
)


@dataclass(frozen=True)
class Prompt:
    pieces: tuple[str, ...]  # the text around the markers
    tokens: tuple[int, ...]
    marker_positions: tuple[int, ...]

    @property
    def text(self) -> str:
        return MARKER.join(self.pieces)


class PromptBuilder:
    """Takes over `tokenizer`, which must be the artifact's."""

    def __init__(self, tokenizer: Any, manifest: Manifest) -> None:
        from transformers import AddedToken

        marker = tokenizer.added_tokens_decoder.get(manifest.marker_token_id)
        if marker is None or marker.content != MARKER:
            raise AnchorscopeError(
                f"The artifact's tokenizer does not give {MARKER} the id "
                f"{manifest.marker_token_id} that its manifest states.",
                "The artifact is inconsistent; get it again from its source.",
            )
        self.tokenizer, self._manifest = tokenizer, manifest
        self.vocabulary_size = len(tokenizer)
        self._control_tokens = [
            MARKER,
            *(token.content for token in tokenizer.added_tokens_decoder.values() if token.special),
        ]
        # Control tokens are switched off for the whole prompt, and a word no text can hold stands in for the marker.
        # Tokenizing the pieces one by one would instead change where some tokenizers add a space.
        self._stand_in = f"<{uuid.uuid4().hex}>"
        flags = {flag: getattr(marker, flag) for flag in ("lstrip", "rstrip", "normalized")}
        tokenizer.add_tokens([AddedToken(MARKER, special=True, **flags)], special_tokens=True)
        tokenizer.add_tokens([AddedToken(self._stand_in, special=False, **flags)])

    def build(self, query: Query) -> Prompt:
        pieces = [f"{_INSTRUCTION}\nQuestion: {query.question.strip()}\nDocuments:"]
        for number, document in enumerate(query.documents, 1):
            pieces[-1] += f"\n[{number}] relevance: "
            text = document.text.strip()[: self._manifest.max_document_chars]
            pieces.append(f" Title: {document.title.strip() or document.id}\n{text}")
        pieces[-1] += "\nAnswer:"
        tokens = self.tokenizer.encode(self._stand_in.join(pieces), add_special_tokens=False, split_special_tokens=True)
        stand_in = self.tokenizer.convert_tokens_to_ids(self._stand_in)
        positions = tuple(position for position, token in enumerate(tokens) if token == stand_in)
        if len(positions) != len(query.documents):
            raise AnchorscopeError(
                f"The artifact's tokenizer gave {len(positions)} markers for {len(query.documents)} documents.",
                "The artifact is inconsistent; get it again from its source.",
            )
        marker = self._manifest.marker_token_id
        return Prompt(tuple(pieces), tuple(marker if token == stand_in else token for token in tokens), positions)

    def notes(self, query: Query) -> list[str]:
        """Where the prompt departs from what the user may expect."""
        texts = {"The question": query.question} | {f"Document {d.id}": f"{d.title}\n{d.text}" for d in query.documents}
        notes = [
            f"{where} contains {token}, which was read as plain text."
            for where, text in texts.items()
            for token in dict.fromkeys(self._control_tokens)
            if token in text
        ]
        limit = self._manifest.max_document_chars
        if cut := [document.id for document in query.documents if len(document.text.strip()) > limit]:
            notes.append(
                f"The model saw only the first {limit:,} characters of {', '.join(cut)}, as the artifact prescribes."
            )
        return notes
