"""Sentence encoders and rerankers run here, always in float32. The last one used in each role stays loaded."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from engine.core.progress import Progress
from engine.models.batches import Batches
from engine.models.devices import Device
from engine.models.loading import loading
from engine.models.memory import give_back_memory
from engine.models.model_files import ModelFiles
from engine.models.placement import place
from engine.models.store import WeightStore

_BATCH_TEXTS = 16
_BATCH_PAIRS = 6  # a question has few, of very different lengths

_loaded: dict[str, tuple[object, Any, WeightStore]] = {}  # by role


def embed(
    files: ModelFiles, texts: Sequence[str], prompt: str, device: Device, progress: Progress, role: str = "encoder"
) -> np.ndarray:
    """Return one unit float32 vector a text, [len(texts), d]. Even an empty `prompt` replaces the default one."""
    encoder = _load(SentenceTransformer, role, files, device, progress)
    progress.stage(f"Embedding with {files.label}", len(texts))
    options = {"prompt": prompt, "normalize_embeddings": True, "show_progress_bar": False}
    return _in_batches(
        texts, _BATCH_TEXTS, lambda batch: encoder.encode(batch, batch_size=len(batch), **options), progress
    )


def rerank(
    files: ModelFiles, question: str, texts: Sequence[str], device: Device, progress: Progress, role: str = "reranker"
) -> np.ndarray:
    """Return a cross-encoder's logit of each text's relevance to the question."""
    reranker = _load(CrossEncoder, role, files, device, progress)
    progress.stage(f"Ranking with {files.label}", len(texts))

    def score(batch: list[str]) -> np.ndarray:
        pairs = [(question, text) for text in batch]
        options = {"activation_fn": torch.nn.Identity(), "show_progress_bar": False}
        return np.asarray(reranker.predict(pairs, batch_size=len(batch), **options))

    return _in_batches(texts, _BATCH_PAIRS, score, progress)


def tokenize(
    files: ModelFiles, texts: Sequence[str], device: Device, progress: Progress, role: str = "encoder"
) -> tuple[list[list[int]], int | None, int]:
    """Return each text's tokens, uncut, then the encoder's unknown token and the most tokens that it reads."""
    encoder = _load(SentenceTransformer, role, files, device, progress)
    tokens = encoder.tokenizer(list(texts), verbose=False)["input_ids"]
    return tokens, encoder.tokenizer.unk_token_id, encoder.max_seq_length or sys.maxsize


def unload() -> None:
    _loaded.clear()


def _in_batches(
    texts: Sequence[str], most: int, work: Callable[[list[str]], np.ndarray], progress: Progress
) -> np.ndarray:
    # Texts of like length share a batch, which saves padding.
    order = np.argsort([-len(text) for text in texts], kind="stable")

    def run(places: slice) -> np.ndarray:
        rows = work([texts[index] for index in order[places]])
        progress.advance(len(rows))
        return rows

    batches = list(Batches(most, "text", progress).cover(0, len(texts), run))
    return np.concatenate(batches).astype(np.float32)[np.argsort(order)]


def _load(kind: type, role: str, files: ModelFiles, device: Device, progress: Progress) -> Any:
    key = (files.state(), device.name)
    if role not in _loaded or _loaded[role][0] != key:
        _loaded.pop(role, None)
        give_back_memory()
        progress.stage(f"Loading {files.label}")
        os.environ["USE_HUB_KERNELS"] = "NO"  # transformers would fetch and run compiled kernels unasked
        store = WeightStore(files.label, place(files.stored_bytes, device), files.headers)
        what = "a reranker" if kind is CrossEncoder else "a sentence encoder"
        with loading(files.name, what), store.receiving(torch.float32):
            model = kind(
                str(files.folder),
                device="cpu",
                local_files_only=True,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": "float32"},
            )
        store.settle(model, torch.float32)
        store.announce(progress)
        _loaded[role] = key, model, store
    return _loaded[role][1]
