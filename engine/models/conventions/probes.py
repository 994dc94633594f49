"""Tokenizers are tried on texts that tell them apart, to find where their splits differ."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tokenizers import Tokenizer

PROBE = (
    "It's 1928, isn't it? They'd paid 123456.78 (net), we've 3,000,000 and I'M SURE YOU'LL see; she'll say they're in."
    "\nCall 555-0199 on 2024-02-29 at 07:45:30, for 1 22 333 4444 55555 or 50% of $19.99.\n\n"
    'def tideLevel(x_1, *args):\n    if x_1 >= 0x1F and not args[0]:\n\t\treturn {"a": [1.5e-3, -2]}  # done!!\n'
    '        total += 42\n\n\n<a href="https://example.org/a/b?c=d&e">x</a> a->b::c && `pwd` ... -- "quoted".\r\n'
    "Naïve café, Straße, piñata, việt. Привет, мир! Γειά σου. مرحبا بالعالم. שלום. कमल नगर. ภาษาไทย. "  # noqa: RUF001
    "東京の潮は満ちる。你好，世界！안녕하세요. € ± ∑ — “so” 🌊 👩‍🔬 end"  # noqa: RUF001
)
# Outer spaces, blanks before a digit, combining marks and forms that a normaliser changes. A folder and a GGUF file can
# differ on these however sound the conversion, so they are held only against the same engine.
ENGINE_PROBE = (
    "  x =   42, नमस्ते दुनिया, สวัสดี: "
    "cafe\N{COMBINING ACUTE ACCENT} \N{LATIN SMALL LIGATURE FI}eld\N{NO-BREAK SPACE}too.  "
)

_TOKENS_SHOWN = 8


def read_tokenizer(path: Path) -> "Tokenizer":
    """Read a tokenizer.json as it is written, less the padding and truncation that training often leaves in it."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def encode(tokenizer: "Tokenizer", text: str, control: bool) -> list[int]:
    """With `control`, the spelling of a control token is that token. Nothing is added round the text."""
    tokenizer.encode_special_tokens = not control
    return list(tokenizer.encode(text, add_special_tokens=False).ids)


def parting(a: Sequence[int] | np.ndarray, b: Sequence[int] | np.ndarray) -> tuple[list[int], list[int]] | None:
    """Find the first tokens in which two splits differ, up to where they agree again."""
    a, b = np.asarray(a), np.asarray(b)
    shared = min(len(a), len(b))
    start = int(next(iter(np.flatnonzero(a[:shared] != b[:shared])), shared))
    if start == len(a) == len(b):
        return None
    ours, theirs = (side[start : start + 2 * _TOKENS_SHOWN].tolist() for side in (a, b))
    lengths = [(i, j) for i in range(1, _TOKENS_SHOWN + 1) for j in range(1, _TOKENS_SHOWN + 1)]
    rejoined = [(i, j) for i, j in lengths if ours[i : i + 3] == theirs[j : j + 3]]
    i, j = min(rejoined, key=sum, default=(_TOKENS_SHOWN, _TOKENS_SHOWN))
    return ours[:i], theirs[:j]
