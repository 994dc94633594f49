"""Texts are embedded with a sentence encoder. The last one used stays loaded."""

from collections.abc import Sequence

import numpy as np
from sentence_transformers import SentenceTransformer

from engine.core.progress import Progress
from engine.models.loading import loading
from engine.models.locate import ModelFiles

_BATCH_TEXTS = 16

_loaded: dict[object, SentenceTransformer] = {}


def embed(files: ModelFiles, texts: Sequence[str], prompt: str, device: str, progress: Progress) -> np.ndarray:
    """Return one unit float32 vector a text, [len(texts), d]. Even an empty `prompt` replaces the default one."""
    encoder = _load(files, device, progress)
    progress.stage(f"Embedding with {files.label}", len(texts))
    # Texts of like length share a batch, which saves padding.
    order = np.argsort([-len(text) for text in texts], kind="stable")
    batches = []
    for start in range(0, len(texts), _BATCH_TEXTS):
        batch = [texts[index] for index in order[start : start + _BATCH_TEXTS]]
        batches.append(
            encoder.encode(
                batch, prompt=prompt, batch_size=_BATCH_TEXTS, normalize_embeddings=True, show_progress_bar=False
            )
        )
        progress.advance(len(batch))
    return np.concatenate(batches).astype(np.float32)[np.argsort(order)]


def _load(files: ModelFiles, device: str, progress: Progress) -> SentenceTransformer:
    key = (files.state(), device)
    if key not in _loaded:
        _loaded.clear()
        progress.stage(f"Loading {files.label}")
        with loading(files.name, "a sentence encoder"):
            _loaded[key] = SentenceTransformer(
                str(files.folder),
                device=device,
                local_files_only=True,
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": "float32"},
            )
    return _loaded[key]
