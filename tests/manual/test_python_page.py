import inspect
import re

import pytest

import resources
from engine import api
from tests.builders import PASSAGE
from tests.manual.pages import PAGES, blocks
from tests.support import SMOLLM2


def test_the_example_prints_each_candidate_and_writes_a_report(cli, tmp_path, tiny_model, capsys):
    [program] = blocks("python.md", "python")
    exec(program.replace(f'"{SMOLLM2}"', repr(str(tiny_model))), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == ["q8_0", "q4_0"]
    assert (tmp_path / "report.html").exists()


def test_the_page_lists_every_public_name_with_its_arguments():
    page = PAGES["python.md"].read_text(encoding="utf-8")
    for name in api.__all__:
        if inspect.isclass(member := getattr(api, name)):
            assert f"| `{name}` |" in page
        else:
            listed = re.findall(r"\w+", re.search(rf"`{name}\((.*?)\)`", page)[1])
            assert listed == list(inspect.signature(member).parameters)


def test_each_function_gives_what_its_command_gives(cli, evidence, tiny_model, other_model, tiny_encoder, artifact):
    notes, reader = resources.EXAMPLE_NOTES, ("--model", tiny_model, "--encoder", tiny_encoder, "--max-new-tokens", 3)
    pairs = {
        ("audit", evidence): api.audit(evidence),
        ("diff", tiny_model, other_model): api.diff(tiny_model, str(other_model)),
        ("drift", tiny_model, "--variant", "q4_0", "--text", PASSAGE, "--max-rows", 20): api.drift(
            tiny_model, variant="q4_0", text=PASSAGE, max_rows=20
        ),
        ("tensors", tiny_model, "--variant", "q4_0", "--text", PASSAGE, "--max-rows", 20): api.tensors(
            tiny_model, variant="q4_0", text=PASSAGE, max_rows=20
        ),
        ("reader", "ask", artifact, "--question", "When?", "--corpus", notes, *reader): api.ask(
            "When?", notes, artifact=artifact, model=tiny_model, encoder=tiny_encoder, max_new_tokens=3
        ),
    }
    for command, result in pairs.items():
        api.save_run(result, "saved", force=True)
        printed = cli(*command, "--json")
        assert printed.status == result.exit_status
        assert printed.json["provenance"]["command"] == api.as_json(result)["provenance"]["command"]
        assert cli("show", "saved").out.splitlines()[0] == cli(*command).out.splitlines()[0]


@pytest.mark.parametrize("call", [api.audit, api.load_run, api.gate, lambda path: api.diff(path, path)])
def test_a_missing_file_is_our_error(cli, call):
    with pytest.raises(api.AnchorscopeError, match="nowhere"):
        call("nowhere")
