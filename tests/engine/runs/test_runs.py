import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from engine.core.errors import AnchorscopeError
from engine.runs import run_file
from engine.runs.run_file import load_run
from tests.builders import PASSAGE
from tests.support import DATA, GOLDEN, flip_byte


def test_every_kind_of_result_reopens_with_its_inputs_gone(
    cli, tmp_path, tiny_model, tiny_encoder, artifact, queries, evidence
):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    commands = {
        "audit": ("audit", evidence),
        "hf2q": ("compare", evidence, "--rows"),
        "models": ("compare", model, "--variant", "q4_0", "--text", PASSAGE, "--context", 50, "--rows"),
        "reader": (
            "reader",
            "ask",
            artifact,
            "--model",
            model,
            "--encoder",
            tiny_encoder,
            "--queries",
            queries,
            "--max-new-tokens",
            3,
        ),
        "prior": ("prior", "predict", GOLDEN / "predictor.json", "--queries", GOLDEN / "queries.jsonl"),
    }
    outputs = {name: cli.json(*command, "--out", f"{name}.run") for name, command in commands.items()}
    for folder in (model, artifact, evidence):
        shutil.rmtree(folder)
    for name, output in outputs.items():
        assert cli.json("show", f"{name}.run", "--rows") == output
        assert cli("show", f"{name}.run").out.strip()


@pytest.mark.parametrize(
    "path", sorted((DATA / "saved").glob("*/*.ascope")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_saved_runs_keep_opening(cli, path):
    def holds(found, expected):
        """Later versions may add keys."""
        if isinstance(expected, dict):
            return all(holds(found[key], value) for key, value in expected.items())
        if isinstance(expected, list):
            return len(found) == len(expected) and all(map(holds, found, expected))
        return found == (pytest.approx(expected) if isinstance(expected, float) else expected)

    expected = json.loads(path.with_suffix(".json").read_text())
    has_failed = (expected.get("gate") or {}).get("passed") is False
    assert holds(cli.json("show", path, "--rows", status=int(has_failed)), expected)


def test_saved_progress_keeps_opening(cli):
    output = cli.json("show", DATA / "saved/progress-v1", "--rows", status=1)
    assert [row["point_ordinal"] for row in output["candidates"][0]["rows"]] == [0, 1, 2]
    assert output["candidates"][0]["aggregate"]["mean_kl_reference_to_native"] == pytest.approx(np.log(4 / 3) / 2)


def test_a_saved_prior_folder_keeps_opening(cli):
    output = cli.json("prior", "predict", DATA / "saved/prior-v1", "--queries", GOLDEN / "queries.jsonl")
    assert output["results"][0]["prior"][0] == pytest.approx(0.62012553, abs=1e-5)


def test_a_run_that_is_made_from_an_old_prior_folder_reopens(cli):
    command = "prior", "predict", DATA / "saved/prior-v1", "--queries", GOLDEN / "queries.jsonl"
    assert cli.json(*command, "--out", "run") == cli.json("show", "run")


def test_standard_tools_can_read_a_run(cli, evidence):
    kl = [
        row["kl_reference_to_native"]
        for row in cli.json("compare", evidence, "--rows", "--out", "run")["candidates"][0]["rows"]
    ]
    with zipfile.ZipFile("run") as archive:
        index = json.loads(archive.read("anchorscope-run.json"))
        assert index["version"] == run_file.RUN.version
        assert np.load(archive.open(index["result"]["candidates"][0]["columns"]["kl"])).tolist() == kl


def test_any_damage_to_a_run_is_refused_by_name(cli, evidence, tmp_path):
    cli.json("compare", evidence, "--out", "mine.ascope")
    path = tmp_path / "mine.ascope"
    original = path.read_bytes()
    for offset in (0, 10, 35, -1, -70, -100, *range(50, len(original), 997)):
        flip_byte(path, offset)
        assert path.name in cli.refusal("export", path, "report.html")
        cli.json("audit", path, status=1)
        path.write_bytes(original)
    path.write_bytes(original[:5000])
    assert "truncated" in cli.refusal("export", path, "report.html")
    assert not (tmp_path / "report.html").exists()


def test_a_run_from_a_later_version_asks_for_an_upgrade(cli, evidence, tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(run_file, "RUN", replace(run_file.RUN, version=99))
        cli.json("compare", evidence, "--out", "run")
    with pytest.raises(AnchorscopeError, match="Upgrade"):
        load_run(tmp_path / "run")
