"""A Hugging Face model is a source as it is stored, or as a variant in a narrower float or with rounded weights."""

import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from engine.core.progress import Notice, Progress
from engine.core.results import Input
from engine.core.wording import percent
from engine.models import quantised
from engine.models.conventions import probes
from engine.models.locate import ModelPlan, plan_model
from engine.models.placement import describe_placement, place

if TYPE_CHECKING:
    import torch

    from engine.compare.sources.forward import ForwardPass

FLOAT_VARIANTS = {"bf16": "bfloat16", "fp16": "float16"}
# All that the gguf library can make.
ROUNDED_VARIANTS = "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "mxfp4", "tq2_0", "tq1_0"
VARIANTS = (*FLOAT_VARIANTS, *ROUNDED_VARIANTS)

_LOW_ROUNDED_SHARE = 0.4
_ROUTERS = ("gate", "router", "shared_expert_gate")
_WEIGHTS_AT_ONCE = 2**18  # small enough for the library's temporaries to stay in the processor's cache


class ModelSource(LogitSource):
    offered_as = "a model folder or Hugging Face name"
    packages: tuple[str, ...] = ("torch", "transformers")
    plan: ModelPlan
    forward: "ForwardPass"

    def __init__(self, argument: str, context: SourceContext, variant: str | None = None) -> None:
        super().__init__(argument, context)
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
        """Use float32 on the CPU, and beside a variant, which must be the only difference; else the stored type."""
        exact = self.context.device.name == "cpu" or self.context.has_variants
        return FLOAT_VARIANTS.get(self.variant or "", "float32" if exact else "auto")

    def weight_bytes(self) -> int:
        widened = 2 if self.dtype == "float32" else 1  # against the 16 bits in which plain weights are stored
        if (quantization := self.plan.quantization) and not quantization.will_dequantise(self.context.device.name):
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
        from engine.models.loading import load_language_model

        self.progress.stage(f"Loading {self.name}")
        context = self.context
        placement = place(self.weight_bytes(), context.device, context.compute, context.cleanup)
        model = load_language_model(self.files, self.config, context.device.name, self.dtype, placement)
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
                self.context.warn(f"Only {percent(share)} of the weights could be rounded to {self.variant}.")
        if context.decode:
            self.description += ", token by token"
        self.forward = ForwardPass(model, self.progress, decode=self.context.decode)

    def unload(self) -> None:
        del self.forward
        gc.collect()  # a model holds reference cycles

    def _stored_bytes(self) -> int:
        """Give the size of the weight files, whether or not they have been downloaded yet."""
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
        return type(self)(self.argument, self.context, variant)

    def for_noise_floor(self, noise: Noise) -> LogitSource:
        return _ReshapedModel(self) if noise == "batch" else self.as_variant(noise)

    def identify(self, role: str) -> Input:
        return Input(role, self.files.name, self.files.tree_hash(self.progress))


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


def bytes_per_weight(variant: str) -> float:
    import gguf

    block_length, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[variant.upper()]]
    return block_bytes / block_length


def round_weights(model: Any, variant: str, progress: Progress) -> float:
    """Round the text decoder's matrices in place, and return the share of the text model's parameters that they are.

    Embeddings, the head and the experts' routers are left alone, as llama.cpp keeps them finer than the rest. So is a
    matrix whose rows do not divide into the type's blocks.
    """
    import gguf
    import torch
    from accelerate.hooks import ModelHook, add_hook_to_module

    from engine.models.loading import text_decoder

    kind = gguf.GGMLQuantizationType[variant.upper()]
    block_length = gguf.GGML_QUANT_SIZES[kind][0]
    decoder, head = text_decoder(model), model.get_output_embeddings()
    modules = {
        module: name
        for name, module in decoder.named_modules()
        if module is not head and name.rpartition(".")[2] not in _ROUTERS
    }

    def matrices_of(module: Any) -> list[torch.Tensor]:
        return [matrix for matrix in _matrices(modules[module], module) if matrix.shape[1] % block_length == 0]

    matrices = [matrix for module in modules for matrix in matrices_of(module)]
    rounded = sum(matrix.numel() for matrix in matrices)
    if not rounded:
        raise AnchorscopeError(
            f"No weight of this model can be rounded to {variant}, which needs widths that divide by {block_length}.",
            "Use another variant.",
        )

    def round_in_place(rows: torch.Tensor) -> int:
        progress.check()
        values = rows.float().cpu().contiguous().numpy()
        rows.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(values, kind), kind)))
        return rows.numel()

    def pieces_of(matrices: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        return [rows for matrix in matrices for rows in matrix.split(max(1, _WEIGHTS_AT_ONCE // matrix.shape[1]))]

    class RoundWhenLoaded(ModelHook):  # type: ignore[misc]
        """Weights that are offloaded come into memory afresh for every pass."""

        def pre_forward(self, module: Any, *arguments: Any, **options: Any) -> Any:
            for rows in pieces_of(matrices_of(module)):
                round_in_place(rows)
            return arguments, options

    for module in modules:
        if any(matrix.is_meta for matrix in matrices_of(module)):
            add_hook_to_module(module, RoundWhenLoaded(), append=True)
    pieces = pieces_of(matrix for matrix in matrices if not matrix.is_meta)
    progress.stage(f"Rounding to {variant}", sum(rows.numel() for rows in pieces))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for done in pool.map(round_in_place, pieces):
            progress.advance(done)
    return float(rounded / sum(parameter.numel() for parameter in {*decoder.parameters(), *head.parameters()}))


def _matrices(name: str, module: Any) -> Iterator["torch.Tensor"]:
    """Yield views shaped [outputs, inputs], because GGUF's blocks run along the inputs."""
    import torch
    from transformers.pytorch_utils import Conv1D

    if isinstance(module, torch.nn.Linear | Conv1D):
        yield module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
    elif "expert" in name or "Experts" in type(module).__name__:
        is_transposed = getattr(module, "is_transposed", type(module).__name__.startswith("Llama4"))
        for stack in module.parameters(recurse=False):
            if stack.ndim == 3:  # one matrix per expert
                yield from stack.data.mT if is_transposed else stack.data
