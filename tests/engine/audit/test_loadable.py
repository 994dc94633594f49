"""An audit does not exit 0 for a download that cannot load, and does for each layout that can."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.builders import encoder, language_model
from tests.engine.audit.downloads import (
    WEIGHTS,
    audit,
    edit_tensors,
    failures,
    first_sentence,
    hub_cache,
    said,
    sealed,
    shard,
    small_gguf,
)
from tests.manual.pages import blocks
from tests.support import edit_json, read_json

INDEX = f"{WEIGHTS}.index.json"
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
PLAIN = {"values": np.ones(4, np.float32)}
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def remove(folder, *names):
    for name in names:
        (folder / name).unlink()
    return folder


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def is_sound(cli, folder):
    return audit(cli, sealed(cli, folder), verdict="verified")["warnings"] == []


def hindrance(cli, folder):
    audit(cli, sealed(cli, folder), verdict="unverified")
    return first_sentence(cli, folder)


@pytest.fixture
def stale(sharded, model):
    """Two whole shards under the index of three."""
    shutil.copy(sharded / INDEX, shard(model, 2))
    return model


@pytest.fixture
def pipeline(tmp_path, tiny_model):
    folder = tmp_path / "pipeline"
    parts = {"unet": "UNet", "text_encoder": "Llama", "tokenizer": "Tokenizer", "safety_checker": "Checker"}
    index = {name: ["diffusers", kind] for name, kind in parts.items()} | {"image_encoder": [None, None]}
    write(folder / "model_index.json", {"_class_name": "Pipeline", "_diffusers_version": "0.30"} | index)
    write(folder / "unet/config.json", {"_class_name": "UNet", "_diffusers_version": "0.30"})
    save_file(PLAIN, folder / "unet/diffusion_pytorch_model.fp16.safetensors")
    shutil.copytree(tiny_model, folder / "text_encoder")
    (folder / "tokenizer").mkdir()
    for name in TOKENIZER:
        (folder / "text_encoder" / name).rename(folder / "tokenizer" / name)
    return folder


@pytest.mark.parametrize("with_tree", [False, True])
@pytest.mark.parametrize(
    ("gone", "named"),
    [
        (["config.json"], "config.json"),
        (TOKENIZER, "tokenizer.json"),
        (["tokenizer.json"], "tokenizer.json"),
    ],
    ids=str,
)
def test_a_cached_download_with_no_config_or_tokenizer_is_not_verified(cli, model, tmp_path, gone, named, with_tree):
    snapshot = hub_cache(tmp_path / "hub", remove(model, *gone), with_tree=with_tree)
    for path in (snapshot, snapshot.parents[1], tmp_path / "hub"):
        output = audit(cli, path, verdict="unverified")
        assert (output["incomplete"], output["findings"][0]["subject"].endswith(named)) == (True, True)
        assert re.search(f"Unverified: (tiny/)?{named} is missing, .*cannot be loaded", first_sentence(cli, path))


@pytest.mark.parametrize("with_tree", [False, True])
def test_a_models_weights_downloaded_alone_verify_only_as_a_file(cli, model, tmp_path, with_tree):
    snapshot = hub_cache(tmp_path / "hub", model, with_tree=with_tree)
    remove(snapshot, *(path.name for path in snapshot.iterdir() if path.name != WEIGHTS))
    assert "config.json is missing" in first_sentence(cli, snapshot)
    audit(cli, snapshot, verdict="unverified")
    audit(cli, snapshot / WEIGHTS, verdict="verified")


def test_weights_that_never_came_with_a_config_verify(cli, model, tmp_path):
    remove(model, *(path.name for path in model.iterdir() if path.name != WEIGHTS))
    audit(cli, hub_cache(tmp_path / "hub", model, with_tree=True), verdict="verified")
    np.save(model / "labels.npy", np.zeros(3))
    (model / "notes.txt").write_text("mine")
    assert is_sound(cli, model)


def test_another_commits_snapshot_of_weights_alone_does_not_hold_back_a_repository(cli, model, tmp_path):
    snapshot = hub_cache(tmp_path / "hub", model)
    (other := snapshot.with_name("d" * 40)).mkdir()
    (other / WEIGHTS).symlink_to((snapshot / WEIGHTS).readlink())
    assert "config.json is missing" in audit(cli, snapshot.parents[1], verdict="verified")["warnings"][0]
    audit(cli, other, verdict="unverified")


def test_settings_that_the_repository_has_and_the_download_lacks_are_named(cli, model, tmp_path):
    snapshot = remove(hub_cache(tmp_path / "hub", model, with_links=False, with_tree=True), "chat_template.jinja")
    assert "not downloaded" in said(audit(cli, snapshot, verdict="verified"), "warning")["chat_template.jinja"]


@pytest.mark.parametrize(("gone", "named"), [(["config.json"], "config.json"), (TOKENIZER, "tokenizer.json")], ids=str)
@pytest.mark.parametrize("form", ["shards", "pickle", "subfolder"])
def test_a_sealed_model_needs_the_same_in_every_form(cli, model, tmp_path, form, gone, named):
    if form == "shards":
        shard(model)
    elif form == "pickle":
        torch.save({"a": torch.ones(1)}, remove(model, WEIGHTS) / "pytorch_model.bin")
    remove(model, *gone)
    if form == "subfolder":
        (outer := tmp_path / "models").mkdir()
        model.rename(outer / "inner")
        model, named = outer, f"inner/{named}"
    assert f"Unverified: {named} is missing" in hindrance(cli, model)


def test_the_cause_comes_first_in_a_folder_with_no_digest_and_in_its_seal(cli, model):
    assert "config.json is missing" in first_sentence(cli, remove(model, "config.json"))
    assert "Sealed: config.json is missing" in cli("seal", model, "--out", "sums").out


def test_a_bpe_vocabulary_needs_its_merges(cli, model):
    rules = read_json(model / "tokenizer.json")["model"]
    write(remove(model, "tokenizer.json") / "vocab.json", rules["vocab"])
    assert "merges.txt is missing" in hindrance(cli, model)
    (model / "merges.txt").write_text("#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in rules["merges"]))
    assert is_sound(cli, model)
    write(remove(model, "merges.txt") / "vocab.json", {"a": 0, "b": 1, "|": 2})
    assert is_sound(cli, model)


@pytest.mark.parametrize("name", ["tokenizer.model", "spiece.model", "vocab.txt", "tekken.json", "qwen.tiktoken"])
def test_any_kind_of_vocabulary_will_do_unless_it_is_empty(cli, model, name):
    (remove(model, "tokenizer.json") / name).touch()
    assert "tokenizer.json is missing" in hindrance(cli, model)
    (model / name).write_text("a\n")
    audit(cli, sealed(cli, model), verdict="verified")


def test_a_tokenizer_of_bytes_needs_no_vocabulary(cli, model):
    edit_json(remove(model, "tokenizer.json") / "tokenizer_config.json", tokenizer_class="ByT5Tokenizer")
    assert is_sound(cli, model)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("vit", {"image_size": 8, "patch_size": 4}),
        ("beit", {"image_size": 8, "patch_size": 4}),
        ("wav2vec2", {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2}),
    ],
)
def test_a_model_of_pictures_or_sound_needs_no_tokenizer(cli, tmp_path, kind, options):
    config = transformers.AutoConfig.for_model(kind, **SMALL | options)
    transformers.AutoModel.from_config(config).save_pretrained(folder := tmp_path / kind)
    write(folder / "preprocessor_config.json", {"do_normalize": True})
    audit(cli, sealed(cli, folder), verdict="verified")
    assert "config.json is missing" in hindrance(cli, remove(folder, "config.json"))


def test_a_config_that_transformers_cannot_decode_is_not_verified(cli, model, tmp_path):
    marked = (model / "config.json").read_text().encode("utf-8-sig")
    (model / "config.json").write_bytes(marked)
    assert "config.json is not plain UTF-8" in hindrance(cli, model)
    (data := tmp_path / "data").mkdir()
    (data / "config.json").write_bytes('{"theme": "dark"}'.encode("utf-8-sig"))
    audit(cli, sealed(cli, data), verdict="verified")


def test_an_adapter_needs_its_own_config_and_weights_and_nothing_else(cli, model):
    write(remove(model, WEIGHTS, "config.json") / "adapter_config.json", {"peft_type": "LORA"})
    save_file({"base_model.model.layers.0.q_proj.lora_A.weight": PLAIN["values"]}, model / "adapter_model.safetensors")
    assert is_sound(cli, model)
    assert is_sound(cli, remove(model, *TOKENIZER))
    (model / "adapter_config.json").rename(model / "aside")
    assert "adapter_config.json is missing" in hindrance(cli, model)
    (model / "aside").rename(remove(model, "adapter_model.safetensors") / "adapter_config.json")
    assert list(failures(cli, sealed(cli, model))) == ["adapter_model.safetensors"]


@pytest.mark.parametrize("name", ["q8.gguf", "onnx/model.onnx", "consolidated.safetensors"])
def test_weights_in_another_format_stand_in_for_the_shards_of_an_index(cli, sharded, tiny_model, name):
    remove(sharded, *(path.name for path in sharded.glob("model-*")))
    if name.endswith(".gguf"):
        small_gguf(remove(sharded, *TOKENIZER) / name)
    elif name.endswith(".onnx"):
        (remove(sharded, INDEX) / "onnx").mkdir()
        (sharded / name).write_bytes(b"\x08\x08\x3a\x01\0")
    else:
        shutil.copyfile(tiny_model / WEIGHTS, sharded / name)
    assert is_sound(cli, sharded)


@pytest.mark.parametrize("index", ["pytorch_model.bin.index.json", "model.safetensors.index.fp16.json"])
def test_the_index_of_a_format_that_was_not_downloaded_is_no_fault(cli, sharded, index):
    write(sharded / index, {"weight_map": {"a": "absent-00001-of-00002.bin"}})
    assert is_sound(cli, sharded)


def test_a_gguf_language_model_needs_its_tokenizer(cli, tiny_gguf, tmp_path):
    (folder := tmp_path / "quants").mkdir()
    shutil.copy(tiny_gguf, folder)
    assert is_sound(cli, folder)
    bare = small_gguf(folder / "bare.gguf", {"token_embd.weight": np.ones((2, 32), np.float32)})
    assert "bare.gguf holds no tokenizer" in hindrance(cli, folder)
    audit(cli, bare, verdict="unverified")


def test_a_seal_does_not_verify_a_layer_that_lost_a_tensor(cli, model):
    edit_tensors(model / WEIGHTS, lambda tensors: tensors.pop("model.layers.1.mlp.up_proj.weight"))
    assert "model.layers.1.mlp.up_proj.weight is missing from the weights" in hindrance(cli, model)


def test_a_trainers_state_does_not_stand_in_for_weights(cli, model):
    (remove(model, WEIGHTS) / "training_args.bin").write_bytes(b"settings")
    assert list(failures(cli, sealed(cli, model))) == [WEIGHTS]


def test_a_checkpoint_inside_a_model_shares_its_tokenizer(cli, model, tiny_model):
    remove(shutil.copytree(tiny_model, model / "checkpoint-500"), *TOKENIZER)
    assert is_sound(cli, model)


def test_an_encoder_needs_each_module_that_it_names(cli, tmp_path):
    folder = encoder(tmp_path)
    modules = read_json(folder / "modules.json")
    dense = {"path": "9_Dense", "type": "sentence_transformers.models.Dense"}
    write(
        folder / "modules.json", [*modules, dense, {"path": "none", "type": "sentence_transformers.models.Normalize"}]
    )
    write(folder / "9_Dense/config.json", {"in_features": 4})
    assert f"9_Dense/{WEIGHTS} is missing" in hindrance(cli, folder)
    save_file(PLAIN, folder / "9_Dense" / WEIGHTS)
    assert is_sound(cli, folder)
    shutil.rmtree(folder / "1_Pooling")
    assert "1_Pooling/config.json is missing" in hindrance(cli, folder)
    assert list(failures(cli, sealed(cli, remove(folder, WEIGHTS)))) == [WEIGHTS]


def test_a_pipeline_verifies_whole_and_by_its_parts(cli, pipeline):
    assert is_sound(cli, pipeline)
    assert is_sound(cli, pipeline / "text_encoder")
    write(pipeline / "vae_decoder/config.json", {"_diffusers_version": "0.30"})
    audit(cli, sealed(cli, pipeline), verdict="verified")


@pytest.mark.parametrize("gone", ["unet", "unet/config.json", "tokenizer/tokenizer.json"])
def test_a_pipeline_needs_each_part_that_it_names(cli, pipeline, gone):
    if (pipeline / gone).is_dir():
        shutil.rmtree(pipeline / gone)
    else:
        remove(pipeline, gone)
    assert f"Unverified: {gone} is missing" in hindrance(cli, pipeline)


def test_a_pipeline_fails_without_a_parts_weights_unless_one_file_holds_it_all(cli, pipeline):
    remove(pipeline, "unet/diffusion_pytorch_model.fp16.safetensors")
    assert list(failures(cli, sealed(cli, pipeline))) == [f"unet/{WEIGHTS}"]
    save_file(PLAIN, pipeline / "all-in-one.safetensors")
    audit(cli, sealed(cli, pipeline), verdict="verified")


def test_a_stale_index_fails_as_it_fails_transformers(cli, stale):
    with pytest.raises(OSError, match="00003"):
        transformers.AutoModelForCausalLM.from_pretrained(stale)
    assert list(failures(cli, stale)) == list(failures(cli, sealed(cli, stale))) == [INDEX]
    assert re.search(f"Failed: {INDEX} is stale: .* transformers cannot load", first_sentence(cli, stale))


@pytest.mark.parametrize(("has_index", "cause"), [(True, "is stale"), (False, f"but no {INDEX}")])
def test_compare_names_a_stale_or_missing_index_and_its_step_mends_it(
    cli, stale, tiny_model, tokens, has_index, cause, monkeypatch
):
    if not has_index:
        assert f"{INDEX} is missing" in hindrance(cli, remove(stale, INDEX))
    refusal = cli.refusal("compare", tiny_model, stale, "--tokens", tokens)
    assert (cause in refusal, "has a script" in refusal) == (True, True)
    [script] = blocks("audit.md", "python")
    with monkeypatch.context() as patch:
        patch.chdir(stale)
        exec(script, {})
    assert is_sound(cli, sealed(cli, stale))
    assert cli.json("compare", tiny_model, stale, "--tokens", tokens)["finished"]


def test_a_stale_index_beside_one_whole_file_stops_other_loaders_but_not_compare(cli, model, sharded, tokens):
    shutil.copy(sharded / INDEX, model)
    assert f"{INDEX} is stale" in hindrance(cli, model)
    assert cli.json("compare", sharded, model, "--tokens", tokens)["finished"]


def test_a_stale_index_hides_pickled_weights_from_transformers(cli, model, sharded):
    shutil.copy(sharded / INDEX, model)
    torch.save({"a": torch.ones(1)}, remove(model, WEIGHTS) / "pytorch_model.bin")
    assert "delete it so that the other weights are used" in failures(cli, model)[INDEX]


@pytest.mark.parametrize("kept", [1, 2])
def test_shards_that_no_index_uses_are_named(cli, sharded, tmp_path, kept):
    old = sorted(shard(language_model(tmp_path / "old", seed=5), 2).glob("model-*"))[:kept]
    for path in old:
        shutil.copy(path, sharded)
    warned = said(audit(cli, sealed(cli, sharded), verdict="verified"), "warning")
    assert list(warned) == [path.name for path in old]
    assert all("No index names this shard" in text for text in warned.values())


def test_one_whole_file_beside_shards_is_said_to_hide_them(cli, sharded, tiny_model):
    save_file(load_file(tiny_model / WEIGHTS), sharded / WEIGHTS)
    assert "passes over the shards" in said(audit(cli, sharded, verdict="unverified"), "warning")[WEIGHTS]


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.norm.weight"])
def test_a_hollow_file_or_a_lost_final_norm_is_named(cli, model, name):
    if name.endswith(".json"):
        write(model / name, {})
    else:
        edit_tensors(model / WEIGHTS, lambda tensors: tensors.pop(name))
    cli.json("seal", model, "--out", model / "SHA256SUMS")
    assert name in cli("audit", model).out.split("\n")[0]
    assert audit(cli, model, verdict="unverified")["incomplete"]
