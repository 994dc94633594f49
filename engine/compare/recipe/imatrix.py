"""An importance matrix holds the mean square of each matrix's inputs, by which llama-quantize weighs its errors."""

import re
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engine.compare.inputs.layout import Layout
from engine.models import gguf_header

if TYPE_CHECKING:
    from engine.compare.recipe.sensitivity import Columns

MAX_BYTES = 2**31


def suffix_of(data: bytes) -> str:
    return ".imatrix.gguf" if gguf_header.starts_like(data) else ".imatrix.dat"


def tensors_in(data: bytes) -> set[str]:
    """Both of llama.cpp's formats put a name after its length, whose last byte is 0."""
    ending = rb"\.in_sum2" if gguf_header.starts_like(data) else b""
    return {name.decode() for name in re.findall(rb"\0([a-z][\w.]{,64}?\.weight)" + ending, data)}


def write(path: Path, columns: Mapping[str, "Columns"], layout: Layout, texts: str) -> bytes:
    """Write one as llama-imatrix does. It also covers the head, which that leaves out unless it is asked."""
    import gguf

    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", [texts])
    writer.add_uint32("imatrix.chunk_count", len(layout.sequence_ids))
    writer.add_uint32("imatrix.chunk_size", int(np.diff(layout.offsets).max()))
    for name, found in sorted(columns.items()):
        if found.counts.any():
            writer.add_tensor(f"{name}.in_sum2", found.squares.astype(np.float32))
            writer.add_tensor(f"{name}.counts", found.counts[:, None].astype(np.float32))
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path.read_bytes()
