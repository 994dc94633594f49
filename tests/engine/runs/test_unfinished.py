import json
import shutil

import msgspec

from engine.core.unfinished import list_unfinished
from engine.runs.resuming import request_of
from tests.support import DATA, read_json

SAVED = DATA / "saved/unfinished-v1"


def test_each_kind_of_listed_run_gives_back_the_request_that_its_command_makes(data_home):
    shutil.copytree(SAVED, data_home / "unfinished")
    runs = list_unfinished()
    assert sorted(run.kind for run in runs) == ["comparison", "drift", "evaluation", "stored", "training"]
    assert [request_of(run).command() for run in runs] == [run.command for run in runs]


def test_every_saved_option_reaches_a_field_of_its_name(data_home):
    """A new option takes its default here, which is what the run had. A renamed one needs a migration."""
    shutil.copytree(SAVED, data_home / "unfinished")
    for run in list_unfinished():
        saved = dict(run.request)
        assert saved.pop("receipt", None) is None  # only hf2q's evidence has one, and it saves no progress
        now = json.loads(msgspec.json.encode(request_of(run), enc_hook=str))
        assert holds(now, saved), run.kind


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return whole == part


def test_a_newer_programs_run_is_neither_offered_nor_removed(data_home):
    (data_home / "unfinished").mkdir()
    (note := data_home / "unfinished/a.json").write_text(json.dumps(read_json(SAVED / "stored.json") | {"version": 99}))
    assert (list_unfinished(), note.exists()) == ([], True)


def test_notes_of_version_2_give_back_their_requests(data_home):
    shutil.copytree(DATA / "saved/unfinished-v2", data_home / "unfinished")
    runs = sorted(list_unfinished(), key=lambda run: run.command)
    assert [request_of(run).name for run in runs] == ["compare", "extend"]
    assert [request_of(run).command() for run in runs] == [run.command for run in runs]
