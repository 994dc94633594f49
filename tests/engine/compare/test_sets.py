"""Several inputs share one run, each as a set with figures of its own."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import api
from engine.compare.inputs.layout import Layout
from engine.compare.request import CompareRequest
from tests.builders import CHAT, PASSAGE
from tests.support import kl_column, without_provenance, write_lines


@pytest.fixture
def files(cli):
    shutil.copy(PASSAGE, "story.txt")
    Path("code.py").write_text("def add(a, b):\n    return a + b\n" * 20)
    write_lines(Path("talk.jsonl"), [{"messages": CHAT}] * 6)
    return [("--text", "story.txt"), ("--chat", "talk.jsonl"), ("--text", "code.py")]


@pytest.mark.parametrize("limit", [(), ("--max-rows", 60)])
def test_a_set_has_the_rows_and_figures_that_it_has_alone(cli, tiny_model, files, limit):
    command = "compare", tiny_model, "--variant", "q4_0", "--context", 32, "--rows", *limit
    alone = [cli.json(*command, *file) for file in files]
    together = cli.json(*command, *(word for file in files for word in file), "--report", "rows.csv")
    sets = together["candidates"][0]["sets"]
    assert [one["name"] for one in sets] == ["story", "talk", "code"]
    assert kl_column(together).tolist() == np.concatenate([kl_column(one) for one in alone]).tolist()
    for one, own in zip(sets, alone, strict=True):
        place = {"max_abs_point_ordinal": None}
        assert one["aggregate"] | place == own["candidates"][0]["aggregate"] | place
    with Path("rows.csv").open(encoding="utf-8") as sheet:
        names = [row["set"] for row in csv.DictReader(sheet)]
    assert [names.count(one["name"]) for one in sets] == [len(kl_column(one)) for one in alone]
    again = cli.json(*shlex.split(together["provenance"]["command"])[1:], "--rows")
    assert without_provenance(again) == without_provenance(together)


def test_with_no_input_the_built_in_sets_are_used_and_each_has_an_interval(cli, tiny_model):
    sets = cli.json("compare", tiny_model, "--variant", "q4_0")["candidates"][0]["sets"]
    assert [one["name"] for one in sets] == ["prose", "code", "multilingual", "chat"]
    assert all(one["aggregate"]["mean_kl_interval"] for one in sets)


def test_a_model_with_no_chat_template_gets_the_other_sets(cli, tiny_model):
    (Path(shutil.copytree(tiny_model, "base")) / "chat_template.jinja").unlink()
    sets = cli.json("compare", "base", "--variant", "q4_0", "--max-rows", 5)["candidates"][0]["sets"]
    assert [one["name"] for one in sets] == ["prose", "code", "multilingual"]
    assert "no chat template" in cli.refusal("compare", "base", "--variant", "q4_0", "--set", "chat")


def test_files_of_one_name_are_told_apart_and_a_copy_is_pointed_out(cli, tiny_model, files):
    Path("other").mkdir()
    shutil.copy("story.txt", "other")
    texts = "--text", "story.txt", "--text", "other/story.txt", "--text", "story.txt"
    output = cli.json("compare", tiny_model, "--variant", "q4_0", *texts, "--max-rows", 5)
    assert [one["name"] for one in output["candidates"][0]["sets"]] == ["story", "story (2)"]
    assert any("repeat one file" in warning for warning in output["warnings"])


def test_token_ids_stand_alone(cli, tiny_model, tokens):
    for other in (("--text", PASSAGE), ("--set", "code"), ("--prompt", "The")):
        assert "--tokens" in cli.refusal("compare", tiny_model, "--variant", "q4_0", "--tokens", tokens, *other)


def test_a_capture_keeps_its_sets_and_a_limit_never_moves_its_rows(cli, tiny_model, other_model, files):
    inputs = "--text", "story.txt", "--text", "code.py", "--context", 32
    cli.json("capture", tiny_model, *inputs, "--out", "whole")
    cli.json("capture", tiny_model, *inputs, "--max-rows", 40, "--out", "cut")
    live = cli.json("compare", tiny_model, other_model, *inputs, "--max-rows", 40, "--rows")
    for given_inputs in ((), inputs):
        cut = cli.json("compare", "cut", other_model, *given_inputs, "--max-rows", 40, "--rows")
        assert [one["name"] for one in cut["candidates"][0]["sets"]] == ["story", "code"]
        assert kl_column(cut) == pytest.approx(kl_column(live), abs=1e-5)
        whole = cli.json("compare", "whole", other_model, *given_inputs, "--max-rows", 40, "--rows")
        assert kl_column(whole) == pytest.approx(kl_column(live)[:40], abs=1e-5)


def test_python_takes_one_text_or_several(tiny_model, files):
    run = api.compare(tiny_model, variants=["q8_0"], text=["story.txt", Path("code.py")], sets=["chat"], max_rows=3)
    assert [one["name"] for one in api.as_json(run)["candidates"][0]["sets"]] == ["story", "code", "chat"]


@given(st.lists(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=6), min_size=1, max_size=3), min_size=1))
def test_sets_come_apart_as_they_were_joined(sets):
    parts = {
        str(place): Layout.of([f"{place}/{n}" for n in range(len(one))], one, [range(1, len(ids)) for ids in one])
        for place, one in enumerate(sets)
    }
    apart = Layout.of_sets(parts).parts()
    assert all(
        apart[name].has_rows_of(part) and apart[name].sequence_ids == part.sequence_ids for name, part in parts.items()
    )


@given(st.lists(st.tuples(st.sampled_from(["text", "chat", "prompt"]), st.text("a -='\"$\né", min_size=1)), max_size=4))
def test_a_command_reads_back_as_its_request(flags):
    values = {name: [value for flag, value in flags if flag == name] for name in ("text", "chat", "prompt")}
    values |= {"reference": "a b", "candidates": ["c", "d'"], "decode": True, "size_limit": 1.5}
    request = CompareRequest.of(values | {"flag_order": tuple(flag for flag, _ in flags)})
    again = CompareRequest.of_command(request.command())
    assert (again.command(), again.asked, again.rows.text) == (request.command(), request.asked, request.rows.text)
