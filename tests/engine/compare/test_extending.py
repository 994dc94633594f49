"""A run that has grown is the run that one comparison would have made, and two runs can be set side by side."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engine import api
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.sources.model import ModelSource
from engine.core.progress import Progress
from engine.core.unfinished import list_unfinished
from engine.runs.resuming import resume
from tests import builders
from tests.builders import PASSAGE, logits_of
from tests.support import DATA, flip_byte, kl_column, without_provenance

INPUT = "--text", "story.txt", "--set", "chat", "--prompt", "The tide", "--context", 40, "--max-rows", 200


@pytest.fixture
def run(cli, tiny_model, other_model):
    shutil.copytree(tiny_model, "model")
    shutil.copy(PASSAGE, "story.txt")
    return cli.json("compare", "model", other_model, *INPUT, "--out", "run.ascope")


def test_the_figures_are_those_of_one_run_and_the_earlier_are_not_run_again(cli, watching, run, other_model, quants):
    Path("gate.toml").write_text("max_mean_kl = 0.2")
    settings = *INPUT, "--noise-floor", "--layers", 10, "--gate", "gate.toml"
    cli.json("compare", "model", other_model, *settings, "--out", "first", status=1)
    with watching(ModelSource, "load") as loads:
        grown = cli.json("extend", "first", quants, "--variant", "q8_0", "--out", "grown", "--rows", status=1)
    assert "other" not in {source.name for source, *_ in loads}
    whole = cli.json("compare", "model", other_model, quants, "--variant", "q8_0", *settings, "--rows", status=1)
    assert without_provenance(grown) == without_provenance(whole)
    assert grown["provenance"]["inputs"] == whole["provenance"]["inputs"]
    repeated = cli.json(*shlex.split(grown["provenance"]["command"])[1:], "--rows", status=1)
    assert without_provenance(repeated) == without_provenance(grown)
    assert cli.json("show", "grown", "--rows", status=1) == grown


def test_a_changed_text_or_reference_is_refused_by_name(cli, run):
    Path("story.txt").write_text("Another story.")
    assert "story.txt has changed" in cli.refusal("extend", "run.ascope", "--variant", "q8_0")
    shutil.copy(PASSAGE, "story.txt")
    flip_byte(Path("model/model.safetensors"), 100_000)
    assert "model has changed" in cli.refusal("extend", "run.ascope", "--variant", "q8_0")


def test_a_new_file_in_the_model_folder_and_a_text_that_has_gone_change_nothing(cli, run):
    before = cli.json("extend", "run.ascope", "--variant", "q4_0", "--rows")
    builders.write_gguf(Path("model"), Path("model/new.gguf"))
    Path("story.txt").unlink()
    assert (
        kl_column(cli.json("extend", "run.ascope", "--variant", "q4_0", "--rows"), 1).tolist()
        == kl_column(before, 1).tolist()
    )


def test_relative_inputs_are_found_from_another_folder_and_a_moved_reference_can_be_named(cli, run, monkeypatch):
    (elsewhere := Path("elsewhere")).mkdir()
    saved = Path("run.ascope").absolute()
    monkeypatch.chdir(elsewhere)
    assert len(cli.json("extend", saved, "--variant", "q8_0")["candidates"]) == 2
    saved.with_name("model").rename("moved")
    assert len(cli.json("extend", saved, "--variant", "q8_0", "--reference", "moved")["candidates"]) == 2


def test_a_folder_given_again_adds_only_its_new_file(cli, tiny_model, quants):
    shutil.copytree(quants, "files")
    cli.json("compare", tiny_model, "files", "--set", "code", "--max-rows", 20, "--out", "run")
    assert "already has" in cli.refusal("extend", "run", "files")
    builders.write_gguf(tiny_model, Path("files/tiny-Q4_1.gguf"), matrices="Q4_1")
    assert "already exists" in cli.refusal("extend", "run", "files", "--out", "run")
    grown = cli.json("extend", "run", "files", "--out", "run", "--force")
    assert [one["storage"]["file_type"] for one in grown["candidates"]] == ["Q4_0", "Q5_0", "Q8_0", "Q4_1"]
    assert len(cli.json(*shlex.split(grown["provenance"]["command"])[1:])["candidates"]) == 4


def test_no_output_replaces_an_input_that_only_the_run_names(cli, run):
    for target in ("story.txt", "model/config.json"):
        before = Path(target).read_bytes()
        assert "input" in cli.refusal("extend", "run.ascope", "--variant", "q8_0", "--out", target, "--force")
        assert Path(target).read_bytes() == before


@pytest.mark.parametrize("reference", ["http://localhost:9", "llama.cpp:a.gguf --build theirs"])
def test_a_run_file_alone_names_no_server_and_no_program(cli, run, reference):
    saved = api.load_run("run.ascope")
    command = saved.provenance.command.replace("compare model", f"compare {shlex.quote(reference)}")
    api.save_run(replace(saved, provenance=replace(saved.provenance, command=command)), "theirs")
    assert "--reference" in cli.refusal("extend", "theirs", "--variant", "q8_0")


def test_a_stopped_extension_resumes_from_the_list(cli, watching, run):
    unbroken = cli.json("extend", "run.ascope", "--variant", "q8_0", "--rows")
    with watching(RowMetrics, "add", 3):
        assert cli("extend", "run.ascope", "--variant", "q8_0", "--out", "grown").status == 130
    [stopped] = list_unfinished()
    resume(stopped, Progress())
    assert without_provenance(cli.json("show", "grown", "--rows")) == without_provenance(unbroken)


def test_dumps_grow_too_and_must_have_the_runs_rows(cli, tiny_model, other_model, sequences):
    for name, model in (("a", tiny_model), ("b", other_model)):
        np.save(name, logits_of(model, sequences))
    np.save("short", np.load("b.npy")[:-3])
    grown = api.extend(api.compare("a.npy", "a.npy"), "b.npy")
    assert api.as_json(grown)["candidates"] == api.as_json(api.compare("a.npy", "a.npy", "b.npy"))["candidates"]
    api.save_run(grown, "run")
    assert "rows" in cli.refusal("extend", "run", "short.npy")
    assert "without their tokens" in cli.refusal("extend", "run", other_model)


def test_evidence_and_other_kinds_cannot_grow(cli, evidence):
    cli.json("compare", evidence, "--out", "run")
    assert "evidence" in cli.refusal("extend", "run", "--variant", "q8_0")
    assert "not a comparison" in cli.refusal("extend", DATA / "saved/run-v1/drift.ascope", "--variant", "q8_0")


def test_the_pairs_of_two_runs_are_those_of_one_run_of_both(cli, run):
    for variant in ("q8_0", "q4_0"):
        cli.json("compare", "model", "--variant", variant, *INPUT, "--out", variant)
    both = cli.json("compare", "model", "--variant", "q8_0", "--variant", "q4_0", *INPUT, "--rows")
    found = cli.json("diff", "q8_0", "q4_0", "--out", "diff", "--report", "diff.html")
    names = {"a": "", "b": ""}
    assert [pair | names for pair in found["pairs"]] == [pair | names for pair in both["pairs"]]
    gaps = np.abs(kl_column(both, 0) - kl_column(both, 1))
    assert [row["row"] for row in found["moved"][0]["rows"]] == np.argsort(-gaps)[:50].tolist()
    assert [one["name"] for one in found["moved"][0]["sets"]] == ["story", "chat", "prompts"]
    assert cli.json("show", "diff") == found
    assert "In q4_0, q8_0 → q4_0 is farther from the reference than in q8_0" in cli("show", "diff").out


def test_candidates_are_paired_by_name(cli, run):
    cli.json("extend", "run.ascope", "--variant", "q8_0", "--out", "grown")
    found = cli.json("diff", "run.ascope", "grown")
    assert [(pair["mean_kl_difference"], pair["interval"]) for pair in found["pairs"]] == [(0, [0, 0])]
    assert found["warnings"] == ["Only grown has q8_0."]


@pytest.mark.parametrize(
    ("change", "reason"),
    [(("--max-rows", 30), "one has 40 rows and the other 30"), (("--max-rows", 40, "--set", "prose"), "token 1 is")],
)
def test_runs_on_different_tokens_are_refused_with_the_reason(cli, tiny_model, change, reason):
    command = "compare", tiny_model, "--variant", "q8_0"
    cli.json(*command, "--set", "code", "--max-rows", 40, "--out", "a")
    cli.json(*command, *change, *(() if "--set" in change else ("--set", "code")), "--out", "b")
    assert reason in cli.refusal("diff", "a", "b")


def test_rows_without_tokens_pair_only_against_one_reference(cli):
    for seed, name in enumerate("abc"):
        np.save(name, np.random.default_rng(seed).normal(size=(9, 8)))
    runs = [api.compare(f"{reference}.npy", f"{candidate}.npy") for reference, candidate in ("ab", "ac", "bc")]
    assert api.as_json(api.diff(runs[0], runs[1]))["pairs"][0]["mean_kl_difference"]
    with pytest.raises(api.AnchorscopeError, match="hold no tokens"):
        api.diff(runs[0], runs[2])


def test_a_file_that_was_made_again_replaces_its_earlier_figures(cli, tiny_model, other_model, quants):
    shutil.copytree(quants, "files")
    command = "compare", tiny_model, "files", "--set", "code", "--max-rows", 20
    cli.json(*command, "--out", "run")
    builders.write_gguf(other_model, Path("files/tiny-Q8_0.gguf"), matrices="Q8_0")
    grown, whole = cli.json("extend", "run", "files"), cli.json(*command)
    assert (grown["candidates"], grown["provenance"]["inputs"]) == (whole["candidates"], whole["provenance"]["inputs"])
    assert "tiny-Q8_0 (weights only) has been made again" in grown["warnings"][0]
