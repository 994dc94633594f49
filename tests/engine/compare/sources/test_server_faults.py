"""Rate limits and passing faults are waited out, and lose no rows. A clock stands in for the waiting."""

import time
from contextlib import ExitStack
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from engine.compare.sources import server_connection
from engine.compare.sources.server_connection import Connection
from engine.core.errors import AnchorscopeError, Cancelled
from engine.core.progress import Notice, Progress, Step
from tests.engine.compare.sources.mock_vllm import CUT, DROP, Vllm, error
from tests.mock_hub import answering
from tests.support import kl_column


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(server_connection, "time", clock)
    return clock


@pytest.fixture
def vllm(other_model):
    with Vllm(served=other_model) as server:
        yield server


@pytest.fixture
def command(vllm, tiny_model, tokens):
    return "compare", tiny_model, vllm.address, "--tokens", tokens, "--rows"


def score(vllm, progress, timeout=120):
    body = {"prompt": [1, 2], "prompt_logprobs": 1, "max_tokens": 1}
    with ExitStack() as cleanup:
        return Connection(vllm.address, timeout, progress, cleanup).call("/v1/completions", dict, body)


def test_every_passing_fault_gives_the_unbroken_result_and_is_told_once(cli, vllm, command):
    unbroken = kl_column(cli.json(*command))
    faults = (429, "2"), (429, "2"), None, (502, None), (503, None), (504, None), None, DROP, CUT, (408, None)
    vllm.scored, vllm.faults = [], dict(enumerate(faults))
    outcome = cli(*command, "--json")
    assert (kl_column(outcome.json).tolist(), len(vllm.scored)) == (unbroken.tolist(), len(faults) + 1)
    told = " ".join(outcome.err.split())
    assert (told.count("429: Busy. Asking again in 2 s"), told.count("was dropped")) == (1, 1)


@pytest.mark.parametrize(
    ("retry_after", "seconds"),
    [("7", 7), ("600", 600), (40, 40), (-40, 0), ("0", 0), ("soon", 0), ("-1", 0), ("9" * 5000, 0), (None, 0)],
    ids=lambda value: str(value)[:6],
)
def test_the_wait_is_the_one_that_was_asked_for(vllm, clock, retry_after, seconds):
    score(vllm, Progress())  # so that loading the model does not come between the date and its use
    is_date = isinstance(retry_after, int)
    vllm.faults = {1: (429, formatdate(time.time() + retry_after, usegmt=True) if is_date else retry_after)}
    assert score(vllm, Progress())["choices"]
    assert clock.now == pytest.approx(seconds, abs=10 if is_date else 1e-6)


def test_a_wait_of_hours_is_left_to_the_user(vllm, clock):
    vllm.faults = {0: (429, "86400")}
    with pytest.raises(AnchorscopeError, match="more than an hour"):
        score(vllm, Progress())
    assert clock.now == 0


@pytest.mark.parametrize(("timeout", "asked", "waited"), [(0.2, 4, 1.5), (120, 11, 121.5), (600, 27, 601.5)])
def test_the_pauses_double_until_the_time_out_has_passed(vllm, clock, timeout, asked, waited):
    vllm.fails_from = 0
    with pytest.raises(AnchorscopeError, match=f"503: Busy. It was asked {asked} times"):
        score(vllm, Progress(), timeout)
    assert (len(vllm.scored), clock.now) == (asked, pytest.approx(waited))


def test_a_wait_is_shown_and_can_be_cancelled(vllm, clock):
    def listen(event):
        events.append(event)
        if clock.now > 1:
            progress.cancel()

    events, progress, vllm.faults = [], Progress(listen), {0: (429, "60")}
    with pytest.raises(Cancelled):
        score(vllm, progress)
    assert events[:2] == [
        Notice(f"{vllm.address}/v1/completions answered 429: Busy. Asking again in 60 s."),
        Step(f"Waiting 60 s for {vllm.address.removeprefix('http://')}"),
    ]
    assert (clock.now < 2, len(vllm.scored)) == (True, 1)


def test_a_fault_that_lasts_keeps_the_rows_that_were_done(cli, vllm, command):
    unbroken = kl_column(cli.json(*command))
    vllm.scored, vllm.fails_from = [], 2
    assert "--resume" in cli.refusal(*command)
    vllm.scored = []
    assert (kl_column(cli.json(*command, "--resume")).tolist(), len(vllm.scored)) == (unbroken.tolist(), 1)


def test_a_server_that_has_answered_is_waited_for_and_a_wrong_address_is_not(clock):
    with ExitStack() as cleanup:
        with answering(lambda path, body: (200, {})) as address:
            known, unknown = (Connection(address, 10, Progress(), cleanup) for _ in range(2))
            known.call("/v1/models", dict)
        with pytest.raises(AnchorscopeError, match="Check the address"):
            unknown.call("/v1/models", dict)
        assert clock.now == 0
        with pytest.raises(AnchorscopeError, match="It was asked 7 times"):
            known.call("/v1/models", dict)


@pytest.mark.parametrize(
    ("status", "said", "asked"),
    [
        (503, "Loading model", 2),
        (500, "model limit reached, try again later", 2),
        (500, "proxy error: Failed to read connection", 2),
        (500, "model name=a failed to load", 1),
        (400, "try again later", 1),
        (401, "Invalid API Key", 1),
    ],
)
def test_only_what_may_pass_is_asked_again(status, said, asked):
    replies = [error(status, said), (200, {})]
    with answering(lambda path, body: replies.pop(0)) as address, ExitStack() as cleanup:
        try:
            Connection(address, 10, Progress(), cleanup).call("/completion", dict, {"prompt": [0]})
        except AnchorscopeError as refusal:
            replies.append(refusal.cause)
    assert replies == ([] if asked == 2 else [(200, {}), f"{address}/completion answered {status}: {said}."])
