"""Pieces that are to be joined are told from shards, and a short file names the tensor that it cuts."""

import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.engine.audit.downloads import WEIGHTS, audit, cut, failures, first_sentence, said, sealed, sha256, small_gguf


def in_pieces(whole, *names):
    data = whole.read_bytes()
    step = -(-len(data) // len(names))
    whole.unlink()
    for place, name in enumerate(names):
        whole.with_name(name).write_bytes(data[place * step :][:step])
    return [whole.with_name(name) for name in names]


@pytest.fixture
def whole(tmp_path):
    (tmp_path / "p").mkdir()
    return small_gguf(tmp_path / "p/m.gguf", {"a": np.zeros((64, 32), np.float32)})


@pytest.mark.parametrize(
    "names",
    [
        ("m.gguf.part1of2", "m.gguf.part2of2"),
        ("m.gguf-split-a", "m.gguf-split-b", "m.gguf-split-c"),
        ("m.gguf.part0", "m.gguf.part1"),
        ("m.gguf.part-aa", "m.gguf.part-ab"),
        ("m.gguf.a", "m.gguf.b"),
        ("m.gguf.001", "m.gguf.002"),
        ("m-chunk-001-of-002.gguf", "m-chunk-002-of-002.gguf"),
        ("m-00001-of-00002.gguf", "m-00002-of-00002.gguf"),
    ],
)
def test_whole_pieces_are_to_be_joined_by_the_command_that_is_given(cli, whole, names):
    digest = sha256(whole)
    in_pieces(whole, *names)
    assert f"m.gguf is in {len(names)} pieces, which must be joined" in first_sentence(cli, whole.parent)
    output = audit(cli, sealed(cli, whole.parent), verdict="unverified")
    assert said(output, "ok").keys() == set(names)
    subprocess.run(re.search("`(cat .*?)`", output["warnings"][0])[1], shell=True, cwd=whole.parent, check=True)
    assert sha256(whole) == digest
    assert "not needed" in said(audit(cli, whole.parent, verdict="unverified"), "warning")[names[0]]


def test_either_piece_stands_for_all_of_them(cli, whole):
    for piece in in_pieces(whole, "m.gguf.part1of2", "m.gguf.part2of2"):
        assert "must be joined" in audit(cli, piece, verdict="unverified")["warnings"][0]


@pytest.mark.parametrize(
    "names",
    [("m.gguf.part1of3", "m.gguf.part2of3", "m.gguf.part3of3"), ("m.gguf.part0", "m.gguf.part1", "m.gguf.part2")],
)
@pytest.mark.parametrize("lost", range(3))
def test_a_piece_that_is_short_or_missing_fails(cli, whole, names, lost):
    piece = in_pieces(whole, *names)[lost]
    cut(piece, 16)
    assert "together they lack 16 bytes" in failures(cli, whole.parent)["m.gguf"]
    piece.unlink()
    assert "pieces that are to be joined" in failures(cli, whole.parent)["m.gguf"]


def test_a_digest_of_the_joined_file_or_of_the_pieces_fails_neither(cli, whole):
    data, folder = whole.read_bytes(), sealed(cli, whole.parent)
    pieces = in_pieces(whole, "m.gguf.part1of2", "m.gguf.part2of2")
    assert "Join them" in said(audit(cli, folder, verdict="unverified"), "not_checked")["m.gguf"]
    sealed(cli, folder)
    for piece in pieces:
        piece.unlink()
    whole.write_bytes(data)
    assert "only the joined file" in said(audit(cli, folder, verdict="unverified"), "not_checked")[pieces[0].name]


def test_a_shard_in_pieces_is_not_missing(cli, sharded):
    name = "model-00002-of-00003.safetensors"
    in_pieces(sharded / name, f"{name}.part1of2", f"{name}.part2of2")
    assert f"{name} is in 2 pieces" in first_sentence(cli, sharded)


def test_whole_copies_with_numbers_are_not_pieces(cli, whole):
    for name in ("m.gguf.001", "m.gguf.002"):
        whole.with_name(name).write_bytes(whole.read_bytes())
    assert len(said(audit(cli, whole.parent, verdict="unverified"), "ok")) == 3


def test_shards_that_were_joined_are_named_as_that(cli, tmp_path):
    small_gguf(tmp_path / "m.gguf", split_max_tensors=2)
    (joined := tmp_path / "joined.gguf").write_bytes(
        b"".join(part.read_bytes() for part in sorted(tmp_path.glob("m-*")))
    )
    assert "cannot be joined with `cat`" in audit(cli, joined, verdict="failed")["warnings"][0]


@pytest.mark.parametrize(
    ("lost", "place"),
    [(16, "inside the tensor b."), (256, "before the tensor b."), (300, "inside the tensor a, with 1 more tensor")],
)
def test_a_short_file_names_the_tensor_that_it_cuts(cli, tmp_path, lost, place):
    tensors = {name: np.ones((8, 8), np.float32) for name in "ab"}
    save_file(tensors, tmp_path / WEIGHTS)
    for path in (tmp_path / WEIGHTS, small_gguf(tmp_path / "m.gguf", tensors)):
        cut(path, lost)
        assert re.search(f"it lacks {lost} bytes.*, and ends {re.escape(place)}", failures(cli, path)[path.name])
