import shutil
import threading
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.compare.kernels.metrics import lower_bound
from engine.compare.sources.server_connection import Connection
from engine.core.progress import Progress
from engine.core.redaction import API_KEY_VARIABLE
from tests import builders
from tests.builders import PASSAGE, logits_of
from tests.engine.compare.sources.mock_vllm import Vllm
from tests.mock_hub import answering
from tests.support import exact_kl, kl_column, read_json, shared, write_lines


@given(st.integers(0, 999), st.integers(0, 40), st.sampled_from([0.3, 3, 30]))
def test_the_bound_never_exceeds_the_true_kl(seed, known, scale):
    logits = np.random.default_rng(seed).normal(size=(2, 40)) * scale
    a, b = torch.tensor(logits).log_softmax(-1).numpy()
    top = np.argsort(-b)[:known]
    bound, covered = lower_bound(a[top], b[top])
    assert 0 <= bound <= exact_kl(*logits) + 1e-12
    assert covered == pytest.approx(np.exp(a[top]).sum())


def test_recorded_replies_give_the_recorded_bound(cli, tmp_path):
    replies, expected = (read_json(shared("llamacpp") / name) for name in ("server-replies.json", "expected.json"))

    def replaying(name):
        return answering(lambda path, body: (200, replies[name]["reply"]) if path == "/completion" else (404, {}))

    with replaying("reference_native") as a, replaying("candidate_native") as b:
        [row] = cli.json("compare", a, b, "--tokens", write_lines(tmp_path / "t", [[1, 2]]), "--rows")["candidates"][0][
            "rows"
        ]
    assert row["kl_reference_to_native"] == pytest.approx(expected["top_k"]["kl_lower_bound"], abs=1e-9)
    assert row["covered_mass"] == pytest.approx(expected["top_k"]["reference_mass"], abs=1e-6)


def test_a_real_server_gives_a_bound_that_tightens_and_that_no_gate_passes(
    cli, llama_server, tiny_model, other_model, tokens, tmp_path
):
    rows = ("--tokens", tokens, "--rows")
    exact = cli.json("compare", other_model, tiny_model, *rows)
    few, many = (cli.json("compare", other_model, llama_server, *rows, "--top-k", k) for k in (5, 384))
    assert (kl_column(few) <= kl_column(many) + 1e-4).all()
    assert kl_column(many) == pytest.approx(kl_column(exact), abs=1e-4)  # that is the whole vocabulary
    [bound], [value] = few["candidates"], exact["candidates"]
    assert (bound["accuracy"], 0 < bound["covered_mass"] < 1, "lower bound" in few["warnings"][0]) == (
        "lower_bound",
        True,
        True,
    )
    assert [row["native_argmax_token_id"] for row in bound["rows"]] == [
        row["native_argmax_token_id"] for row in value["rows"]
    ]
    (tmp_path / "g.toml").write_text("max_mean_kl = 99")
    outcome = cli(
        "compare",
        llama_server,
        tiny_model,
        "--tokens",
        tokens,
        "--gate",
        "g.toml",
        "--out",
        "run",
        "--report",
        "r.html",
    )
    assert (outcome.status, "≥" in outcome.out, "Mass covered" in outcome.out) == (1, True, True)
    assert cli.json("show", "run", status=1)["candidates"][0]["accuracy"] == "lower_bound"


def test_a_real_server_tokenizes_text_and_continues_prompts(cli, llama_server, tiny_model, tmp_path):
    (tmp_path / "p.txt").write_text("The tide")
    rows = ("--text", PASSAGE, "--context", 16, "--max-rows", 20, "--prompts", "p.txt", "--rows", "--decode")
    [alone], [beside] = (
        cli.json("compare", side, llama_server + "/v1", *rows)["candidates"] for side in (llama_server, tiny_model)
    )
    assert [row["prefix_token_ids_sha256"] for row in alone["rows"]] == [
        row["prefix_token_ids_sha256"] for row in beside["rows"]
    ]
    assert beside["trajectories"][0]["exact_match"]


def test_a_real_servers_refusals_name_the_cause(cli, llama_server, tiny_model, tokens, tmp_path, monkeypatch):
    chat = write_lines(
        tmp_path / "c", [{"messages": [{"role": "user", "content": "z" * 400}, {"role": "assistant", "content": "a"}]}]
    )
    assert "context" in cli.refusal("compare", tiny_model, llama_server, "--chat", chat)
    monkeypatch.setenv(API_KEY_VARIABLE, "wrong")
    assert API_KEY_VARIABLE in cli.refusal("compare", tiny_model, llama_server, "--tokens", tokens)


def test_a_real_server_scores_a_sequence_that_fills_its_context(cli, llama_server, tmp_path):
    np.save("a.npy", np.random.default_rng(0).normal(size=(255, 384)))
    rows = "--tokens", write_lines(tmp_path / "t", [[1] * 256]), "--top-k", 2, "--decode"
    assert len(kl_column(cli.json("compare", "a.npy", llama_server, *rows, "--rows"))) == 255
    too_long = write_lines(tmp_path / "t", [[1] * 257])
    assert "reaches 257 tokens" in cli.refusal("compare", llama_server, llama_server, "--tokens", too_long)
    outside = write_lines(tmp_path / "t", [[1, 999, 1]])
    assert "same tokenizer" in cli.refusal("compare", llama_server, llama_server, "--tokens", outside)


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions", "/completion"])
@pytest.mark.parametrize("base", ["http://localhost:8000", "http://localhost/prefix", "http://v1"])
def test_an_address_may_end_as_other_clients_want_it(base, ending):
    with ExitStack() as cleanup:
        assert Connection(base + ending, 1, Progress(), cleanup).url == base


def test_vllms_protocol_scores_whole_sequences(cli, tiny_model, other_model, tokens, sequences):
    with Vllm(max_logprobs=384, served=other_model) as vllm:
        output = cli.json("compare", tiny_model, vllm.address, "--tokens", tokens, "--rows", "--top-k", 384)
    assert vllm.scored == ["served"] * len(sequences)
    assert kl_column(output) == pytest.approx(
        exact_kl(logits_of(tiny_model, sequences), logits_of(other_model, sequences)), abs=1e-4
    )


def test_vllms_limits_are_kept_or_named(cli, tiny_model, other_model, tokens):
    with Vllm(max_model_len=40, base=tiny_model, tuned=other_model) as vllm:
        sides = "compare", tiny_model, vllm.address, "--model-name", "tuned"
        assert "reaches 40 tokens" in cli.refusal(*sides, "--tokens", tokens)
        assert "whole sequences" in cli.refusal(*sides, "--prompt", "The tide")
        assert vllm.scored == []
        text = "--text", PASSAGE, "--max-rows", 50
        assert len(kl_column(cli.json(*sides, *text, "--rows"))) == 50
        assert "--max-logprobs" in cli.refusal(*sides, *text, "--top-k", 21)


def test_vllm_with_another_tokenizer_is_refused(cli, tiny_model, tokens, tmp_path):
    foreign = shutil.copytree(tiny_model, tmp_path / "foreign")
    builders.tokenizer(PASSAGE.read_text(encoding="utf-8").upper()).save_pretrained(foreign)
    with Vllm(served=foreign) as vllm:
        assert "different tokenizers" in cli.refusal("compare", tiny_model, vllm.address, "--tokens", tokens)


@pytest.mark.parametrize(
    ("status", "value", "cause"),
    [
        (200, {"choices": []}, "did not score"),
        (200, {"choices": [{"prompt_logprobs": None}]}, "did not score"),
        (200, {"choices": [{"prompt_logprobs": [None]}]}, "--no-enable-prefix-caching"),
        (200, {"choices": [{"prompt_logprobs": [None, None]}]}, "no log-probs"),
        (200, {"choices": [{"prompt_logprobs": [None, {"1": {"logprob": None}}]}]}, "no log-probs"),
        (200, {"choices": [{"prompt_logprobs": [None, {"1": {"logprob": -9999.0}}]}]}, "no log-probs"),
        (400, {"object": "error", "message": "Out of range float values are not JSON compliant"}, "not finite"),
        (404, {"detail": "Not Found"}, "404: Not Found. Give the address"),
    ],
)
def test_a_reply_of_vllm_without_rows_names_the_cause(cli, tmp_path, status, value, cause):
    with answering(lambda path, body: (status, value) if path == "/v1/completions" else (404, {})) as address:
        assert cause in cli.refusal("compare", address, address, "--tokens", write_lines(tmp_path / "t", [[1, 2]]))


@pytest.mark.parametrize(
    ("status", "value", "cause"),
    [
        (500, {"error": {"message": "out of slots"}}, "500: out of slots"),
        (200, b"<html>", "not what was expected"),
        (200, {}, "no log-probs"),
        (200, b"", "empty reply"),
        (200, {"truncated": True, "tokens_evaluated": 0}, "cut a prompt"),
        (302, {}, "302"),
        (200, {"completion_probabilities": [{"top_logprobs": [{"id": 1, "logprob": 7.0}]}]}, "not log-probs"),
    ],
)
def test_an_error_reply_names_the_cause(cli, tokens, status, value, cause):
    with answering(lambda path, body: (status, value)) as address:
        assert cause in cli.refusal("compare", address, address, "--tokens", tokens)


def test_a_silent_server_times_out_and_a_stopped_one_is_named(cli, tokens):
    released = threading.Event()
    with answering(lambda path, body: (released.wait(30) and 200, {})) as address:
        assert "no reply in 0.2 s" in cli.refusal("compare", address, address, "--tokens", tokens, "--timeout", 0.2)
        released.set()
    assert "server is running" in cli.refusal("compare", address, address, "--tokens", tokens)
    assert "password" in cli.refusal("compare", address.replace("//", "//me:secret@"), address, "--tokens", tokens)


def test_a_server_of_another_model_is_refused_beside_a_stored_reference(cli, llama_server, tiny_model, tmp_path):
    foreign = shutil.copytree(tiny_model, tmp_path / "foreign")
    builders.tokenizer(PASSAGE.read_text(encoding="utf-8").upper() + " aa" * 99).save_pretrained(foreign)
    for model in (tiny_model, foreign):
        cli.json(
            "capture", model, "--text", PASSAGE, "--context", 32, "--max-rows", 300, "--out", f"{model.name}.capture"
        )
    cli.json("compare", "tiny.capture", llama_server, "--max-rows", 5)
    assert "different tokenizers" in cli.refusal("compare", "foreign.capture", llama_server)
    np.save("narrow.npy", np.zeros((9, 3)))
    assert "only 3 tokens" in cli.refusal(
        "compare", "narrow.npy", llama_server, "--tokens", write_lines(tmp_path / "t", [[1] * 10])
    )
