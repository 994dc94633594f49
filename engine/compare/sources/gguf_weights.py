"""A GGUF file's weights alone are widened and run by transformers.

This shows what rounding the weights costs. It cannot see llama.cpp's kernels, which also round activations.
"""

from functools import cached_property
from typing import Any

from engine.compare.analysis.candidate import WEIGHTS_ONLY
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.sources.base import as_file
from engine.compare.sources.conventions import Conventions, conventions_of_gguf
from engine.compare.sources.gguf_file import GgufFile, GgufVocabulary, LlamaVocabulary, is_gguf, model_stem
from engine.compare.sources.llama_programs import BUILD_VARIABLE, LlamaBuild
from engine.compare.sources.model import ModelSource
from engine.core.errors import AnchorscopeError
from engine.core.results import Input
from engine.core.wording import visible
from engine.models.conventions import gguf_tokenizer
from engine.models.hub_cache import pinned_name
from engine.models.hub_gguf import gguf_path
from engine.models.hub_names import HubName
from engine.models.locate import ModelPlan
from engine.models.model_files import ModelFiles

_DIVISORS = "rope_freqs.weight"  # of each rotary frequency, as in Llama 3.1 and later
_BIASES = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_up.bias"}
_EXPERT_WIDTHS = {
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
}
_PLAIN_SCALING = {"type", "factor", "original_context_length", "finetuned"}
# No key holds the attention scale of the largest Gemmas. llama.cpp knows them by their depth.
_SCALED_BY_WIDTH = ("gemma2", 46), ("gemma3", 62)


class GgufWeightsSource(ModelSource):
    offered_as = "a GGUF file"
    packages = ("torch", "transformers", "gguf")

    @classmethod
    def recognises(cls, argument: str) -> bool:
        if path := as_file(argument):
            return is_gguf(path)
        return (name := HubName.parse(argument)) is not None and name.is_gguf

    def find(self) -> ModelPlan:
        path = gguf_path(self.argument, self.context.compute, self.progress)
        self.file = GgufFile.read(path, self.progress)
        if self.file.headers[0].is_big_endian:
            raise AnchorscopeError(f"{path.name} is big-endian.", "Use the little-endian file of the same model.")
        parts = {part.name: part for part in self.file.parts}
        label = model_stem(path) + WEIGHTS_ONLY
        files = ModelFiles(pinned_name(path), label, path.parent, parts, path.name, self.file.headers)
        tensors = self.file.tensors.values()
        held = sum(tensor.elements * (2 if tensor.type in ("F16", "BF16") else 4) for tensor in tensors)
        return ModelPlan(self.argument, "language model", files, {}, sum(tensor.elements for tensor in tensors), held)

    def weight_bytes(self) -> int:
        widened = super().weight_bytes()
        from engine.models.loading import gguf_weight_bytes

        assert self.plan.on_disk is not None
        return min(widened, gguf_weight_bytes(self.plan.on_disk) or widened)

    def prepare(self) -> None:
        try:
            super().prepare()
            self.storage = self.file.storage
            complete_config(self.config, self.file)
        except AnchorscopeError as error:  # transformers knows fewer architectures than llama.cpp
            raise AnchorscopeError(error.cause, f"Run it in llama.cpp instead, as llama.cpp:{self.argument}") from error

    def read_vocabulary(self) -> Vocabulary:
        is_known = gguf_tokenizer.can_build(self.file.metadata)
        return GgufVocabulary(self.file) if is_known else super().read_vocabulary()

    @cached_property
    def conventions(self) -> Conventions:
        return conventions_of_gguf(self.file.metadata, self.file.headers)

    def own_tokenizers(self) -> list[Vocabulary]:
        """The file ships for llama.cpp, so transformers' guess at a tokenizer that is not known proves nothing."""
        if isinstance(self.vocabulary, GgufVocabulary):
            return [self.vocabulary]
        build = LlamaBuild(None, self.progress, self.context.cleanup)
        if not build.has("llama-tokenize"):
            name = visible(gguf_tokenizer.pre_tokenizer_of(self.file.metadata))
            is_byte_level = self.file.metadata.get("tokenizer.ggml.model") == "gpt2"
            why = f"whose pre-tokenizer is “{name}”" if is_byte_level else "which is rare, or has lost its scores"
            raise AnchorscopeError(
                f"Only llama.cpp can run the tokenizer of {self.file.path.name}, {why}.",
                f"Put llama.cpp on the PATH, or name its folder in {BUILD_VARIABLE}.",
            )
        return [LlamaVocabulary(self.file, build)]

    def load(self) -> None:
        super().load()
        self._refuse_dropped_tensors()

    def _refuse_dropped_tensors(self) -> None:
        """transformers skips a tensor that its model has no place for, and the KL would be of another model."""
        model = self.forward.model
        held = sum(tensor.numel() for tensor in model.state_dict().values())  # a tied head counts twice
        # The last blocks may only draft further tokens, and no engine runs those for the next one.
        last, drafting = self.file.setting("block_count"), self.file.setting("nextn_predict_layers") or 0
        unused = ("rope_", *(f"blk.{last - back}." for back in range(1, drafting + 1)))
        stored = sum(tensor.elements for name, tensor in self.file.tensors.items() if not name.startswith(unused))
        if "output.weight" not in self.file.tensors:
            stored += model.get_output_embeddings().weight.numel()
        if stored > held:
            raise AnchorscopeError(
                f"transformers has no place for {stored - held:,} of the weights in {self.file.path.name}.",
                f"Run it in llama.cpp instead, as llama.cpp:{self.argument}",
            )

    def describe(self) -> str:
        return (
            f"{super().describe()} by transformers: "
            f"its weights only, without llama.cpp's kernels. It is {self.file.type_text}"
        )

    @property
    def loaded_sha256(self) -> str:
        return self.identity.sha256

    def identify(self, role: str) -> Input:
        return self.file.identify(role, self.progress)


def complete_config(config: Any, file: GgufFile) -> None:
    """Add to transformers' config the settings of `file` that only llama.cpp reads, or refuse those it cannot hold.

    Without them the model still runs, and their effect would be blamed on the rounding of its weights.
    """
    config = config.get_text_config()
    if (file.architecture, file.setting("block_count")) in _SCALED_BY_WIDTH:
        config.query_pre_attn_scalar = config.hidden_size // config.num_attention_heads
    for switch, tensor in _BIASES.items():
        if tensor in file.tensors and hasattr(config, switch):
            setattr(config, switch, True)
    for setting, key in _EXPERT_WIDTHS.items():
        if (width := file.setting(key)) and hasattr(config, setting):
            setattr(config, setting, width)
    rope = getattr(config, "rope_parameters", None) or {}
    rope = rope.get("full_attention", rope)  # layers with a sliding window are not scaled
    if rope.get("rope_type") == "default":
        rope["rope_theta"] = file.setting("rope.freq_base") or rope["rope_theta"]  # unread for some, as for StarCoder2
        rope.update(_rope_scaling(file, config.max_position_embeddings))


def _rope_scaling(file: GgufFile, context: int) -> dict[str, Any]:
    prefix = f"{file.architecture}.rope.scaling."
    stated = {key.removeprefix(prefix): value for key, value in file.metadata.items() if key.startswith(prefix)}
    kind, factor = stated.get("type", "linear"), stated.get("factor") or file.setting("rope.scale_linear") or 1.0
    is_scaled = kind != "none" and factor != 1
    tables = {name for name in file.tensors if name.startswith("rope_")}
    is_plain = stated.keys() <= _PLAIN_SCALING and kind in ("none", "linear", "yarn")
    if not is_plain or tables - {_DIVISORS} or (tables and is_scaled):
        raise AnchorscopeError(f"{file.path.name} scales its positions in a way that transformers does not read.")
    trained = {"original_max_position_embeddings": stated.get("original_context_length", context)}
    if tables:  # LongRoPE is the one kind that takes a divisor for each frequency
        divisors = file.numbers(_DIVISORS).tolist()
        return {"rope_type": "longrope", "factor": 1.0, "short_factor": divisors, "long_factor": divisors} | trained
    if not is_scaled:
        return {}
    return {"rope_type": kind, "factor": factor} | (trained if kind == "yarn" else {})
