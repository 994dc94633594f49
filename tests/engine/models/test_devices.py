"""Every job gives the CPU's numbers wherever its model lands. The GPUs are simulated."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from engine import api
from engine.compare.analysis.branches import Branch
from engine.compare.inputs.prompts import Prompt
from engine.compare.kernels.device import problem_with
from engine.compare.live import loaded
from engine.compare.live.job import LensRequest, LiveRequest, continue_branch, look_at_layers
from engine.compare.sources.reopening import RecordedPair
from engine.core.progress import Notice, Progress
from engine.core.wording import size
from engine.models import encoder, placement
from engine.models.devices import WORKING_BYTES, Compute, choose_device
from engine.models.generation import generate_greedily
from engine.models.locate import find_on_disk
from engine.reader import backbone
from tests import builders
from tests.architectures import CONFIGS, auto_class
from tests.builders import LLAMA, PASSAGE
from tests.engine.compare.sources.test_quantised import as_fp8, requantised
from tests.engine.prior.journals import invented_runs
from tests.engine.reader.samples import hotpot_rows
from tests.simulated_gpu import UNAVAILABLE, simulated_gpus, simulated_mps
from tests.support import kl_column, write_lines

pytestmark = pytest.mark.skipif(bool(UNAVAILABLE), reason=UNAVAILABLE)

MATRIX_BYTES = 221_184  # of the tiny model in 16 bits
FP8 = {"quant_method": "fp8", "weight_block_size": [32, 32], "activation_scheme": "dynamic"}


def card_for(models):
    """Give the free bytes of a card that has room for so many tiny models."""
    return placement.memory_needed(int(models * MATRIX_BYTES))


# Each has its cards, and the devices that must have done some of the work.
MACHINES = {
    "one card": ([8e9], {"cuda:0"}),
    "a full first card": ([0, 8e9], {"cuda:1"}),
    "spread over cards": ([card_for(0.6)] * 2, {"cuda:0", "cuda:1"}),
    "partly on the CPU": ([card_for(0.4)], {"cuda:0"}),
    "an Apple GPU": (8e9, {"mps"}),
    "a small Apple GPU": (card_for(0.4), {"mps"}),
}


def forget_models():
    loaded.unload_all()
    for kept in (backbone._loaded, encoder._loaded):
        kept.clear()
    problem_with.cache_clear()


@contextmanager
def machine_with(free, **options):
    forget_models()
    try:
        with simulated_gpus(free, **options) if isinstance(free, list) else simulated_mps(free) as machine:
            yield machine
    finally:
        forget_models()


@contextmanager
def asking_for_tf32():
    """A calling program may ask for it in products, and it is cuDNN's default in convolutions."""
    torch.set_float32_matmul_precision("high")
    try:
        yield
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("high", True)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.fixture(params=MACHINES)
def both(request, cli, data_home):
    """It runs a command on the CPU and on one of the machines, and gives both outputs."""
    free, workers = MACHINES[request.param]

    def run(*command, dtypes=frozenset([torch.float32])):
        on_cpu = cli.json(*command, "--device", "cpu")
        shutil.rmtree(data_home)  # with the vectors that the CPU made
        with machine_with(free) as machine, asking_for_tf32():
            on_gpu = cli.json(*command)
        used = {device for device, _ in machine.products}
        assert used >= workers or (used and command[0] == "prior")  # its encoder is too small to spread
        assert {dtype for _, dtype in machine.products} == dtypes
        assert on_gpu["provenance"]["dtype"] == "float32"
        return on_cpu, on_gpu

    return run


@pytest.fixture(scope="module")
def narrow_model(tmp_path_factory):
    return builders.language_model(tmp_path_factory.mktemp("models") / "narrow", edit=lambda model: model.bfloat16())


@pytest.fixture(scope="module")
def other_narrow_model(tmp_path_factory):
    return builders.language_model(tmp_path_factory.mktemp("models") / "half", seed=1, edit=lambda model: model.half())


def assert_alike(found, expected, path="", tolerance=1e-7):
    """Two outputs may differ in the last digits, and in what they say of the machine."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected.keys() - {"provenance", "warnings", "seconds", "fixed_bytes"}:
            if not key.endswith(("output_sha256", "manifest_sha256")):
                assert_alike(found[key], expected[key], f"{path}.{key}", tolerance)
    elif isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_alike(ours, theirs, f"{path}[]", tolerance)
    else:
        assert found == (pytest.approx(expected, 1e-5, tolerance) if isinstance(expected, float) else expected), path


def test_a_lossless_conversion_has_no_kl(both, narrow_model, tokens):
    lossless = builders.write_gguf(narrow_model, Path("lossless.gguf"))
    for output in both("compare", narrow_model, lossless, "--tokens", tokens, "--rows"):
        assert kl_column(output).max() < 1e-8
        assert "run in float32" in output["candidates"][0]["description"]


def test_compare_with_prompts_layers_and_a_noise_floor(both, narrow_model, other_narrow_model, tokens):
    Path("prompts").write_text("The tide\n")
    options = "--tokens", tokens, "--prompts", "prompts", "--layers", 20, "--noise-floor", "--rows"
    on_cpu, on_gpu = both("compare", narrow_model, other_narrow_model, "--variant", "q4_0", *options)
    assert all(candidate["drift"] and candidate["trajectories"] for candidate in on_cpu["candidates"])
    assert_alike(on_gpu, on_cpu)


def test_a_prompt_alone_and_one_more_candidate(both, narrow_model, other_narrow_model):
    assert_alike(*both("compare", narrow_model, other_narrow_model, "--prompt", "The tide", "--rows"))
    api.save_run(api.compare(narrow_model, variants=["q4_0"], text=PASSAGE, max_rows=20, device="cpu"), "run.ascope")
    assert_alike(*both("extend", "run.ascope", other_narrow_model, "--rows", "--out", "more.ascope", "--force"))


@pytest.mark.parametrize("name", MACHINES)
def test_live_continues_forces_and_reads_layers(name, narrow_model, other_narrow_model):
    run = api.compare(narrow_model, other_narrow_model, text=PASSAGE, max_rows=2, device="cpu")
    pair, (free, workers) = RecordedPair.of(run, 0, None), MACHINES[name]

    def explore(compute):
        root = continue_branch(LiveRequest(pair, "c", Branch(Prompt("The tide")), compute, 6), Progress())
        forced = continue_branch(LiveRequest(pair, "c", root.forcing(0, 2, 77), compute, 4), Progress())
        lens, reading = look_at_layers(LensRequest(pair, root.prompt, compute), Progress()), forced.readings["c"]
        return [*forced.tokens, *reading.own_tokens, *reading.columns.kl.tolist(), *lens.columns.kl.tolist()]

    on_cpu = explore(Compute("cpu"))
    with machine_with(free) as machine, asking_for_tf32():
        assert_alike(explore(Compute("auto")), on_cpu)
    assert {device for device, _ in machine.products} >= workers
    assert {dtype for _, dtype in machine.products} == {torch.float32}


def test_a_16_bit_variant_token_by_token(both, narrow_model, tokens):
    command = "compare", narrow_model, "--variant", "fp16", "--tokens", tokens, "--max-rows", 6, "--decode", "--rows"
    on_cpu, on_gpu = both(*command, dtypes={torch.float32, torch.float16})
    assert kl_column(on_cpu).min() > 1e-8
    assert kl_column(on_gpu) == pytest.approx(kl_column(on_cpu), abs=1e-4)


def test_a_capture_and_its_replay(both, narrow_model, other_narrow_model, tokens):
    assert_alike(*both("capture", narrow_model, "--tokens", tokens, "--out", "capture", "--force"))
    _, live = both("compare", narrow_model, other_narrow_model, "--tokens", tokens, "--rows")
    elsewhere, where_it_was_made = both("compare", "capture", other_narrow_model, "--rows")
    assert kl_column(where_it_was_made) == pytest.approx(kl_column(live), abs=1e-9)
    assert_alike(elsewhere, where_it_was_made)


def test_a_base_file_and_a_dump_beside_a_model(both, narrow_model):
    rows = "--text", PASSAGE, "--context", 16, "--max-rows", 14
    assert_alike(*both("capture", narrow_model, *rows, "--format", "llama.cpp", "--out", "base.kld", "--force"))
    assert_alike(*both("compare", "base.kld", narrow_model, "--rows"))


def test_drift_between_models_and_against_a_dump(both, narrow_model, other_narrow_model, sequences):
    tokens = write_lines(Path("ids"), sequences[:1])
    assert_alike(*both("drift", narrow_model, other_narrow_model, "--tokens", tokens))
    model = transformers.AutoModelForCausalLM.from_pretrained(narrow_model, dtype=torch.float32).requires_grad_(False)
    states = model(torch.tensor(sequences[:1]), output_hidden_states=True).hidden_states
    np.savez("dump.npz", **{f"layer_{index}": state[0].numpy() for index, state in enumerate(states)})
    assert_alike(*both("drift", narrow_model, "dump.npz", "--tokens", tokens))


def test_tensors_are_priced_and_measured(both, narrow_model, tokens):
    assert_alike(
        *both("tensors", narrow_model, "--variant", "q4_0", "--tokens", tokens, "--measure", 2), tolerance=1e-6
    )


def test_a_recipe_is_priced_and_proved(both, original):
    command = "recipe", original, "--text", PASSAGE, "--max-rows", 200, "--like", "Q5_K_M", "--out", "best.gguf"
    assert_alike(*both(*command, "--force"), tolerance=1e-6)


@pytest.fixture
def reader(tmp_path, narrow_model, tiny_encoder):
    artifact = builders.reader_artifact(tmp_path / "reader", narrow_model)
    return artifact, "--model", narrow_model, "--encoder", tiny_encoder, "--max-new-tokens", 4


def test_the_reader_asks_and_explains(both, reader, queries):
    assert_alike(*both("reader", "ask", *reader, "--queries", queries, "--explain"))


def test_the_reader_is_evaluated(both, reader):
    questions = write_lines(Path("questions.jsonl"), hotpot_rows(range(2)))
    assert_alike(*both("reader", "evaluate", reader[0], questions, *reader[1:]))


def test_the_reader_is_trained(both, narrow_model, tiny_encoder):
    questions = write_lines(Path("questions.jsonl"), hotpot_rows(range(4)))
    models = "--model", narrow_model, "--encoder", tiny_encoder
    on_cpu, on_gpu = both("reader", "train", questions, *models, "--width", 8, "--steps", 3, "--out", "r", "--force")
    assert len(on_cpu["losses"]["answer"]) == 3
    assert_alike(on_gpu, on_cpu)


def test_the_priors_encoder(both, tiny_encoder):
    runs = [run | {"query": None, "text": f"the tide {run['task_id']}"} for run in invented_runs(12, planted=True)]
    journal = write_lines(Path("runs.jsonl"), runs)
    assert_alike(*both("prior", "fit", journal, "--encoder", tiny_encoder, "--out", "prior", "--force"))


@pytest.mark.parametrize("kind", CONFIGS)
def test_every_architecture_gives_the_rows_of_float32_weights_when_spread(cli, tmp_path, sequences, kind):
    auto, tokens = auto_class(kind), write_lines(Path("ids"), sequences[:1])
    model = builders.language_model(tmp_path / "m", CONFIGS[kind](), edit=lambda model: model.bfloat16(), auto=auto)
    np.save("plain.npy", builders.logits_of(model, sequences[:1], auto))
    with machine_with([card_for(0.3)] * 2), asking_for_tf32():
        outcome = cli("compare", "plain.npy", model, "--tokens", tokens, "--rows", "--json")
    assert all(words in outcome.err for words in ("is spread", "on cuda:0", "on cuda:1", "in main memory"))
    assert kl_column(outcome.json).max() < 1e-10


@pytest.mark.parametrize("word", ["bfloat16", "bf16"])
def test_another_type_is_used_and_stated_when_asked_for(cli, narrow_model, tokens, word):
    lossless = builders.write_gguf(narrow_model, Path("lossless.gguf"))
    with machine_with([8e9]) as machine:
        output = cli.json("compare", narrow_model, lossless, "--tokens", tokens, "--dtype", word)
    assert torch.bfloat16 in {dtype for _, dtype in machine.products}
    assert output["provenance"]["dtype"] == "bfloat16"
    assert "--dtype bfloat16" in output["provenance"]["command"]
    assert "run in bfloat16" in output["candidates"][0]["description"]
    assert any("rounding noise" in warning for warning in output["warnings"])


def test_with_every_card_full_auto_takes_the_cpu_and_a_named_card_is_refused(cli, narrow_model, tokens):
    command = "compare", narrow_model, "--variant", "q8_0", "--tokens", tokens
    with machine_with([0, WORKING_BYTES / 2]):
        output = cli.json(*command)
        assert "its memory is full" in cli.refusal(*command, "--device", "cuda:0")
    assert output["provenance"]["device"] == "cpu"
    assert output["warnings"] == ["cuda:1 (Simulated GPU) is present but unused: it has only 150 MB of memory free."]


def test_models_that_fit_a_card_each_are_compared_across_the_cards(cli, narrow_model, other_narrow_model, tokens):
    command = "compare", narrow_model, other_narrow_model, "--tokens", tokens, "--layers", 20, "--rows", "--json"
    expected = cli(*command).json
    with machine_with([card_for(1.1)] * 2):
        outcome = cli(*command)
    assert "half does not fit on cuda:0, so it runs on cuda:1." in outcome.err
    assert_alike(outcome.json, expected)


def test_a_named_card_is_the_only_one_used(cli, narrow_model, tokens):
    with machine_with([8e9, card_for(0.5)]) as machine:
        cli.json("compare", narrow_model, "--variant", "q8_0", "--tokens", tokens, "--device", "cuda:1")
    assert machine.peak_bytes["cuda:0"] == 0 < machine.peak_bytes["cuda:1"]


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Its weights, of 19 MB, outweigh its activations."""
    config = transformers.LlamaConfig(
        **LLAMA | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 16, "initializer_range": 0.05}
    )
    return builders.language_model(tmp_path_factory.mktemp("models") / "wide", config, edit=lambda m: m.bfloat16())


@contextmanager
def squeezed_at(stage, monkeypatch, free_bytes):
    """Another program takes nearly all of the card's memory when a stage begins."""
    begin = Progress.stage

    def squeeze(progress, name, *rest, **options):
        if name.startswith(stage):
            machine.set_free(0, free_bytes)
        begin(progress, name, *rest, **options)

    with monkeypatch.context() as patch, machine_with([8e9]) as machine:
        patch.setattr(Progress, "stage", squeeze)
        yield machine


@pytest.mark.parametrize(
    ("stage", "free_bytes", "words"),
    [
        ("Comparing", 2e6, "batches are now"),
        ("Comparing", 1e4, "were offloaded"),
        ("Continuing the prompts", 1e4, "were offloaded"),
        ("Isolating", 1e4, "were offloaded"),
        ("Loading q8_0", 1e7, "is spread"),
    ],
)
def test_a_comparison_that_runs_out_of_memory_loses_no_rows(cli, wide_model, monkeypatch, stage, free_bytes, words):
    Path("prompts").write_text("The tide\n")
    extra = {"Cont": ("--prompts", "prompts"), "Isol": ("--layers", 3)}.get(stage[:4], ())
    tokens = write_lines(Path("ids"), [list(range(1, 40))])
    command = "compare", wide_model, "--variant", "q8_0", "--tokens", tokens, "--rows", "--json", *extra
    expected = cli(*command).json
    with squeezed_at(stage, monkeypatch, free_bytes):
        outcome = cli(*command)
    assert words in outcome.err, outcome.err
    assert ("were offloaded" in outcome.err) == (words == "were offloaded")
    assert kl_column(outcome.json) == pytest.approx(kl_column(expected), abs=1e-6)
    ours, theirs = outcome.json["candidates"][0], expected["candidates"][0]
    hashes = [[row["native_token_ids_sha256"] for row in side["trajectories"]] for side in (ours, theirs)]
    assert hashes[0] == hashes[1]
    assert bool(ours["drift"]) == bool(theirs["drift"])


@pytest.fixture(scope="module")
def heavy_model(tmp_path_factory):
    """It is as wide as the tiny reader needs, and its table of embeddings outweighs its activations."""
    config = transformers.LlamaConfig(**LLAMA | {"vocab_size": 200_000})
    return builders.language_model(tmp_path_factory.mktemp("models") / "heavy", config, edit=lambda m: m.bfloat16())


@pytest.mark.parametrize(
    "stage",
    [
        "Answering “",
        "Measuring the effects of the documents",
        "Measuring the effects of the sentences",
        "Answering without",
    ],
)
def test_a_reader_that_runs_out_of_memory_answers_alike(cli, heavy_model, tiny_encoder, queries, monkeypatch, stage):
    artifact, models = (
        builders.reader_artifact(Path("reader"), heavy_model),
        ("--model", heavy_model, "--encoder", tiny_encoder),
    )
    command = "reader", "ask", artifact, *models, "--queries", queries, "--max-new-tokens", 2, "--explain", "--json"
    expected = cli(*command).json["results"]
    with squeezed_at(stage, monkeypatch, 1e4):
        outcome = cli(*command)
    assert "weights of heavy were offloaded" in outcome.err, outcome.err
    assert_alike(outcome.json["results"], expected, tolerance=1e-4)


def test_training_that_runs_out_of_memory_learns_alike(cli, wide_model, tiny_encoder, monkeypatch):
    questions = write_lines(Path("questions.jsonl"), hotpot_rows(range(4), documents=2))
    options = "--model", wide_model, "--encoder", tiny_encoder, "--width", 8, "--steps", 2, "--batch", 2
    command = "reader", "train", questions, *options, "--out", "reader", "--force", "--json"
    expected = cli(*command).json["losses"]
    with machine_with([8e9]) as machine:
        cli(*command)
        held = machine.live_bytes["cuda:0"]
    with squeezed_at("Training with", monkeypatch, machine.peak_bytes["cuda:0"] - 1.3 * held):
        outcome = cli(*command)
    assert "weights of wide were offloaded" in outcome.err, outcome.err
    assert_alike(outcome.json["losses"], expected, tolerance=1e-4)


def test_an_encoder_that_runs_out_of_memory_halves_its_batch(tiny_encoder, monkeypatch):
    files, texts, events = find_on_disk(str(tiny_encoder), "encoder"), [f"The tide {n}. " * 9 for n in range(20)], []
    expected = encoder.embed(files, texts, "", choose_device(Compute("cpu")), Progress())
    with squeezed_at("Embedding with", monkeypatch, 3e5):
        found = encoder.embed(files, texts, "", choose_device(Compute()), Progress(events.append))
    assert any("batches are now" in event.text for event in events if isinstance(event, Notice))
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("as_gguf", [False, True])
def test_a_card_holds_16_bit_weights_as_they_are_stored(cli, wide_model, as_gguf):
    stored = (wide_model / "model.safetensors").stat().st_size
    model = builders.write_gguf(wide_model, Path("wide.gguf"), matrices="BF16") if as_gguf else wide_model
    with machine_with([8e9]) as machine:
        outcome = cli("capture", model, "--tokens", write_lines(Path("ids"), [[1, 2, 3]]), "--out", "capture")
    assert stored < machine.peak_bytes["cuda:0"] < 1.2 * stored
    assert f"Needs about {size(placement.memory_needed(stored))}" in outcome.err


def test_a_late_stop_on_an_apple_gpu_adds_no_token(narrow_model):
    """There, transformers reads each token's stop check one step later."""
    with machine_with(8e9):
        model = transformers.AutoModelForCausalLM.from_pretrained(narrow_model).to("mps")
        prompt = torch.tensor([[1, 5, 3]], device="mps")
        whole = generate_greedily(model, prompt, 6, lambda _: None, eos_token_id=None)
        assert generate_greedily(model, prompt, 6, lambda _: None, eos_token_id=whole[2]) == whole[:3]
        assert generate_greedily(model, prompt, 6, lambda token: token == whole[2]) == whole[:3]


@pytest.mark.parametrize("free", [[8e9], [0, 8e9], [card_for(0.9)] * 4, [card_for(1.6)], 8e9], ids=str)
def test_a_model_that_is_dequantised_gives_the_rows_of_its_weights(cli, tiny_model, tokens, tmp_path, free):
    dense, packed = requantised(tiny_model, tmp_path, FP8, as_fp8)
    with machine_with(free, capability=(8, 0)):
        output = cli.json("compare", packed, dense, "--tokens", tokens, "--rows", "--layers", 4)
    assert kl_column(output).max() < 1e-8


def test_the_reader_explains_with_a_quantised_model_that_is_spread(cli, tiny_model, tiny_encoder, queries, tmp_path):
    _, packed = requantised(tiny_model, tmp_path, FP8, as_fp8)
    artifact, models = builders.reader_artifact(Path("reader"), packed), ("--model", packed, "--encoder", tiny_encoder)
    command = "reader", "ask", artifact, *models, "--queries", queries, "--max-new-tokens", 2, "--explain", "--json"
    expected = cli(*command).json["results"]
    with machine_with([card_for(0.9)] * 4, capability=(8, 0)):
        outcome = cli(*command)
    assert "packed does not fit on one device" in outcome.err
    assert_alike(outcome.json["results"], expected, tolerance=1e-4)


def test_a_non_finite_row_names_its_side_when_the_sides_are_on_two_cards(cli, tmp_path):
    def broken_at(token):
        return lambda model: model.bfloat16().get_input_embeddings().weight[token].fill_(torch.nan)

    sides = [builders.language_model(tmp_path / f"m{token}", edit=broken_at(token)) for token in (5, 6)]
    tokens = write_lines(Path("ids"), [[1, 2], [5, 2], [6, 2]])
    with machine_with([card_for(1.1)] * 2) as machine:
        output = cli.json("compare", *sides, "--tokens", tokens, "--rows", status=1)
    assert {device for device, _ in machine.products} == {"cuda:0", "cuda:1"}
    assert [row.get("nonfinite_cause") for row in output["candidates"][0]["rows"]] == [None, "reference", "candidate"]


def test_a_card_that_cannot_be_used_is_passed_over_though_the_other_has_no_room_for_weights(cli, narrow_model, tokens):
    with machine_with([0, WORKING_BYTES - 1]) as machine:
        cli.json("compare", narrow_model, "--variant", "q8_0", "--tokens", tokens, "--device", "cuda")
    assert {device for device, _ in machine.products} == {"cuda:1"}
