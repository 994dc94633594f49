"""Every word of a generated document is in the title or the text of some passage, in every kind of file."""

import json
import re
from itertools import count
from random import Random

import docx
import pytest
from reportlab.platypus import Table

from tests.engine.reader.documents import flowed_pdf, read, styled


class Author:
    """It writes random documents in which no word comes twice."""

    def __init__(self, seed):
        self.random, self._numbers, self.used = Random(seed), count(), set()

    def words(self, most=4):
        own = [f"w{next(self._numbers)}x" for _ in range(self.random.randint(1, most))]
        self.used.update(own)
        return " ".join(own)

    def some(self, make, most=4):
        return [make() for _ in range(self.random.randint(1, most))]

    def prose(self):
        ends = [".", ".", ":", ",", ""]
        return " ".join(self.some(lambda: self.words(30).replace("w", "W", 1) + self.random.choice(ends)))

    def part(self):
        kind = self.random.choice(["heading", "heading", "prose", "list", "table"])
        if kind == "heading":
            return kind, (self.random.randint(1, 6), self.words(self.random.choice([3, 8, 20])))
        if kind == "table":
            width = self.random.randint(1, 4)
            return kind, self.some(lambda: [self.cell() for _ in range(width)])
        return kind, self.some(self.prose, 4 if kind == "list" else 1)

    def cell(self):
        return self.words(2) if self.random.random() < 0.8 else ""

    def parts(self):
        return [*self.some(self.part, 14), ("heading", (2, self.words()))]

    def value(self, depth=0):
        kind = (
            self.random.choice(["object", "list", "words", "prose", "nothing"][2 * (depth > 3) :])
            if depth
            else "object"
        )
        if kind == "object":
            usual = self.random.sample(["title", "text", "name", "body", "subject"], self.random.randint(0, 3))
            return {key: self.value(depth + 1) for key in usual + self.some(self.words, 2)}
        if kind == "list":
            return self.some(lambda: self.value(depth + 1), 3)
        return self.words() if kind == "words" else self.prose() if kind == "prose" else self.random.choice([None, {}])


def marked_up(author, heading, item, row):
    for kind, content in author.parts():
        if kind == "heading":
            yield heading(*content)
        elif kind == "table":
            yield row(content)
        else:
            yield "\n".join(map(item if kind == "list" else str, content))


def markdown(author, path):
    def table(rows):
        lines = [f"|{'|'.join(row)}|" for row in rows]
        return "\n".join([lines[0], "|-" * len(rows[0]) + "|", *(line + author.cell() for line in lines[1:])])

    def item(text):
        return author.random.choice(["- ", "  - ", "1. ", "> ", ": ", "    "]) + text

    front = f"---\ntitle: {author.words(20)}\n{author.words(1)}: {author.words()}\n---\n"
    parts = marked_up(author, lambda level, text: f"{'#' * level} {text}", item, table)
    path.write_text(front + "\n\n".join(parts))


def plain(author, path):
    def heading(level, text):
        return f"{text}\n{'=-~^*+'[level - 1] * len(text)}"

    parts = marked_up(author, heading, "- {}".format, lambda rows: "\n  ".join(map(" ".join, rows)))
    path.write_text("\n\n".join(parts))


def html(author, path):
    def table(rows):
        def cell(text):
            return f"<{author.random.choice(['td', 'td', 'th', 'td colspan=2', 'td rowspan=2'])}>{text}"

        body = "".join("<tr>" + "".join(map(cell, row)) for row in rows)
        return f"<table><caption>{author.cell()}</caption>{author.cell()}{body}</table>"

    def item(text):
        forms = ["<ul><li>{}</ul>", "<dl><dt>{}</dl>", "<dl><dt>Term<dd>{}</dl>", '<img alt="{}">', "<pre>{}</pre>"]
        return author.random.choice(forms).format(text)

    parts = marked_up(author, lambda level, text: f"<h{level}>{text}</h{level}>", item, table)
    path.write_text(f"<title>{author.words(20)}</title>" + "\n<p>".join(parts))


def word(author, path):
    document = docx.Document()
    for kind, content in author.parts():
        if kind == "heading":
            document.add_heading(content[1], content[0] - 1)
        elif kind == "table":
            for row, texts in zip(document.add_table(len(content), len(content[0])).rows, content, strict=True):
                for cell, text in zip(row.cells, texts, strict=True):
                    cell.text = text
        else:
            for text in content:
                document.add_paragraph(text, author.random.choice([None, "List Bullet", "List Number 2", "Caption"]))
    document.save(path)


def pdf(author, path):
    story = []
    for kind, content in author.parts() + author.parts():
        if kind == "heading":
            story.append(styled(content[1], f"Heading{content[0]}"))
        else:
            story += [Table(content)] if kind == "table" else [styled("- " * (kind == "list") + one) for one in content]
    flowed_pdf(path, story)


def records(author, path):
    path.write_text("\n".join(json.dumps(value) for value in author.some(author.value)))


def table(author, path):
    names = [
        *author.random.sample(["title", "text", "name"], author.random.randint(0, 2)),
        *author.some(author.words, 2),
    ]
    rows = author.some(lambda: ",".join(author.some(author.random.choice([author.cell, author.prose]), 5)), 8)
    path.write_text("\n".join([author.cell(), author.cell(), ",".join(names), *rows, author.words()]))


WRITERS = {
    "md": markdown,
    "rst": plain,
    "yaml": plain,
    "html": html,
    "docx": word,
    "pdf": pdf,
    "jsonl": records,
    "csv": table,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_no_word_is_dropped(tmp_path, suffix, seeds=40):
    for seed in range(seeds):
        WRITERS[suffix](author := Author(seed), path := tmp_path / f"{seed}.{suffix}")
        corpus = read(path, limit := author.random.choice([40, 150, 600]))
        found = re.findall(r"w\d+x", " ".join(f"{one.title} {one.text}" for one in corpus.passages).lower())
        assert (seed, author.used - set(found), corpus.skipped) == (seed, set(), ())
        assert all(0 < len(one.text) <= limit for one in corpus.passages)
        assert len({one.id for one in corpus.passages}) == len(corpus.passages)
