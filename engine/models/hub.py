"""Models are looked up and downloaded by their Hugging Face names.

Files are asked for by name, because some mirrors cannot list a repository. A model that is already in the cache is
used as it is, with no request.
"""

import io
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from engine.core.credentials import read_key
from engine.core.errors import AnchorscopeError, first_line
from engine.core.log import RedactingFormatter
from engine.core.progress import Progress
from engine.core.redaction import HUB_TOKEN_VARIABLES

_PARALLEL_REQUESTS = 8


def _client() -> Any:
    """It is slow to import, and most commands never need it."""
    import huggingface_hub.constants
    import huggingface_hub.errors
    import huggingface_hub.utils

    # Otherwise the library makes a request of its own and describes this machine in every header.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    for handler in logging.getLogger("huggingface_hub").handlers:  # it prints each request that it tries again
        if handler.formatter is None:
            handler.setFormatter(RedactingFormatter())
    return huggingface_hub


def is_model_name(name: str) -> bool:
    try:
        _client().utils.validate_repo_id(name)
    except _client().errors.HFValidationError:
        return False
    return True


def cached_snapshot(name: str) -> Path | None:
    """Return the cache's folder for a model, which may hold only some of its files."""
    config = _client().try_to_load_from_cache(name, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def look_up(name: str) -> None:
    """Refuse a name that is not a model the user may download."""
    for variable in HUB_TOKEN_VARIABLES:
        read_key(variable)
    try:
        _metadata(name, "config.json")
    except _client().errors.GatedRepoError as error:
        raise AnchorscopeError(
            f"The model {name} is gated.", "Accept its terms on Hugging Face, then sign in with `hf auth login`."
        ) from error
    except Exception as error:
        if _status(error) in (401, 403, 404):
            raise AnchorscopeError(
                f"{name} is neither a file or folder here nor a model on Hugging Face.",
                "Check the spelling. For a private model, sign in with `hf auth login`.",
            ) from error
        raise _unreachable(name, error) from error


def file_sizes(name: str, filenames: Iterable[str]) -> dict[str, int]:
    """Return the size in bytes of each of `filenames` that the repository has."""

    def size_of(filename: str) -> int | None:
        try:
            return _metadata(name, filename).size or 0
        except Exception as error:
            if _status(error) == 404:
                return None
            raise _unreachable(name, error) from error

    wanted = list(filenames)
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        sizes = list(pool.map(size_of, wanted))
    return {filename: size for filename, size in zip(wanted, sizes, strict=True) if size is not None}


def download(name: str, filename: str, progress: Progress) -> Path:
    """Fetch one file into the cache, advancing `progress` by its bytes."""
    from tqdm import tqdm

    class Relay(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO()})

        def update(self, n: int = 1) -> None:
            progress.advance(n)

    try:
        return Path(_client().hf_hub_download(name, filename, tqdm_class=Relay))
    except Exception as error:
        raise AnchorscopeError(
            f"{filename} of {name} could not be downloaded: {first_line(error)}",
            "Check the connection and the free space, then try again.",
        ) from error


def _metadata(name: str, filename: str) -> Any:
    return _client().get_hf_file_metadata(_client().hf_hub_url(name, filename))


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, _client().errors.HfHubHTTPError) else None


def _unreachable(name: str, error: Exception) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} is not a folder here or a downloaded model, "
        f"and Hugging Face could not be reached: {first_line(error)}",
        "Check the name and the connection, or give a local folder.",
    )
