"""The request of an audit declares its options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from engine.core.options import Option, Request
from engine.models.devices import Threads

PATH_HELP = "a file, a folder, or the Hugging Face name or link of a downloaded model"


@dataclass(frozen=True)
class AuditRequest(Request):
    name = "audit"
    purpose = "check a model download or another artifact"
    details_flag = "--tensors"

    path: Annotated[Path, Option("Artifact", PATH_HELP, role="path", positional=True)]
    expect_sha256: Annotated[
        str | None, Option("Expected SHA-256", "the hash of the file, or of any file in the folder", "HEX")
    ] = None
    model: Annotated[
        str | None,
        Option("Base model", "a reader artifact’s base model, as a folder or a downloaded name", role="model"),
    ] = None
    key: Annotated[Path | None, Option("Public key", "the signer’s public key, in PEM", "PEM")] = None
    against: Annotated[Path | None, Option("List or signature", "a checksum list or signature kept elsewhere")] = None
    online: Annotated[
        bool, Option("Check against Hugging Face", "also check it against the digests that Hugging Face lists")
    ] = False
    repo: Annotated[
        str | None,
        Option(
            "Repository",
            "the Hugging Face repository that an online check asks about",
            "NAME[@REVISION]",
            unset="the one that the download records",
        ),
    ] = None
    scan: Annotated[bool, Option("Scan for NaN and infinity", "also look for NaN and infinite weights")] = False
    threads: Threads = None
