"""Holds what a result keeps of the corpus that it was answered from."""

from dataclasses import dataclass

from engine.core.wording import count
from engine.reader.queries import Document


@dataclass(frozen=True)
class Skipped:
    path: str  # relative to the corpus
    reason: str
    partly: bool = False  # only some of its lines


@dataclass(frozen=True)
class Search:
    folder: str
    files: int
    passages: int
    embedded: int  # the passages that were not in the cache
    skipped: tuple[Skipped, ...]
    runners_up: tuple[Document, ...]  # the closest that were not read, and the closest with the expected answer

    def describe(self) -> str:
        cached = self.passages - self.embedded
        how = f"{self.embedded:,} embedded now, and {cached:,} cached"
        if not (cached and self.embedded):
            how = "all cached" if cached else "all embedded now"
        return f"{count(self.passages, 'passage')} of {count(self.files, 'file')}; {how}."

    def warnings(self) -> list[str]:
        partly = sum(file.partly for file in self.skipped)
        whole = len(self.skipped) - partly
        parts = [count(whole, "file")] if whole else []
        if partly:
            parts.append(f"part of {count(partly, 'file')}")
        return [f"Skipped {' and '.join(parts)}."] if parts else []
