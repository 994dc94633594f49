"""What the command line refuses in its arguments, and that Python refuses it too."""

import argparse

import numpy as np
import pytest

from engine import api
from gui import launch
from tests.public.surface import parsers


@pytest.mark.parametrize(("command", "parser"), parsers().items(), ids=parsers())
def test_no_flag_of_any_command_keeps_only_its_last_value(command, parser):
    for action in parser._get_optional_actions():
        if action.nargs != 0 and not isinstance(action, argparse._AppendAction):
            flag, (first, second, *_) = action.option_strings[0], action.choices or ("2", "3")
            with pytest.raises(api.AnchorscopeError, match=f"^`{flag}` was given twice"):
                parser.parse_args([flag, first, f"{flag}={second}"])


def test_the_command_and_the_launcher_name_the_flag(cli, capsys):
    assert "`--gate` was given twice" in cli.refusal("gate", "run", "--gate", "strict.toml", "--gate", "lax.toml")
    assert launch.main(["--theme", "dark", "a", "--theme", "light"]) == 2
    assert "`--theme` was given twice" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--tokens", "--gate", "--commit"])
@pytest.mark.parametrize(("first", "second"), [("1.1", "1.10"), ("01", "1"), ("1e2", "100")])
def test_names_that_look_like_one_number_are_different_values(cli, flag, first, second):
    assert f"`{flag}` was given twice" in cli.refusal("compare", "a", flag, first, flag, second)


def test_the_same_value_and_repeatable_flags_may_come_twice():
    words = "a --max-memory 4 --max-memory 4.0 --max-rows 5 --max-rows 5 --rows --rows --variant q4_0 --variant q8_0"
    arguments = parsers()["anchorscope compare"].parse_args(words.split())
    assert (arguments.max_rows, arguments.variants) == ("5", ["q4_0", "q8_0"])


def test_a_value_may_start_with_a_dash():
    words = ["p", "--text", "--force is what?", "--temperature", "-1"]
    arguments = parsers()["anchorscope prior predict"].parse_args(words)
    assert (arguments.text, arguments.temperature) == ("--force is what?", "-1")


@pytest.fixture
def dump(cli):
    np.save("a.npy", np.random.default_rng(0).normal(size=(6, 8)))
    return "a.npy"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, value) for name in ("max_rows", "context", "vocab") for value in (-1, 0, True, 2.5, 4.0, "many")),
        ("context", 1),
        ("noise_floor", "fp8"),
        ("noise_floor", True),
        ("device", "gpu"),
        ("device", None),
        *((name, "") for name in ("text", "chat", "tokens", "prompts")),
    ],
)
def test_compare_and_drift_refuse_what_their_commands_refuse(cli, dump, name, value):
    cli.refusal("compare", dump, dump, f"--{name.replace('_', '-')}={value}")
    for call in (api.compare,) if name in ("vocab", "noise_floor", "prompts") else (api.compare, api.drift):
        with pytest.raises(api.AnchorscopeError, match=f"{name}|path is empty"):
            call(dump, dump, **{name: value})


@pytest.mark.parametrize("value", [0, -1, True, 2.5, None])
def test_ask_refuses_a_bad_count(value):
    with pytest.raises(api.AnchorscopeError, match="max_new_tokens"):
        api.ask("Why?", "notes", max_new_tokens=value)


def test_an_empty_path_is_never_the_working_folder(dump):
    run = api.compare(dump, dump)
    for call in (
        api.audit,
        api.load_run,
        lambda path: api.audit(dump, key=path),
        lambda path: api.audit(dump, against=path),
        lambda path: api.diff(dump, path),
        lambda path: api.compare(dump, path),
        lambda path: api.ask("Why?", path),
        lambda path: api.gate(run, path),
        lambda path: api.export(run, path),
        lambda path: api.save_run(run, path),
    ):
        with pytest.raises(api.AnchorscopeError, match="path is empty"):
            call("")


def test_python_accepts_what_the_command_accepts(dump, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    api.save_run(api.compare(dump, dump, max_rows=np.int64(2), device="CPU"), "~/run")
    assert api.as_json(api.load_run(tmp_path / "run"))["candidates"][0]["aggregate"]["row_count"] == 2
