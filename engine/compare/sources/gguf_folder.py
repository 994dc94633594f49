"""A folder of GGUF files stands for each model in it."""

from dataclasses import dataclass
from pathlib import Path

from engine.compare.sources.gguf_file import FLOAT_TYPES, GgufFile, read_header
from engine.core.errors import AnchorscopeError
from engine.core.files import is_litter, user_path
from engine.core.progress import Progress
from engine.models.gguf_names import companion_in_name, with_parts
from engine.models.tensors import natural_order

# By a word in the file's name, or else in its header's type or architecture.
_NOT_MODELS = {
    "mmproj": "a projector",
    "clip": "a projector",
    "imatrix": "an importance matrix",
    "adapter": "an adapter",
}


@dataclass(frozen=True)
class GgufFolder:
    path: Path
    models: list[Path]  # of a split one, its first part
    left_out: list[str]  # each with the reason

    @staticmethod
    def recognises(argument: str) -> bool:
        """Some repositories of GGUF files also have a config, but none has the weights that go with it."""
        path = user_path(argument)
        try:
            is_model = (path / "config.json").is_file() and any(path.glob("*.safetensors"))
            return not is_model and bool(_gguf_files(path))
        except OSError:  # a word that is too long to be a path
            return False

    @classmethod
    def read(cls, argument: str) -> "GgufFolder":
        path = user_path(argument)
        firsts = dict.fromkeys(file.with_name(with_parts(file.name)[0]) for file in _gguf_files(path))
        kinds = {file: _other_kind(file) for file in firsts}
        left_out = [f"{file.name} ({kind})" for file, kind in kinds.items() if kind]
        if not (models := [file for file, kind in kinds.items() if not kind]):
            raise AnchorscopeError(f"{path} holds no model, only {', '.join(left_out)}.", "Give a model's GGUF files.")
        return cls(path, models, left_out)

    def original(self, progress: Progress) -> Path | None:
        """Find the unquantised file, if there is one."""
        files = [file for model in self.models if (file := GgufFile.read(model, progress)).is_unquantised]
        return min(files, key=lambda file: FLOAT_TYPES.index(file.main_type)).path if files else None


def _gguf_files(folder: Path) -> list[Path]:
    """A repository keeps the parts of a large file in a folder of their own."""
    found = (path for pattern in ("*", "*/*") for path in folder.glob(f"{pattern}.[gG][gG][uU][fF]"))
    names = [path.relative_to(folder).as_posix() for path in found if not path.is_dir()]
    return [folder / name for name in sorted(names, key=natural_order) if not (is_litter(name) or name[0] == ".")]


def _other_kind(path: Path) -> str:
    """Say what a file is, unless it is a model."""
    if companion := companion_in_name(path):
        return _NOT_MODELS[companion]
    if not path.exists():
        raise AnchorscopeError(f"{path.name} is missing from {path.parent}.", "Download it again.")
    metadata = read_header(path).metadata
    words = [str(metadata.get(f"general.{key}")) for key in ("type", "architecture")]
    return next((_NOT_MODELS[word] for word in words if word in _NOT_MODELS), "")
