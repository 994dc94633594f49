"""A LoRA adapter's config names its base and says how it is applied. This module imports no torch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.models.hub_names import HubName

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
MERGE_IT = "Merge it into its base with peft's merge_and_unload(), save that model, and give its folder."

# Only these reach peft. Some of its other settings name a module to import, or a pickle to load.
_APPLIED = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "bias", "lora_bias"),
    *("target_modules", "target_parameters", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "trainable_token_indices", "ensure_weight_tying", "fan_in_fan_out"),
}
_WITHOUT_EFFECT = {
    *("peft_type", "peft_version", "task_type", "base_model_name_or_path", "revision", "auto_mapping"),
    *("inference_mode", "lora_dropout", "init_lora_weights", "eva_config", "megatron_core", "qalora_group_size"),
}
_PLAIN_STARTS = True, False, "gaussian", "eva", "orthogonal"  # the others, such as PiSSA, also change the base


def split(name: str) -> tuple[str | None, str]:
    """Split BASE+ADAPTER. Any other name has no first part."""
    if os.path.lexists(user_path(name)):
        return None, name
    pairs = ((name[:at], name[at + 1 :]) for at, character in enumerate(name) if character == "+")
    return next((pair for pair in pairs if all(map(_names_a_model, pair))), (None, name))


def settings_for_peft(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Refuse an adapter that is more than plain weights to add to its base's."""
    if (kind := config.get("peft_type", "LORA")) != "LORA":
        raise AnchorscopeError(f"{name} is an adapter of type {kind}, and only LoRA adapters are applied.", MERGE_IT)
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise AnchorscopeError(f"{name} was started with {start}, which also changed its base's weights.", MERGE_IT)
    if others := [key for key, value in config.items() if value and key not in _APPLIED | _WITHOUT_EFFECT]:
        raise AnchorscopeError(f"{name} is an adapter that sets {others[0]}, which is not applied.", MERGE_IT)
    return {key: value for key, value in config.items() if key in _APPLIED}


def base_of(config: Mapping[str, Any], name: str, folder: Path) -> str:
    """Find the base that an adapter names. A relative path was written in a folder that is often above the adapter."""
    written = str(config.get("base_model_name_or_path") or "")
    places = (place / user_path(written) for place in (Path(), *folder.absolute().parents) if written)
    if found := next((path for path in places if os.path.exists(path / "config.json")), None):
        return str(found)
    if base := HubName.parse(written):
        revision = config.get("revision")
        return str(replace(base, revision=str(revision)) if revision else base)
    named = f"its base, {written}, is not here" if written else "names no base"
    raise AnchorscopeError(f"{name} is a LoRA adapter, and {named}.", f"Give both, as BASE+{name}.")


def _names_a_model(text: str) -> bool:
    return bool(text) and (os.path.lexists(user_path(text)) or HubName.parse(text) is not None)
