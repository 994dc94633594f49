"""A LoRA adapter as a side of a comparison. peft's own unmerged forward pass is the oracle."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import resources
from tests import builders
from tests.engine.compare.sources.test_quantised import as_fp8, requantised
from tests.mock_hub import commit_of


def save_adapter(base, folder, sequences, **settings):
    """Save a random adapter, and beside it a dump of its logits."""
    torch.manual_seed(2)
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "target_modules": "all-linear"} | settings)).eval()
    with torch.no_grad():
        for weight in (weight for weight in adapted.parameters() if weight.requires_grad):
            weight += 0.03 * torch.randn_like(weight)
        rows = [adapted(torch.tensor([tokens[:-1]])).logits[0].numpy() for tokens in sequences]
    np.save(folder.with_suffix(".npy"), np.concatenate(rows))
    adapted.save_pretrained(folder)
    return folder


def edit_config(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def kls(result):
    return [one["aggregate"]["mean_kl_reference_to_native"] for one in result["candidates"]]


@pytest.fixture
def adapter(tmp_path, tiny_model, sequences):
    return save_adapter(tiny_model, tmp_path / "tuned", sequences)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dora": True, "use_rslora": True, "rank_pattern": {"q_proj": 2}},
        {"target_modules": ["embed_tokens", "v_proj"]},
        {"target_modules": ["lm_head"]},
        {"modules_to_save": ["lm_head", "norm"]},
        {"trainable_token_indices": [1, 2, 5]},
    ],
    ids=str,
)
def test_an_adapter_gives_the_logits_that_peft_gives(cli, tmp_path, sequences, tokens, settings, is_tied):
    config = transformers.LlamaConfig(**builders.LLAMA, tie_word_embeddings=is_tied)
    base = builders.language_model(tmp_path / "base", config, edit=lambda model: model.bfloat16())
    adapter = save_adapter(base, tmp_path / "tuned", sequences, **settings)
    same, other = kls(cli.json("compare", "tuned.npy", adapter, base, "--tokens", tokens))
    assert same < 1e-9 and other > 1e-5


def test_it_can_be_the_reference_and_be_rounded_and_is_not_cached_as_its_base(cli, adapter, tiny_model, tokens):
    [of_base] = kls(cli.json("compare", tiny_model, "tuned.npy", "--tokens", tokens))
    result = cli.json(
        "compare", adapter, "tuned.npy", tiny_model, "--variant", "q8_0", "--tokens", tokens, "--out", "a.ascope"
    )
    same, base, rounded = kls(result)
    assert same < 1e-9 < rounded < base / 5 and base == pytest.approx(of_base, rel=0.5)
    assert result["reference"]["description"].startswith("the LoRA adapter")
    assert kls(cli.json("extend", "a.ascope", "--variant", "q4_0", "--out", "b.ascope"))[3] > rounded
    assert cli.json("drift", tiny_model, adapter, "--tokens", tokens)["whole_kl"] == pytest.approx(of_base, rel=1e-3)


def test_a_base_that_has_moved_is_asked_for(cli, adapter, tiny_model, tokens):
    edit_config(adapter, base_model_name_or_path="/elsewhere/tiny")
    assert "its base, /elsewhere/tiny, is not here" in cli.refusal("compare", "tuned.npy", adapter, "--tokens", tokens)
    assert kls(cli.json("compare", "tuned.npy", f"{tiny_model}+{adapter}", "--tokens", tokens))[0] < 1e-9


def test_an_adapter_and_its_base_are_downloaded_and_named_by_their_commits(cli, hub, published, adapter, tokens):
    edit_config(adapter, base_model_name_or_path="someone/tiny")
    published["someone/tuned"] = adapter
    for is_cached in (False, True):
        hub.clear()
        result = cli.json("compare", "tuned.npy", "someone/tuned", "--tokens", tokens)
        assert kls(result)[0] < 1e-9 and (not hub) == is_cached
    names = [f"{name}@{commit_of(name)}" for name in ("someone/tiny", "someone/tuned")]
    assert result["provenance"]["inputs"][1]["name"] == "+".join(names)
    hub.clear()
    for recorded in ("+".join(names), f"{names[0]}+tuned"):
        assert kls(cli.json("compare", "tuned.npy", recorded, "--tokens", tokens))[0] < 1e-9
    assert not hub
    edit_config(adapter, base_model_name_or_path="someone/gone")
    message = cli.refusal("compare", "tuned.npy", "tuned", "--tokens", tokens)
    assert "is an adapter for someone/gone" in message and "BASE+tuned" in message


def test_its_own_chat_template_is_the_one_that_is_judged(cli, adapter, tiny_model, tokens):
    own = builders.tokenizer()
    own.chat_template = builders.CHAT_TEMPLATE.replace(":", " says:")
    own.save_pretrained(adapter)
    [candidate] = cli.json("compare", tiny_model, adapter, "--tokens", tokens)["candidates"]
    assert [one["kind"] for one in candidate["mismatches"]] == ["chat_template"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "IA3"}, "of type IA3"),
        ({"init_lora_weights": "pissa"}, "also changed its base"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "sets megatron_config"),
        ({"r": 8}, "does not fit its base"),
        ({"target_modules": ["q_proj"]}, "has no place for"),
        ({"target_modules": ["c_attn"]}, "does not fit its base"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(cli, adapter, tiny_model, tokens, changes, cause):
    edit_config(adapter, **changes)
    assert cause in cli.refusal("compare", tiny_model, adapter, "--tokens", tokens)


def test_weights_that_peft_would_pass_over_never_give_the_base(cli, adapter, tiny_model, tokens):
    path = adapter / "adapter_model.safetensors"
    save_file({f"_orig_mod.{name}": weight.clone() for name, weight in load_file(path).items()}, path)
    assert "it lacks" in cli.refusal("compare", tiny_model, adapter, "--tokens", tokens)
    path.rename(adapter / "adapter_model.bin")
    assert "never loaded" in cli.refusal("compare", tiny_model, adapter, "--tokens", tokens)


def test_a_folder_with_a_model_and_an_adapter_is_ambiguous(cli, adapter, tiny_model, tokens):
    shutil.copytree(tiny_model, adapter, dirs_exist_ok=True)
    assert "may or may not be merged" in cli.refusal("compare", tiny_model, adapter, "--tokens", tokens)


def test_no_output_replaces_a_file_of_its_base(cli, tiny_model, sequences, tokens, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    adapter, before = save_adapter(base, tmp_path / "tuned", sequences), (base / "config.json").read_bytes()
    cli.refusal("compare", "tuned.npy", adapter, "--tokens", tokens, "--report", base / "config.json", "--force")
    assert (base / "config.json").read_bytes() == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_a_quantised_base_it_runs_beside_the_weights(cli, adapter, tiny_model, tokens, sequences, tmp_path):
    settings = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
    dense, packed = requantised(tiny_model, tmp_path, settings, as_fp8)
    save_adapter(dense, tmp_path / "on_dense", sequences)
    same, other = kls(cli.json("compare", "on_dense.npy", f"{packed}+on_dense", packed, "--tokens", tokens))
    assert same < 1e-9 and other > 1e-5


def test_a_reader_is_not_told_that_an_adapter_is_its_base(cli, adapter, artifact, tiny_model):
    assert cli.json("audit", artifact, "--model", tiny_model)["verdict"] == "verified"
    assert cli("audit", artifact, "--model", adapter).status == 3


def test_the_reader_names_the_adapter_that_answered(cli, hub, adapter, tiny_encoder):
    edit_config(adapter, base_model_name_or_path="someone/tiny")
    asked = "--corpus", resources.EXAMPLES / "notes", "--question", "When?", "--max-new-tokens", 2
    assert "tiny + tuned" in cli("reader", "ask", "--model", adapter, "--encoder", tiny_encoder, *asked).out
