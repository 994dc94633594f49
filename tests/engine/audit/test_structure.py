import json
import pickle
import struct
import subprocess
import tracemalloc

import gguf
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from engine.models import gguf_header
from tests.builders import CHAT_TEMPLATE, language_model
from tests.engine.audit.downloads import (
    WEIGHTS,
    audit,
    cut,
    edit_tensors,
    failures,
    raw_safetensors,
    said,
    small_gguf,
)
from tests.support import edit_json, llama_program, read_json

SHARD = "model-00002-of-00003.safetensors"
INDEX = f"{WEIGHTS}.index.json"


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": [end - begin] if shape is None else shape, "data_offsets": [begin, end]}


def test_a_sound_model_is_unverified_and_shows_its_tensors_and_template(cli, model):
    output, tensors = audit(cli, model, verdict="unverified"), load_file(model / WEIGHTS)
    assert (output["kind"], output["warnings"], output["runs_code"]) == ("model_folder", [], [])
    found = {tensor["name"]: (tensor["type"], tensor["shape"], tensor["bytes"]) for tensor in output["tensors"]}
    assert found == {name: ("F32", list(values.shape), values.nbytes) for name, values in tensors.items()}
    assert output["parameters"] == sum(values.size for values in tensors.values())
    assert output["chat_templates"] == {"chat_template": CHAT_TEMPLATE}
    assert "384 × 64" in cli("audit", model, "--tensors").out


@pytest.mark.parametrize(
    ("header", "length", "cause"),
    [
        ({"a": entry(0, 4), "b": entry(2, 6)}, 6, "a and b overlap"),
        ({"a": entry(0, 4), "b": entry(6, 8)}, 8, "gap of 2 bytes before the tensor b"),
        ({"a": entry(0, 4)}, 3, "lacks 1 byte"),
        ({"a": entry(0, 4)}, 5, "1 byte after its last tensor"),
        ({"a": entry(0, 4, [2, 2], "F32")}, 4, "type and shape"),
        ({"a": entry(0, 0, [2**62, 2**62], "NEW")}, 0, "type and shape"),
        ({"a": entry(0, 4, [-4])}, 4, "shape"),
        ({"a": entry(0, 2**60)}, 4, "truncated"),
        ({"__metadata__": {"a": 1}}, 0, "metadata"),
        (b'{"a":%s,"a":%s}' % ((json.dumps(entry(0, 4)).encode(),) * 2), 4, "repeats the key"),
        (b'{"a":' + b"[" * 10**5, 0, "Its header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_safetensors_header_is_named(cli, tmp_path, header, length, cause):
    assert cause in failures(cli, raw_safetensors(tmp_path / "no suffix", header, bytes(length)))["no suffix"]


def test_scalars_empty_tensors_and_unknown_types_are_legal(cli, tmp_path):
    header = {
        "s": entry(0, 4, [], "F32"),
        "e": entry(4, 4, [0, 9]),
        "h": entry(4, 5, [2], "F4"),
        "n": entry(5, 8, [9], "NEW"),
    }
    output = audit(cli, raw_safetensors(tmp_path / "a", header, bytes(8)), "--scan", verdict="unverified")
    assert "tensors of NEW is not known" in said(output, "not_checked")["a"]
    assert "F4, NEW cannot be decoded" in said(output, "not_checked")["a"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.safetensors", struct.pack("<Q", 2**62) + b'{"a"', "claims"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQ", 3, 2**60, 2**60), "claims"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**40) + bytes(9), "claims"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQQsIIQ", 3, 0, 1, 1, b"k", 9, 8, 2**40), "claims"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQQsI", 3, 0, 1, 1, b"k", 9) + struct.pack("<IQ", 9, 1) * 999, "nested"),
        ("a.gguf", b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        ("a.GGUF", b"", "empty"),
        ("a.gguf", bytes(999), "zeros"),
        ("a.safetensors", b"<!DOCTYPE html><p>Sign in", "web page"),
        ("a.safetensors", b"Entry not found", "server's refusal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_absurd_header_or_a_failed_download_is_named_with_no_memory_spent(cli, tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    tracemalloc.start()
    found = failures(cli, name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cause in found[name]
    assert peak < 2**24


@given(st.integers(0, 110), st.integers(0, 255))
def test_a_mutated_safetensors_header_is_judged_as_the_library_judges_it(cli, tmp_path, offset, byte):
    path = raw_safetensors(tmp_path / "a.safetensors", {"a": entry(0, 8, [1, 2], "F32"), "b": entry(8, 12)}, bytes(12))
    data = bytearray(path.read_bytes())
    data[offset] = byte
    path.write_bytes(data)
    try:
        safe_open(path, "numpy")
        status = 3
    except SafetensorError:
        status = 1
    outcome = cli("audit", path, "--json")
    assert outcome.status == status or (outcome.status == 3 and "is not known" in outcome.out)


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_a_gguf_file_reads_as_the_library_reads_it(tmp_path, order):
    values = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    tensors = {"a": values[0, :5], "b": values.astype(np.float16), "c": (values, gguf.GGMLQuantizationType.Q4_0)}
    metadata = {"token_list": ["é", "<s>"], "token_scores": [0.5, -1.0], "add_bos_token": True, "custom_alignment": 64}
    path = small_gguf(tmp_path / "a.gguf", tensors, metadata, endianess=order)
    ours, theirs = gguf_header.read(path, path.name), gguf.GGUFReader(path)
    assert ours.metadata == {
        key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")
    }
    assert [
        (tensor.name, tensor.type, tensor.shape[::-1], tensor.start, tensor.byte_count) for tensor in ours.tensors
    ] == [
        (tensor.name, tensor.tensor_type.name, tuple(tensor.shape), tensor.data_offset, tensor.n_bytes)
        for tensor in theirs.tensors
    ]


def test_a_gguf_file_is_described_and_fails_wherever_it_is_cut(cli, tiny_gguf):
    output, data = audit(cli, tiny_gguf, verdict="unverified"), tiny_gguf.read_bytes()
    assert (output["kind"], output["warnings"], output["chat_templates"]) == (
        "gguf",
        [],
        {"chat_template": CHAT_TEMPLATE},
    )
    assert "vocabulary size 384; width 64; layers 2" in said(output, "ok")["tiny.gguf"]
    for length in (3, 7, 20, 500, 5000, len(data) // 2, len(data) - 1):
        tiny_gguf.write_bytes(data[:length])
        assert "truncated" in failures(cli, tiny_gguf)["tiny.gguf"]
    tiny_gguf.write_bytes(data + bytes(99))
    assert "after its last tensor" in audit(cli, tiny_gguf, verdict="unverified")["warnings"][0]


@pytest.mark.parametrize(("offset", "cause"), [(32, "overlap"), (257, "multiple of 32")])
def test_a_misplaced_gguf_tensor_is_named(cli, tmp_path, offset, cause):
    path = small_gguf(tmp_path / "a.gguf")
    before, after = (struct.pack("<QQIQ", 32, 2, 0, place) for place in (256, offset))  # shape, type and offset
    path.write_bytes(path.read_bytes().replace(before, after))
    assert cause in failures(cli, path)["a.gguf"]


def test_q8_1_blocks_have_the_size_that_llama_cpp_gives_them(cli, tmp_path):
    row_bytes = 16 * 36  # ggml_type_size: two float16 and 32 int8
    path = small_gguf(tmp_path / "a.gguf", {name: np.zeros(row_bytes, np.int8) for name in "ab"})
    kinds = gguf.GGMLQuantizationType
    before, after = struct.pack("<QI", row_bytes, kinds.I8), struct.pack("<QI", 16 * 32, kinds.Q8_1)
    path.write_bytes(path.read_bytes().replace(before, after))
    assert [(tensor.type, tensor.byte_count) for tensor in gguf_header.read(path, path.name).tensors] == 2 * [
        ("Q8_1", row_bytes)
    ]
    audit(cli, path, verdict="unverified")


def test_a_split_gguf_file_needs_all_its_parts(cli, tmp_path):
    (folder := tmp_path / "split").mkdir()
    small_gguf(folder / "a.gguf", split_max_tensors=1)
    first, second, third = sorted(folder.iterdir())
    for path in (folder, second):
        assert "Its 3 parts are all here" in said(audit(cli, path, verdict="unverified"), "ok")[first.name]
    second.rename(alone := tmp_path / "alone.gguf")
    for path in (folder, first, third):
        assert list(failures(cli, path)) == [second.name]
    assert "part 2 of 3" in failures(cli, alone)["alone.gguf"]


@pytest.mark.skipif(not llama_program("llama-gguf-split"), reason="needs llama.cpp")
def test_what_llama_cpp_quantises_and_splits_is_sound(cli, tiny_gguf, tmp_path):
    subprocess.run(
        [llama_program("llama-quantize"), tiny_gguf, "q8.gguf", "Q8_0", "1"], check=True, capture_output=True
    )
    split = [llama_program("llama-gguf-split"), "--split-max-tensors", "8", "q8.gguf", "part"]
    subprocess.run(split, check=True, capture_output=True)
    output = audit(cli, "part-00001-of-00003.gguf", "--scan", verdict="unverified")
    assert (output["warnings"], {tensor["type"] for tensor in output["tensors"]}) == ([], {"F32", "Q8_0"})
    assert cli.json("diff", "q8.gguf", "part-00002-of-00003.gguf")["same"]["tensors"] == 21


@pytest.mark.parametrize("has_index", [True, False])
def test_a_missing_shard_is_named(cli, sharded, has_index):
    if not has_index:
        (sharded / INDEX).unlink()
    assert len(audit(cli, sharded, verdict="unverified")["warnings"]) == (not has_index)
    (sharded / SHARD).unlink()
    assert list(failures(cli, sharded)) == [SHARD]
    audit(cli, sharded / "model-00001-of-00003.safetensors", verdict="unverified")


def test_shards_must_agree_with_their_index(cli, sharded):
    index = read_json(sharded / INDEX)
    elsewhere = next(name for name, shard in index["weight_map"].items() if shard != SHARD)
    edit_json(sharded / INDEX, metadata={"total_size": 1})
    assert "total_size" in audit(cli, sharded / INDEX, verdict="unverified")["warnings"][0]
    edit_json(sharded / INDEX, weight_map=index["weight_map"] | {"ghost": SHARD, "far": "../x.safetensors"})
    found = failures(cli, sharded)
    assert "such as ghost" in found[SHARD]
    assert "leaves the folder" in found["../x.safetensors"]
    edit_json(sharded / INDEX, **index)
    edit_tensors(sharded / SHARD, lambda tensors: tensors.update({elsewhere: np.ones(1, np.float32)}))
    assert f"such as {elsewhere}" in str(failures(cli, sharded))


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"vocab_size": 400}, "failed", "vocab_size is 400, but model.embed_tokens.weight has 384 rows"),
        ({"hidden_size": 32.0}, "failed", "hidden_size is 32"),
        ({"num_hidden_layers": 3}, "failed", "num_hidden_layers is 3, but the tensors make 2"),
        ({"num_hidden_layers": 1}, "failed", "num_hidden_layers is 1"),
        ({"intermediate_size": 7}, "failed", "intermediate_size is 7"),
        ({"num_key_value_heads": 4}, "failed", "k_proj.weight has 2 heads of 16 rows"),
        ({"eos_token_id": [0, 999]}, "warning", "eos_token_id is 999"),
        ({"vocab_size": 400, "auto_map": {"AutoModel": "own.Model"}}, "warning", "vocab_size is 400"),
    ],
    ids=str,
)
def test_a_config_that_disagrees_with_the_tensors_is_named(cli, model, changes, status, cause):
    edit_json(model / "config.json", **changes)
    assert cause in said(audit(cli, model, verdict=status.replace("warning", "unverified")), status)["config.json"]


def test_a_larger_tokenizer_a_missing_head_and_a_cut_tokenizer_are_named(cli, model):
    (model / "added_tokens.json").write_text('{"<new>": 384}')
    warning = said(audit(cli, model, verdict="unverified"), "warning")["config.json"]
    assert "has 385 tokens, but model.embed_tokens.weight has 384 rows" in warning
    cut(model / "tokenizer.json", 99)
    assert list(failures(cli, model)) == ["tokenizer.json"]
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.pop("lm_head.weight"))
    assert "no head" in failures(cli, model)["config.json"]


SMALL = {
    "vocab_size": 400,
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt2", {"n_head": 2}),
        ("opt", {"num_attention_heads": 2, "word_embed_proj_dim": 8, "ffn_dim": 8}),
        ("albert", {"num_attention_heads": 2, "embedding_size": 8, "intermediate_size": 8}),
        ("t5", {"num_heads": 2, "d_ff": 8, "d_kv": 4, "num_decoder_layers": 1}),
        ("mamba2", {"num_heads": 4, "head_dim": 8, "n_groups": 1}),
        ("mixtral", {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 8}),
    ],
)
def test_other_architectures_raise_no_false_alarm(cli, tmp_path, kind, options):
    config = transformers.AutoConfig.for_model(kind, **SMALL | options)
    folder = language_model(tmp_path / kind, config, auto=transformers.AutoModel)
    assert audit(cli, folder, verdict="unverified")["warnings"] == []


KEYS = """model vocab merges added_tokens added_tokens_decoder id content chat_template name text_config 1 vocab_size
eos_token eos_token_id auto_map weight_map metadata num_hidden_layers \ufffd"""
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)


@given(st.sampled_from(["config.json", "tokenizer.json", "tokenizer_config.json", "modules.json", INDEX]), json_values)
def test_no_json_in_a_models_files_crashes_an_audit_or_a_diff(cli, model, tiny_model, name, value):
    path, original = model / name, tiny_model / name
    path.write_text(json.dumps(value))
    assert cli("audit", model, "--json", "--out", "run", "--force").status in (1, 3)
    assert cli("diff", tiny_model, model, "--json").status in (0, 1)
    path.write_bytes(original.read_bytes()) if original.exists() else path.unlink()


def test_files_that_would_run_code_are_named_and_never_run(cli, model, tmp_path):
    class Telltale:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (model / "notes.dat").write_bytes(pickle.dumps(Telltale()))
    torch.save({"a": torch.ones(1)}, model / "pytorch_model.bin")
    torch.save({"a": torch.ones(1)}, model / "old.bin", _use_new_zipfile_serialization=False)
    np.save(model / "objects.npy", np.array([{}]))
    (model / "modeling_own.py").write_text("open('ran', 'w')")
    edit_json(model / "config.json", auto_map={"AutoModel": "modeling_own.Model"})
    output = audit(cli, model, verdict="unverified")
    named = {"notes.dat", "pytorch_model.bin", "old.bin", "objects.npy", "modeling_own.py", "config.json"}
    assert set(output["runs_code"]) == said(output, "warning").keys() == named
    assert "modeling_own.Model" in said(output, "warning")["config.json"]
    assert "not a malware scan" in cli("audit", model).out
    assert not (tmp_path / "ran").exists()
    cut(model / "pytorch_model.bin", 99)
    assert "truncated" in failures(cli, model / "pytorch_model.bin")["pytorch_model.bin"]
