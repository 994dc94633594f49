"""The window outlives its jobs, and goes on with them."""

import numpy as np
import psutil
import pytest
from PySide6.QtWidgets import QApplication

from engine.core.progress import Notice, Step
from engine.core.unfinished import list_unfinished
from tests.engine.reader.samples import hotpot_rows
from tests.support import flip_byte, has_ended, write_lines


@pytest.fixture
def long_input(tmp_path):
    """Even with the reference's rows in the cache, a run of these goes on well past its first save."""
    return write_lines(tmp_path / "ids", np.random.default_rng(0).integers(384, size=(4500, 8)).tolist())


def start_and_wait_for_a_save(user, panel):
    user.click(panel.form.start_button)
    user.wait(lambda: bool(panel.job.saved_in and list(panel.job.saved_in.glob("stretch-*"))))


def test_a_killed_model_process_is_explained_and_the_run_is_tried_again(user, tiny_model, other_model, long_input):
    panel = user.form("Compare", reference=tiny_model, candidate=other_model, tokens=long_input)
    start_and_wait_for_a_save(user, panel)
    psutil.Process(user.window.runner.process.pid).kill()
    user.wait()
    assert "killed, as the system does when memory runs out" in panel.banner.text()
    assert "The progress is saved" in panel.banner.text()
    assert user.window.sidebar.unfinished.count() == 1
    user.click(panel.banner.accept_button)
    user.wait(lambda: "Resuming:" in panel.banner.text())
    user.wait()
    resumed = panel.result
    user.start(user.form("Compare"))  # in the model process too: this one may have another number of threads
    unbroken = panel.result
    assert resumed is not unbroken
    assert resumed.candidates[0].columns.kl.tolist() == unbroken.candidates[0].columns.kl.tolist()
    assert user.window.sidebar.unfinished.isHidden()

    for choice in ("accept_button", "other_button"):  # Resume, then Discard
        start_and_wait_for_a_save(user, user.form("Compare"))
        user.click(user.window.status.rows[panel.job].cancel_button)
        user.wait()
        assert panel.banner.text() == "Cancelled. The progress is saved."
        user.window.unfinished.refresh(announce=True)  # as at the next start
        user.wait()
        user.click(user.window.banner.accept_button)
        user.wait()
        assert "Unfinished:" in panel.view.verdict.badge.text()
        user.click(getattr(panel.banner, choice))
        user.wait()
        assert not list_unfinished()
    assert [len(result.layout) for result in user.window.sidebar.results] == [len(unbroken.layout)] * 3


def cancel_after_a_save(user, panel, button, pieces):
    user.click(button)
    user.wait(lambda: bool(panel.job.saved_in and list(panel.job.saved_in.glob(pieces))))
    user.click(user.window.status.rows[panel.job].cancel_button)
    user.wait()
    assert panel.banner.text() == "Cancelled. The progress is saved."


def resume_from_the_sidebar(user, panel):
    """Give the first step after the notice of saved work, if there is one."""
    user.form("Audit")
    listed, events = user.window.sidebar.unfinished, []
    user.click(listed.viewport(), listed.visualItemRect(listed.item(0)).center())
    user.wait()
    user.click(panel.banner.accept_button)
    panel.job.reported.connect(events.append)
    user.wait()
    said = next((place for place, it in enumerate(events) if isinstance(it, Notice) and "Resuming" in it.text), None)
    return None if said is None else next(event for event in events[said:] if isinstance(event, Step))


def test_a_drift_is_listed_refused_on_other_tokens_and_resumed(user, tiny_model, other_model, tmp_path):
    ids = write_lines(tmp_path / "ids", np.random.default_rng(0).integers(10, 99, size=(400, 8)).tolist())
    panel = user.form("Compare", reference=tiny_model, candidate=other_model, tokens=ids)
    cancel_after_a_save(user, panel, panel.drift_button, "isolated-*")
    flip_byte(ids, 2)
    resume_from_the_sidebar(user, panel)
    assert "because the tokens file changed" in panel.banner.text()
    flip_byte(ids, 2)
    assert 0 < resume_from_the_sidebar(user, panel).fraction < 1
    resumed = panel.result
    assert user.window.sidebar.unfinished.isHidden()
    user.click(user.form("Compare").drift_button)
    user.wait()
    assert (panel.result is not resumed, panel.result.profile) == (True, resumed.profile)


def test_an_evaluation_is_listed_refused_on_other_data_and_resumed(user, artifact, tiny_model, tiny_encoder, tmp_path):
    data, panel = write_lines(tmp_path / "questions.jsonl", hotpot_rows(range(40))), user.form("Reader")
    panel.choose(panel.evaluating)
    user.form("Reader", data=data, artifact=artifact, model=tiny_model, encoder=tiny_encoder)
    cancel_after_a_save(user, panel, panel.form.start_button, "questions-*")
    panel.choose(panel.asking)
    flip_byte(data, 8)
    resume_from_the_sidebar(user, panel)
    assert ("because the data changed" in panel.banner.text(), panel.form) == (True, panel.evaluating)
    flip_byte(data, 8)
    assert 0 < resume_from_the_sidebar(user, panel).fraction < 1
    resumed = panel.result
    assert user.window.sidebar.unfinished.isHidden()
    user.start(user.form("Reader"))
    assert (panel.result is not resumed, panel.result.trials) == (True, resumed.trials)


def test_cancel_works_while_a_model_loads_and_leaves_no_child(user, tiny_model, tokens):
    panel = user.form("Compare", reference=tiny_model, candidate=tiny_model, tokens=tokens)
    user.click(panel.form.start_button)
    row = user.window.status.rows[panel.job]
    user.wait(lambda: row.stage.text().startswith("Importing"))
    child = psutil.Process(user.window.runner.process.pid)
    user.click(row.cancel_button)
    user.wait()
    assert panel.banner.text() == "Cancelled. Nothing was written."
    user.window.close()
    assert has_ended(child)


def test_diagnostics_are_copied(user):
    user.window.menus.copy_diagnostics()
    user.wait()
    assert all(word in QApplication.clipboard().text() for word in ("anchorscope", "torch", "Devices: Automatic"))
