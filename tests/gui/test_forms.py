"""Every option of every command can be given in the window."""

import gzip
import json

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

import resources
from engine import api
from engine.cli import tools
from engine.core.catalogue import JOBS
from engine.core.options import Request, options_of
from engine.models.devices import Compute
from engine.prior.importing.job import ImportRequest
from engine.prior.importing.roles import ROLES
from engine.prior.ranking.predict import PredictRequest
from gui.panels.prior.importer import unused_path
from gui.shell.catalogue import PANELS
from gui.widgets.form import Form
from tests.gui.support import drag_onto, drop, page
from tests.support import shared, write_lines

COMPARISON, PRIOR = resources.EXAMPLES / "smollm2-q4_0.ascope", resources.EXAMPLES / "prior-query.ascope"

# These options have no field of their own name, because the window offers them in another way.
IN_EVERY_COMMAND = {
    **{option.name: "the status bar" for option in options_of(Compute)},
    "resume": "the list of unfinished runs",
    "report": "Export",
    "variants": "tick boxes",
    "sets": "tick boxes on the Compare form",
}
SAVED_AFTERWARDS = dict.fromkeys(["out", "force"], "Save run, whose dialog asks before it replaces a file")
ONE_CANDIDATE = {"candidate": "Candidate", "variant": "tick boxes", **SAVED_AFTERWARDS}
IN_ONE_COMMAND = {
    "seal": {"folder": "Artifact", "out": "the file dialog of Seal", "force": "the same dialog"},
    "compare": SAVED_AFTERWARDS,
    "extend": {"run": "the run that is shown", **SAVED_AFTERWARDS},
    "capture": {"model": "Reference", "store_as": "the menu of Store the reference", "out": "its file dialog"},
    "drift": ONE_CANDIDATE,
    "tensors": ONE_CANDIDATE,
    "recipe": {"save_run": "Save run"},
    "cache": {"clear": "a button under File, Cached references"},
    "reader ask": {"queries": "Documents, which tells them by their content", "handoff": "Export"},
    "reader train": {"save_run": "Save run"},
    "reader evaluate": SAVED_AFTERWARDS,
    "prior import": {"more_tables": "Tables", **dict.fromkeys(ROLES, "a list of the table's columns")},
    "prior check": {"head": "Answer with", "kernel_only": "Answer with"},
    "prior fit": {"head": "Answer with", "selector": "Answer with"},
    "prior predict": {"path": "Open", "text": "the query", "queries": "From a file", "temperature": "a slider"},
    "show": {"path": "Open", "rows": "the tables"},
    "export": {"path": "Open", "card": "Export", "size_limit": "the Choose page"},
    "gate": {"path": "Open", "gate": "Load, on the Gate page", "receipt": "a button on that page"},
    "examples": {"out": "the sidebar, which opens them where they are"},
}


def fields_by_request(user):
    user.open(COMPARISON).add_typed()
    prior = user.open(PRIOR)
    found = {PredictRequest: {*prior.view.settings}}
    found[ImportRequest] = {*prior.importer.fields, prior.importer.force.option.name}
    for entry in PANELS:
        for form in user.window.panel(entry).findChildren(Form):
            found |= dict.fromkeys(form.requests, form.controls.keys())
    return found


def test_every_option_has_a_field_or_another_way(user):
    fields = fields_by_request(user)
    others = [kind for kind in Request.__subclasses__() if kind.__module__ == tools.__name__]
    names = {}
    for kind in [*(job.request_type for job in JOBS), *others]:
        names.setdefault(kind.name, set()).update(own := {option.name for option in kind.options()})
        offered = {*fields.get(kind, ()), *IN_EVERY_COMMAND, *IN_ONE_COMMAND.get(kind.name, ())}
        assert not own - offered, kind.__name__
    assert all(ways.keys() <= names[command] for command, ways in IN_ONE_COMMAND.items())


def started(user, panel, monkeypatch, button=None):
    """Press a form's button, and return the request that it would run."""
    requests = []
    monkeypatch.setattr(panel, "start", lambda title, work, request, **_: requests.append(request))
    user.click(button or panel.form.start_button)
    assert requests, panel.banner.text()
    return requests[0]


def test_the_status_bars_limits_reach_the_jobs(user, monkeypatch, evidence):
    status = user.window.status
    assert status.compute() == Compute(ask_first=True)
    status.threads.setFocus()
    status.threads.selectAll()
    user.press("3", "Tab", "2", ".", "5", "Tab")
    command = started(user, user.form("Compare", reference="a/b", candidate="a/c"), monkeypatch).command()
    assert command.endswith("--threads 3 --max-memory 2.5")
    assert started(user, user.form("Audit", path=evidence), monkeypatch).threads == 3


def test_a_server_is_asked_for_its_model_and_a_link_is_no_server(user, monkeypatch):
    panel = user.form("Compare", reference="https://huggingface.co/a/b", candidate="a/c:Q4_K_M", model_name="x, y")
    assert not panel.form["model_name"].isVisible()
    assert started(user, panel, monkeypatch).sources.model_name == ()
    panel.form.candidate.set("http://localhost:8080")
    assert panel.form["model_name"].isVisible()
    assert started(user, panel, monkeypatch).sources.model_name == ("x", "y")


@pytest.mark.parametrize(
    ("source", "is_gguf"),
    [
        ("a/b:Q4_K_M", True),
        ("a/b-GGUF@main", True),
        ("https://huggingface.co/a/b/resolve/main/b.gguf?download=true", True),
        ("a/b@main", False),
        ("https://huggingface.co/", False),
    ],
)
def test_a_gguf_file_on_the_hub_can_be_run_in_llama_cpp(user, source, is_gguf):
    assert user.form("Compare", candidate=source).form.candidate.route.isVisible() == is_gguf


def test_a_repository_is_asked_for_only_with_an_online_check(user, monkeypatch, evidence):
    panel = user.form("Audit", path=evidence, repo="a/b@main")
    assert started(user, panel, monkeypatch).repo is None
    user.form("Audit", online=True)
    assert started(user, panel, monkeypatch).command().endswith("--online --repo a/b@main")


@pytest.mark.parametrize(("typed", "prefix"), [("query: ", "query: "), ("'q: '", "q: "), ('""', ""), ("", None)])
def test_a_prefix_keeps_its_space_and_can_be_empty(user, typed, prefix):
    panel = user.form("Reader", corpus=resources.EXAMPLES / "office", question="Where?", query_prefix=typed)
    assert panel.asking.read().reader.query_prefix == prefix


def test_an_evaluation_shows_only_the_options_of_its_kind(user):
    panel = user.form("Reader")
    panel.choose(form := panel.evaluating)
    form.more.click()
    for corpus, shown in (("", [True, False]), ("notes", [False, True])):
        form["corpus"].set(corpus)
        assert [form.controls[name].isVisible() for name in ("ranking_only", "beside")] == shown


def test_dropped_files_go_to_the_field_for_what_they_hold(user, tiny_model, tokens, tmp_path):
    texts = write_lines(tmp_path / "texts.jsonl", [{"text": "The tide turned."}])
    (table := tmp_path / "texts.csv").write_text("id,text\n1,The tide turned.\n")
    turns = [{"from": "human", "value": "Hello"}, {"from": "gpt", "value": "Good day"}]
    (chats := tmp_path / "chats.json.gz").write_bytes(gzip.compress(json.dumps([{"conversations": turns}]).encode()))
    form = user.form("Compare").form
    drop(user, texts, tiny_model, chats, table, tokens)
    request = form.comparison(Compute())
    assert request.reference == str(tiny_model)
    assert (request.rows.text, request.rows.chat, request.rows.tokens) == ((texts, table), (chats,), tokens)


def test_a_link_that_is_dragged_from_a_browser_fills_a_models_field(user):
    form, link = user.form("Compare").form, "https://huggingface.co/a/b"
    assert (drag_onto(form.reference, link), drag_onto(form["text"], link)) == (True, False)
    assert form.reference.text() == link


def test_advice_names_a_field_instead_of_its_flag_and_leads_to_it(user, evidence, tmp_path):
    panel = user.form("Compare", reference=evidence, commit="a" * 40)
    user.press("Return")
    assert "Add “Receipt”" in panel.banner.text()
    assert "--" not in panel.banner.text()
    assert QApplication.focusWidget() is panel.form["receipt"].edit
    user.start(user.form("Compare", receipt=tmp_path / "receipt.json", completion_sha256="b" * 64))
    assert "a" * 40 in (tmp_path / "receipt.json").read_text()


def test_a_passing_receipt_gets_hf2qs_quality_gate(user, tmp_path):
    thresholds = shared("hf2q") / "acceptance-thresholds.json"
    receipt = shared("hf2q") / "acceptance-reference-comparison.json"
    panel = user.open(receipt)
    gate = page(panel.view, "Gate")
    assert not gate.quality_button.isVisible()
    gate.load(thresholds)
    user.click(gate.quality_button)
    user.save_as(panel, tmp_path / "window.json")
    assert (tmp_path / "window.json").read_bytes() == (shared("hf2q") / "acceptance-quality-gate.json").read_bytes()


def test_a_typed_candidate_is_added_to_a_run_whose_reference_has_moved(user, tmp_path):
    for seed, name in enumerate("abc"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(seed).normal(size=(8, 20)))
    api.save_run(api.compare(tmp_path / "a.npy", tmp_path / "b.npy"), tmp_path / "run.ascope")
    moved = (tmp_path / "a.npy").rename(tmp_path / "moved.npy")
    panel = user.open(tmp_path / "run.ascope")
    dialog = panel.add_typed()
    user.click(dialog.form.start_button)
    assert "“Candidate” is empty" in dialog.banner.text()
    for source, is_server in (("http://localhost:8080", True), (tmp_path / "c.npy", False)):
        dialog.form["candidates"].set(source)
        assert dialog.form["model_name"].isVisible() == is_server
    dialog.form["reference"].set(moved)
    user.qtbot.keyClick(dialog.form["reference"].edit, Qt.Key.Key_Return)
    user.wait()
    assert len(panel.result.candidates) == 2, panel.banner.text()


def test_a_priors_query_takes_another_head_and_fewer_codes(user, monkeypatch):
    panel = user.open(PRIOR)
    user.click(panel.view.more)
    panel.view.settings["head"].set("mlp")
    panel.view.settings["top"].set(2)
    assert started(user, panel, monkeypatch, panel.view.rank_button).command().endswith("--head mlp --top 2")


def test_a_new_file_is_not_suggested_where_none_can_be_saved(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for table in (resources.EXAMPLES / "runs.csv", tmp_path / "gone" / "runs.csv"):
        assert unused_path(table, "-journal.jsonl") == tmp_path / "runs-journal.jsonl"
