"""A GGUF file's weights alone, widened and run by transformers.

This shows what rounding the weights costs. It cannot see llama.cpp's kernels, which also round activations.
"""

from functools import cached_property
from typing import Any

from engine.compare.conventions import record
from engine.compare.conventions.record import Conventions
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.sources.base import as_file
from engine.compare.sources.gguf_file import GgufFile, is_gguf
from engine.compare.sources.gguf_settings import complete_config
from engine.compare.sources.gguf_vocabulary import GgufVocabulary, LlamaVocabulary
from engine.compare.sources.llama_programs import BUILD_VARIABLE, LlamaBuild
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.results import Input
from engine.core.wording import short_path, visible
from engine.models.conventions import gguf_tokenizer
from engine.models.locate import ModelFiles, ModelPlan


class GgufWeightsSource(ModelSource):
    offered_as = "a GGUF file"
    packages = ("torch", "transformers", "gguf")

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return (path := as_file(argument)) is not None and is_gguf(path)

    def find(self) -> ModelPlan:
        path = user_path(self.argument)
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
            complete_config(self.config, self._file)
        except AnchorscopeError as error:  # transformers knows fewer architectures than llama.cpp
            raise AnchorscopeError(error.cause, f"Run it in llama.cpp instead, as llama.cpp:{self.argument}") from error

    def read_vocabulary(self) -> Vocabulary:
        is_known = gguf_tokenizer.can_build(self._file.metadata)
        return GgufVocabulary(self._file) if is_known else super().read_vocabulary()

    @cached_property
    def conventions(self) -> Conventions:
        return record.of_gguf(self._file.metadata, self._file.headers)

    def own_tokenizers(self) -> list[Vocabulary]:
        """The file ships for llama.cpp, so transformers' guess at a tokenizer that is not known proves nothing."""
        if isinstance(self.vocabulary, GgufVocabulary):
            return [self.vocabulary]
        build = LlamaBuild(None, self.progress, self.setting.cleanup)
        if not build.has("llama-tokenize"):
            name = visible(gguf_tokenizer.pre_tokenizer_of(self._file.metadata))
            is_byte_level = self._file.value("tokenizer.ggml.model") == "gpt2"
            why = f"whose pre-tokenizer is “{name}”" if is_byte_level else "which is rare, or has lost its scores"
            raise AnchorscopeError(
                f"Only llama.cpp can run the tokenizer of {self._file.path.name}, {why}.",
                f"Put llama.cpp on the PATH, or name its folder in {BUILD_VARIABLE}.",
            )
        return [LlamaVocabulary(self._file, build)]

    def load(self) -> None:
        from transformers import logging, modeling_gguf_pytorch_utils

        # This module alone takes its progress bar straight from tqdm, past transformers' own switch.
        modeling_gguf_pytorch_utils.tqdm = logging.tqdm
        super().load()
        self._refuse_dropped_tensors()

    def _refuse_dropped_tensors(self) -> None:
        """transformers skips a tensor that its model has no place for, and the KL would be of another model."""
        model = self.forward.model
        held = sum(tensor.numel() for tensor in model.state_dict().values())  # a tied head counts twice
        # The last blocks may only draft further tokens, and no engine runs those for the next one.
        last, drafting = self._file.setting("block_count"), self._file.setting("nextn_predict_layers") or 0
        unused = ("rope_", *(f"blk.{last - back}." for back in range(1, drafting + 1)))
        stored = sum(tensor.elements for name, tensor in self._file.tensors.items() if not name.startswith(unused))
        stored += 0 if "output.weight" in self._file.tensors else model.get_output_embeddings().weight.numel()
        if stored > held:
            raise AnchorscopeError(
                f"transformers has no place for {stored - held:,} of the weights in {self._file.path.name}.",
                f"Run it in llama.cpp instead, as llama.cpp:{self.argument}",
            )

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
