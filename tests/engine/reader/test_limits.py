"""Inputs past a limit are refused in little memory, and damaged ones give a result or a reason."""

import gzip
import tracemalloc
from contextlib import suppress
from functools import partial
from random import Random

import pytest

from engine.core.errors import AnchorscopeError
from engine.core.files import read_unpacked
from engine.core.progress import Progress
from engine.reader import datasets
from engine.reader.corpus import files
from engine.reader.corpus.collection import MAX_FILE_BYTES, read_corpus
from tests.engine.reader.test_ordinary_files import FILES

SCRAPS = [
    *(bytes([byte]) for byte in b'\0\xff\n"#,;[]{}:\\ -'),
    b"null",
    b"1e999",
    b"```",
    b"---\n",
    b"\\ud800",
    b"[" * 99,
]


def refusal_and_peak(read):
    tracemalloc.start()
    try:
        with pytest.raises(AnchorscopeError) as caught:
            read()
        return caught.value.cause, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "unit"), [("a.md", "# a\n"), ("a.csv", "a,b\n"), ("a.txt", "a" * 4)])
def test_too_many_passages_are_refused_before_they_are_all_cut(tmp_path, monkeypatch, name, unit):
    monkeypatch.setattr("engine.reader.corpus.collection.MAX_PASSAGES", 100)
    (tmp_path / name).write_text(unit * 2)
    read_corpus(tmp_path, 4, Progress())  # so that the libraries' imports are not measured
    (tmp_path / name).write_text(text := unit * 100_000)
    cause, peak = refusal_and_peak(lambda: read_corpus(tmp_path, 4, Progress()))
    assert "more than 100 passages" in cause
    assert peak < 12 * len(text)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    cause, peak = refusal_and_peak(lambda: read_corpus(tmp_path, 100, Progress()))
    assert ("the limit is" in cause, peak < 2**20) == (True, True)


def test_a_log_with_the_wrong_suffix_is_given_up_on(tmp_path):
    (tmp_path / "a.jsonl").write_text("started\n" * 20_000 + '{"text": "a"}')
    with pytest.raises(AnchorscopeError, match="More than 10,000 of its lines"):
        read_corpus(tmp_path, 100, Progress())


def test_a_folder_is_limited_in_depth_and_in_files(tmp_path, monkeypatch):
    (deepest := tmp_path.joinpath(*"a" * files.MAX_DEPTH)).joinpath("b").mkdir(parents=True)
    for folder in (deepest, deepest / "b"):
        (folder / "c").write_text("Wheat.")
    corpus = read_corpus(tmp_path, 100, Progress())
    assert (corpus.file_count, [file.reason for file in corpus.skipped]) == (1, ["It lies more than 64 folders deep."])
    monkeypatch.setattr(files, "MAX_FILES", 1)
    with pytest.raises(AnchorscopeError, match="more than 1 files"):
        read_corpus(tmp_path, 100, Progress())


def test_data_that_unpacks_past_the_limit_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("engine.core.records.read_unpacked", partial(read_unpacked, limit=2**20))
    (path := tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 2**25, 1))
    cause, peak = refusal_and_peak(lambda: datasets.read_examples([path], Progress()))
    assert ("unpacks to more than" in cause, peak < 2**23) == (True, True)


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(data) + 1)
        data[start : start + random.choice([0, 1, 1, 8])] = random.choice([*SCRAPS, b"", data[:start]])
    return bytes(data)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_result_or_a_reason(tmp_path, name, cases=100):
    (read, text), random, results = FILES[name], Random(0), []
    for _ in range(cases):
        data = gzip.compress(text.encode(), mtime=0) if name.endswith(".gz") else text.encode()
        (tmp_path / name).write_bytes(damaged(data, random))
        with suppress(AnchorscopeError):
            results.append(read(tmp_path / name))
    assert all(results)


@pytest.mark.parametrize(
    ("name", "opening", "unit", "times", "closing", "reason"),
    [
        ("a.jsonl", "", "{}\n", 1_000_001, "", "more than 1,000,000 lines"),
        ("a.json", "[", "{},", 1_000_000, "{}]", "or JSON objects"),
        ("a.md", "", "```\n", 1_000_001, "", "more than 1,000,000 lines"),
        ("a.jsonl", "", "{}\n", 100_001, '{"text": "a"}', "100,000 of its records hold no text"),
        ("a.json", "[", "1,", 10_001, '"a"]', "10,000 of its lines or items"),
        ("a.csv", "", "a,", 2000, "a", "more than 2,000 columns"),
        ("a.csv", "a,b\n" * 60, "a,", 2000, "a", "more than 2,000 columns"),
    ],
    ids=["lines", "objects", "fences", "blank records", "numbers", "a wide header", "a wide row"],
)
def test_a_file_of_junk_is_given_up_on(tmp_path, name, opening, unit, times, closing, reason):
    (tmp_path / name).write_text(opening + unit * times + closing)
    (tmp_path / "b.txt").write_text("Wheat.")
    [skipped] = read_corpus(tmp_path, 100, Progress()).skipped
    assert reason in skipped.reason
