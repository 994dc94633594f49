"""A GGUF file is run by llama.cpp's own kernels, given as `llama.cpp:FILE [--build FOLDER] [llama.cpp's arguments]`.

`llama-results` gives the float32 logits of a whole sequence in one pass, but takes text. Where that text does not come
back as the same tokens, as with a chat's control tokens, a private `llama-server` is fed the ids one at a time instead.
Both are exact; the second is much slower, and gives log-probs rather than logits.
"""

import argparse
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from engine.compare.analysis.trajectories import TRAJECTORY_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.kernels.rows import LogProbs
from engine.compare.sources.base import LogitSource, Noise, SourceContext, as_file
from engine.compare.sources.conventions import Conventions, conventions_of_gguf
from engine.compare.sources.gguf_file import GgufFile, GgufVocabulary, LlamaVocabulary, model_stem
from engine.compare.sources.llama_programs import LlamaBuild
from engine.compare.sources.server import ServerClient
from engine.compare.sources.stored_array import RowReader, StoredArray
from engine.core.errors import AnchorscopeError
from engine.core.files import user_path
from engine.core.output import announce_disk_use
from engine.core.results import Input
from engine.core.wording import short_path
from engine.models.conventions import gguf_tokenizer

PREFIX = "llama.cpp:"

_UNDERFLOW = -104.0  # the server's float32 probabilities end here
_CONTEXT_MARGIN = 16  # the text may come back as a few more tokens
_MICRO_BATCH = ("-ub", "--ubatch-size")
_DEFAULT_MICRO_BATCH = 512
_BLAS_TOKENS = 32
_OVERRIDE_TYPES: dict[str, Callable[[str], object]] = {"int": int, "float": float, "bool": "true".__eq__, "str": str}
# Each flag's key after the architecture's name, and how its value is read.
_ROPE_FLAGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "--rope-freq-base": ("rope.freq_base", float),
    "--rope-scaling": ("rope.scaling.type", str),
    "--rope-scale": ("rope.scaling.factor", float),
    "--rope-freq-scale": ("rope.scaling.factor", lambda value: 1 / float(value)),
    "--yarn-orig-ctx": ("rope.scaling.original_context_length", int),
}


def _parse(argument: str) -> tuple[Path, str | None, list[str]]:
    """Split an argument into the file, the build's folder and llama.cpp's arguments. The file may have spaces."""
    rest = argument.removeprefix(PREFIX).strip()
    ends = [match.start() for match in re.finditer(r"\s+-", rest)]
    end = next((end for end in (len(rest), *ends) if as_file(rest[:end])), min([*ends, len(rest)]))
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--build", action="append", default=[])
    try:
        known, others = parser.parse_known_args(
            shlex.split(rest[end:].replace("\\", "/") if os.name == "nt" else rest[end:])
        )
    except (ValueError, argparse.ArgumentError) as error:
        raise AnchorscopeError(
            f"The arguments in {argument!r} cannot be read: {error}.", "Check their quotes."
        ) from error
    if len(set(known.build)) > 1:
        raise AnchorscopeError(f"--build was given twice, as {' and as '.join(known.build[:2])}.", "Give it once.")
    return user_path(rest[:end]), next(iter(known.build), None), others


class LlamaCppSource(LogitSource):
    offered_as = f"{PREFIX}FILE.gguf"
    width: int
    vocabulary: LlamaVocabulary

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        path, folder, self._own_arguments = _parse(argument)
        self.name = f"{model_stem(path)} ({' '.join(['llama.cpp', *self._own_arguments])})"
        self._build = LlamaBuild(folder, self.progress, context.cleanup)
        self._file = GgufFile.read(path, self.progress)
        self._version = self._build.version()
        self._sequence: int | None = None  # the last one run
        self._logits: StoredArray | None = None  # of that sequence, if it could be given as text
        self.size_bytes = sum(part.stat().st_size for part in self._file.parts)
        self.storage = self._file.storage

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return argument.startswith(PREFIX)

    def prepare(self) -> None:
        self.vocabulary = LlamaVocabulary(self._file, self._build)
        self.width = self.vocabulary.width
        self.context_limit = self._file.setting("context_length")

    @cached_property
    def conventions(self) -> Conventions:
        return conventions_of_gguf(self._as_run.metadata, self._file.headers)

    def own_tokenizers(self) -> list[Vocabulary]:
        """llama-tokenize takes no overrides, so a pre-tokenizer that the arguments name is run without it."""
        written, run = (gguf_tokenizer.pre_tokenizer_of(file.metadata) for file in (self._file, self._as_run))
        if written == run or not gguf_tokenizer.can_build(self._as_run.metadata):
            return super().own_tokenizers()
        return [GgufVocabulary(self._as_run)]

    @cached_property
    def _as_run(self) -> GgufFile:
        return replace(self._file, metadata=_with_overrides(self._file, self._own_arguments))

    def check(self, layout: Layout, prompts: Sequence[Sequence[int]]) -> None:
        super().check(layout, prompts)
        longest = int(np.diff(layout.offsets).max())
        self._context_length = (
            max([longest, *(len(prompt) + TRAJECTORY_TOKENS for prompt in prompts)]) + _CONTEXT_MARGIN
        )
        self._note_blas()
        self.description = (
            f"{short_path(self._file.path)}, {self._file.type_text}, "
            f"on the kernels of llama.cpp {self._version} with {shlex.join(self._settings)}"
        )
        announce_disk_use(
            self._build.scratch,
            4 * self.width * longest,
            f"The logits of {self.name}, one sequence at a time,",
            self.progress,
        )

    def read(self, layout: Layout, batch: Batch) -> np.ndarray | LogProbs:
        tokens, lengths = layout.tokens_of(batch.sequence), layout.prefix_length[batch.rows]
        if self._sequence != batch.sequence:
            self._sequence = None  # a run that fails half way has spoilt the last one's file
            self._logits = self._run_whole(tokens, len(layout.tokens_to_run(batch.sequence)))
            self._sequence = batch.sequence
        if self._logits:
            with ExitStack() as cleanup:  # Windows could not replace the file while it is open
                span = RowReader(self._logits, cleanup).read(slice(int(lengths[0]) - 1, int(lengths[-1])))
            return np.asarray(span[lengths - lengths[0]])
        self.context.warn(
            f"{self.name} could not take some sequences as text, "
            "so they were fed token by token through llama-server. They have no logit gap."
        )
        rows = np.full((len(batch), self.width), _UNDERFLOW, np.float32)
        for row, length in zip(rows, lengths.tolist(), strict=True):
            self.progress.check()
            logprobs = self._server.next_logprobs(tokens[:length].tolist(), self.width, use_cache=True)
            row[list(logprobs)] = list(logprobs.values())
        return LogProbs(rows)

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        return self._server.continue_greedily(prompt, token_count, self.progress)

    def identify(self, role: str) -> Input:
        return self._file.identify(role, self.progress)

    @property
    def fingerprint(self) -> str:
        return f"llama.cpp {self._version}, {super().fingerprint}"

    def for_noise_floor(self, noise: Noise) -> LogitSource:
        """Run in micro-batches of another size, on the same side of the size at which BLAS takes over."""
        if noise != "batch":
            return super().for_noise_floor(noise)
        size = self._micro_batch
        other = (7 if size != 7 else 8) if size < _BLAS_TOKENS else (37 if size != 37 else 41)
        return LlamaCppSource(f"{self.argument} -ub {other}", self.context)

    @property
    def _micro_batch(self) -> int:
        sizes = [value for flag, value in pairwise(self._own_arguments) if flag in _MICRO_BATCH and value.isdecimal()]
        if sizes:
            return int(sizes[-1])
        return 1 if self.context.decode else _DEFAULT_MICRO_BATCH

    @property
    def _settings(self) -> list[str]:
        """Give llama.cpp's arguments: our defaults, and then the user's, which replace them."""
        compute = self.context.compute
        ours = {
            ("-c", "--ctx-size"): self._context_length,
            ("-b", "--batch-size"): self._context_length,
            _MICRO_BATCH: self._micro_batch,
            ("-t", "--threads"): compute.threads,
            ("--device", "-dev"): "none" if compute.device == "cpu" else None,
        }
        kept = [
            (flags[0], str(value))
            for flags, value in ours.items()
            if value and not set(flags) & set(self._own_arguments)
        ]
        return [*chain.from_iterable(kept), *self._own_arguments]

    def _note_blas(self) -> None:
        """Warn if BLAS will run on dequantised weights, which a user who asked for the kernels would not expect."""
        devices = self._build.devices()
        on_cpu = devices == ["BLAS"] or ("BLAS" in devices and "none" in self._settings)
        if on_cpu and self._file.main_type != "F32" and min(self._micro_batch, self._context_length) >= _BLAS_TOKENS:
            self.context.warn(
                f"This llama.cpp sends batches of {_BLAS_TOKENS} or more tokens to BLAS with widened weights, "
                f"so {self.name} shows little more than its weights. Add -ub 16 to run the quantised kernels."
            )

    @cached_property
    def _server(self) -> ServerClient:
        return self._build.serve(["-m", self._file.path, *self._settings])

    def _run_whole(self, tokens: np.ndarray, needed: int) -> StoredArray | None:
        """Run a sequence into the results file, or give None if its first `needed` tokens cannot be given as text."""
        import gguf

        text = self.vocabulary.text_of(tokens.tolist()).decode(errors="ignore")
        wanted = tokens[:needed].tolist()
        if not (text and self._build.has("llama-results")):
            return None
        # The tokenizer alone is cheap, and spares a wasted pass of the model.
        expected = self.vocabulary.leading + self.vocabulary.encode(text, control=False)
        if expected[:needed] != wanted or len(expected) > self._context_length:
            return None
        (prompt := self._build.scratch / "prompt").write_bytes(text.encode())
        (results := self._build.scratch / "results.gguf").unlink(missing_ok=True)
        self._build.run(
            "llama-results", ["-m", self._file.path, *self._settings, "-bf", prompt, "--no-escape", "-o", results]
        )
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(results).tensors}
        if tensors["tokens"].data[:needed].tolist() != wanted:
            return None
        return StoredArray(results, (needed, self.width), np.dtype("<f4"), int(tensors["logits"].data_offset))


def _with_overrides(file: GgufFile, arguments: Sequence[str]) -> dict[str, Any]:
    """Give the file's metadata as llama.cpp's arguments change it."""
    metadata = dict(file.metadata)
    for flag, value in pairwise(arguments):
        with suppress(KeyError, ValueError, ZeroDivisionError):  # llama.cpp itself says what is wrong with those
            if flag == "--override-kv":
                for override in value.split(","):
                    key, _, typed = override.partition("=")
                    kind, _, text = typed.partition(":")
                    metadata[key] = _OVERRIDE_TYPES[kind](text)
            elif flag in _ROPE_FLAGS:
                key, read = _ROPE_FLAGS[flag]
                metadata[f"{file.architecture}.{key}"] = read(value)
    return metadata
