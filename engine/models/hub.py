"""Models are looked up and downloaded by their Hugging Face names.

Files are asked for by name where that is possible, because some mirrors cannot list a repository. A model that is
already in the cache is used as it is, with no request.
"""

import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote

from engine.core.credentials import read_key
from engine.core.errors import AnchorscopeError, first_line
from engine.core.log import RedactingFormatter
from engine.core.progress import Progress
from engine.core.redaction import HUB_TOKEN_VARIABLES
from engine.models import hub_cache
from engine.models.hub_names import HubName

TIMEOUT_SECONDS = 20

_PARALLEL_REQUESTS = 8


class Unreachable(AnchorscopeError):
    """Hugging Face gave no answer, so nothing is known of what it has."""


def client() -> Any:
    """It is slow to import, and most commands never need it."""
    import huggingface_hub.constants
    import huggingface_hub.errors
    import huggingface_hub.utils

    for variable in HUB_TOKEN_VARIABLES:
        read_key(variable)
    # Otherwise the library makes a request of its own and describes this machine in every header.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    for handler in logging.getLogger("huggingface_hub").handlers:  # it prints each request that it tries again
        if handler.formatter is None:
            handler.setFormatter(RedactingFormatter())
    return huggingface_hub


def file_sizes(name: HubName, filenames: Iterable[str]) -> dict[str, int]:
    """Return the size in bytes of each of `filenames` that the repository has."""
    library = client()

    def size_of(filename: str) -> int | None:
        try:
            return (
                library.get_hf_file_metadata(library.hf_hub_url(name.repo, filename, revision=name.revision)).size or 0
            )
        except Exception as error:
            if _status(error) == 404 and not isinstance(error, library.errors.RevisionNotFoundError):
                return None
            raise explain(name, error) from error

    wanted = list(filenames)
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        sizes = list(pool.map(size_of, wanted))
    return {filename: size for filename, size in zip(wanted, sizes, strict=True) if size is not None}


def listed_files(name: HubName) -> Iterator[Any]:
    """Yield a `RepoFile` for each file of a revision. The library's `list_repo_tree` would wait for ever for a page."""
    library = client()
    url = f"{library.constants.ENDPOINT}/api/models/{name.repo}/tree/{quote(name.revision or 'main', safe='')}"
    entries = library.utils.paginate(url, {"recursive": True}, library.utils.build_hf_headers(), TIMEOUT_SECONDS)
    return (library.RepoFile(**entry) for entry in entries if entry["type"] == "file")


def list_files(name: HubName) -> list[str] | None:
    """Give None if the repository is unknown, or the mirror cannot list it."""
    library = client()
    try:
        return [file.path for file in listed_files(name)]
    except Exception as error:
        if _status(error) in (403, 404, 405, 501) and not isinstance(error, library.errors.RevisionNotFoundError):
            return None
        raise explain(name, error) from error


def download(name: HubName, filename: str, progress: Progress) -> Path:
    """Fetch one file into the cache, advancing `progress` by its bytes."""
    from tqdm import tqdm

    class Relay(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO()})

        def update(self, n: int = 1) -> None:
            progress.advance(n)

    try:
        return Path(client().hf_hub_download(name.repo, filename, revision=name.revision, tqdm_class=Relay))
    except Exception as error:
        raise AnchorscopeError(
            f"{filename} of {name.repo} could not be downloaded: {first_line(error)}",
            "Check the connection and the free space, then try again.",
        ) from error


def download_all(model: str, downloads: Mapping[HubName, int], progress: Progress) -> None:
    progress.stage(f"Downloading {model}", sum(downloads.values()))
    for file in downloads:
        download(file, file.file or "", progress)


def changed_meanwhile(model: str) -> AnchorscopeError:
    return AnchorscopeError(f"{model} changed while it was being downloaded.", "Try again.")


def explain(name: HubName, error: Exception) -> AnchorscopeError:
    """Say why a request about a model failed."""
    errors = client().errors
    if isinstance(error, errors.GatedRepoError):
        return AnchorscopeError(
            f"The model {name.repo} is gated.", "Accept its terms on Hugging Face, then sign in with `hf auth login`."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return AnchorscopeError(
            f"{name.repo} has no revision called {name.revision or 'main'}.",
            "Give a branch, a tag or a commit. Write a / in it as %2F.",
        )
    if _status(error) in (401, 403, 404):
        return not_found(name)
    if held := hub_cache.holdings(name):
        return Unreachable(f"{name} is not in the cache, and Hugging Face could not be reached.", held)
    return Unreachable(
        f"{name} is not a folder here or a downloaded model, "
        f"and Hugging Face could not be reached: {first_line(error)}",
        "Check the name and the connection, or give a local folder.",
    )


def not_found(name: HubName) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} is neither a file or folder here nor a model on Hugging Face.",
        "Check the spelling. For a private model, sign in with `hf auth login`.",
    )


def _status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, client().errors.HfHubHTTPError) else None
