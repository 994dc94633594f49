"""Whether a model's config, tokenizer and tensors speak of the same model.

Tensors are known by their usual names. Where those might mislead, as for a model with code of its own, a
disagreement is only a warning.
"""

import re
from collections import defaultdict

from engine.audit.weights import layers
from engine.audit.weights.structure import Model
from engine.core.findings import AuditLog, Status
from engine.models.conventions import contradictions, gguf_tokenizer
from engine.models.tensors import Tensor, layer_of
from engine.models.values import is_integer

_EMBEDDING = re.compile(
    r"(?:^|\.)(?:embed_tokens|wte|word_embeddings|tok_embeddings|token_embd|embed_in|shared)\.weight$"
)
_FEED_FORWARD = re.compile(r"(?:^|\.)\d+\.(?:mlp\.up_proj|intermediate\.dense|ffn_up)\.weight$")
_KEYS = re.compile(r"^model\.layers\.\d+\.self_attn\.k_proj\.weight$")
_WHOLE_WIDTH_HEADS = ("llama", "mistral", "qwen2")  # others have a head size of their own when none is stated
_NARROW_EMBEDDINGS = ("embedding_size", "word_embed_proj_dim", "input_embedding_size")
_MIXED = "The files may be of different models or versions, or one was edited. Get them again from one revision."


class _Checker:
    def __init__(self, model: Model, tensors: list[Tensor], audit_log: AuditLog) -> None:
        self._model, self._tensors, self._is_gguf, self._audit_log = model, tensors, model.is_gguf, audit_log
        self._config, self._sizes = model.description.config, model.description.sizes
        is_unusual = any(key.startswith(("text_config.", "auto_map.", "quantization")) for key in self._config)
        self._clash: Status = "warning" if is_unusual else "failed"
        self.agreed: list[str] = []
        self._contradicted = list(contradictions.find(self._config, model.weights.files if model.weights else ()))

    def run(self) -> None:
        self._contradictions()
        embeddings = [tensor for tensor in self._tensors if _EMBEDDING.search(tensor.name) and len(tensor.shape) == 2]
        if not embeddings:
            return
        self._size("vocabulary size", {tensor.name: tensor.shape[0] for tensor in embeddings}, "rows", self._clash)
        if not any(key in self._config for key in _NARROW_EMBEDDINGS):
            widths = {tensor.name: tensor.shape[1] for tensor in embeddings if not is_integer(tensor.type)}
            self._size("width", widths, "columns", self._clash)
        if not self._is_gguf:  # where some architectures join two matrices under this name
            ups = [tensor for tensor in self._tensors if _FEED_FORWARD.search(tensor.name) and len(tensor.shape) == 2]
            rows = {tensor.name: tensor.shape[0] for tensor in ups if not is_integer(tensor.type)}
            self._size("feed-forward width", rows, "rows", self._clash)
            self._key_heads()
        self._layers()
        layers.check(self._tensors, self._audit_log)
        self._head(embeddings)
        self._tokens(max(embeddings, key=lambda tensor: tensor.shape[0]))

    def _contradictions(self) -> None:
        for one in self._contradicted:
            message = f"Its {one.key} {one.clause}. {one.consequence}"
            self._audit_log.add(self._model.config_file, self._clash, message, one.remedy)
        if self._is_gguf and gguf_tokenizer.lacks_pre_tokenizer(self._model.description.tokenizer):
            message = (
                f"It names no pre-tokenizer ({gguf_tokenizer.PRE_TOKENIZER}), so llama.cpp may split text wrongly."
            )
            self._audit_log.add(
                self._model.config_file, "warning", message, "Convert it again with a current llama.cpp."
            )

    def _disagree(self, status: Status, message: str, expected: int, found: int) -> None:
        self._audit_log.add(self._model.config_file, status, message, _MIXED, f"{expected:,}", f"{found:,}")

    def _size(self, label: str, found: dict[str, int], unit: str, status: Status) -> None:
        if label not in self._sizes or not found:
            return
        (key, stated), (name, length) = self._sizes[label], next(iter(found.items()))
        if stated in found.values():
            self.agreed.append(f"{label} {stated:,}")
        else:
            self._disagree(status, f"Its {key} is {stated:,}, but {name} has {length:,} {unit}.", stated, length)

    def _key_heads(self) -> None:
        keys = [tensor for tensor in self._tensors if _KEYS.search(tensor.name) and not is_integer(tensor.type)]
        if not keys or not {"width", "attention heads", "key-value heads"} <= self._sizes.keys():
            return
        head_size = self._config.get("head_dim")
        if head_size is None and self._config.get("model_type") in _WHOLE_WIDTH_HEADS:
            head_size = self._sizes["width"][1] // max(self._sizes["attention heads"][1], 1)
        if type(head_size) is int and head_size > 0:
            heads = {tensor.name: tensor.shape[0] // head_size for tensor in keys if tensor.shape}
            self._size("key-value heads", heads, f"heads of {head_size:,} rows", self._clash)

    def _layers(self) -> None:
        stacks = defaultdict(list)
        for stack, index in filter(None, (layer_of(tensor.name) for tensor in self._tensors)):
            stacks[stack].append(index)
        if "layers" not in self._sizes or not stacks:
            return
        key, stated = self._sizes["layers"]
        if any(one.key == key for one in self._contradicted):
            return
        drafting = self._config.get("num_nextn_predict_layers")
        allowed = (stated, stated + drafting if type(drafting) is int else stated)
        if any(len(set(indexes)) == max(indexes) + 1 in allowed for indexes in stacks.values()):
            self.agreed.append(f"layers {stated:,}")
            return
        longest = max(stacks.values(), key=len)
        present = len(set(longest))
        is_sure = (present < stated or self._is_gguf) and 2 * len(longest) > len(self._tensors)
        message = f"Its {key} is {stated:,}, but the tensors make {present:,}, numbered up to {max(longest):,}."
        self._disagree(self._clash if is_sure else "warning", message, stated, present)

    def _head(self, embeddings: list[Tensor]) -> None:
        is_untied = self._config.get("tie_word_embeddings") is False and "CausalLM" in str(
            self._config.get("architectures")
        )
        rows = embeddings[0].shape[0]
        heads = (tensor for tensor in self._tensors if rows in tensor.shape or "head" in tensor.name)
        if is_untied and all(tensor in embeddings for tensor in heads):
            message = "It does not tie the output head to the embeddings, but the weights hold no head."
            consequence = "transformers would fill it with random values, and llama.cpp would use the embeddings."
            remedy = "Set tie_word_embeddings to true, or get weights that hold the head."
            self._audit_log.add(self._model.config_file, self._clash, f"{message} {consequence}", remedy)

    def _tokens(self, embedding: Tensor) -> None:
        rows, described = embedding.shape[0], self._model.description
        if described.tokens:
            needed = max(described.tokens) + 1
            if needed > rows or (self._is_gguf and needed != rows):
                message = f"The tokenizer has {needed:,} tokens, but {embedding.name} has {rows:,} rows."
                self._disagree("failed" if self._is_gguf else "warning", message, rows, needed)
            else:
                self.agreed.append(f"a row for each of the tokenizer's {needed:,} tokens")
        for key, tokens in described.special_ids.items():
            if beyond := [token for token in tokens if rows <= token != 2**32 - 1]:  # the last is GGUF's "none"
                self._disagree("warning", f"Its {key} is {beyond[0]:,}, past the {rows:,} embeddings.", rows, beyond[0])


def check(model: Model, audit_log: AuditLog) -> None:
    if model.weights is None or model.source is None:
        return  # an adapter, a part of a pipeline, or a set that is not whole
    before = len(audit_log.findings)
    (checker := _Checker(model, model.weights.tensors, audit_log)).run()
    if checker.agreed:
        audit_log.add(model.config_file, "ok", f"It agrees with the tensors: {'; '.join(checker.agreed)}.")
    elif len(audit_log.findings) == before and model.weights.tensors:
        message = "Its sizes were not held against the tensors, whose names are not a language model's usual ones."
        audit_log.add(model.config_file, "not_checked", message)
