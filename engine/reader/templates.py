"""A template is the wording of a prompt that a reader may have been trained on, and of its plain-RAG counterpart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

MARKER = "<R>"


@dataclass(frozen=True)
class Template:
    opening: str
    signal: str  # between a document's number and its marker
    document: str
    closing: str
    omitted: tuple[tuple[str, str], ...]  # what plain RAG replaces in the opening and the closing
    strips_text: bool  # whether titles and texts are stripped, and texts cut
    reads_evidence: bool = False  # the model is shown only the best sentences of the documents
    frame: tuple[str, str] = ("", "")  # before and after all that; only here are control tokens read as such

    def pieces(self, question: str, documents: Sequence[tuple[str, str]]) -> tuple[str, ...]:
        """Return the text before, between and after the markers. `documents` are (title, text)."""
        pieces = [self.opening.format(question=question)]
        for number, (title, text) in enumerate(documents, 1):
            pieces[-1] += f"\n[{number}]{self.signal}"
            pieces.append(self.document.format(title=title, text=text))
        pieces[-1] += self.closing.format(question=question)
        return tuple(pieces)

    def plain(self, question: str, documents: Sequence[tuple[str, str]]) -> str:
        opening, closing = self.opening, self.closing
        for words, replacement in self.omitted:
            opening, closing = opening.replace(words, replacement), closing.replace(words, replacement)
        return "".join(replace(self, opening=opening, signal="", closing=closing).pieces(question, documents))


REFERENCE = Template(
    opening="Use the retrieval signals and documents to propose a concise answer. "
    "The answer is a hypothesis and must not invent facts absent from the documents.\nQuestion: {question}\nDocuments:",
    signal=" relevance: ",
    document=" Title: {title}\n{text}",
    closing="\nAnswer:",
    omitted=(("retrieval signals and ", ""),),
    strips_text=True,
)

EVIDENCE = Template(
    opening="Answer the question from the context, in one sentence.\n\nContext:",
    signal=" ",
    document=" {title}: {text}",
    closing="\n\nQuestion: {question}",
    omitted=(),
    strips_text=True,
    reads_evidence=True,
)

# A small model answers "Yes" whatever the context says, unless its answer is begun for it.
REPORTING = "The context says that"
LISTING = "These are all the steps, in order:\n\n"  # asked for one sentence, it would leave some out

_ONLY_THE_ANSWER = "Only give me the answer and do not output any other words."
_SIMILARITY = " The similarity information is provided in front of search results."


def _paper(before: str, after: str) -> Template:
    return Template(
        opening=f"{before}Write a high-quality answer for the given question using only the provided search results "
        f"(some of which might be irrelevant). {_ONLY_THE_ANSWER}{_SIMILARITY}\n",
        signal="similarity: ",
        document="(Title: {title}) {text}",
        closing=f"\n\n{_ONLY_THE_ANSWER} \nQuestion: {{question}}\nAnswer:{after}",
        omitted=((_SIMILARITY, ""), ("words. \n", "words.\n")),
        strips_text=False,
    )


# The paper's checkpoints do not record which of the two they were trained with.
PAPER_WRAPPERS = {
    "instruction": _paper("### Instruction: \n", "\n\n### Response:\n"),
    "inst": _paper("[INST] ", " [/INST]"),
}
