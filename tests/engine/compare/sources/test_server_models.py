"""With several models on offer, the user chooses, and the choice is kept."""

import shlex
import shutil

import pytest

from engine.core.redaction import API_KEY_VARIABLE
from tests import builders
from tests.builders import PASSAGE, logits_of
from tests.engine.compare.sources.mock_vllm import Vllm
from tests.mock_hub import answering
from tests.support import LLAMA_KEY, exact_kl, kl_column, llama_server_for

WHOLE_VOCABULARY = "--top-k", 384


def names(*chosen):
    return [word for name in chosen for word in ("--model-name", name)]


@pytest.fixture
def vllm(tiny_model, other_model):
    with Vllm(max_logprobs=384, base=tiny_model, tuned=other_model) as server:
        yield server


@pytest.fixture
def true_kl(tiny_model, other_model, sequences):
    return pytest.approx(exact_kl(logits_of(tiny_model, sequences), logits_of(other_model, sequences)), abs=1e-3)


@pytest.fixture
def router(llama_cpp, tiny_gguf, other_model, tmp_path, monkeypatch):
    """A real llama-server that has room for one of its models at a time."""
    (folder := tmp_path / "models").mkdir()
    shutil.copy(tiny_gguf, folder / "base.gguf")
    builders.write_gguf(other_model, folder / "tuned.gguf")
    monkeypatch.setenv(API_KEY_VARIABLE, LLAMA_KEY)
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))  # it also offers every model in its cache
    exactly = "-ctk", "f32", "-ctv", "f32", "-fa", "off"
    with llama_server_for("--models-dir", folder, "--models-max", 1, "--offline", "-c", 256, "-t", 1, *exactly) as url:
        yield url


def test_a_real_router_is_asked_for_the_models_that_were_named(cli, router, tokens, true_kl):
    command = "compare", router, router, "--tokens", tokens
    assert "offers 2 models: “base” and “tuned”" in cli.refusal(*command)
    assert kl_column(cli.json(*command, *names("base", "tuned"), *WHOLE_VOCABULARY, "--rows")) == true_kl


def test_a_real_lone_server_is_not_taken_for_a_model_that_it_lacks(cli, llama_cpp, tiny_gguf, tokens, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, LLAMA_KEY)
    with llama_server_for("-m", tiny_gguf, "-c", 256, "-t", 1, "--alias", "one,two") as address:
        command = "compare", address, address, "--tokens", tokens, "--max-rows", 2
        assert "no model called “three”. It offers “one”" in cli.refusal(*command, *names("three"))
        assert cli.json(*command, *names("two"))["candidates"][0]["description"].startswith("one at")


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ((), "offers 2 models: “base” and “tuned”"),
        (("Tuned",), "no model called “Tuned”. It offers “base” and “tuned”"),
        (("base", "tuned"), "2 model names (--model-name) for 1 server"),
    ],
)
def test_no_model_is_picked_in_silence(cli, vllm, tiny_model, tokens, chosen, cause):
    message = cli.refusal("compare", tiny_model, vllm.address, "--tokens", tokens, *names(*chosen))
    assert (cause in message, vllm.scored) == (True, [])


def test_an_adapter_meets_its_base_and_the_run_keeps_both_names(cli, vllm, tokens, true_kl):
    sides, host = (vllm.address, vllm.address, *names("base", "tuned")), vllm.address.removeprefix("http://")
    cli.json("compare", *sides, "--tokens", tokens, *WHOLE_VOCABULARY, "--out", "run")
    shown = cli.json("show", "run", "--rows")
    assert kl_column(shown) == true_kl
    assert (shown["reference"]["name"], shown["candidates"][0]["name"]) == (f"base at {host}", f"tuned at {host}")
    assert "--model-name base --model-name tuned" in shown["provenance"]["command"]


def test_one_name_serves_every_address_and_an_empty_one_means_the_only_model(cli, vllm, tiny_model, tokens):
    cli.json("compare", vllm.address, vllm.address, "--tokens", tokens, *names("tuned"))
    assert set(vllm.scored) == {"tuned"}
    with Vllm(first=tiny_model, second=tiny_model) as lone:  # one model, served under two names
        cli.json("compare", lone.address, vllm.address, "--tokens", tokens, *names("", "base"))
    assert (set(lone.scored), vllm.scored[-1]) == ({"first"}, "base")


def test_two_served_models_need_no_local_tokenizer(cli, vllm, tiny_model):
    rows = "--text", PASSAGE, "--context", 16, "--max-rows", 20, "--rows"
    [alone] = cli.json("compare", vllm.address, vllm.address, *names("base", "tuned"), *rows)["candidates"]
    [beside] = cli.json("compare", tiny_model, vllm.address, *names("tuned"), *rows)["candidates"]
    assert [row["prefix_token_ids_sha256"] for row in alone["rows"]] == [
        row["prefix_token_ids_sha256"] for row in beside["rows"]
    ]


def test_a_name_that_cannot_be_checked_gets_a_warning(cli, vllm, tiny_model, tokens):
    with answering(lambda path, body: (404, {}) if path == "/v1/models" else vllm.reply(path, body)) as address:
        command = "compare", tiny_model, address, "--tokens", tokens
        assert "lists no models" in cli.json(*command, *names("tuned"))["warnings"][0]
        assert "--model-name" in cli.refusal(*command, *names("other"))


def test_a_run_resumes_only_with_the_same_model(cli, vllm, tiny_model, other_model, tokens, true_kl):
    command = "compare", tiny_model, vllm.address, "--tokens", tokens, *WHOLE_VOCABULARY, "--out", "run", "--rows"
    vllm.faults = {2: (500, None)}
    assert "--resume" in cli.refusal(*command, *names("tuned"))
    assert "tuned at" in cli.refusal(*command, *names("base"), "--resume")
    vllm.models["tuned"] = tiny_model
    assert "tuned at" in cli.refusal(*command, *names("tuned"), "--resume")
    vllm.models["tuned"] = other_model
    assert kl_column(cli.json(*command, *names("tuned"), "--resume")) == true_kl
    assert vllm.scored == ["tuned"] * 4


def test_the_rows_of_a_model_that_was_swapped_during_the_run_are_not_kept(
    cli, vllm, tiny_model, other_model, tokens, true_kl
):
    def swapping(path, body):
        if path == "/v1/completions":
            vllm.scored.append(body["model"])
            if len(vllm.scored) == 2:
                vllm.models["tuned"] = tiny_model
        return vllm.reply(path, body)

    with answering(swapping) as address:
        command = "compare", tiny_model, address, "--tokens", tokens, *names("tuned"), *WHOLE_VOCABULARY, "--rows"
        assert "no longer serves the same “tuned”" in cli.refusal(*command)
        vllm.models["tuned"] = other_model
        assert kl_column(cli.json(*command, "--resume")) == true_kl


def test_a_run_gains_another_model_of_its_server_and_its_command_repeats_it(cli, vllm, tiny_model, tokens):
    address, vllm.models["again"] = vllm.address, tiny_model
    cli.json("compare", address, address, "--tokens", tokens, *names("base", "tuned"), "--out", "run")
    vllm.scored.clear()
    extend = "extend", "run", address, "--reference", address
    assert "offers 3 models" in cli.refusal(*extend)
    assert "reference was “base”" in cli.refusal(*extend, *names("tuned", "again"))
    grown = cli.json(*extend, *names("again"), "--rows")
    assert set(vllm.scored) == {"base", "again"}
    repeated = cli.json(*shlex.split(grown["provenance"]["command"])[1:], "--rows")
    assert [one["name"].split()[0] for one in grown["candidates"]] == ["tuned", "again"]
    assert grown["candidates"] == repeated["candidates"]


def test_a_new_server_does_not_inherit_an_earlier_candidates_name(cli, vllm, tiny_model, tokens):
    cli.json("compare", tiny_model, vllm.address, "--tokens", tokens, *names("tuned"), "--out", "run")
    assert "offers 2 models" in cli.refusal("extend", "run", vllm.address)
    grown = cli.json("extend", "run", "--variant", "q8_0")
    assert "--model-name tuned" in grown["provenance"]["command"]
    assert not any("ignored" in warning for warning in grown["warnings"])


def test_a_name_with_no_server_gets_a_warning(cli, tiny_model, tokens):
    assert (
        "name was ignored"
        in cli.json("compare", tiny_model, tiny_model, "--tokens", tokens, *names("a"))["warnings"][0]
    )


def test_a_card_names_the_model_and_not_the_host(cli, vllm, tiny_model, tokens, tmp_path):
    cli.json("compare", tiny_model, vllm.address, "--tokens", tokens, *names("tuned"), "--out", "run")
    assert cli("export", "run", "card.md", "--card").status == 0
    card = (tmp_path / "card.md").read_text(encoding="utf-8")
    assert ("tuned at SERVER" in card, "127.0.0.1" in card) == (True, False)
