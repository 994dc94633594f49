"""This module builds the reader's prompt. What users wrote is never read as a marker or a control token."""

import re
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.models import sandbox
from engine.reader.queries import Query
from engine.reader.templates import LISTING, MARKER, REPORTING, Template

INCONSISTENT = "The artifact is inconsistent; get it again from its source."

_HOW_TO = re.compile(r"how (do|can|should|to) |what are the steps", re.IGNORECASE)
_STEPS = re.compile(r"(^|\s)1[.)] .*\s2[.)] ", re.DOTALL)
_YES_OR_NO = re.compile(
    r"(am|is|are|was|were|do|does|did|has|have|can|could|may|must|shall|should|will|would)(n['’]t)? "
    r"(?!you (tell|say|explain|list|show|give|know))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Prompt:
    pieces: tuple[str, ...]  # the text around the markers
    tokens: tuple[int, ...]
    marker_positions: tuple[int, ...]

    @property
    def text(self) -> str:
        return MARKER.join(self.pieces)


def frame_of(tokenizer: Any, name: str) -> tuple[str, str]:
    """Give what a model's chat template puts around a user's message, or a plain frame if it has none."""
    if not tokenizer.chat_template:
        adds_start = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        return tokenizer.bos_token if adds_start else "", "\nAnswer:"
    message = uuid.uuid4().hex
    variables = {"messages": [{"role": "user", "content": message}], "add_generation_prompt": True}
    variables |= {"enable_thinking": False, "tools": None, "documents": None}
    [rendering] = sandbox.render([(tokenizer.get_chat_template(), tokenizer.special_tokens_map | variables)])
    if rendering.text.count(message) != 1:
        cause = rendering.error or "it does not give the message once"
        raise AnchorscopeError(f"The chat template of {name} cannot be used: {cause}.", "Mend it, or remove it.")
    before, _, after = rendering.text.partition(message)
    return before, after


class PromptBuilder:
    """It builds prompts with `tokenizer`, which it changes, and in which `marker_id` must be an added token."""

    def __init__(self, tokenizer: Any, marker_id: int, template: Template, max_document_chars: int | None) -> None:
        from transformers import AddedToken

        marker = tokenizer.added_tokens_decoder[marker_id]
        self.tokenizer, self.marker_id, self.marker_text = tokenizer, marker_id, marker.content
        self.template, self.max_document_chars = template, max_document_chars
        self.vocabulary_size = len(tokenizer)
        self._control_tokens = [
            MARKER,
            *(token.content for token in tokenizer.added_tokens_decoder.values() if token.special),
        ]
        # Control tokens are switched off for the whole prompt, and a word no text can hold stands in for the marker.
        # Tokenizing the pieces one by one would instead change where some tokenizers add a space.
        self._stand_in = f"<{uuid.uuid4().hex}>"
        flags = {flag: getattr(marker, flag) for flag in ("lstrip", "rstrip", "normalized")}
        tokenizer.add_tokens([AddedToken(marker.content, special=True, **flags)], special_tokens=True)
        tokenizer.add_tokens([AddedToken(self._stand_in, special=False, **flags)])
        self._before, self._after = (
            tuple(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False))
            for text in template.frame
        )

    def build(self, query: Query, blanked: Collection[int] = ()) -> Prompt:
        """The documents at the `blanked` indices keep their marker and title, and lose their text."""
        pieces = self.template.pieces(self._question(query), self.shown(query, blanked))
        tokens = self._before + self.encode(self._stand_in.join(pieces)) + self._after
        stand_in = self.tokenizer.convert_tokens_to_ids(self._stand_in)
        positions = tuple(position for position, token in enumerate(tokens) if token == stand_in)
        if len(positions) != len(query.documents):
            raise AnchorscopeError(
                f"The artifact's tokenizer gave {len(positions)} markers for {len(query.documents)} documents.",
                INCONSISTENT,
            )
        marked = tuple(self.marker_id if token == stand_in else token for token in tokens)
        before, after = self.template.frame
        return Prompt((before + pieces[0], *pieces[1:-1], pieces[-1] + after), marked, positions)

    def build_plain(self, query: Query, blanked: Collection[int] = ()) -> Prompt:
        """Build the prompt of plain RAG: the same question and documents, with no marker and no word of one."""
        question, shown, lead = self._question(query), self.shown(query, blanked), ""
        if self.template.reads_evidence:  # a document with no chosen sentence is only there for its marker
            shown = [own for own, document in zip(shown, query.documents, strict=True) if document.text]
            if _YES_OR_NO.match(question):
                lead = self._as_answer(REPORTING)
            elif _HOW_TO.match(question) and any(_STEPS.search(own.text) for own in query.documents):
                lead = self._as_answer(LISTING)
        text = self.template.plain(question, shown)
        tokens = self._before + self.encode(text) + self._after + self.encode(lead)
        return Prompt((text.join(self.template.frame) + lead,), tokens, ())

    def encode_answer(self, text: str) -> tuple[int, ...]:
        return self.encode(self._as_answer(text))

    def _as_answer(self, text: str) -> str:
        return text if self.template.frame[1][-1:].isspace() else f" {text}"

    def _question(self, query: Query) -> str:
        question = query.question.strip()
        return f"{question}?" if self.template.reads_evidence and question[-1:].isalnum() else question

    def shown(self, query: Query, blanked: Collection[int] = ()) -> list[tuple[str, str]]:
        """Give each document's title and text as the model sees them."""
        shown = [
            (document.name, document.text.strip()[: self.max_document_chars])
            if self.template.strips_text
            else (document.title, document.text)
            for document in query.documents
        ]
        return [(title, "" if index in blanked else text) for index, (title, text) in enumerate(shown)]

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def decode(self, tokens: Collection[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), skip_special_tokens=True))

    def notes(self, query: Query) -> list[str]:
        """Say where the prompt departs from what the user may expect."""
        texts = {"The question": query.question} | {f"Document {d.id}": f"{d.title}\n{d.text}" for d in query.documents}
        notes = [
            f"{where} contains {token}, which was read as plain text."
            for where, text in texts.items()
            for token in dict.fromkeys(self._control_tokens)
            if token in text
        ]
        limit = self.max_document_chars
        if limit and (cut := [document.id for document in query.documents if len(document.text.strip()) > limit]):
            notes.append(
                f"The model saw only the first {limit:,} characters of {', '.join(cut)}, as the artifact prescribes."
            )
        return notes
