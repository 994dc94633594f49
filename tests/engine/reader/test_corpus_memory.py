"""Asking again parses only what has changed, and a long reading can be followed and stopped."""

import os

import docx
import pytest

from engine.core.errors import Cancelled
from engine.core.progress import Progress
from engine.reader.corpus.collection import read_corpus
from tests.engine.reader.documents import drawn_pdf, read, shown, written


class Stopping(Progress):
    """It cancels the job when half of the bytes are done."""

    def __init__(self, byte_count):
        super().__init__()
        self.left = byte_count

    def advance(self, units=1):
        super().advance(units)
        self.left -= 2 * units
        if self.left < 0:
            self.cancel()


def test_only_a_changed_file_is_parsed_again(tmp_path):
    for name in "abc":
        written(tmp_path, f"{name}.md", f"Crop {name}.")
    first = read(tmp_path)
    written(tmp_path, "b.md", "Crop B.")
    os.utime(tmp_path / "a.md", (1e9, 1e9))
    (tmp_path / "c.md").unlink()
    kept, changed = (second := read(tmp_path)).passages
    assert (kept is first.passages[0], changed.text, second.sha256 == first.sha256) == (True, "Crop B.", False)


def test_a_change_that_keeps_the_size_and_the_time_is_seen(tmp_path):
    path = written(tmp_path, "a.txt", "Wheat.")
    before = path.stat()
    assert shown(path) == [("a", "Wheat.")]
    written(tmp_path, "a.txt", "Beans.")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shown(path) == [("a", "Beans.")]


def test_only_the_latest_corpus_and_limit_are_kept(tmp_path):
    one, other = (written(tmp_path, name, "Wheat is sown. Oats are not.") for name in ("a.txt", "b.txt"))
    [first] = read(one).passages
    read(other)
    assert read(one).passages[0] is not first
    assert len(read(one, 15).passages) == 2


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html", "a.csv", "a.jsonl", "a.pdf", "a.docx"])
def test_one_file_reports_its_progress_and_can_be_cancelled(tmp_path, name):
    line = '{"text": "Wheat is sown."}' if name == "a.jsonl" else "Wheat is sown."
    path = written(tmp_path, name, f"{line}\n\n".replace("\n\n", "<p>\n" if name == "a.html" else "\n\n") * 40)
    if name == "a.pdf":
        drawn_pdf(path, [[line]] * 40)
    if name == "a.docx":
        document = docx.Document()
        for _ in range(40):
            document.add_paragraph(line)
        document.save(path)
    progress = Stopping(byte_count := path.stat().st_size)
    with pytest.raises(Cancelled):
        read_corpus(path, 20, progress)
    assert -byte_count / 5 < progress.left < 0
    assert len(read(path, 20).passages) == 40
