import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import resources
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models import encoder
from engine.prior import Selector, record_run, shape
from engine.prior.journal import read_journal
from tests.engine.prior.journals import invented_runs
from tests.support import GOLDEN, ROOT, flip_byte, read_lines, write_lines

CHAIN = shape("chain", 4)
INVENTED = resources.EXAMPLES / "invented-runs.jsonl"
RUN = {"utility": 1, "tokens": 9, "text": "Où?"}


def test_importing_the_package_imports_none_of_it_until_a_name_is_used():
    program = (
        "import sys, engine.prior as prior\n"
        "assert not [name for name in sys.modules if name.startswith(('engine.prior.', 'numpy'))]\n"
        "assert all(getattr(prior, name).__doc__ for name in prior.__all__) and not hasattr(prior, 'Prior')\n"
        "assert not {'torch', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def test_processes_and_threads_append_at_once_without_torch(tmp_path):
    journal = tmp_path / "new folder" / "runs.jsonl"
    program = (
        "import sys; from engine.prior import record_run\n"
        "for run in range(25):\n"
        "    record_run(sys.argv[1], sys.argv[2], 'solo', utility=1, tokens=run + 1, text='x' * 70_000)\n"
        "assert 'torch' not in sys.modules"
    )
    writers = [subprocess.Popen([sys.executable, "-c", program, journal, name], cwd=ROOT) for name in "abc"]
    while not journal.exists() and writers[0].poll() is None:
        time.sleep(0.005)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda run: record_run(journal, "d", "solo", **RUN | {"tokens": run + 1}), range(25)))
    assert [writer.wait() for writer in writers] == [0] * 3
    found = sorted((run["task_id"], run["tokens"]) for run in read_lines(journal))
    assert found == [(name, run + 1) for name in "abcd" for run in range(25)]


@pytest.mark.parametrize(
    "torn", [b'{"task_id": "b", "te', '{"text": "é'.encode()[:-1], b'{"ta' + b"\0" * 99, b"\0" * 9]
)
def test_a_torn_last_line_loses_nothing_before_it_or_after(tmp_path, torn):
    whole = '{"task_id": "a", "text": "日本語 é", "topology": "solo", "utility": 1, "tokens": 5}\n'.encode()
    (journal := tmp_path / "runs.jsonl").write_bytes(whole + torn)
    before = read_journal(journal, Progress())
    assert (before.history.task_texts, "line 2 is incomplete" in before.warnings[0]) == (("日本語 é",), True)
    record_run(journal, "c", "solo", **RUN)
    after = read_journal(journal, Progress())
    assert (after.history.task_texts, after.warnings) == (("日本語 é", "Où?"), ())
    assert (tmp_path / "runs.jsonl.torn").read_bytes() == torn + b"\n"


def test_a_whole_last_line_without_its_newline_is_kept(tmp_path):
    (journal := tmp_path / "runs.jsonl").write_bytes((GOLDEN / "records.jsonl").read_bytes().rstrip())
    record_run(journal, "new", np.eye(4, k=1, dtype=int), utility=np.True_, tokens=np.int64(7), query=np.ones(4))
    history = read_journal(journal, Progress()).history
    assert (len(history.runs), history.teams[history.runs.team[-1]]) == (25, CHAIN)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"topology": shape("chain", 3)}, "SizeMismatch"),
        ({"topology": {"n": 4, "edges": [[0, 0]]}}, "BadEdge"),
        ({"query": [1, 2, 3]}, "QueryDimMismatch"),
        ({"query": [np.nan, 2]}, "not finite"),
        ({"query": None}, "neither query nor text"),
        ({"embedder": "other"}, "'other'"),
        ({"utility": 2}, "utility"),
        ({"utility": np.nan}, "utility"),
        ({"tokens": -1}, "tokens"),
        ({"tokens": None}, "neither tokens nor cost"),
        ({"tokens": None, "cost": 0.5}, "cost_unit"),
        ({"tokens": None, "cost": 0.5, "cost_unit": "USD"}, "earlier ones are in tokens"),
        ({"cost": 0.5, "cost_unit": "USD"}, "both"),
    ],
)
def test_a_run_that_would_spoil_the_journal_is_refused(tmp_path, changes, cause):
    run = {"topology": CHAIN, "utility": 1, "tokens": 9, "query": [1, 2], "embedder": "mine"}
    record_run(journal := tmp_path / "runs.jsonl", "a", **run)
    before = journal.read_bytes()
    with pytest.raises(AnchorscopeError, match=cause):
        record_run(journal, "b", **run | changes)
    assert journal.read_bytes() == before


@pytest.mark.parametrize(
    "data",
    [
        '\ufeff{"task_id": "a"}\n'.encode("utf-16-be"),
        b"a,b\n1,2",
        b'[{"task_id": "a"}]',
        b'{\n"task_id": "a"\n}',
        b'{"n": 4}',
        '{"a": 1}\n'.encode("utf-16"),
    ],
)
def test_another_kind_of_file_is_not_appended_to(tmp_path, data):
    (path := tmp_path / "file").write_bytes(data)
    with pytest.raises(AnchorscopeError, match="was kept"):
        record_run(path, "a", CHAIN, **RUN)
    assert path.read_bytes() == data


def test_a_selector_refuses_what_is_not_a_query_for_it(cli):
    cli.json("prior", "fit", GOLDEN / "records.jsonl", "--out", "p", "--encoder", "makers/first")
    selector = Selector("p")
    for case in (case for case in read_lines(GOLDEN / "queries.jsonl") if case["temperature"] == 8):
        assert selector.choose(case["query"], embedder="makers/first").code == case["top_codes"][0]
    for query, options, cause in (
        (np.ones(5, np.float32), {}, "5 wide, and the predictor expects 4"),
        (np.full(4, np.nan, np.float32), {}, "not finite"),
        (np.ones((4, 4)), {}, "shape"),
        (np.ones(4, np.float32), {"embedder": "makers/second"}, "makers/first.*makers/second"),
        (" ", {}, "no text"),
        *((query, {}, "neither a text nor a vector") for query in (None, ["a", "b"], [[1], [1, 2]], {"text": "a"})),
    ):
        with pytest.raises(AnchorscopeError, match=cause):
            selector.choose(query, **options)


def test_another_encoder_is_refused_by_name_and_a_copy_of_the_same_is_not(cli, tmp_path, tiny_encoder):
    first, copy = (shutil.copytree(tiny_encoder, tmp_path / name) for name in ("first", "copy"))
    cli.json("prior", "fit", INVENTED, "--out", "p", "--encoder", first)
    ask = ("prior", "predict", "p", "--text", "hello")
    assert cli.json(*ask, "--encoder", copy)["results"] == cli.json(*ask)["results"]
    for folder in (first, copy):
        flip_byte(folder / "model.safetensors", -4)
    assert re.search("fitted with .*first.* from .*copy", cli.refusal(*ask, "--encoder", copy))
    assert "first are not those" in cli.refusal(*ask)
    queries = write_lines(tmp_path / "q.jsonl", [{"query": [1] * 16, "embedder": "makers/other"}])
    assert re.search("line 1.*makers/other", cli.refusal("prior", "predict", "p", "--queries", queries))
    journal = write_lines(
        tmp_path / "r.jsonl", [run | {"embedder": "makers/one"} for run in invented_runs(4, planted=True)]
    )
    assert "makers/one" in cli.refusal("prior", "fit", journal, "--out", "q", "--encoder", "makers/two")


def test_a_text_is_embedded_once_and_a_damaged_cache_only_costs_time(
    cli, tmp_path, tiny_encoder, data_home, monkeypatch
):
    embedded, embed = [], encoder.embed
    monkeypatch.setattr(
        encoder, "embed", lambda files, texts, *rest: embedded.extend(texts) or embed(files, texts, *rest)
    )
    for name in "ab":
        cli.json("prior", "fit", INVENTED, "--out", name, "--encoder", tiny_encoder)
    assert (tmp_path / "a/predictor.json").read_bytes() == (tmp_path / "b/predictor.json").read_bytes()
    for text in (embedded[0], "new", "new"):
        output = cli.json("prior", "predict", "a", "--text", text)
    assert (len(embedded), embedded[-1]) == (19, "new")
    (data_home / "embeddings-v1.sqlite").write_bytes(b"damaged" * 99)
    again = cli.json("prior", "predict", "a", "--text", "new")
    assert again["results"] == output["results"]
    assert sum("could not be used" in warning for warning in again["warnings"]) == 1


def test_a_query_far_from_every_anchor_task_is_flagged(cli, tmp_path):
    records = [
        run | ({"query": [*run["query"], 0]} if "query" in run else {}) for run in invented_runs(40, planted=True)
    ]
    cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", records), "--out", "p")
    queries = write_lines(tmp_path / "q.jsonl", [records[0], {"query": [0] * 8 + [1]}, {"query": [0] * 9}])
    output = cli.json("prior", "predict", "p", "--queries", queries, "--out", "run")
    assert [result["far"] for result in output["results"]] == [False, True, True]
    assert [result["closest_cosine"] for result in output["results"]] == [pytest.approx(1), 0, None]
    assert (output["results"][0]["anchors"][0]["task_id"], output["results"][1]["effective_anchors"]) == (
        "t0",
        pytest.approx(40),
    )
    assert "2 of 3 queries lie far" in output["warnings"][0]
    cli.json("export", "run", "report.md")
    assert (tmp_path / "report.md").read_text(encoding="utf-8").count("Unlike any past task") == 2


def test_a_journals_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record_run("~runs.jsonl", "one", CHAIN, **RUN)
    assert read_journal(tmp_path / "~runs.jsonl", Progress()).history.task_ids == ("one",)


def test_a_choice_is_one_graph_however_it_is_recorded(tmp_path, trained_prior):
    choice, journal = Selector(trained_prior).choose([1] * 8), tmp_path / "runs.jsonl"
    for task, topology in enumerate((choice.name, choice.edges, choice, choice.topology)):
        record_run(journal, task, topology, **RUN)
    history = read_journal(journal, Progress()).history
    assert (history.teams, history.team_names) == ((choice.topology,), (choice.name,))
    assert (history.task_ids, history.runs.team.tolist()) == (("0", "1", "2", "3"), [0] * 4)
    for topology, changes, advice in (
        (list(choice.edges), {}, '"n": agents'),
        (None, {}, "choice.topology"),
        (choice, {"utility": "good"}, "Correct the call"),
    ):
        with pytest.raises(AnchorscopeError, match=advice):
            record_run(journal, "a", topology, **RUN | changes)
