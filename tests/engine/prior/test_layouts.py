"""Tables as people have them: wide, from a harness, binary or in several files, and with columns that compete."""

import datetime
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.opening import FormInput, as_one_table, open_path
from engine.prior import record_run
from engine.prior.importing.job import ImportRequest, import_runs
from engine.prior.journal import read_journal
from engine.prior.ranking.past_runs import open_journal
from tests.engine.prior import tables
from tests.engine.prior.journals import TEAMS
from tests.engine.prior.tables import SCORES, expected, long_rows, runs_in, wide_rows, write_csv
from tests.support import read_lines, shared, write_lines

LARGE, SMALL = SCORES
BY_FILE = {(text, model[5:]): run for (text, model), run in expected().items()}
TOKENS = {LARGE: 100, SMALL: 101}


def read(table, *more, **options):
    return import_runs(ImportRequest.of({"table": table, "more_tables": more} | options), Progress())


@pytest.fixture
def from_text(tmp_path):
    def run(text, /, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read(tmp_path / "t.csv", **options)

    return run


@pytest.mark.parametrize(
    ("score", "cost", "unit"),
    [
        ("{}", "{}|total_cost", "units"),
        ("{}_score", "{}_cost", "units"),
        ("score_{}", "cost_usd_{}", "USD"),
        ("{} Correct", "{} Cost (€)", "EUR"),
        ("{} (accuracy)", "Latency ({})", "seconds"),
        ("{}.score", "{}.cost", "units"),
        ("{}", "", "runs"),
        ("score_{}", "", "runs"),
    ],
)
def test_a_wide_table_is_read_with_no_flags_however_its_columns_are_spelled(tmp_path, score, cost, unit):
    imported = read(path := write_csv(tmp_path / "t.csv", wide_rows(score, cost)))
    assert (runs_in(imported.history), imported.mapping.cost_unit) == (expected() if cost else expected(None), unit)
    assert ["quality alone" in warning for warning in imported.warnings] == ([] if cost else [True])
    assert open_path(path, Progress()) == FormInput("journal", path)


def test_the_preview_says_that_a_table_is_wide_and_names_its_models(cli, tmp_path):
    write_csv(tmp_path / "t.csv", wide_rows())
    words = " ".join(cli("prior", "import", "t.csv").out.split())
    assert f"wide table, with a score and a cost column for each of 2 models: {LARGE} and {SMALL}." in words
    by_hand = cli.json("prior", "import", "t.csv", "--utility", LARGE, "--label", "oracle_model_to_route_to")
    assert "looks wide" in by_hand["warnings"][0]


def test_nine_real_models_are_imported():
    imported = read(shared("routing/nine-models.csv"))
    assert (imported.history.amounts, imported.warnings) == ("21,186 runs of 2,354 tasks under 9 configurations", ())


def test_an_empty_score_is_no_run_and_an_empty_cost_is_a_bad_one(from_text):
    imported = from_text("prompt,a,a_cost,b,b_cost\np,1,2,,\nq,NA,2,0,3\nr,1,,1,3\n")
    assert runs_in(imported.history) == {("p", "a"): (1, 2), ("q", "b"): (0, 3), ("r", "b"): (1, 3)}
    [bad] = imported.bad_rows
    assert bad.message == "t.csv line 4, for a: MODEL_cost is empty; write 0 if the run was free."


def test_a_wide_tables_row_of_averages_is_no_task(from_text):
    imported = from_text("prompt,a,b\np,1,0\nq,0,0\nAverage,0.5,0\n")
    assert (imported.history.task_texts, "line 4 sums up" in imported.warnings[0]) == (("p", "q"), True)
    with pytest.raises(AnchorscopeError, match="holds no runs"):
        from_text("prompt,a,b\nAverage,0.5,0\n")


def test_a_column_that_may_be_a_model_is_not_left_out_in_silence(from_text):
    assert "no costs for 'c'" in from_text("prompt,a,a_cost,b,b_cost,c\np,1,2,0,3,1\n").warnings[0]
    text = "prompt,a,b,c\np,1,0,7\nq,0,1,9\n"
    assert "numbers in 'c'" in from_text(text).warnings[0]
    assert from_text(text, models=["c", "a"], utility_max=10).history.team_names == ("c", "a")
    with pytest.raises(AnchorscopeError, match="no column of scores for the model 'd'"):
        from_text(text, models=["d"])


def test_a_wide_table_may_have_two_costs_for_each_model(from_text):
    head = "prompt,a,b,a_input_tokens,a_output_tokens,b_input_tokens,b_output_tokens,a_seconds,b_seconds\n"
    imported = from_text(text := head + "p,1,0,10,5,20,6,1,2\n")
    assert (imported.history.runs.cost.tolist(), "'MODEL_seconds' (--cost)" in imported.warnings[0]) == ([15, 26], True)
    assert from_text(text, cost="MODEL_seconds").history.runs.cost.tolist() == [1, 2]


def test_further_measures_of_a_run_are_not_models(from_text):
    imported = from_text("question,model,score_match,score_judge\np,a,1,0\np,b,0,0\n")
    assert (imported.history.team_names, "'score_judge' (--utility)" in imported.warnings[0]) == (("a", "b"), True)


def test_inspects_samples_are_read_with_their_grades_and_usage(tmp_path):
    imported = read(path := write_csv(tmp_path / "t.csv", tables.inspect_rows()))
    assert (runs_in(imported.history), imported.warnings) == (expected(TOKENS), ())
    assert open_path(path, Progress()) == FormInput("journal", path)
    retyped = [{name.replace("_", " ").title(): cell for name, cell in row.items()} for row in tables.inspect_rows()]
    assert runs_in(read(write_csv(path, retyped)).history) == expected(TOKENS)
    assert read(write_csv(path, tables.inspect_rows("CPN"))).history.runs.utility.tolist() == [1, 0.5, 0] * 2


def test_logged_samples_are_read_as_files_or_as_their_folder(tmp_path):
    files = tables.logged_samples(folder := tmp_path / "out")
    for given in ([folder], files, sorted(folder.glob("*/*"))):
        assert runs_in(read(*given).history) == expected(None)
    assert open_path(folder, Progress()) == FormInput("journal", folder)
    assert open_path(files[0], Progress()) == FormInput("journal", files[0])


def test_the_model_of_logged_samples_is_named_by_the_results_or_else_by_the_folder(tmp_path):
    first, second = tables.logged_samples(tmp_path)
    renamed = first.parent.rename(tmp_path / "may") / first.name
    next(second.parent.glob("results_*")).unlink()
    assert read(renamed, second).history.team_names == (LARGE, SMALL)


def test_logged_tasks_keep_their_own_ids_metrics_and_first_filter(tmp_path):
    tables.logged_samples(tmp_path / "out")
    sums = [f"What is {number} plus 1?" for number in range(3)]
    tables.logged_samples(tmp_path / "out", "sums", sums, ["exact_match"], ["strict", "flexible"])
    imported = read(tmp_path / "out")
    assert imported.history.amounts == "12 runs of 6 tasks under 2 configurations"
    assert (imported.history.runs.utility.sum(), "'exact_match,flexible'" in imported.warnings[0]) == (8, True)


def test_llmrouterbenchs_files_are_read_in_dollars(tmp_path):
    files = tables.router_bench_files(tmp_path / "bench")
    imported = read(tmp_path / "bench")
    assert (runs_in(imported.history), imported.mapping.cost_unit, imported.warnings) == (expected(), "USD", ())
    assert open_path(files[0], Progress()) == FormInput("journal", files[0])
    files[0].write_text(files[0].read_text().replace("0.5", "NaN"))
    with pytest.raises(AnchorscopeError, match="it holds NaN"):
        read(*files)


def test_files_are_named_by_what_differs_in_their_paths(cli, tmp_path):
    files = tables.file_for_each_model(tmp_path / "runs")
    output = cli.json("prior", "import", *files, "--out", "runs/j.jsonl")
    assert (runs_in(read_journal(tmp_path / "runs/j.jsonl", Progress()).history), output["warnings"]) == (BY_FILE, [])
    assert ImportRequest.of_command(output["provenance"]["command"]).more_tables == (files[1],)
    assert runs_in(read(tmp_path / "runs", files[0]).history) == BY_FILE  # with neither the journal nor a file twice
    assert as_one_table(files) == FormInput("journal", files[0], more_paths=(files[1],))


def test_a_folder_for_each_model_may_hold_a_file_for_each_data_set(tmp_path):
    for model in SCORES:
        first, *rest = long_rows([model])
        write_csv(tmp_path / "runs" / model[5:] / "french.csv", [first])
        write_csv(tmp_path / "runs" / model[5:] / "english.csv", rest)
    (tmp_path / "runs/settings.json").write_text('{"seed": 1}')
    imported = read(tmp_path / "runs")
    assert (runs_in(imported.history), ["settings.json" in words for words in imported.warnings]) == (BY_FILE, [True])


def test_files_may_spell_their_columns_differently_and_a_bad_row_names_its_file(tmp_path):
    (tmp_path / "a.csv").write_text("question,model,correct\np,big,yes\n")
    (tmp_path / "b.csv").write_text("Question;Score\np;0,5\nq;1\nr;x\n")
    imported = read(tmp_path / "a.csv", tmp_path / "b.csv")
    assert runs_in(imported.history) == {("p", "big"): (1, 1), ("p", "b"): (0.5, 1), ("q", "b"): (1, 1)}
    assert imported.bad_rows[0].message.startswith("b.csv line 4")


def test_tables_of_documents_are_not_opened_together_as_runs(tmp_path):
    texts = [write_csv(tmp_path / f"d/{name}.csv", [{"id": name, "text": name, "score": 1}]) for name in "ab"]
    classes = write_csv(tmp_path / "c.csv", [{"text": "The tea was cold.", "toxic": 0, "spam": 1}])
    assert as_one_table(texts) is None
    write_csv(tmp_path / "notes/runs.csv", wide_rows()).with_name("notes.md").write_text("The runs of May.")
    assert {open_path(path, Progress()).role for path in (tmp_path / "d", tmp_path / "notes", classes)} == {"corpus"}


def test_parquet_is_read_with_its_own_types(tmp_path):
    rows = [row | {"when": datetime.date(2026, 5, 4), "usage": {"note": b"\xff"}} for row in wide_rows()]
    rows = [row | {LARGE: bool(row[LARGE]), f"{SMALL}|total_cost": Decimal("0.01")} for row in rows]
    rows.append(rows[0] | {"sample_id": "q.9", LARGE: None, SMALL: float("nan")})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "t.parquet")
    assert (runs_in(read(path).history), read(path).bad_rows) == (expected(), ())
    assert open_path(path, Progress()) == FormInput("journal", path)
    assert runs_in(read(path.rename(tmp_path / "part-0")).history) == expected()


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in ([], ["Runs of May"], [], list(rows[0]), *(list(row.values()) for row in rows)):
            sheet.append([None, *row] if row else [])
    workbook.save(path)
    return path


def test_a_workbook_is_read_below_its_title_and_says_which_sheet(tmp_path):
    rows = [*long_rows(model=str), {"question": "Why?", "score": "maybe", "cost": 1, "model": SMALL}]
    imported = read(write_workbook(tmp_path / "t.xlsx", {"Notes": [{"by": "me", "on": "Monday"}] * 9, "Runs": rows}))
    assert (runs_in(imported.history), "'Runs' was read and not 'Notes'" in imported.warnings[0]) == (expected(), True)
    assert imported.bad_rows[0].message.startswith("t.xlsx sheet 'Runs' row 11: score is 'maybe'")


def test_a_workbook_may_be_wide_or_have_a_sheet_for_each_model(tmp_path):
    assert runs_in(read(write_workbook(tmp_path / "w.xlsx", {"Runs": wide_rows()})).history) == expected()
    sheets = {model[5:]: long_rows([model]) for model in SCORES}
    assert runs_in(read(write_workbook(tmp_path / "t.xlsx", sheets)).history) == BY_FILE


def test_an_opendocument_sheet_is_read(tmp_path):
    rows = long_rows(model=str)
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = ("".join(map(cell.format, row)) for row in (rows[0], *(row.values() for row in rows)))
    body = "".join(f"<table:table-row>{line}</table:table-row>" for line in lines)
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml", f'<office:body><table:table table:name="Runs">{body}</table:table></office:body>'
        )
    assert runs_in(read(tmp_path / "t.ods").history) == expected()


def test_a_local_model_is_free_and_a_stray_zero_is_pointed_out(from_text, tmp_path):
    text = "text,model,score,cost_usd\np,local,1,0\nq,local,1,0\np,paid,1,2\n"
    assert (from_text(text).history.runs.cost.tolist(), from_text(text).warnings) == ([0, 0, 2], ())
    assert "0 in 1 of the 2 runs of 'paid'" in from_text(text + "q,paid,1,0\n").warnings[0]
    for name, cost in (("tokens", {"tokens": 0}), ("money", {"cost": 0, "cost_unit": "USD"})):
        record_run(tmp_path / name, "t", "local", text="Why?", utility=1, **cost)
        assert read_journal(tmp_path / name, Progress()).history.runs.cost.tolist() == [0]


@pytest.mark.parametrize(
    ("columns", "cells", "first", "second", "flag"),
    [
        ("question,team,correct,score", "p,a,yes,0", "correct", "score", "--utility"),
        ("question,team,score,tokens,cost_usd", "p,a,1,5,0.1", "tokens", "cost_usd", "--cost"),
        ("question,prompt,team,score", "p,Answer p,a,1", "question", "prompt", "--text"),
    ],
)
def test_two_columns_that_fit_are_both_named_with_the_flag(from_text, columns, cells, first, second, flag):
    warning = from_text(text := f"{columns}\n{cells}\n").warnings[0]
    assert (warning.startswith(f"{first!r} and {second!r}"), warning.endswith(f"{second!r} ({flag}).")) == (True, True)
    assert warning not in from_text(text, **{flag[2:]: second}).warnings


def test_a_column_whose_cells_do_not_fit_is_no_rival(from_text):
    imported = from_text("question,label,model,correct,score,tokens\np,B,a,B,1,5\np,B,b,B,0,5\nq,D,a,D,1,5\n")
    assert ([*imported.mapping.columns.values()], imported.warnings) == (["question", "model", "score", "tokens"], ())


def test_two_columns_of_configurations_are_joined(from_text):
    text = "question,model,method,correct,tokens\nQ,small,solo,0,100\nQ,large,solo,1,100\nQ,small,pair,1,300\n"
    imported = from_text(text)
    assert imported.history.team_names == ("solo / small", "solo / large", "pair / small")
    assert "'method' and 'model'" in imported.warnings[0]
    assert "differ in 'model'" in from_text(text, label="method").warnings[0]


def test_repeats_that_differ_in_a_setting_name_it_and_can_be_told_apart(from_text):
    text = "question,model,heat,seed,score,tokens\n" + "".join(f"Q,a,{h},{s},1,5\n" for h in (0, 1) for s in (1, 2))
    [warning] = from_text(text).warnings
    assert ("differ in 'heat', which" in warning, "'model+heat' (--label)" in warning) == (True, True)
    imported = from_text(text, label="model+heat")
    assert (imported.history.team_names, imported.warnings) == (("a / 0", "a / 1"), ())


def test_an_id_with_many_texts_is_not_the_task(from_text):
    rows = "".join(f"run-{model},{task},Q{task},{model},1,5\n" for model in "ab" for task in range(3))
    imported = from_text("task_id,id,question,model,score,tokens\n" + rows)
    assert (imported.mapping.columns["task_id"], imported.history.task_count, imported.bad_rows) == ("id", 3, ())
    assert "'task_id' has ids with several texts" in imported.warnings[0]


def test_a_table_that_imports_as_it_stands_is_checked_and_fitted_with_its_warnings(cli, tmp_path, planted_journal):
    rows = [
        {"id": run["task_id"], "embedding": run.get("query"), "model": "abc"[TEAMS.index(run["topology"])]}
        | {"correct": run["utility"], "tokens": run["tokens"], "seconds": 2}
        for run in read_lines(planted_journal)
    ]
    write_lines(tmp_path / "t.jsonl", rows)
    [warning] = cli.json("prior", "import", "t.jsonl", "--out", "j.jsonl")["warnings"]
    for source in ("t", "j"):
        fitted = cli.json("prior", "fit", f"{source}.jsonl", "--out", source)
        assert (warning in fitted["warnings"]) == (source == "t")
    assert (tmp_path / "t/predictor.json").read_bytes() == (tmp_path / "j/predictor.json").read_bytes()
    assert warning in cli.json("prior", "check", "t.jsonl", "--kernel-only")["warnings"]


def test_a_folder_of_tables_stands_in_for_a_journal(tmp_path):
    tables.router_bench_files(tmp_path / "bench")
    assert runs_in(open_journal(tmp_path / "bench", Progress())[0].history) == expected()


@pytest.mark.parametrize("text", ["text,model,score\np,a,1\np,b,x\n", "text,model,score\np,a,50\np,b,70\n"])
def test_a_table_that_needs_a_decision_is_sent_to_the_importer(cli, tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    for command in (("check", "t.csv"), ("fit", "t.csv", "--out", "p")):
        assert "Import it first: anchorscope prior import t.csv" in cli.refusal("prior", *command)


@pytest.mark.parametrize(
    ("head", "cells", "cost"),
    [
        ("input_cost,output_cost", "1,2", 3),
        ("Prompt cost ($),Completion cost ($)", "1,2", 3),
        ("input_cost,output_cost,total_cost", "1,2,4", 4),
    ],
)
def test_the_parts_of_a_cost_are_added_up_only_in_one_unit(from_text, head, cells, cost):
    imported = from_text(f"question,model,score,{head}\nWhy?,a,1,{cells}\n")
    assert (imported.history.runs.cost.tolist(), imported.warnings) == ([cost], ())


def test_the_price_of_the_prompt_alone_is_not_taken_for_the_cost(from_text):
    imported = from_text("question,model,score,input_cost,output_tokens\nWhy?,a,1,3,200\n")
    [warning] = imported.warnings
    assert (imported.mapping.columns.keys() & {"cost", "extra_cost"}, "'input_cost'" in warning) == (set(), True)


def test_a_cost_that_was_not_read_is_named(from_text):
    [warning] = from_text("question,a_score,b_score,a_cost\nWhy?,1,0,2\n").warnings
    assert ("'a_cost'" in warning, "zeros for a free one" in warning) == (True, True)


def test_a_table_on_another_scale_names_the_flag_that_it_needs(cli, tmp_path):
    (tmp_path / "t.csv").write_text("question,model,score\nWhy?,a,9\nWhy?,b,7\n")
    assert "--utility-max" in cli.refusal("prior", "check", "t.csv")
