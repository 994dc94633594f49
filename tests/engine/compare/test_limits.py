"""Inputs past their limits are refused in little memory, a row limit bounds the work, and parsers never crash."""

import io
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.compare.drift.activations import Activations
from engine.compare.inputs import dataset
from engine.compare.inputs.dataset import Dataset, RowOptions
from engine.compare.inputs.vocabulary import HuggingFaceVocabulary
from engine.compare.sources import llama_base_file, llama_cpp, server_connection
from engine.compare.sources.registry import kind_of
from engine.core.errors import AnchorscopeError
from engine.hf2q.gate_file import read_gate
from tests import builders
from tests.builders import CHAT, PASSAGE
from tests.engine.compare.test_ordinary_files import READERS
from tests.mock_hub import answering
from tests.support import write_lines


@contextmanager
def within(byte_count):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < byte_count
    finally:
        tracemalloc.stop()


def npy_header(shape, order="C"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f2", "fortran_order": order == "F", "shape": shape})
    return header.getvalue()


def hollow(name, start, byte_count):
    """A file of zeros after `start`, which takes no room on most disks."""
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(len(start) + byte_count)
    return name


@pytest.mark.parametrize(
    ("command", "shape", "order", "cause"),
    [
        ("compare", (20_000_001, 2), "C", "limit of 20,000,000 rows"),
        ("compare", (2, 2**22 + 1), "C", "the limit is 4,194,304"),
        ("compare", (2**15 + 1, 2**15), "F", "Fortran order"),
        ("drift", (1_000_000, 2, 2), "C", "the limit is 512"),
    ],
)
def test_an_array_past_a_limit_is_refused_before_it_is_read(cli, command, shape, order, cause):
    name = hollow("a.npy", npy_header(shape, order), 2 * np.prod(shape))
    with within(5e6):
        assert cause in cli.refusal(command, name, name)


def test_what_a_header_claims_is_not_allocated(cli):
    with zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logits.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 2**25) + b" " * 2**25)
    chunks = 20_000_001
    hollow("a.kld", struct.pack("<8siii", b"_logits_", 3, 2, chunks), llama_base_file.file_length(3, 2, chunks) - 20)
    hollow("prompts", b"The tide", 2**24)
    hollow("gate", b"max_abs = 1", 2**20)
    with within(5e6):
        assert "damaged" in cli.refusal("compare", "a.npz", "a.npz")
        assert "20,000,000 rows" in cli.refusal("compare", "a.kld", "a.kld")
        for name in ("prompts", "gate"):
            assert "the limit is" in cli.refusal("compare", "a.kld", "a.kld", f"--{name}", name)


def test_the_layers_of_a_stacked_archive_are_read_a_few_rows_at_a_time(cli):
    np.savez("stack.npz", np.ones((40, 500, 500), "f4"))
    with within(40e6 / 2):
        assert len(cli.json("drift", "stack.npz", "stack.npz")["layers"]) == 40


@pytest.mark.parametrize(("reply", "cause"), [(b" " * 200_000, "over the limit"), (b'{"a":' * 20_000, "not what was")])
def test_a_servers_reply_has_limits(cli, tokens, monkeypatch, reply, cause):
    monkeypatch.setattr(server_connection, "MAX_REPLY_BYTES", 150_000)
    with answering(lambda path, body: (200, reply)) as address:
        assert cause in cli.refusal("compare", address, address, "--tokens", tokens)


@pytest.fixture(scope="module")
def tokenizer():
    return builders.tokenizer()


class Counting(HuggingFaceVocabulary):
    characters = 0

    def encode(self, text, *, control):
        self.characters += len(text)
        return super().encode(text, control=control)


@pytest.mark.parametrize("kind", ["text", "chat"])
def test_a_row_limit_gives_the_same_rows_from_only_the_start_of_a_file(tmp_path, tokenizer, kind):
    (tmp_path / "text").write_text(PASSAGE.read_text(encoding="utf-8") * 50, encoding="utf-8")
    write_lines(tmp_path / "chat", [{"messages": CHAT}] * 150)
    given = Dataset.read(RowOptions(**{kind: (tmp_path / kind,)}, context=50))
    whole = given.lay_out(everything := Counting(tokenizer), [], None)
    for rows in (1, 48, 49, 50, 300):
        assert (
            given.lay_out(start := Counting(tokenizer), [], rows).first_rows(rows).has_rows_of(whole.first_rows(rows))
        )
        assert start.characters < everything.characters / 5


def test_a_text_too_long_to_tokenize_is_refused_unless_a_row_limit_spares_it(tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr(dataset, "MAX_TOKENIZED_CHARACTERS", 50_000)
    (tmp_path / "text").write_text(PASSAGE.read_text(encoding="utf-8") * 50, encoding="utf-8")
    given, vocabulary = Dataset.read(RowOptions((tmp_path / "text",))), Counting(tokenizer)
    with pytest.raises(AnchorscopeError, match="at most 50,000 are tokenized"):
        given.lay_out(vocabulary, [], None)
    assert vocabulary.characters == 0
    assert len(given.lay_out(vocabulary, [], 100)) >= 100


SCRAPS = [b"[" * 2000, b'{"a":' * 100, b"9" * 5000, b"null", b"-1", b"1e999", b"\\ud800", b"\xff", b"\0", b"{}", b"[]"]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.binary(max_size=3) | st.sampled_from(SCRAPS)),
    min_size=1,
    max_size=3,
)


def edited(data, edits):
    for share, length, new in edits:
        start = int(share * len(data))
        data = data[:start] + new + data[start + length :]
    return data


@pytest.mark.parametrize("name", READERS)
@given(edits=EDITS)
def test_a_damaged_text_file_is_read_or_refused(tmp_path, name, edits):
    text, read, _ = READERS[name]
    (tmp_path / name).write_bytes(edited(text.encode(), edits))
    with suppress(AnchorscopeError):
        assert read(tmp_path / name) is not None


@pytest.mark.parametrize("value", ["9" * 5000, "[" * 2000, "{a=" * 200 + "1" + "}" * 200, "9" * 400, "1979-05-27"])
def test_a_gates_bound_that_is_no_plain_number_is_refused(tmp_path, value):
    (tmp_path / "gate").write_text(f"max_abs = {value}")
    with pytest.raises(AnchorscopeError):
        read_gate(tmp_path / "gate")


@given(st.lists(st.sampled_from([*"~ -'\"\\/\0é", "::", "--build", "x" * 300, "a.npy", "llama.cpp:"])).map("".join))
def test_any_word_is_some_kind_of_source(word):
    assert kind_of(word).offered_as
    assert Activations.recognises(word) in (True, False)
    with suppress(AnchorscopeError):
        llama_cpp._parse(word)


@pytest.mark.parametrize("scale_and_floor", [(1e30, -16), (-1, -16), (0, 7), (0, -np.inf)])
def test_a_base_files_row_that_holds_no_log_probs_is_damage(cli, scale_and_floor):
    row = struct.pack("<2f2H", *scale_and_floor, 1, 65535)
    Path("a.kld").write_bytes(llama_base_file.header(np.ones((1, 3)), 2) + row)
    assert "a.kld is damaged" in cli.refusal("compare", "a.kld", "a.kld")


@pytest.mark.parametrize("bits", [np.uint32(0x7F800001), np.uint64(0x7FF0000000000001)])
@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_is_a_nonfinite_row_like_any_other(cli, bits):
    np.save("a.npy", np.full((1, 3), bits).view(f"f{bits.itemsize}"))
    [row] = cli.json("compare", "a.npy", "a.npy", "--rows", status=1)["candidates"][0]["rows"]
    assert row["nonfinite_cause"] == "both"


def test_a_zip_whose_member_lies_before_its_start_is_damage(cli):
    np.savez("a.npz", np.ones((2, 3)))
    data = Path("a.npz").read_bytes()
    Path("a.npz").write_bytes(data[:-6] + struct.pack("<IH", 2**20, 0))
    assert "a.npz is truncated or damaged" in cli.refusal("compare", "a.npz", "a.npz")
