import tomllib
from dataclasses import replace

import numpy as np

from engine import api
from engine.compare.analysis.candidate import Mismatch
from engine.compare.gates import Gate
from tests.gui import support


def opened(user, folder, logits, **changes):
    for name in "ab":
        np.save(folder / f"{name}.npy", logits)
    run = api.compare(folder / "a.npy", folder / "b.npy")
    run = replace(run, candidates=(replace(run.candidates[0], **changes),))
    api.save_run(Gate.of({"max_mean_kl": 0.02}).apply(run), folder / "run.ascope")
    panel = user.open(folder / "run.ascope")
    return panel, support.page(panel.view, "Gate")


def test_a_tick_accepts_a_kind_of_mismatch_and_is_saved_with_the_gate(user, tmp_path):
    logits = np.random.default_rng(0).normal(size=(40, 20))
    mismatch = Mismatch("chat_template", "renders chats differently.")
    panel, page = opened(user, tmp_path, logits, mismatches=(mismatch,), checked=("chat_template", "config"))
    found = [page.outcomes[kind].text() for kind in ("tokenization", "chat_template", "config")]
    assert found == ["not checked", "✗ failed", "none found"]
    page.accepts["chat_template"].click()
    assert "accepted" in page.outcomes["chat_template"].text()
    assert panel.result.gate.passed
    user.click(page.save_button)
    user.save_as(panel, tmp_path / "gate.toml")
    assert tomllib.loads((tmp_path / "gate.toml").read_text()) == {"max_mean_kl": 0.02, "accept": ["chat_template"]}
    page.accepts["chat_template"].click()
    assert not panel.result.gate.passed
    page.load(tmp_path / "gate.toml")
    assert page.accepts["chat_template"].isChecked()
    assert panel.result.gate.passed


def test_a_run_of_only_padding_opens_on_every_tab_and_says_why_it_fails(user, tmp_path):
    panel, page = opened(user, tmp_path, np.zeros((40, 20)))
    assert "hold only padding" in page.note.text()
    assert support.page(panel.view, "Tokens").detail.heading.text() == "Row 0 · padding"
    for _ in support.every_page(panel.view):
        assert not panel.view.grab().isNull()
