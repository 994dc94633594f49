"""Keys and passwords are found in text and hidden. Every error, log line and traceback goes through here."""

import difflib
import os
import re
from urllib.parse import quote, unquote

API_KEY_VARIABLE = "ANCHORSCOPE_API_KEY"
HUB_TOKEN_VARIABLES = "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"
HIDDEN = "…"

_ADDRESS_VARIABLES = (
    "HF_ENDPOINT",
    *(spell(f"{scheme}_proxy") for scheme in ("http", "https", "all") for spell in (str.lower, str.upper)),
)
_SHORTEST_KEY = 6  # hiding a placeholder such as "none" everywhere would garble ordinary words
_KEY_NAMES = "apikey", "hftoken", "token", "password"
_KEY_NAME = re.compile(r".*(?:key|token|password|passwd|secret)|hft|auth|authorization|bearer")

# A password may hold any character, so an address is not parsed: all that might be one is hidden.
_SCHEME = r"(?<![\w.+-])(?!llama\.cpp:|hf://[\w.-]+/)[\w.+-]{2,20}(?::[/\\]+|//)"
_WORD_START = r"""(?<![^\s'"(=])"""
# What Hugging Face's own pages add to a link.
_QUERY = r"""\?(?!(?:download=true|show_file_info=[\w./%-]+\.gguf)(?![^\s'"]))"""
_IN_ADDRESS = [
    re.compile(pattern)
    for pattern in (
        rf"({_SCHEME})\S{{0,999}}@\S*",
        rf"({_SCHEME})[^\s/:\[…]{{0,255}}:(?!\d+\b|[/\s]|$)\S+",  # a password where the port belongs
        rf"""{_WORD_START}()(?!llama\.cpp:|hf://[\w.-]+/|[A-Za-z]:[/\\])[^\s:/'"]{{0,255}}:(?!:)\S{{0,999}}@\S+""",
        rf"""{_WORD_START}()[^\s'"]{{1,999}}@[\w.-]+:\d+\b\S*""",
        rf"((?:{_SCHEME}|[\w\]]:\d+\b)[^\s?#;]{{0,999}})(?:{_QUERY}|#|;(?=\w+=))\S+",
        rf"([\w/]){_QUERY}[\w-]+=\S+",
    )
]
_VALUE = r"""(?:'[^'\n]*'|"[^"\n]*"|\S)+"""
_FLAG = re.compile(r"""(?<![^\s'"=])[-–—]{1,2}[A-Za-z][\w-]*""")
_KEY_ELSEWHERE = [
    re.compile(pattern)
    for pattern in (
        r"""((['"])Bearer )(?:(?!\2).)+""",
        r"(\b(?:Bearer|uthorization: Basic) )[^\s…]+",
        rf"(?i)((?:api[-_]?key|hf[-_]token|hub[-_]token|password)=){_VALUE}",
        r"()(?<![\w./-])(?:sk-[\w-]{8,}|hf_[A-Za-z0-9]{20,})(?![\w/-]|\.\w)",
    )
]


def without_credentials(text: str) -> str:
    for key in _keys_in_environment():
        if len(key) >= _SHORTEST_KEY:
            text = without_key(text, key)
    text = _without_typed_credentials(text)
    for pattern in _KEY_ELSEWHERE:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def without_key(text: str, key: str) -> str:
    """Hide a known key, also as Python and an address would spell it. A short one is only hidden as a whole word."""
    spellings = {key, repr(key)[1:-1], repr(os.fsencode(key))[2:-1], quote(os.fsencode(key), safe="")}
    pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    return re.sub(pattern if len(key) >= _SHORTEST_KEY else rf"(?<!\w)(?:{pattern})(?!\w)", HIDDEN, text)


def holds_credentials(word: str) -> bool:
    """Tell whether one argument is an address with a password or a query, or holds a flag with a key."""
    is_address = re.match(r"[\w.+-]*:", word) and not word.startswith("llama.cpp:")
    readings = [word, re.sub(r"\s", "_", word)] if is_address else [word]  # a password may hold spaces
    return any(_without_typed_credentials(reading) != reading for reading in readings)


def without_value_of(flag: str, text: str) -> str:
    return re.sub(rf"(?<![\w-])({re.escape(flag)})([=:]|\s+){_VALUE}", rf"\1\2{HIDDEN}", text)


def names_a_key(flag: str) -> bool:
    """Tell whether a flag's name is that of a key, even when it is misspelt."""
    name = re.sub(r"[\W_]", "", flag.lower())
    is_close = name != "tokens" and difflib.get_close_matches(name, _KEY_NAMES, 1, 0.8)
    return bool(_KEY_NAME.fullmatch(name) or is_close)


def _without_typed_credentials(text: str) -> str:
    for flag in set(_FLAG.findall(text)):
        if names_a_key(flag):
            text = without_value_of(flag, text)
    for pattern in _IN_ADDRESS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def _keys_in_environment() -> list[str]:
    """List the keys, longest first, with each of their lines, since a message may quote only a part."""
    keys = [os.environ.get(name, "") for name in (API_KEY_VARIABLE, *HUB_TOKEN_VARIABLES)]
    for name in _ADDRESS_VARIABLES:
        login = os.environ.get(name, "").split("://", 1)[-1].rpartition("@")[0]
        password = login.partition(":")[2] or login
        keys += [login, password, unquote(password), *re.split("[/?#@]", password)]  # where a parser would cut it
    return sorted({part for key in keys for part in (key.strip(), *key.split())}, key=len, reverse=True)
