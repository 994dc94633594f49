"""An OpenSSF model signature's digests show that files are intact. Only the user's key shows who signed them."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from engine.audit.digests.base import Claim, DigestSource, of_digests
from engine.audit.inventory import File, Inventory, join
from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.files import read_text
from engine.core.findings import Violation, require
from engine.core.hashing import hash_bytes

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey as Key

USUAL_NAME = "model.sig"
MAX_BYTES = 2**28

_PREDICATE_TYPE = "https://model_signing/signature/v1.0"
_PAYLOAD_TYPE = "application/vnd.in-toto+json"
_WHOLE_MODEL = "."  # the name of a model that is one file
_MAX_KEY_BYTES = 2**16


class _Signature(msgspec.Struct):
    sig: bytes


class _Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: Annotated[list[_Signature], msgspec.Meta(min_length=1, max_length=16)]


class _Bundle(msgspec.Struct, rename="camel"):
    dsse_envelope: _Envelope | None = None  # a bundle without one signs something other than a model


class _Resource(msgspec.Struct):
    name: str
    digest: Annotated[str, msgspec.Meta(pattern=r"^(?:[0-9a-f]{2}){32,64}\Z")]


class _Serialization(msgspec.Struct):
    method: Literal["files", "shards"]
    hash_type: Literal["sha256", "blake2b", "blake3"]
    shard_size: Annotated[float, msgspec.Meta(ge=0)] = 0  # protobuf writes every number as a float
    ignore_paths: list[str] = []


class _Predicate(msgspec.Struct):
    serialization: _Serialization
    resources: list[_Resource]


class _Subject(msgspec.Struct):
    name: str
    digest: dict[str, str]


class _Statement(msgspec.Struct):
    subject: tuple[_Subject]
    predicate: _Predicate


def is_signature(file: File) -> bool:
    """Recognise a signature by its content, or by its name if it is damaged."""
    opening = file.head_text.lstrip()
    is_bundle = opening.startswith("{") and ("vnd.dev.sigstore.bundle" in opening or '"dsseEnvelope"' in opening)
    return is_bundle or (file.base_name.lower() == USUAL_NAME and opening[:1] in ("{", ""))


def read_key(path: Path) -> "Key":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    if "PRIVATE KEY" in (text := read_text(path, _MAX_KEY_BYTES)):
        raise AnchorscopeError(f"{path.name} is a private key.", "Give the signer's public key.")
    advice = "Give the signer's P-256, P-384 or P-521 public key, as PEM."
    try:
        key = serialization.load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise AnchorscopeError(f"{path.name} is not a public key.", advice) from error
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.key_size not in (256, 384, 521):
        raise AnchorscopeError(f"{path.name} is a kind of key that models are not signed with.", advice)
    return key


def read(file: File, folder: str, inventory: Inventory, key: "Key | None", lone_file: str = "") -> DigestSource:
    """Read a signature over `folder`. One over a single file is taken to be of `lone_file`, if that is given."""
    source = DigestSource(file.name, exempt=[file.name], is_signature=True)
    audit_log = source.audit_log
    with audit_log.check(file.name):
        bundle = jsonio.convert(jsonio.parse(read_text(file.path, MAX_BYTES), file.name), _Bundle, file.name)
        envelope = bundle.dsse_envelope
        parsed = envelope and jsonio.parse_strict(envelope.payload, "Its signed statement")
        if not (envelope and isinstance(parsed, dict) and parsed.get("predicateType") == _PREDICATE_TYPE):
            audit_log.add(
                file.name, "not_checked", "It is a Sigstore bundle, but not a model signature of version 1.0."
            )
            return source
        audit_log.documents[file.name] = parsed
        if key is None:
            message = "The signature was not checked, so its digests show that files are intact, but not authentic."
            audit_log.add(file.name, "not_checked", message, "Give the signer's public key (--key).")
        else:
            with audit_log.check(file.name, "The signature is valid for the key that you gave."):
                source.signer = _verify(envelope, key)
        _claim(jsonio.convert(parsed, _Statement, "Its signed statement"), folder, lone_file, inventory, source)
    return source


def _verify(envelope: _Envelope, key: "Key") -> str:
    """Check the signature, and give the key's fingerprint as model-signing records it."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    require(envelope.payload_type == _PAYLOAD_TYPE, "Its payload is not an in-toto statement.")
    signed = f"DSSEv1 {len(_PAYLOAD_TYPE)} {_PAYLOAD_TYPE} {len(envelope.payload)} ".encode() + envelope.payload
    algorithm = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}[key.key_size]
    for signature in envelope.signatures:
        try:
            key.verify(signature.sig, signed, ec.ECDSA(algorithm))
        except InvalidSignature:
            continue
        return hash_bytes(key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo))
    raise Violation(
        "The signature is not valid for the key that you gave.",
        "Another key made it, or it was edited. Check that the key is the publisher's; if it is, do not use the model.",
    )


def _claim(statement: _Statement, folder: str, lone_file: str, inventory: Inventory, source: DigestSource) -> None:
    [subject], predicate = statement.subject, statement.predicate
    root = of_digests([resource.digest for resource in predicate.resources])
    if root != subject.digest.get("sha256"):
        message = "Its digests do not add up to its subject's, so it was edited."
        raise Violation(message, expected=subject.digest.get("sha256"), found=root)
    require(predicate.resources, "It signs no files.")
    claims = _claims(predicate)
    if [claim.name for claim in claims] == [_WHOLE_MODEL]:
        names = [lone_file or source.name_listed(inventory, folder, subject.name)]
    else:
        # The signer's default is to leave the signature beside the model's folder.
        beside = inventory.locate(folder, subject.name)
        if beside and _holds_any(inventory, beside, claims) and not _holds_any(inventory, folder, claims):
            folder = beside
        names = [source.name_listed(inventory, folder, claim.name) for claim in claims]
        source.folder = folder
        source.exempt += [join(folder, path) for path in predicate.serialization.ignore_paths if path]
        source.skips_empty_files = predicate.serialization.method == "shards"  # which have no shard
    source.claims = [replace(claim, name=name) for name, claim in zip(names, claims, strict=True) if name]


def _holds_any(inventory: Inventory, folder: str, claims: list[Claim]) -> bool:
    names = (inventory.locate(folder, claim.name) for claim in claims)
    return any(map(inventory.exists, filter(None, names)))


def _claims(predicate: _Predicate) -> list[Claim]:
    """Make one claim for each file, under the name that the signer gave it."""
    algorithm, shard_bytes = predicate.serialization.hash_type, int(predicate.serialization.shard_size)
    if predicate.serialization.method == "files":
        return [Claim(resource.name, algorithm, resource.digest) for resource in predicate.resources]
    shards = defaultdict(list)
    for resource in predicate.resources:
        if not (match := re.fullmatch(r"(.+):(\d{1,18}):(\d{1,18})", resource.name, re.DOTALL)):
            raise Violation(f"It names the shard {resource.name!r}, which has no range.")
        shards[match[1]].append((int(match[2]), int(match[3]), resource.digest))
    claims = []
    for name, pieces in shards.items():
        starts, ends, digests = zip(*sorted(pieces), strict=True)
        is_even = starts == tuple(index * shard_bytes for index in range(len(starts))) and starts[1:] == ends[:-1]
        require(is_even and 0 < ends[-1] - starts[-1] <= shard_bytes, f"Its shards of {name} leave gaps or overlap.")
        claims.append(Claim(name, algorithm, of_digests(list(digests)), ends[-1], shard_bytes))
    return claims
