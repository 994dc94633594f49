"""Readers saved by other programs. The folders are built here from the formats' descriptions."""

import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine.audit.formats.reader_artifact import FORMATS
from engine.audit.request import AuditRequest
from engine.core.findings import AuditLog
from engine.core.hashing import hash_bytes, hash_content
from engine.core.progress import Progress
from engine.reader.artifact import Sizes
from engine.reader.rformer import Conditioner
from engine.reader.templates import PAPER_WRAPPERS
from engine.runs.run_file import load_run
from tests import builders
from tests.builders import file_hashes
from tests.engine.reader.samples import overriding
from tests.support import flip_byte, read_json

CHECKPOINT = "RRAGLlama_pytorch_model.bin"
INSTRUCTION = (
    "Write a high-quality answer for the given question using only the provided search results (some of which might be "
    "irrelevant). Only give me the answer and do not output any other words.{}\n\n{}\n\n"
    "Only give me the answer and do not output any other words.{}\nQuestion: Why?\nAnswer:"
)


def save(path, value):
    path.write_text(json.dumps(value))
    return path


def paper_checkpoint(folder, documents=3, **config):
    torch.manual_seed(0)
    parts = {name: part.state_dict() for name, part in Conditioner(Sizes(documents, 8, 64)).named_children()}
    folder.mkdir(parents=True)
    torch.save(parts, folder / CHECKPOINT)
    defaults = {"model_type": "rragllama", "model_name_or_path": "/models/tiny", "num_k": documents, "freeze_llm": True}
    save(folder / "config.json", defaults | config)
    return parts


def close(folder, **changes):
    files = {name: {"size": (folder / name).stat().st_size, "sha256": own} for name, own in file_hashes(folder).items()}
    closure = {"schema": "agentinputlab.artifact-closure.v1", "repository": "a/b", "revision": "1f2e", "files": files}
    return save(folder / "agentinputlab-manifest.json", closure | changes).parent


def list_native(folder, snapshot):
    (folder / "artifact.json").unlink(missing_ok=True)
    manifest = {
        "protocol": "agentinputlab.r2ag.native_reader_fit.v1",
        "release_id": "acquire.r2ag.official_retrained",
        "source_commit": "61cfd10",
        "files": file_hashes(folder),
        "base_model_manifest_sha256": hash_bytes(snapshot.read_bytes()),
        "feature_manifest_sha256": "0" * 64,
        "paper_result_parity": False,
    }
    save(folder / "artifact.json", manifest | {"artifact_id": hash_content(manifest)})


@pytest.fixture
def snapshot(tmp_path, tiny_model):
    listing = {"schema": "agentinputlab.r2ag.model_snapshot.v1", "files": file_hashes(tiny_model)}
    return save(tmp_path / "snapshot.json", listing)


@pytest.fixture
def native(tmp_path, artifact, snapshot):
    folder = tmp_path / "trained"
    parts = paper_checkpoint(
        folder / "native", 10, load_in_8bit=False, unk_token="<R>", unk_token_id=builders.VOCABULARY
    )
    shutil.copytree(artifact / "tokenizer", folder / "native/tokenizer")
    torch.save(
        {"marker_id": 384, "input_row": torch.ones(64), "output_row": torch.ones(64)}, folder / "native/marker-rows.pt"
    )
    proof = {
        part: {name: hash_bytes(own.numpy().tobytes()) for name, own in state.items()} for part, state in parts.items()
    }
    save(folder / "parameter-proof.json", {"final": proof})
    save(folder / "fit-terminal.json", {"status": "trained_candidate", "optimizer_steps": 3})
    for name in ("fit-plan.json", "native-data-audit.json", "runtime-dependencies.json"):
        save(folder / name, {})
    list_native(folder, snapshot)
    return folder


@pytest.fixture
def run(tmp_path):
    """The arguments after the artifact."""
    (tmp_path / "notes.txt").write_text(builders.PASSAGE.read_text(encoding="utf-8")[:1500], encoding="utf-8")
    return "--corpus", tmp_path / "notes.txt", "--question", "Why?", "--max-new-tokens", 3


def failures(cli, path):
    findings = cli.json("audit", path, status=1)["findings"]
    return " ".join(f"{each['subject']}: {each['message']}" for each in findings if each["status"] == "failed")


def test_the_papers_prompts_are_word_for_word():
    documents, rows = [("A", "a {x}"), ("B", " b")], "[1]{0}(Title: A) a {{x}}\n[2]{0}(Title: B)  b"
    sentence = " The similarity information is provided in front of search results."
    marked = INSTRUCTION.format(sentence, rows.format("similarity: <R>"), " ")
    assert "<R>".join(PAPER_WRAPPERS["inst"].pieces("Why?", documents)) == f"[INST] {marked} [/INST]"
    plain = INSTRUCTION.format("", rows.format(""), "")
    assert PAPER_WRAPPERS["instruction"].plain("Why?", documents) == f"### Instruction: \n{plain}\n\n### Response:\n"


def test_a_paper_checkpoint_is_unverified_and_runs_sorted_with_no_prefixes(cli, models, queries, tmp_path):
    paper_checkpoint(tmp_path / "paper")
    assert cli.json("audit", "paper", status=3)["kind"] == "reader_paper_checkpoint"
    ask = ("reader", "ask", "paper", "--queries", queries, "--max-new-tokens", 3)
    assert "name of tiny (--model). Give one (--encoder)" in cli.refusal(*ask)
    output = cli.json(*ask, *models, "--explain")
    [result] = output["results"]
    cosines = [row["rerank"] for row in result["features"]]
    assert cosines == sorted(cosines, reverse=True)
    assert output["fingerprint"]["feature_encoder"]["query_prefix"] == ""
    assert result["prompt"].startswith("### Instruction: \n")
    assert cli.json(*ask, *models, "--wrapper", "inst")["results"][0]["prompt"].endswith("Answer: [/INST]")


def test_a_tuned_model_is_used_if_it_was_saved_with_the_checkpoint_and_named_if_not(
    cli, run, tiny_model, tiny_encoder, tmp_path
):
    paper_checkpoint(folder := tmp_path / "paper", freeze_llm=False)
    ask = ("reader", "ask", folder, *run, "--encoder", tiny_encoder)
    assert "freeze_llm is false" in cli.refusal(*ask)
    assert "freeze_llm is false" in cli.json("audit", folder, status=3)["warnings"][0]
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tiny_model / name, folder)
    assert "holds a tokenizer" in cli.refusal(*ask)
    builders.tokenizer().save_pretrained(folder)
    assert cli.json(*ask)["fingerprint"]["reader"]["num_documents"] == 3


def test_a_closed_checkpoint_brings_its_encoder_and_is_verified(cli, run, tiny_model, tiny_encoder, tmp_path):
    parts = paper_checkpoint(folder := tmp_path / "closed")
    close(shutil.copytree(tiny_encoder, folder / "feature-embedder"))
    assert cli.json("audit", close(folder))["kind"] == "reader_closed_checkpoint"
    assert cli.json("audit", folder / "feature-embedder")["kind"] == "closed_snapshot"
    assert "no reader checkpoint" in cli.refusal("reader", "ask", folder / "feature-embedder", *run)
    bias, weight = (parts["llama_proj"][name].numpy().tobytes() for name in ("bias", "weight"))
    expected = hash_bytes(b"biastorch.float32[64]" + bias + b"weighttorch.float32[64, 8]" + weight)
    fingerprint = cli.json("reader", "ask", folder, *run, "--model", tiny_model)["fingerprint"]
    assert fingerprint["reader"]["llama_proj_sha256"] == expected
    flip_byte(folder / "feature-embedder/model.safetensors", -1)
    assert "feature-embedder/model.safetensors" in failures(cli, folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"revision": "MAIN"}, "not a fixed one"),
        ({"extra": 1}, "unknown field"),
        ({"files": {"./a": {"size": 1, "sha256": hash_bytes(b"a")}}}, "not normalised"),
        ({"files": {"../a": {"size": 1, "sha256": hash_bytes(b"a")}}}, "leaves the folder"),
        ({"files": {"a": {"size": 2, "sha256": hash_bytes(b"a")}}}, "manifest says 2"),
    ],
)
def test_a_closed_snapshot_keeps_to_its_rules(cli, tmp_path, changes, cause):
    (folder := tmp_path / "snapshot").mkdir()
    (folder / "a").write_text("a")
    assert cause in failures(cli, close(folder, **changes))


def test_a_native_artifact_is_verified_and_confirms_its_model_by_the_list_beside_it(
    cli, native, run, models, snapshot, other_model
):
    (native / "notes.txt").write_text("extra")
    audit = cli.json("audit", native)
    assert (audit["kind"], audit["warnings"][0][:9]) == ("reader_native_artifact", "notes.txt")
    ask = ("reader", "ask", native, *run, *models)
    assert cli.json(*ask)["base_model"] == "confirmed"
    assert "not what snapshot.json lists" in cli.refusal(*overriding(*ask, "--model", other_model))
    assert cli.json("audit", snapshot, status=3)["kind"] == "model_snapshot"
    snapshot.unlink()
    assert cli.json(*ask)["base_model"] == "not confirmed"


def test_a_native_artifacts_proofs_are_checked(cli, native, run, models, snapshot):
    proof = read_json(native / "parameter-proof.json")
    proof["final"]["llama_proj"]["bias"] = "0" * 64
    save(native / "parameter-proof.json", proof)
    assert "parameter-proof.json" in failures(cli, native)
    list_native(native, snapshot)
    assert "llama_proj.bias" in cli.refusal("reader", "ask", native, *run, *models)
    save(native / "fit-terminal.json", {"status": "trained_candidate", "optimizer_steps": 0})
    list_native(native, snapshot)
    assert "optimizer_steps" in failures(cli, native)
    save(native / "artifact.json", read_json(native / "artifact.json") | {"source_commit": "other"})
    assert "artifact_id" in failures(cli, native)


@pytest.mark.parametrize("name", ["modeling.py", "pytorch_model.bin", "adapter_config.json"])
def test_a_model_snapshot_may_not_list_code_or_an_adapter(cli, snapshot, name):
    listing = read_json(snapshot)
    listing["files"][name] = "0" * 64
    assert name in failures(cli, save(snapshot, listing))


@given(data=st.data())
def test_a_manifest_with_any_value_changed_is_audited_without_an_exception(native, data):
    if not (native / "native/agentinputlab-manifest.json").exists():
        close(native / "native")
    path = native / data.draw(
        st.sampled_from(["artifact.json", "native/config.json", "native/agentinputlab-manifest.json"])
    )
    original = read_json(path)
    odd = st.sampled_from([None, -1, 1.5, "", "\0", [], {}, {"\0": "0" * 64}, {"": {"size": 1, "sha256": "0" * 64}}])
    save(path, original | {data.draw(st.sampled_from(sorted(original))): data.draw(odd)})
    next(known for known in FORMATS if known.recognises(path.parent)).audit(
        AuditRequest(path.parent), audit_log := AuditLog(), Progress()
    )
    save(path, original)
    assert audit_log.findings
    assert audit_log.has_failures or "agentinputlab" in path.name


def test_a_tuned_models_config_may_hold_infinity(cli, tmp_path):
    paper_checkpoint(tmp_path / "c", model_type="mamba2", time_step_limit=[0.0, float("inf")])
    cli("audit", "c", "--out", "a.ascope")
    assert load_run(tmp_path / "a.ascope").documents["config.json"]["time_step_limit"] == [0.0, "Infinity"]
