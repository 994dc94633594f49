"""This module reads a user's questions with their right answers, from JSON or a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.records import find_header, read_records, table_records
from engine.reader.scoring import holds

_MEANINGS = {"question": "question", "query": "question"} | dict.fromkeys(("answers", "answer", "expected"), "answer")
_LAYOUT = 'Write {"question": "…", "answers": ["…"]} on each line, or a table with those two columns.'


@dataclass(frozen=True)
class Question:
    text: str
    known: tuple[str, ...]  # any of which is right; empty if the documents should not answer it


def read_questions(path: Path) -> list[Question]:
    is_table = path.suffix.lower() in (".csv", ".tsv")
    records = _rows(path) if is_table else read_records(path)
    if not (questions := [_question(record, where) for where, record in records]):
        raise AnchorscopeError(f"{path.name} holds no questions.", _LAYOUT)
    return questions


def _rows(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path)
    header = find_header(text, lambda names: set(filter(None, map(_meaning, names))))
    for _, where, cells, error in table_records(text, path.name, header):
        if error:
            raise error
        if any(map(str.strip, cells[len(header.names) :])):
            raise AnchorscopeError(f"{where} has more cells than the header.", "Put a text with a separator in quotes.")
        row = dict.fromkeys(header.names, "") | dict(zip(header.names, cells, strict=False))
        yield where, {name: cell.split("|") if _meaning(name) == "answer" else cell for name, cell in row.items()}


def _meaning(name: str) -> str | None:
    return _MEANINGS.get(name.strip().lower())


def _question(record: Any, where: str) -> Question:
    fields = {_meaning(name): value for name, value in record.items()} if isinstance(record, dict) else {}
    if not isinstance(text := fields.get("question"), str) or not holds(text, text) or "answer" not in fields:
        raise AnchorscopeError(f"{where} lacks a question or its answers.", _LAYOUT)
    given = fields["answer"] if isinstance(fields["answer"], list) else [fields["answer"]]
    if any(isinstance(answer, dict | list | bool) for answer in given):
        raise AnchorscopeError(f"{where} has an answer that is neither a text nor a number.", _LAYOUT)
    answers = list(filter(None, (str(answer).strip() for answer in given if answer is not None)))
    if answers and not any(holds(answer, answer) for answer in answers):
        raise AnchorscopeError(
            f"The answer of {where} has no letter or digit.", "Leave it empty if the documents should not hold one."
        )
    return Question(" ".join(text.split()), tuple(answers))
