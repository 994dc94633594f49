"""Live's rows are those of plain forward passes, however its caches have been used."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from engine import api
from engine.compare.analysis.branches import Branch, branch_at_row
from engine.compare.inputs.chats import typed_chat
from engine.compare.inputs.prompts import Prompt, keep_case, read_cases
from engine.compare.live import loaded
from engine.compare.live.job import LensRequest, LiveRequest, continue_branch, look_at_layers
from engine.compare.sources.model import ModelSource
from engine.compare.sources.reopening import RecordedPair
from engine.core.errors import AnchorscopeError
from engine.core.progress import Partial, Progress
from engine.models.devices import Compute
from tests import builders
from tests.architectures import CONFIGS, auto_class
from tests.builders import PASSAGE, logits_of
from tests.support import DATA, edit_json, exact_kl, flip_byte, kl_column

CPU = Compute("cpu")
TIDE = Branch(Prompt("The tide turned at the old mill by the river"))


@pytest.fixture(autouse=True)
def nothing_stays_loaded():
    yield
    loaded.unload_all()


def pair_of(reference, candidate):
    return RecordedPair.of(api.compare(reference, candidate, text=PASSAGE, max_rows=2), 0, None)


def grown(pair, branch, new_tokens=10, name="c", progress=None):
    return continue_branch(LiveRequest(pair, name, branch, CPU, new_tokens), progress or Progress())


def check_against_plain_passes(branch, models, auto=transformers.AutoModelForCausalLM, name="c"):
    reading, start, free = branch.readings[name], len(branch.prompt) - 1, slice(branch.given_count, None)
    expected, found = (logits_of(model, [branch.prompt + branch.tokens], auto)[start:] for model in models)
    assert reading.columns.kl == pytest.approx(exact_kl(expected, found), rel=2e-3, abs=1e-6)
    assert branch.tokens[free] == tuple(expected.argmax(1)[free])
    differing = branch.given_count + np.flatnonzero(expected.argmax(1)[free] != found.argmax(1)[free])
    assert reading.parts_at == next(iter(differing), None)
    if reading.parts_at is not None:
        own = logits_of(models[1], [branch.prompt + branch.tokens[: reading.parts_at] + reading.own_tokens], auto)
        assert reading.own_tokens == tuple(own.argmax(1)[-len(reading.own_tokens) :])


@pytest.mark.parametrize("kind", CONFIGS)
def test_growing_forcing_and_the_lens_agree_with_plain_passes(tmp_path, kind):
    auto = auto_class(kind)
    models = [builders.language_model(tmp_path / str(seed), CONFIGS[kind](), seed, auto=auto) for seed in range(2)]
    pair = pair_of(*models)
    longer = grown(pair, root := grown(pair, TIDE))
    assert longer.tokens[: len(root.tokens)] == root.tokens
    forced = grown(pair, longer.forcing(0, 3, 77))
    assert forced.tokens[:4] == (*root.tokens[:3], 77)
    for branch in (root, longer, forced):
        check_against_plain_passes(branch, models, auto)
    lens = look_at_layers(LensRequest(pair, root.prompt + root.tokens[:5], CPU), Progress())
    assert lens.columns.kl[-1] == pytest.approx(root.readings["c"].columns.kl[5], rel=2e-3)
    assert lens.columns.kl[0] != pytest.approx(lens.columns.kl[-1], rel=2e-3)


def test_the_lens_reads_each_block_through_the_head_and_finds_the_damaged_one(tmp_path):
    config = transformers.LlamaConfig(**builders.LLAMA | {"num_hidden_layers": 4})
    sound = builders.language_model(tmp_path / "sound", config)
    damaged = builders.language_model(
        tmp_path / "damaged", config, edit=lambda model: model.model.layers[2].mlp.down_proj.weight.mul_(-30)
    )
    lens = look_at_layers(LensRequest(pair_of(sound, damaged), (5, 9, 200), CPU), Progress())
    model = transformers.AutoModelForCausalLM.from_pretrained(sound)
    states = model(torch.tensor([[5, 9, 200]]), output_hidden_states=True).hidden_states[1:-1]
    assert lens.columns.argmax[:3, 0].tolist() == [
        int(model.lm_head(model.model.norm(x[0, -1])).argmax()) for x in states
    ]
    assert (lens.columns.kl[:2].tolist(), lens.parts_at) == ([0, 0], 2)


def test_models_load_once_and_another_candidate_reads_the_same_text(watching, tiny_model, other_model):
    run = api.compare(tiny_model, other_model, tiny_model, text=PASSAGE, max_rows=2)
    pairs, events = [RecordedPair.of(run, index, None) for index in range(2)], []
    with watching(ModelSource, "load") as loads:
        first = grown(pairs[0], TIDE, progress=Progress(events.append))
        both = grown(pairs[1], first, 0, "same")
        grown(pairs[0], Branch(Prompt("Another")))
    assert len(loads) == 2
    assert (both.tokens, both.readings["same"].parts_at, both.readings["c"]) == (
        first.tokens,
        None,
        first.readings["c"],
    )
    assert [len(event.value.tokens) for event in events if isinstance(event, Partial)][:10] == list(range(1, 11))


def test_a_recorded_row_opens_with_its_own_kl(tiny_model, quants):
    run = api.compare(tiny_model, quants, sets=["chat"], max_rows=50)
    branch = grown(RecordedPair.of(run, 1, None), branch_at_row(run.layout, run.token_text, 31))
    assert branch.readings["c"].columns.kl[0] == pytest.approx(run.candidates[1].columns.kl[31], rel=1e-3)


def test_a_changed_model_and_a_prompt_past_the_context_are_refused(tiny_model, other_model, tmp_path):
    pair = pair_of(tiny_model, copy := shutil.copytree(other_model, tmp_path / "copy"))
    with pytest.raises(AnchorscopeError, match="built for 2,048"):
        grown(pair, Branch(Prompt("~" * 3000)))
    assert grown(pair, replace(TIDE, prompt=(5,) * 2047)).has_ended
    loaded.unload_all()
    flip_byte(copy / "model.safetensors", 100_000)
    with pytest.raises(AnchorscopeError, match="copy has changed"):
        grown(pair, TIDE)


def test_a_prompt_alone_gives_rows_and_a_trajectory_as_live_does(cli, tiny_model, other_model):
    output = cli.json("compare", tiny_model, other_model, "--prompt", TIDE.typed.text, "--rows", "--out", "run")
    [candidate], run = output["candidates"], api.load_run("run")
    assert (len(candidate["trajectories"]), [one["name"] for one in candidate["sets"]]) == (1, ["prompts"])
    [recorded], live = run.scored_prompts, grown(RecordedPair.of(run, 0, None), TIDE, 32)
    check_against_plain_passes(recorded, (tiny_model, other_model), name="other")
    assert recorded.tokens == live.tokens
    assert kl_column(output) == pytest.approx(live.readings["c"].columns.kl, rel=1e-3)
    assert "other parts from the reference at token 1" in cli("show", "run").out


def test_nothing_is_scored_after_the_end_of_a_reply(cli, tiny_model):
    tokens = api.compare(tiny_model, variants=["q8_0"], prompt="The").scored_prompts[0].tokens
    edit_json(Path(shutil.copytree(tiny_model, "model"), "generation_config.json"), eos_token_id=tokens[4])
    run = api.compare("model", variants=["q8_0"], prompt="The")
    ended = tokens[: tokens.index(tokens[4]) + 1]
    assert (run.scored_prompts[0].tokens, len(run.candidates[0].trajectories[0].reference_tokens)) == (ended, 32)
    assert grown(RecordedPair.of(run, 0, None), Branch(Prompt("The"))).tokens == ended


def test_a_typed_chat_goes_through_the_template_and_can_be_replied_to(tiny_model):
    typed = "System: Be brief.\nuser: Is the tide in?\nIt was out.\nassistant: Not"
    [branch] = api.compare(tiny_model, variants=["q8_0"], message=typed).scored_prompts
    assert branch.typed == Prompt(typed, is_chat=True)
    assert (
        branch.text.join(branch.prompt)
        == "system:\nBe brief.<|end|>\nuser:\nIs the tide in?\nIt was out.<|end|>\nassistant:\nNot"
    )
    asked = replace(branch, typed=Prompt("Hello", is_chat=True))
    assert [turn["role"] for turn in typed_chat(asked.transcript() + "And now?")] == ["user", "assistant", "user"]


def test_kept_cases_are_scored_by_later_runs(cli, tiny_model):
    for prompt in (Prompt("The\ntide"), Prompt("Why?", is_chat=True), Prompt("The\ntide")):
        keep_case(Path("cases.jsonl"), prompt)
    assert read_cases(Path("cases.jsonl")) == read_cases(DATA / "saved/cases-v1/cases.jsonl")
    command = "compare", tiny_model, "--variant", "q4_0", "--rows"
    typed = kl_column(cli.json(*command, "--prompt", "The\ntide", "--message", "Why?")).tolist()
    with_sets = kl_column(cli.json(*command, "--cases", "cases.jsonl", "--max-rows", 1)).tolist()
    assert with_sets[4:] == typed
    assert "empty" in cli.refusal(*command, "--prompt", " ")


def test_a_saved_tree_opens_and_is_in_the_report(cli):
    saved = DATA / "saved/run-v6/comparison.ascope"
    assert [branch.parent for branch in api.load_run(saved).branches] == [None, 0]
    # Figures are computed on opening, and the last bit of exp() depends on the processor.
    expected = json.loads(
        saved.with_suffix(".json").read_bytes(), parse_float=lambda text: pytest.approx(float(text), rel=1e-12, abs=0)
    )
    assert cli.json("show", saved) == expected | {"longest_context": 3}
    cli.json("export", saved, "report.html")
    assert "Branch: " in Path("report.html").read_text(encoding="utf-8")
