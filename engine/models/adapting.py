"""peft puts a LoRA adapter on its loaded base."""

import warnings
from typing import Any, cast

import peft
import torch
from safetensors.torch import load_file

from engine.core.errors import AnchorscopeError, is_out_of_memory
from engine.models import adapters
from engine.models.model_files import ModelFiles


def with_adapter(model: Any, files: ModelFiles, *, merged: bool) -> Any:
    """Once it is `merged`, the model has only its usual tensors, so it can be rounded and examined like any other."""
    assert files.adapter is not None
    name, saved = files.adapter.name, load_file(files.files[adapters.WEIGHTS])
    config = peft.LoraConfig(**adapters.settings_for_peft(files.adapter.adapter_config, name))
    misfit = f"{name} does not fit its base"
    other_base = f"Give the base that it was trained on, as BASE+{name}. If it added tokens, give the merged model."
    with warnings.catch_warnings(action="ignore"):  # peft warns of tied weights, which are parted below
        try:
            adapted = peft.get_peft_model(model, config)
            wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
            absent = sorted(wanted.keys() - saved.keys())
            _, unused = cast(Any, peft.set_peft_model_state_dict(adapted, saved))
        except (ValueError, KeyError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            reason = " ".join(map(str.strip, str(error).splitlines()[:2]))  # torch gives the tensor on its second line
            raise AnchorscopeError(f"{misfit}: {reason}", other_base) from error
        # peft would pass over these, and the figures would be those of the base.
        if absent or unused:
            found = f"it lacks {absent[0]}" if absent else f"the base has no place for {unused[0]}"
            raise AnchorscopeError(f"{misfit}: {found}.", other_base)
        if not merged:
            return adapted.get_base_model()
        _untie(model)
        return adapted.merge_and_unload()


def _untie(model: Any) -> None:
    """Where the head shares the embeddings' matrix, merging an adapter into one would also change the other."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    if any(type(layer).__module__.startswith("peft.") for layer in layers):
        head = getattr(layers[1], "base_layer", layers[1])
        if "weight" in head._parameters:
            head.weight = torch.nn.Parameter(head.weight.detach().clone())
