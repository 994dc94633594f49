"""The capture job: run a reference once and store it, as an exact capture or as a llama.cpp base file."""

from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import IO, Annotated, Literal

import numpy as np

from engine.compare.capture.file import CAPTURE, HIDDEN_MEMBER, Capture
from engine.compare.capture.result import Stored
from engine.compare.capture.row_store import RowStore
from engine.compare.conventions.check import for_capture
from engine.compare.conventions.record import Conventions
from engine.compare.inputs.dataset import ROW_FILES, Dataset, FedRows
from engine.compare.inputs.layout import Layout
from engine.compare.kernels.rows import in_memory
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.resuming import inputs_of, tokens_of
from engine.compare.sources import llama_base_file
from engine.compare.sources.context import SourceContext
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import open_source
from engine.core.checkpoint import Checkpoint, folder_for, keeping_progress
from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request, Resume
from engine.core.output import announce_disk_use, atomic_file, check_output
from engine.core.progress import Progress
from engine.core.results import Provenance
from engine.core.unfinished import Unfinished
from engine.core.wording import count, short_path
from engine.models.devices import Compute

StoreAs = Literal["capture", "llama.cpp"]


@dataclass(frozen=True)
class CaptureRequest(Request):
    name = "capture"
    purpose = "run a reference once and store it, to compare with later"
    saves_run = False
    exclusive = ROW_FILES

    model: Annotated[str, Option("Reference", "a model folder or name, or a GGUF file", role="model", positional=True)]
    rows: FedRows
    _: KW_ONLY
    store_as: Annotated[
        StoreAs,
        Option(
            "Format",
            "an exact capture, or a base file for llama-perplexity",
            flag="--format",
            checked_on_resume="--format",
        ),
    ] = "capture"
    compute: Compute = field(default_factory=Compute)
    out: Annotated[Path, Option("Save as", "where to write it", role="output file")]
    force: Force = False
    resume: Resume = False


def run_capture(request: CaptureRequest, progress: Progress) -> Stored:
    check_output(request.out, force=request.force)
    material = Dataset.read(request.rows)
    material.require_rows()
    run = Unfinished.of(folder_for(request.out), Stored.kind, f"Capture of {request.model}", request)
    with (
        keeping_progress(run, progress, resume=request.resume, force=request.force) as checkpoint,
        ExitStack() as cleanup,
    ):
        setting = SourceContext(request.compute, progress, cleanup, decode=request.rows.decode)
        source = open_source(request.model, setting)
        if not isinstance(source, ModelSource):
            raise AnchorscopeError(
                f"{source.name} is not a model that transformers runs.",
                "Give a model folder, a name, or a GGUF file without “llama.cpp:”.",
            )
        vocabulary = prepare_sources([source], setting)
        limits, max_rows, as_capture = [source.context_limit], request.rows.max_rows, request.store_as == "capture"
        layout = (
            material.lay_out(vocabulary, limits, max_rows).first_rows(max_rows)
            if as_capture
            else _whole_chunks(material, source, setting)
        )
        source.check(layout, ())
        assert source.width is not None
        if not as_capture:
            length = llama_base_file.file_length(len(layout.tokens_of(0)), source.width, len(layout.sequence_ids))
            ask_first = request.compute.ask_first
            announce_disk_use(request.out, length, request.out.name, progress, ask_first=ask_first, scratch=length)
        provenance = Provenance.record(request.command(), material.files, setting.device_label, source.packages)
        checkpoint.begin(inputs_of({source: "model"}, provenance, request, setting) | tokens_of(layout))
        provenance = replace(provenance, inputs=(replace(source.identity, role="model"), *material.files))
        conventions = for_capture(source, material, layout) if as_capture else None
        source.load()
        if as_capture:
            row_bytes, error = _write_capture(request, source, layout, provenance, conventions, checkpoint)
        else:
            row_bytes, error = _write_base_file(request, source, layout, checkpoint), None
    fixed = request.out.stat().st_size - row_bytes * len(layout)
    return Stored(
        request.out.name,
        provenance,
        tuple(setting.warnings),
        short_path(request.out),
        len(layout),
        row_bytes,
        fixed,
        2 * source.width,
        error,
    )


def _write_capture(
    request: CaptureRequest,
    source: ModelSource,
    layout: Layout,
    provenance: Provenance,
    conventions: Conventions | None,
    checkpoint: Checkpoint,
) -> tuple[int, float]:
    """Return the bytes per row and the largest error."""
    from engine.compare.capture.replay import Replay

    replay = Replay(source, layout, checkpoint, out=request.out)
    example = replay.row_example
    tokens = np.unique(layout.tokens).tolist()
    spellings, pieces = (
        (source.vocabulary.spellings, source.vocabulary.pieces(tokens)) if source.vocabulary else ({}, {})
    )
    capture = Capture(
        source.description,
        provenance,
        layout,
        replay.head,
        {token: spellings[token] for token in pieces},
        pieces,
        conventions,
    )
    with (
        CAPTURE.write(request.out, {"capture": capture}, force=request.force) as writer,
        writer.member(HIDDEN_MEMBER) as member,
    ):
        header = {"descr": example.dtype.str, "fortran_order": False, "shape": (len(layout), len(example))}
        np.lib.format.write_array_header_1_0(member, header)
        _copy_rows(replay.states, layout, member, source)
    return example.nbytes, replay.states.largest_error


def _whole_chunks(material: Dataset, source: ModelSource, setting: SourceContext) -> Layout:
    """A base file holds sequences of one length, and only the second half of each."""
    if material.chats:
        raise AnchorscopeError("A base file cannot mark which tokens are the assistant's.", "Write a capture instead.")
    max_rows = material.options.max_rows
    # Even of the shortest chunks, a third of the rows are stored.
    whole = material.lay_out(source.vocabulary, [source.context_limit], max_rows and 3 * max_rows)
    sequences = [whole.tokens_of(index) for index in range(len(whole.sequence_ids))]
    prefixes = llama_base_file.scored_prefixes(context := len(sequences[0]))
    if not len(prefixes) or any(len(tokens) != context for tokens in sequences[:-1]) or len(sequences[-1]) > context:
        raise AnchorscopeError(
            "A base file needs sequences of one length, of three tokens or more.", "Write a capture instead."
        )
    wanted = max(1, (max_rows or len(whole)) // len(prefixes))
    if wanted < len(sequences):
        sequences = sequences[:wanted]
    elif len(sequences[-1]) < context:
        setting.warn(
            f"The last {count(len(sequences.pop()), 'token')} did not fill a chunk, and a base file cannot hold them."
        )
    return llama_base_file.chunk_layout(sequences)


def _write_base_file(request: CaptureRequest, source: ModelSource, layout: Layout, checkpoint: Checkpoint) -> int:
    """Return the bytes per row."""
    assert source.width is not None
    rows = RowStore(checkpoint, layout)
    rows.fill(
        lambda batch: (llama_base_file.encode(in_memory(source.read(layout, batch))), 0.0),
        source.batch_rows,
        f"Running {source.name}",
        source.progress,
    )
    with atomic_file(request.out, force=request.force) as file:
        file.write(llama_base_file.header(layout.tokens.reshape(len(layout.sequence_ids), -1), source.width))
        _copy_rows(rows, layout, file, source)
    return llama_base_file.row_type(source.width).itemsize


def _copy_rows(rows: RowStore, layout: Layout, file: IO[bytes], source: ModelSource) -> None:
    source.progress.stage("Writing the file", len(layout))
    for batch in layout.batches(source.batch_rows):
        file.write(rows.read(batch.rows).tobytes())
        source.progress.advance(len(batch))
