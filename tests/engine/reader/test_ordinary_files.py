"""Each reader of users' files, on each form in which people save them."""

import gzip
import json
from dataclasses import dataclass

import pytest

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.reader.corpus.collection import read_corpus
from engine.reader.datasets import data_files, read_examples
from engine.reader.handoff import read_state
from engine.reader.queries import is_queries_file, read_queries


def passages(path):
    corpus = read_corpus(path.parent, 100, Progress())
    if corpus.skipped:
        raise AnchorscopeError(corpus.skipped[0].reason)
    return [(passage.title, passage.text) for passage in corpus.passages]


def examples(path):
    return read_examples(data_files(path.parent, "training"), Progress())


def queries(path):
    return read_queries(path), is_queries_file(path)


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


QUESTIONS = lines(
    *({"question": f"Café {n}?", "answers": ["€5"], "ctxs": [{"text": "€5", "isgold": True}]} for n in "12")
)
FILES = {
    "notes.txt": (passages, "The café opens at nine.\n"),
    "notes.md": (passages, "# Café\nIt opens at nine.\n## Tea\nIt costs €5.\n"),
    "notes.html": (passages, "<h1>Café</h1>\n<p>It opens at nine.\n<h2>Tea</h2>\n<ul><li>It costs €5.</ul>\n"),
    "notes.toml": (passages, '[cafe]\nprice = "€5 at the café"\n'),
    "notes.csv": (passages, "title,text\nCafé,It opens at nine.\nTea,It costs €5.\n"),
    "notes.jsonl": (passages, lines({"title": "Café", "text": "It opens at nine."}, {"title": "Tea", "text": "€5"})),
    "queries.jsonl": (queries, lines(*({"question": "Café?", "documents": [{"id": n, "text": "€5"}]} for n in (1, 2)))),
    "train.jsonl": (examples, QUESTIONS),
    "train.jsonl.gz": (examples, QUESTIONS),
    "state.json": (read_state, lines({"query": "Café?"})),
}


@dataclass(frozen=True)
class Form:
    change: object = str
    encoding: str = "utf-8"
    suffixes: tuple = ("",)  # of the files that it applies to
    spell: object = str  # the suffix
    refusal: str = ""
    added: tuple = ()  # the passages of the words that the change adds


LINES = (".jsonl", ".gz")
FORMS = {
    "byte-order mark": Form(encoding="utf-8-sig"),
    "CRLF": Form(lambda text: text.replace("\n", "\r\n")),
    "UTF-16": Form(encoding="utf-16"),
    "Windows-1252": Form(encoding="cp1252"),
    "blank lines": Form(lambda text: "\n" + text.replace("\n", "\n\n")),
    "suffix in capitals": Form(spell=str.upper),
    "semicolons": Form(lambda text: text.replace(",", ";"), suffixes=(".csv",)),
    "tabs": Form(lambda text: text.replace(",", "\t"), suffixes=(".csv",)),
    "header in capitals": Form(lambda text: text.replace("text", "TEXT"), suffixes=(".csv", "notes.jsonl")),
    "key in capitals": Form(
        lambda text: text.replace('"que', '"Que'),
        suffixes=("queries.jsonl", "train.jsonl", ".gz", ".json"),
        refusal="[qQ]ue",
    ),
    "title above the header": Form(
        lambda text: "Notes, as of May\n\n" + text, suffixes=(".csv",), added=(("notes", "Notes, as of May"),)
    ),
    "title above the lines": Form(
        lambda text: "Notes\n" + text, suffixes=LINES, refusal="[lL]ine 1 is not|holds no file"
    ),
    "array": Form(lambda text: f"[\n{','.join(text.splitlines())}\n]", suffixes=LINES),
}


def saved(folder, name, form):
    folder.mkdir()
    stem, _, suffix = name.partition(".")
    data = form.change(FILES[name][1]).encode(form.encoding)
    (path := folder / f"{stem}.{form.spell(suffix)}").write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


@pytest.mark.parametrize(
    ("name", "form"), [(name, form) for name in FILES for form in FORMS if name.endswith(FORMS[form].suffixes)]
)
def test_a_file_as_people_save_it_gives_the_clean_result_or_the_cause(tmp_path, name, form):
    read, form = FILES[name][0], FORMS[form]
    path = saved(tmp_path / "mes données", name, form)
    if form.refusal:
        with pytest.raises(AnchorscopeError, match=form.refusal):
            read(path)
    elif form.added:
        assert read(path) == [*read(saved(tmp_path / "clean", name, Form())), *form.added]
    else:
        assert read(path) == read(saved(tmp_path / "clean", name, Form()))


def test_a_cut_download_in_a_folder_is_named(tmp_path):
    (tmp_path / "train.jsonl.gz").write_bytes(gzip.compress(QUESTIONS.encode())[:-9])
    with pytest.raises(AnchorscopeError, match="truncated"):
        examples(tmp_path / "train.jsonl.gz")
