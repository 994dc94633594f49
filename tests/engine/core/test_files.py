import errno
import json
import os
import time
import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from engine.core import jsonio, wording
from engine.core.errors import AnchorscopeError, Cancelled
from engine.core.files import MAX_TEXT_BYTES, read_bytes, read_text, stays_inside
from engine.core.findings import AuditLog
from engine.core.hashing import hash_bytes, hash_content, hash_files, hash_tree, stream
from engine.core.output import atomic_file, write_folder
from engine.core.parallel import in_parallel
from engine.core.progress import Progress
from engine.core.records import read_records
from engine.core.shell import command_line

TEXT = "Le café ouvre à sept heures.\nLes pêcheurs arrivent les premiers.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "a.txt").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(path) == TEXT


@pytest.mark.parametrize(
    "text", ["Hi", "[1,2]", "日本語のテキスト 🙂", "{}[]|\\^~`@#$%&*<>" * 40, "\x1b[1m bold \x0c" * 9, "né"]
)
def test_valid_utf8_is_never_taken_for_something_else(tmp_path, text):
    (path := tmp_path / "a.txt").write_bytes(text.encode())
    assert read_text(path) == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), ("two\nlines".encode("utf-16-le"), "not text"), (bytes(range(256)) * 4, "not text")],
)
def test_what_is_not_text_is_refused(tmp_path, data, cause):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(AnchorscopeError, match=cause):
        read_text(path)


def test_a_file_past_its_limit_is_refused(tmp_path):
    (path := tmp_path / "a").write_bytes(b"12345")
    assert read_bytes(path, 5) == b"12345"
    with pytest.raises(AnchorscopeError, match="limit"):
        read_bytes(path, 4)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_instead_of_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(AnchorscopeError, match="pipe"):
        read_text(tmp_path / "pipe")


@pytest.mark.parametrize("name", ["", "/etc/x", "../x", "a/../../x", "C:\\x", "C:x", "a\\..\\..\\x", "\\x"])
def test_paths_that_leave_a_folder_are_known_on_every_system(name):
    assert not stays_inside(name)
    assert stays_inside("tokenizer/a..b.json")


@pytest.mark.parametrize(
    "data",
    [b'{"a":1,"a":1}', b"[NaN]", b"[Infinity]", b"[1e400]", b'["\\ud800"]', b"\xef\xbb\xbf{}", b"[" * 10**5, b'"\xff"'],
    ids=lambda data: repr(data[:14]),
)
def test_strict_json_refuses_what_python_would_accept(data):
    with pytest.raises(AnchorscopeError, match="doc"):
        jsonio.parse_strict(data, "doc")


@given(st.lists(st.dictionaries(st.text(max_size=4), st.integers() | st.text(), max_size=3), min_size=1, max_size=5))
def test_lines_and_arrays_of_records_read_the_same(tmp_path, records):
    path = tmp_path / "records"
    for text in ("\n\n".join(map(json.dumps, records)), json.dumps(records, indent=2)):
        path.write_text(text)
        assert [value for _, value in read_records(path)] == records


def test_hashes_match_the_reference_readers_vectors():
    files = {"a/b.txt": "one\n", "a.txt": "two\n", "a-1.txt": "three\n", "B.txt": "four\n", "é.txt": "five\n"}
    tree = hash_tree({name: hash_bytes(text.encode()) for name, text in files.items()})
    assert tree == "fbe6eee756d987d471570af4a726f7d8a7f30ab281951918e1330d3f84f297e4"
    assert (
        hash_content({"b": [1.0, 1e-07, None], "a": "R²AG"})
        == "675f4924eaae4c846b9a45bb35364bdb083a5b5e6bfd975fe7b8d62f806fcb95"
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_hashes_and_their_order_do_not_depend_on_the_threads(tmp_path, threads):
    contents = {str(length): os.urandom(length) for length in (5, 2**19 + 1, 0, 2**20, 2**16)}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    found = hash_files({name: tmp_path / name for name in contents}, "Hashing", Progress(), threads)
    assert list(found.items()) == [(name, hash_bytes(data)) for name, data in contents.items()]


@pytest.mark.parametrize("length", [9, 2**21])
def test_a_file_that_shrinks_or_grows_while_it_is_read_is_refused(tmp_path, length):
    (path := tmp_path / "a").write_bytes(bytes(2**20))
    with pytest.raises(AnchorscopeError, match="changed while"):
        stream(path, [SimpleNamespace(update=lambda _: os.truncate(path, length))], lambda _: None)


def test_a_resumed_stage_counts_the_work_that_was_saved(monkeypatch):
    monkeypatch.setattr("engine.core.progress._SECONDS_BETWEEN_STEPS", 0)
    steps = []
    progress = Progress(steps.append)
    progress.stage("Comparing", 300, saved=100)
    progress.advance(100)
    assert [step.fraction for step in steps] == [0.25, 0.5]


def test_parallel_work_reports_bytes_and_time_left_and_can_be_cancelled():
    def work(name, advance):
        while True:
            advance(1000)
            time.sleep(0.001)

    def listen(step):
        steps.append(step)
        if step.seconds_left:
            progress.cancel()

    steps, progress = [], Progress(listen)
    with pytest.raises(Cancelled):
        in_parallel(work, {"a": 10**9, "b": 10**9}, "Hashing", progress)
    assert steps[-1].stage == f"Hashing: {wording.size(steps[-1].fraction * 2e9)} of 2 GB"


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    with pytest.raises(AnchorscopeError, match="No space"), atomic_file(path, force=True) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_force_never_replaces_a_folder_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(AnchorscopeError, match=r"thesis\.txt"):
        write_folder(tmp_path, {"a": b"1"}, force=True)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_numbers_keep_the_digits_that_matter():
    assert [wording.number(value) for value in (0.0, 0.14159, 1.1494e-10, 999.7, 12345.6, None)] == [
        "0",
        "0.142",
        "1.15e-10",
        "1,000",
        "12,346",
        "n/a",
    ]
    assert [wording.percent(share) for share in (0, 1e-9, 0.5, 0.99999, 1)] == [
        "0 %",
        "<0.1 %",
        "50.0 %",
        ">99.9 %",
        "100 %",
    ]


@pytest.mark.skipif(os.name == "nt", reason="quoting differs")
def test_a_command_is_quoted_for_the_shell():
    assert command_line("x", "a b", text="-1; rm", variant=("p", "q"), rows=True, out=None) == (
        "anchorscope x 'a b' --text='-1; rm' --variant p --variant q --rows"
    )


def test_exported_records_may_spell_whole_numbers_as_floats_and_absence_as_null():
    @dataclass
    class Record:
        tokens: list[int]
        title: str = "none"

    assert jsonio.convert_record({"tokens": [950.0], "title": None}, Record, "line 1") == Record([950])
    with pytest.raises(AnchorscopeError, match="line 1"):
        jsonio.convert_record({"tokens": [0.5]}, Record, "line 1")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("price €5,a\n" * 200, "utf-8"),
        ("a" * 64 + "  H₂O.txt\n", "utf-8"),
        ("# coding: cp1252\nn ≤ 5", "utf-8"),
        ("t1,€1\nt2,€2", "cp1252"),
        ("naïve — “ok” €5 ½", "cp1252"),
    ],
    ids=range(5),
)
def test_symbols_survive_in_short_and_in_repetitive_files(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


def test_what_a_file_manager_leaves_does_not_spoil_a_closed_folder(cli, artifact):
    (artifact / "tokenizer" / ".DS_Store").write_bytes(b"\0")
    assert cli.json("audit", artifact)["verdict"] == "verified"
    (artifact / ".hidden").write_bytes(b"\0")
    assert cli.json("audit", artifact, status=1)["verdict"] == "failed"


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1))
def test_any_utf8_reads_as_itself(tmp_path, text):
    (tmp_path / "a").write_bytes(text.encode())
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}"), ('[0,"]",', "]")])
def test_json_may_nest_to_its_limit_and_no_deeper(opening, closing):
    assert jsonio.parse(opening * jsonio.MAX_DEPTH + '"[{"' + closing * jsonio.MAX_DEPTH, "a")
    for depth in (jsonio.MAX_DEPTH + 1, 500, 10**6):
        with pytest.raises(AnchorscopeError, match="the limit is 64 levels"):
            jsonio.parse(opening * depth + "1" + closing * depth, "a")


@given(st.lists(st.sampled_from([*b'[]{}",:\n\r 1e-.\\u\0\xff\xfe\xe9'])).map(bytes))
@example(b"[" + b"9" * 5000 + b"]")
@example(b'["\\ud800"]')
def test_any_bytes_are_records_or_a_named_error(tmp_path, data):
    (tmp_path / "mine.jsonl").write_bytes(data)
    try:
        places = [where for where, _ in read_records(tmp_path / "mine.jsonl")]
    except AnchorscopeError as error:
        places = [error.cause]
    assert all(place.startswith("mine.jsonl") for place in places)


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    tracemalloc.start()
    with pytest.raises(AnchorscopeError, match=r"the limit is 1\.07 GB"):
        read_text(tmp_path / "huge.txt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_closed_folder_says_when_only_line_endings_differ(tmp_path):
    listed = {"converted": hash_bytes(b"a\nb\n"), "changed": hash_bytes(b"a\nc\n")}
    for name in listed:
        (tmp_path / name).write_bytes(b"a\r\nb\r\n")
    (audit_log := AuditLog()).closed_folder(tmp_path, "manifest", listed, Progress())
    assert [(finding.status, "line endings" in finding.message) for finding in audit_log.findings] == [
        ("failed", True),
        ("failed", False),
    ]


def test_a_warning_that_leaves_its_audit_keeps_its_next_step():
    (audit_log := AuditLog()).digest("model", "Its hash", "a", "b", "Give the right one.", mismatch="warning")
    assert audit_log.warnings() == ["model: Its hash is not confirmed. Give the right one."]
