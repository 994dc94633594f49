"""The seal job lists the SHA-256 digests of a folder's files, which `audit` and `sha256sum -c` check later."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from engine.audit.cached_names import on_disk
from engine.audit.digests import checksum_list, model_signature
from engine.audit.digests.sources import gather_sources
from engine.audit.inventory import File, Inventory, take_inventory, title_of
from engine.audit.presenter import first_and_others
from engine.audit.recognition import recognise
from engine.audit.request import AuditRequest
from engine.audit.weights.completeness import CompletenessCheck
from engine.audit.weights.structure import Structure
from engine.core.errors import AnchorscopeError
from engine.core.findings import AuditLog
from engine.core.hashing import hash_bytes, hash_files
from engine.core.options import Force, Option, Request
from engine.core.output import check_output, write_file
from engine.core.presenter import Presenter
from engine.core.progress import Progress
from engine.core.results import Provenance, Result, Summary
from engine.core.wording import count, short_path, size, visible
from engine.models.devices import Threads

USUAL_NAME = "SHA256SUMS"


@dataclass(frozen=True)
class SealRequest(Request):
    name = "seal"
    purpose = "write a list of a folder's SHA-256 digests"
    saves_run = False

    folder: Annotated[Path, Option("Folder", "the names in the list start from here", role="folder", positional=True)]
    out: Annotated[Path, Option("Checksum list", "the list to write", USUAL_NAME, role="output file")]
    force: Force = False
    threads: Threads = None

    def inputs(self) -> list[str | Path]:
        """An earlier list may be sealed anew, though it lies among the inputs."""
        return [] if self.out.is_file() and _may_replace(File.at(self.out, self.out.name)) else super().inputs()


@dataclass(frozen=True, eq=False)
class Seal(Result):
    kind: ClassVar[str] = "seal"

    path: str
    sha256: str  # of the list, to publish where it cannot be replaced along with the files
    files: dict[str, str]
    byte_count: int
    check_command: str

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "sha256": self.sha256, "files": self.files} | super().to_json()


class SealPresenter(Presenter[Seal]):
    def verdict(self) -> Summary:
        seal, files = self.result, count(len(self.result.files), "file")
        headline = f"{seal.path} lists {files} of {seal.title}, {size(seal.byte_count)} in all."
        if seal.warnings:
            headline = f"{visible(seal.warnings[0])} {headline}"
        figures = (("The list's SHA-256", seal.sha256), ("Check it with", seal.check_command))
        return Summary("caution" if seal.warnings else "good", "Sealed", headline, figures)


def run_seal(request: SealRequest, progress: Progress) -> Seal:
    folder, out = on_disk(request.folder), request.out
    if not folder.is_dir():
        raise AnchorscopeError(f"{folder} is not a folder.", "Give the folder that holds the files to seal.")
    check_output(out, force=request.force)
    inventory = Inventory(folder)
    inventory.add_folder("", progress)
    own_name = inventory.name_of(out.parent.resolve() / out.name)
    if own_name and (known := recognise(folder)) and known.manifest:
        raise AnchorscopeError(
            f"{out} would be an unlisted file in {folder}, which has a manifest.", "Write it elsewhere."
        )
    if (replaced := inventory.files.pop(own_name or "", None)) and not _may_replace(replaced):
        raise AnchorscopeError(f"{out} is one of the files to seal, and was kept.", "Choose another name.")
    _require_sealable(inventory)
    warnings = [f"{fault} It was sealed as it is." for fault in _faults(inventory, progress)]
    if own_name and not replaced and any(map(model_signature.is_signature, inventory.files.values())):
        warnings.append("The folder is signed, and the signature does not cover the new list. Move it, or sign again.")
    files = dict(sorted(inventory.files.items()))
    digests = hash_files({name: file.path for name, file in files.items()}, "Hashing", progress, request.threads)
    warnings[:0] = _changes(folder, out, digests, progress)
    write_file(out, data := checksum_list.render(digests), force=request.force)
    is_on_top = own_name is not None and "/" not in own_name
    return Seal(
        title=title_of(folder),
        provenance=Provenance.record(request.command(), ()),
        warnings=tuple(warnings),
        path=short_path(out),
        sha256=hash_bytes(data),
        files=digests,
        byte_count=sum(file.size for file in files.values()),
        check_command=AuditRequest(request.folder, against=None if is_on_top else out).command(),
    )


def _faults(inventory: Inventory, progress: Progress) -> list[str]:
    """List what a later audit would hold against the folder, even though its digests match."""
    structure = Structure(inventory, audit_log := AuditLog(), progress)
    completeness = CompletenessCheck(inventory, structure)
    for model in structure.models():
        completeness.check(model)
    load_problems = completeness.report(audit_log)
    return [*(finding.sentence for finding in audit_log.findings if finding.status == "failed"), *load_problems]


def _changes(folder: Path, out: Path, digests: Mapping[str, str], progress: Progress) -> list[str]:
    """Warn of files that no longer match an older digest, since the new list would vouch for that damage."""
    inventory = take_inventory(folder, progress)
    sources = gather_sources(AuditRequest(folder), inventory, progress, is_download=True)
    if (
        out.is_file()
        and checksum_list.is_list(old := File.at(out.resolve(), out.name))
        and not inventory.name_of(old.path)
    ):
        sources.append(checksum_list.read(old, "", inventory))
    changed = defaultdict(list)
    for source in sources:
        for claim in () if source.is_advisory else source.claims:
            is_comparable = claim.algorithm == "sha256" and not claim.shard_bytes
            if is_comparable and digests.get(claim.name, claim.digest) != claim.digest:
                changed[source.title].append(claim.name)
    warnings = []
    for title, names in changed.items():
        verb = "match" if names[1:] else "matches"
        warnings.append(f"{first_and_others(names)} no longer {verb} {title}. The new list vouches for the change.")
    return warnings


def _may_replace(file: File) -> bool:
    return not file.size or checksum_list.is_list(file)


def _require_sealable(inventory: Inventory) -> None:
    """A list that left something out would pass for a whole one."""
    for finding in inventory.unreadable.values():
        raise AnchorscopeError(f"Nothing was sealed. {finding.sentence}", finding.next_step)
    if not inventory.files:
        raise AnchorscopeError(f"{inventory.root} holds no files.", "Check the path.")
    for name in inventory.files:
        if name.encode(errors="replace").decode() != name:
            raise AnchorscopeError(f"Nothing was sealed. The name {name!a} is not UTF-8.", "Rename the file.")
