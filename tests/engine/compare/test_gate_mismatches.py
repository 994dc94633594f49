"""What a mismatch does to a gate and a verdict, however it was found."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest

from engine import api
from engine.compare.analysis.candidate import KINDS, Mismatch
from engine.compare.gates import Gate
from engine.compare.presenter import ComparisonPresenter

STOP = Mismatch("special_tokens", "would never stop generating.", "It stops at 0, not 2.")
START = Mismatch("special_tokens", "adds no start token.")
TEMPLATE = Mismatch("chat_template", "renders chats differently.")


@pytest.fixture
def run_with(tmp_path):
    """A run with one candidate for each tuple of mismatches. The earlier ones are closer."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(8, 20, 50)) * 2

    def make(*mismatches):
        paths = [tmp_path / f"{name}.npy" for name in "rabc"[: len(mismatches) + 1]]
        for place, path in enumerate(paths):
            np.save(path, logits + random.normal(size=logits.shape) * place / 50)
        run = api.compare(*paths)
        pairs = zip(run.candidates, mismatches, strict=True)
        return replace(run, candidates=tuple(replace(one, mismatches=found, checked=KINDS) for one, found in pairs))

    return make


def test_without_a_gate_a_mismatch_leads_the_verdict_and_leaves_the_exit_status(run_with):
    run = run_with((STOP, TEMPLATE))
    summary = run.summary()
    assert (summary.tone, summary.badge) == ("caution", "Mismatch in special tokens, chat template")
    assert summary.headline.startswith("a.npy would never stop generating. ")
    assert run.exit_status == 0
    [candidate] = api.as_json(run)["candidates"]
    assert candidate["checked"] == list(KINDS)
    assert candidate["mismatches"][0] == {"kind": "special_tokens", "message": STOP.message("a.npy")}


def test_a_gate_fails_once_for_each_kind_that_it_does_not_accept(run_with):
    run = run_with((STOP, START, TEMPLATE))
    for accept, outcomes, lead in (
        ([], ["failed", "failed"], STOP),
        (["special_tokens"], ["accepted", "failed"], TEMPLATE),
    ):
        gated = Gate.of({"max_mean_kl": 1, "accept": accept}).apply(run)
        checks = gated.gate.checks[1:]
        assert [(check.name, check.value) for check in checks] == [("special_tokens", 2), ("chat_template", 1)]
        assert [check.margin_text for check in checks] == outcomes
        assert (gated.exit_status, gated.summary().tone) == (1, "bad")
        assert gated.summary().headline.startswith(lead.sentence("a.npy"))


def test_an_accepted_mismatch_passes_stays_in_sight_and_survives_saving(cli, run_with, tmp_path):
    api.save_run(run := run_with((TEMPLATE,)), "run")
    assert api.gate(run, accept=["chat_template"], max_mean_kl=1)
    (tmp_path / "gate.toml").write_text('max_mean_kl = 1\naccept = ["config", "chat_template"]')
    outcome = cli.json("gate", "run", "--gate", "gate.toml", "--out", "gated")["gate"]
    assert (outcome["checks"][1]["accepted"], outcome["accept"]) == (True, ["chat_template", "config"])
    gated = api.load_run("gated")
    assert gated.summary().badge == "Gate passed, accepting a mismatch in chat template"
    assert gated.summary().headline.startswith("a.npy renders chats differently. The gate accepts that.")
    assert tomllib.loads(Gate.applied_to(gated).to_toml()) == {"max_mean_kl": 1, "accept": ["chat_template", "config"]}
    strict = Gate.of({"max_mean_kl": 0, "accept": ["chat_template"]}).apply(run)
    assert strict.summary().headline.startswith("a.npy has a mean KL of")


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ({"max_abs": 1, "accept": ["template"]}, "unknown kind of mismatch 'template'"),
        ({"max_abs": 1, "accept": [["config"]]}, "unknown kind"),
        ({"max_abs": 1, "accept": "config"}, "not a list"),
        ({"max_abs": 1, "accept": [], "ACCEPT": ["config"]}, "twice"),
        ({"accept": ["config"]}, "no bound"),
    ],
)
def test_an_accept_that_cannot_be_meant_is_refused(bounds, cause):
    with pytest.raises(api.AnchorscopeError, match=cause):
        Gate.of(bounds)


def test_hf2qs_thresholds_fail_on_a_mismatch_too(run_with):
    thresholds = Gate({"row_count": 160, "trajectory_count": 0, "max_abs": 9})
    assert thresholds.apply(run_with(())).gate
    assert not thresholds.apply(run_with((STOP,))).gate


def test_the_closest_of_several_is_not_recommended_without_its_mismatch(run_with):
    run = run_with((STOP,), ())
    assert (run.summary().tone, run.summary().badge, run.exit_status) == ("caution", "Mismatch in 1 of 2 candidates", 0)
    assert run.summary().headline == (
        "a.npy would never stop generating. a.npy is closest to the reference in KL, but has a mismatch."
    )
    assert ComparisonPresenter(run).verdict(1).badge == "Mismatch in 1 of 2 candidates, but not in b.npy"


def test_among_equals_those_with_no_mismatch_are_named(run_with):
    run = run_with((STOP,), ())
    twins = replace(run, candidates=(run.candidates[0], replace(run.candidates[0], name="b.npy", mismatches=())))
    assert twins.summary().headline.endswith("Of the 2 that are closest in KL, only b.npy has no mismatch.")


def test_the_verdict_on_several_leads_with_what_failed_the_gate(run_with):
    run = Gate.of({"max_mean_kl": 1, "accept": ["chat_template"]}).apply(run_with((TEMPLATE,), (STOP,), (START,)))
    assert run.summary().badge == "Gate failed for 2 of 3 candidates"
    assert run.summary().headline.startswith(
        "b.npy would never stop generating. c.npy adds no start token. See also a.npy."
    )
