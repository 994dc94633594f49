"""Every parser that an audit or a diff uses, on damaged copies of a sound file."""

import base64
import json
import math
import os
import random
import re
import shutil
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file

import resources
from engine.audit.diff.job import DiffRequest, run_diff
from engine.audit.job import run_audit
from engine.audit.request import AuditRequest
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.hf2q import canonical, schema
from engine.hf2q.job import EvidenceRequest, compare_evidence
from engine.models import safetensors_header
from engine.runs.outline import Outline
from tests.engine.audit.downloads import (
    COMMIT,
    WEIGHTS,
    hub_cache,
    key_pair,
    ollama_store,
    pointer,
    sha256,
    shard,
    sign,
    small_gguf,
)

CASES = int(os.environ.get("ANCHORSCOPE_FUZZ_CASES", "30"))  # for each file
PIECES = [
    *(b"", b" ", b"\n", b"\r", b"\0", b"\\", b"/", b"..", b"*", b",", b"\xff", b"\xc3\xa9", b"(", b") = ", b"a" * 300),
    *(b"null", b"[]", b"{}", b'""', b"true", b"-1", b"0", b"1e999", b"0.5", b"9" * 30, b'"\\ud800"', b'"\\u0000"'),
    *(bytes(8), b"\xff" * 8, b'"../a"', b'"/"', b'"."', b'"' + b"a" * 300 + b'"'),
]
TOKEN = re.compile(rb'"[^"]*"|[\w.+-]+|\[[^][]*\]|\{[^{}]*\}')


def mutated(data, chance):
    """With a byte changed, a piece put in, a JSON value replaced, or the end cut off."""
    for _ in range(chance.randint(1, 2)):
        place, way = chance.randrange(len(data) + 1), chance.random()
        if way < 0.25:
            data = data[:place] + chance.randbytes(1) + data[place + 1 :]
        elif way < 0.5:
            piece = chance.choice(PIECES)
            data = data[:place] + piece + data[place + chance.choice([0, len(piece)]) :]
        elif way < 0.95 and (token := TOKEN.search(data, place)):
            data = data[: token.start()] + chance.choice(PIECES) + data[token.end() :]
        else:
            data = data[:place]
    return data


def mutated_statement(data, chance):
    """A signature's statement is in base64, where a changed byte rarely leaves JSON."""
    bundle = json.loads(data)
    statement = mutated(base64.b64decode(bundle["dsseEnvelope"]["payload"]), chance)
    bundle["dsseEnvelope"]["payload"] = base64.b64encode(statement).decode()
    return json.dumps(bundle).encode()


def resealed(kind, data, chance):
    """With a true self-hash, which lets the damage reach the rules behind it."""
    while True:
        with suppress(ValueError, TypeError, msgspec.ValidationError, AnchorscopeError):
            return canonical.file_bytes(canonical.seal(kind, **json.loads(mutated(data, chance))))


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A small artifact of each kind."""
    root = tmp_path_factory.mktemp("sound")
    (model := root / "model").mkdir()
    config = {"model_type": "llama", "vocab_size": 2, "hidden_size": 32, "num_hidden_layers": 3, "eos_token_id": 1}
    tokenizer = {
        "added_tokens": [{"id": 1, "content": "b", "special": True}],
        "model": {"vocab": {"a": 0}, "merges": []},
    }
    for name, document in (("config.json", config), ("tokenizer.json", tokenizer)):
        (model / name).write_text(json.dumps(document))
    names = ["model.embed_tokens.weight", *(f"model.layers.{layer}.mlp.up_proj.weight" for layer in range(3))]
    save_file({name: np.ones((2, 32), np.float16) for name in names}, model / WEIGHTS)
    hub_cache(root / "cache", model, with_links=False, with_tree=True)
    (records := shutil.copytree(model, root / "local") / ".cache/huggingface/download").mkdir(parents=True)
    (records / f"{WEIGHTS}.metadata").write_text(f"{COMMIT}\n{sha256(model / WEIGHTS)}\n1.5\n")
    (shutil.copytree(model, root / "clone") / WEIGHTS).write_bytes(pointer(model / WEIGHTS))
    lines = f"{sha256(model / WEIGHTS)} *{WEIGHTS}\nSHA256 (config.json) = {sha256(model / 'config.json')}\n"
    (shutil.copytree(model, root / "listed") / "SHA256SUMS").write_text(lines)
    sign(shutil.copytree(model, root / "signed"), key_pair(root / "signer")[0])
    shard(shutil.copytree(model, root / "sharded"))
    (root / "quants").mkdir()
    metadata = {"token_list": ["a", "b"], "block_count": 3, "eos_token_id": 1, "rope_freq_base": 1e4, "head_count": 1}
    tensors = {name: np.ones((2, 2), np.float32) for name in ("token_embd.weight", "blk.0.attn_q.weight")}
    ollama_store(root / "store", small_gguf(root / "quants/a.gguf", tensors, metadata))
    evidence = shutil.copytree(resources.EXAMPLE_EVIDENCE, root / "evidence")
    request = EvidenceRequest(
        str(evidence), receipt=evidence / "receipt.json", commit="a" * 40, completion_sha256="b" * 64
    )
    compare_evidence(request, Progress())
    return root


FILES = [
    *(f"model/{name}" for name in (WEIGHTS, "config.json", "tokenizer.json")),
    f"cache/models--someone--tiny/trees/{COMMIT}.json",
    f"local/.cache/huggingface/download/{WEIGHTS}.metadata",
    f"clone/{WEIGHTS}",
    "listed/SHA256SUMS",
    "signed/model.sig",
    f"sharded/{WEIGHTS}.index.json",
    "quants/a.gguf",
    "store/manifests/registry.ollama.ai/library/a/latest",
    "evidence/external-evidence.json",
    "evidence/native-target.bin",
]
DOCUMENTS = {
    "evidence/reference-input.json": schema.ReferenceInput,
    "evidence/native-target-receipt.json": schema.TargetReceipt,
    "evidence/external-evidence.json": schema.Evidence,
    "evidence/receipt.json": schema.ComparisonReceipt,
}


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, mutated) for name in FILES),
        ("signed/model.sig", mutated_statement),
        *((name, partial(resealed, kind)) for name, kind in DOCUMENTS.items()),
    ],
)
def test_a_damaged_file_gives_a_result_that_can_be_shown_or_a_clear_error(sound, tmp_path, name, damage):
    kind, _, inner = name.partition("/")
    folder, chance = shutil.copytree(sound / kind, tmp_path / kind), random.Random(name)
    original = (folder / inner).read_bytes()
    jobs = [(run_audit, AuditRequest(folder, scan=True))]
    jobs += [(run_diff, DiffRequest(sound / "model", folder))] * (kind in ("model", "sharded", "quants"))
    results = 0
    for _ in range(CASES):
        (folder / inner).write_bytes(damage(original, chance))
        for job, request in jobs:
            with suppress(AnchorscopeError):
                result = job(request, Progress())
                jsonio.dumps(result.to_full_json())
                result.summary().headline.encode()
                Outline.of(result)
                results += 1
    assert results > CASES / 2


@pytest.mark.parametrize("seed", range(4))
def test_a_safetensors_header_is_sound_exactly_when_the_library_opens_it(tmp_path, seed):
    chance, path, verdicts = random.Random(seed), tmp_path / "a.safetensors", set()
    bits = {"F32": 32, "BF16": 16, "F8_E4M3": 8, "F4": 4, "F6_E2M3": 6, "BOOL": 8, "C64": 64}
    for _ in range(300):
        header, end = {"__metadata__": chance.choice([{}, None, {"a": "b"}, {"a": 1}, []])}, 0
        for name in "abc"[: chance.randint(0, 3)]:
            kind, shape = chance.choice(list(bits)), [chance.randint(0, 4) for _ in range(chance.randint(0, 2))]
            start, end = end, end + math.prod(shape) * bits[kind] // 8
            offsets = [offset + (chance.random() < 0.05) for offset in (start, end)]
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": offsets}
        text = json.dumps(header).encode() + chance.choice([b"", b"  ", b"\n", b"\0"])
        path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(end + (chance.random() < 0.1)))
        ours = theirs = None
        with suppress(AnchorscopeError):
            ours = safetensors_header.read(path, path.name)
        with suppress(safetensors.SafetensorError):
            theirs = safetensors.safe_open(path, "numpy")
        assert (ours is None) == (theirs is None), text
        verdicts.add(ours is None)
    assert verdicts == {True, False}
