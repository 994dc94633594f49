"""Questions with answers are read and selected from HotpotQA, 2WikiMultiHopQA, MuSiQue and Natural Questions."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_unpacked_head, sniff
from engine.core.hashing import hash_bytes
from engine.core.progress import Progress
from engine.core.records import read_records
from engine.core.wording import count
from engine.reader.corpus.files import JSON
from engine.reader.queries import Document, Query

Use = Literal["training", "evaluation"]

_NAMED_FOR: dict[Use, str] = {"training": "train", "evaluation": "dev|test|val"}
_SNIFF_BYTES = 2**18
_LAYOUT_KEYS = ("supporting_facts", "is_supporting", "isgold")
_LAYOUTS = "Use the layout of HotpotQA or 2Wiki (context), MuSiQue (paragraphs) or Natural Questions (ctxs)."


_DRAWS_A_DOCUMENT = 20  # some of those drawn cannot serve as distractors


@dataclass(frozen=True)
class Example:
    query: Query
    supporting: tuple[bool, ...]  # by document
    answers: tuple[str, ...]
    has_no_split: bool = False  # Natural Questions comes as one file, of which training leaves a fifth

    @property
    def key(self) -> str:
        """The key identifies the question without giving away its words."""
        return hash_bytes(" ".join(self.query.question.casefold().split()).encode())[:12]

    def with_documents(self, order: list[int]) -> "Example":
        supporting = tuple(self.supporting[index] for index in order)
        return replace(self, query=self.query.with_documents(order), supporting=supporting)


class _Row(msgspec.Struct, kw_only=True):
    question: str
    id: str | int | None = None
    hotpot_id: str | int | None = msgspec.field(name="_id", default=None)


class _HotpotRow(_Row):
    context: list[tuple[str, list[str]]]
    supporting_facts: list[tuple[str, int]]
    answer: str | int


class _Paragraph(msgspec.Struct):
    paragraph_text: str
    is_supporting: bool
    title: str = ""


class _MusiqueRow(_Row):
    paragraphs: list[_Paragraph]
    answer: str | int
    answer_aliases: list[str] = []


class _Context(msgspec.Struct):
    text: str
    isgold: bool
    title: str = ""


class _NaturalRow(_Row):
    ctxs: list[_Context]
    answers: list[str | int]


def is_training_data(path: Path) -> bool:
    """Tell cheaply whether this is a file of questions with answers, or a folder that directly holds one."""
    if path.is_dir():
        return bool(_data_files(path))
    try:
        head = sniff(read_unpacked_head(path, _SNIFF_BYTES)) if path.is_file() else ""
    except AnchorscopeError:  # a damaged one must be refused by name, and not passed over in its folder
        return any(suffix.lower() in JSON for suffix in path.suffixes)
    return head.lstrip().startswith(("{", "[")) and any(f'"{key}"' in head for key in _LAYOUT_KEYS)


def data_files(path: Path, use: Use) -> list[Path]:
    """Return the file itself, or those of a folder's files that are named for this use, or all if none is."""
    path.stat()  # a missing path gets its own message
    if not path.is_dir():
        return [path]
    if not (files := _data_files(path)):
        raise AnchorscopeError(f"{path} holds no file of questions with answers.", _LAYOUTS)
    return [file for file in files if re.search(rf"(?<![a-z])({_NAMED_FOR[use]})", file.name.lower())] or files


def read_examples(files: list[Path], progress: Progress) -> list[Example]:
    """Take one of each file in turn, so that the first few questions stand for all the files."""
    by_file: list[list[Example]] = []
    for path in files:
        progress.stage(f"Reading {path.name}")
        by_file.append([])
        for number, (where, value) in enumerate(read_records(path), 1):
            progress.check()
            by_file[-1].append(_to_example(value, str(number), where))
    if not (examples := [example for turn in zip_longest(*by_file) for example in turn if example]):
        raise AnchorscopeError(f"{files[0].name} holds no questions.", _LAYOUTS)
    return examples


def select_questions(
    examples: list[Example], all_rows: list[Example], documents: int, most: int | None, seed: int, name: str
) -> tuple[list[Example], list[str]]:
    """Return the first `most` questions that have enough documents, with warnings about the rows up to there.

    Where the data gives only supporting documents, as an oracle file does, distractors are drawn from `all_rows`.
    """
    pool = [document for row in all_rows for document in row.query.documents]
    is_oracle = all(all(row.supporting) for row in all_rows)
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
    warnings = []
    if skipped:
        warnings.append(f"Skipped {count(skipped, 'question')} with fewer than {documents} documents.")
    if filled:
        warnings.append(
            f"Filled {count(filled, 'question')} up to {documents} documents with distractors borrowed from other "
            "rows. These are easier to tell apart than a retriever’s."
        )
    return chosen, warnings


def _data_files(folder: Path) -> list[Path]:
    named = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in (*JSON, ".gz") and path.is_file())
    return [path for path in named if not path.name.startswith(".") and is_training_data(path)]


def _to_example(value: Any, default_id: str, where: str) -> Example:
    keys = value if isinstance(value, dict) else ()
    row: _Row
    if "context" in keys:
        row = hotpot = jsonio.convert_record(value, _HotpotRow, where)
        supporting_titles = {title for title, _ in hotpot.supporting_facts}
        passages = [(title, "".join(sentences), title in supporting_titles) for title, sentences in hotpot.context]
        given = [hotpot.answer]
    elif "paragraphs" in keys:
        row = musique = jsonio.convert_record(value, _MusiqueRow, where)
        passages = [(part.title, part.paragraph_text, part.is_supporting) for part in musique.paragraphs]
        given = [musique.answer, *musique.answer_aliases]
    elif "ctxs" in keys:
        row = natural = jsonio.convert_record(value, _NaturalRow, where)
        passages = [(part.title, part.text, part.isgold) for part in natural.ctxs]
        given = natural.answers
    else:
        raise AnchorscopeError(f"{where} is not a question with documents and an answer.", _LAYOUTS)
    answers = tuple(filter(None, (str(answer).strip() for answer in given)))
    if not (answers and row.question.strip()):
        raise AnchorscopeError(f"{where} has a blank {'question' if answers else 'answer'}.", "Correct or remove it.")
    own_id = next((str(name) for name in (row.hotpot_id, row.id) if name is not None), default_id)
    documents = tuple(Document(str(place), text, title) for place, (title, text, _) in enumerate(passages, 1))
    supporting = tuple(supports for _, _, supports in passages)
    return Example(Query(own_id, row.question, documents), supporting, answers, isinstance(row, _NaturalRow))


def _with_distractors(example: Example, pool: list[Document], documents: int, seed: int) -> Example:
    """Add distractors, and shuffle. None repeats a text, comes from a supporting article or holds an answer."""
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
