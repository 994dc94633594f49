import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.opening import FormInput, open_path
from engine.prior.importing.job import ImportRequest, import_runs
from engine.prior.importing.recognition import is_run_table
from engine.prior.journal import read_journal
from tests.engine.prior.journals import TEAMS, invented_runs
from tests.support import GOLDEN, read_lines, write_lines

CLEAN = (
    "task,question,config,score,tokens\n"
    "1,Où est le café?,solo,1,1200\n"
    "1,Où est le café?,debate,0.5,3400\n"
    '2,"Add 2, then 3",solo,0,900\n'
)
JOURNAL = [
    {"task_id": "1", "text": "Où est le café?", "topology": "solo", "utility": 1, "tokens": 1200},
    {"task_id": "1", "topology": "debate", "utility": 0.5, "tokens": 3400},
    {"task_id": "2", "text": "Add 2, then 3", "topology": "solo", "utility": 0, "tokens": 900},
]
NESTED = [
    {
        "id": 1,
        "prompt": "Où est le café?",
        "method": "solo",
        "passed": True,
        "usage": {"input_tokens": 1000, "output_tokens": 200},
    },
    {"id": 1.0, "method": "debate", "passed": 0.5, "usage": {"input_tokens": 3000, "output_tokens": 400}},
    {
        "id": 2,
        "prompt": "Add 2, then 3",
        "method": "solo",
        "passed": False,
        "usage": {"input_tokens": 900, "output_tokens": 0},
    },
]
SAVED_FORMS = {
    "clean": CLEAN.encode(),
    "UTF-16 and tabs": CLEAN.replace(",", "\t").replace("2\t then", "2, then").encode("utf-16"),
    "title and blank rows": ("Runs of May,,,,\nExported, by hand\n\n" + CLEAN.replace("\n2", "\n,,,,\n\n2")).encode(),
    "continental": (
        "sep=;\nTask;Question;CONFIG;Score;Total Tokens\n1;Où est le café?;solo;1;1.200\n"
        "1;;debate;0,5;3.400\n2;Add 2, then 3;solo;0;900\n"
    ).encode(),
    "words and percentages": CLEAN.replace(",1,1200", ',PASS,"1,200"')
    .replace("0.5", "50%")
    .replace(",0,", ",no,")
    .encode(),
    "full-width digits": CLEAN.replace("0.5", "\uff15\uff10\uff0e\uff10\uff05").encode(),  # 50.0%
    "JSON Lines": "\n".join(map(json.dumps, NESTED)).encode(),
    "JSON array": json.dumps(NESTED, indent=1).encode(),
}


@pytest.fixture
def imported(cli, tmp_path):
    def run(text, *options, status=0):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        output = cli.json("prior", "import", "t.csv", "--out", "j.jsonl", "--force", *options, status=status)
        return output, read_lines(tmp_path / "j.jsonl")

    return run


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_gives_the_same_journal_however_it_was_saved(imported, tmp_path, form):
    assert imported(SAVED_FORMS[form])[1] == JOURNAL
    assert is_run_table((tmp_path / "t.csv").rename(tmp_path / "no suffix"))


def test_bad_rows_are_listed_by_line_and_the_rest_are_kept(cli, imported):
    bad = [
        ("3,New,solo,maybe,5", "'maybe'"),
        ("3,,solo,7,5", "--utility-max"),
        ("3,,solo,1,", "tokens is empty"),
        ("3,,solo,1,-4", "negative"),
        ("3,,solo,1,2.5", "whole number"),
        ("3,,,1,5", "config is empty"),
        ("3,a,b,solo,1,5", "6 cells"),
        ('3,"a"b,solo,1,5', "quote"),
        ("4,,solo,1,5", "neither query nor text"),
    ]
    output, journal = imported(CLEAN + "".join(f"{row}\n" for row, _ in bad) + "3,,solo,1,5\n", status=1)
    for line, (found, (_, cause)) in enumerate(zip(output["bad_rows"], bad, strict=True), 5):
        assert (found["line"], f"line {line}" in found["message"], cause in found["message"]) == (line, True, True)
    assert journal == [*JOURNAL, {"task_id": "3", "text": "New", "topology": "solo", "utility": 1, "tokens": 5}]
    assert cli("prior", "import", "t.csv").out.count("t.csv line") == len(bad)


def test_a_name_in_another_spelling_is_the_same_configuration_and_says_so(cli, tmp_path, imported):
    output, journal = imported(CLEAN.replace(",solo,0", ",SOLO. ,0"))
    assert (journal, output["warnings"]) == (JOURNAL, ["The configuration 'SOLO.' was read as 'solo'."])
    write_lines(tmp_path / "r.jsonl", [*JOURNAL, JOURNAL[0] | {"topology": "Solo"}])
    assert "look alike" in cli.json("prior", "check", "r.jsonl")["warnings"][0]


def test_a_broken_json_line_is_one_bad_row(imported):
    first, *rest = map(json.dumps, NESTED)
    output, journal = imported("\n".join(["# May", first, '{"id": ', "[1]", *rest]), status=1)
    assert ([bad["line"] for bad in output["bad_rows"]], journal) == ([1, 3, 4], JOURNAL)


def test_an_empty_object_is_a_blank_row(cli, tmp_path, imported):
    assert imported("\n".join(map(json.dumps, [{}, *NESTED, {"id": None}])))[1] == JOURNAL
    assert "holds no rows" in cli.refusal("prior", "import", write_lines(tmp_path / "t.jsonl", [{}, {}]))


def test_columns_of_any_name_are_mapped_and_a_missing_one_is_asked_for(cli, tmp_path, imported):
    text = "Frage,Art,Note,Dauer\nWhy?,Chain,8,1.5\nWhy?,mine,10,0.25\n"
    options = ("--text", "frage", "--topology", "Art", "--utility", "Note", "--cost", "Dauer", "--cost-unit", "seconds")
    _, (first, second) = imported(text, *options, "--utility-max", 10, "--agents", 4)
    assert (first["topology"], first["utility"], first["cost"], first["cost_unit"]) == (TEAMS[1], 0.8, 1.5, "seconds")
    assert (second["topology"], second["task_id"]) == ("mine", first["task_id"])
    assert (
        "(--text) or the model or team (--label) or the score (--utility). Choose from: Frage, Art, Note, Dauer"
        in cli.refusal("prior", "import", "t.csv")
    )
    assert "no column called 'Zeit'" in cli.refusal("prior", "import", "t.csv", "--cost", "Zeit")
    assert "None of the 2 rows" in cli.refusal(
        "prior", "import", "t.csv", *options[:4], "--utility", "Art", "--out", "other.jsonl"
    )
    assert not (tmp_path / "other.jsonl").exists()
    assert "is an input" in cli.refusal("prior", "import", "t.csv", "--out", "t.csv", "--force")


@pytest.mark.parametrize(
    ("cost", "unit"), [("Spend (€)", "EUR"), ("Duration [min]", "minutes"), ("Tokens (all)", "tokens")]
)
def test_a_spreadsheets_own_words_are_guessed_whatever_unit_follows_them(imported, cost, unit):
    output, _ = imported(f"Run #;Ticket;Request;Crew;Passed?;{cost}\n1;T-1;Why?;Solo;Yes;3\n")
    assert ([*output["columns"].values()], output["cost_unit"]) == (
        ["Ticket", "Request", "Crew", "Passed?", cost],
        unit,
    )


def test_money_is_read_and_a_number_that_could_mean_two_things_is_not_guessed(imported):
    head = "question;config;score;cost ($)\n"
    assert [run["cost"] for run in imported(head + "a;x;1;$1,234\nb;x;1;0,5\n")[1]] == [1.234, 0.5]
    assert [run["cost"] for run in imported(head + "a;x;1;$1,234\nb;x;1;0.5\n")[1]] == [1234, 0.5]
    output, _ = imported(head + "a;x;1;$1,234\nb;x;1;2\n", status=1)
    assert (output["cost_unit"], "1.234 or 1234" in output["bad_rows"][0]["message"]) == ("USD", True)


@pytest.mark.parametrize(
    "cell",
    [json.dumps(TEAMS[1]), str(TEAMS[1]), "[(0, 1), (1, 2), (2, 3)]", "[[0,1,0,0],[0,0,1,0],[0,0,0,1],[0,0,0,0]]"],
)
def test_a_graph_and_a_vector_are_read_from_their_cells(imported, cell):
    _, [run] = imported(f"query\tgraph\tutility\ttokens\n[0.5, 1]\t{cell}\t1\t9\n", "--agents", 4, "--embedder", "mine")
    assert (run["topology"], run["query"], run["embedder"]) == (TEAMS[1], [0.5, 1], "mine")


def test_a_table_without_texts_or_costs_is_imported_with_warnings(imported):
    output, journal = imported("id,method,correct\na,x,yes\n")
    assert journal == [{"task_id": "a", "text": "a", "topology": "x", "utility": 1, "cost": 1, "cost_unit": "runs"}]
    assert len(output["warnings"]) == 2


def test_names_and_seconds_fit_and_check_as_graphs_and_tokens_do(cli, tmp_path, planted_journal):
    rows = [
        {"id": run["task_id"], "embedding": run.get("query"), "config": "abc"[TEAMS.index(run["topology"])]}
        | {"correct": run["utility"], "seconds": run["tokens"] / 1000}
        for run in read_lines(planted_journal)
    ]
    table = write_lines(tmp_path / "t.jsonl", rows)
    assert cli.json("audit", table, status=3)["kind"] == "run_table"
    cli.json("prior", "import", table, "--out", "j.jsonl")
    ours, theirs = (cli.json("prior", "check", path, "--kernel-only") for path in ("j.jsonl", planted_journal))
    assert ours["query_matters"]["kernel"]["interval"] == pytest.approx(theirs["query_matters"]["kernel"]["interval"])
    cli.json("prior", "fit", "j.jsonl", "--out", "p", "--head", "mlp")
    tasks = read_lines(planted_journal)[:30:3]
    results = cli.json("prior", "predict", "p", "--queries", write_lines(tmp_path / "q.jsonl", tasks))["results"]
    assert [result["chosen"]["topology"] for result in results] == ["abc"[task["kind"]] for task in tasks]


def test_a_name_that_never_succeeded_adds_weight_to_no_code(cli, tmp_path):
    records = invented_runs(6, planted=False)
    losers = [run | {"topology": "loser", "utility": 0, "query": None} for run in records[::3]]
    for name, runs in (("with", records + losers), ("without", records)):
        cli.json("prior", "fit", write_lines(tmp_path / "r.jsonl", runs), "--out", name, "--cost-weight", 0)
    assert (tmp_path / "with/predictor.json").read_bytes() == (tmp_path / "without/predictor.json").read_bytes()


def test_a_spreadsheets_text_export_is_sent_to_the_importer(cli, tmp_path):
    (tmp_path / "t.txt").write_text("Frage\tArt\tNote\nWhy?\ta\t1\n", encoding="utf-16")
    assert "prior import t.txt" in cli.refusal("prior", "check", "t.txt")


def test_journals_and_other_files_are_not_taken_for_tables(tmp_path, imported, queries):
    imported("id,method,correct,seconds\na,x,yes,2\n")
    (tmp_path / "notes.txt").write_text("The task, the method and the score.\n")
    for path in (
        GOLDEN / "records.jsonl",
        GOLDEN / "predictor.json",
        tmp_path / "j.jsonl",
        tmp_path / "notes.txt",
        queries,
        tmp_path,
    ):
        assert not is_run_table(path)


def test_an_id_on_every_row_is_not_taken_for_the_tasks(imported):
    text = "id,prompt,method,success,tokens\n0,Why?,a,1,5\n1,Why?,b,0,5\n2,How?,a,1,5\n3,How?,b,1,5\n"
    output, _ = imported(text)
    assert (output["tasks"], "'id' differs on every row" in output["warnings"][0]) == (2, True)
    output, _ = imported(text, "--task-id", "id")
    assert (output["tasks"], "2 tasks had the 'prompt' of another" in output["warnings"][0]) == (4, True)


def test_a_text_pasted_with_other_spacing_is_the_same_task(imported):
    output, journal = imported('text,label,score\nOù ça?,a,WAHR\n"Ou\u0300\n\u00a0ça?",b,FAUX\n')
    assert (output["tasks"], [run.get("text") for run in journal]) == (1, ["Où ça?", None])
    assert [run["utility"] for run in journal] == [1, 0]


def test_a_repeated_column_name_is_pointed_out(imported):
    text = "text,label,score,score,tokens\nq,a,1,0,10\n"
    assert "choose 'score (4)'" in imported(text)[0]["warnings"][0]
    output, [run] = imported(text, "--utility", "score (4)")
    assert (output["warnings"], run["utility"]) == ([], 0)


def test_a_second_text_for_a_task_is_a_bad_row(imported):
    output, journal = imported(CLEAN + "1,Another question,chain,1,5\n", status=1)
    assert (journal, "an earlier row of the task '1'" in output["bad_rows"][0]["message"]) == (JOURNAL, True)


def test_currencies_are_not_pooled(imported):
    text = "text,label,score,cost\nq,a,1,£3\nq,b,1,€0.02\nq,c,1,0.05 EUR\n"
    for options, unit, costs in (((), "EUR", [0.02, 0.05]), (("--cost-unit", "GBP"), "GBP", [3])):
        output, journal = imported(text, *options, status=1)
        assert (output["cost_unit"], [run["cost"] for run in journal]) == (unit, costs)


def test_scores_on_another_scale_get_one_question_and_no_journal(cli, tmp_path):
    (tmp_path / "t.csv").write_text("text,label,score\n" + "".join(f"q,c{s},{s}\n" for s in (0, 1, 50, 85, 100)))
    refusal = cli.refusal("prior", "import", "t.csv", "--out", "j.jsonl")
    assert ("up to 100" in refusal, refusal.count("--utility-max"), (tmp_path / "j.jsonl").exists()) == (True, 1, False)
    assert cli.json("prior", "import", "t.csv", "--utility-max", 100)["runs"] == 5


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_stray_quote_loses_its_own_row_alone(imported, newline):
    text = CLEAN.replace("tokens\n", 'tokens\n9,"open,solo,1,5\n') + '8,"open,solo,1,5\n7,x,solo,no,-1\n'
    output, journal = imported(text.replace("\n", newline), status=1)
    assert ([bad["line"] for bad in output["bad_rows"]], journal) == ([2, 6, 7], JOURNAL)


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ("run_id,input,model,team,error_score,input_tokens\n0,Why?,m,chain,0,5\n", "journal"),
        ("question,approach,correct\nWhy?,a,1\nWhy?,b,0\n", "journal"),
        ("question,method,mark,tokens\nWhy?,a,1,5\nWhy?,b,0,5\n", "journal"),
        ("Ask,Who,Passed?\nFix the login page,a,Yes\nFix the login page,b,No\n", "journal"),
        ("review,shop,score\nThe tea was too cold,a,1\nThe cake was very good,a,5\n", "corpus"),
        ("id,title,text\n1,Tides,The moon pulls.\n", "corpus"),
        ("id,text,label\n1,The moon pulls.,science\n", "corpus"),
        ("id,text,score,token_count\n1,The moon pulls.,3.5,4\n2,The sun shines.,2,4\n", "corpus"),
    ],
)
def test_a_table_of_runs_is_told_from_a_table_of_documents(tmp_path, text, role):
    (path := tmp_path / "t.csv").write_text(text)
    assert open_path(path, Progress()) == FormInput(role, path)


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["n", "edges", "a"]), inner),
    max_leaves=6,
)
_ROWS = st.lists(st.dictionaries(st.sampled_from([*JOURNAL[0], "query", "label"]), _JSON, max_size=2), max_size=4)


@given(
    st.text('ab10,;.\t"\n[]{}%$e-\u0663', max_size=60).map(CLEAN.__add__)
    | st.text(max_size=40)
    | _ROWS.map(lambda rows: "\n".join(json.dumps(JOURNAL[0] | row) for row in rows))
)
def test_any_table_gives_a_journal_that_loads_or_a_clear_refusal(tmp_path, text):
    (table := tmp_path / "t.csv").write_bytes(text.encode())
    is_run_table(table)
    result = None
    with suppress(AnchorscopeError):
        result = import_runs(ImportRequest(table, tmp_path / "j.jsonl", force=True), Progress())
    if result:
        assert (
            read_journal(tmp_path / "j.jsonl", Progress()).history.runs.cost.tolist()
            == result.history.runs.cost.tolist()
        )
