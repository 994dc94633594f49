"""Run files that are wrong although their checksum is right, as another program might write them."""

import hashlib
import io
import os
import zipfile
from random import Random

import numpy as np
import pytest

from engine.api import load_run
from engine.core.errors import AnchorscopeError
from tests.support import DATA

CASES = int(os.environ.get("ANCHORSCOPE_FUZZ_CASES", 60))
RUNS = sorted((DATA / "saved" / "run-v1").glob("*.ascope"))
INDEX = "anchorscope-run.json"


def sealed(data):
    return data[:-64] + hashlib.sha256(data[:-64]).hexdigest().encode()


def rewritten(path, changes):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, changes.get(name, old.read(name)))
        new.comment = old.comment
    return sealed(buffer.getvalue())


def spoiled(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        data[random.randrange(len(data))] = random.choice([0, 255, random.randrange(256), *b'9-("{'])
    return bytes(data)


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.stem)
def test_changed_bytes_open_or_are_refused_by_name(run, tmp_path):
    random, refused = Random(run.stem), 0
    with zipfile.ZipFile(run) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for case in range(CASES):
        name = random.choice(list(members))
        head = len(members[name]) if name == INDEX else 128  # of an array, its header
        changed = {name: spoiled(members[name][:head], random) + members[name][head:]}
        data = rewritten(run, changed) if case % 2 else sealed(spoiled(run.read_bytes(), random))
        (tmp_path / "run").write_bytes(data)
        try:
            load_run(tmp_path / "run").summary()
        except AnchorscopeError:
            refused += 1
    assert refused > CASES / 4


def test_an_array_that_claims_a_petabyte_is_refused_before_any_is_taken(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**47,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    (tmp_path / "run").write_bytes(
        rewritten(DATA / "saved/run-v1/comparison.ascope", {"arrays/0.npy": buffer.getvalue()})
    )
    with pytest.raises(AnchorscopeError, match="shorter than its header says"):
        load_run(tmp_path / "run")
