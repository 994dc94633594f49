"""Texts are embedded with the right encoder. Vectors are cached on disk by the hashes of the encoder and the text."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.options import Option
from engine.core.progress import Notice, Progress
from engine.core.results import Input, Provenance
from engine.core.wording import count, short_path
from engine.models.devices import Compute, Device, choose_device
from engine.models.embeddings import EncoderPrompts, VectorCache
from engine.models.locate import ModelPlan, find_on_disk, plan_model
from engine.models.model_files import ModelFiles
from engine.models.placement import announce
from engine.prior.journal import Journal
from engine.prior.method.prior import Prior

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
JournalEncoder = Annotated[
    str | None,
    Option("Encoder", "embeds the texts", role="model", unset=f"the journal’s embedder, or else {DEFAULT_ENCODER}"),
]

_DEFAULT_ENCODER_WIDTH = 384
_SAME_VECTOR_STEPS = 1000  # from 0 to 1; far coarser than the rounding that differs between batches
_TEXTS_AT_ONCE = 2048  # each chunk is cached as it ends, so that a cancelled job keeps most of its work


@dataclass
class TextEmbedder:
    """It embeds texts, and remembers what that adds to the record of a run."""

    compute: Compute
    progress: Progress
    device: str = "cpu"
    weights_sha256: str | None = None
    prompt: str | None = None  # what stood before each text
    inputs: list[Input] = field(default_factory=list)
    packages: list[str] = field(default_factory=lambda: ["numpy"])
    warnings: list[str] = field(default_factory=list)

    def of_journal(self, journal: Journal, chosen: str | None) -> Journal:
        has_vectors = any(not isinstance(query, str) for query in journal.queries)
        if chosen and journal.embedder and has_vectors and full_name(chosen) != full_name(journal.embedder):
            raise _other_encoder(f"The journal's vectors are from {journal.embedder}", chosen)
        if texts := journal.unembedded:
            name = full_name(chosen or journal.embedder or DEFAULT_ENCODER)
            self.warnings += _duplicate_vector_warnings(vectors := self.embed(name, texts))
            return journal.with_embeddings(vectors, name)
        return replace(journal, embedder=full_name(chosen)) if chosen else journal

    def of_queries(self, prior: Prior, texts: Sequence[str], chosen: str | None) -> np.ndarray:
        fitted = prior.fit and prior.fit.embedder
        self.check_encoder(prior, chosen)
        if not (chosen or fitted):
            if prior.predictor.width != _DEFAULT_ENCODER_WIDTH:
                raise AnchorscopeError(
                    f"This prior names no encoder, and its vectors are {prior.predictor.width} "
                    f"wide where the default encoder's are {_DEFAULT_ENCODER_WIDTH}.",
                    "Name the encoder that made them (--encoder), or give a file of vectors (--queries).",
                )
            self.warnings.append(f"This prior names no encoder; {DEFAULT_ENCODER} was assumed.")
        name = full_name(chosen or fitted or DEFAULT_ENCODER)
        vectors = self.embed(name, texts, prior.fit.embedder_prompt if prior.fit else None)
        if prior.fit and prior.fit.embedder_sha256 not in (None, self.weights_sha256):
            raise AnchorscopeError(
                f"The weights of {name} are not those that the prior was fitted with.",
                "Fit the prior again, or name a copy of the earlier encoder (--encoder).",
            )
        return vectors

    def check_encoder(self, prior: Prior, name: str | None, where: str = "") -> None:
        """Refuse another encoder than the prior's. The same weights under another name are the same encoder."""
        if not (name and prior.fit and prior.fit.embedder) or full_name(name) == full_name(prior.fit.embedder):
            return
        files = find_on_disk(full_name(name), "encoder") if prior.fit.embedder_sha256 and not where else None
        if not files or self._hash_weights(files) != prior.fit.embedder_sha256:
            opening = f"{where}: the prior" if where else "The prior"
            raise _other_encoder(f"{opening} was fitted with {prior.fit.embedder}", name)

    def embed(self, name: str, texts: Sequence[str], prompt: str | None = None) -> np.ndarray:
        """Embed texts through the cache. If all of them are in it, torch is not imported.

        With no `prompt`, the encoder's default applies, so that the vectors match those that users make themselves.
        """
        plan = plan_model(name, "encoder", self.progress)
        files, device = (plan.on_disk, None) if plan.on_disk else self._prepare(plan)
        encoder_sha256, self.weights_sha256 = files.tree_hash(self.progress), self._hash_weights(files)
        self.inputs.append(Input("encoder", files.pinned, encoder_sha256))
        declared = EncoderPrompts.of(files)
        self.prompt = prompt = declared.default if prompt is None else prompt
        cache, key = VectorCache(), declared.cache_key(encoder_sha256, prompt)
        vectors = cache.look_up(key, distinct := list(dict.fromkeys(texts)))
        missing = [text for text in distinct if text not in vectors]
        for start in range(0, len(missing), _TEXTS_AT_ONCE):
            device = device or self._prepare(plan)[1]
            from engine.models.encoder import embed

            chunk = missing[start : start + _TEXTS_AT_ONCE]
            if len(chunk) < len(missing):  # the bar shows only this chunk
                self.progress.report(
                    Notice(f"Embedding texts {start + 1:,} to {start + len(chunk):,} of {len(missing):,}.")
                )
            fresh = dict(zip(chunk, embed(files, chunk, prompt, device, self.progress), strict=True))
            cache.store(key, fresh)
            vectors |= fresh
        self.warnings += [warning for warning in cache.warnings if warning not in self.warnings]
        return np.array([vectors[text] for text in texts], np.float32)

    def start_torch(self) -> None:
        """Import torch and set it up for training, which always runs on the CPU."""
        self.progress.stage("Importing torch")
        choose_device(replace(self.compute, device="cpu"))
        self.packages.append("torch")

    def provenance(self, command: str, inputs: Sequence[Input]) -> Provenance:
        dtype = "float32" if self.weights_sha256 else None  # of the encoder, if one was used
        return Provenance.record(command, [*inputs, *self.inputs], self.device, self.packages, dtype)

    def _prepare(self, plan: ModelPlan) -> tuple[ModelFiles, Device]:
        self.progress.stage("Importing torch and sentence-transformers")
        device = choose_device(self.compute)
        announce([plan], plan.weight_bytes("float32", device.name), device, self.progress)
        self.device = device.label
        self.packages += ["torch", "sentence-transformers"]
        self.warnings += filter(None, [device.note])
        return plan.fetch(self.progress), device

    def _hash_weights(self, files: ModelFiles) -> str:
        weights = {name: path for name, path in files.files.items() if name.endswith(".safetensors")}
        return replace(files, files=weights).tree_hash(self.progress)


def full_name(encoder: str) -> str:
    """Give a name that finds the encoder from any folder. Journals often leave out sentence-transformers' prefix."""
    path = user_path(encoder)
    if os.path.exists(path):
        return short_path(path.resolve())
    return encoder if "/" in encoder or "\\" in encoder else f"sentence-transformers/{encoder}"


def _duplicate_vector_warnings(vectors: np.ndarray) -> list[str]:
    """Warn of different texts with one vector. An encoder cuts a text at its own limit, and says nothing."""
    rounded = {np.rint(vector * _SAME_VECTOR_STEPS).astype(np.int16).tobytes() for vector in vectors}
    if not (duplicates := len(vectors) - len(rounded)):
        return []
    return [
        f"The encoder cannot tell {count(duplicates, 'text')} from an earlier one. It reads only the start of a long "
        "text, so leave out any instructions with which the tasks all begin."
    ]


def _other_encoder(fact: str, other: str) -> AnchorscopeError:
    return AnchorscopeError(
        f"{fact}, and vectors from {other} do not mean the same.", "Use the first encoder, or embed and fit again."
    )
