"""From the path or the name that a user gives to the files that it stands for."""

import os
import re
from pathlib import Path

from engine.audit import hub_cache
from engine.audit.digests import ollama
from engine.audit.inventory import Inventory
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.models import gguf_header, hub
from engine.models.tensors import parts_of

_HUB_ADDRESS = re.compile(r"^https?:/(?:huggingface\.co|hf\.co)/")  # a path keeps one of the two slashes


def on_disk(path: Path) -> Path:
    """The path itself, or what the Hugging Face cache holds of the model with that name or address."""
    name = _HUB_ADDRESS.sub("", path.as_posix())
    if not os.path.lexists(path) and hub.is_model_name(name):
        if repository := hub_cache.repository_named(name):
            return hub_cache.main_snapshot(repository) or repository
        if not path.parent.is_dir():
            raise AnchorscopeError(
                f"{name} is neither a path here nor a downloaded model, and an audit downloads nothing.",
                f"Check the spelling, or get it first with `hf download {name}`.",
            )
    path.stat()  # a missing path gets its own message
    return path


def title_of(path: Path) -> str:
    is_ollama_model = path.is_file() and ollama.store_of(path.resolve())
    return ollama.model_name(path.resolve()) if is_ollama_model else hub_cache.title_of(path)


def take_inventory(path: Path, progress: Progress, *, follows_links_out: bool = False) -> Inventory:
    """A folder, or a file with the others that it cannot do without."""
    root, name = place_of(path)
    inventory = Inventory(root, follows_links_out=follows_links_out)
    if path.is_dir():
        inventory.add_folder(name, progress)
    else:
        for part in (name, *(parts_of(name) if path.suffix.lower() == gguf_header.SUFFIX else ())):
            inventory.add(part, was_chosen=True)
    return inventory


def place_of(path: Path) -> tuple[Path, str]:
    """The folder that names start from, and the name that `path` has there."""
    if store := ollama.store_of(path.resolve()):
        return store, path.resolve().relative_to(store).as_posix()
    return (path, "") if path.is_dir() else (path.parent, path.name)
