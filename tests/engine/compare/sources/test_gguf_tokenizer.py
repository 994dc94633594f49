"""A GGUF file's tokenizer, built without llama.cpp, against llama.cpp's own."""

import json
import random
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.compare.sources.gguf_file import GgufFile, GgufVocabulary, LlamaVocabulary
from engine.compare.sources.llama_programs import LlamaBuild
from engine.core.progress import Progress
from engine.models.conventions import gguf_tokenizer, probes
from tests import builders
from tests.builders import PASSAGE

_FRAGMENTS = probes.PROBE.replace(" ", "\0 \0").split("\0")
TEXT = probes.PROBE + "".join(random.Random(0).choices([*_FRAGMENTS, "\n", "  ", "<|end|>"], k=600))


@pytest.fixture(scope="module")
def vocabulary():
    """Its merges cross every kind of boundary, so that each pre-tokenizer gives other tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1200, special_tokens=["<|end|>"], initial_alphabet=alphabet, max_token_length=6, show_progress=False
    )
    backend.train_from_iterator([TEXT.replace("<|end|>", "")], trainer)
    spellings = [backend.id_to_token(token) for token in range(backend.get_vocab_size())]
    merges = [" ".join(pair) for pair in json.loads(backend.to_str())["model"]["merges"]]
    return {"token_list": spellings, "token_types": [3] + [1] * (len(spellings) - 1), "token_merges": merges}


def assert_agree(path, text):
    file = GgufFile.read(path, Progress())
    with ExitStack() as cleanup:
        ours, theirs = GgufVocabulary(file), LlamaVocabulary(file, LlamaBuild(None, Progress(), cleanup))
        for control in (False, True):
            assert ours.encode(text, control=control) == theirs.encode(text, control=control)
        assert ours.leading == theirs.leading


@pytest.mark.parametrize("name", ["", *gguf_tokenizer.SPLITS])
def test_each_pre_tokenizer(llama_cpp, tiny_model, vocabulary, tmp_path, name):
    path = builders.write_gguf(tiny_model, tmp_path / "a.gguf", tokenizer_pre=name, add_bos_token=None, **vocabulary)
    assert_agree(path, TEXT)


@pytest.mark.parametrize("adds_space", [True, False])
def test_sentencepiece(llama_cpp, tiny_model, tmp_path, adds_space):
    text = PASSAGE.read_text(encoding="utf-8")
    spaced = text.replace(" ", gguf_tokenizer.SPACE)
    pieces = sorted({spaced[start : start + length] for start in range(900) for length in (1, 2, 3, 4)})
    spellings = ["<|end|>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    settings = {
        "tokenizer_model": "llama",
        "token_list": spellings,
        "token_scores": [-float(score) for score in random.Random(0).sample(range(9999), len(spellings))],
        "token_types": [3] * 3 + [6] * 256 + [1] * len(pieces),
        "add_space_prefix": adds_space,
    }
    path = builders.write_gguf(tiny_model, tmp_path / "a.gguf", token_merges=None, add_bos_token=None, **settings)
    assert_agree(path, f"{text} <|end|>{probes.PROBE}")


@given(*[st.lists(st.integers(0, 3), max_size=30)] * 2)
def test_two_splits_part_exactly_when_they_differ(a, b):
    apart = probes.parting(a, b)
    assert (apart is None) == (a == b)
    assert apart is None or apart[0][:1] != apart[1][:1]
