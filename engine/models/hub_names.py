"""A Hugging Face name or link says which repository, revision and file the user means. Reading one contacts no one."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from engine.core.errors import AnchorscopeError
from engine.core.files import stays_inside, user_path
from engine.models.gguf_header import SUFFIX
from engine.models.gguf_names import models_among, type_in_name, with_parts

_LINK = re.compile(r"hf://|(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/", re.IGNORECASE)
_NAME = re.compile(
    r"(?P<repo>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>refs/pr/\d+|[^\s/:@\\]+))?(?:/(?P<file>[^:]+))?", re.ASCII
)
_TYPE = re.compile(r"(?P<name>.+/.+):(?P<type>[A-Za-z][\w.-]*)", re.ASCII)
_FILE_SUFFIXES = (".npy", ".npz", ".bin", ".safetensors", SUFFIX, ".kld", ".capture", ".json", ".ascope")


@dataclass(frozen=True)
class HubName:
    repo: str
    revision: str | None = None  # a branch, a tag or a commit
    file: str | None = None  # or a folder in the repository
    file_type: str | None = None  # of a GGUF file, such as Q4_K_M

    @classmethod
    def parse(cls, text: str) -> "HubName | None":
        """Read `org/name[@REVISION][/FILE | :TYPE]` or a link. Give None for a path here, or what looks like one."""
        if os.path.lexists(user_path(text)):
            return None
        typed = _TYPE.fullmatch(text := text.strip())
        rest, file_type = (typed["name"], typed["type"]) if typed else (text, None)
        name = cls._of_link(rest, file_type) if is_link(rest) else cls._of_name(rest, file_type)
        return name if name and all(stays_inside(part) for part in (name.revision, name.file) if part) else None

    @classmethod
    def _of_link(cls, link: str, file_type: str | None) -> "HubName":
        from huggingface_hub.errors import HfUriError
        from huggingface_hub.utils import parse_hf_uri  # type: ignore[attr-defined]

        advice = "Copy the address of the model's page, or of one of its files."
        page = re.sub(r"/commit/(?=[0-9a-f]{7,40}/?$)", "/tree/", link)
        try:
            uri = parse_hf_uri(link if link.startswith("hf://") else _LINK.sub("https://hf.co/", page, 1))
        except HfUriError as error:
            raise AnchorscopeError(f"{link} is not the address of a model on Hugging Face.", advice) from error
        if uri.type != "model":
            raise AnchorscopeError(f"{link} is a {uri.type}, not a model.", advice)
        shown = parse_qs(urlsplit(link).query).get("show_file_info", [""])[0]  # after a click on a GGUF type
        return cls(uri.id, uri.revision, shown or uri.path_in_repo.rstrip("/") or None, file_type)

    @classmethod
    def _of_name(cls, text: str, file_type: str | None) -> "HubName | None":
        from huggingface_hub.errors import HFValidationError
        from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

        if not (match := _NAME.fullmatch(text)):
            return None
        repo, revision, file = match.groups()
        try:
            validate_repo_id(repo)
        except HFValidationError:
            return None
        # A mistyped path is not sent to the Hub.
        if file:
            is_path = not file.lower().endswith(SUFFIX) or Path(repo).parent.is_dir()
        else:
            is_path = not file_type and repo.lower().endswith(_FILE_SUFFIXES)
        return None if is_path and not revision else cls(repo, revision and unquote(revision), file, file_type)

    def __str__(self) -> str:
        revision = re.sub(r"^(?!refs/pr/).+", lambda branch: branch[0].replace("/", "%2F"), self.revision or "")
        marked = ("@", revision), ("/", self.file), (":", self.file_type)
        return self.repo + "".join(mark + part for mark, part in marked if part)

    @property
    def is_gguf(self) -> bool:
        """Whether it means one GGUF file."""
        return bool(self.file_type) or (self.file or "").lower().endswith(SUFFIX)

    @property
    def folder(self) -> str | None:
        """The folder that holds the model. A link to one of a model's files, such as its config, means the model."""
        if self.file and re.search(r"\.[A-Za-z]{2,}$", self.file):
            return self.file.rpartition("/")[0] or None
        return self.file

    def path_of(self, filename: str) -> str:
        """Give the place in the repository of one of the model's files."""
        return f"{self.folder}/{filename}" if self.folder else filename

    def select(self, filenames: Collection[str]) -> list[str]:
        """Give those of a repository's files that it means. A split file comes with all its parts."""
        if self.file in filenames and self.file:
            return with_parts(self.file) if self.is_gguf else [self.file]
        within = [name for name in filenames if not self.file or name.startswith(f"{self.file}/")]
        if not self.file_type:
            if self.file and not within:
                raise AnchorscopeError(f"{self.repo} has no {self.file}.", self.choices(filenames))
            return within
        types = {name: type_in_name(PurePosixPath(name)) for name in models_among(within)}
        exact = [name for name, found in types.items() if found == self.file_type.upper()]
        matches = exact or [name for name, found in types.items() if found == f"UD-{self.file_type.upper()}"]
        if len(matches) != 1:
            found = "several GGUF files" if matches else "no GGUF file"
            raise AnchorscopeError(
                f"{self.repo} has {found} of type {self.file_type}.", self.choices(matches or filenames)
            )
        return with_parts(matches[0])

    def choices(self, filenames: Collection[str]) -> str:
        """Say how to name one of the GGUF models among these files."""
        if not (models := models_among(filenames)):
            return "Check the name against the repository's page."
        types = [type_in_name(PurePosixPath(name)) for name in models]
        repository = HubName(self.repo, self.revision)
        if all(types) and len(set(types)) == len(types):
            return f"Give {repository}:TYPE, with one of {', '.join(types)}."
        return f"Give {repository}/FILE, with one of {', '.join(models)}."


def is_link(text: str) -> bool:
    return bool(_LINK.match(text))


def is_pinned(name: str) -> bool:
    """Tell whether a recorded name holds a commit."""
    return bool(re.search(r"@[0-9a-f]{40}\b", name))
