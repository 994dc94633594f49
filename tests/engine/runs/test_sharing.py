"""No report names the home folder, and what a report quotes stays as it was."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

import resources
from engine import api
from engine.core.wording import short_path, without_home
from engine.runs.sharing import shareable
from tests import builders
from tests.engine.runs.test_reports import EXAMPLE, text_of
from tests.support import llama_program

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sets HOME")


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "someone").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.mark.parametrize("suffix", [".html", ".md", ".pdf", ".csv", ".json", ".svg", ".ascope"])
def test_no_format_names_the_home_folder(home, tmp_path, suffix):
    run = api.load_run(EXAMPLE)
    candidate = replace(run.candidates[0], name=f"m (--lora {home}/l)", description=f"{home}/m.gguf at a server")
    provenance = replace(run.provenance, command=f"anchorscope compare a 'llama.cpp:{home}/m.gguf'")
    run = replace(
        run, title=f"{home}", warnings=(f"It said '{home}/x'.",), candidates=(candidate,), provenance=provenance
    )
    (api.save_run if suffix == ".ascope" else api.export)(run, path := tmp_path / f"r{suffix}")
    text = text_of(path) if suffix in (".pdf", ".md") else path.read_text(encoding="latin-1")
    assert "someone" not in text
    assert suffix == ".svg" or "~/l" in text


@pytest.mark.parametrize("example", sorted(resources.EXAMPLES.glob("*.ascope")), ids=lambda path: path.name)
def test_every_kind_of_result_is_covered_and_otherwise_unchanged(home, example):
    result = api.load_run(example)
    assert shareable(result) is result
    shared = api.as_json(replace(result, warnings=(f"See {home}/x.",)))
    assert shared == api.as_json(result) | {"warnings": ["See ~/x."]}


def test_quoted_text_is_not_respelt(home, tmp_path):
    run = api.load_run(EXAMPLE)
    pieces = dict.fromkeys(run.token_text.pieces, f" {home}".encode())
    api.export(replace(run, token_text=replace(run.token_text, pieces=pieces)), tmp_path / "rows.csv")
    assert f", {home}," in (tmp_path / "rows.csv").read_text(encoding="utf-8")
    answers = api.load_run(resources.EXAMPLES / "reader-answer.ascope")
    reading = answers.readings[0]
    documents = tuple(replace(document, text=f"Backups go to {home}/old.") for document in reading.query.documents)
    answers = replace(answers, readings=(replace(reading, query=replace(reading.query, documents=documents)),))
    assert shareable(answers) is answers


def test_only_the_home_folder_itself_is_shortened(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    said = "/home/me/a, --lora=/home/me/b llama.cpp:/home/me/c file:///home/me/d 'x\\n/home/me'. In /home/me."
    assert without_home(said) == "~/a, --lora=~/b llama.cpp:~/c file://~/d 'x\\n~'. In ~."
    others = "/home/meg/a /home/me.old /home/me-2 /mnt/home/me/a ../home/me"
    assert without_home(others) == others
    monkeypatch.setenv("HOME", "/")
    assert without_home(others) == others


def test_a_home_folder_that_is_a_link_is_known_by_both_names(home, tmp_path, monkeypatch):
    (link := tmp_path / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(link))
    assert [short_path(folder / "a") for folder in (link, home)] == ["~/a", "~/a"]


@pytest.mark.skipif(not llama_program("llama-server"), reason="needs llama.cpp")
def test_a_command_with_llama_cpps_arguments_runs_as_it_is_recorded(cli, home, tiny_model, tokens):
    builders.write_gguf(tiny_model, home / "m.gguf")
    source = f"llama.cpp:{home}/m.gguf --log-file {home}/llama.log"
    printed = cli("compare", tiny_model, source, "--tokens", tokens, "--max-rows", 3, "--threads", 1, "--json")
    assert "someone" not in printed.out
    recorded = without_home(source)
    assert f"'{recorded}'" in printed.json["provenance"]["command"]
    Path(home, "llama.log").unlink()
    cli.json("compare", tiny_model, recorded, "--tokens", tokens, "--max-rows", 3, "--threads", 1)
    assert Path(home, "llama.log").exists()
