"""Every tensor is priced in every type: a sample of its rows is rounded, and the errors are weighed by column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from engine.compare.analysis.candidate import ModelName
from engine.compare.analysis.prices import Price, PricedTensor, PriceList, StockMix
from engine.compare.inputs.layout import Layout
from engine.compare.recipe import imatrix
from engine.compare.recipe.menu import CODEBOOK_TYPES, SAFE_TYPE, TYPES, Menu, read_pins
from engine.compare.recipe.quantizer import STOCK_MIXES, Quantizer
from engine.compare.sources.base import SourceContext, as_file
from engine.compare.sources.gguf_file import FLOAT_TYPES, GgufFile
from engine.compare.sources.gguf_weights import GgufWeightsSource
from engine.core.checkpoint import Checkpoint, keeping_units
from engine.core.errors import AnchorscopeError
from engine.core.files import read_bytes, user_path
from engine.core.wording import count

if TYPE_CHECKING:
    from engine.compare.recipe.sensitivity import Columns

_SAMPLED_ROWS, _CODEBOOK_ROWS = 32, 8  # of a matrix
_FEWEST_ROWS = 2  # of an expert. A tensor of one row is no matrix to llama-quantize
_PRICED_TYPES = *TYPES, "BF16", "F16"


def open_unquantised(argument: str, context: SourceContext) -> GgufWeightsSource:
    if not GgufWeightsSource.recognises(argument):
        found = "is not a GGUF file" if as_file(argument) or user_path(argument).is_dir() else "was not found"
        raise AnchorscopeError(
            f"{argument} {found}.",
            "Give the model's F16, BF16 or F32 file. llama.cpp's convert_hf_to_gguf.py makes one from a folder.",
        )
    source = GgufWeightsSource(argument, context)
    if not source.file.is_unquantised:
        raise AnchorscopeError(
            f"{source.file.path.name} is already quantised: it is {source.file.type_text}. "
            "Rounding it again would add to its errors, and hide them from the proof.",
            "Give the model's F16, BF16 or F32 file.",
        )
    return source


class Pricing:
    """Making one checks the pins and any importance matrix, so that they are refused before the long work."""

    def __init__(
        self, source: GgufWeightsSource, quantizer: Quantizer, given: Path | None, pins: Sequence[str]
    ) -> None:
        self._source, self._file, self._quantizer, self._given = source, source.file, quantizer, given
        self._progress, patterns = source.progress, read_pins(pins)
        changed = quantizer.stock_types(self._file, SAFE_TYPE)
        names = [name for name in self._file.tensors if name in changed]
        self._imatrix = read_bytes(given, imatrix.MAX_BYTES) if given else b""
        is_tied = "output.weight" not in self._file.tensors
        own = {name for name in names if is_tied or "embd" not in name}
        self.menu = Menu(self._file, names, imatrix.tensors_in(self._imatrix) if given else own, patterns)
        self.menu.pinned  # noqa: B018, as it refuses a pin that cannot be followed
        if given:
            self._try_imatrix(given)

    def run(self, layout: Layout, texts: str, checkpoint: Checkpoint | None) -> PriceList:
        """`texts` names what the rows are from."""
        from engine.compare.recipe.sensitivity import measure_sensitivity

        columns = measure_sensitivity(self._source, layout, checkpoint)
        if not self._given:
            self._imatrix = imatrix.write(self._quantizer.scratch / "own.gguf", columns, layout, texts)
            self._use_imatrix()
            self.menu = replace(self.menu, with_imatrix=imatrix.tensors_in(self._imatrix))
        kl = self._kl_by_type(columns, len(layout), checkpoint)
        weighed = f"the importance matrix {self._given.name}" if self._given else "an importance matrix from them"
        return PriceList(
            ModelName(self._source.files.name, None, self._source.loaded_sha256),
            tuple(self._priced(name, kl, is_known=name in columns) for name in self.menu.names),
            self.menu.fixed_bytes,
            tuple(self._stock_mixes(kl)),
            np.frombuffer(self._imatrix, np.uint8),
            len(layout),
            f"{count(len(layout), 'row')} of {texts}, with {weighed}",
            tuple(self._warnings(columns)),
        )

    def _use_imatrix(self) -> None:
        self._quantizer.use_imatrix("model" + imatrix.suffix_of(self._imatrix), self._imatrix)

    def _try_imatrix(self, given: Path) -> None:
        advice = "Give the file that llama-imatrix made from this model, or leave it out to have one made."
        covered = {name for name in self.menu.with_imatrix if name.startswith("blk.")}
        if not covered or covered - self._file.tensors.keys():
            raise AnchorscopeError(f"{given.name} is not an importance matrix of {self._file.path.name}.", advice)
        self._use_imatrix()
        try:
            self._errors(SAFE_TYPE, [name for name in self.menu.names if SAFE_TYPE in self.menu.types_of(name)])
        except AnchorscopeError as error:
            raise AnchorscopeError(
                f"{given.name} is damaged, or is of another model. {error.cause.rstrip('.')}.", advice
            ) from error

    def _kl_by_type(
        self, columns: Mapping[str, "Columns"], row_count: int, checkpoint: Checkpoint | None
    ) -> dict[str, dict[str, float]]:
        menu = self.menu
        self._progress.stage("Trying each type", len(_PRICED_TYPES))
        with keeping_units(checkpoint, "prices", dict[str, float]) as units:
            for place, kind in enumerate(_PRICED_TYPES):
                if place not in units.done:
                    names = [
                        name
                        for name in menu.names
                        if name in columns and kind != self._file.tensors[name].type
                        if kind in (*menu.types_of(name), menu.pinned.get(name))
                    ]
                    errors = self._errors(kind, names) if names else {}
                    weighed = {name: float(np.vdot(columns[name].sensitivity, errors[name])) for name in errors}
                    units.add(place, {name: kl / (2 * row_count) for name, kl in weighed.items() if np.isfinite(kl)})
                self._progress.advance()
        return {kind: units.done[place] for place, kind in enumerate(_PRICED_TYPES)}

    def _errors(self, kind: str, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Give each column's mean square error [experts, columns], as a share of its row's mean square weight."""
        from engine.models.gguf_loading import write_settings

        most = _CODEBOOK_ROWS if kind in CODEBOOK_TYPES else _SAMPLED_ROWS
        samples = {name: self._sample(name, most) for name in names}
        sample, rounded = self._quantizer.scratch / "sample.gguf", self._quantizer.scratch / "rounded.gguf"
        write_settings(self._file.metadata, samples, sample)
        written = self._quantizer.write(sample, rounded, SAFE_TYPE, dict.fromkeys(names, kind))
        file = GgufFile(rounded, [rounded], written.metadata, {tensor.name: tensor for tensor in written.tensors})
        errors = {}
        for name, values in samples.items():
            scales = np.square(values).mean(-1, keepdims=True)
            squares = np.square(file.numbers(name).reshape(values.shape) - values)
            errors[name] = (squares / np.where(scales > 0, scales, np.inf)).mean(-2)
        return errors

    def _sample(self, name: str, most: int) -> np.ndarray:
        """Every type is tried on the same first rows, so that their prices differ by little but the type."""
        stack = self._file.rows(name)
        chosen = np.random.default_rng(0).permutation(stack.shape[1])[: max(_FEWEST_ROWS, most // len(stack))]
        return self._file.widened(name, stack[:, chosen])

    def _priced(self, name: str, kl: Mapping[str, Mapping[str, float]], *, is_known: bool) -> PricedTensor:
        menu, tensor = self.menu, self._file.tensors[name]
        kinds = menu.types_of(name)
        if name in menu.pinned:
            kinds = [menu.pinned[name]]
        elif is_known:
            kinds = [kind for kind in kinds if kind == tensor.type or name in kl[kind]]
        else:
            kinds = [SAFE_TYPE if SAFE_TYPE in kinds else tensor.type]
        prices = (Price(kind, menu.bytes_of(name, kind), kl.get(kind, {}).get(name, 0.0)) for kind in kinds)
        return PricedTensor(name, tensor.elements, tuple(prices), name in menu.pinned)

    def _stock_mixes(self, kl: Mapping[str, Mapping[str, float]]) -> Iterator[StockMix]:
        """Those that need more of the importance matrix than there is are left out."""
        self._progress.stage("Pricing the stock files", len(STOCK_MIXES))
        for mix in STOCK_MIXES:
            types = self._quantizer.stock_types(self._file, mix)
            if all(kind in (*self.menu.types_of(name), *FLOAT_TYPES) for name, kind in types.items()):
                total = sum(kl.get(kind, {}).get(name, 0.0) for name, kind in types.items())
                yield StockMix(mix, self.menu.size_of(types), total)
            self._progress.advance()

    def _warnings(self, columns: Mapping[str, "Columns"]) -> Iterator[str]:
        if unknown := [name for name in self.menu.names if name not in columns and name not in self.menu.pinned]:
            yield (
                f"{count(len(unknown), 'tensor')}, such as {unknown[0]}, could not be priced and stay at {SAFE_TYPE}. "
                "A pin gives them another type."
            )
        layered = (name for name in self.menu.names if name.startswith("blk.") and name in columns)
        if lacking := [name for name in layered if name not in self.menu.with_imatrix]:
            yield f"The importance matrix lacks {count(len(lacking), 'tensor')}, such as {lacking[0]}."
        if idle := sum(int((found.counts == 0).sum()) for found in columns.values() if len(found.counts) > 1):
            yield f"The text never used {idle:,} of the experts' matrices, which count for nothing. Give more text."
