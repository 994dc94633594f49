"""Programs keep working: all that a release offered, as recorded in `tests/data/released`, is still offered.

`pytest tests/public --record-release` records today's, for a version that has no record yet.
"""

import json
import shlex
import shutil

import pytest

from engine import __version__
from tests.builders import PASSAGE, write_gguf
from tests.public import surface
from tests.support import DATA, llama_program, read_json

RELEASED = DATA / "released"
READER = "--model model --encoder encoder"
# They run in this order. One is never changed or removed, because it names its record.
COMMANDS = (
    "examples --out examples",
    "audit model",
    "seal model --out model/SHA256SUMS",
    "audit model --scan",
    "audit examples/synthetic-evidence",
    "audit nowhere",
    "diff model other",
    "compare model other --variant q4_0 --text passage.txt --context 32 --prompts examples/prompts.txt"
    " --noise-floor --layers 20 --rows --out run.ascope",
    "compare examples/synthetic-evidence --rows",
    "gate run.ascope --gate gate.toml",
    "show run.ascope",
    "extend run.ascope --variant q8_0 --out grown.ascope",
    "diff run.ascope grown.ascope",
    "export run.ascope report.html",
    "capture model --text passage.txt --max-rows 20 --out model.capture",
    "drift model --variant q4_0 --text passage.txt --max-rows 20",
    "tensors model other --text passage.txt --max-rows 20",
    "recipe f32.gguf --text passage.txt --like Q5_0 --out best.gguf",
    f"reader train examples/questions.jsonl --out reader --documents 3 --steps 1 {READER}",
    "reader ask reader --corpus examples/notes --question When? --expected 1931 --explain --max-new-tokens 3",
    "reader ask reader --queries queries.jsonl --max-new-tokens 3",
    "reader evaluate reader examples/questions.jsonl --max-examples 3 --max-new-tokens 3 --explain",
    "prior import examples/invented-runs.csv --agents 4 --out runs.jsonl",
    "prior check runs.jsonl --encoder encoder",
    "prior fit runs.jsonl --out prior --selector --encoder encoder",
    "prior predict prior --text Add.",
    "cache",
    "diagnostics",
    "selfcheck --device cpu",
)


@pytest.fixture
def holds(request):
    """Checks one part of today's surface, {name: (offered, required)}, against every release."""

    def check(part, today):
        if request.config.getoption("record_release"):
            (RELEASED / __version__).mkdir(parents=True, exist_ok=True)
            with (RELEASED / __version__ / f"{part}.json").open("x", encoding="utf-8") as file:
                record = {name: {"offers": sorted(a), "requires": sorted(b)} for name, (a, b) in today.items()}
                file.write(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
        records = sorted(RELEASED.glob(f"*/{part}.json"))
        assert records
        for record in records:
            assert broken(read_json(record), today) == [], f"promised by {record.parent.name}"

    return check


def broken(promised, today):
    faults = [f"{name} is gone" for name in promised if name not in today]
    for name in promised.keys() & today.keys():
        offered, required = today[name]
        faults += [f"{name} lost {lost}" for lost in sorted(set(promised[name]["offers"]) - offered)]
        faults += [f"{name} now requires {new}" for new in sorted(required - set(promised[name]["requires"]))]
    return faults


def test_a_loss_or_a_new_requirement_is_a_break_and_an_addition_is_not():
    promised = {"a": {"offers": ["--x"], "requires": []}}
    assert broken(promised, {"a": ({"--x", "--y"}, set()), "b": (set(), {"--z"})}) == []
    assert broken(promised, {"a": ({"--y"}, {"--y"})}) == ["a lost --x", "a now requires --y"]
    assert broken(promised, {}) == ["a is gone"]


def test_commands_and_flags(holds):
    holds("commands", {name: surface.of_command(parser) for name, parser in surface.parsers().items()})


def test_functions_classes_and_arguments(holds):
    holds("python", dict(surface.of_python()))


def test_json_keys_and_exit_statuses(holds, cli, tmp_path, tiny_model, other_model, tiny_encoder, queries):
    for name, folder in {"model": tiny_model, "other": other_model, "encoder": tiny_encoder}.items():
        shutil.copytree(folder, tmp_path / name)
    shutil.copy(PASSAGE, "passage.txt")
    (tmp_path / "gate.toml").write_text("max_mean_kl = 1e-9")
    write_gguf(tiny_model, tmp_path / "f32.gguf")
    outcomes = {command: cli(*shlex.split(command), "--json") for command in COMMANDS}
    cannot_run = [
        command for command in COMMANDS if command.startswith("recipe ") and not llama_program("llama-quantize")
    ]
    assert {command for command, outcome in outcomes.items() if outcome.status == 2} == {"audit nowhere", *cannot_run}
    assert all(
        any(f"anchorscope {command} ".startswith(f"{name} ") for command in COMMANDS) for name in surface.parsers()
    )
    holds(
        "json", {name: ({f"exit {ran.status}", *surface.key_paths(ran.json)}, set()) for name, ran in outcomes.items()}
    )
