"""Every file that the prior reads: as people save it, past its limits, damaged, and from another version."""

import json
import random
import re
import shutil
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.prior import record_run, shape
from engine.prior.check.job import CheckRequest, check
from engine.prior.check.workload import read_profiles
from engine.prior.importing.job import ImportRequest, import_runs
from engine.prior.importing.recognition import is_run_table
from engine.prior.importing.table import read_table
from engine.prior.journal import MOST_LINES, read_journal
from engine.prior.method.codebook import Codebook
from engine.prior.method.heads import fit_predictor
from engine.prior.method.settings import Settings
from engine.prior.ranking.predict import PredictRequest, predict
from tests.engine.prior.journals import invented_runs, reseal
from tests.support import DATA, GOLDEN, read_json, write_lines

JOURNAL_V1, PRIOR_V2 = DATA / "saved/journal-v1/runs.jsonl", DATA / "saved/prior-v2"
RUNS = [
    {"task_id": task, "text": text, "topology": team, "utility": utility, "tokens": 900}
    for task, text in (("a", "Où est le café?"), ("b", "Déjà vu?"))
    for team, utility in (("solo", 0), ("débat", 1))
]


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def runs_of(history):
    return history.task_texts, history.team_names, history.runs.utility.tolist(), history.runs.cost.tolist()


def table(path):
    imported = import_runs(ImportRequest(path), Progress())
    if imported.bad_rows:
        raise AnchorscopeError(imported.bad_rows[0].message)
    return runs_of(imported.history)


def journal(path):
    return runs_of(read_journal(path, Progress()).history)


def queries(path):
    ranking = predict(PredictRequest(PRIOR_V2, queries=path), Progress())
    return [query.label for query in ranking.queries], ranking.to_json()["results"]


def predictor(path):
    return predict(PredictRequest(path), Progress()).answer().prior.tolist()


CSV = "".join(",".join(map(str, row)) + "\n" for row in (RUNS[0], *(run.values() for run in RUNS)))
READERS = {
    "table.csv": (table, CSV),
    "table.jsonl": (table, as_lines(RUNS)),
    "journal.jsonl": (journal, as_lines(RUNS)),
    "queries.jsonl": (queries, as_lines({"text": run["text"], "query": [1, run["utility"], 0, 0]} for run in RUNS)),
    "profiles.txt": (lambda path: read_profiles(path, 2), "[Rôle] Tu résous, puis vérifies.\nA critic.\n"),
    "predictor.json": (predictor, (GOLDEN / "predictor.json").read_text(encoding="utf-8")),
}


def as_array(text):
    items = [json.loads(line) if line.startswith("{") else line for line in text.splitlines()]
    return json.dumps(items, indent=1)


FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text.rstrip()}".encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "capitals": lambda text: re.sub("task_id|text|topology|utility|query", lambda key: key[0].upper(), text).encode(),
    "title": lambda text: f"Runs of May\n\n{text}".encode(),
    "JSON array": lambda text: as_array(text).encode(),
}
# What is said in place of the clean result. None marks a form that such a file cannot take.
OTHERWISE = {
    ("table.csv", "JSON array"): None,
    ("table.jsonl", "title"): "line 1 is not valid JSON",
    ("journal.jsonl", "capitals"): "missing required field `task_id`",
    ("journal.jsonl", "title"): "line 1 is not valid JSON",
    ("queries.jsonl", "capitals"): "the key text or query",
    ("queries.jsonl", "title"): "line 1 is not valid JSON",
    ("profiles.txt", "title"): "holds 3 profiles, and the graphs have 2 agents",
    ("predictor.json", "capitals"): "missing required field `query_dim`",
    ("predictor.json", "title"): "is not a prior",
    ("predictor.json", "JSON array"): None,
    **{(name, "semicolons"): None for name in READERS if name != "table.csv"},
}


@pytest.mark.parametrize(
    ("name", "form"), [(name, form) for name in READERS for form in FORMS if OTHERWISE.get((name, form), True)]
)
def test_a_file_as_people_save_it_gives_the_clean_result_or_its_cause(tmp_path, name, form):
    read, text = READERS[name]
    (clean := tmp_path / name).write_bytes(text.encode())
    (saved := tmp_path / f"Mes données {name.upper()}").write_bytes(FORMS[form](text))
    if cause := OTHERWISE.get((name, form)):
        with pytest.raises(AnchorscopeError, match=cause):
            read(saved)
    else:
        assert read(saved) == read(clean)


def test_a_fitted_folder_stays_strict_and_says_when_its_line_endings_changed(cli, tmp_path):
    for path in shutil.copytree(PRIOR_V2, tmp_path / "p").glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    for given in ("p", "p/predictor.json"):
        assert "nly its line endings" in cli.refusal("prior", "predict", given, "--text", "x")


@pytest.mark.parametrize("command", ["import", "check"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Runs.XLSX", "cannot be read as a workbook"),
        ("runs.parquet", "cannot be read as Parquet"),
        ("Runs.numbers", "Save its sheet of runs as CSV"),
    ],
)
def test_a_spreadsheets_own_file_that_cannot_be_read_is_named_as_one(cli, tmp_path, command, name, words):
    (tmp_path / name).write_bytes(b"PK\x03\x04\x00\x00")
    assert words in cli.refusal("prior", command, name)
    assert is_run_table(tmp_path / name)


@pytest.mark.parametrize(
    ("read", "start", "piece", "times", "cause"),
    [
        (read_table, "text,label,score\n", "1\n", MOST_LINES, "5,000,000 lines"),
        (read_table, "[", "{},", MOST_LINES + 1, "5,000,000 lines or objects"),
        (read_journal, "", "1\n", MOST_LINES + 1, "5,000,000 lines"),
        (read_table, "", "text,label," + "x," * 2000 + "\n", 1000, "2,000 columns"),
        (read_table, "", json.dumps(dict.fromkeys(range(2001), 1)) + "\n", 400, "2,000 columns"),
        (read_journal, '{"topology": ', "[", 10**6, "nested too deeply|holds no records"),
        (lambda path, _: read_profiles(path, 2), "", "x", 2**24 + 1, "the limit is 16.8 MB"),
    ],
    ids=["rows", "items", "journal", "columns", "fields", "nesting", "profiles"],
)
def test_a_file_past_a_limit_is_refused_in_little_more_memory_than_its_text(tmp_path, read, start, piece, times, cause):
    (path := tmp_path / "big").write_bytes(start.encode() + piece.encode() * times)
    tracemalloc.start()
    try:
        with pytest.raises(AnchorscopeError, match=cause):
            read(path, Progress())
        assert tracemalloc.get_traced_memory()[1] < 8 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_a_prior_too_large_to_be_read_again_is_not_fitted():
    history = read_journal(JOURNAL_V1, Progress()).history
    directions = np.broadcast_to(np.float32(1), (2, 25_000_000))
    with pytest.raises(AnchorscopeError, match="the limit is 50,000,000"):
        fit_predictor(history, directions, Codebook.from_history(history, 16), Settings())


def test_blank_lines_after_a_record_do_not_stall_recognition(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"text": "q", "label": "a", "score": 1}' + "\n" * 60_000)
    assert is_run_table(path)


_VALUE = re.compile(rb'"[^"\n]*":?|-?[\d.]+|true|false|null|\[\d+, ?\d+\]')
_ODD_VALUES = rb'0 -1 65 1e39 1e308 1e-320 null true "" [] {} [[]] "\ud800" " , ' + b"\n \0 \xff " + b"9" * 400


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["table.csv", "queries.jsonl", "predictor.json", "runs", "fit.json", "codebook.json"])
def test_a_damaged_file_gives_a_result_or_a_clear_refusal(tmp_path, name):
    def checked(path):
        if path.name != "runs":  # a folder is damaged under a manifest that matches, so that its parts are read
            reseal(path := path.parent)
            predict(PredictRequest(path, queries=GOLDEN / "queries.jsonl"), Progress()).summary()
        elif read_journal(path, Progress()).unembedded:
            return
        check(CheckRequest(path, kernel_only=True), Progress()).to_json()

    read, text = READERS.get(name, (checked, as_lines(invented_runs(12, planted=True, teams=2))))
    path = tmp_path / name
    if name in ("fit.json", "codebook.json"):
        text = (path := shutil.copytree(PRIOR_V2, tmp_path / "p") / name).read_text(encoding="utf-8")
    data, draw, results = text.encode(), random.Random(0), 0
    for value in draw.choices([found for found in _VALUE.finditer(data) if not found[0].endswith(b":")], k=60):
        path.write_bytes(data[: value.start()] + draw.choice(_ODD_VALUES.split(b" ")) + data[value.end() :])
        with suppress(AnchorscopeError):
            read(path)
            results += 1
    assert 0 < results < 60 or name == "codebook.json"  # which must agree with the fit


@pytest.mark.filterwarnings("error")
def test_a_huge_direction_in_a_folder_does_not_overflow_its_check(tmp_path):
    path = shutil.copytree(PRIOR_V2, tmp_path / "p") / "predictor.json"
    path.write_text(re.sub(r'(?<="direction":\[)[^,]*', "3e38", path.read_text(encoding="utf-8")))
    fit = read_json(path := path.with_name("fit.json"))
    path.write_text(json.dumps(fit | {"task_texts": ["same"] * len(fit["task_ids"])}))
    reseal(path.parent)
    assert "norm is not 1" in check(CheckRequest(path.parent, kernel_only=True), Progress()).warnings[0]


def test_a_saved_journal_keeps_opening_and_taking_runs(tmp_path):
    shutil.copy(JOURNAL_V1, path := tmp_path / "runs.jsonl")
    record_run(path, "7", "solo", utility=1, cost=0.5, cost_unit="USD", query=[0, 1])
    found = read_journal(path, Progress())
    assert (found.embedder, found.history.cost_unit, found.history.task_ids) == ("makers/first", "USD", ("a", "7"))
    assert found.history.teams == (shape("chain", 3), "solo", shape("star", 3))
    assert found.directions().tolist() == [[1, 0], [0, 1]]
    texts, names = ("Où est le café?", ""), ("relay", "solo", "star")
    assert runs_of(found.history) == (texts, names, [1, 0.25, 0, 1], [0.02, 0.005, 0.03, 0.5])


def test_a_newer_journal_is_neither_read_nor_added_to(cli, tmp_path):
    path = write_lines(tmp_path / "r.jsonl", [RUNS[0] | {"journal_version": 1}, {"task_id": "a", "journal_version": 2}])
    assert re.search("line 2 has format version 2.*Upgrade", cli.refusal("prior", "check", path))
    with pytest.raises(AnchorscopeError, match="Upgrade"):
        record_run(path, "c", "solo", utility=1, tokens=1, text="x")


def test_a_saved_folder_keeps_opening_whole(cli):
    assert cli.json("audit", PRIOR_V2)["verdict"] == "verified"
    result = cli.json("prior", "predict", PRIOR_V2, "--queries", GOLDEN / "queries.jsonl")["results"][0]
    assert result["heads"]["kernel"][0] == pytest.approx(0.62012553, abs=1e-5)
    assert (result["prior"][0], result["candidates"][0]["score"]) == pytest.approx((0.317386, 0.827628), abs=1e-5)
    ours, theirs = (
        cli.json("prior", "check", *given) for given in ([PRIOR_V2], [GOLDEN / "records.jsonl", "--repeats", "sum"])
    )
    assert ours["configurations"] == theirs["configurations"]


def test_a_newer_folder_is_refused_as_newer_whatever_fields_it_has(cli, tmp_path):
    path = shutil.copytree(PRIOR_V2, tmp_path / "p") / "prior-manifest.json"
    path.write_text(json.dumps(read_json(path) | {"version": 4, "signature": "x"}))
    assert re.search("format version 4.*Upgrade", cli.refusal("prior", "check", "p"))
