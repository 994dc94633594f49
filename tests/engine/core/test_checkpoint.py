import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from engine.core.checkpoint import folder_for, is_in_use, keeping_progress
from engine.core.errors import AnchorscopeError, Cancelled
from engine.core.progress import Progress
from engine.core.unfinished import Unfinished
from engine.core.unfinished import list_unfinished as listed
from engine.models.devices import Compute
from tests.support import flip_byte


@dataclass(frozen=True)
class Request:
    out: Path
    resume: bool = False
    compute: Compute = field(default_factory=Compute)

    def command(self):
        return "count"


@pytest.fixture
def keeping(tmp_path):
    run = Unfinished.of(folder_for(tmp_path / "out"), "count", "Counting", Request(tmp_path / "out"))
    return lambda resume=False, force=False: keeping_progress(run, Progress(), resume=resume, force=force)


@pytest.fixture
def stopped(keeping):
    with pytest.raises(Cancelled), keeping() as checkpoint:
        checkpoint.begin({"the text": "abc", "the seed": 1})
        checkpoint.save("a", np.arange(3))
        checkpoint.save("b", np.arange(4))
        raise Cancelled
    return checkpoint.folder


def test_saved_work_is_listed_resumed_and_then_removed(keeping, stopped):
    assert [run.title for run in listed()] == ["Counting"]
    with keeping(resume=True) as checkpoint:
        checkpoint.begin({"the text": "abc", "the seed": 1})
        assert checkpoint.load("b", np.ndarray).tolist() == [0, 1, 2, 3]
    assert not stopped.exists()
    assert not listed()


def test_saved_work_is_discarded_only_on_request(keeping, stopped):
    with pytest.raises(AnchorscopeError, match="--resume"), keeping():
        pass
    with (
        pytest.raises(AnchorscopeError, match="the seed changed: it was 1, and is now 2"),
        keeping(resume=True) as checkpoint,
    ):
        checkpoint.begin({"the text": "abc", "the seed": 2})
    assert checkpoint.names() == ["a", "b"]
    with keeping(force=True) as checkpoint:
        assert checkpoint.names() == []


def test_a_damaged_piece_counts_as_unsaved(keeping, stopped):
    flip_byte(stopped / "a.piece", 200)
    (stopped / "b.piece").write_bytes((stopped / "b.piece").read_bytes()[:100])
    with keeping(resume=True) as checkpoint:
        assert [checkpoint.load(name, np.ndarray) for name in "abc"] == [None] * 3


def test_two_runs_cannot_share_an_output(keeping):
    with keeping() as first:
        assert is_in_use(first.folder)
        with pytest.raises(AnchorscopeError, match="Another run"), keeping(force=True):
            pass
        first.begin({})
        first.save("a", 1)


def test_a_job_that_saved_nothing_leaves_nothing(keeping, tmp_path):
    with pytest.raises(Cancelled), keeping() as checkpoint:
        checkpoint.begin({})
        raise Cancelled
    assert not list(tmp_path.iterdir())


def test_ranks_may_begin_and_tidy_up_at_the_same_moment(tmp_path):
    run = Unfinished.of(folder_for(tmp_path / "out"), "count", "Counting", Request(tmp_path / "out"))
    together = threading.Barrier(4, timeout=30)

    def work(rank):
        for _ in range(60):
            together.wait()
            with keeping_progress(run, Progress(), resume=False, force=False, rank=rank) as checkpoint:
                checkpoint.begin({"the seed": 1})
                together.wait()
                checkpoint.save(f"rank-{rank}", rank)
                together.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert not list(tmp_path.iterdir())
