"""A loaded reader: marker replacement and greedy generation. The last one used stays loaded."""

import tempfile
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch

from engine.core.errors import AnchorscopeError
from engine.core.progress import Partial, Progress
from engine.models import loading
from engine.models.generation import generate_greedily
from engine.models.locate import ModelFiles
from engine.reader.artifact import CHECKPOINT_NAME, QWEN_FP8_BACKBONE, TOKENIZER_FOLDER, Artifact
from engine.reader.features import Features
from engine.reader.prompt import Prompt, PromptBuilder
from engine.reader.queries import Query
from engine.reader.result import Reading
from engine.reader.rformer import load_conditioner, tensor_hash

_loaded: dict[object, "Reader"] = {}


def is_loaded(artifact: Artifact, model: ModelFiles | None, device: str) -> bool:
    return model is not None and _key(artifact, model, device) in _loaded


def load_reader(artifact: Artifact, model: ModelFiles, device: str, progress: Progress) -> "Reader":
    key = _key(artifact, model, device)
    if key not in _loaded:
        _loaded.clear()
        progress.stage(f"Loading {model.label}")
        _loaded[key] = Reader(artifact, model, device)
    return _loaded[key]


def drop_fp8_gate_exclusions(config: Any) -> int:
    """Qwen3.8 FP8 lists its gates as unconverted although they are FP8. Return how many entries were dropped."""
    quantization = getattr(config, "quantization_config", None)
    if not isinstance(quantization, dict) or quantization.get("quant_method") != "fp8":
        return 0
    listed = quantization.get("modules_to_not_convert") or []
    quantization["modules_to_not_convert"] = kept = [name for name in listed if not name.endswith(".mlp.gate")]
    return len(listed) - len(kept)


class Reader:
    def __init__(self, artifact: Artifact, files: ModelFiles, device: str) -> None:
        self._manifest = manifest = artifact.manifest
        self.conditioner = load_conditioner(artifact.read(CHECKPOINT_NAME), manifest)
        self.prompts = PromptBuilder(_load_tokenizer(artifact), manifest)
        config = loading.load_config(files)
        self._check_fit(config, files)
        if manifest.reader_backbone == QWEN_FP8_BACKBONE:
            drop_fp8_gate_exclusions(config)
        self.context_limit = loading.context_limit(config)
        self.model = loading.load_language_model(
            files, config, device, "bfloat16" if device.startswith("cuda") else "float32"
        )
        # The embedding table is not resized: that would add a random row, which could also be generated.
        unspeakable = {manifest.marker_token_id, *range(self.prompts.vocabulary_size, self._table_rows)}
        self._suppressed = sorted(token for token in unspeakable if token < self._table_rows) or None

    @property
    def _table_rows(self) -> int:
        return int(self.model.get_input_embeddings().num_embeddings)

    def embed(self, prompt: Prompt, projection: torch.Tensor) -> torch.Tensor:
        """The prompt's embeddings [1, L, H], with row i of `projection` [1, K, H] at the i-th marker."""
        tokens = torch.tensor([prompt.tokens], device=self.model.device)
        is_marker = torch.zeros_like(tokens, dtype=torch.bool)
        is_marker[0, list(prompt.marker_positions)] = True
        tokens = tokens.masked_fill(is_marker, 0)
        if tokens.max() >= self._table_rows:
            raise AnchorscopeError("The artifact's tokenizer has tokens that this model lacks.", self._use_the_backbone)
        plain = self.model.get_input_embeddings()(tokens)
        conditioned: torch.Tensor = plain.masked_scatter(is_marker[..., None], projection.to(plain))
        if not torch.equal(conditioned[~is_marker], plain[~is_marker]):
            raise AnchorscopeError(
                "The prompt's embeddings are not finite, or changed outside the markers.", self._use_the_backbone
            )
        return conditioned

    def read(
        self,
        query: Query,
        prompt: Prompt,
        features: tuple[Features, ...],
        max_new_tokens: int,
        seed: int,
        progress: Progress,
    ) -> Reading:
        """Answer one query. The partial result is the answer so far, as text."""
        conditioning = self.conditioner(torch.tensor([[astuple(row) for row in features]], dtype=torch.float32))
        embeddings = self.embed(prompt, conditioning.projection)
        # An untrained reader often stops at once; it is then asked again and made to say something.
        for min_new_tokens in (1,) if self._manifest.reader_backbone == QWEN_FP8_BACKBONE else (0, 1):
            torch.manual_seed(seed)
            output = self._generate(embeddings, max_new_tokens, min_new_tokens, progress)
            if anchor := self._decode(output):
                return Reading(
                    query=query,
                    features=features,
                    relevance_logits=tuple(conditioning.relevance_logits[0].tolist()),
                    prompt=prompt,
                    anchor=anchor,
                    output_ids=tuple(output),
                    rformer_output_sha256=tensor_hash(conditioning.hidden),
                    projection_output_sha256=tensor_hash(conditioning.projection),
                    min_new_tokens=min_new_tokens,
                )
        raise AnchorscopeError(
            f"The reader gave an empty answer to query {query.id}.", "Allow more new tokens, or use a trained artifact."
        )

    def _generate(self, embeddings: torch.Tensor, most: int, least: int, progress: Progress) -> list[int]:
        so_far: list[int] = []

        def on_token(token: int) -> None:
            so_far.append(token)
            progress.advance()
            progress.report(Partial(self._decode(so_far)))

        return generate_greedily(
            self.model, embeddings, most, on_token, min_new_tokens=least, suppress_tokens=self._suppressed
        )

    def _decode(self, tokens: list[int]) -> str:
        return str(self.prompts.tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    def _check_fit(self, config: Any, files: ModelFiles) -> None:
        width = getattr(config.get_text_config(), "hidden_size", None)
        if width != self._manifest.reader_hidden_size:
            raise AnchorscopeError(
                f"{files.name} is {width} wide, "
                f"and the artifact makes vectors {self._manifest.reader_hidden_size} wide.",
                self._use_the_backbone,
            )

    @property
    def _use_the_backbone(self) -> str:
        return f"Use the model that the artifact was made for, {self._manifest.reader_backbone}."


def _key(artifact: Artifact, model: ModelFiles, device: str) -> object:
    return artifact.manifest_sha256, model.state(), device


def _load_tokenizer(artifact: Artifact) -> Any:
    """Load from a private copy of the audited bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in artifact.manifest.artifact_files:
            if name.startswith(TOKENIZER_FOLDER):
                copy = Path(scratch, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(artifact.read(name))
        return loading.load_tokenizer(Path(scratch, TOKENIZER_FOLDER), "The artifact's tokenizer")
