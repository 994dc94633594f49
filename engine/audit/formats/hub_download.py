"""What Hugging Face's client leaves with a download: links named by digest, listings, and `local_dir` metadata.

The library's own readers delete metadata that is damaged and ignore it once a file has changed, so they are not used.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from engine.audit.download.algorithms import GIT_BLOB
from engine.audit.download.inventory import ETAG, Inventory, is_blob, lies_in, linked_blob
from engine.audit.download.references import Claim, Reference
from engine.core import jsonio
from engine.core.errors import AnchorscopeError, explain
from engine.core.files import read_text, stays_inside, walk
from engine.core.wording import count, excerpt

LOCAL_METADATA = ".cache/huggingface/download"

_REMEDY = "Get it again with `hf download --force-download`."
_BOOKKEEPING = ("refs", "trees", ".no_exist", "blobs")
_MAX_TREE_BYTES = 2**28
_MAX_METADATA_BYTES = 2**12


class _Listed(msgspec.Struct):
    size: int
    blob_id: str
    lfs_sha256: str | None = None

    @property
    def etag(self) -> str:
        return self.lfs_sha256 or self.blob_id


class _Tree(msgspec.Struct):
    format_version: int
    files: dict[str, _Listed]


def is_repository(folder: Path) -> bool:
    return (folder / "snapshots").is_dir() and any((folder / name).is_dir() for name in _BOOKKEEPING)


def is_local_download(folder: Path) -> bool:
    return os.path.isdir(folder / LOCAL_METADATA)  # noqa: PTH112 (which raises for another user's closed .cache)


def is_cache(folder: Path) -> bool:
    """A whole cache, one repository of it, a snapshot, or a folder in that."""
    inside = (path for pattern in ("models--*", "hub/models--*") for path in folder.glob(pattern))
    return is_repository(folder) or _snapshot_of(folder.resolve()) is not None or any(map(is_repository, inside))


def main_snapshot(path: Path) -> Path:
    """The model that a repository's folder stands for. Any other path stands for itself."""
    if not is_repository(path):
        return path
    commit = read_text(ref, _MAX_METADATA_BYTES).strip() if (ref := path / "refs/main").is_file() else ""
    snapshots = list((path / "snapshots").iterdir())
    chosen = [snapshot for snapshot in snapshots if snapshot.name == commit] or snapshots
    if len(chosen) != 1:
        raise AnchorscopeError(f"{path.name} holds {count(len(chosen), 'snapshot')}.", "Give one snapshot's folder.")
    return chosen[0]


def title_of(path: Path) -> str:
    """A path's name, but for a snapshot or a repository the model's, which says more than a commit does."""
    path = path.resolve() if path.is_dir() else path
    folder = path.parents[1] if _snapshot_of(path) == path else path
    return folder.name.rpartition("--")[2] if folder.name.startswith("models--") else path.name


def references(inventory: Inventory) -> Iterator[Reference]:
    folders = [inventory.root / folder for folder in {"", *inventory.by_folder()}]
    around = sorted({place for folder in folders for place in (folder, *folder.parents)})
    cache = Reference("the Hugging Face cache", _REMEDY)
    _set_aside_linked_blobs(inventory)
    trees: dict[Path, list[dict[str, _Listed]]] = {}  # of each repository's snapshots that are audited in full
    for place in around:
        if place.parent.name == "snapshots" and is_repository(repository := place.parents[1]):
            tree = _read_tree(repository / "trees", place.name, cache)
            _claim_tree(tree, place, inventory, cache)
            _note_unfinished(repository / "blobs", tree, place, inventory, cache)
            if inventory.is_whole and place.is_relative_to(inventory.root):
                trees.setdefault(repository, []).append(tree)
        elif is_repository(place):
            _mark_bookkeeping(place, inventory)
        elif is_local_download(place):
            yield _local_download(place, inventory)
    for repository, listings in trees.items():
        _note_what_may_be_missing(repository, listings, cache)
    listed = {claim.name for claim in cache.claims}
    for file in inventory.files.values():
        blob = file.blob or (inventory.root / file.name if file.folder.endswith("blobs") or not file.folder else None)
        if blob and file.name not in listed and ETAG.fullmatch(blob.name) and is_blob(blob):
            cache.claims.append(_claim(file.name, blob.name))
    yield cache


def _snapshot_of(path: Path) -> Path | None:
    places = (place for place in (path, *path.parents) if place.parent.name == "snapshots")
    return next((place for place in places if is_repository(place.parents[1])), None)


def _claim(name: str, etag: str, size: int | None = None) -> Claim:
    return Claim(name, "sha256" if len(etag) == 64 else GIT_BLOB, etag, size)


def _set_aside_linked_blobs(inventory: Inventory) -> None:
    """A blob is audited under the name that a snapshot gives it."""
    for file in [file for file in inventory.files.values() if file.blob]:
        for path in (file.blob, file.path):
            if path and (name := inventory.name_of(path)) and name != file.name:
                inventory.files.pop(name, None)
                inventory.obstacles.pop(name, None)


def _mark_bookkeeping(repository: Path, inventory: Inventory) -> None:
    places = [
        *(repository / name for name in _BOOKKEEPING),
        repository.parent / ".locks",
        repository.parent / "CACHEDIR.TAG",
    ]
    folders = [name for place in places if (name := inventory.name_of(place))]
    inventory.bookkeeping.update(name for name in inventory.files if any(lies_in(name, folder) for folder in folders))


def _read_tree(trees: Path, commit: str, reference: Reference) -> dict[str, _Listed]:
    """Every file of the repository at a commit, if the client kept that listing."""
    path = trees / f"{commit}.json"
    if not (ETAG.fullmatch(commit) and path.exists()):
        return {}
    try:
        tree = jsonio.convert(jsonio.parse(read_text(path, _MAX_TREE_BYTES), "It"), _Tree, "It")
    except (AnchorscopeError, OSError) as error:
        reference.ledger.add(f"trees/{path.name}", "warning", f"The listing was not used. {explain(error).cause}")
        return {}
    usable = {name: listed for name, listed in tree.files.items() if stays_inside(name) and ETAG.fullmatch(listed.etag)}
    return usable if tree.format_version == 1 else {}


def _claim_tree(tree: dict[str, _Listed], folder: Path, inventory: Inventory, reference: Reference) -> None:
    claimed, absent = {claim.name for claim in reference.claims}, []
    for listed_name, listed in tree.items():
        if (name := inventory.name_of(folder / listed_name)) and name not in claimed:
            if name in inventory:
                reference.claims.append(_claim(name, listed.etag, listed.size))
            else:
                absent.append(listed_name)
    if absent:
        message = f"The repository has {count(len(absent), 'more file')} than this download, which may be by choice."
        reference.ledger.add(title_of(folder), "not_checked", message, expected=excerpt(", ".join(absent), 600))


def _note_unfinished(
    drafts: Path, tree: dict[str, _Listed], folder: Path, inventory: Inventory, reference: Reference
) -> None:
    """A draft is named after the digest of the file that it was to become."""
    next_step = "Run the download again, and let it end."
    for draft in sorted(drafts.rglob("*.incomplete")) if inventory.is_whole else ():
        meant = [inventory.name_of(folder / name) for name, listed in tree.items() if listed.etag in draft.name]
        for name in meant:
            if name and name not in inventory:
                reference.ledger.add(name, "failed", "It is missing: its download was interrupted.", next_step)
        if not meant and inventory.name_of(draft) not in inventory.files:
            reference.ledger.add(draft.name, "warning", "It is left from a download that did not end.", next_step)


def _note_what_may_be_missing(repository: Path, trees: list[dict[str, _Listed]], reference: Reference) -> None:
    """Links speak only of the files that are there. One that was deleted leaves its blob behind."""
    if not all(trees):
        reference.may_lack_files = True
        message = "The cache kept no listing of the repository, so whether the download is complete is not known."
        reference.ledger.add(title_of(repository), "not_checked", message, "Hold its files against the model's page.")
    names = {listed.etag: name for tree in trees for name, listed in tree.items()}
    linked = {blob.name for path in (repository / "snapshots").rglob("*") if (blob := linked_blob(path))}
    next_step = "Its link was deleted, or its download did not end. Run the download again, which restores the link."
    for blob in sorted(repository.glob("blobs/*")):
        if is_blob(blob) and blob.name not in linked:
            if blob.name in names:
                message = "It is missing, though the cache still holds its blob."
                reference.ledger.add(names[blob.name], "warning", message, next_step)
            else:
                message = "No snapshot links to this blob, so a file may be missing."
                reference.ledger.add(f"blobs/{blob.name}", "warning", message, next_step)


def _local_download(folder: Path, inventory: Inventory) -> Reference:
    reference = Reference("the download's metadata", _REMEDY)
    records = folder / LOCAL_METADATA
    trees: dict[str, dict[str, _Listed]] = {}
    with reference.ledger.check(LOCAL_METADATA):
        for record, path in walk(records).items():
            listed_name = record.removesuffix(".metadata")
            if listed_name == record or not (name := inventory.name_of(folder / listed_name)):
                continue
            commit, etag = _read_record(path)
            if not ETAG.fullmatch(etag):
                reference.ledger.add(name, "warning", "Its download metadata is damaged, and gives no digest.", _REMEDY)
                continue
            if commit not in trees:
                trees[commit] = _read_tree(records.parent / "trees", commit, reference)
            listed = trees[commit].get(listed_name)
            reference.claims.append(_claim(name, listed.etag, listed.size) if listed else _claim(name, etag))
    tree = next(iter(trees.values())) if len(trees) == 1 else {}  # files of several commits have no one listing
    _claim_tree(tree, folder, inventory, reference)
    if folder.is_relative_to(inventory.root):
        _note_unfinished(records, tree, folder, inventory, reference)
    return reference


def _read_record(path: Path) -> tuple[str, str]:
    """The commit and the etag, or empty words. A third line holds the time."""
    try:
        commit, etag, *_ = read_text(path, _MAX_METADATA_BYTES).split()
    except (AnchorscopeError, OSError, ValueError):
        return "", ""
    return commit, etag.strip('"')
