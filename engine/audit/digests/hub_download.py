"""What Hugging Face's client leaves with a download: links named by digest, listings, and `local_dir` metadata.

The library's own readers delete metadata that is damaged and ignore it once a file has changed, so they are not used.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from engine.audit.digests.algorithms import GIT_BLOB
from engine.audit.digests.references import Claim, Reference
from engine.audit.hub_cache import (
    BOOKKEEPING,
    ETAG,
    LOCAL_METADATA,
    MAX_RECORD_BYTES,
    is_blob,
    is_local_download,
    is_repository,
    is_snapshot,
    linked_blob,
    title_of,
)
from engine.audit.inventory import Inventory, places_of
from engine.core import jsonio
from engine.core.errors import AnchorscopeError, explain
from engine.core.files import read_text, stays_inside, walk
from engine.core.progress import Progress
from engine.core.wording import count, excerpt, short_path

_REMEDY = "Get it again with `hf download --force-download`."
_CACHE_FILES = (".locks", "CACHEDIR.TAG")
_MAX_TREE_BYTES = 2**28


class _Listed(msgspec.Struct):
    size: int
    blob_id: str
    lfs_sha256: str | None = None

    @property
    def etag(self) -> str:
        return self.lfs_sha256 or self.blob_id


_Listing = dict[str, _Listed]  # by path


class _Tree(msgspec.Struct):
    format_version: int
    files: _Listing


def references(inventory: Inventory, progress: Progress) -> Iterator[Reference]:
    folders = [inventory.root / folder for folder in {"", *inventory.by_folder()}]
    around = sorted({place for folder in folders for place in (folder, *folder.parents)})
    cache = Reference("the Hugging Face cache", _REMEDY)
    _set_aside_linked_blobs(inventory)
    _mark_bookkeeping(list(filter(is_repository, around)), inventory)
    trees: dict[Path, dict[str, _Listing]] = defaultdict(dict)  # by repository and commit, where audited in full
    for place in around:
        progress.check()
        if is_snapshot(place):
            repository = place.parents[1]
            tree = _read_tree(repository / "trees", place.name, cache)
            _claim_tree(tree, place, inventory, cache)
            _note_unfinished(repository / "blobs", tree, place, inventory, cache)
            if inventory.is_whole and place.is_relative_to(inventory.root):
                trees[repository][place.name] = tree
        elif is_local_download(place):
            yield _local_download(place, inventory)
    for repository, listings in trees.items():
        _note_what_may_be_missing(repository, list(listings.values()), cache)
        _note_other_snapshots(repository, listings, inventory, cache)
    listed = {claim.name for claim in cache.claims}
    for file in inventory.files.values():
        blob = file.blob or (inventory.root / file.name if file.folder.endswith("blobs") or not file.folder else None)
        if blob and file.name not in listed and is_blob(blob):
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
                inventory.obstacles.pop(name, None)


def _mark_bookkeeping(repositories: list[Path], inventory: Inventory) -> None:
    own = {inventory.name_of(repository / name) for repository in repositories for name in BOOKKEEPING}
    own |= {inventory.name_of(repository.parent / name) for repository in repositories for name in _CACHE_FILES}
    inventory.bookkeeping.update(name for name in inventory.files if own and not own.isdisjoint(places_of(name)))


def _read_tree(trees: Path, commit: str, reference: Reference) -> _Listing:
    """Every file of the repository at a commit, if the client kept that listing."""
    path = trees / f"{commit}.json"
    if not (ETAG.fullmatch(commit) and path.exists()):
        return {}
    try:
        tree = jsonio.convert(jsonio.parse(read_text(path, _MAX_TREE_BYTES), "It"), _Tree, "It")
    except (AnchorscopeError, OSError) as error:
        reference.audit_log.add(f"trees/{path.name}", "warning", f"The listing was not used. {explain(error).cause}")
        return {}
    usable = {name: listed for name, listed in tree.files.items() if stays_inside(name) and ETAG.fullmatch(listed.etag)}
    return usable if tree.format_version == 1 else {}


def _claim_tree(
    tree: _Listing, folder: Path, inventory: Inventory, reference: Reference, claimed: Collection[str] = ()
) -> None:
    absent = []
    for listed_name, listed in tree.items():
        if not (name := inventory.name_of(folder / listed_name)):
            continue
        reference.offered.append(name)
        if name in claimed:
            continue
        if name in inventory:
            reference.claims.append(_claim(name, listed.etag, listed.size))
        else:
            absent.append(listed_name)
    if absent:
        message = f"The repository has {count(len(absent), 'more file')} than this download, which may be by choice."
        reference.audit_log.add(title_of(folder), "not_checked", message, expected=excerpt(", ".join(absent), 600))


def _note_unfinished(drafts: Path, tree: _Listing, folder: Path, inventory: Inventory, reference: Reference) -> None:
    """A draft is named after the digest of the file that it was to become."""
    next_step = "Run the download again, and let it end."
    for draft in sorted(drafts.rglob("*.incomplete")) if inventory.is_whole else ():
        meant = [inventory.name_of(folder / name) for name, listed in tree.items() if listed.etag in draft.name]
        for name in meant:
            if name and name not in inventory:
                reference.audit_log.add(name, "failed", "It is missing: its download was interrupted.", next_step)
        if not meant and inventory.name_of(draft) not in inventory.files:
            reference.audit_log.add(draft.name, "warning", "It is left from a download that did not end.", next_step)


def _note_what_may_be_missing(repository: Path, trees: list[_Listing], reference: Reference) -> None:
    """Links speak only of the files that are there. One that was deleted leaves its blob behind."""
    if not all(trees):
        reference.may_lack_files = True
        message = "The cache kept no listing of the repository, so whether the download is complete is not known."
        reference.audit_log.add(
            title_of(repository), "not_checked", message, "Hold its files against the model's page."
        )
    names = {listed.etag: name for tree in trees for name, listed in tree.items()}
    linked = {blob.name for path in (repository / "snapshots").rglob("*") if (blob := linked_blob(path))}
    next_step = "Its link was deleted, or its download did not end. Run the download again, which restores the link."
    for blob in sorted(repository.glob("blobs/*")):
        if is_blob(blob) and blob.name not in linked:
            if blob.name in names:
                message = "It is missing, though the cache still holds its blob."
                reference.audit_log.add(names[blob.name], "warning", message, next_step)
            else:
                message = "No snapshot links to this blob, so a file may be missing."
                reference.audit_log.add(f"blobs/{blob.name}", "warning", message, next_step)


def _note_other_snapshots(repository: Path, commits: Collection[str], inventory: Inventory, cache: Reference) -> None:
    """Files that were fetched at different times lie in different snapshots, and a name leads to only one."""
    others = [path for path in (repository / "snapshots").iterdir() if path.is_dir() and path.name not in commits]
    if others and not repository.is_relative_to(inventory.root):
        message = f"The cache holds {count(len(others), 'other snapshot')} of it, with files from other commits."
        cache.audit_log.add(
            title_of(repository), "not_checked", message, f"To check all, audit {short_path(repository)}."
        )


def _local_download(folder: Path, inventory: Inventory) -> Reference:
    reference = Reference("the download's metadata", _REMEDY)
    records = folder / LOCAL_METADATA
    trees: dict[str, _Listing] = {}
    with reference.audit_log.check(LOCAL_METADATA):
        for record, path in walk(records).items():
            listed_name = record.removesuffix(".metadata")
            if listed_name == record or not (name := inventory.name_of(folder / listed_name)):
                continue
            commit, etag = _read_record(path)
            if not ETAG.fullmatch(etag):
                reference.audit_log.add(
                    name, "warning", "Its download metadata is damaged, and gives no digest.", _REMEDY
                )
                continue
            if commit not in trees:
                trees[commit] = _read_tree(records.parent / "trees", commit, reference)
            listed = trees[commit].get(listed_name)
            reference.claims.append(_claim(name, listed.etag, listed.size) if listed else _claim(name, etag))
    tree = next(iter(trees.values())) if len(trees) == 1 else {}  # files of several commits have no one listing
    _claim_tree(tree, folder, inventory, reference, {claim.name for claim in reference.claims})
    if folder.is_relative_to(inventory.root):
        _note_unfinished(records, tree, folder, inventory, reference)
    return reference


def _read_record(path: Path) -> tuple[str, str]:
    """The commit and the etag, or empty words. A third line holds the time."""
    try:
        commit, etag, *_ = read_text(path, MAX_RECORD_BYTES).split()
    except (AnchorscopeError, OSError, ValueError):
        return "", ""
    return commit, etag.strip('"')
