import json
import re

from engine.core.progress import Progress
from engine.prior.journal import read_journal
from tests.manual.pages import PAGES, blocks, follow, statuses
from tests.support import read_lines, write_lines


def keys_in(value):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item)}
    return {*value, *keys_in(list(value.values()))} if isinstance(value, dict) else set()


def test_the_five_lines_of_python_choose_and_record_and_the_keys_are_as_listed(cli, tmp_path, small_encoder):
    assert statuses(follow("prior-reference.md", cli)) == [0, 0]
    [code] = blocks("prior-reference.md", "python")
    assert len([line for line in code.splitlines() if line]) == 5
    exec(code, names := {})
    predicted = cli.json("prior", "predict", "my-prior", "--text", names["task"])
    assert predicted["results"] == [names["selector"].explain(names["task"])]
    assert read_lines(tmp_path / "runs.jsonl")[-1]["topology"] == predicted["results"][0]["chosen"]["topology"]

    (tmp_path / "t.csv").write_text("text,label,score\nq,a,1\nq,b,x\n")
    outputs = [cli.json("prior", "import", "t.csv", status=1), cli.json("prior", "check", "my-prior", "--kernel-only")]
    outputs.append(predicted)
    section = PAGES["prior-reference.md"].read_text(encoding="utf-8").split("## JSON keys")[1].split("##")[0]
    listed = {key for row in re.findall(r"\| ([^|]*) \|$", section, re.MULTILINE) for key in re.findall("`(.*?)`", row)}
    assert {key for output in outputs for key in output} - {"warnings", "provenance"} < listed <= keys_in(outputs)


def test_the_journals_line_is_one(tmp_path):
    journal = write_lines(tmp_path / "r.jsonl", map(json.loads, blocks("prior-reference.md", "json")))
    assert read_journal(journal, Progress()).history.team_names == ("chain",)
