"""A GGUF file's tokenizer is rebuilt with the `tokenizers` library, to work as it does in llama.cpp.

transformers also builds one, but splits a file with no pre-tokenizer as if it were GPT-2's, and so hides that fault.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Metadata = Mapping[str, Any]

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # GGUF's token types
PRE_TOKENIZER = "tokenizer.ggml.pre"
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece spells it
# llama.cpp takes a token with one of these spellings for a control token and stops at it, whatever the file says.
_STOPS_BY_NAME = frozenset(
    {
        *("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<｜end▁of▁sentence｜>"),  # noqa: RUF001
        *("<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<end_of_utterance>", "<EOT>", "[EOT]"),
        *("<|eom_id|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
    }
)

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"  # llama.cpp knows the case of ASCII letters only
_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _by_word(digits: str) -> str:
    return rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|{digits}|{_SIGNS}[\r\n]*|{_BLANKS}"


def _by_case(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}|{_SIGNS}[\r\n/]*|{_BLANKS}"


_LLAMA3 = "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2"
_FAMILIES = {
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "falcon": (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}"),
    "gpt-2 phi-2 mpt olmo jais gigachat trillion exaone4 a.x-4.0 mellum": (_GPT2,),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": (_DIGIT, _GPT2),
    f"{_LLAMA3} dbrx smaug-bpe chatglm-bpe glm4": (_by_word(_THREE_DIGITS),),
    "qwen2 deepseek-r1-qwen stablelm2 hunyuan megrez kormo": (_by_word(_DIGIT),),
    "qwen35": (rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_BLANKS}",),
    "deepseek-coder": (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", _DIGIT),
    "deepseek-v3 hunyuan-dense": (
        _THREE_DIGITS,
        "[\u4e00-\u9fa5\u3040-\u30ff]+",
        rf"[!-/:-@\[-`{{-~][A-Za-z]+"
        rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_BLANKS}",
    ),
    "tekken": (_by_case("", _DIGIT),),
    "gpt-4o llama4 minimax-m2": (_by_case(f"{_CONTRACTION}?", _THREE_DIGITS),),
    "bloom poro-chat gpt3-finnish": (r" ?[^(\s|.,!?…。，、।۔،)]+",),  # noqa: RUF001
}
# The patterns that cut a text, one after another, before any merge.
SPLITS = {name: patterns for names, patterns in _FAMILIES.items() for name in names.split()}
# These take a word that is in the vocabulary whole, and add a start token unless the file says not to.
_LIKE_LLAMA3 = (*_LLAMA3.split(), "tekken")


def has_vocabulary(metadata: Metadata) -> bool:
    """Tell whether its tokens are there, and each of its lists is of the type that this module counts on."""
    types: dict[str, Any] = {"tokens": str, "merges": str, "scores": int | float, "token_type": int}
    for name, kind in types.items():
        items = metadata.get(f"tokenizer.ggml.{name}", [])
        if not isinstance(items, list) or (items and not isinstance(items[0], kind)):
            return False
    return bool(metadata.get("tokenizer.ggml.tokens"))


def pre_tokenizer_of(metadata: Metadata) -> str:
    return str(metadata.get(PRE_TOKENIZER) or "default")


def lacks_pre_tokenizer(metadata: Metadata) -> bool:
    """Only a byte-level vocabulary needs one."""
    return metadata.get("tokenizer.ggml.model") == "gpt2" and not metadata.get(PRE_TOKENIZER)


def adds_start_token(metadata: Metadata) -> bool:
    model = metadata.get("tokenizer.ggml.model")
    by_default = model == "llama" or pre_tokenizer_of(metadata) in _LIKE_LLAMA3
    return model == "gemma4" or bool(metadata.get("tokenizer.ggml.add_bos_token", by_default))


def stops_by_name(spellings: Iterable[str]) -> frozenset[str]:
    found = _STOPS_BY_NAME.intersection(spellings)
    if found & {"<|call|>", "<|calls|>"}:  # in these chat formats it only ends a part of a reply
        found -= {"<|end|>"}
    return found - {"</s>"} if "<|tool_response>" in found else found  # in Gemma 4 it is HTML


def can_build(metadata: Metadata) -> bool:
    model = metadata.get("tokenizer.ggml.model")
    if model == "llama":  # among equal scores llama.cpp goes by place in the text, which no order of merges can do
        return 2 * len(set(metadata.get("tokenizer.ggml.scores", ()))) > len(metadata["tokenizer.ggml.tokens"])
    return model == "gemma4" or (model == "gpt2" and pre_tokenizer_of(metadata) in SPLITS)


def build(metadata: Metadata) -> "Tokenizer":
    """Build the tokenizer of a GGUF vocabulary. It adds no start token."""
    from tokenizers import AddedToken

    spellings = metadata["tokenizer.ggml.tokens"]
    ids = {spelling: token for token, spelling in enumerate(spellings)}
    builders = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4}
    tokenizer = builders[metadata["tokenizer.ggml.model"]](metadata, ids)
    types = metadata.get("tokenizer.ggml.token_type") or [NORMAL] * len(spellings)
    added, stops = [], stops_by_name(spellings)
    for spelling, kind in zip(spellings, types, strict=False):
        is_control = kind in (UNKNOWN, CONTROL) or spelling in stops
        if is_control or kind == USER_DEFINED:
            added.append(AddedToken(spelling, normalized=False, special=is_control))
    tokenizer.add_tokens(added)
    return tokenizer


def _byte_level(metadata: Metadata, ids: dict[str, int]) -> "Tokenizer":
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    name = pre_tokenizer_of(metadata)
    tokenizer = Tokenizer(models.BPE(ids, _merges(metadata, ids), ignore_merges=name in _LIKE_LLAMA3))
    cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[name]]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, to_bytes])
    return tokenizer


def _sentencepiece(metadata: Metadata, ids: dict[str, int]) -> "Tokenizer":
    """llama.cpp joins the two neighbours that make the token with the best score, which is a merge in that order."""
    from tokenizers import Tokenizer, models, normalizers

    scores = dict(enumerate(metadata.get("tokenizer.ggml.scores", ())))
    merges = [
        (spelling[:cut], spelling[cut:])
        for spelling in sorted(ids, key=lambda spelling: -scores.get(ids[spelling], 0))
        for cut in range(len(spelling) - 1, 0, -1)
        if spelling[:cut] in ids and spelling[cut:] in ids
    ]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    steps = [normalizers.Prepend(SPACE)] if metadata.get("tokenizer.ggml.add_space_prefix", True) else []
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", SPACE)])
    return tokenizer


def _gemma4(metadata: Metadata, ids: dict[str, int]) -> "Tokenizer":
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    tokenizer = Tokenizer(models.BPE(ids, _merges(metadata, ids), byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+"), "isolated")
    return tokenizer


def _merges(metadata: Metadata, ids: dict[str, int]) -> list[tuple[str, str]]:
    pairs = (merge.partition(" ") for merge in metadata.get("tokenizer.ggml.merges", ()))
    return [(left, right) for left, _, right in pairs if left in ids and right in ids and left + right in ids]
