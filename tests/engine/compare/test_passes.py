import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from engine.compare.inputs.layout import Layout
from engine.models.devices import Compute, Device
from engine.models.placement import tokens_per_pass
from tests import builders
from tests.support import kl_column, write_lines

SEQUENCES = np.random.default_rng(0).integers(3, 300, (6, 12)).tolist()


def layout_of(lengths):
    return Layout.of(list(map(str, lengths)), [[1] * (n + 1) for n in lengths], [range(1, n + 1) for n in lengths])


@pytest.fixture
def shapes(monkeypatch):
    """The shape of the tokens of each pass of a decoder."""
    seen, forward = [], transformers.LlamaModel.forward

    def recording(model, input_ids, **options):
        seen.append(tuple(input_ids.shape))
        return forward(model, input_ids, **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", recording)
    return seen


@given(st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=12), min_size=1, max_size=3), st.integers(0, 13))
def test_a_pass_has_neighbours_of_one_length_and_a_set_has_the_same_passes_among_others(sets, most):
    parts = {str(index): layout_of(lengths) for index, lengths in enumerate(sets)}
    passes, lengths = Layout.of_sets(parts).passes(most), np.concatenate(sets)
    for number in range(passes[-1] + 1):
        own = lengths[passes == number]
        assert len(set(own)) == 1
        assert len(own) == 1 or own.sum() <= most
    alone = np.concatenate([np.diff(part.passes(most), prepend=-1) for part in parts.values()])
    assert np.diff(passes, prepend=-1).tolist() == alone.tolist()


def test_the_first_sequence_runs_alone_and_the_rest_fill_their_passes():
    assert layout_of([5, 5, 5, 5, 5, 5, 3]).passes(16).tolist() == [0, 1, 1, 1, 2, 2, 3]


def test_sequences_run_together_give_each_its_own_rows_and_the_batch_is_recorded(cli, tiny_model, tmp_path, shapes):
    np.save(tmp_path / "alone.npy", np.concatenate([builders.logits_of(tiny_model, [one]) for one in SEQUENCES]))
    shapes.clear()
    output = cli.json("compare", "alone.npy", tiny_model, "--tokens", write_lines(tmp_path / "t", SEQUENCES), "--rows")
    assert (shapes, output["provenance"]["batch_size"]) == ([(1, 11), (5, 11)], 5)
    assert kl_column(output).max() < 1e-10


def test_a_pass_that_runs_out_of_memory_is_done_a_sequence_at_a_time(cli, tiny_model, tmp_path, monkeypatch):
    words = "compare", tiny_model, "--variant", "q4_0", "--tokens", write_lines(tmp_path / "t", SEQUENCES), "--no-cache"
    expected, forward = cli.json(*words, "--rows"), transformers.LlamaModel.forward

    def cramped(model, input_ids, **options):
        if len(input_ids) > 1:
            raise torch.OutOfMemoryError("out of memory")
        return forward(model, input_ids, **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", cramped)
    outcome = cli(*words, "--rows", "--json")
    assert "one at a time" in outcome.err
    assert outcome.json["provenance"]["batch_size"] == 1
    assert kl_column(outcome.json) == pytest.approx(kl_column(expected), abs=1e-5)


def test_the_batch_follows_the_models_width_and_the_cards_memory():
    config = transformers.LlamaConfig(hidden_size=4096, intermediate_size=14336)
    cards = [Device("cuda:0", "", int(gigabytes * 1e9), Compute()) for gigabytes in (0, 8, 24, 80)]
    assert [tokens_per_pass(config, card) for card in cards] == [1, 1024, 2048, 8192]
