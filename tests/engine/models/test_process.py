import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from engine.core.errors import AnchorscopeError, Cancelled
from engine.core.progress import Notice, Progress
from engine.models.process import ModelProcess
from tests import child_jobs
from tests.support import has_ended


@pytest.fixture
def process():
    process = ModelProcess()
    yield process
    process.stop()


def cancelling_at_once():
    progress = Progress(lambda event: progress.cancel() if isinstance(event, Notice) else None)
    return progress


def test_the_child_is_kept_between_jobs_and_ignores_an_engine_in_the_working_folder(process, tmp_path, monkeypatch):
    (tmp_path / "engine.py").write_text("raise SystemExit('the wrong engine')")
    monkeypatch.chdir(tmp_path)
    events = []
    pids = {process.run(child_jobs.chatter, "hello", Progress(events.append)) for _ in range(2)}
    assert len(pids) == 1
    assert os.getpid() not in pids
    assert events.count(Notice("hello")) == 2


def test_a_job_that_listens_is_cancelled_without_losing_the_child(process):
    pid = process.run(child_jobs.chatter, "", Progress())
    with pytest.raises(Cancelled):
        process.run(child_jobs.work_for_ever, True, cancelling_at_once())
    assert process.run(child_jobs.chatter, "", Progress()) == pid


def test_a_job_that_does_not_listen_is_killed(process):
    pid = process.run(child_jobs.chatter, "", Progress())
    with pytest.raises(Cancelled):
        process.run(child_jobs.work_for_ever, False, cancelling_at_once())
    assert not psutil.pid_exists(pid)


def test_a_crash_is_explained_and_the_next_job_runs(process):
    with pytest.raises(AnchorscopeError, match="ended unexpectedly, with status 7"):
        process.run(child_jobs.crash, 7, Progress())
    assert process.run(child_jobs.chatter, "", Progress())


def test_the_child_does_not_outlive_a_killed_parent():
    script = (
        "from engine.models.process import ModelProcess; "
        "from engine.core.progress import Progress; from tests import child_jobs\n"
        "process = ModelProcess(); print(process.run(child_jobs.chatter, '', Progress()), flush=True)\n"
        "process.run(child_jobs.work_for_ever, False, Progress())"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()

    assert has_ended(child)


def test_a_crash_in_native_code_is_named_and_leaves_its_stack_in_the_log(process, data_home):
    with pytest.raises(AnchorscopeError, match=r"crashed \(SIGSEGV"):
        process.run(child_jobs.crash_natively, None, Progress())
    assert "crash_natively" in (data_home / "anchorscope.log").read_text()


def test_a_program_and_its_scratch_folder_do_not_outlive_a_killed_job():
    script = (
        "import subprocess, sys, time; from engine.core.scratch import ScratchFolder\n"
        "program = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])\n"
        "with ScratchFolder('test-') as scratch, scratch.supervising(program):\n"
        "    print(program.pid, scratch.folder, flush=True); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as job:
        pid, folder = job.stdout.readline().strip().split(" ", 1)
        children = psutil.Process(job.pid).children()
        assert int(pid) in [child.pid for child in children]
        assert Path(folder).is_dir()
        job.kill()
    assert all(map(has_ended, children))
    assert not Path(folder).exists()
