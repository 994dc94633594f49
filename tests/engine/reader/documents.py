"""These build real PDF and Word files for the tests of reading a corpus."""

import io
import zipfile

from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate

from engine.core.progress import Progress
from engine.reader.corpus.collection import read_corpus

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
STYLES = getSampleStyleSheet()


def read(path, limit=600):
    return read_corpus(path, limit, Progress())


def shown(path, limit=600):
    return [(passage.title, passage.text) for passage in read(path, limit).passages]


def written(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def reason(path):
    """Return why a file is skipped, whole or in part, in a folder that has something else to read."""
    written(path.parent, "other.txt", "Wheat.")
    return next(file.reason for file in read(path.parent).skipped if file.path == path.name)


def styled(text, style="BodyText"):
    return Paragraph(text, STYLES[style])


def flowed_pdf(path, story, on_page=lambda canvas, document: None):
    SimpleDocTemplate(str(path), invariant=True).build(story, onFirstPage=on_page, onLaterPages=on_page)
    return path


def drawn_pdf(path, pages, **options):
    """A page is a list of lines, or None for a picture."""
    canvas = Canvas(str(path), invariant=True, **options)
    for lines in pages:
        if lines is None:
            canvas.drawImage(ImageReader(Image.new("L", (8, 8), 200)), 0, 0, 595, 842)
        for number, line in enumerate(lines or ()):
            canvas.drawString(72, 600 - 14 * number, line)
        canvas.showPage()
    canvas.save()
    return path


def with_parts(path, change):
    """Rewrite a Word file. `change` edits a dictionary of its parts' bytes."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    change(parts)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


def add_part(parts, kind, xml):
    link = (
        f'<Relationship Id="{kind}" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"'
    )
    listing = "word/_rels/document.xml.rels"
    parts[listing] = parts[listing].replace(b"</Rel", f'{link} Target="{kind}.xml"/></Rel'.encode())
    parts[f"word/{kind}.xml"] = xml.encode()
