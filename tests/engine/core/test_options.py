"""What derives from the one declaration of an option, for every job of the catalogue."""

import os
import shlex
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.cli.main import build_parser
from engine.compare.request import CompareRequest
from engine.core.catalogue import JOBS
from engine.core.options import BadOption
from engine.prior.check.job import CheckRequest
from engine.reader.request import AskRequest
from engine.reader.training.request import TrainRequest

each_job = pytest.mark.parametrize("job", JOBS, ids=lambda job: job.function)
WORDS = st.text("ab é'\"$=%-", min_size=1, max_size=6)


def one_value(option):
    if option.name == "device":
        return st.sampled_from(["auto", "cpu", "cuda:1"])
    if option.choices:
        return st.sampled_from(list(option.choices))
    if option.kind is bool:
        return st.booleans()
    if option.kind is float and option.at_least is not None:
        return st.floats(option.at_least, option.at_most)
    if option.kind is float or option.scale:
        return st.floats(0.001, 1000) if option.positive else st.floats(-1e20, 1e20)
    if option.kind is int:
        return st.integers(1, 3).map(lambda number: 4 * number)
    return WORDS.map("x{}".format) if option.positional or option.role else WORDS.filter(lambda word: word != "--")


@st.composite
def requests(draw, kind):
    chosen = draw(st.sampled_from(kind.exclusive)) if kind.exclusive else None
    values = {}
    for option in kind.options():
        is_wanted = option.name == chosen if option.name in kind.exclusive else draw(st.booleans())
        if option.is_required or (is_wanted and option.recorded != "never"):
            strategy = one_value(option)
            values[option.name] = draw(st.lists(strategy, max_size=2) if option.repeats else strategy)
    return kind.of(values)


@pytest.mark.skipif(os.name == "nt", reason="splits the command as a POSIX shell does")
@each_job
@given(data=st.data())
def test_the_recorded_command_gives_back_the_request(job, data):
    request = data.draw(requests(job.request_type))
    _, *words = shlex.split(request.command())
    assert job.request_type.of(vars(build_parser(words[0]).parse_args(words)), "command") == request


@each_job
def test_a_request_has_its_jobs_command_and_no_two_options_of_one_name(job):
    options = job.request_type.options()
    assert job.request_type.name == job.command
    assert max(Counter(option.name for option in options).values()) == 1
    assert all(option.label and option.help for option in options)


@pytest.mark.parametrize(
    ("caller", "value", "called"),
    [("python", 1, "context"), ("command", "1", "`--context`"), ("form", "1", "“Context”")],
)
def test_a_bound_holds_for_every_caller_under_the_name_that_the_caller_knows(caller, value, called):
    with pytest.raises(BadOption) as caught:
        CompareRequest.of({"reference": "a", "context": value}, caller)
    assert str(caught.value) == f"{called} is {value!r}. Give a whole number of 2 or more."
    assert caught.value.name == "context"


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "1e10", "soon", ""])
def test_an_amount_is_a_finite_number_above_zero(text):
    with pytest.raises(BadOption, match="above 0"):
        CompareRequest.of({"reference": "a", "timeout": text}, "form")


def test_a_repeated_option_refuses_what_is_not_a_list_by_name():
    with pytest.raises(BadOption, match="variants is None"):
        CompareRequest.of({"reference": "a", "variants": None})


def test_exclusive_options_are_refused_together_and_one_may_be_needed():
    with pytest.raises(BadOption, match="corpus cannot be given with queries"):
        AskRequest.of({"queries": "q", "corpus": "c"})
    with pytest.raises(BadOption, match="Give one of queries, corpus"):
        AskRequest.of({"question": "Why?"})


def test_a_default_that_was_given_is_kept_apart_from_one_that_was_not():
    assert CheckRequest.of({"records": "r"}).changes == {}
    request = CheckRequest.of({"records": "r", "repeats": "mean"})
    assert (request.changes, request.command()) == ({"repeats": "mean"}, "anchorscope prior check r --repeats mean")


def test_saved_progress_depends_on_the_settings_that_change_the_result():
    harmless = {"timeout": 5, "threads": 1, "max_memory": 2, "gate": "g", "out": "o", "force": True, "text": "t"}
    values = {"reference": "a", "variants": ["q4_0", "q8_0"], "context": 64, "decode": True} | harmless
    assert CompareRequest.of(values).settings_to_resume() == {
        "--variant": "q4_0, q8_0",
        "--context": 64,
        "--decode": True,
    }
    saved_by_the_release = {"the width": 256, "the batch": 1, "the seed": 0}
    assert TrainRequest.of({"data": "d", "out": "o", "minutes": 3}).settings_to_resume() == saved_by_the_release


def test_a_request_knows_its_inputs_and_outputs():
    request = CompareRequest.of({"reference": "a", "candidates": ["b"], "text": "t", "gate": "g", "report": "r.html"})
    assert request.inputs() == ["a", "b", Path("t"), Path("g")]
    assert [path for _, path in request.outputs()] == [Path("r.html")]
