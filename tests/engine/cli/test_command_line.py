import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

import resources
from engine.cli.main import build_parser
from engine.cli.parsing import COMMANDS
from engine.cli.terminal import Terminal
from tests.builders import PASSAGE
from tests.support import GOLDEN, PROGRAM, run_program


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_a_start_builds_only_the_parser_of_its_command(command):
    [commands] = build_parser(command)._subparsers._group_actions
    assert list(commands.choices) == ([command] if command else list(COMMANDS))


@pytest.mark.parametrize(
    "arguments", [("audit",), ("compare", "a", "--max-rows", "0"), ("prior",), ("audit", "a", "--what")]
)
def test_a_usage_error_is_one_json_object(cli, arguments):
    assert "--help" in cli.refusal(*arguments)


def test_an_output_is_kept_unless_forced(cli, evidence, tmp_path):
    (tmp_path / "run").write_text("mine")
    assert "--force" in cli.refusal("compare", evidence, "--out", "run")
    assert (tmp_path / "run").read_text() == "mine"
    cli.json("compare", evidence, "--out", "run", "--force")
    assert cli.json("audit", "run")["kind"] == "run"


def test_an_output_never_lands_on_an_input_or_inside_a_closed_artifact(cli, artifact, tmp_path):
    journal = shutil.copyfile(GOLDEN / "records.jsonl", tmp_path / "journal")
    assert "is an input" in cli.refusal("audit", "journal", "--out", journal, "--force")
    assert journal.read_bytes() == (GOLDEN / "records.jsonl").read_bytes()
    assert "fail its audit" in cli.refusal("audit", artifact, "--out", artifact / "run")


def test_a_mistyped_command_is_not_taken_for_a_file(tmp_path):
    outcome = run_program("audti", "x", cwd=tmp_path)
    assert (outcome.returncode, "Did you mean 'audit'" in outcome.stderr) == (2, True)


def test_a_traceback_needs_debug(cli):
    assert "Traceback" not in cli("audit", "nowhere").err
    assert "Traceback" in cli("audit", "nowhere", "--debug").err


def test_a_file_name_cannot_steer_the_terminal(cli, evidence):
    if os.name == "nt":
        pytest.skip("Windows forbids such names")
    (evidence / "[red]\x1b[2Jnote").write_text("x")
    assert "[red]\\x1b[2Jnote" in cli("audit", evidence).out


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_the_example_is_compared_and_reported_each_time(tmp_path):
    for name in ("example-report.html", "example-report-2.html"):
        outcome = run_program(cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
        assert outcome.returncode == 0, outcome.stderr
        assert "different top token at 2 of 12" in outcome.stdout
        assert "KL per row" in (tmp_path / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ("audit", resources.EXAMPLE_EVIDENCE),
        ("show", resources.EXAMPLES / "reader-answer.ascope"),
        ("prior", "predict", GOLDEN / "predictor.json", "--queries", GOLDEN / "queries.jsonl"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_looking_imports_neither_torch_nor_qt(arguments):
    outcome = run_program(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in outcome.stderr.splitlines()}
    assert outcome.returncode == 0
    assert "numpy" in imported
    assert not imported & {"torch", "transformers", "PySide6"}


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_an_interrupt_exits_with_130_and_writes_nothing(tiny_model, tmp_path):
    command = [PROGRAM, "compare", tiny_model, "--variant", "q4_0", "--text", PASSAGE, "--out", tmp_path / "run"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored, and would pass that on
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "Nothing to download" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, list(tmp_path.iterdir())) == (130, [])


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_a_console_with_few_characters_still_reads_well(evidence, encoding):
    (evidence / "東.txt").write_text("x")
    command = [PROGRAM, "audit", evidence]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    assert printed.startswith("+ ")
    assert re.findall(r"\\u\w{4}", printed) == ["\\u6771"]


def test_the_examples_are_copied_but_never_over_the_users_files(cli, tmp_path):
    assert "passage.txt" in cli.json("examples", "--out", "mine")["files"]
    assert cli.json("audit", "mine/synthetic-evidence")["verdict"] == "verified"
    (tmp_path / "mine" / "passage.txt").write_text("mine")
    assert "was kept" in cli.refusal("examples", "--out", "mine")
    assert (tmp_path / "mine" / "passage.txt").read_text() == "mine"


def test_what_a_library_prints_during_a_job_stays_out_of_the_json(capfd):
    terminal = Terminal(as_json=True)
    terminal.json({"bytes": terminal.run(lambda request, progress: os.write(1, request), b"native")})
    assert tuple(capfd.readouterr()) == ('{"bytes":6}\n', "native")
