"""This job lists the references in the cache, or clears it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from engine.compare.cache import store
from engine.compare.cache.store import ABOUT, ROWS, About
from engine.core.document import Facts, Section, Text
from engine.core.options import Option, Request
from engine.core.presenter import Presenter
from engine.core.progress import Progress
from engine.core.results import Provenance, Result, Summary
from engine.core.wording import count, short_path, size


@dataclass(frozen=True)
class CacheRequest(Request):
    name = "cache"
    purpose = "list the references that comparisons have kept, or clear them"
    epilog = f"{store.LIMIT_VARIABLE} sets the limit, which is {store.DEFAULT_LIMIT_GB} GB by default."
    saves_run = False

    clear: Annotated[bool, Option("Clear", "remove them all; no run is lost, but each reference runs again")] = False


@dataclass(frozen=True)
class Cached:
    name: str
    computed: str
    row_count: int
    size_bytes: int
    last_used: str


@dataclass(frozen=True, eq=False)
class CacheContents(Result):
    kind: ClassVar[str] = "cache"

    folder: str
    limit_bytes: int
    references: tuple[Cached, ...]  # the last used is first
    freed_bytes: int

    @property
    def size_bytes(self) -> int:
        return sum(one.size_bytes for one in self.references)

    def to_json(self) -> dict[str, Any]:
        keys = "folder", "size_bytes", "limit_bytes", "freed_bytes", "references"
        return {key: getattr(self, key) for key in keys} | super().to_json()


def run_cache(request: CacheRequest, progress: Progress) -> CacheContents:
    limit, before = store.limit_bytes(), _listed()
    if request.clear:
        store.trim(0)
    left = _listed() if request.clear else before
    freed = max(0, sum(one.size_bytes for one in before) - sum(one.size_bytes for one in left))
    warnings = ("Some files are in use or protected, and were not removed.",) if request.clear and left else ()
    provenance, folder = Provenance.record(request.command(), ()), short_path(store.store_folder())
    return CacheContents("Cached references", provenance, warnings, folder, limit, left, freed)


def _listed() -> tuple[Cached, ...]:
    by_key = defaultdict(list)
    for path, status in reversed(store.stored_files().items()):
        by_key[path.parent.name].append((path.stem.split("-"), status))
    found = []
    for key, files in by_key.items():
        about = store.Entry(key).load_value(ABOUT, About) or About("Damaged or partly removed", "", 0)
        row_count = sum(int(words[1]) for words, _ in files if words[0] == ROWS and words[1:] and words[1].isdecimal())
        last_used = datetime.fromtimestamp(files[0][1].st_mtime, UTC).isoformat(timespec="seconds")
        found.append(Cached(about.name, about.computed, row_count, sum(one.st_size for _, one in files), last_used))
    return tuple(found)


class CachePresenter(Presenter[CacheContents]):
    def verdict(self) -> Summary:
        result = self.result
        if result.freed_bytes:
            return Summary("good", "Cleared", f"{size(result.freed_bytes)} was freed.")
        if not result.references:
            why = "No reference is cached." if result.limit_bytes else f"{store.LIMIT_VARIABLE} turns the cache off."
            return Summary("neutral", "Empty", why)
        held = f"{count(len(result.references), 'reference')} in {size(result.size_bytes)}"
        return Summary("neutral", "Cache", f"It holds {held}, of at most {size(result.limit_bytes)}.")

    def references(self) -> list[tuple[str, str]]:
        def words(one: Cached) -> str:
            used = datetime.fromisoformat(one.last_used).astimezone()
            rows = f" for {count(one.row_count, 'row')}, in {one.computed}" if one.computed else ""
            return f"{size(one.size_bytes)}{rows}; used {used:%Y-%m-%d}"

        return [(one.name, words(one)) for one in self.result.references]

    def advice(self) -> str:
        return (
            "A comparison keeps what its reference gave, so that the next one on the same text runs only its "
            f"candidates. The least recently used rows make way for new ones. The folder is {self.result.folder}."
        )

    def sections(self) -> Iterator[Section]:
        yield Section("", [self.verdict(), Facts(self.references()), Text(self.advice(), muted=True)])
