"""A GGUF file's weights alone, widened and run by transformers.

This shows what rounding the weights costs. It cannot see llama.cpp's kernels, which also round activations.
"""

from pathlib import Path
from typing import Any

from engine.compare.sources.base import as_file
from engine.compare.sources.gguf_file import GgufFile, is_gguf
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.results import Input
from engine.core.wording import short_path
from engine.models.locate import ModelFiles, ModelPlan


class GgufWeightsSource(ModelSource):
    packages = ("torch", "transformers", "gguf")

    @staticmethod
    def recognises(argument: str) -> bool:
        return (path := as_file(argument)) is not None and is_gguf(path)

    def find(self) -> ModelPlan:
        path = Path(self.argument).expanduser()
        self._file = GgufFile.read(path, self.progress)
        if len(self._file.parts) > 1:
            raise AnchorscopeError(
                f"{path.name} is split, which transformers cannot load.", f"Run it in llama.cpp, as llama.cpp:{path}"
            )
        files = ModelFiles(
            short_path(path), f"{path.stem} (weights only)", path.parent, {path.name: path}, gguf=path.name
        )
        return ModelPlan(self.argument, "language model", files, {}, self._file.parameters)

    def prepare(self) -> None:
        try:
            super().prepare()
        except AnchorscopeError as error:  # transformers knows fewer architectures than llama.cpp
            raise AnchorscopeError(error.cause, f"Run it in llama.cpp instead, as llama.cpp:{self.argument}") from error

    @property
    def dtype(self) -> str:
        """A narrower type would round the widened weights a second time."""
        return "float32" if super().dtype == "auto" else super().dtype

    def describe(self, model: Any) -> str:
        return (
            f"{super().describe(model)} by transformers: "
            f"its {self._file.main_type} weights only, without llama.cpp's kernels"
        )

    def identify(self, role: str) -> Input:
        return self._file.identify(role, self.progress)
