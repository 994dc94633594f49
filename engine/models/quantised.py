"""This module says what loading a pre-quantised Hugging Face model will do, and what it did."""

import importlib.util
import sys
from dataclasses import dataclass
from typing import Any

from engine.core.errors import AnchorscopeError
from engine.core.wording import short_path

# The modules that each method needs.
_LIBRARIES = {
    "bitsandbytes": ("bitsandbytes",),
    "compressed-tensors": ("compressed_tensors",),
    "awq": ("gptqmodel",),
    "gptq": ("gptqmodel", "optimum"),
}
_FIRST_FP8_GPU = (8, 9)  # compute capability


@dataclass(frozen=True)
class Quantization:
    method: str
    bits: int | None = None

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Quantization | None":
        """Read it from a model's config.json."""
        nested = config.get("text_config")
        settings = config.get("quantization_config") or (isinstance(nested, dict) and nested.get("quantization_config"))
        if not isinstance(settings, dict):
            return None
        bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else settings.get("bits")
        unnamed = "bitsandbytes" if settings.keys() & {"load_in_4bit", "load_in_8bit"} else "an unnamed method"
        return cls(str(settings.get("quant_method", unnamed)), bits if isinstance(bits, int) else None)

    @property
    def is_known(self) -> bool:
        from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

        return self.method == "bitsandbytes" or self.method in AUTO_QUANTIZER_MAPPING

    @property
    def weight_bits(self) -> int:
        """Return the bits of a weight, for estimating memory. If the config does not say, it is the fewest likely."""
        return max(self.bits or (8 if self.method == "fp8" else 4), 1)

    def __str__(self) -> str:
        return f"{self.method} {self.bits}-bit" if self.bits else self.method

    def require_libraries(self, name: str) -> None:
        if missing := [
            module for module in _LIBRARIES.get(self.method, ()) if importlib.util.find_spec(module) is None
        ]:
            packages = " ".join(missing).replace("_", "-")
            raise AnchorscopeError(
                f"{name} is quantised with {self.method}, whose library is not installed.",
                f"Run `{short_path(sys.executable)} -m pip install {packages}`.",
            )

    def will_dequantise(self, device: str) -> bool:
        import torch

        on_cuda = device.startswith("cuda")
        if self.method == "fp8":
            return not (on_cuda and torch.cuda.get_device_capability(device) >= _FIRST_FP8_GPU)
        return self.method == "compressed-tensors" or (self.method == "mxfp4" and not on_cuda)

    def may_fetch_kernels(self, device: str) -> bool:
        """Tell whether its library would download a package of compiled kernels from Hugging Face, and run it."""
        import torch

        if self.method == "bitsandbytes":
            return device == "mps" or bool(torch.cpu._is_avx512_bf16_supported())
        return self.method in ("fp8", "mxfp4", "awq", "gptq") and not self.will_dequantise(device)

    def forecast(self, name: str, device: str) -> str:
        """Say what the user should know before loading, if anything."""
        if self.will_dequantise(device):
            return (
                f"The {self} weights of {name} will be dequantised on {device}: "
                "that takes full-size memory, and tests no native kernel."
            )
        return (
            f"Loading {name} ({self}) may fetch a kernel package from Hugging Face and run it."
            if self.may_fetch_kernels(device)
            else ""
        )


def describe_loaded(model: Any, quantization: Quantization) -> str:
    """Tell whether the model has a quantiser's own layers, which run its kernels, or plain ones."""
    import torch

    layers = {
        type(module).__name__
        for module in model.modules()
        if type(module) is not torch.nn.Linear
        and any(map(_is_packed, module.state_dict(keep_vars=True).values()))
        and not [*module.children()]
    }
    if layers:
        return f"its {quantization} weights ran on native kernels ({', '.join(sorted(layers))})"
    return f"its {quantization} weights were dequantised, so no native kernel ran"


def _is_packed(tensor: Any) -> bool:
    return bool(
        hasattr(tensor, "ndim")
        and tensor.ndim >= 2
        and (tensor.element_size() == 1 or str(tensor.dtype) == "torch.int32")
    )
