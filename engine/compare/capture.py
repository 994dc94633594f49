"""The capture job runs a reference once and stores it, as an exact capture or as a llama.cpp base file."""

from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import IO, Annotated, Any, ClassVar, Literal

import numpy as np

from engine.compare.conventions.check import for_capture
from engine.compare.inputs.dataset import Dataset, DecodeRowOptions
from engine.compare.inputs.layout import Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import in_memory
from engine.compare.running.preparation import prepare_sources
from engine.compare.running.replay import Replay, RowStore
from engine.compare.running.resuming import inputs_of, tokens_of
from engine.compare.sources import llama_base_file
from engine.compare.sources.base import SourceContext
from engine.compare.sources.capture_file import CAPTURE, HIDDEN_MEMBER, Capture
from engine.compare.sources.conventions import Conventions
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import open_source
from engine.core.checkpoint import Checkpoint, folder_for, keeping_progress
from engine.core.errors import AnchorscopeError
from engine.core.options import Force, Option, Request, Resume
from engine.core.output import announce_disk_use, atomic_file, check_output
from engine.core.presenter import Presenter
from engine.core.progress import Progress
from engine.core.results import Provenance, Result, Summary
from engine.core.unfinished import Unfinished
from engine.core.wording import count, number, short_path, size
from engine.models.devices import Compute, Dtype

StoreAs = Literal["capture", "llama.cpp"]


@dataclass(frozen=True, eq=False)
class StoredReference(Result):
    kind: ClassVar[str] = "stored"

    path: str
    row_count: int
    bytes_per_row: int
    fixed_bytes: int
    logit_bytes_per_row: int  # at 16 bits
    largest_error: float | None  # between replayed and true logits; None for a base file, which is approximate

    def to_json(self) -> dict[str, Any]:
        keys = ("path", "row_count", "bytes_per_row", "fixed_bytes", "logit_bytes_per_row", "largest_error")
        return {key: getattr(self, key) for key in keys} | super().to_json()


@dataclass(frozen=True)
class CaptureRequest(Request):
    name = "capture"
    purpose = "run a reference once and store it, to compare with later"
    saves_run = False

    model: Annotated[str, Option("Reference", "a model folder or name, or a GGUF file", role="model", positional=True)]
    rows: DecodeRowOptions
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
    dtype: Dtype = "float32"
    compute: Compute = field(default_factory=Compute)
    out: Annotated[Path, Option("Save as", "where to write it", role="output file")]
    force: Force = False
    resume: Resume = False


def run_capture(request: CaptureRequest, progress: Progress) -> StoredReference:
    check_output(request.out, force=request.force)
    dataset = Dataset.read(request.rows)
    dataset.require_rows()
    run = Unfinished.of(folder_for(request.out), StoredReference.kind, f"Capture of {request.model}", request)
    with (
        keeping_progress(run, progress, resume=request.resume, force=request.force) as checkpoint,
        ExitStack() as cleanup,
    ):
        context = SourceContext(request.compute, progress, cleanup, decode=request.rows.decode, dtype=request.dtype)
        source = open_source(request.model, context)
        if not isinstance(source, ModelSource):
            raise AnchorscopeError(
                f"{source.name} is not a model that transformers runs.",
                "Give a model folder, a name, or a GGUF file without “llama.cpp:”.",
            )
        vocabulary = prepare_sources([source], context)
        context.warn(*dataset.warnings(vocabulary))
        limits, max_rows, as_capture = [source.context_limit], request.rows.max_rows, request.store_as == "capture"
        if as_capture:
            layout = dataset.lay_out(vocabulary, limits, max_rows).first_rows_of_each_set(max_rows)
        else:
            layout = _whole_chunks(dataset, source)
        source.check(layout, ())
        assert source.width is not None
        if not as_capture:
            length = llama_base_file.file_length(len(layout.tokens_of(0)), source.width, len(layout.sequence_ids))
            ask_first = request.compute.ask_first
            announce_disk_use(request.out, length, request.out.name, progress, ask_first=ask_first, scratch=length)
        provenance = Provenance.record(
            request.command(), dataset.files, context.device_label, source.packages, request.dtype
        )
        checkpoint.begin(inputs_of({source: "model"}, provenance, request, context) | tokens_of(layout))
        provenance = replace(provenance, inputs=(replace(source.identity, role="model"), *dataset.files))
        conventions = for_capture(source, dataset, layout) if as_capture else None
        source.load()
        if as_capture:
            row_bytes, error = _write_capture(request, source, layout, provenance, conventions, checkpoint)
        else:
            row_bytes, error = _write_base_file(request, source, layout, checkpoint), None
    fixed = request.out.stat().st_size - row_bytes * len(layout)
    return StoredReference(
        request.out.name,
        provenance,
        tuple(context.warnings),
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
    replay = Replay(source, layout, checkpoint, out=request.out)
    example = replay.row_example
    tokens = np.unique(layout.tokens).tolist()
    vocabulary = source.vocabulary or Vocabulary({}, {})
    pieces = vocabulary.pieces(tokens)
    spellings = {token: vocabulary.spellings[token] for token in pieces}
    saved = conventions and conventions.as_saved()
    capture = Capture(source.description, provenance, layout, replay.head, spellings, pieces, saved)
    with (
        CAPTURE.write(request.out, {"capture": capture}, force=request.force) as writer,
        writer.member(HIDDEN_MEMBER) as member,
    ):
        header = {"descr": example.dtype.str, "fortran_order": False, "shape": (len(layout), len(example))}
        np.lib.format.write_array_header_1_0(member, header)
        _copy_rows(replay.states, layout, member, source)
    return example.nbytes, replay.states.largest_error


def _whole_chunks(dataset: Dataset, source: ModelSource) -> Layout:
    """A base file holds sequences of one length, and only the second half of each."""
    if dataset.chats:
        raise AnchorscopeError("A base file cannot mark which tokens are the assistant's.", "Write a capture instead.")
    max_rows = dataset.options.max_rows
    # Even of the shortest chunks, a third of the rows are stored.
    whole = dataset.lay_out(source.vocabulary, [source.context_limit], max_rows and 3 * max_rows)
    sequences = [whole.tokens_of(index) for index in range(len(whole.sequence_ids))]
    prefixes = llama_base_file.scored_prefixes(length := len(sequences[0]))
    if not len(prefixes) or any(len(tokens) != length for tokens in sequences[:-1]) or len(sequences[-1]) > length:
        raise AnchorscopeError(
            "A base file needs sequences of one length, of three tokens or more.", "Write a capture instead."
        )
    wanted = max(1, (max_rows or len(whole)) // len(prefixes))
    if wanted < len(sequences):
        sequences = sequences[:wanted]
    elif len(sequences[-1]) < length:
        left_over = count(len(sequences.pop()), "token")
        source.context.warn(f"The last {left_over} did not fill a chunk, and a base file cannot hold them.")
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


class StoredReferencePresenter(Presenter[StoredReference]):
    def verdict(self) -> Summary:
        result = self.result
        total = size(result.fixed_bytes + result.row_count * result.bytes_per_row)
        stored = f"{count(result.row_count, 'row')} in {total}"
        if result.largest_error is None:
            return Summary("caution", "Approximate", f"{result.title} holds {stored}, as 16-bit clipped log-probs.")
        ratio = number(result.logit_bytes_per_row / result.bytes_per_row)
        headline = (
            f"{result.title} holds {stored}, of which a fixed {size(result.fixed_bytes)} is the head. "
            f"Each row is {ratio}× smaller than its 16-bit logits."
        )
        return Summary("good", "Captured", headline, (("Largest logit error on replay", number(result.largest_error)),))
