"""This module asks Hugging Face for the digests of a repository's files. No other part of an audit uses the network."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from engine.audit.digests import hub_download
from engine.audit.digests.base import DigestSource
from engine.audit.digests.hub_download import Listed, Listing
from engine.audit.inventory import MAX_FILES, Inventory, join
from engine.audit.request import AuditRequest
from engine.core.credentials import refuse_credentials
from engine.core.errors import AnchorscopeError, first_line
from engine.core.progress import Progress
from engine.models import hub, hub_cache
from engine.models.hub_names import HubName

MOST_ASKED_BY_NAME = 1000  # files, of a mirror that cannot list

_CANNOT_LIST = (400, 403, 404, 405, 501)
_CHECK_THE_NAME = "Check the repository's name and revision (--repo)."


def fetch(request: AuditRequest, inventory: Inventory, progress: Progress) -> DigestSource:
    name = _repository_of(request, inventory)
    progress.stage(f"Asking Hugging Face about {name.repo}")
    try:
        listed = _list(name, progress)
        commit, listing = listed or _ask_by_name(name, inventory, progress)
    except AnchorscopeError:
        raise
    except Exception as error:  # the client has no one type for a request that failed
        raise _explain(name, error) from error
    source = DigestSource(
        f"the Hugging Face listing of {name.repo}@{commit[:7]}",
        "Download it again, or name the revision that it is of, as in org/name@revision (--repo).",
        origin="outside",
        may_lack_files=[name.repo] if inventory.is_whole and not listed else [],
        listing_of=f"{name.repo}@{commit}",
    )
    for own in _as_named_here(listing, name, inventory):
        hub_download.claim_listing(own, inventory.root, inventory, source)
    if not source.claims:
        raise AnchorscopeError(f"{name.repo}@{commit[:7]} has no file like {_wanted(request)}.", _CHECK_THE_NAME)
    source.audit_log.add(name.repo, "ok", f"Its digests were fetched for the commit {commit}.")
    source.folder = "" if inventory.is_whole else None
    return source


def _wanted(request: AuditRequest) -> str:
    return f"those in {hub_cache.title_of(request.path)}" if request.path.is_dir() else request.path.name


def _repository_of(request: AuditRequest, inventory: Inventory) -> HubName:
    """What the user leaves out of the name is taken from the download's own records."""
    recorded = hub_cache.origin_of(request.path)
    if request.repo is None:
        if recorded:
            return recorded
        raise AnchorscopeError(
            f"{hub_cache.title_of(request.path)} does not record which repository it came from.",
            "Name it, as in org/name or org/name@revision (--repo).",
        )
    refuse_credentials(request.repo)
    # A folder here may be called the same, which is no reason to take the name for a path.
    if not (name := HubName.parse(f"hf://{request.repo}" if os.path.lexists(request.repo) else request.repo)):
        raise AnchorscopeError(f"{request.repo!r} is not a Hugging Face name.", "Give org/name, or paste its link.")
    if name.revision:
        return name
    if recorded and recorded.repo == name.repo:
        return replace(name, revision=recorded.revision)
    return replace(name, revision=hub_download.local_commit(inventory))


def _list(name: HubName, progress: Progress) -> tuple[str, Listing] | None:
    """List the files at the commit that the revision stands for now. Give None if the server lists nothing."""
    library = hub.client()
    api, errors = library.HfApi(), library.errors
    try:
        commit = api.model_info(name.repo, revision=name.revision, expand=["sha"], timeout=hub.TIMEOUT_SECONDS).sha
        listing = {}
        for file in islice(hub.listed_files(HubName(name.repo, commit)), MAX_FILES):
            progress.check()
            listing[file.path] = Listed(file.size, file.blob_id, file.lfs and file.lfs.sha256)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except errors.HfHubHTTPError as error:
        if error.response.status_code in _CANNOT_LIST:
            return None
        raise
    if any(listed.etag.startswith("*") for listed in listing.values()):
        raise AnchorscopeError(
            f"The model {name.repo} is gated, and Hugging Face hides its digests until you have access.",
            "Accept its terms on Hugging Face, then sign in with `hf auth login`.",
        )
    return commit, hub_download.usable(listing)


def _ask_by_name(name: HubName, inventory: Inventory, progress: Progress) -> tuple[str, Listing]:
    """Ask about each file that is here. The first answer fixes the commit, since a branch may move meanwhile."""
    library = hub.client()
    if len(files := inventory.payload()) > MOST_ASKED_BY_NAME:
        raise AnchorscopeError(
            f"The server cannot list {name.repo}, and over {MOST_ASKED_BY_NAME:,} files are too many to ask about.",
            "Unset HF_ENDPOINT to ask Hugging Face itself, or audit fewer files.",
        )
    paths = [name.path_of(file.name) for file in files]
    if name.file and name.file != name.folder and len(files) == 1 and not inventory.is_whole:
        paths = [name.file]
    commit, listing = "", {}
    for path in paths:
        progress.check()
        url = library.hf_hub_url(name.repo, path, revision=commit or name.revision)
        if found := _metadata(url):
            commit = commit or found.commit_hash or ""
            listing[path] = Listed(found.size, found.etag or "")
    if not (commit and (usable := hub_download.usable(listing))):
        raise AnchorscopeError(
            f"The server cannot list {name.repo}, and gave a digest for none of these files.", _CHECK_THE_NAME
        )
    return commit, usable


def _metadata(url: str) -> Any:
    library = hub.client()
    try:
        return library.get_hf_file_metadata(url, timeout=hub.TIMEOUT_SECONDS)
    except (library.errors.RepositoryNotFoundError, library.errors.RevisionNotFoundError):
        raise
    except library.errors.HfHubHTTPError as error:
        if error.response.status_code in (403, 404):
            return None
        raise


def _as_named_here(listing: Listing, name: HubName, inventory: Inventory) -> Iterable[Listing]:
    """Name a listing's files as they are named here, which may be from a subfolder, or by a browser.

    There are several results where they cannot be told apart, and a file then needs to match one of them.
    """
    files = inventory.payload()
    is_single = len(files) == 1 and not inventory.is_whole
    if is_single and name.file in listing:
        return [{files[0].name: listing[name.file]}]
    likeness = Counter[str]()  # of each folder in the repository to the one here
    for path, listed in listing.items():
        parts = path.split("/")
        for depth in range(len(parts)):
            if file := inventory.files.get("/".join(parts[depth:])):
                likeness["/".join(parts[:depth])] += 2 if file.size == listed.size else 1
    if is_single and not likeness:
        return [{files[0].name: listed} for listed in listing.values() if listed.size == files[0].size]
    ranks = {folder: (score, _is_called(inventory.root, folder), not folder) for folder, score in likeness.items()}
    best = max(ranks.values(), default=None)
    return [
        {path.removeprefix(lead): listed for path, listed in listing.items() if path.startswith(lead)}
        for lead in (join(folder, "") for folder, rank in ranks.items() if rank == best)
    ]


def _is_called(root: Path, folder: str) -> bool:
    return bool(folder) and root.as_posix().endswith(f"/{folder}")


def _explain(name: HubName, error: Exception) -> AnchorscopeError:
    errors = hub.client().errors
    if isinstance(error, errors.GatedRepoError | errors.RevisionNotFoundError):
        return hub.explain(name, error)
    if isinstance(error, errors.RepositoryNotFoundError):
        return AnchorscopeError(
            f"Hugging Face has no model called {name.repo}, or it is private.",
            "Check the spelling. For a private model, sign in with `hf auth login`.",
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return AnchorscopeError("HF_HUB_OFFLINE is set, so Hugging Face was not asked.", "Unset it for this audit.")
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 401:
        return AnchorscopeError("Hugging Face refused your token.", "Sign in again with `hf auth login`.")
    return AnchorscopeError(
        f"Hugging Face could not be asked about {name.repo}: {first_line(error)}",
        "Check the connection, and HF_ENDPOINT if you use a mirror. Then try again.",
    )
