"""Hugging Face names, revisions, types and links."""

import json
import shutil
from contextlib import ExitStack

import pytest
from huggingface_hub import constants

from engine.compare.sources.base import SourceContext
from engine.compare.sources.registry import open_reference
from engine.core.errors import AnchorscopeError, ConsentNeeded
from engine.core.progress import Progress
from engine.core.redaction import holds_credentials
from engine.models.devices import Compute
from engine.models.hub_names import HubName
from engine.runs import card
from tests import builders
from tests.mock_hub import commit_of
from tests.support import llama_program

REPO = "someone/tiny-GGUF"


@pytest.fixture(scope="module")
def ggufs(tmp_path_factory, tiny_model, quants):
    folder = shutil.copytree(quants, tmp_path_factory.mktemp("published") / "ggufs")
    builders.write_gguf(tiny_model, folder / "tiny-F32.gguf", matrices="F32")
    (folder / "mmproj-tiny-F16.gguf").write_bytes(b"never fetched")
    shutil.copy(tiny_model / "config.json", folder)
    return folder


@pytest.fixture
def published(tiny_model, other_model, ggufs):
    return {"someone/tiny": tiny_model, "someone/tiny@v1": other_model, REPO: ggufs}


def kls(result):
    return [one["aggregate"]["mean_kl_reference_to_native"] for one in result["candidates"]]


def inputs(result):
    return [entry["name"] for entry in result["provenance"]["inputs"][:-1]]


def fetched(hub):
    return sorted(path.rpartition("/")[2] for method, path in hub if method == "GET" and "/resolve/" in path)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("gpt2", ("gpt2",)),
        ("gpt2@v1.0", ("gpt2", "v1.0")),
        ("a/b@refs/pr/3", ("a/b", "refs/pr/3")),
        ("a/b@v1:q4_k_m", ("a/b", "v1", None, "q4_k_m")),
        ("a/b/Q8_0/b-00001-of-00002.gguf", ("a/b", None, "Q8_0/b-00001-of-00002.gguf")),
        ("a/b@main/checkpoint-500", ("a/b", "main", "checkpoint-500")),
        ("a/b@release%2Fv2", ("a/b", "release/v2")),
        ("https://huggingface.co/a/b/commit/12fd25f", ("a/b", "12fd25f")),
        ("hf.co/a/b:Q4_0", ("a/b", None, None, "Q4_0")),
        ("hf://a/b@v1/b.gguf", ("a/b", "v1", "b.gguf")),
        ("https://huggingface.co/a/b/", ("a/b",)),
        ("https://huggingface.co/a/b/tree/v1", ("a/b", "v1")),
        ("https://huggingface.co/a/b/blob/refs%2Fpr%2F3/b%20c.gguf", ("a/b", "refs/pr/3", "b c.gguf")),
        ("https://huggingface.co/a/b/resolve/main/b.gguf?download=true", ("a/b", "main", "b.gguf")),
        ("https://huggingface.co/a/b?show_file_info=b-Q4_0.gguf", ("a/b", None, "b-Q4_0.gguf")),
    ],
)
def test_a_name_or_link_is_read_and_is_not_taken_for_a_password(text, meant):
    assert HubName.parse(text) == HubName(*meant) == HubName.parse(str(HubName(*meant)))
    assert not holds_credentials(text) and not holds_credentials(f"llama.cpp:{text} -ub 16")


@pytest.mark.parametrize(
    "text", ["", "localhost:8080", "out/model.gguf", "a/b/c", "here/b/c.gguf", "/a/b", "a/b@..", "a/b@v1/../c", "here"]
)
def test_a_mistyped_path_is_not_a_name(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert HubName.parse(text) is None


@pytest.mark.parametrize(
    "text", ["https://me:secret@huggingface.co/a/b", "https://huggingface.co/a/b?download=true&token=secret"]
)
def test_a_link_with_a_key_is_still_refused(text):
    assert holds_credentials(text)


def test_a_type_means_one_model_with_all_its_parts():
    parts = ["Q8_0/b-Q8_0-00001-of-00002.gguf", "Q8_0/b-Q8_0-00002-of-00002.gguf"]
    files = ["b-Q4_K_M.gguf", "b-IQ4_XS.gguf", "b-UD-Q2_K_XL.gguf", "mmproj-Q8_0.gguf", "README.md", *parts]
    chosen = [HubName("a/b", file_type=kind).select(files) for kind in ("q8_0", "Q4_K_M", "Q2_K_XL")]
    assert chosen == [parts, ["b-Q4_K_M.gguf"], ["b-UD-Q2_K_XL.gguf"]]
    with pytest.raises(AnchorscopeError, match=r"no GGUF file of type Q4_K\..*Q8_0, IQ4_XS, Q4_K_M, UD-Q2_K_XL"):
        HubName("a/b", file_type="Q4_K").select(files)
    with pytest.raises(AnchorscopeError, match=r"several GGUF files.*b-Q4_K_M.gguf, c-Q4_K_M.gguf"):
        HubName("a/b", file_type="Q4_K_M").select([*files, "c-Q4_K_M.gguf"])


def test_two_revisions_are_compared_and_named_by_their_commits(cli, hub, tokens, tiny_model, other_model, tmp_path):
    arguments = "compare", "someone/tiny", "https://huggingface.co/someone/tiny/tree/v1", "--tokens", tokens
    first = cli(*arguments, "--json", "--report", "report.html", "--out", "run.ascope")
    assert "Will download someone/tiny (" in first.err
    assert kls(first.json) == kls(cli.json("compare", tiny_model, other_model, "--tokens", tokens))
    assert first.json["candidates"][0]["name"] == "tiny@v1"
    pinned = [f"someone/tiny@{commit_of(key)}" for key in ("someone/tiny", "someone/tiny@v1")]
    assert inputs(first.json) == pinned
    assert all(name in (tmp_path / "report.html").read_text(encoding="utf-8") for name in pinned)
    cli.json("export", "run.ascope", "card.md", "--card")
    assert all(name in (tmp_path / "card.md").read_text(encoding="utf-8") for name in pinned)
    hub.clear()
    again = cli("compare", pinned[0], pinned[1][:20], "--tokens", tokens, "--json")
    assert (kls(again.json), "Nothing to download" in again.err, hub) == (kls(first.json), True, [])


def test_a_model_cached_without_its_tokenizers_settings_is_completed(cli, hub, tokens, tmp_path):
    arguments = ("compare", "someone/tiny", "--variant", "q8_0", "--tokens", tokens)
    cli(*arguments)
    [settings] = (tmp_path / "hub").rglob("snapshots/*/tokenizer_config.json")
    settings.unlink()
    assert "Will download someone/tiny (" in cli(*arguments).err
    assert settings.is_file()


@pytest.mark.parametrize("name", [f"{REPO}:q4_0", f"https://huggingface.co/{REPO}/blob/main/tiny-Q4_0.gguf"])
def test_one_gguf_file_is_fetched_alone_and_then_needs_no_network(cli, hub, tokens, tiny_model, ggufs, name):
    result = cli.json("compare", tiny_model, name, "--tokens", tokens, "--out", "run.ascope")
    assert kls(result) == kls(cli.json("compare", tiny_model, ggufs / "tiny-Q4_0.gguf", "--tokens", tokens))
    assert (inputs(result)[1], fetched(hub)) == (f"{REPO}@{commit_of(REPO)}/tiny-Q4_0.gguf", ["tiny-Q4_0.gguf"])
    hub.clear()
    for again in (name, REPO, inputs(result)[1]):
        assert kls(cli.json("compare", tiny_model, again, "--tokens", tokens)) == kls(result)
    assert cli.json("drift", tiny_model, name, "--tokens", tokens)["layers"]
    assert not hub


@pytest.mark.parametrize("sides", [[REPO], [f"{REPO}:F32", REPO]])
def test_a_repository_stands_for_its_models_as_a_folder_does(cli, hub, tokens, ggufs, sides):
    assert kls(cli.json("compare", *sides, "--tokens", tokens)) == kls(cli.json("compare", ggufs, "--tokens", tokens))
    assert fetched(hub) == ["tiny-F32.gguf", "tiny-Q4_0.gguf", "tiny-Q5_0.gguf", "tiny-Q8_0.gguf"]


def test_a_run_is_extended_with_its_own_commit_after_the_branch_has_moved(cli, hub, tokens, other_model, tmp_path):
    cli.json("compare", "someone/tiny", "--variant", "q8_0", "--tokens", tokens, "--out", "run.ascope")
    cli.json("capture", "someone/tiny@v1", "--tokens", tokens, "--out", "v1.capture")
    [main] = (tmp_path / "hub").rglob("refs/main")
    main.write_text(commit_of("someone/tiny@v1"))
    extended = cli.json("extend", "run.ascope", f"{REPO}:F32", "--out", "more.ascope")
    assert kls(extended)[1] < 1e-8


def test_a_file_from_another_commit_serves_only_when_named(cli, hub, tokens, tiny_model, tmp_path, monkeypatch):
    def compared(name):
        return inputs(cli.json("compare", tiny_model, name, "--tokens", tokens))[1]

    current = compared(f"{REPO}:Q4_0")
    [snapshot] = (tmp_path / "hub").rglob("snapshots/*")
    snapshot.rename(snapshot.with_name(older := "1" * 40))
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert compared(pinned := f"{REPO}@{older}/tiny-Q4_0.gguf") == pinned
        for name in (f"{REPO}/tiny-Q4_0.gguf", f"{REPO}:Q4_0"):  # or the old file would be found equal to itself
            assert f"give {pinned}" in cli.refusal("compare", pinned, name, "--tokens", tokens)
        for name in (f"{REPO}@main:Q4_0", f"{REPO}:Q8_0"):
            assert "could not be reached" in cli.refusal("compare", tiny_model, name, "--tokens", tokens)
    assert compared(f"{REPO}:Q4_0") == current


@pytest.mark.skipif(not llama_program("llama-tokenize"), reason="llama.cpp is not installed")
def test_llama_cpp_runs_a_named_file(cli, hub, tokens, tiny_model):
    result = cli.json("compare", tiny_model, f"llama.cpp:{REPO}:Q8_0 -ub 16", "--tokens", tokens)
    assert result["candidates"][0]["description"].startswith(f"{REPO}@{commit_of(REPO)}/tiny-Q8_0.gguf")


def test_consent_covers_every_side_before_any_weights_are_fetched(hub):
    context = SourceContext(Compute(ask_first=True), Progress(), ExitStack())
    with pytest.raises(ConsentNeeded, match=rf"someone/tiny \(.* and {REPO} \("):
        open_reference(f"{REPO}:F32", ["someone/tiny"], context)
    assert fetched(hub) == ["config.json"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("someone/nothing", "someone/nothing is neither"),
        ("someone/tiny@v2", "has no revision called v2"),
        ("someone/tiny:Q4_0", "cannot be listed"),
        (f"{REPO}:Q6_K", "with one of F32, Q4_0, Q5_0, Q8_0"),
        (f"{REPO}/other.gguf", "has no other.gguf"),
        (REPO, "only as GGUF files"),
        ("https://huggingface.co/datasets/someone/texts", "is a dataset, not a model"),
    ],
)
def test_a_name_that_gives_no_one_model_is_explained(cli, hub, tokens, name, cause):
    assert cause in cli.refusal("capture", name, "--tokens", tokens, "--out", "one.capture")


def test_with_no_network_a_message_says_what_the_cache_has(cli, hub, tokens, monkeypatch):
    cli.json("compare", "someone/tiny", f"{REPO}:Q4_0", "--tokens", tokens)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    wanted = {
        f"{REPO}:Q8_0": "with one of Q4_0",
        REPO: "with one of Q4_0",
        "someone/tiny@v1": commit_of("someone/tiny")[:7],
    }
    for name, hint in wanted.items():
        assert hint in cli.refusal("capture", name, "--tokens", tokens, "--out", "one.capture")


def test_a_repository_never_makes_its_one_cached_quantisation_the_reference(cli, hub, tokens, tiny_model):
    cli.json("compare", tiny_model, f"{REPO}:Q4_0", "--tokens", tokens)
    assert "no unquantised file" in cli.refusal("compare", REPO, f"{REPO}:Q4_0", "--tokens", tokens)


def test_a_card_hides_the_folder_of_an_adapter_that_follows_a_link():
    assert "secret" not in card._public_argument("https://huggingface.co/a/b/tree/main+/srv/secret/tuned")


def test_a_near_miss_is_told_what_to_give(cli, tiny_model, quants, tokens, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "run/checkpoint-500")
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/tiny.gguf.part1of2").write_bytes((quants / "tiny-Q8_0.gguf").read_bytes()[:60_000])
    hints = {
        "run": "checkpoint-500",
        "run/checkpoint-500/model.safetensors": "Give the folder",
        "cut": "must be joined",
        "cut/tiny.gguf.part1of2": "must be joined",
    }
    for given, hint in hints.items():
        assert hint in cli.refusal("compare", tiny_model, given, "--tokens", tokens)


def test_a_config_with_infinity_loads_as_in_transformers(cli, tiny_model, tokens, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"time_step_limit": [0.0, float("inf")]}
    (folder / "config.json").write_text(json.dumps(config))
    tagged = shutil.copytree(folder, tmp_path / "tagged")
    (tagged / "config.json").write_text(json.dumps(config | {"time_step_limit": [0.0, {"__float__": "Infinity"}]}))
    for model in (folder, tagged):
        (model / "generation_config.json").write_text(json.dumps({"temperature": float("nan")}))
    cli.json("capture", folder, "--tokens", tokens, "--out", "one.capture")
    for reference in (folder, tagged, "one.capture"):
        result = cli.json("compare", reference, folder, "--tokens", tokens)
        assert kls(result)[0] < 1e-10 and not result["candidates"][0]["mismatches"]
