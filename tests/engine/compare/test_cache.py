import os
import shutil
import subprocess

import numpy as np
import pytest
import transformers

from engine import api
from engine.compare.cache import store
from engine.compare.sources.model import ModelSource
from tests import builders
from tests.builders import LLAMA, PASSAGE
from tests.support import PROGRAM, kl_column, write_lines

TEXT = "--text", PASSAGE, "--context", 32, "--max-rows", 155


@pytest.fixture
def loads(monkeypatch):
    """The names of the models that are loaded."""
    names, load = [], ModelSource.load

    def recording(source):
        names.append(source.name)
        load(source)

    monkeypatch.setattr(ModelSource, "load", recording)
    return names


@pytest.fixture
def compare(cli, tiny_model):
    def run(*options, reference=tiny_model, rows=155, context=32):
        text = "--text", PASSAGE, "--context", context, "--max-rows", rows
        output = cli.json("compare", reference, "--variant", "q4_0", *text, "--rows", *options)
        return output["provenance"]["cached_rows"], output

    return run


def stored_bytes():
    return sum(status.st_size for status in store.stored_files().values())


def test_a_second_comparison_loads_only_its_candidate_and_gives_the_same(cli, compare, loads, tiny_model):
    (none, first), (cached, second) = compare(), compare()
    assert (none, cached, loads) == (0, 155, [tiny_model.name, "q4_0", "q4_0"])
    assert second["candidates"] == first["candidates"]
    assert second["reference"] == first["reference"]
    assert "its rows came from the cache" in cli("compare", tiny_model, "--variant", "q8_0", *TEXT).out


def test_extend_pays_only_for_the_candidate(cli, compare, loads):
    compare("--out", "run.ascope")
    loads.clear()
    grown = cli.json("extend", "run.ascope", "--variant", "q8_0", "--out", "grown.ascope")
    assert (loads, grown["provenance"]["cached_rows"]) == (["q8_0"], 155)
    assert api.load_run("grown.ascope").execution.cached_rows == 155


def test_models_that_run_in_turn_fill_the_cache_and_use_it(compare, loads):
    (_, first), (cached, second) = compare("--max-memory", 0.001), compare("--max-memory", 0.001)
    assert (cached, loads[2:]) == (155, ["q4_0"])
    assert np.array_equal(kl_column(first), kl_column(second))


def test_a_longer_run_reuses_the_passes_that_it_shares(compare):
    _, expected = compare("--no-cache", rows=186)
    compare(rows=31)
    cached, found = compare(rows=186)
    assert cached == 31
    assert np.array_equal(kl_column(found), kl_column(expected))


def test_prompts_layers_and_a_noise_floor_still_have_the_reference(compare, tmp_path):
    (tmp_path / "p.txt").write_text("The tide")
    options = "--prompts", "p.txt", "--layers", 8, "--noise-floor"
    (_, first), (cached, second) = compare(*options), compare(*options)
    assert cached == 155
    assert (second["candidates"], second["noise_floor"]) == (first["candidates"], first["noise_floor"])


@pytest.mark.parametrize("change", [("--dtype", "bfloat16"), ("--decode",), ("--no-cache",)])
def test_another_way_of_computing_is_not_served(compare, change):
    compare()
    assert compare(*change)[0] == 0


def test_other_tokens_are_not_served(compare):
    compare()
    assert compare(context=33)[0] == 0


def test_a_model_is_known_by_its_content(compare, tiny_model, tmp_path):
    compare()
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    cached, output = compare(reference=copy)
    assert cached == 155
    assert "copy" in output["reference"]["description"]
    status, data = (weights := copy / "model.safetensors").stat(), bytearray(weights.read_bytes())
    data[-4] ^= 1
    weights.write_bytes(data)
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert compare(reference=copy)[0] == 0


def test_a_model_that_changes_before_it_is_loaded_leaves_nothing(cli, tiny_model, tmp_path, monkeypatch):
    copy, other = shutil.copytree(tiny_model, tmp_path / "copy"), builders.language_model(tmp_path / "other", seed=1)
    load = ModelSource.load

    def swapping(source):
        if source.name == "copy":
            shutil.copy(other / "model.safetensors", copy)
        load(source)

    monkeypatch.setattr(ModelSource, "load", swapping)
    assert "changed" in cli.refusal("compare", copy, tiny_model, *TEXT)
    assert stored_bytes() == 0


DAMAGE = {
    "a flipped bit": lambda data, other: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
    "a broken header": lambda data, other: data[:20] + b"(" + data[21:],
    "cut": lambda data, other: data[: len(data) // 2],
    "empty": lambda data, other: b"",
    "another file": lambda data, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_never_served_and_is_made_again(compare, damage):
    _, expected = compare()
    paths = sorted(store.stored_files())
    for path in (*paths[:3], paths[-1]):  # the description, the head, its weights and some rows
        path.write_bytes(DAMAGE[damage](path.read_bytes(), paths[-2].read_bytes()))
        cached, found = compare()
        assert cached < 155
        assert found["candidates"] == expected["candidates"]
    assert compare()[0] == 155


def test_a_cache_that_is_cleared_under_a_run_costs_only_time(compare, monkeypatch):
    _, expected = compare()
    load = ModelSource.load
    monkeypatch.setattr(ModelSource, "load", lambda source: (load(source), api.cache(clear=True)))
    cached, found = compare()
    assert (cached, found["candidates"]) == (0, expected["candidates"])


def test_a_cache_that_cannot_be_written_is_no_error(compare):
    store.store_folder().write_text("in the way")
    assert [compare()[0], compare()[0]] == [0, 0]


def test_the_least_recently_used_reference_makes_way(compare, tmp_path, monkeypatch):
    second, third = (builders.language_model(tmp_path / str(seed), seed=seed) for seed in (1, 2))
    compare()
    monkeypatch.setenv(store.LIMIT_VARIABLE, str((limit := 2.1 * stored_bytes()) / 1e9))
    compare(reference=second)
    compare()
    compare(reference=third)
    assert stored_bytes() <= limit
    assert [compare()[0], compare(reference=third)[0]] == [155, 155]
    assert compare(reference=second)[0] < 155


@pytest.mark.parametrize("limit", ["0", "0.00001"])
def test_what_cannot_fit_is_not_begun(compare, monkeypatch, limit):
    monkeypatch.setenv(store.LIMIT_VARIABLE, limit)
    compare()
    assert stored_bytes() == 0


@pytest.mark.parametrize("limit", ["ten", "-1", "nan", "inf"])
def test_a_bad_limit_is_named(cli, monkeypatch, limit):
    monkeypatch.setenv(store.LIMIT_VARIABLE, limit)
    assert store.LIMIT_VARIABLE in cli.refusal("cache")


def test_it_keeps_no_text_and_no_tokens(compare, cli, tiny_model):
    compare("--out", "run.ascope")
    tokens = api.load_run("run.ascope").layout.tokens[:6]
    private = [PASSAGE.read_bytes()[:20], PASSAGE.name.encode(), *(tokens.astype(kind).tobytes() for kind in "Iq")]
    assert len(store.stored_files()) == 8
    for path in store.stored_files():
        assert not any(part in path.read_bytes() for part in private)
        assert os.name == "nt" or not path.stat().st_mode & 0o077


def test_it_is_listed_and_cleared(cli, compare, tiny_model):
    assert "No reference is cached" in cli("cache").out
    compare()
    (own := store.store_folder() / "notes" / "mine.txt").parent.mkdir()
    own.write_text("not ours")
    [listed] = cli.json("cache")["references"]
    assert (listed["name"], listed["row_count"], listed["size_bytes"]) == (tiny_model.name, 155, stored_bytes())
    cleared = cli.json("cache", "--clear")
    assert (cleared["references"], cleared["freed_bytes"]) == ([], listed["size_bytes"])
    assert [path.name for path in store.store_folder().rglob("*")] == ["notes", "mine.txt"]


@pytest.mark.parametrize(
    "config",
    [
        transformers.Gemma2Config(**LLAMA, head_dim=16, final_logit_softcapping=2.0),
        transformers.GraniteConfig(**LLAMA, logits_scaling=3.0),
    ],
    ids=["a soft cap", "a scale"],
)
def test_a_lossless_candidate_is_still_exactly_the_same(cli, tmp_path, config):
    model = builders.language_model(tmp_path / "m", config)
    _, second = (cli.json("compare", model, model, *TEXT) for _ in range(2))
    assert (second["provenance"]["cached_rows"], second["candidates"][0]["aggregate"]["max_abs"]) == (155, 0)


def test_rows_that_no_head_gives_again_are_kept_as_logits(cli, tiny_model, tokens, monkeypatch):
    forward = transformers.LlamaForCausalLM.forward

    def shifted(*arguments, **options):
        output = forward(*arguments, **options)
        output.logits[..., 3] += 1e-3
        return output

    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", shifted)
    _, second = (cli.json("compare", tiny_model, tiny_model, "--tokens", tokens) for _ in range(2))
    assert second["provenance"]["cached_rows"] > 0
    assert second["candidates"][0]["aggregate"]["max_abs"] == 0


def test_two_processes_fill_one_entry_together(cli, tiny_model, tmp_path):
    tokens = write_lines(tmp_path / "t", np.random.default_rng(0).integers(3, 300, (60, 20)).tolist())
    words = "compare", tiny_model, "--variant", "q4_0", "--tokens", tokens, "--threads", 1
    commands = [[PROGRAM, *map(str, words), "--out", tmp_path / f"{name}.ascope"] for name in "abc"]
    assert [one.wait() for one in [subprocess.Popen(command) for command in commands[:2]]] == [0, 0]
    subprocess.run(commands[2], check=True)
    runs = [api.load_run(tmp_path / f"{name}.ascope") for name in "abc"]
    assert runs[2].execution.cached_rows == 60 * 19
    assert all(np.array_equal(run.candidates[0].columns.kl, runs[0].candidates[0].columns.kl) for run in runs)
