"""A side that a run names is opened again, and refused if it has changed. The run may have come from anyone."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from engine.compare.analysis.candidate import ModelName
from engine.compare.result import Comparison
from engine.compare.sources.base import LogitSource, SourceContext
from engine.compare.sources.model import ModelSource, check_variant
from engine.compare.sources.registry import kind_of
from engine.compare.sources.server import ServerSource
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.results import Provenance
from engine.models.devices import DtypeName


@dataclass(frozen=True)
class RecordedPair:
    """It holds all that it takes to load a run's reference and one of its candidates."""

    reference: ModelName
    candidate: ModelName
    hashes: frozenset[str]  # of the run's inputs
    dtype: DtypeName

    @classmethod
    def of(cls, comparison: Comparison, index: int, run_file: Path | None) -> "RecordedPair | None":
        """Give None unless both sides are models that Anchorscope runs itself."""
        reference, candidate = comparison.reference_model, comparison.candidates[index].model
        return cls.named(reference, candidate, comparison.provenance, run_file) if reference and candidate else None

    @classmethod
    def named(
        cls, reference: ModelName, candidate: ModelName, made: Provenance, run_file: Path | None
    ) -> "RecordedPair":
        reference, candidate = (replace(one, argument=find(one.argument, run_file)) for one in (reference, candidate))
        hashes = frozenset(entry.sha256 for entry in made.inputs)
        return cls(reference, candidate, hashes, cast(DtypeName, made.dtype or "float32"))


def find(name: str, run_file: Path | None) -> str:
    """A relative path was typed in a folder that the run does not record, which is often the run's own or above it."""
    if user_path(name).is_absolute() or run_file is None:
        return name
    paths = (folder / name for folder in (Path(), *run_file.absolute().parents))
    return next((str(path) for path in paths if os.path.exists(path)), name)


def open_model(model: ModelName, context: SourceContext) -> ModelSource:
    """Refuse any other kind of source before opening it, so that no server is asked and no program is started."""
    if not issubclass(kind := kind_of(model.argument), ModelSource):
        raise AnchorscopeError(
            f"{model.argument} gives only logits, so its layers cannot be seen.",
            "Give a model folder or name, a GGUF file without “llama.cpp:”, or a dump of activations.",
        )
    return kind(model.argument, context, model.variant and check_variant(model.variant))


def require_unchanged(source: LogitSource, model: ModelName | None, hashes: Collection[str]) -> None:
    """`source` must have been prepared."""
    if model and model.sha256 and isinstance(source, ModelSource):
        is_same = source.loaded_sha256 == model.sha256
    else:
        is_same = source.identity.sha256 in hashes
    if not is_same:
        raise has_changed(source.identity.name)


def require_same_served_model(reference: ServerSource, earlier: Comparison) -> None:
    """`reference` must have been prepared. Its address may have changed, but not the name of its model."""
    if (then := earlier.reference_description.rpartition(" at http")[0]) != reference.model_label:
        raise AnchorscopeError(
            f"The run's reference was “{then}”, and {reference.name} gives “{reference.model_label}”.",
            "Serve the run's model under the same name, or compare again.",
        )


def has_changed(name: str) -> AnchorscopeError:
    return AnchorscopeError(f"{name} has changed since this comparison.", "Put back what it was, or compare again.")
