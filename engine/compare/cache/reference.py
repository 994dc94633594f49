"""A reference's rows are read from the store where it has them. Otherwise the reference is run, and they are stored.

A model's rows are stored as the input of its head, where the head gives the very same logits again. Any other rows
are stored as their logits. No token is stored: a batch is found by a hash of its tokens.
"""

import os
import platform
from collections.abc import Callable
from importlib import metadata
from typing import TYPE_CHECKING

import numpy as np

from engine import __version__
from engine.compare.cache import store
from engine.compare.cache.store import ABOUT, ROWS, About
from engine.compare.inputs.layout import Batch, Layout, hash_tokens, sharing_a_pass
from engine.compare.kernels.rows import Dense, RowBatch, as_rows, in_memory
from engine.compare.sources.base import LogitSource
from engine.compare.sources.capture_file import Head
from engine.compare.sources.llama_cpp import LlamaCppSource
from engine.compare.sources.model import ModelSource
from engine.compare.sources.registry import paths_in
from engine.core.hashing import full_state_of, hash_content, hash_file
from engine.core.progress import Progress

if TYPE_CHECKING:
    from engine.compare.sources.head import LoadedHead

_HEAD = f"{ABOUT}-head"
# The starts of the names of variables that choose a library or change its arithmetic.
_VARIABLES = "LLAMA_", "GGML_", "LD_", "DYLD_", "CUDA_", "HIP_", "NVIDIA_", "MKL_", "ONEDNN_", "ATEN_", "PYTORCH_"


class CachedReference:
    """`vouch` raises if an input has changed during the job, so that no rows are stored under an outdated hash."""

    def __init__(
        self, source: ModelSource | LlamaCppSource, layout: Layout, wanted: np.ndarray, vouch: Callable[[], object]
    ) -> None:
        self._source, self._layout, self._wanted, self._vouch = source, layout, wanted, vouch
        self._entry = store.Entry(hash_content(_way_of_computing(source)))
        self._entry.touch(ABOUT)
        self._about = self._entry.load_value(ABOUT, About)
        self._passes = layout.passes(source.batch_tokens)
        self._head: LoadedHead | None = None
        self._has_room: bool | None = None  # it is asked for when the first rows show their size
        self.batch_rows = source.batch_rows
        self.reused = np.zeros(len(layout), bool)

    @classmethod
    def of(
        cls, source: LogitSource, layout: Layout, wanted: np.ndarray, vouch: Callable[[], object]
    ) -> "CachedReference | None":
        """Give None for a server (it has no hash), stored logits, and a quantised model (its kernels are unknown)."""
        if not isinstance(source, ModelSource | LlamaCppSource) or (source.plan and source.plan.quantization):
            return None
        is_off = source.context.options.no_cache or not store.limit_bytes()
        return None if is_off else cls(source, layout, wanted, vouch)

    @property
    def head_bytes(self) -> int:
        return self._about.head_bytes if self._about else 0

    def holds_all(self, batch_rows: int) -> bool:
        batches = [batch for batch in self._layout.batches(batch_rows) if self._wanted[batch.rows].any()]
        found = [self._entry.has(self._name_of(batch)) for batch in batches]  # a list, so that each counts as used
        return bool(self._about) and all(found) and (not self.head_bytes or self._entry.has(_HEAD))

    def read(self, layout: Layout, batch: Batch) -> RowBatch:
        if (rows := self._stored(batch)) is not None:
            self.reused[batch.rows] = True
            return rows
        if not self._source.is_loaded:  # its files were removed or damaged after `holds_all` saw them
            self._source.load()
        if self._has_room is False:
            return self._source.read(layout, batch)
        rows, hidden = self._run(batch)
        self.keep(batch, rows, hidden)
        return rows

    def keep(self, batch: Batch, rows: Dense, hidden: np.ndarray | None) -> None:
        """Store the logits of a batch, or the input of the head that made them."""
        if self._has_room is None:
            self._has_room = self._begin(rows, hidden)
        if self._has_room:
            self._vouch()
            if (values := hidden if self.head_bytes else in_memory(rows)) is not None:
                self._entry.save(self._name_of(batch), values)

    def close(self) -> None:
        """Trim the store, which another process may have filled. The head counts as just used, so its rows go first."""
        if self._head:
            self._head.store.close()
        self._head = None
        self._entry.touch(ABOUT)
        store.trim(store.limit_bytes())

    def _stored(self, batch: Batch) -> "Dense | None":
        values = self._entry.load(self._name_of(batch)) if self._about else None
        if values is None or not self.head_bytes:
            return values
        if self._head is None:
            from engine.compare.sources.head import LoadedHead

            if (head := self._entry.load_value(_HEAD, Head)) is None:
                self._about = self._has_room = None
                return None
            self._head = LoadedHead(head, self._source.name, self._source.context)
        return as_rows(self._head.logits(values))

    def _run(self, batch: Batch) -> tuple[Dense, np.ndarray | None]:
        if isinstance(self._source, ModelSource):
            return self._source.read_with_head_input(self._layout, batch)
        return self._source.read(self._layout, batch), None

    def _begin(self, rows: Dense, hidden: np.ndarray | None) -> bool:
        """Decide from the first batch what is stored, and tell whether all of the rows will fit."""
        source, head = self._source, None
        if isinstance(source, ModelSource) and hidden is not None:
            from engine.compare.sources.head import exact_head

            head = exact_head(source.forward.model, hidden, rows, source.context)
        head_bytes = head.weight.bits.nbytes if head else 0
        row_bytes = hidden[0].nbytes if head and hidden is not None else 4 * rows.shape[1]
        if not store.make_room(head_bytes + row_bytes * int(self._wanted.sum())):
            return False
        self._vouch()
        if head:
            self._entry.save_value(_HEAD, head)
        self._about = About(source.name, source.computed_in, head_bytes)
        self._entry.save_value(ABOUT, self._about)
        return True

    def _name_of(self, batch: Batch) -> str:
        """The shapes of the pass and of the batch count too, since they decide how sums are rounded."""
        layout = self._layout
        own = layout.rows_of(batch.sequence)
        together = sharing_a_pass(self._passes, batch.sequence)
        place_in_pass = batch.sequence - together.start
        parts = (
            [self.head_bytes > 0, place_in_pass, len(together), batch.rows.start - own.start, len(batch)],
            layout.tokens_to_run(batch.sequence),
            layout.prefix_length[own],
        )
        return f"{ROWS}-{len(batch)}-{hash_content([hash_tokens(b'', part) for part in parts])}"


def _way_of_computing(source: ModelSource | LlamaCppSource) -> list[object]:
    """List all that a reference's logits depend on, besides the tokens."""
    processor = platform.machine(), np.show_config(mode="dicts").get("SIMD Extensions")
    variables = {name: os.fsencode(value).hex() for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    common = [__version__, processor, variables, source.context.decode]
    if isinstance(source, ModelSource):
        import torch

        versions = [metadata.version(package) for package in source.packages]
        machine = source.context.device_label, torch.get_num_threads()
        return [*common, source.loaded_sha256, source.variant, source.dtype, versions, machine]
    build, own = source.build, {path.resolve() for path in source.model_files}
    # Whoever works on a kernel builds it again under the same version, and an adapter is retrained under its name.
    programs = [repr(full_state_of(path)) for path in build.library_files()]
    named = sorted({path.resolve() for path in paths_in(source.argument)} - own)
    adapters = [hash_file(path, Progress()) for path in named if path.is_file()]
    return [*common, source.fingerprint, source.settings, programs, list(build.devices), adapters]
