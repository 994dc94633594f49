"""A Hugging Face model is a source as it is stored, or as a variant in a narrower float or with rounded weights."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.compare.analysis.candidate import Storage
from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import (
    HuggingFaceVocabulary,
    SentencePieceVocabulary,
    TokenizerJsonVocabulary,
    Vocabulary,
)
from engine.compare.kernels.rows import Dense, as_rows
from engine.compare.sources.base import LogitSource, Noise, SourceContext, as_file
from engine.compare.sources.conventions import Conventions, conventions_of_folder
from engine.core.errors import AnchorscopeError, first_line, is_out_of_memory
from engine.core.results import Input
from engine.core.wording import percent
from engine.models import adapters, quantised
from engine.models.conventions import probes
from engine.models.hub_cache import pinned_name
from engine.models.locate import ModelPlan, plan_model
from engine.models.memory import give_back_memory
from engine.models.placement import place, tokens_per_pass

if TYPE_CHECKING:
    from engine.compare.sources.forward import ForwardPass
    from engine.models.store import WeightStore

FLOAT_VARIANTS = {"bf16": "bfloat16", "fp16": "float16"}
# All that the gguf library can make.
ROUNDED_VARIANTS = "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4", "tq2_0", "tq1_0"
VARIANTS = (*FLOAT_VARIANTS, *ROUNDED_VARIANTS)

_HELD_WIDE = "mxfp4", "tq2_0", "tq1_0"  # the others are held as their blocks
_LOW_ROUNDED_SHARE = 0.4


class ModelSource(LogitSource):
    offered_as = "a model’s or LoRA adapter’s folder, Hugging Face name or link"
    packages: tuple[str, ...] = ("torch", "transformers")
    plan: ModelPlan
    forward: "ForwardPass"
    store: "WeightStore"
    rounded: Collection[object] = ()  # the weights that its variant has rounded
    _batch_size = 1

    def __init__(self, argument: str, context: SourceContext, variant: str | None = None) -> None:
        super().__init__(argument, context)
        self.variant = variant
        self.plan = self.find()
        self.name = variant or self.plan.label
        if self.plan.has_adapter:
            self.packages += ("peft",)
        if variant and self.plan.quantization:
            raise AnchorscopeError(
                f"{self.plan.label} is already quantised, so no variant can be made from it.",
                "Use the original model as the reference.",
            )

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return any(as_file(str(Path(argument, config))) for config in ("config.json", adapters.CONFIG))

    def find(self) -> ModelPlan:
        return plan_model(self.argument, "language model", self.progress)

    @property
    def dtype(self) -> str:
        return FLOAT_VARIANTS.get(self.variant or "", self.context.dtype)

    def weight_bytes(self) -> int:
        if self.variant in _HELD_WIDE and self.dtype == "float32":  # no narrower float holds rounded weights
            return 4 * self.plan.parameters
        return self.plan.weight_bytes(self.dtype, self.context.device.name)

    def prepare(self) -> None:
        self.files = self.plan.fetch(self.progress)
        self.progress.stage("Importing transformers")
        from engine.models import loading

        self.config = loading.load_config(self.files)
        self.width = loading.vocabulary_size(self.config, self.files.name)
        self.context_limit = loading.context_limit(self.config)
        self.vocabulary = self.read_vocabulary() if self.files.has_tokenizer else None
        self.description, self.size_bytes = self.describe() + self._feeding, self.files.stored_bytes
        self.computed_in = f"{self.dtype} on {self.context.device_label}"
        # A quantiser may scale its activations by a whole batch, so that one sequence would change another.
        if not (self.plan.quantization or self.context.decode):
            self.batch_tokens = tokens_per_pass(self.config.get_text_config(), self.context.device)
        if self.context.dtype != "float32":
            self.context.warn(
                f"The models computed in {self.context.dtype}, so the figures include that type's rounding noise. "
                "In float32 they are the same on every device."
            )

    def read_vocabulary(self) -> Vocabulary:
        return HuggingFaceVocabulary(self._tokenizer)

    @cached_property
    def _tokenizer(self) -> Any:
        from engine.models.loading import load_tokenizer

        return load_tokenizer(self.files.tokenizer_folder, self.files.name, self.files.gguf)

    @cached_property
    def conventions(self) -> Conventions:
        return conventions_of_folder(self.files, self.config, self._tokenizer if self.vocabulary else None)

    def own_tokenizers(self) -> list[Vocabulary]:
        """transformers may put rules of its own in place of tokenizer.json's, as it does with SmolLM2's digits."""
        from engine.models.loading import loading

        readings, files = super().own_tokenizers(), self.files.files
        if "tokenizer.json" in files:
            with loading(self.files.name, "a tokenizer"):
                readings.append(TokenizerJsonVocabulary(probes.read_tokenizer(files["tokenizer.json"])))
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
            self.context.warn(cause)

    def load(self) -> None:
        from engine.compare.sources.forward import ForwardPass
        from engine.compare.sources.rounding import bytes_per_weight, round_weights
        from engine.models.loading import load_language_model
        from engine.models.store import WeightStore

        if self.is_loaded:
            return
        self.progress.stage(f"Loading {self.name}")
        context = self.context
        placement = place(self.weight_bytes(), context.device)
        self.store = WeightStore(self.name, placement, self.files.headers)
        context.cleanup.callback(self.store.close)
        model = load_language_model(self.files, self.config, self.dtype, self.store, self.progress)
        self.description, stored = self.describe(), self.files.stored_bytes
        self.size_bytes = stored
        if self.plan.quantization:
            self.description += f"; {quantised.describe_loaded(model, self.plan.quantization)}"
        if self.variant in FLOAT_VARIANTS:
            self.size_bytes = 2 * model.num_parameters()
        elif self.variant:
            self.rounded, share = round_weights(model, self.variant, self.store, self.progress)
            rounded_bytes = model.num_parameters() * bytes_per_weight(self.variant)
            self.size_bytes = round(share * rounded_bytes + (1 - share) * stored)
            self.description += f" with {percent(share)} of its weights rounded to {self.variant} (weights only)"
            if share < _LOW_ROUNDED_SHARE:
                self.context.warn(f"Only {percent(share)} of the weights could be rounded to {self.variant}.")
        if self.variant or not self.storage:
            self.storage = Storage(8 * self.size_bytes / self.plan.parameters)
        self.store.announce(self.progress)
        self.description += self._feeding
        self.forward = ForwardPass(model, self.progress, decode=context.decode, batch_tokens=self.batch_tokens)
        self._widening, self.is_loaded = ExitStack(), True
        if context.decode:
            self.prepare_to_generate()

    def prepare_to_generate(self) -> None:
        """Trade memory for the speed of single tokens, until the model is unloaded."""
        self._widening.enter_context(self.store.widening())

    def unload(self) -> None:
        self._batch_size = self.batch_size
        del self.forward
        self.is_loaded, self.rounded = False, ()
        self._widening.close()
        self.store.close()
        give_back_memory()

    @property
    def batch_size(self) -> int:
        """Give the most sequences that it has run together."""
        return max(self._batch_size, self.forward.batch_size if self.is_loaded else 1)

    def describe(self) -> str:
        if adapter := self.files.adapter:
            return f"the LoRA adapter {adapter.pinned} on {pinned_name(self.files.folder)}, run in {self.dtype}"
        return f"{self.files.pinned}, run in {self.dtype}"

    @property
    def _feeding(self) -> str:
        return ", token by token" if self.context.decode else ""

    def read(self, layout: Layout, batch: Batch) -> Dense:
        try:
            return as_rows(self.forward.read(layout, batch))
        except (RuntimeError, IndexError, TypeError) as error:
            if is_out_of_memory(error):
                raise
            on_gpu = "" if self.store.device.type == "cpu" else " If it is, try the device cpu."
            raise AnchorscopeError(
                f"{self.name} loaded, but could not be run: {first_line(error)}",
                f"Check that its config is the one that belongs to its weights.{on_gpu}",
            ) from error

    def read_with_head_input(self, layout: Layout, batch: Batch) -> tuple[Dense, np.ndarray | None]:
        """Also give the bits of what the head made those logits from, if the head is a plain layer."""
        from engine.compare.sources.head import HeadInput, to_bits

        with HeadInput(self.forward.model) as head_input:
            rows = self.read(layout, batch)
        hidden = head_input.of(layout, batch)
        return rows, None if hidden is None else to_bits(hidden)

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        with self.store.widening():
            return self.forward.continue_greedily(prompt, token_count)

    def as_variant(self, variant: str) -> "ModelSource":
        return type(self)(self.argument, self.context, variant)

    def for_noise_floor(self, noise: Noise) -> LogitSource:
        return _ReshapedModel(self) if noise == "batch" else self.as_variant(noise)

    def identify(self, role: str) -> Input:
        return Input(role, self.files.pinned, self.files.tree_hash(self.progress))

    @property
    def loaded_sha256(self) -> str:
        """Unlike its identity, this stays the same when a quantisation or a note is saved into its folder."""
        return self.files.as_loaded("language model").tree_hash(self.progress)


class _ReshapedModel(LogitSource):
    """It runs the reference's own weights, with each sequence padded and beside a copy of itself."""

    name = "noise floor"
    description = "the reference in another batch shape: padded, and two sequences at a time"

    def __init__(self, reference: ModelSource) -> None:
        super().__init__(reference.argument, reference.context)
        self._reference = reference

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return False

    def prepare(self) -> None:
        self.width = self._reference.width

    def load(self) -> None:
        from engine.compare.sources.forward import ForwardPass

        self._forward = ForwardPass(self._reference.forward.model, self.progress, reshaped=True)

    def unload(self) -> None:
        del self._forward

    def read(self, layout: Layout, batch: Batch) -> Dense:
        return as_rows(self._forward.read(layout, batch))

    def identify(self, role: str) -> Input:
        return self._reference.identify(role)


def check_variant(name: str) -> str:
    variant = {"f16": "fp16"}.get(name.lower(), name.lower())
    if re.match(r"iq\d|q\d_k", variant):
        raise AnchorscopeError(
            f"The gguf library cannot round to {name}.",
            "Make that file with llama-quantize, and give it as a candidate.",
        )
    if variant not in VARIANTS:
        raise AnchorscopeError(f"There is no variant called {name!r}.", f"Choose from {', '.join(VARIANTS)}.")
    return variant
