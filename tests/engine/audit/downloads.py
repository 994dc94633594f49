"""Downloads as their tools lay them out, and the reading of an audit's output."""

import hashlib
import json
import re
import struct
from pathlib import Path

import gguf
import numpy as np
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.numpy import load_file, save_file

from tests.support import Outcome

WEIGHTS = "model.safetensors"
COMMIT = "c" * 40
STATUSES = {"verified": 0, "failed": 1, "unverified": 3}


def audit(cli, *arguments, verdict):
    output = cli.json("audit", *arguments, status=STATUSES[verdict])
    assert output["verdict"] == verdict
    return output


def said(output, status):
    """Everything that findings of one status say, by subject."""
    texts = {}
    for finding in output["findings"]:
        if finding["status"] == status:
            texts[finding["subject"]] = (
                f"{texts.get(finding['subject'], '')}{finding['message']} {finding['next_step']}"
            )
    return texts


def first_sentence(cli, *arguments):
    """Of the verdict in the terminal, with its label."""
    return re.split(r"(?<=\.) ", cli("audit", *arguments).out.splitlines()[0])[0]


def sealed(cli, folder):
    cli.json("seal", folder, "--out", folder / "SHA256SUMS", "--force")
    return folder


def failures(cli, *arguments):
    return said(audit(cli, *arguments, verdict="failed"), "failed")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def pointer(path):
    return (
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256(path)}\nsize {path.stat().st_size}\n".encode()
    )


def cut(path, lost=1):
    path.write_bytes(path.read_bytes()[:-lost])


def edit_tensors(path, edit):
    edit(tensors := load_file(path))
    save_file(tensors, path, {"format": "pt"})


def shard(folder, parts=3):
    tensors, weight_map = load_file(folder / WEIGHTS), {}
    (folder / WEIGHTS).unlink()
    for part in range(parts):
        names, file = list(tensors)[part::parts], f"model-{part + 1:05}-of-{parts:05}.safetensors"
        save_file({name: tensors[name] for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    metadata = {"total_size": sum(values.nbytes for values in tensors.values())}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}))
    return folder


def raw_safetensors(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def small_gguf(path, tensors=None, metadata=None, **options):
    """Each tensor is an array, or an array and the type to quantise it to."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in (metadata or {}).items():
        getattr(writer, f"add_{key}")(value)
    for name, values in (tensors or {f"blk.{layer}.w": np.ones((2, 32), np.float32) for layer in range(3)}).items():
        values, kind = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(name, gguf.quantize(values, kind) if kind else values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def hub_cache(cache, folder, *, with_links=True, with_tree=False):
    """The snapshot of a cache that holds `folder`."""
    repository, files = cache / "models--someone--tiny", {}
    snapshot = repository / "snapshots" / COMMIT
    for name in (f"snapshots/{COMMIT}", "blobs", "refs", "trees", f".no_exist/{COMMIT}"):
        (repository / name).mkdir(parents=True)
    (repository / "refs/main").write_text(COMMIT)
    (repository / f".no_exist/{COMMIT}/added_tokens.json").touch()
    for path in folder.iterdir():
        data, is_large = path.read_bytes(), path.suffix == ".safetensors"
        files[path.name] = {"size": len(data), "blob_id": blob_id(pointer(path) if is_large else data)}
        files[path.name] |= {"lfs_sha256": sha256(path)} if is_large else {}
        etag = sha256(path) if is_large else blob_id(data)
        if with_links:
            (snapshot / path.name).symlink_to(f"../../blobs/{etag}")
        (snapshot / path.name).write_bytes(data)
    if with_tree:
        files["README.md"] = {"size": 1, "blob_id": "0" * 40}
        (repository / f"trees/{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))
    return snapshot


def downloading(published, cache, monkeypatch):
    """What `hf download NAME --include ...` does for the manual, with a folder published under each name."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    needed = "config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json", "merges.txt"

    def download(words):
        _, name, *options = words
        assert all(any(Path(file).match(pattern) for pattern in options[1::2]) for file in needed)
        repository = hub_cache(cache, published[name]).parents[1]
        repository.rename(repository.with_name(f"models--{name.replace('/', '--')}"))
        return Outcome(0, "", "")

    return download


def ollama_store(store, model_file):
    """The manifest of a store that holds one GGUF file."""
    (store / "blobs").mkdir(parents=True, exist_ok=True)

    def layer(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (store / f"blobs/sha256-{digest}").write_bytes(data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    layers = [layer("model", model_file.read_bytes()), layer("template", b"{{ .Prompt }}")]
    manifest = store / f"manifests/registry.ollama.ai/library/{model_file.stem}/latest"
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "config": layer("config", b"{}"), "layers": layers}))
    return manifest


def key_pair(stem, curve=ec.SECP256R1):
    """The paths of a new private key and its public key."""
    key, pem = ec.generate_private_key(curve()), serialization.Encoding.PEM
    private, public = stem.with_suffix(".key"), stem.with_suffix(".pub")
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def sign(model, private_key, signature=None, hashing=None):
    """With the real model-signing package, and a local key."""
    import model_signing

    signature = signature or model / "model.sig"
    hashing = (hashing or model_signing.hashing.Config()).set_ignored_paths(paths=[signature], ignore_git_paths=True)
    signer = model_signing.signing.Config().use_elliptic_key_signer(private_key=private_key)
    signer.set_hashing_config(hashing).sign(model, signature)
    return signature
