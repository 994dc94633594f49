"""Settings across formats, against what llama.cpp's own converter wrote for tiny models of many architectures."""

import json

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from engine.models.conventions import contradictions, settings
from engine.models.description import flatten
from engine.models.tensors import Tensor, WeightFile
from tests.support import DATA, read_lines

CONVERSIONS = {record["name"]: record for record in read_lines(DATA / "conversions" / "settings.jsonl")}


def resolved(config, folder):
    (folder / "config.json").write_text(json.dumps(config))
    return flatten(json.loads(transformers.AutoConfig.from_pretrained(folder).to_json_string(use_diff=False)))


def differences(config, conversion, folder, **changes):
    files = []
    for name, values in conversion["tables"].items():
        np.array(values, "<f4").tofile(folder / name)
        files.append(WeightFile(name, folder / name, "GGUF", [Tensor(name, "F32", (len(values),), name, 0, 0)], {}))
    sides = settings.of_config(config), settings.of_gguf(conversion["metadata"] | changes, files)
    return [label for label, _, _ in settings.differences(*sides, across_formats=True)]


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_sound_conversion_differs_in_nothing_and_a_changed_one_does(name, tmp_path):
    conversion = CONVERSIONS[name]
    config = resolved(conversion["config"], tmp_path)
    assert differences(config, conversion, tmp_path) == []
    for key, value in conversion["metadata"].items():
        if key.endswith((".block_count", "rope.freq_base", "scaling.factor", "softcapping", "expert_used_count")):
            assert differences(config, conversion, tmp_path, **{key: value * 2}), key


def test_llama_3s_divisors_are_held_against_its_config(tmp_path):
    conversion = CONVERSIONS["llama3"]
    config = resolved(conversion["config"], tmp_path) | {"rope_parameters.factor": 32.0}
    assert differences(config, conversion, tmp_path) == ["RoPE frequency divisors"]


def test_a_lost_sliding_window_is_seen_where_llama_cpp_has_one(tmp_path):
    conversion = CONVERSIONS["gemma3"]
    metadata = {key: value for key, value in conversion["metadata"].items() if not key.endswith("sliding_window")}
    config = resolved(conversion["config"], tmp_path)
    assert differences(config, conversion | {"metadata": metadata}, tmp_path) == ["sliding window"]


def test_a_setting_that_was_switched_off_differs():
    a, b = (settings.of_config({"attention_chunk_size": value}) for value in (8192, None))
    assert [(x.text, y.text) for _, x, y in settings.differences(a, b, across_formats=False)] == [("8,192", "none")]


VALUES = st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats() | st.text(max_size=3) | st.just([1, "a"])


@given(st.sampled_from(["llama3", "phi3-long", "gemma3", "deepseek3"]), st.data())
def test_values_of_any_type_are_read_and_equal_themselves(name, data):
    config, metadata = flatten(CONVERSIONS[name]["config"]), dict(CONVERSIONS[name]["metadata"])
    for stated in (config, metadata):
        stated |= data.draw(st.dictionaries(st.sampled_from(sorted(stated)), VALUES, min_size=8))
    list(contradictions.find(config, []))
    for found in (settings.of_config(config), settings.of_gguf(metadata, [])):
        assert all(isinstance(one.text, str) for one in found.values())
        assert list(settings.differences(found, found, across_formats=False)) == []
