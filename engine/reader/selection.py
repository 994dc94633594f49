"""Which of a data set's questions are used, and distractors for those that come with none."""

from dataclasses import replace

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.reader.datasets import Example
from engine.reader.queries import Document

_DRAWS_A_DOCUMENT = 20  # some of those drawn cannot serve as distractors


def select_questions(
    examples: list[Example], lenders: list[Example], documents: int, most: int | None, seed: int, name: str
) -> tuple[list[Example], list[str]]:
    """The first `most` questions that have enough documents, and warnings about the rows up to the last of them.

    Where the data gives only supporting documents, as an oracle file does, `lenders` make up the number.
    """
    pool = [document for lender in lenders for document in lender.query.documents]
    is_oracle = all(all(lender.supporting) for lender in lenders)
    chosen: list[Example] = []
    skipped = filled = 0
    for example in examples:
        if len(chosen) == most:
            break
        borrows = 0 < len(example.supporting) < documents and (is_oracle or example.supporting == (True,))
        whole = _with_distractors(example, pool, documents, seed) if borrows else example
        if len(whole.supporting) < documents:
            skipped += 1
        else:
            chosen.append(whole)
            filled += borrows
    if not chosen:
        raise AnchorscopeError(
            f"No question in {name} has the {documents} documents that are needed; "
            f"the most is {max(len(example.supporting) for example in examples)}.",
            "Give more questions, so that they can lend each other distractors."
            if is_oracle
            else "Give data with more documents, or train a reader of fewer (--documents).",
        )
    notes = {
        f"Skipped {count(skipped, 'question')} with fewer than {documents} documents.": skipped,
        f"Filled {count(filled, 'question')} up to {documents} documents with distractors borrowed from other rows. "
        "These are easier to tell apart than a retriever’s.": filled,
    }
    return chosen, [note for note, applies in notes.items() if applies]


def _with_distractors(example: Example, pool: list[Document], documents: int, seed: int) -> Example:
    """None repeats a text, comes from a supporting article or holds an answer. The order is shuffled."""
    random, own = np.random.default_rng([seed, int(example.key, 16)]), example.query.documents
    found, titles = list(own), {document.title for document in own if document.title}
    for place in random.choice(len(pool), min(len(pool), _DRAWS_A_DOCUMENT * documents), replace=False):
        other = pool[place]
        if len(found) == documents:
            break
        is_known = other.title in titles or any(other.text == document.text for document in found)
        if not (is_known or any(map(other.holds, example.answers))):
            found.append(replace(other, id=str(len(found) + 1)))
    supporting = example.supporting + (False,) * (len(found) - len(own))
    filled = replace(example, query=replace(example.query, documents=tuple(found)), supporting=supporting)
    return filled.with_documents(random.permutation(len(found)).tolist())
