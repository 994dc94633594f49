"""What stands before a text when an encoder declares prompts of its own, in the reader and in the prior."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from transformers import PreTrainedTokenizerBase

import resources
from engine.core.checkpoint import PIECE, Checkpoint, Pieces
from engine.core.progress import Progress
from engine.models.embeddings import VectorCache
from engine.models.locate import find_on_disk
from engine.reader.encoder import FeatureEncoder
from engine.reader.training.loop import Trainer
from tests.builders import write_manifest
from tests.support import read_json

QUESTION = "When did the mill stop?"
OWN = {"query": "find: ", "document": "store: "}


@pytest.fixture
def declaring(tiny_encoder, tmp_path):
    def make(prompts, default=None, name="prompted"):
        # With a chat template, sentence-transformers would wrap each text in a turn.
        folder = shutil.copytree(tiny_encoder, tmp_path / name, ignore=shutil.ignore_patterns("*.jinja"))
        config = read_json(path := folder / "sentence_bert_config.json")
        config["modality_config"].pop("message")
        path.write_text(json.dumps(config))
        path = folder / "config_sentence_transformers.json"
        path.write_text(json.dumps(read_json(path) | {"prompts": prompts, "default_prompt_name": default}))
        return folder

    return make


@pytest.fixture
def seen(monkeypatch):
    """The texts that reach a tokenizer in batches, as an encoder's do."""
    texts, call = [], PreTrainedTokenizerBase.__call__

    def watched(tokenizer, text=None, *arguments, **options):
        texts.extend(text if isinstance(text, list) else [])
        return call(tokenizer, text, *arguments, **options)

    monkeypatch.setattr(PreTrainedTokenizerBase, "__call__", watched)
    return texts


@pytest.fixture
def asking(cli, tiny_model, seen):
    def ask(artifact, encoder, *options):
        """What stood before the question and before the documents, and the output."""
        seen.clear()
        models = "--model", tiny_model, "--encoder", encoder
        asked = "--corpus", resources.EXAMPLE_NOTES, "--question", QUESTION, "--max-new-tokens", 6
        output = cli.json("reader", "ask", artifact, *models, *asked, *options)
        return [{text.partition(start)[0] for text in seen if start in text} for start in (QUESTION, "Title: ")], output

    return ask


@pytest.fixture
def training(questions, tiny_model):
    return "reader", "train", questions, "--model", tiny_model, "--width", 8, "--steps", 2, "--out", "trained"


def test_a_default_prompt_is_not_stacked_and_vectors_cached_with_it_are_not_used(
    asking, declaring, artifact, monkeypatch
):
    encoder, cached = declaring(OWN, "query"), []
    with monkeypatch.context() as patch:
        patch.setattr(VectorCache, "store", lambda cache, key, vectors: cached.extend(vectors))
        _, plain = asking(artifact, declaring({}, name="plain"))
    sha256 = find_on_disk(str(encoder), "encoder").tree_hash(Progress())
    VectorCache().store(sha256, dict.fromkeys(cached, np.full(16, 0.25)))
    prefixes, output = asking(artifact, encoder)
    assert prefixes == [{"query: "}, {"passage: "}]
    assert output["results"][0]["features"] == plain["results"][0]["features"]


def test_without_prefixes_the_default_prompt_applies(asking, declaring, artifact):
    write_manifest(artifact, query_prefix="", document_prefix="")
    assert asking(artifact, declaring(OWN, "query"))[0] == [{"find: "}, {"find: "}]


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        (OWN, ("find: ", "store: ")),
        ({"query": "find: ", "document": ""}, ("find: ", "")),
        ({"query": "find: ", "document": "", "passage": "keep: "}, ("find: ", "keep: ")),
        ({"query": "query: "}, ("query: ", "passage: ")),
        ({"query": "", "document": ""}, ("query: ", "passage: ")),
    ],
)
def test_training_takes_the_encoders_own_prompts_as_its_prefixes(declaring, prompts, expected):
    encoder = FeatureEncoder.for_training(find_on_disk(str(declaring(prompts)), "encoder"), "cpu", Progress())
    assert (encoder.query_prefix, encoder.document_prefix) == expected


def test_a_reader_is_run_as_it_was_trained(cli, asking, declaring, training, seen):
    cli.json(*training, "--encoder", encoder := declaring(OWN, "query"))
    assert {text.partition("Title: ")[0] for text in seen if "Title: " in text} == {"store: "}
    prefixes, output = asking("trained", encoder)
    assert prefixes == [{"find: "}, {"store: "}]
    assert not any("Train it again" in warning for warning in output["warnings"])

    manifest = read_json(path := Path("trained/artifact-manifest.json"))
    del manifest["prefixes_replace_prompt"]  # as 0.1.0 wrote it, having stacked the prompt
    path.write_text(json.dumps(manifest | {"query_prefix": "query: ", "document_prefix": "passage: "}))
    prefixes, output = asking("trained", encoder)
    assert prefixes == [{"find: query: "}, {"find: passage: "}]
    assert any("Train it again" in warning for warning in output["warnings"])
    assert asking("trained", encoder, "--query-prefix", "q: ")[0] == [{"q: "}, {"passage: "}]


def test_training_does_not_resume_from_features_with_a_stacked_prompt(cli, declaring, training, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = *training, "--encoder", declaring({"query": "query: "}, "query")
    monkeypatch.setattr(Checkpoint, "is_due", True)
    monkeypatch.setattr(Trainer, "joint_step", interrupt)
    assert cli(*command).status == 130
    inputs = Pieces(folder := Path("trained.unfinished")).load("inputs", dict)
    del inputs["the encoder's prefixes"]  # as 0.1.0 wrote it
    with PIECE.write(folder / "inputs.piece", {"value": inputs}, force=True):
        pass
    assert "the encoder's prefixes changed" in cli.refusal(*command, "--resume")


def test_a_prior_gives_each_text_the_prompt_that_it_was_fitted_with(cli, declaring, seen):
    journal = resources.EXAMPLES / "invented-runs.jsonl"
    cli.json("prior", "fit", journal, "--out", "p", "--encoder", declaring(OWN, "query"))
    assert seen
    assert all(text.startswith("find: ") and text.count("find: ") == 1 for text in seen)
    own = cli.json("prior", "predict", "p", "--text", QUESTION)
    copy = declaring(OWN, "document", "same-weights")
    assert cli.json("prior", "predict", "p", "--text", QUESTION, "--encoder", copy)["results"] == own["results"]
    assert [text for text in seen if QUESTION in text] == [f"find: {QUESTION}"] * 2
