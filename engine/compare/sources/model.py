"""A Hugging Face model, as it is stored or as one of its variants."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS, Continuation
from engine.compare.conventions import record
from engine.compare.conventions.record import Conventions
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import (
    HuggingFaceVocabulary,
    SentencePieceVocabulary,
    Vocabulary,
    WrittenVocabulary,
)
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.sources.base import LogitSource, Noise, as_file
from engine.compare.sources.context import SourceContext
from engine.compare.sources.variants import FLOAT_VARIANTS, bytes_per_weight, round_weights
from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.core.progress import Notice
from engine.core.results import Input
from engine.core.wording import percent
from engine.models import quantised
from engine.models.conventions import probes
from engine.models.locate import ModelPlan, plan_model
from engine.models.placement import describe_placement, place

if TYPE_CHECKING:
    from engine.compare.sources.forward import Forward

_LOW_ROUNDED_SHARE = 0.4


class ModelSource(LogitSource):
    offered_as = "a model folder or Hugging Face name"
    packages: tuple[str, ...] = ("torch", "transformers")
    plan: ModelPlan
    forward: "Forward"

    def __init__(self, argument: str, setting: SourceContext, variant: str | None = None) -> None:
        super().__init__(argument, setting)
        self.variant = variant
        self.plan = self.find()
        self.name = variant or self.plan.label
        if variant and self.plan.quantization:
            raise AnchorscopeError(
                f"{self.plan.label} is already quantised, so no variant can be made from it.",
                "Use the original model as the reference.",
            )

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return as_file(str(Path(argument, "config.json"))) is not None

    def find(self) -> ModelPlan:
        return plan_model(self.argument, "language model", self.progress)

    @property
    def dtype(self) -> str:
        """float32 on the CPU, and beside a variant, which must be the only difference; otherwise as stored."""
        exact = self.setting.device.name == "cpu" or self.setting.has_variants
        return FLOAT_VARIANTS.get(self.variant or "", "float32" if exact else "auto")

    def weight_bytes(self) -> int:
        widened = 2 if self.dtype == "float32" else 1  # against the 16 bits in which plain weights are stored
        if (quantization := self.plan.quantization) and not quantization.will_dequantise(self.setting.device.name):
            return widened * self._stored_bytes()  # its packed weights stay packed
        return widened * 2 * self.plan.parameters

    def prepare(self) -> None:
        self.files = self.plan.fetch(self.progress)
        self.progress.stage("Importing transformers")
        from engine.models import loading

        self.config = loading.load_config(self.files)
        self.width = loading.vocabulary_size(self.config, self.files.name)
        self.context_limit = loading.context_limit(self.config)
        self.vocabulary = self.read_vocabulary() if self.files.has_tokenizer else None

    def read_vocabulary(self) -> Vocabulary:
        return HuggingFaceVocabulary(self._tokenizer)

    @cached_property
    def _tokenizer(self) -> Any:
        from engine.models.loading import load_tokenizer

        return load_tokenizer(self.files.folder, self.files.name, self.files.gguf)

    @cached_property
    def conventions(self) -> Conventions:
        return record.of_folder(self.files, self.config, self._tokenizer if self.vocabulary else None)

    def own_tokenizers(self) -> list[Vocabulary]:
        """transformers may put rules of its own in place of tokenizer.json's, as it does with SmolLM2's digits."""
        from engine.models.loading import loading

        readings, files = super().own_tokenizers(), self.files.files
        if "tokenizer.json" in files:
            with loading(self.files.name, "a tokenizer"):
                readings.append(WrittenVocabulary(probes.read_tokenizer(files["tokenizer.json"])))
        if "tokenizer.model" in files:
            with suppress(RuntimeError, OSError):  # tiktoken's files go by that name too
                readings.append(SentencePieceVocabulary(files["tokenizer.model"]))
        return readings

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        super().check(layout, prompts)
        longest = max([int(layout.prefix_length.max()), *(len(prompt) + TRAJECTORY_TOKENS - 1 for prompt in prompts)])
        if self.context_limit and longest > self.context_limit:
            cause = f"The input reaches {longest:,} tokens, and {self.files.name} was built for {self.context_limit:,}."
            if not getattr(self.config.get_text_config(), "rope_parameters", None):  # learned positions just end
                raise AnchorscopeError(cause, "Use a smaller context, or shorter sequences and prompts.")
            self.setting.warn(cause)

    def load(self) -> None:
        from engine.compare.sources.forward import Forward
        from engine.models.loading import load_language_model

        self.progress.stage(f"Loading {self.name}")
        setting = self.setting
        placement = place(self.weight_bytes(), setting.device, setting.compute, setting.cleanup)
        model = load_language_model(self.files, self.config, setting.device.name, self.dtype, placement)
        if placement and (parts := describe_placement(model)):
            self.progress.report(Notice(f"{self.name} does not fit on one device, so it is spread: {parts}."))
        self.description = self.describe(model)
        self.size_bytes = stored = self._stored_bytes()
        if self.variant in FLOAT_VARIANTS:
            self.size_bytes = 2 * model.num_parameters()
        elif self.variant:
            share = round_weights(model, self.variant, self.progress)
            rounded_bytes = model.num_parameters() * bytes_per_weight(self.variant)
            self.size_bytes = round(share * rounded_bytes + (1 - share) * stored)
            self.description += f" with {percent(share)} of its weights rounded to {self.variant} (weights only)"
            if share < _LOW_ROUNDED_SHARE:
                self.setting.warn(f"Only {percent(share)} of the weights could be rounded to {self.variant}.")
        self.description += ", token by token" * self.setting.decode
        self.forward = Forward(model, self.progress, decode=self.setting.decode)

    def unload(self) -> None:
        del self.forward
        gc.collect()  # a model holds reference cycles

    def _stored_bytes(self) -> int:
        """Of its weight files, whether or not they have been downloaded yet."""
        files = vars(self).get("files") or self.plan.on_disk
        if not files:
            return sum(size for name, size in self.plan.downloads.items() if name.endswith(".safetensors"))
        return sum(files.files[name].stat().st_size for name in ([files.gguf] if files.gguf else files.weights))

    def describe(self, model: Any) -> str:
        text = f"{self.files.name}, run in {str(model.dtype).removeprefix('torch.')}"
        return f"{text}; {quantised.describe_loaded(model, self.plan.quantization)}" if self.plan.quantization else text

    def read(self, layout: Layout, batch: Batch) -> Dense:
        try:
            return as_rows(self.forward.read(layout, batch))
        except (RuntimeError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            raise AnchorscopeError(
                f"{self.name} loaded, but could not be run: {first_line(error)}",
                "Check that its config is the one that belongs to its weights.",
            ) from error

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        return self.forward.continue_greedily(prompt, token_count)

    def as_variant(self, variant: str) -> "ModelSource":
        return type(self)(self.argument, self.setting, variant)

    def twin(self, noise: Noise) -> LogitSource:
        return _Reshaped(self) if noise == "batch" else self.as_variant(noise)

    def identify(self, role: str) -> Input:
        return Input(role, self.files.name, self.files.tree_hash(self.progress))


class _Reshaped(LogitSource):
    """The reference's own weights, fed each sequence padded and beside a copy of itself."""

    name = "noise floor"
    description = "the reference in another batch shape: padded, and two sequences at a time"

    def __init__(self, reference: ModelSource) -> None:
        super().__init__(reference.argument, reference.setting)
        self._reference = reference

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return False

    def prepare(self) -> None:
        self.width = self._reference.width

    def load(self) -> None:
        from engine.compare.sources.forward import Forward

        self._forward = Forward(self._reference.forward.model, self.progress, reshaped=True)

    def unload(self) -> None:
        del self._forward

    def read(self, layout: Layout, batch: Batch) -> Dense:
        return as_rows(self._forward.read(layout, batch))

    def identify(self, role: str) -> Input:
        return self._reference.identify(role)
