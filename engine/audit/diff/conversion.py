"""What a GGUF file states otherwise than a model folder. They name and hold their settings in different ways."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from engine.audit.diff.result import Aspect, Setting
from engine.audit.weights.structure import Model
from engine.core.errors import first_line
from engine.core.wording import visible
from engine.models.conventions import gguf_tokenizer, probes, settings, special_tokens

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_Difference = tuple[Aspect, str, str | None, str | None, str]  # its name, the folder's value, the file's, and a note
# Without transformers, what any other key of a config is when it is left out is not known.
_KNOWN_BY_DEFAULT = "RoPE scaling", "RoPE attention factor", "causal attention"


def compare(a: Model, b: Model, tokenizer_file: Path | None, warnings: list[str]) -> Iterator[Setting]:
    """One of the two is a GGUF file. `tokenizer_file` is the other's tokenizer.json."""
    folder, converted = (b, a) if a.is_gguf else (a, b)
    for aspect, name, ours, theirs, note in _differences(folder, converted, tokenizer_file, warnings):
        before, after = (theirs, ours) if a.is_gguf else (ours, theirs)
        yield Setting(aspect, name, before, after, False, note)


def _differences(
    folder: Model, converted: Model, tokenizer_file: Path | None, warnings: list[str]
) -> Iterator[_Difference]:
    assert converted.weights is not None
    metadata = converted.weights.files[0].metadata
    is_llama = folder.description.config.get("model_type") == "llama"
    stated = settings.of_config(folder.description.config), settings.of_gguf(metadata, converted.weights.files)
    for label, ours, theirs in settings.differences(*stated, across_formats=True):
        if ours.key or label in _KNOWN_BY_DEFAULT or (label == "rotated dimensions" and is_llama):
            yield "config", label, ours.text, theirs.text, ""
    for key in settings.lacking_in_gguf(metadata):
        yield "config", key, "needed", None, "The GGUF file lacks it, so llama.cpp cannot load it."
    if not gguf_tokenizer.has_vocabulary(metadata):
        return
    try:
        written = probes.read_tokenizer(tokenizer_file) if tokenizer_file else None
    except Exception as error:  # the tokenizers library raises nothing narrower
        warnings.append(f"The folder's tokenizer.json could not be run: {first_line(error)}")
        written = None
    described = folder.description
    ids = {spelling: token for token, spelling in described.tokens.items()}
    bos, eos = (ids.get(described.special_tokens.get(role, "")) for role in ("bos_token", "eos_token"))
    encode = (lambda adds: written.encode("a", add_special_tokens=adds).ids) if written else None
    original = special_tokens.of_folder(described.config, described.tokenizer, bos, eos, encode)
    for one in special_tokens.differences(original, special_tokens.of_gguf(metadata)):
        yield "special tokens", one.name, _spelled(one.original, folder), _spelled(one.copy, converted), ""
    if gguf_tokenizer.lacks_pre_tokenizer(metadata):
        note = "The GGUF file names none, so llama.cpp splits text by rules that are not the model's."
        yield "tokenizer", gguf_tokenizer.PRE_TOKENIZER, "that of its tokenizer", None, note
    elif written and gguf_tokenizer.can_build(metadata):
        yield from _splitting(written, gguf_tokenizer.build(metadata))
    else:
        warnings.append("How the two split text was not compared. Compare does that, with llama.cpp if need be.")


def _splitting(written: "Tokenizer", built: "Tokenizer") -> Iterator[_Difference]:
    added = written.get_added_tokens_decoder()
    tokens = [token for token in sorted(added) if token < built.get_vocab_size() and added[token].content.strip()]
    texts = {"splitting of a probe text": probes.PROBE}
    if probes.encode(written, together := "".join(added[token].content for token in tokens), True) == tokens:
        texts["splitting of the added tokens"] = together
    for name, text in texts.items():
        if apart := probes.parting(*(probes.encode(side, text, True) for side in (written, built))):
            ours, theirs = (
                " ".join(f"“{visible(str(side.id_to_token(token)))}”" for token in split)
                for side, split in zip((written, built), apart, strict=True)
            )
            yield "tokenizer", name, ours, theirs, ""


def _spelled(tokens: Iterable[int | None], model: Model) -> str:
    ids = sorted(token for token in tokens if token is not None)
    return ", ".join(model.description.tokens.get(token, f"id {token}") for token in ids) or settings.OFF
