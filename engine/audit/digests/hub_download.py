"""This module reads what Hugging Face's client keeps: links named by digest, listings, and `local_dir` metadata.

The library's own readers delete metadata that is damaged and ignore it once a file has changed, so they are not used.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from engine.audit.digests.base import GIT_BLOB, Claim, DigestSource
from engine.audit.inventory import Inventory, places_of
from engine.core import jsonio
from engine.core.errors import AnchorscopeError, explain
from engine.core.files import read_text, stays_inside, walk
from engine.core.progress import Progress
from engine.core.wording import count, excerpt, short_path
from engine.models import hub_cache
from engine.models.hub_cache import ETAG, LOCAL_METADATA, title_of

_REMEDY = "Get it again with `hf download --force-download`."
_CACHE_FILES = (".locks", "CACHEDIR.TAG")
_MAX_TREE_BYTES = 2**28


class Listed(msgspec.Struct):
    size: int
    blob_id: str
    lfs_sha256: str | None = None

    @property
    def etag(self) -> str:
        return self.lfs_sha256 or self.blob_id


Listing = dict[str, Listed]  # by path


class _Tree(msgspec.Struct):
    format_version: int
    files: Listing


def find_sources(inventory: Inventory, progress: Progress) -> Iterator[DigestSource]:
    folders = [inventory.root / folder for folder in {"", *inventory.by_folder()}]
    around = sorted({place for folder in folders for place in (folder, *folder.parents)})
    cache = DigestSource("the Hugging Face cache", _REMEDY)
    _set_aside_linked_blobs(inventory)
    _mark_bookkeeping(list(filter(hub_cache.is_repository, around)), inventory)
    trees: dict[Path, dict[str, Listing]] = defaultdict(dict)  # by repository and commit, where audited in full
    for place in around:
        progress.check()
        if hub_cache.is_snapshot(place):
            repository = place.parents[1]
            tree = _read_tree(repository / "trees", place.name, cache)
            claim_listing(tree, place, inventory, cache)
            _note_unfinished(repository / "blobs", tree, place, inventory, cache)
            if inventory.is_whole and place.is_relative_to(inventory.root):
                trees[repository][place.name] = tree
        elif hub_cache.is_local_download(place):
            yield _local_download(place, inventory)
    for repository, listings in trees.items():
        _note_what_may_be_missing(repository, list(listings.values()), cache)
        _note_other_snapshots(repository, listings, inventory, cache)
    listed = {claim.name for claim in cache.claims}
    for file in inventory.files.values():
        blob = file.blob or (inventory.root / file.name if file.folder.endswith("blobs") or not file.folder else None)
        if blob and file.name not in listed and hub_cache.is_blob(blob):
            cache.claims.append(_claim(file.name, blob.name))
    yield cache


def _claim(name: str, etag: str, size: int | None = None) -> Claim:
    return Claim(name, "sha256" if len(etag) == 64 else GIT_BLOB, etag, size)


def _set_aside_linked_blobs(inventory: Inventory) -> None:
    """A blob is audited under the name that a snapshot gives it."""
    for file in [file for file in inventory.files.values() if file.blob]:
        for path in (file.blob, file.path):
            if path and (name := inventory.name_of(path)) and name != file.name:
                inventory.files.pop(name, None)
                inventory.unreadable.pop(name, None)


def _mark_bookkeeping(repositories: list[Path], inventory: Inventory) -> None:
    own = {inventory.name_of(repository / name) for repository in repositories for name in hub_cache.BOOKKEEPING}
    own |= {inventory.name_of(repository.parent / name) for repository in repositories for name in _CACHE_FILES}
    inventory.bookkeeping.update(name for name in inventory.files if own and not own.isdisjoint(places_of(name)))


def _read_tree(trees: Path, commit: str, source: DigestSource) -> Listing:
    """List every file of the repository at a commit, if the client kept that listing."""
    path = trees / f"{commit}.json"
    if not (ETAG.fullmatch(commit) and path.exists()):
        return {}
    try:
        tree = jsonio.convert(jsonio.parse(read_text(path, _MAX_TREE_BYTES), "It"), _Tree, "It")
    except (AnchorscopeError, OSError) as error:
        source.audit_log.add(f"trees/{path.name}", "warning", f"The listing was not used. {explain(error).cause}")
        return {}
    return usable(tree.files) if tree.format_version == 1 else {}


def usable(listing: Listing) -> Listing:
    return {path: listed for path, listed in listing.items() if stays_inside(path) and ETAG.fullmatch(listed.etag)}


def claim_listing(
    tree: Listing, folder: Path, inventory: Inventory, source: DigestSource, claimed: Collection[str] = ()
) -> None:
    absent = []
    for listed_name, listed in tree.items():
        if not (name := inventory.name_of(folder / listed_name)):
            continue
        source.remote_files.append(name)
        if name in claimed:
            continue
        if name in inventory:
            source.claims.append(_claim(name, listed.etag, listed.size))
        else:
            absent.append(listed_name)
    if absent:
        message = f"The repository has {count(len(absent), 'more file')} than this download, which may be by choice."
        source.audit_log.add(title_of(folder), "not_checked", message, expected=excerpt(", ".join(absent), 600))


def _note_unfinished(
    parts_folder: Path, tree: Listing, folder: Path, inventory: Inventory, source: DigestSource
) -> None:
    """Report unfinished downloads. Each is named after the digest of the file that it was to become."""
    next_step = "Run the download again, and let it end."
    for part in sorted(parts_folder.rglob("*.incomplete")) if inventory.is_whole else ():
        meant = [inventory.name_of(folder / name) for name, listed in tree.items() if listed.etag in part.name]
        for name in meant:
            if name and name not in inventory:
                source.audit_log.add(name, "failed", "It is missing: its download was interrupted.", next_step)
        if not meant and inventory.name_of(part) not in inventory.files:
            source.audit_log.add(part.name, "warning", "It is left from a download that did not end.", next_step)


def _note_what_may_be_missing(repository: Path, trees: list[Listing], source: DigestSource) -> None:
    """Links speak only of the files that are there. One that was deleted leaves its blob behind."""
    if not all(trees):
        source.may_lack_files.append(title_of(repository))
    names = {listed.etag: name for tree in trees for name, listed in tree.items()}
    linked = {blob.name for path in (repository / "snapshots").rglob("*") if (blob := hub_cache.linked_blob(path))}
    next_step = "Its link was deleted, or its download did not end. Run the download again, which restores the link."
    for blob in sorted(repository.glob("blobs/*")):
        if hub_cache.is_blob(blob) and blob.name not in linked:
            if blob.name in names:
                message = "It is missing, though the cache still holds its blob."
                source.audit_log.add(names[blob.name], "warning", message, next_step)
            else:
                message = "No snapshot links to this blob, so a file may be missing."
                source.audit_log.add(f"blobs/{blob.name}", "warning", message, next_step)


def _note_other_snapshots(
    repository: Path, commits: Collection[str], inventory: Inventory, cache: DigestSource
) -> None:
    """Files that were fetched at different times lie in different snapshots, and a name leads to only one."""
    others = [path for path in hub_cache.snapshots_in(repository) if path.name not in commits]
    if others and not repository.is_relative_to(inventory.root):
        message = f"The cache holds {count(len(others), 'other snapshot')} of it, with files from other commits."
        cache.audit_log.add(
            title_of(repository), "not_checked", message, f"To check all, audit {short_path(repository)}."
        )


def _local_download(folder: Path, inventory: Inventory) -> DigestSource:
    source = DigestSource("the download's metadata", _REMEDY)
    records = folder / LOCAL_METADATA
    trees: dict[str, Listing] = {}
    with source.audit_log.check(LOCAL_METADATA):
        for record, path in walk(records).items():
            listed_name = record.removesuffix(".metadata")
            if listed_name == record or not (name := inventory.name_of(folder / listed_name)):
                continue
            commit, etag = _read_record(path)
            if not ETAG.fullmatch(etag):
                source.audit_log.add(name, "warning", "Its download metadata is damaged, and gives no digest.", _REMEDY)
                continue
            if commit not in trees:
                trees[commit] = _read_tree(records.parent / "trees", commit, source)
            listed = trees[commit].get(listed_name)
            source.claims.append(_claim(name, listed.etag, listed.size) if listed else _claim(name, etag))
    tree = next(iter(trees.values())) if len(trees) == 1 else {}  # files of several commits have no one listing
    claim_listing(tree, folder, inventory, source, {claim.name for claim in source.claims})
    if folder.is_relative_to(inventory.root):
        _note_unfinished(records, tree, folder, inventory, source)
    return source


def local_commit(inventory: Inventory) -> str | None:
    """Give the commit of a download to a folder, if its records name only one."""
    records = [inventory.root / LOCAL_METADATA / f"{name}.metadata" for name in inventory.files]
    commits = {_read_record(record)[0] for record in records} - {""}
    return commits.pop() if len(commits) == 1 and all(map(ETAG.fullmatch, commits)) else None


def _read_record(path: Path) -> tuple[str, str]:
    """Read the commit and the etag, which are empty if the record is damaged. A third line holds the time."""
    try:
        commit, etag, *_ = read_text(path, hub_cache.MAX_RECORD_BYTES).split()
    except (AnchorscopeError, OSError, ValueError):
        return "", ""
    return commit, etag.strip('"')
