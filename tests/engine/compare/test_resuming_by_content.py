"""Saved rows are joined only to rows from the same bytes, whatever the files' names, sizes and dates say."""

import os
import platform
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

from engine.compare.inputs.layout import Layout
from engine.compare.kernels.metrics import RowMetrics
from engine.compare.running import resuming as live_inputs
from engine.compare.sources import base, dump
from engine.compare.sources import file_source as hashed_reader
from engine.compare.sources.forward import ForwardPass
from engine.core.hashing import hash_bytes
from engine.core.unfinished import list_unfinished
from tests.builders import PASSAGE
from tests.support import DATA, flip_byte, kl_column, without_provenance

LOGITS = np.random.default_rng(0).normal(size=(2, 200, 64)).astype(np.float32)
BATCH_BYTES = 20 * 64 * 4
COMMAND = "compare", "ref.npy", "new.npy", "--rows"
RESUME = "--out", "run", "--resume"


@pytest.fixture(autouse=True)
def dumps(cli, monkeypatch):
    monkeypatch.setattr(dump, "LARGEST_BATCH_BYTES", BATCH_BYTES)
    monkeypatch.setattr(base, "BATCH_BYTES", BATCH_BYTES)
    np.save("ref.npy", LOGITS[0])
    np.save("new.npy", LOGITS[1])


@pytest.fixture
def streamed(monkeypatch):
    """As for large files."""
    monkeypatch.setattr(live_inputs, "_MOST_HASHED_FIRST", 0)


@pytest.fixture(params=["hashed first", "streamed"])
def either_size(request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")


@pytest.fixture
def at_batch(monkeypatch):
    def arrange(number, act, owner=RowMetrics, method="add"):
        calls, original = [], getattr(owner, method)

        def watched(*arguments):
            calls.append(None)
            if len(calls) == number:
                act()
            return original(*arguments)

        monkeypatch.setattr(owner, method, watched)

    return arrange


@pytest.fixture
def stop(cli, at_batch):
    def interrupt():
        raise KeyboardInterrupt

    def run(*command, **where):
        at_batch(4, interrupt, **where)
        assert cli(*command).status == 130

    return run


def flip_in_disguise(name, offset):
    before = Path(name).stat()
    flip_byte(Path(name), offset)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def hashes(output):
    return [entry["sha256"] for entry in output["provenance"]["inputs"]]


def test_a_changed_dump_refuses_by_name_whatever_its_size_and_date_and_resumes_once_put_back(cli, stop, either_size):
    unbroken = cli.json(*COMMAND)
    stop(*COMMAND, "--out", "run")
    for name, role in (("ref.npy", "reference"), ("new.npy", "candidate")):
        flip_in_disguise(name, 1000)
        assert f"because the {role} changed: {name}" in cli.refusal(*COMMAND, *RESUME)
        flip_byte(Path(name), 1000)
    resumed = cli(*COMMAND, *RESUME, "--json")
    assert "Resuming: 60 of 200" in resumed.err
    assert (without_provenance(resumed.json), hashes(resumed.json)) == (without_provenance(unbroken), hashes(unbroken))


def test_a_touched_or_renamed_copy_resumes(cli, stop, either_size):
    stop(*COMMAND, "--out", "run")
    os.utime("ref.npy", (0, 0))
    shutil.copy("new.npy", "copy.npy")
    assert "Resuming: 60 of 200" in cli("compare", "ref.npy", "copy.npy", *RESUME).err


def test_a_change_beyond_the_saved_rows_of_a_large_dump_gives_the_new_files_result(cli, stop, streamed):
    stop(*COMMAND, "--out", "run")
    flip_in_disguise("new.npy", -2)
    resumed, fresh = cli.json(*COMMAND, *RESUME), cli.json(*COMMAND)
    assert kl_column(resumed).tolist() == kl_column(fresh).tolist()
    assert hashes(resumed)[1] == hash_bytes(Path("new.npy").read_bytes())


def test_every_stop_binds_the_bytes_that_it_added(cli, stop, streamed):
    stop(*COMMAND, "--out", "run")
    stop(*COMMAND, *RESUME)
    flip_in_disguise("new.npy", 5 * BATCH_BYTES)
    assert "the candidate changed" in cli.refusal(*COMMAND, *RESUME)


def test_a_large_dump_is_read_once_whether_the_run_is_fresh_or_resumed(cli, stop, streamed, monkeypatch):
    taken, read_at = [], hashed_reader.read_at
    monkeypatch.setattr(hashed_reader, "read_at", lambda *given: taken.append(given[-1]) or read_at(*given))
    stop(*COMMAND, "--out", "run")
    for options in ((), RESUME):
        taken.clear()
        cli.json(*COMMAND, *options)
        assert LOGITS.nbytes < sum(taken) < LOGITS.nbytes + 5 * BATCH_BYTES


@pytest.mark.parametrize("name", ["a.npz", "a.capture", "a.kld"])
def test_other_stored_sources_go_by_content(cli, stop, streamed, tiny_model, other_model, name):
    Path("ids").write_text("\n".join([str(list(range(1, 21)))] * 3))
    rows = () if name == "a.kld" else ("--tokens", "ids")

    def store(model):
        if name == "a.npz":
            np.savez(name, np.random.default_rng(int(model == tiny_model)).normal(size=(3, 19, 384)))
        else:
            store_as = "llama.cpp" if name == "a.kld" else "capture"
            cli.json("capture", model, "--tokens", "ids", "--out", name, "--format", store_as, "--force")

    store(tiny_model)
    stop("compare", name, tiny_model, *rows, "--out", "run")
    shutil.copy(name, "before")
    store(other_model)
    assert f"the reference changed: {name}" in cli.refusal("compare", name, tiny_model, *rows, *RESUME)
    shutil.copy("before", name)
    assert "Resuming" in cli("compare", name, tiny_model, *rows, *RESUME).err


def test_another_array_of_the_same_file_refuses(cli, stop):
    np.savez("both.npz", a=LOGITS[0], b=LOGITS[1])
    stop("compare", "ref.npy", "both.npz::a", "--out", "run")
    assert "the candidate changed" in cli.refusal("compare", "ref.npy", "both.npz::b", *RESUME)


@pytest.mark.parametrize("name", ["new.npy", "new.npz"])
@pytest.mark.parametrize("how", ["in place", "replaced"])
def test_a_dump_that_changes_during_a_run_gives_no_result_and_no_saved_rows(cli, at_batch, either_size, name, how):
    def change():
        if how == "in place":
            flip_in_disguise(name, 1000)
        else:
            flip_byte(Path(shutil.copy2(name, "next")), 1000)
            Path("next").replace(name)

    np.savez("new.npz", LOGITS[1])
    at_batch(3, change)
    assert f"{name} changed while" in cli.refusal("compare", "ref.npy", name, "--out", "run")
    assert not list(Path().glob("run*/stretch-*"))


def test_a_dump_may_be_linked_or_made_read_only_during_a_run(cli, at_batch, either_size):
    unbroken = cli.json(*COMMAND)
    at_batch(3, lambda: (os.link("ref.npy", "link"), Path("new.npy").chmod(0o444)))
    output = cli.json(*COMMAND)
    assert (without_provenance(output), hashes(output)) == (without_provenance(unbroken), hashes(unbroken))


def test_weights_that_change_after_they_were_hashed_give_no_result(cli, at_batch, tiny_model, other_model, tokens):
    shutil.copytree(other_model, "candidate")
    at_batch(2, lambda: flip_in_disguise("candidate/model.safetensors", -1))
    assert "candidate changed while" in cli.refusal("compare", tiny_model, "candidate", "--tokens", tokens)


@pytest.mark.parametrize("job", ["compare", "capture"])
def test_a_model_resumes_from_a_copy_but_not_under_another_transformers(
    cli, stop, monkeypatch, tiny_model, tokens, job
):
    options = "--tokens", tokens, *(("--variant", "q8_0") if job == "compare" else ())
    stop(job, tiny_model, *options, "--out", "run", owner=ForwardPass, method="read")
    command, version = (job, shutil.copytree(tiny_model, "renamed"), *options, *RESUME), metadata.version
    with monkeypatch.context() as patch:
        patch.setattr(metadata, "version", lambda name: "99.0" if name == "transformers" else version(name))
        assert "the version of transformers changed" in cli.refusal(*command)
    assert "Resuming" in cli(*command).err


def test_a_release_of_python_or_numpy_does_not_refuse(cli, stop, monkeypatch):
    stop(*COMMAND, "--out", "run")
    monkeypatch.setattr(platform, "python_version", lambda: "3.11.99")
    monkeypatch.setattr(metadata, "version", lambda name: "99.0")
    assert "Resuming: 60 of 200" in cli(*COMMAND, *RESUME).err


def test_progress_that_knew_its_dumps_by_date_can_be_read_and_is_never_added_to(cli):
    shutil.copytree(DATA / "saved/progress-v1", "run.unfinished")
    assert "cannot be resumed" in cli.refusal(*COMMAND, *RESUME)
    assert cli.json("show", "run.unfinished", status=1)["candidates"][0]["aggregate"]["row_count"] == 3


def test_a_damaged_record_of_the_inputs_refuses_and_deletes_nothing(cli, stop):
    stop(*COMMAND, "--out", "run")
    flip_byte(Path("run.unfinished/inputs.piece"), 100)
    assert "the record of its inputs is damaged" in cli.refusal(*COMMAND, *RESUME)
    assert cli.json("show", "run.unfinished", status=1)["candidates"][0]["aggregate"]["row_count"] == 60


def test_the_same_files_do_not_resume_if_they_now_give_other_tokens(cli, stop, monkeypatch, tiny_model):
    command = "compare", tiny_model, "--variant", "q8_0", "--text", PASSAGE, "--context", 40, "--max-rows", 100
    stop(*command, "--out", "run")
    of = Layout.of
    monkeypatch.setattr(Layout, "of", lambda ids, tokens, rows: of(ids, [own[::-1] for own in tokens], rows))
    assert "because the tokens of the rows changed" in cli.refusal(*command, *RESUME)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_finished_command_discards_an_earlier_try_only_if_that_read_the_same_bytes(cli, stop, is_changed):
    stop(*COMMAND)
    if is_changed:
        flip_in_disguise("new.npy", 1000)
    cli.json(*COMMAND)
    assert len(list_unfinished()) == int(is_changed)
