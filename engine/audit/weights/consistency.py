"""This module checks that a model's config, tokenizer and tensors agree, and that no layer lacks a tensor.

Tensors are known by their usual names. Where those might mislead, as for a model with code of its own, a
disagreement is only a warning.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from engine.audit.weights.structure import Model
from engine.core.findings import AuditLog, Status
from engine.core.wording import count
from engine.models.conventions import contradictions, gguf_tokenizer
from engine.models.tensors import Tensor, layer_of, natural_order
from engine.models.values import is_integer

_EMBEDDING = re.compile(
    r"(?:^|\.)(?:embed_tokens|wte|word_embeddings|tok_embeddings|token_embd|embed_in|shared)\.weight$"
)
_UP_PROJECTION = re.compile(r"(?:^|\.)\d+\.(?:mlp\.up_proj|intermediate\.dense|ffn_up)\.weight$")
_KEYS = re.compile(r"^model\.layers\.\d+\.self_attn\.k_proj\.weight$")
_WHOLE_WIDTH_HEADS = ("llama", "mistral", "qwen2")  # others have a head size of their own when none is stated
_NARROW_EMBEDDINGS = ("embedding_size", "word_embed_proj_dim", "input_embedding_size")
_MIXED = "The files may be of different models or versions, or one was edited. Get them again from one revision."
_FEED_FORWARD = re.compile(
    r"(?:^|\.)(?:(?:gate|up|down|gate_up)_proj|ffn_(?:gate|up|down)(?:_exps)?|fc[12]|w[123])\.weight$"
)
_ATTENTION = re.compile(
    r"(?:^|\.)(?:(?:[qkvo]|qkv|out|c)_proj|c_attn|c_fc|query|key|value|query_key_value|attn_(?:[qkv]|qkv|output)"
    r"|(?:input|post_attention)_layernorm)\.weight$"
)
# Keys and values are left out, since a layer may share another's.
_IN_BLOCK = re.compile(r"(?:(?:gate|up|down|[qo])_proj|ffn_(?:gate|up|down)|attn_(?:q|output)|fc[12]|w[123])\.weight$")
# A stack whose layers begin with a norm also ends with one.
_NORMS = {"model.layers.0.input_layernorm.weight": "model.norm.weight", "blk.0.attn_norm.weight": "output_norm.weight"}
_MOST_KINDS = 200  # of layer in one stack, since each is held against every other
MISSING_TENSOR_ADVICE = (
    "Unless the model is built so, a loader would fill it with random values. Get or convert it again."
)


class _ConsistencyCheck:
    def __init__(self, model: Model, tensors: list[Tensor], audit_log: AuditLog) -> None:
        self._model, self._tensors, self._is_gguf, self._audit_log = model, tensors, model.is_gguf, audit_log
        self._config, self._sizes = model.description.config, model.description.sizes
        is_unusual = any(key.startswith(("text_config.", "auto_map.", "quantization")) for key in self._config)
        self._severity: Status = "warning" if is_unusual else "failed"
        self.agreed: list[str] = []
        self._contradicted = list(contradictions.find(self._config, model.weights.files if model.weights else ()))

    def run(self) -> None:
        self._contradictions()
        embeddings = [tensor for tensor in self._tensors if _EMBEDDING.search(tensor.name) and len(tensor.shape) == 2]
        if not embeddings:
            return
        self._size("vocabulary size", {tensor.name: tensor.shape[0] for tensor in embeddings}, "rows", self._severity)
        if not any(key in self._config for key in _NARROW_EMBEDDINGS):
            widths = {tensor.name: tensor.shape[1] for tensor in embeddings if not is_integer(tensor.type)}
            self._size("width", widths, "columns", self._severity)
        if not self._is_gguf:  # where some architectures join two matrices under this name
            ups = [tensor for tensor in self._tensors if _UP_PROJECTION.search(tensor.name) and len(tensor.shape) == 2]
            rows = {tensor.name: tensor.shape[0] for tensor in ups if not is_integer(tensor.type)}
            self._size("feed-forward width", rows, "rows", self._severity)
            self._key_heads()
        self._layers()
        check_layers(self._tensors, self._audit_log)
        self._head(embeddings)
        self._tokens(max(embeddings, key=lambda tensor: tensor.shape[0]))

    def _contradictions(self) -> None:
        for one in self._contradicted:
            message = f"Its {one.key} {one.clause}. {one.consequence}"
            self._audit_log.add(self._model.config_file, self._severity, message, one.remedy)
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
            self._size("key-value heads", heads, f"heads of {head_size:,} rows", self._severity)

    def _layers(self) -> None:
        stacks = defaultdict(list)
        for stack, index in filter(None, (layer_of(tensor.name) for tensor in self._tensors)):
            stacks[stack].append(index)
        if "layers" not in self._sizes or not stacks:
            return
        key, stated = self._sizes["layers"]
        if any(one.key == key for one in self._contradicted):
            return
        draft_layers = self._config.get("num_nextn_predict_layers")
        allowed = (stated, stated + draft_layers if type(draft_layers) is int else stated)
        if any(len(set(indexes)) == max(indexes) + 1 in allowed for indexes in stacks.values()):
            self.agreed.append(f"layers {stated:,}")
            return
        longest = max(stacks.values(), key=len)
        present = len(set(longest))
        is_sure = (present < stated or self._is_gguf) and 2 * len(longest) > len(self._tensors)
        message = f"Its {key} is {stated:,}, but the tensors make {present:,}, numbered up to {max(longest):,}."
        self._disagree(self._severity if is_sure else "warning", message, stated, present)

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
            self._audit_log.add(self._model.config_file, self._severity, f"{message} {consequence}", remedy)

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


def check_consistency(model: Model, audit_log: AuditLog) -> None:
    if model.weights is None or model.source is None:
        return  # an adapter, a part of a pipeline, or a set that is not whole
    before = len(audit_log.findings)
    (checker := _ConsistencyCheck(model, model.weights.tensors, audit_log)).run()
    if checker.agreed:
        audit_log.add(model.config_file, "ok", f"It agrees with the tensors: {'; '.join(checker.agreed)}.")
    elif len(audit_log.findings) == before and model.weights.tensors:
        message = "Its sizes were not held against the tensors, whose names are not a language model's usual ones."
        audit_log.add(model.config_file, "not_checked", message)


def check_layers(tensors: Iterable[Tensor], audit_log: AuditLog) -> None:
    """Warn of each layer that lacks a tensor which the layers like it have.

    Layers may differ by design: a hybrid alternates kinds, a mixture of experts may start dense, some share keys and
    values, and the first or last often has a part more or less. So a layer is compared only with those that hold all
    of its tensors.
    """
    for stack, layers in _stacks(tensors).items():
        for index, lacking, peers in _gaps(layers):
            verb = "has" if peers == 1 else "have"
            message = f"It is missing, though {count(peers, 'other layer')} of its kind {verb} one."
            if rest := lacking[1:]:
                message += f" Its layer lacks {count(len(rest), 'more tensor')}."
            audit_log.add(f"{stack}{index}.{lacking[0]}", "warning", message, MISSING_TENSOR_ADVICE)


def missing_tensors(tensors: Sequence[Tensor]) -> Iterator[str]:
    """Name the tensors that no design goes without: the final norm, and the rest of a block that a layer has begun."""
    names = {tensor.name for tensor in tensors}
    if not any(re.search(r"norm|ln_", name) and not layer_of(name) for name in names):
        yield from (last for first, last in _NORMS.items() if first in names)
    for stack, layers in _stacks(tensors).items():
        for index, lacking, _ in _gaps(layers):
            begun = set(filter(None, map(_block_of, layers[index])))
            if name := next((name for name in lacking if _block_of(name) in begun), None):
                yield f"{stack}{index}.{name}"


def _block_of(name: str) -> tuple[str, bool] | None:
    match = _IN_BLOCK.search(name)
    return (name[: match.start()], bool(_FEED_FORWARD.search(name))) if match else None


def _stacks(tensors: Iterable[Tensor]) -> dict[str, dict[int, frozenset[str]]]:
    """Group the tensors' names by stack and then by layer."""
    stacks: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for tensor in tensors:
        if place := layer_of(tensor.name):
            stack, index = place
            stacks[stack][index].add(tensor.name[len(stack) :].partition(".")[2])
    return {stack: {index: frozenset(names) for index, names in layers.items()} for stack, layers in stacks.items()}


def _gaps(layers: dict[int, frozenset[str]]) -> Iterator[tuple[int, list[str], int]]:
    """Give each layer that lacks something, what it lacks, and how many layers have that."""
    kinds = Counter(layers.values())
    common = [kind for kind, _ in kinds.most_common(_MOST_KINDS)]
    fuller_kinds = {kind: next((other for other in common if other > kind), None) for kind in common}
    ends = min(layers), max(layers)
    for index, held in sorted(layers.items()):
        if (fuller := fuller_kinds.get(held)) is None or kinds[held] > kinds[fuller]:
            continue
        lacking = set(fuller - held)
        if kinds[held] > 1:  # a pattern is design, unless it breaks a feed-forward block
            lacking = set(filter(_FEED_FORWARD.search, lacking)) if any(map(_FEED_FORWARD.search, held)) else set()
        elif index in ends or kinds[fuller] == 1:
            lacking = {name for name in lacking if _FEED_FORWARD.search(name) or _ATTENTION.search(name)}
        if lacking:
            yield index, sorted(lacking, key=natural_order), kinds[fuller]
