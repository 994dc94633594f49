"""No key or password reaches an output or the log, however it was typed. Every key here is made up."""

import traceback
from dataclasses import replace

import numpy as np
import pytest

import resources
from engine import api
from engine.core.redaction import API_KEY_VARIABLE, holds_credentials, without_credentials
from engine.runs.run_file import save_run
from gui import launch
from tests.mock_hub import answering
from tests.support import run_program, write_lines

KEY = "Zq7madeUp"
HOST = "127.0.0.1:1"
ADDRESSES = [
    *(f"http://{login}@{HOST}" for login in (KEY, f":{KEY}", f"me:{KEY}", f"me:1/{KEY}", f"me:{KEY}#x", f"me:a@{KEY}")),
    f"http://me:{KEY} {KEY}@{HOST}",
    f"http://me:a?{KEY}@{HOST}",
    f"http://me:[{KEY}@{HOST}",
    f"http://me:{KEY}",
    *(f"{scheme}me:{KEY}@{HOST}" for scheme in ("", "htp://", "http:/", "http//", "HTTPS://", "http:", "://")),
    f"{KEY}@{HOST}",
    f"me:{KEY}@localhost",
    *(f"{scheme}{HOST}/v1{tail}" for scheme in ("http://", "") for tail in (f"?key={KEY}", f"?{KEY}", f"#{KEY}")),
    f"localhost/v1?api_key={KEY}",
]
IN_LLAMA_CPP = [
    f"llama.cpp:m.gguf {arguments}"
    for arguments in (
        f"--api-key {KEY}",
        f"-ub 16 --api-key={KEY}",
        f"--hf-token '{KEY} {KEY}'",
        f"-hft {KEY}",
        f"--api-kye {KEY}",
        f"--api-key '{KEY}",
        f"-mu https://me:{KEY}@{HOST}/m.gguf",
    )
]
FLAGS = [
    *((flag, KEY) for flag in ("--api-key", "--apikey", "--token", "--api-kye", "--bogus", "-k", "---api-key")),
    *((word,) for word in (f"--api-key={KEY}", f"--bogus={KEY}", f"--bogus={KEY} x", f"--api-key{KEY}", f"-k{KEY}")),
    (f"--api-key {KEY}",),
    ("--api-key", f"-{KEY}"),
]


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(3, 8)))
    return "--tokens", write_lines(tmp_path / "t.jsonl", [[1, 2, 3, 4]])


@pytest.fixture
def told(cli, tmp_path, data_home):
    """A command's outcome, once the key is found in nothing that it printed or wrote."""

    def run(*arguments):
        outcome = cli(*arguments, "--json", "--debug")
        files = [path for folder in (tmp_path, data_home) for path in folder.rglob("*") if path.is_file()]
        assert KEY not in outcome.out + outcome.err
        assert [path for path in files if KEY.encode() in path.read_bytes() or KEY in str(path)] == []
        return outcome

    return run


def echoing(status, sent):
    """A server that repeats the key it was sent: as its model's name, or with another status as its error."""
    headers = []

    def reply(path, body):
        sent.append(key := headers[-1]["Authorization"].removeprefix("Bearer "))
        if status != 200:
            return status, {"error": {"message": f"{'x' * 294} {key} is wrong"}}
        replies = {
            "/v1/models": {"data": [{"id": f"model for {key}"}]},
            "/completion": {"completion_probabilities": [{"top_logprobs": [{"id": 1, "logprob": -0.5}]}]},
        }
        return (200 if path in replies else 404), replies.get(path)

    return answering(reply, headers)


@pytest.mark.parametrize("source", ADDRESSES + IN_LLAMA_CPP)
def test_a_source_with_a_key_is_refused_without_quoting_it(told, rows, source):
    outcome = told("compare", "a.npy", source, *rows, "--out", "run", "--report", "r.html")
    assert (outcome.status, API_KEY_VARIABLE in outcome.err) == (2, True)
    with pytest.raises(api.AnchorscopeError, match="password") as refusal:
        api.compare("a.npy", source, tokens=rows[1])
    assert KEY not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "command",
    [
        "audit ADDRESS",
        "diff a.npy ADDRESS",
        "show ADDRESS",
        "capture ADDRESS --tokens t.jsonl --out c",
        "drift ADDRESS --variant q4_0 --tokens t.jsonl",
        "compare a.npy a.npy --text ADDRESS",
        "compare a.npy a.npy --out ADDRESS",
        "reader ask --corpus . --question Why --model ADDRESS",
        "prior fit t.jsonl --out p --encoder ADDRESS",
    ],
)
def test_so_is_an_address_in_any_other_place(told, rows, command):
    outcome = told(*(f"https://me:a {KEY}@{HOST}/m" if word == "ADDRESS" else word for word in command.split()))
    assert (outcome.status, "password" in outcome.err) == (2, True)


@pytest.mark.parametrize("flag", FLAGS, ids=" ".join)
@pytest.mark.parametrize("command", ["compare a b FLAG", "audit FLAG a", "FLAG audit a", "reader FLAG ask"])
def test_an_unknown_flag_is_named_without_its_value(told, command, flag):
    outcome = told(*(part for word in command.split() for part in (flag if word == "FLAG" else [word])))
    assert (outcome.status, f"no flag called `{flag[0][:2]}" in outcome.err) == (2, True)


@pytest.mark.parametrize("words", [*FLAGS, (f"http://:{KEY}@{HOST}",)], ids=" ".join)
def test_the_windows_launcher_repeats_no_key(capsys, words):
    assert launch.main(words) == 2
    assert KEY not in "".join(capsys.readouterr())


@pytest.mark.parametrize("key", [KEY, f"{KEY}\r\n", f" {KEY}\t", f"\ufeff{KEY}"], ids=repr)
def test_a_key_is_sent_trimmed_and_its_echo_is_not_recorded(told, rows, monkeypatch, key):
    monkeypatch.setenv(API_KEY_VARIABLE, key)
    with echoing(200, sent := []) as address:
        outcome = told("compare", "a.npy", address, *rows, "--out", "run", "--report", "r.html")
    assert (outcome.status, set(sent)) == (0, {KEY})
    assert outcome.json["candidates"][0]["description"].startswith("model for … at")


def test_no_part_of_a_key_is_quoted_from_a_servers_error(told, rows, monkeypatch):
    monkeypatch.setenv(API_KEY_VARIABLE, KEY)
    with echoing(401, []) as address:
        outcome = told("compare", "a.npy", address, *rows)
    assert ("answered 401" in outcome.err, KEY[:3] in outcome.err) == (True, False)


@pytest.mark.parametrize("key", [f"{KEY}\n{KEY}", f"{KEY}é", f"“{KEY}”", f"{KEY}\x1b"], ids=ascii)
def test_a_key_that_cannot_be_sent_is_named_as_the_cause(told, rows, monkeypatch, key):
    monkeypatch.setenv(API_KEY_VARIABLE, key)
    assert f"{API_KEY_VARIABLE} holds" in told("compare", "a.npy", f"http://{HOST}", *rows).err


def test_so_is_a_hugging_face_token(hub, rows, tmp_path, data_home):
    command = "compare", "someone/tiny", "--variant", "q4_0", *rows, "--debug"
    outcome = run_program(*command, env={"HF_TOKEN": f"{KEY}é"}, cwd=tmp_path)
    assert (outcome.returncode, "HF_TOKEN holds" in outcome.stderr, hub) == (2, True, [])
    assert KEY not in outcome.stderr + (data_home / "anchorscope.log").read_text(encoding="utf-8")


def test_a_proxys_password_is_hidden_in_any_part_of_a_message(monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:{KEY}%21#x@{HOST}")
    for said in (f"Failed to parse: http://me:{KEY}%21#x@{HOST}", f"Invalid port: '{KEY}!#x'", f"Port: '{KEY}%21'"):
        assert KEY not in str(api.AnchorscopeError(said))


def test_a_proxy_that_cannot_be_parsed_reaches_no_traceback(told, rows, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with echoing(200, sent := []) as address:
        monkeypatch.setenv("http_proxy", address.replace("//", f"//me:{KEY}#x@"))
        remote = address.replace("127.0.0.1", "127.1")  # the same server, by a name that is not known to be local
        assert "InvalidURL" in told("compare", "a.npy", remote, *rows).err
        with pytest.raises(api.AnchorscopeError, match="connection") as refusal:
            api.compare("a.npy", remote, tokens=rows[1])
    assert (KEY in "".join(traceback.format_exception(refusal.value)), sent) == (False, [])


def test_diagnostics_hide_what_an_older_log_holds(cli, data_home):
    start = "2026-01-01 10:00:00,000 [1] INFO anchorscope 0.1.0:"
    lines = [
        f"{start} compare a.npy --bogus {KEY}1 --rows",
        f"engine.core.errors.AnchorscopeError: Unrecognized arguments: --bogus {KEY}1. See `anchorscope --help`.",
        f"{start} --json --odd {KEY}2 compare",
        f"argparse.ArgumentError: argument COMMAND: invalid choice: '{KEY}2' (choose from 'audit')",
        f"{start} compare a.npy 'llama.cpp:m.gguf --hf-token {KEY}3' http://me:a/{KEY}4@{HOST}",
        f"requests.exceptions.InvalidHeader: Invalid leading whitespace in header value: 'Bearer a {KEY}5\\r'",
        "engine.core.errors.AnchorscopeError: b.npy does not exist.",
    ]
    (data_home / "anchorscope.log").write_text("\n".join(lines) + "\n", encoding="utf-8")
    shown = cli("diagnostics").out
    assert KEY not in shown
    assert "--bogus … --rows" in shown
    assert lines[-1] in shown


def test_a_password_in_an_older_run_file_reaches_no_report(cli, tmp_path):
    run, address = api.load_run(resources.EXAMPLES / "smollm2-q4_0.ascope"), f"http://:{KEY}@{HOST}"
    candidate = replace(run.candidates[0], name=f":{KEY}@{HOST}", description=f"m at {address}, by its top 100")
    provenance = replace(run.provenance, command=f"anchorscope compare a.npy {address}")
    save_run(
        replace(run, title=f"{candidate.name} vs a", provenance=provenance, candidates=(candidate,)), tmp_path / "r"
    )
    for name in ("r.html", "r.json", "r.csv"):
        cli.json("export", "r", name)
        assert KEY not in (tmp_path / name).read_text(encoding="utf-8")
    assert KEY not in cli("show", "r").out


@pytest.mark.parametrize(
    "word",
    [
        "http://localhost:8080/v1",
        "http://[::1]:8080",
        "https://huggingface.co/someone/model",
        "runs/me@work/a.npz::logits@3",
        "a.npz::logits@3",
        r"C:\Users\me@work\a.npy",
        "notes/wifi.txt#1",
        "llama.cpp:/data/me@work/m@2.gguf -ctk q8_0 --keep 4 --top-k 5 --api-key-file keys.txt",
        "llama.cpp:m.gguf --override-kv tokenizer.ggml.add_bos_token=bool:false",
        "compare sk-learn-notes.npy --tokens t.jsonl",
        "Give the signer's public key (--key). Write it like http://localhost:8080.",
    ],
)
def test_what_holds_no_key_is_left_as_it_is(word):
    assert (holds_credentials(word), without_credentials(word)) == (False, word)


def test_a_file_may_be_named_like_an_address(cli, rows, tmp_path):
    (tmp_path / "a.npy").rename(name := "step@gpu1:2.npy")
    assert cli.json("compare", name, name)["candidates"][0]["name"] == name
