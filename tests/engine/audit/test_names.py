"""Hugging Face names and links stand for what the cache holds, and an adapter is never taken for its base."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.engine.audit.downloads import COMMIT, WEIGHTS, audit, hub_cache, said, sealed, sha256, small_gguf
from tests.support import edit_json, flip_byte

REPO, OLDER = "someone/tiny", "0" * 39 + "1"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def snapshot(cache, model):
    """The main branch's, beside an older one with the tag v1 and another weight."""
    snapshot = hub_cache(cache, model)
    flip_byte(shutil.copytree(model, snapshot.with_name(OLDER)) / WEIGHTS, -1)
    (snapshot.parents[1] / "refs/v1").write_text(OLDER)
    return snapshot


@pytest.fixture
def ggufs(cache, tmp_path):
    (folder := tmp_path / "ggufs").mkdir()
    small_gguf(folder / "tiny-Q4_K_M.gguf", {"a": np.zeros(32, np.float32)})
    small_gguf(folder / "tiny-Q8_0.gguf", split_max_tensors=2)
    return hub_cache(cache, folder)


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        (REPO, COMMIT),
        (f"{REPO}@main", COMMIT),
        (f"{REPO}@v1", OLDER),
        (f"{REPO}@{OLDER}", OLDER),
        (f"{REPO}@{COMMIT[:7]}", COMMIT),
        (f"{REPO}/{WEIGHTS}", COMMIT),
        (f"hf://{REPO}@v1", OLDER),
        (f"hf.co/{REPO}", COMMIT),
        (f"https://huggingface.co/{REPO}/tree/v1", OLDER),
        (f"https://huggingface.co/{REPO}/resolve/main/{WEIGHTS}?download=true", COMMIT),
    ],
)
def test_a_name_or_a_link_leads_to_its_commit(cli, snapshot, name, commit):
    output = audit(cli, name, verdict="verified" if commit == COMMIT else "unverified")
    assert (output["repository"], output["commit"]) == (REPO, commit)
    sides = cli.json("diff", name, snapshot / WEIGHTS, status=int(commit != COMMIT))["sides"]
    assert [side["commit"] for side in sides] == [commit, COMMIT]


def test_the_terminal_and_a_report_name_the_commit(cli, snapshot, tmp_path):
    for words in (("audit", REPO), ("diff", f"{REPO}@v1", REPO)):
        assert COMMIT[:7] in cli(*words, "--report", "report.md", "--force").out
        assert f"{REPO}@{COMMIT}" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_one_type_or_file_of_a_gguf_repository(cli, ggufs):
    assert len(audit(cli, REPO, verdict="verified")["tensors"]) == 4
    assert len(audit(cli, f"{REPO}:q8_0", verdict="verified")["tensors"]) == 3
    for name in (f"{REPO}:Q4_K_M", f"{REPO}@main/tiny-Q4_K_M.gguf", f"hf.co/{REPO}/blob/main/tiny-Q4_K_M.gguf"):
        assert list(said(audit(cli, name, verdict="verified"), "ok")) == ["tiny-Q4_K_M.gguf"]
    assert len(cli.json("diff", f"{REPO}:Q4_K_M", f"{REPO}:Q8_0", status=1)["added"]) == 3
    assert "one of Q4_K_M, Q8_0" in cli.refusal("diff", REPO, f"{REPO}:Q8_0")
    cli.json("diff", REPO, REPO)


def test_a_file_is_found_at_the_commit_that_it_was_downloaded_at(cli, ggufs):
    ggufs.with_name(OLDER).mkdir()
    (ggufs / "tiny-Q4_K_M.gguf").rename(ggufs.with_name(OLDER) / "tiny-Q4_K_M.gguf")
    assert audit(cli, f"{REPO}:Q4_K_M", verdict="verified")["commit"] == OLDER
    assert '--include "*Q4_K_M*" --revision main' in cli.refusal("audit", f"{REPO}@main:Q4_K_M")
    sides = f"{REPO}@{OLDER}:Q4_K_M", f"{REPO}:Q4_K_M"
    for order in (sides, sides[::-1]):  # or the old file would be found the same as itself
        assert "hf download" in cli.refusal("diff", *order)
    assert cli("diff", f"{REPO}:Q4_K_M", f"{REPO}:Q8_0").status == 1


def test_what_the_cache_lacks_is_named_with_the_command_that_gets_it(cli, ggufs):
    assert f"at {COMMIT[:7]}, but not at v2" in cli.refusal("audit", f"{REPO}@v2")
    assert "one of Q4_K_M, Q8_0" in cli.refusal("audit", f"{REPO}:Q2_K")
    assert "`hf download someone/else --revision v2`" in cli.refusal("diff", REPO, "someone/else@v2")


@pytest.fixture
def adapter(tmp_path, model):
    """With the base's config and tokenizer, as some trainers save it."""
    folder = shutil.copytree(model, tmp_path / "adapter")
    (folder / WEIGHTS).unlink()
    names = (f"base_model.model.model.layers.0.self_attn.q_proj.lora_{side}.weight" for side in "AB")
    save_file({name: np.ones((4, 4), np.float32) for name in names}, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "base_model_name_or_path": REPO}))
    return folder


def test_an_audit_says_that_it_is_an_adapter_and_of_which_base(cli, adapter, tmp_path):
    output = audit(cli, sealed(cli, adapter), "--out", "audit.ascope", verdict="verified")
    assert (output["adapter"], output["commit"]) == ({"method": "LoRA", "base": REPO}, None)
    assert f"It is an adapter (LoRA) for {REPO}, and not a whole model." in cli("audit", adapter).out
    cli("export", "audit.ascope", "audit.md")
    assert f"for {REPO}" in (tmp_path / "audit.md").read_text(encoding="utf-8")
    assert "a base model that it does not name" in cli("audit", adapter / "adapter_model.safetensors").out
    tensors = {f"blk.0.attn_q.weight.lora_{side}": np.ones((2, 32), np.float32) for side in "ab"}
    converted = small_gguf(tmp_path / "lora.gguf", tensors)
    assert (
        audit(cli, converted, "--expect-sha256", sha256(converted), verdict="verified")["adapter"]["method"] == "LoRA"
    )


def test_a_diff_does_not_take_an_adapter_for_its_base(cli, adapter, model):
    sides = cli.json("diff", model, adapter, status=1)["sides"]
    assert [side["adapter"] for side in sides] == [None, {"method": "LoRA", "base": REPO}]
    assert f"Different: B holds an adapter (LoRA) for {REPO}." in cli("diff", model, adapter).out
    assert "Each side holds an adapter" in cli("diff", adapter, adapter).out


@pytest.mark.parametrize("endless", ["Infinity", '{"__float__": "Infinity"}'])
def test_a_config_with_infinity_is_read_and_the_output_stays_strict(cli, model, tiny_model, endless):
    edit_json(config := model / "config.json", limit=[0.0, "?"], odd=float("nan"))
    config.write_text(config.read_text().replace('"?"', endless))
    for words in (("audit", model), ("diff", model, tiny_model)):
        outcome = cli(*words, "--json", "--out", "run.ascope", "--report", "full.json", "--force")
        assert not json.loads(outcome.out, parse_constant=pytest.fail)["warnings"]
        assert cli("export", "run.ascope", "again.json", "--force").status == 0
    edit_json(copy := shutil.copytree(model, model.with_name("copy")) / "config.json", limit=[0.0, float("inf")])
    assert json.loads(cli("diff", model, copy.parent, "--json").out)["settings"] == []
