"""Auditing a sealed folder from the page cache, against hashlib on all cores and against model-signing."""

import hashlib
import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import model_signing
import numpy as np

from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.audit.seal import SealRequest, run_seal
from engine.core.progress import Progress
from tests.benchmarks.measure import Figure, best_seconds, program_cost
from tests.engine.audit.downloads import key_pair, sign
from tests.support import PROGRAM

SHARDS, SHARD_BYTES = 4, 2**28
MANY_FILES = 100_000


def sealed_model(folder, shards, shard_bytes):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))  # by which a model's folder is known
    piece = np.random.default_rng(0).normal(size=2**18).astype(np.float32).tobytes()
    files = {f"layers.{shard}.weight": f"model-{shard:05}-of-{shards:05}.safetensors" for shard in range(1, shards + 1)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    for name, file_name in files.items():
        tensor = {"dtype": "F32", "shape": [shard_bytes // 4], "data_offsets": [0, shard_bytes]}
        header = json.dumps({name: tensor}).encode()
        with (folder / file_name).open("wb") as file:
            file.writelines([struct.pack("<Q", len(header)), header, *[piece] * (shard_bytes // len(piece))])
            os.fsync(file.fileno())  # or writing it out would compete with the first contenders
    return seal(folder)


def seal(folder):
    run_seal(SealRequest(folder, folder / "SHA256SUMS"), Progress())
    return folder


def audit(folder):
    assert run_audit(AuditRequest(folder), Progress()).verdict == "verified"


def hashlib_on_all_cores(folder):
    def digest(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(digest, (path for path in folder.rglob("*") if path.is_file())))


def run(scratch):
    model = sealed_model(scratch / "model", SHARDS, SHARD_BYTES)
    contenders = (audit, hashlib_on_all_cores, model_signing.hashing.hash)
    ours, plain, signing = best_seconds(*(partial(contender, model) for contender in contenders), rounds=9)
    detail = f"{ours:.2f} against {plain:.2f} s for 4 × 256 MiB"
    yield Figure("A whole audit, as a multiple of hashlib on all cores", ours / plain, at_most=1.15, detail=detail)
    detail = f"{ours:.2f} against {signing:.2f} s"
    yield Figure("A whole audit, times as fast as model-signing's hashing", signing / ours, at_least=1, detail=detail)

    private, public = key_pair(scratch / "signer")
    signature = sign(model, private, scratch / "model.sig")
    verify = [sys.executable, "-m", "model_signing", "verify", "key"]
    commands = (
        [PROGRAM, "audit", model, "--against", signature, "--key", public],
        [*verify, model, "--signature", signature, "--public_key", public],
    )
    runs = (partial(subprocess.run, command, check=True, capture_output=True) for command in commands)
    ours, signing = best_seconds(*runs, rounds=5)
    detail = f"{ours:.2f} against {signing:.2f} s, start-up included"
    yield Figure(
        "The command with a key, times as fast as model_signing verify", signing / ours, at_least=1, detail=detail
    )

    small = sealed_model(scratch / "small", SHARDS, SHARD_BYTES // 64)
    less, more = (program_cost("audit", folder, "--scan")[1] for folder in (small, model))
    detail = f"{more / 1e6:.0f} against {less / 1e6:.0f} MB"
    yield Figure(
        "An audit's peak memory with its scan, for files 64 times as large", more / less, at_most=1.1, detail=detail
    )

    for index in range(MANY_FILES):
        (path := scratch / f"many/{index // 1000}/{index}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{index}\n" * 100)
    many = seal(scratch / "many")
    ours, plain, signing = best_seconds(*(partial(contender, many) for contender in contenders), rounds=1)
    detail = f"{ours:.1f} against {plain:.1f} s; model-signing takes {signing:.1f} s"
    yield Figure("An audit of 100,000 small files, as a multiple of hashlib", ours / plain, detail=detail)
