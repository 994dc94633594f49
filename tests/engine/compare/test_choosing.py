"""A folder of GGUF files leads to one recommendation, and to a card."""

import re
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import gguf
import numpy as np
import pypdfium2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import api
from engine.compare.analysis import statistics
from engine.compare.analysis.candidate import Storage, labels_of
from engine.compare.analysis.choice import Choice, Contender, rows_to_settle
from engine.compare.inputs.layout import Layout
from engine.core.labelling import place_labels
from engine.core.wording import number
from engine.models.gguf_names import type_in_name
from tests import builders
from tests.builders import PASSAGE
from tests.support import DATA, kl_column, llama_program

ROWS = "--text", PASSAGE, "--context", 32, "--max-rows", 300


def write_other(path, architecture, **keys):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_string(f"general.{key}", value)
    writer.add_tensor("a", np.zeros(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_folder_stands_for_its_models_and_names_what_it_leaves_out(cli, tiny_model, quants):
    folder = Path(shutil.copytree(quants, "files"))
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "._tiny-Q4_0.gguf").write_bytes(b"left by a file manager")
    (folder / "big").mkdir()
    builders.write_gguf(tiny_model, folder / "big/split-imatrix-Q8_0.gguf", matrices="Q8_0", tensors_a_part=8)
    builders.write_gguf(tiny_model, folder / "tiny-F32.gguf")
    write_other(folder / "mmproj-F16.gguf", "clip")
    write_other(folder / "calibration.gguf", "", type="imatrix")
    (folder / "imatrix.gguf").write_bytes(b"an older format")
    output = cli.json("compare", folder, *ROWS, "--rows")
    names = [one["name"].removesuffix(" (weights only)") for one in output["candidates"]]
    assert (output["reference"]["name"], names) == (
        "tiny-F32 (weights only)",
        ["split-imatrix-Q8_0", "tiny-Q4_0", "tiny-Q5_0", "tiny-Q8_0"],
    )
    assert kl_column(output, 0).tolist() == kl_column(output, 3).tolist()
    assert output["candidates"][0]["size_bytes"] == sum(part.stat().st_size for part in (folder / "big").iterdir())
    [warning] = output["warnings"]
    assert all(name in warning for name in ("mmproj-F16.gguf", "calibration.gguf", "imatrix.gguf"))
    min((folder / "big").iterdir()).unlink()
    assert "00001-of-00003.gguf is missing" in cli.refusal("compare", folder, *ROWS)


def test_a_folder_of_only_quantised_files_is_no_reference(cli, quants):
    assert "no unquantised file" in cli.refusal("compare", quants)


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("SmolLM2-360M-Instruct-Q4_K_M", "Q4_K_M"),
        ("smollm2.q4_k_s", "Q4_K_S"),
        ("Qwen3-8B-UD-Q4_K_XL", "UD-Q4_K_XL"),
        ("model.i1-IQ3_XXS", "IQ3_XXS"),
        ("model_IQ4_NL-00001-of-00002", "IQ4_NL"),
        ("model-fp16-Q8_0", "Q8_0"),
        ("model-BF16", "BF16"),
        ("sq4_0-of-16", ""),
    ],
)
def test_the_type_in_a_name(name, tag):
    assert type_in_name(Path(f"{name}.gguf")) == tag


def test_a_file_is_called_by_its_makers_type_with_its_make_up_beside_it(cli, tiny_model):
    builders.write_gguf(tiny_model, Path("mine.gguf"), matrices="Q5_0", file_type=gguf.LlamaFileType.MOSTLY_Q4_K_M)
    [candidate] = cli.json("compare", tiny_model, "mine.gguf", *ROWS)["candidates"]
    assert candidate["description"].endswith("It is Q4_K_M (100 % Q5_0)")
    assert candidate["storage"]["bits_per_weight"] == pytest.approx(5.5, abs=0.1)


def test_the_closest_that_fits_is_taken_but_never_one_with_a_mismatch(cli, tiny_model, quants):
    builders.write_gguf(tiny_model, Path("bad-Q5_1.gguf"), matrices="Q5_1", eos_token_id=7)
    Path("gate.toml").write_text('max_mean_kl = 9\naccept = ["special_tokens"]')
    output = cli.json("compare", tiny_model, quants, "bad-Q5_1.gguf", *ROWS, "--gate", "gate.toml", "--out", "run")
    sizes = {one["storage"]["file_type"]: one["size_bytes"] for one in output["candidates"]}
    run = api.load_run("run")
    for limit, taken in ((sizes["Q8_0"], "Q8_0"), (sizes["Q8_0"] - 1, "Q5_0"), (sizes["Q5_0"] - 1, "Q4_0")):
        assert f", take {taken}." in run.with_size_limit(limit).summary().headline
    assert "nothing to take under 1 kB" in run.with_size_limit(1000).summary().headline
    assert "better" not in cli("show", "run", "--rows").out


@given(
    st.lists(st.tuples(st.integers(1, 10**11), st.floats(0, 5), st.booleans()), min_size=2, max_size=8),
    st.integers(1, 10**11),
)
def test_nothing_sound_under_the_limit_is_closer_than_what_is_taken(files, limit):
    contenders = [Contender(str(n), size, kl, "flawed" * flawed) for n, (size, kl, flawed) in enumerate(sorted(files))]
    choice = Choice({one.name: one for one in contenders}, ())
    fitting = [one for one in contenders if one.size_bytes <= limit and not one.flaw]
    assert choice.under(limit) is min(fitting, key=lambda one: one.mean_kl, default=None)
    assert (choice.under(choice.limit(None)) is None) == all(one.flaw for one in contenders)


def test_the_default_limit_is_a_round_size_above_the_knee():
    files = {"a": (91_700_000, 0.25), "b": (105_400_000, 0.04), "c": (112_000_000, 0.03), "d": (145_000_000, 0.002)}
    assert Choice({name: Contender(name, *file, "") for name, file in files.items()}, ()).limit(None) == 110_000_000


def test_as_many_more_rows_as_are_said_to_settle_a_tie_mostly_do():
    def paired(sequence_count, gap, seed):
        layout, random = Layout.without_tokens(sequence_count, 10), np.random.default_rng(seed)
        noise = random.normal(0, 0.02, sequence_count)
        noise = noise if seed else (noise - noise.mean()) / noise.std(ddof=1) * 0.02
        return statistics.pair("a", np.ones(len(layout)), "b", 1 + gap + noise.repeat(10), layout)

    tie = paired(40, 0.003, seed=0)
    assert not tie.is_measurable
    needed = 40 + rows_to_settle(tie, 400) // 10
    assert 0.7 < np.mean([paired(needed, 0.003, seed).is_measurable for seed in range(1, 301)]) < 0.92


def test_files_that_cannot_be_told_apart_say_so(cli, tiny_model):
    for seed in range(2):

        def nudge(model, seed=seed):
            weight = model.lm_head.weight
            weight += weight.new_tensor(np.random.default_rng(0).normal(0, 0.01, weight.shape)) * (-1) ** seed

        builders.language_model(Path(f"m{seed}"), edit=nudge)
    assert re.search(r"ties with m\d \(about [\d,]+ more rows", cli("compare", tiny_model, "m0", "m1", *ROWS).out)


@given(st.lists(st.tuples(st.integers(100, 800), st.integers(40, 200)), min_size=1, max_size=7))
def test_each_label_is_clear_of_the_others_and_either_nearest_its_own_dot_or_tied_to_it(places):
    dots, half = np.array(places, float), np.array([30, 8])
    placings = place_labels(dots, np.tile(2 * half, (len(dots), 1)), (900, 240), 11)
    for a, b in combinations(placings, 2):
        assert (np.abs(a.middle - b.middle) >= 2 * half - 1e-9).any()
    for own, placing in enumerate(placings):
        distances = np.hypot(*np.clip(np.abs(dots - placing.middle) - half, 0, None).T)
        assert distances.min() > 0
        assert placing.tip is not None or distances.argmin() == own


def test_the_card_is_short_and_holds_no_local_path(cli, tiny_model, quants, tmp_path):
    shutil.copytree(tiny_model, "private/model")
    Path("private/my notes").mkdir()
    shutil.copy(PASSAGE, "private/my notes/a.txt")
    inputs = (
        "--text",
        "private/my notes/a.txt",
        "--text",
        tmp_path / "private/model/config.json",
        "--prompt",
        "a\n```\nb",
    )
    cli.json("compare", "private/model", quants, *inputs, "--context", 32, "--out", "run")
    shutil.rmtree("private")
    cli.json("export", "run", "card.md", "--card", "--size-limit", 1)
    card = Path("card.md").read_text(encoding="utf-8")
    assert "Under 1 MB, take Q8_0." in card
    assert card.endswith(
        "anchorscope compare model quants --text a.txt --text config.json --context 32 "
        "--prompt 'a'$'\\n''```'$'\\n''b' "
        "--size-limit 1\n````\n"
    )
    assert "/" not in card
    assert Path(re.search(r"!\[.*\]\((.*)\)", card)[1]).read_bytes().startswith(b"\x89PNG")
    assert "already exists" in cli.refusal("export", "run", "card.md", "--card")
    assert "Markdown" in cli.refusal("export", "run", "card.html", "--card")
    assert "comparison" in cli.refusal("export", DATA / "saved/run-v1/drift.ascope", "drift.md", "--card")


def test_a_card_of_many_candidates_and_of_programs_stays_within_its_limits(tiny_model, tmp_path):
    run = api.compare(tiny_model, variants=["q8_0"], text=PASSAGE, context=32, max_rows=200)
    names = ["http://10.1.2.3:8080/v1", "a (llama.cpp --lora /srv/secret/l.gguf)", *map(str, range(40))]
    command = r"anchorscope compare http://10.1.2.3:8080 'llama.cpp:C:\secret\a.gguf --lora /srv/secret/l.gguf'"
    candidates = tuple(replace(run.candidates[0], name=name) for name in names)
    many = replace(run, candidates=candidates, provenance=replace(run.provenance, command=command))
    api.export(many, tmp_path / "card.md", card=True)
    card = (tmp_path / "card.md").read_text(encoding="utf-8")
    assert len(card.splitlines()) <= 45
    assert "compare SERVER 'llama.cpp:a.gguf --lora l.gguf'" in card
    assert not re.search("secret|10\\.1\\.2", card)


def test_the_cards_command_tells_files_of_one_name_apart(tmp_path):
    run = api.load_run(DATA / "saved/run-v6/comparison.ascope")
    command = "anchorscope compare /f16/m.gguf /f16/m.gguf /q4/m.gguf llama.cpp:/a/m.gguf llama.cpp:/b/m.gguf"
    provenance = replace(run.provenance, command=f"{command} --text /en/t.txt --text /de/t.txt")
    api.export(replace(run, provenance=provenance), tmp_path / "card.md", card=True)
    expected = "compare m.gguf m.gguf 2-m.gguf llama.cpp:m.gguf llama.cpp:2-m.gguf --text t.txt --text 2-t.txt\n"
    assert expected in (tmp_path / "card.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["Long-Name-Q4_K_M (weights only)", "Long-Name-i1-Q4_K_M (weights only)"], ["Q4_K_M", "i1-Q4_K_M"]),
        (["m-Q4_K_M (weights only)", "m-Q4_K_M (llama.cpp)"], ["Q4_K_M (weights only)", "Q4_K_M (llama.cpp)"]),
        (["mine (weights only)", "theirs (weights only)"], ["Q4_K_M (mine)", "Q4_K_M (theirs)"]),
        (["q (llama.cpp)", "q (llama.cpp -ub 16)"], ["Q4_K_M (llama.cpp)", "Q4_K_M (llama.cpp -ub 16)"]),
        (["q (weights only)", "q (llama.cpp)"], ["Q4_K_M (weights only)", "Q4_K_M (llama.cpp)"]),
        (["q (weights only)", "q (weights only) (2)"], ["Q4_K_M", "Q4_K_M (2)"]),
    ],
)
def test_files_of_one_type_are_called_by_what_sets_them_apart(names, labels):
    candidate = api.load_run(DATA / "saved/run-v6/comparison.ascope").candidates[0]
    candidates = [replace(candidate, name=name, storage=Storage(4.5, "Q4_K_M")) for name in names]
    assert list(labels_of(candidates).values()) == labels


def test_the_card_keeps_the_warnings_and_calls_only_its_own_sets_built_in(cli, tiny_model):
    inputs = "--set", "code", "--prompt", "The", "--max-rows", 9
    cli.json("compare", tiny_model, "--variant", "q8_0", *inputs, "--dtype", "bfloat16", "--out", "run")
    cli.json("export", "run", "card.md", "--card")
    card = Path("card.md").read_text(encoding="utf-8")
    assert "of its own code samples, and prompts." in card
    assert "rounding noise" in card


def test_no_number_of_the_table_is_broken_in_a_pdf(cli, tiny_model, quants):
    output = cli.json("compare", tiny_model, quants, "--report", "report.pdf")
    text = pypdfium2.PdfDocument("report.pdf")[0].get_textpage().get_text_range()
    for one in output["candidates"]:
        assert "–".join(map(number, one["aggregate"]["mean_kl_interval"])) in text
        assert all(number(own["aggregate"]["mean_kl_reference_to_native"]) in text for own in one["sets"])


@pytest.mark.skipif(not llama_program("llama-server"), reason="llama.cpp is not installed")
def test_llama_cpp_runs_each_file_of_a_folder(cli, tiny_model, quants):
    builders.write_gguf(tiny_model, Path(shutil.copytree(quants, "a - b"), "tiny-F32.gguf"))
    output = cli.json("compare", "llama.cpp:a - b -ub 16", "--text", PASSAGE, "--context", 32, "--max-rows", 20)
    assert [one["name"] for one in output["candidates"]] == [f"tiny-Q{n}_0 (llama.cpp -ub 16)" for n in (4, 5, 8)]
