"""An adapter, such as a LoRA, holds only changes to a base model. This module recognises one and names its base."""

import re
from dataclasses import dataclass
from typing import Any

from engine.core.wording import excerpt
from engine.models.description import Description
from engine.models.tensors import WeightFile

_LOW_RANK = re.compile(r"\.lora[_.](?:[ab]|up|down|embedding_[ab])(?:\.|$)", re.IGNORECASE)
# Where PEFT, llama.cpp and kohya's trainer record the base.
_BASE_KEYS = (
    "adapter_config.base_model_name_or_path",
    "general.base_model.0.repo_url",
    "general.base_model.0.name",
    "ss_sd_model_name",
)


@dataclass(frozen=True)
class Adapter:
    method: str  # such as LoRA
    base: str | None  # as the adapter records it

    @classmethod
    def of(cls, description: Description, files: list[WeightFile]) -> "Adapter | None":
        settings: dict[str, Any] = dict(description.config)
        for file in files:
            settings |= file.metadata
        names = [tensor.name for file in files for tensor in file.tensors]
        is_low_rank = 2 * sum(bool(_LOW_RANK.search(name)) for name in names) > len(names)
        if not (is_low_rank or any(key.startswith("adapter_config.") for key in settings)):
            return None
        method = str(settings.get("adapter_config.peft_type") or ("LORA" if is_low_rank else "PEFT"))
        bases = (str(settings[key]).removeprefix("https://huggingface.co/") for key in _BASE_KEYS if settings.get(key))
        return cls(excerpt(method.replace("LORA", "LoRA"), 40), excerpt(next(bases, ""), 200) or None)

    @property
    def phrase(self) -> str:
        return f"an adapter ({self.method}) for {self.base or 'a base model that it does not name'}"
