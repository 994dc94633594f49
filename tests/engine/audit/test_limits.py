"""Past a limit an input is refused in little memory, and below it the work grows no faster than the input."""

import cProfile
import json
import os
import pstats
import struct
import tracemalloc
from contextlib import contextmanager

import pytest
from dulwich.objects import Blob, Commit, Tree
from dulwich.repo import Repo
from model_signing import hashing

from engine.audit import inventory
from engine.audit.digests import checksum_list, model_signature
from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.weights import structure
from engine.core.progress import Progress
from engine.hf2q.documents import MAX_DOCUMENT_BYTES
from engine.models import gguf_header, safetensors_header
from tests.engine.audit.downloads import audit, failures, hub_cache, key_pair, raw_safetensors, said, sign
from tests.support import edit_json

_PAST_A_SAFETENSORS_HEADER = (safetensors_header.MAX_HEADER_BYTES + 1).to_bytes(8, "little") + b'{"'
_PAST_A_GGUF_HEADER = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, gguf_header.MAX_HEADER_BYTES)


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "start", "limit"),
    [
        ("SHA256SUMS", b"0" * 64 + b"  a\n", checksum_list.MAX_BYTES),
        ("model.sig", b"{", model_signature.MAX_BYTES),
        ("tokenizer.json", b"{", structure.MAX_DOCUMENT_BYTES),
        ("model.safetensors.index.json", b"{", structure.MAX_DOCUMENT_BYTES),
        ("a.safetensors", _PAST_A_SAFETENSORS_HEADER, 2**27),
        ("a.gguf", _PAST_A_GGUF_HEADER, 2**29),
        ("evidence.json", b'{"profile":"external_exact_teacher_reference_target_v1"', MAX_DOCUMENT_BYTES),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_its_limit_is_not_read(cli, tmp_path, name, start, limit):
    (folder := tmp_path / "folder").mkdir()
    (folder / name).write_bytes(start)
    os.truncate(folder / name, limit + 1)
    with little_memory():
        assert "the limit is" in failures(cli, folder)[name]


def test_long_words_in_a_config_are_not_multiplied(cli, model):
    word = "a" * 2**20
    edit_json(model / "config.json", auto_map={"AutoModel": word}, **{word: dict.fromkeys(map(str, range(500)), 0)})
    with little_memory():
        audit(cli, model, verdict="unverified")


def test_a_signatures_tiny_shards_are_not_taken_of_files_that_cannot_be_its_own(cli, model, tmp_path):
    (signed := tmp_path / "signed").mkdir()
    for name in ("gone", "tokenizer.json"):
        (signed / name).write_text("ab")
    shards = hashing.Config().use_shard_serialization(shard_size=1)
    sign(signed, key_pair(tmp_path / "signer")[0], hashing=shards).rename(model / "model.sig")
    (model / "tokenizer.json").write_text("{}" + " \n" * 2**19)
    with little_memory():
        assert "missing" in failures(cli, model)["gone"]


def test_too_many_lines_or_levels_are_refused(cli, model):
    (model / "SHA256SUMS").write_text("\n" * (checksum_list.MAX_LINES + 1))
    (model / "tokenizer.json").write_text('{"a":' * 65 + "1" + "}" * 65)
    found = failures(cli, model)
    assert "over 2,000,000 lines" in found["SHA256SUMS"]
    assert "the limit is 64 levels" in found["tokenizer.json"]


def test_too_many_files_are_refused(cli, model, monkeypatch):
    monkeypatch.setattr(inventory, "MAX_FILES", 5)
    assert "holds over 5 files" in cli.refusal("audit", model)


def test_a_few_git_trees_that_name_billions_of_files_are_not_walked(cli, model):
    with Repo.init(model) as repository:
        repository.object_store.add_object(entry := Blob.from_string(b"x"))
        for mode in (0o100644, *[0o40000] * 40):
            tree = Tree()
            for name in (b"a", b"b"):
                tree.add(name, mode, entry.id)
            repository.object_store.add_object(entry := tree)
        commit = Commit()
        commit.tree, commit.author, commit.committer, commit.message = entry.id, b"test <t>", b"test <t>", b""
        commit.author_time = commit.commit_time = commit.author_timezone = commit.commit_timezone = 0
        repository.object_store.add_object(commit)
        repository.refs[b"HEAD"] = commit.id
    assert "over 1,000,000 files" in said(audit(cli, model, verdict="unverified"), "warning")[".git"]


def folders_with_lists(folder, amount):
    for index in range(amount):
        (part := folder / str(index)).mkdir(parents=True)
        (part / "config.json").write_text('{"model_type": "llama"}')
        (part / "SHA256SUMS").write_text(f"{'0' * 64}  config.json\n{'1' * 64}  gone\n")
    (folder / "tokenizer.json").write_text("{}")


def repositories(folder, amount):
    (source := folder / "source").mkdir(parents=True)
    (source / "config.json").write_text('{"model_type": "llama"}')
    for index in range(amount):
        hub_cache(folder, source, with_tree=True).parents[1].rename(folder / f"models--someone--{index}")


def shards(folder, amount):
    folder.mkdir()
    places = {
        f"model.layers.{part}.weight": f"model-{part + 1:05}-of-{amount:05}.safetensors" for part in range(amount)
    }
    for tensor, name in places.items():
        raw_safetensors(folder / name, {tensor: {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}, b"x")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("make", [folders_with_lists, repositories, shards])
def test_ten_times_the_files_take_ten_times_the_calls(tmp_path, make):
    calls = []
    for run, amount in enumerate((15, 15, 150)):  # the first also imports
        make(folder := tmp_path / str(run), amount)
        with cProfile.Profile() as profile:
            run_audit(AuditRequest(folder), Progress())
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] < 10.5 * calls[1]
