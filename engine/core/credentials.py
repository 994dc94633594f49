"""A key comes only from the environment, because whatever is given as an argument is recorded."""

import os

from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.redaction import API_KEY_VARIABLE, HUB_TOKEN_VARIABLES, holds_credentials

WHERE_KEYS_GO = f"Put a server's key in {API_KEY_VARIABLE}, and a Hugging Face token in {HUB_TOKEN_VARIABLES[0]}."


def read_key(variable: str) -> str:
    """Read a key, less the line ending that a file gives it. An HTTP library would quote a key that it cannot send."""
    key = os.environ.get(variable, "").strip().removeprefix("\ufeff")
    if not all("!" <= character <= "~" for character in key.replace(" ", "")):
        raise AnchorscopeError(
            f"{variable} holds a line break, a control character or a character outside ASCII, so it cannot be sent.",
            "Set it to the key alone.",
        )
    return key


def refuse_credentials(word: str) -> None:
    """Refuse a source, model or path that holds a key. The name of a file that exists is only a name."""
    if holds_credentials(word) and not os.path.lexists(user_path(word)):
        raise credentials_refused()


def credentials_refused() -> AnchorscopeError:
    return AnchorscopeError(
        "An address or argument is recorded in the run, so it may hold no key, password, query or fragment.",
        WHERE_KEYS_GO,
    )
