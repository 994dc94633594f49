"""These formats are folders that hold a model's config, on their own or as Hugging Face's client keeps them."""

from pathlib import Path

from engine.audit.formats.base import Format
from engine.core.files import mentions_keys
from engine.models import hub_cache


def _has_model_config(path: Path) -> bool:
    return bool(mentions_keys(path / "config.json", "model_type", "architectures"))


FORMATS = (
    Format("hub_download", lambda path: _has_model_config(path) and hub_cache.is_download(path)),
    Format("model_folder", _has_model_config),
)
