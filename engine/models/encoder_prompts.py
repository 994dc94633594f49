"""The prompts that a sentence encoder declares, read without torch."""

from dataclasses import dataclass

import msgspec

from engine.core import jsonio
from engine.core.files import read_text
from engine.core.hashing import hash_content
from engine.models.locate import ModelFiles

_CONFIG = "config_sentence_transformers.json"
_DOCUMENT_NAMES = ("document", "passage", "corpus")  # in sentence-transformers' own order


class _Config(msgspec.Struct):
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None


@dataclass(frozen=True)
class EncoderPrompts:
    default: str = ""  # what sentence-transformers puts before every text, unless it is given another prompt
    query: str | None = None  # None where it is not declared
    document: str | None = None

    @classmethod
    def of(cls, files: ModelFiles) -> "EncoderPrompts":
        if _CONFIG not in files.files:
            return cls()
        where = f"{_CONFIG} of {files.name}"
        config = jsonio.convert(jsonio.parse(read_text(files.files[_CONFIG]), where), _Config, where)
        prompts = config.prompts or {}
        default = prompts.get(config.default_prompt_name or "") or ""
        query = prompts.get("query")
        document = next((prompts[name] for name in _DOCUMENT_NAMES if prompts.get(name)), prompts.get("document"))
        # sentence-transformers saves two empty prompts with any encoder, even with E5, which needs its prefixes.
        return cls(default, query, document) if query or document else cls(default)

    def cache_key(self, encoder_sha256: str, prompt: str) -> str:
        """What its vectors under `prompt` are cached by. The hash alone stands for those under its default."""
        return encoder_sha256 if prompt == self.default else hash_content([encoder_sha256, prompt])
