"""A candidate is judged as it would ship: by its tokenizer, special tokens, chat template and config too."""

import json
import shutil

import gguf
import numpy as np
import pytest
import sentencepiece
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import processors

from engine import api
from engine.compare.sources.llama_programs import BUILD_VARIABLE
from engine.core.hashing import hash_bytes
from engine.models import sandbox
from engine.models.locate import find_on_disk
from tests import builders
from tests.builders import CHAT, CHAT_TEMPLATE, LLAMA, PASSAGE
from tests.support import SMOLLM2, edit_json, read_json, write_lines

TEXT = ("--text", PASSAGE, "--context", 32, "--max-rows", 180)
ALL_KINDS = ["tokenization", "special_tokens", "chat_template", "config"]
OTHER_TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }} {% endfor %}"


@pytest.fixture
def copy(tmp_path, tiny_model):
    return shutil.copytree(tiny_model, tmp_path / "copy")


@pytest.fixture
def mismatches(cli, tmp_path):
    """Each kind's messages. It also checks that a gate which the rows meet fails exactly when there are any."""
    (tmp_path / "loose.toml").write_text("max_mean_kl = 100")

    def compare(reference, candidate, *rows):
        outcome = cli("compare", reference, candidate, *(rows or TEXT), "--gate", "loose.toml", "--json")
        found = {}
        for mismatch in outcome.json["candidates"][0]["mismatches"]:
            found[mismatch["kind"]] = f"{found.get(mismatch['kind'], '')} {mismatch['message']}".strip()
        assert (outcome.status, outcome.json["gate"]["passed"]) == ((1, False) if found else (0, True))
        return found

    return compare


def with_start_token(folder):
    words = builders.tokenizer()
    words.bos_token = "<|end|>"
    words.backend_tokenizer.post_processor = processors.TemplateProcessing("<|end|> $A", None, [("<|end|>", 0)])
    words.save_pretrained(folder)
    return folder


def test_sound_copies_and_conversions_have_none_in_either_direction(cli, mismatches, tiny_model, copy, tiny_gguf):
    rope = read_json(copy / "config.json")["rope_parameters"]
    edit_json(copy / "config.json", rope_parameters=None, rope_theta=rope["rope_theta"], head_dim=None)
    edit_json(
        copy / "config.json",
        use_cache=False,
        pad_token_id=5,
        saved_by="a fork",
        hidden_act="swish",
        attention_dropout=0.1,
    )
    (copy / "tokenizer.json").write_text(json.dumps(read_json(copy / "tokenizer.json"), indent=7))
    for pair in ((tiny_model, copy), (tiny_model, tiny_gguf), (tiny_gguf, tiny_model)):
        assert mismatches(*pair) == {}
    [converted, variant] = cli.json("compare", tiny_model, tiny_gguf, "--variant", "q8_0", *TEXT)["candidates"]
    assert converted["checked"] == variant["checked"] == ALL_KINDS


GGUF_FAULTS = {
    "eos": ({"eos_token_id": 7}, "special_tokens", "stops at “'” (id 7), where the reference stops at “<|end|>”"),
    "eot": ({"eot_token_id": 9}, "special_tokens", "(id 9), where"),
    "start": ({"add_bos_token": True}, "special_tokens", "puts “<|end|>” (id 0) before a text, where"),
    "end": ({"add_eos_token": True}, "special_tokens", "after a text, where the reference puts no token"),
    "no pre": ({"tokenizer_pre": ""}, "tokenization", "names no pre-tokenizer"),
    "other pre": ({"tokenizer_pre": "qwen2"}, "tokenization", "splits text into other tokens"),
    "no template": ({"chat_template": ""}, "chat_template", "has no chat template"),
    "template": ({"chat_template": OTHER_TEMPLATE}, "chat_template", "gives “[user] When is high tide? ” where"),
    "context": ({"context_length": 1024}, "config", "has 1,024 for its context length, where the reference has 2,048"),
    "base": ({"rope_freq_base": 10001.0}, "config", "llama.rope.freq_base"),
    "epsilon": ({"layer_norm_rms_eps": 1e-5}, "config", "1e-05 for its norm epsilon"),
}


@pytest.mark.parametrize("engine", ["transformers", "llama.cpp"])
@pytest.mark.parametrize("fault", GGUF_FAULTS)
def test_a_fault_of_a_gguf_file_is_named(request, cli, mismatches, tiny_model, tmp_path, fault, engine):
    settings, kind, words = GGUF_FAULTS[fault]
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", **settings)
    if engine == "llama.cpp":
        request.getfixturevalue("llama_cpp")
    found = mismatches(tiny_model, path if engine == "transformers" else f"llama.cpp:{path} -t 1")
    assert list(found) == [kind]
    assert words in found[kind]
    assert cli.json("diff", tiny_model, path, status=1)["settings"]


def test_two_gguf_files_are_held_against_each_other(mismatches, tiny_model, tiny_gguf, tmp_path):
    faults = {"eos_token_id": 7, "tokenizer_pre": "", "chat_template": OTHER_TEMPLATE, "causal_attention": False}
    assert set(mismatches(tiny_gguf, builders.write_gguf(tiny_model, tmp_path / "b.gguf", **faults))) == set(ALL_KINDS)


def test_the_verdict_opens_on_the_mismatch_which_a_gate_may_accept(cli, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", chat_template=OTHER_TEMPLATE)
    outcome = cli("compare", tiny_model, path, *TEXT, "--out", "run.ascope")
    assert outcome.status == 0
    assert "[user] When is high tide?" in " ".join(outcome.out.split())
    run = api.load_run("run.ascope")
    assert run.summary().headline.startswith("bad (weights only) has a chat template that renders other prompts")
    assert not api.gate(run, max_mean_kl=1)
    assert not api.gate(run, max_mean_kl=1, accept=["config"])
    assert api.gate(run, max_mean_kl=1, accept=["chat_template"])
    for suffix in (".html", ".md"):
        api.export(run, report := tmp_path / f"report{suffix}")
        assert "When is high tide?" in report.read_text(encoding="utf-8")


def test_lost_merges_are_shown_in_the_compared_text(mismatches, tiny_model, copy):
    edit_json(copy / "tokenizer.json", model=read_json(copy / "tokenizer.json")["model"] | {"merges": []})
    assert "In the compared text, it gives “" in mismatches(tiny_model, copy)["tokenization"]


def test_one_lost_merge_is_found_though_no_text_was_given(mismatches, tiny_model, copy, tmp_path):
    model = read_json(copy / "tokenizer.json")["model"]
    lost = model["merges"].pop()
    edit_json(copy / "tokenizer.json", model=model)
    tokens = write_lines(tmp_path / "tokens.jsonl", [list(range(1, 200))])
    word = "".join(lost).replace("Ġ", " ")
    assert f"where the reference gives “{word}”" in mismatches(tiny_model, copy, "--tokens", tokens)["tokenization"]


def test_a_rule_of_tokenizer_json_counts_though_transformers_overrides_it(mismatches, tiny_model, copy, tmp_path):
    """As with SmolLM2, whose GGUF files follow its tokenizer.json."""
    edit_json(copy / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer", unk_token=None, bos_token=None)
    broken = shutil.copytree(copy, tmp_path / "broken")
    edit_json(broken / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert transformers.AutoTokenizer.from_pretrained(broken).tokenize("A") == ["A"]
    assert list(mismatches(copy, broken)) == ["tokenization"]
    assert mismatches(broken, builders.write_gguf(tiny_model, tmp_path / "sound.gguf")) == {}


def test_a_control_token_that_became_text(mismatches, tmp_path):
    model = builders.language_model(tmp_path / "model", transformers.LlamaConfig(**LLAMA | {"vocab_size": 385}))
    words = builders.tokenizer()
    words.add_special_tokens({"additional_special_tokens": ["<turn>"]})
    words.chat_template = "<turn>" + CHAT_TEMPLATE
    words.save_pretrained(model)
    assert mismatches(model, builders.write_gguf(model, tmp_path / "sound.gguf")) == {}
    path = builders.write_gguf(model, tmp_path / "bad.gguf", token_types=[3] + [1] * 384)
    assert "In its control tokens" in mismatches(model, path)["tokenization"]


def test_a_folder_without_its_tokenizer(mismatches, tiny_model, copy):
    (copy / "tokenizer.json").unlink()
    assert "has no tokenizer" in mismatches(tiny_model, copy)["tokenization"]


def test_a_pre_tokenizer_that_only_llama_cpp_knows_is_run_by_it(mismatches, llama_cpp, tiny_model, tmp_path):
    known, misspelt = (
        builders.write_gguf(tiny_model, tmp_path / f"{name}.gguf", tokenizer_pre=name) for name in ("jina-de", "gtp-2")
    )
    assert mismatches(tiny_model, known) == {}
    assert "llama-tokenize ended" in mismatches(tiny_model, misspelt)["tokenization"]


def test_without_llama_cpp_such_a_file_passes_no_gate(mismatches, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv(BUILD_VARIABLE, str(tmp_path))
    path = builders.write_gguf(tiny_model, tmp_path / "a.gguf", tokenizer_pre="jina-de")
    assert "Only llama.cpp can run the tokenizer" in mismatches(tiny_model, path)["tokenization"]


def test_llama_cpps_arguments_mend_a_file_or_break_it(mismatches, llama_cpp, tiny_model, tiny_gguf, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", tokenizer_pre="", eos_token_id=7)
    mends = "--override-kv tokenizer.ggml.pre=str:gpt-2,tokenizer.ggml.eos_token_id=int:0"
    assert mismatches(tiny_model, f"llama.cpp:{path} -t 1 {mends}") == {}
    assert "linear for its RoPE scaling" in mismatches(tiny_model, f"llama.cpp:{tiny_gguf} --rope-scale 2")["config"]


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("generation_config.json", {"eos_token_id": 7}),
        ("generation_config.json", {"eos_token_id": [0, 7]}),
        ("generation_config.json", {"eos_token_id": None}),
        ("config.json", {"eos_token_id": 7}),
        ("tokenizer_config.json", {"add_bos_token": True, "bos_token": "<|end|>"}),
    ],
)
def test_each_file_that_names_a_special_token_counts(mismatches, tiny_model, copy, file, changes):
    edit_json(copy / file, **changes)
    assert list(mismatches(tiny_model, copy)) == ["special_tokens"]


def test_a_lost_second_stop_token_is_named(mismatches, tiny_model, copy, tmp_path):
    edit_json(copy / "generation_config.json", eos_token_id=[0, 7])
    lost = builders.write_gguf(copy, tmp_path / "lost.gguf")
    assert "would go on generating past “'” (id 7)" in mismatches(copy, lost)["special_tokens"]
    assert mismatches(copy, builders.write_gguf(copy, tmp_path / "kept.gguf", eot_token_id=7)) == {}


def test_a_stop_that_llama_cpp_knows_by_name_need_not_be_stated(mismatches, copy, tmp_path):
    """As with Gemma, whose GGUF files name only the first of its two."""
    edit_json(copy / "generation_config.json", eos_token_id=[7, 0])
    edit_json(copy / "tokenizer_config.json", eos_token="'")
    types = [3 if token in (0, 7) else 1 for token in range(384)]
    path = builders.write_gguf(copy, tmp_path / "a.gguf", eos_token_id=7, token_types=types)
    assert "special_tokens" not in mismatches(copy, path)


def test_a_lost_start_token_is_named(mismatches, copy, tmp_path):
    model = with_start_token(copy)
    assert (
        "puts no token before" in mismatches(model, builders.write_gguf(model, tmp_path / "a.gguf"))["special_tokens"]
    )


def test_a_template_need_not_write_the_start_token_that_llama_cpp_adds(mismatches, copy, tmp_path):
    (with_start_token(copy) / "chat_template.jinja").write_text("{{ bos_token }}" + CHAT_TEMPLATE)
    path = builders.write_gguf(copy, tmp_path / "a.gguf", add_bos_token=True, chat_template=CHAT_TEMPLATE)
    assert mismatches(copy, path) == {}


@pytest.mark.parametrize("doubled", [0, 1, 2])
def test_a_doubled_start_token_is_named_and_the_policy_recorded(cli, copy, tmp_path, doubled):
    tokens = write_lines(tmp_path / "t.jsonl", [[0] * doubled + [5, 6, 7], [0, 8, 9]])
    output = cli.json("compare", with_start_token(copy), "--variant", "q8_0", "--tokens", tokens)
    assert output["start_token"] == {"id": 0, "text": "<|end|>", "added": True, "sequences": 2 if doubled else 1}
    assert ["1 of 2 sequences" in warning and "twice" in warning for warning in output["warnings"]] == [True] * (
        doubled == 2
    )


RESPELLED = (
    "{# the same #}{% set end = eos_token %}\n{% for turn in messages -%}\n  {{ turn['role'] ~ ':\\n' }}"
    "{% generation %}{{ turn['content'] + end }}{% endgeneration %}{{ '\\n' }}{% endfor %}"
    "{{ 'assistant:\\n' if add_generation_prompt and strftime_now('%Y') }}"
)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (RESPELLED, None),
        (CHAT_TEMPLATE.replace("message.content", "message.content | trim"), "signs and outer spaces"),
        (CHAT_TEMPLATE.replace("in messages", "in messages if message.role != 'system'"), "a system message"),
        (CHAT_TEMPLATE.replace("if add_generation_prompt", "if true"), "a finished chat"),
        ("{% if tools %}{{ tools | tojson }}{% endif %}" + CHAT_TEMPLATE, "tools on offer"),
        (CHAT_TEMPLATE + "{% if enable_thinking is false %}<think></think>{% endif %}", "thinking off"),
        ("{% for %}", "fails on a chat"),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
    ],
)
def test_a_template_is_judged_by_what_it_renders(mismatches, tiny_model, copy, template, words):
    (copy / "chat_template.jinja").write_text(template)
    found = mismatches(tiny_model, copy)
    assert words in found["chat_template"] if words else found == {}


def test_the_users_own_chats_are_rendered_too(mismatches, tiny_model, copy, tmp_path):
    (copy / "chat_template.jinja").write_text(CHAT_TEMPLATE.replace("in messages", "in messages[-4:]"))
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": CHAT[:5]}] * 8)
    assert mismatches(tiny_model, copy) == {}
    assert "For your chat 1" in mismatches(tiny_model, copy, "--chat", chats)["chat_template"]


def test_a_template_gets_only_so_much_time_and_memory(monkeypatch):
    [greedy] = sandbox.render([("{{ messages * 2**40 }}", {"messages": "a"})])
    assert greedy.error == "MemoryError"
    monkeypatch.setattr(sandbox, "TIME_LIMIT_SECONDS", 1)
    endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    assert sandbox.render([(endless, {})]) == [sandbox.Rendering(error="it did not end within 1 s")]


YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 256}


@pytest.mark.parametrize(
    ("file", "changes", "words"),
    [
        ("config.json", {"max_position_embeddings": 512}, "512 for its context length"),
        ("config.json", {"sliding_window": 1024}, "1,024 for its sliding window, where the reference has none"),
        ("config.json", {"rope_parameters": YARN | {"rope_type": "dynamic"}}, "dynamic for its RoPE scaling"),
        ("config.json", {"architectures": ["GemmaForCausalLM"]}, "It is set by architectures"),
        ("generation_config.json", {"max_new_tokens": 5}, "5 for its max_new_tokens"),
        ("generation_config.json", {"repetition_penalty": 1.3}, "1.3 for its repetition_penalty"),
    ],
)
def test_a_setting_that_the_text_never_exercised(cli, mismatches, tiny_model, copy, file, changes, words):
    edit_json(copy / file, **changes)
    assert cli.json("compare", tiny_model, copy, *TEXT)["candidates"][0]["aggregate"]["max_abs"] < 1e-4
    assert words in mismatches(tiny_model, copy)["config"]


@pytest.mark.parametrize(
    "rope", [YARN, YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}]
)
def test_scaling_that_a_conversion_lost(cli, mismatches, tmp_path, rope):
    model = builders.language_model(tmp_path / "model", transformers.LlamaConfig(**LLAMA, rope_parameters=rope))
    path = builders.write_gguf(model, tmp_path / "lost.gguf")
    assert (
        f"none for its RoPE scaling, where the reference has {rope['rope_type']}" in mismatches(model, path)["config"]
    )
    [setting] = cli.json("diff", path, model, status=1)["settings"]
    assert (setting["name"], setting["a"], setting["b"]) == ("RoPE scaling", "none", rope["rope_type"])


def test_an_option_of_the_scaling_counts_by_being_there(mismatches, tmp_path):
    model = builders.language_model(tmp_path / "model", transformers.LlamaConfig(**LLAMA, rope_parameters=YARN))
    edit_json(shutil.copytree(model, tmp_path / "b") / "config.json", rope_parameters=YARN | {"attention_factor": 1.1})
    assert "rope_parameters.attention_factor" in mismatches(model, tmp_path / "b")["config"]
    scaling = {"rope_scaling_type": gguf.RopeScalingType.YARN, "rope_scaling_orig_ctx_len": 256}
    path = builders.write_gguf(model, tmp_path / "a.gguf", rope_scaling_factor=4.0, **scaling)
    assert "4 for its RoPE scaling factor, where the reference has 8" in mismatches(model, path)["config"]


def contradict(folder, how):
    weights = load_file(folder / "model.safetensors")
    if how == "tie_word_embeddings":
        edit_json(folder / "config.json", tie_word_embeddings=True)
    elif how == "attention_bias":
        weights["model.layers.0.self_attn.q_proj.bias"] = np.ones(64, np.float32)
    elif how == "num_hidden_layers":
        weights |= {name.replace(".1.", ".2."): values for name, values in weights.items() if ".1." in name}
    else:
        edit_json(folder / "config.json", rope_theta=5e5)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("key", ["tie_word_embeddings", "attention_bias", "num_hidden_layers", "rope_theta"])
def test_a_config_that_engines_read_differently(cli, mismatches, tiny_model, copy, key):
    contradict(copy, key)
    assert cli.json("compare", tiny_model, copy, *TEXT)["candidates"][0]["aggregate"]["max_abs"] == 0
    assert f"engines read differently: {key} is" in mismatches(tiny_model, copy)["config"]
    [finding] = [one for one in cli.json("audit", copy, status=1)["findings"] if one["status"] == "failed"]
    assert finding["message"].startswith(f"Its {key} is")
    [warning] = cli.json("compare", copy, "--variant", "q8_0", *TEXT)["warnings"]
    assert warning.startswith(f"The reference's {key} is")


@pytest.mark.parametrize("stored", [np.float32, np.float16])
def test_a_tied_head_may_be_stored_twice(cli, mismatches, tmp_path, stored):
    model = builders.language_model(tmp_path / "model", transformers.LlamaConfig(**LLAMA, tie_word_embeddings=True))
    weights = load_file(path := shutil.copytree(model, tmp_path / "twice") / "model.safetensors")
    save_file(weights | {"lm_head.weight": weights["model.embed_tokens.weight"].astype(stored)}, path, {"format": "pt"})
    assert mismatches(model, path.parent) == {}
    assert cli.json("audit", path.parent, status=3)["verdict"] == "unverified"


def test_a_capture_keeps_what_its_model_is_judged_by(cli, mismatches, tiny_model, tiny_gguf, tmp_path):
    cli.json("capture", tiny_model, *TEXT, "--out", "tiny.capture")
    faults = {"eos_token_id": 7, "tokenizer_pre": "", "chat_template": OTHER_TEMPLATE, "context_length": 64}
    bad = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", **faults)
    assert mismatches("tiny.capture", tiny_gguf, "--rows") == {}
    assert mismatches("tiny.capture", bad, "--rows") == mismatches(tiny_model, bad)


def test_a_dump_has_nothing_to_check_and_says_so(cli, tiny_model, tokens, sequences, tmp_path):
    np.save(tmp_path / "logits.npy", builders.logits_of(tiny_model, sequences))
    [candidate] = cli.json("compare", tiny_model, "logits.npy", "--tokens", tokens)["candidates"]
    assert (candidate["mismatches"], candidate["checked"]) == ([], [])


def test_an_audit_names_a_missing_pre_tokenizer(cli, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", tokenizer_pre="")
    findings = cli.json("audit", path, status=3)["findings"]
    assert ["tokenizer.ggml.pre" in one["message"] for one in findings if one["status"] == "warning"] == [True]


@pytest.mark.parametrize("key", ["context_length", "layer_norm_rms_eps"])
def test_a_file_that_llama_cpp_would_refuse(cli, mismatches, tiny_model, tmp_path, key):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", **{key: None})
    assert "so llama.cpp cannot load it" in mismatches(tiny_model, path)["config"]
    assert cli.json("diff", tiny_model, path, status=1)["settings"]
    assert "cannot load it" in cli("audit", path, "--expect-sha256", hash_bytes(path.read_bytes())).out.split("\n")[0]


def test_an_ordinary_token_that_llama_cpp_takes_for_a_filler_stops_it(mismatches, tiny_model, tmp_path):
    path = builders.write_gguf(tiny_model, tmp_path / "bad.gguf", {}, {"tokenizer.ggml.fim_pad_token_id": 7})
    assert "It would end a reply at “'” (id 7)" in mismatches(tiny_model, path)["special_tokens"]


@pytest.fixture
def thinker(tmp_path):
    """A model with two added tokens that replies show, of which its template uses the first."""
    model = builders.language_model(tmp_path / "thinker", transformers.LlamaConfig(**LLAMA | {"vocab_size": 386}))
    words = builders.tokenizer()
    words.add_tokens(["<think>", "<spare>"])
    words.chat_template = CHAT_TEMPLATE + "<think>"
    words.save_pretrained(model)
    return model


@pytest.mark.parametrize(
    ("types", "kind", "words"),
    [([4, 4], None, ""), ([3, 4], "special_tokens", "hides “<think>”"), ([4, 1], "tokenization", "gives “<spare>”")],
)
def test_the_types_of_added_tokens(mismatches, thinker, tmp_path, types, kind, words):
    found = mismatches(thinker, builders.write_gguf(thinker, tmp_path / "a.gguf", token_types=[3] + [1] * 383 + types))
    assert list(found) == [kind] and words in found[kind] if kind else found == {}


def test_a_control_token_that_swallows_the_newline_after_it(mismatches, tiny_model, copy):
    [end] = read_json(copy / "tokenizer.json")["added_tokens"]
    edit_json(copy / "tokenizer.json", added_tokens=[end | {"rstrip": True}])
    assert "round a control token" in mismatches(tiny_model, copy)["tokenization"]


TRUNCATION = {"direction": "Right", "max_length": 512, "strategy": "LongestFirst", "stride": 0}


@pytest.mark.parametrize(
    ("file", "changes", "kind", "words"),
    [
        ("tokenizer_config.json", {"split_special_tokens": True}, "tokenization", "control tokens of a chat as text"),
        ("tokenizer.json", {"truncation": TRUNCATION}, "tokenization", "cuts texts short"),
        ("tokenizer.json", {"decoder": None}, "tokenization", "turns tokens back into other text"),
        ("tokenizer_config.json", {"chat_template": OTHER_TEMPLATE}, "chat_template", "a second chat template"),
    ],
)
def test_what_else_a_tokenizers_files_can_get_wrong(mismatches, tiny_model, copy, file, changes, kind, words):
    edit_json(copy / file, **changes)
    assert words in mismatches(tiny_model, copy)[kind]


def test_a_generation_config_that_transformers_passes_over(mismatches, tiny_model, copy):
    (copy / "generation_config.json").write_text('{"eos_token_id": 0,')
    assert "not valid JSON" in mismatches(tiny_model, copy)["config"]


@pytest.fixture
def sentencepiece_model(tmp_path):
    """A folder whose only tokenizer is a tokenizer.model, and its vocabulary as llama.cpp's converter writes it."""
    model = builders.language_model(tmp_path / "pieces", transformers.LlamaConfig(**LLAMA | {"eos_token_id": 2}))
    for name in ("tokenizer.json", "chat_template.jinja"):
        (model / name).unlink()
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>"}
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    with (model / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(PASSAGE.read_text(encoding="utf-8").splitlines()),
            model_writer=file,
            vocab_size=384,
            model_type="bpe",
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(model / "tokenizer.model"))
    vocabulary = {
        "tokenizer_model": "llama",
        "token_list": [pieces.id_to_piece(token) for token in range(384)],
        "token_scores": [pieces.get_score(token) for token in range(384)],
        "token_types": [2, 3, 3] + [6] * 256 + [1] * 125,
    }
    return model, vocabulary | {"token_merges": None, "bos_token_id": 1, "add_bos_token": True, "chat_template": None}


def test_a_sentencepiece_conversion_is_sound_until_it_loses_its_scores(
    mismatches, sentencepiece_model, llama_cpp, tmp_path
):
    model, vocabulary = sentencepiece_model
    assert mismatches(model, builders.write_gguf(model, tmp_path / "sound.gguf", **vocabulary)) == {}
    flat = builders.write_gguf(model, tmp_path / "flat.gguf", **vocabulary | {"token_scores": [0.0] * 384})
    assert list(mismatches(model, flat)) == ["tokenization"]


@pytest.mark.hub(SMOLLM2, "language model")
def test_a_real_tokenizer_and_template_raise_no_false_alarm(mismatches, tmp_path):
    """SmolLM2's own files round tiny weights. transformers splits its digits otherwise than llama.cpp does."""
    config = transformers.LlamaConfig(**LLAMA | {"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2})
    model = builders.language_model(tmp_path / "model", config)
    (model / "chat_template.jinja").unlink()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(find_on_disk(SMOLLM2, "language model").files[name], model)
    saved_again = shutil.copytree(model, tmp_path / "again")
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(saved_again)
    sound = builders.write_gguf(model, tmp_path / "sound.gguf")
    for pair in ((model, sound), (sound, model), (model, saved_again), (saved_again, sound)):
        assert mismatches(*pair) == {}
    spoilt = builders.write_gguf(model, tmp_path / "spoilt.gguf", tokenizer_pre="", eos_token_id=0)
    assert list(mismatches(model, spoilt)) == ["special_tokens", "tokenization"]
