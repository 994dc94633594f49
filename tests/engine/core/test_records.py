import csv
import gzip
import io
import json
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.errors import AnchorscopeError
from engine.core.files import decode_text, read_unpacked
from engine.core.records import Header, find_header, json_records, read_records, table_records

seeded = settings(derandomize=True, max_examples=60, deadline=None)
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")
OBJECTS = st.dictionaries(st.text(CHARACTERS, max_size=4), st.integers() | st.text(CHARACTERS), max_size=3)
CELLS = st.text('ab,;\t|"\né', min_size=1, max_size=6).map(lambda cell: f"x{cell}")


@seeded
@given(st.lists(OBJECTS | st.sampled_from(['{"a": ', "title", " "]), min_size=1, max_size=8))
def test_each_line_gives_its_own_value_or_an_error_that_names_it(lines):
    lines = [{}, *lines]
    text = "\n".join(line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) for line in lines)
    records = list(json_records(text, "a"))
    assert [record.line for record in records] == [number for number, line in enumerate(lines, 1) if line != " "]
    for line, where, value, error in records:
        assert where == f"a line {line}"
        assert error.cause.startswith(where) if isinstance(lines[line - 1], str) else value == lines[line - 1]


@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("[1, 2]", [("a line 1", [1, 2])]),
        ("[[1], [2]]", [("a item 1", [1]), ("a item 2", [2])]),
        ('[{"b": 1}, null]', [("a item 1", {"b": 1}), ("a item 2", None)]),
        ('{\n"b": 1\n}', [("a line 1", {"b": 1})]),
        ("[]", []),
    ],
)
def test_an_array_is_its_items_unless_all_are_plain(text, records):
    assert [(record.where, record.value) for record in json_records(text, "a")] == records


@seeded
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Runs of May\n\n"]),
)
def test_a_table_reads_as_it_was_written(rows, separator, title):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows([["id", "text", "more"], *rows])
    text = title + file.getvalue()
    header = find_header(text, {"id", "text"}.intersection)
    assert header == (separator, title.count("\n") + 1, ["id", "text", "more"])
    assert [record.value for record in table_records(text, "a", header)] == rows


def test_a_quote_that_is_never_closed_spoils_only_its_line():
    bad, good = table_records('id,text\n1,"open\n2,fine\n', "a", Header(",", 1, ["id", "text"]))
    assert bad.error.cause.startswith("a line 2: a quote is out of place")
    assert good == (3, "a line 3", ["2", "fine"], None)


@seeded
@given(st.text(CHARACTERS, min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from("\n\r"))
def test_unicode_reads_as_itself(text, encoding, newline):
    assert decode_text(text.replace("\n", newline).encode(encoding), "a") == text


@pytest.mark.parametrize("last", ["é", "€", "₂", "日", "🙂"])
def test_one_character_at_the_end_of_a_large_file_is_utf8(last):
    text = "plain words\n" * 100_000 + last
    assert decode_text(text.encode(), "a") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("東京は日本の首都です", "shift_jis"),
        ("北京是中国的首都。", "gb18030"),
        ("서울은 대한민국의 수도입니다.", "cp949"),
        ("Москва — столица России.", "cp1251"),
        ("Αθήνα είναι η πρωτεύουσα της Ελλάδας.", "cp1253"),
        ("Właściciel pliku może zmienić uprawnienia, jeśli ma dostęp do źródła.", "cp1250"),
        ("Właściciel pliku może zmienić uprawnienia, jeśli ma dostęp do źródła.", "iso8859-2"),
        ("הנמל נסגר בחורף, והדייגים חוזרים הביתה עם שחר.", "cp1255"),
        ("يغلق الميناء في الشتاء ويعود الصيادون إلى بيوتهم عند الفجر.", "cp1256"),
        ("Uostas žiemą uždaromas, o žvejai grįžta namo auštant. Kavinė atsidaro septintą valandą.", "cp1257"),
        ("ท่าเรือปิดในฤดูหนาว และชาวประมงกลับบ้านตอนรุ่งสาง", "cp874"),
        ("Порт закрывается зимой, и рыбаки возвращаются домой на рассвете.", "koi8-r"),
        ("Порт закрывается зимой, и рыбаки возвращаются домой на рассвете.", "cp866"),
        ("港は冬に閉鎖され、漁師たちは夜明けに家へ帰ります。", "euc-jp"),
        ("Le café ouvre à sept heures. Les pêcheurs arrivent les premiers, déjà fatigués.", "mac-roman"),
    ],
)
def test_prose_in_another_code_page_is_read(text, encoding):
    assert decode_text(text.encode(encoding), "a") == text


@pytest.mark.parametrize("word", ["café", "José", "naïve", "£3", "€5", "à", "Ñ", "Größe"])
@pytest.mark.parametrize("rows", [1, 40])
def test_a_few_accents_are_windows_1252(word, rows):
    text = f"t,{word},1\n" * rows
    assert decode_text(text.encode("cp1252"), "a") == text


@pytest.mark.parametrize("seed", range(10))
def test_binary_is_refused(seed):
    noise = random.Random(seed).randbytes(300)
    for data in (noise, gzip.compress(noise), b"%PDF-1.7\n" + noise):
        with pytest.raises(AnchorscopeError, match="a is not text"):
            decode_text(data, "a")


@pytest.mark.parametrize("start", ["%PDF-", "GIF89a", "MZ", "ID3"])
def test_text_may_start_like_a_binary_file(start):
    assert decode_text(f"{start} is a signature.".encode(), "a") == f"{start} is a signature."


def test_gzipped_records_are_read_and_damage_is_named(tmp_path):
    packed = gzip.compress(b'{"a": 1}\n') + gzip.compress(b'{"a": 2}\n')  # as `cat` joins two files
    (path := tmp_path / "a.gz").write_bytes(packed)
    assert list(read_records(path)) == [("a.gz line 1", {"a": 1}), ("a.gz line 2", {"a": 2})]
    for data, cause in ((packed[:-5], "truncated or damaged gzip"), (gzip.compress(b""), "holds an empty file")):
        path.write_bytes(data)
        with pytest.raises(AnchorscopeError, match=cause):
            list(read_records(path))


def test_a_small_file_that_unpacks_past_the_limit_is_refused_without_being_held(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2**24)))
    assert len(read_unpacked(path, 2**24)) == 2**24
    tracemalloc.start()
    with pytest.raises(AnchorscopeError, match="unpacks to more than"):
        read_unpacked(path, 2**24 - 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21
