"""Two dumps of activations, layer by layer. It needs no model."""

from collections.abc import Sequence

from engine.compare.drift.activations import Activation, Activations
from engine.compare.drift.mean_error import MeanError
from engine.compare.drift.profile import Part, Profile
from engine.compare.sources.base import rows_in
from engine.core.errors import AnchorscopeError
from engine.core.progress import Progress
from engine.core.wording import count

_BYTES_AT_ONCE = 2**23


def against_dump(
    reference: Activations, candidate: Activations, max_rows: int | None, tolerance: float, progress: Progress
) -> Profile:
    names = reference.path.name, candidate.path.name
    if len(reference.blocks) != len(candidate.blocks):
        raise AnchorscopeError(
            f"{names[0]} holds {count(len(reference.blocks), 'layer')}, and {names[1]} holds {len(candidate.blocks)}.",
            "Save the same layers on both sides. An array with “embed” in its name is taken as the embeddings.",
        )

    def error_of(ours: Activation, theirs: Activation) -> MeanError:
        if ours.shape != theirs.shape:
            raise AnchorscopeError(
                f"{ours.name} in {names[0]} is shaped {list(ours.shape)}, "
                f"and {theirs.name} in {names[1]} is shaped {list(theirs.shape)}.",
                "Run both engines on the same tokens, and save each array as [positions, H].",
            )
        error, stop = MeanError(), min(ours.shape[0], max_rows or ours.shape[0])
        step = rows_in(_BYTES_AT_ONCE, ours.shape[1])
        for start in range(0, stop, step):
            error.add(*(side.read(start, min(start + step, stop)) for side in (ours, theirs)))
            progress.check()
        progress.advance()
        return error

    progress.stage("Comparing the layers", len(reference.blocks))
    errors = list(map(error_of, reference.blocks, candidate.blocks))
    ours, theirs = reference.embeddings, candidate.embeddings
    embeddings = error_of(ours, theirs) if ours and theirs else None
    row_count = len(range(reference.blocks[0].shape[0])[:max_rows])
    return summarise([block.name for block in reference.blocks], errors, embeddings, row_count, tolerance)


def summarise(
    names: Sequence[str], errors: Sequence[MeanError], embeddings: MeanError | None, row_count: int, tolerance: float
) -> Profile:
    def part(index: int | None, name: str, error: MeanError) -> Part:
        worst = None if error.nonfinite else error.worst
        return Part(index, name, error.value, nonfinite=error.nonfinite, worst_row=worst)

    layers = tuple(part(index, name, error) for index, (name, error) in enumerate(zip(names, errors, strict=True)))
    first = part(None, "embeddings", embeddings) if embeddings else None
    return Profile(layers, first, None, row_count, tolerance=tolerance)
