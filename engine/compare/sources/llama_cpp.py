"""A GGUF file is run by llama.cpp's own kernels, given as `llama.cpp:FILE [--build FOLDER] [llama.cpp's arguments]`."""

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

from engine.compare.analysis.trajectories import RECORDED_TOKENS, TRAJECTORY_TOKENS, Continuation
from engine.compare.inputs.layout import Batch, Layout
from engine.compare.inputs.vocabulary import Vocabulary
from engine.compare.sources.base import LogitSource, Noise, SourceContext, as_file
from engine.compare.sources.conventions import Conventions, conventions_of_gguf
from engine.compare.sources.gguf_file import GgufFile, GgufVocabulary, LlamaVocabulary, model_stem
from engine.compare.sources.llama_process import LlamaProcess
from engine.compare.sources.llama_programs import LlamaBuild
from engine.core.errors import AnchorscopeError
from engine.core.results import Input
from engine.models.conventions import gguf_tokenizer
from engine.models.hub_cache import pinned_name
from engine.models.hub_gguf import gguf_path
from engine.models.memory import free_memory
from engine.models.placement import memory_needed

PREFIX = "llama.cpp:"

_MICRO_BATCH = ("-ub", "--ubatch-size")
_DEVICE = ("--device", "-dev")
_DEFAULT_MICRO_BATCH = 512
_BLAS_TOKENS = 32
_NOT_SETTINGS = {
    *("-m", "--model", "-mu", "--model-url", "-dr", "--docker-repo", "-hf", "-hfr", "--hf-repo", "-hff", "--hf-file"),
    *("-h", "--help", "--usage", "--version", "--list-devices"),
}
_OVERRIDE_TYPES: dict[str, Callable[[str], object]] = {"int": int, "float": float, "bool": "true".__eq__, "str": str}
# Each flag's key after the architecture's name, and how its value is read.
_ROPE_FLAGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "--rope-freq-base": ("rope.freq_base", float),
    "--rope-scaling": ("rope.scaling.type", str),
    "--rope-scale": ("rope.scaling.factor", float),
    "--rope-freq-scale": ("rope.scaling.factor", lambda value: 1 / float(value)),
    "--yarn-orig-ctx": ("rope.scaling.original_context_length", int),
}


def readings_of(argument: str) -> list[tuple[str, str]]:
    """List the ways to split an argument into a file and flags. A path may itself hold what looks like a flag."""
    rest = argument.removeprefix(PREFIX).strip()
    return [(rest, ""), *((rest[: flag.start()], rest[flag.start() :]) for flag in re.finditer(r"\s+-", rest))]


def _parse(argument: str) -> tuple[str, str | None, list[str]]:
    """Split an argument into the file, the build's folder and llama.cpp's arguments. The file may have spaces."""
    readings = readings_of(argument)
    shortest = min(readings, key=lambda reading: len(reading[0]))
    file, flags = next((reading for reading in readings if as_file(reading[0])), shortest)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--build", action="append", default=[])
    try:
        known, others = parser.parse_known_args(shlex.split(flags.replace("\\", "/") if os.name == "nt" else flags))
    except (ValueError, argparse.ArgumentError) as error:
        raise AnchorscopeError(
            f"The arguments in {argument!r} cannot be read: {error}.", "Check their quotes."
        ) from error
    if len(set(known.build)) > 1:
        raise AnchorscopeError(f"--build was given twice, as {' and as '.join(known.build[:2])}.", "Give it once.")
    if refused := [word for word in others if word.replace("_", "-") in _NOT_SETTINGS]:
        raise AnchorscopeError(
            f"{refused[0]} would make llama.cpp do something other than run {Path(file).name}.",
            f"Leave it out. The model is the file that follows “{PREFIX}”.",
        )
    return file, next(iter(known.build), None), others


class LlamaCppSource(LogitSource):
    offered_as = f"{PREFIX}FILE.gguf"
    width: int
    vocabulary: LlamaVocabulary

    def __init__(self, argument: str, context: SourceContext) -> None:
        super().__init__(argument, context)
        file, folder, self._own_arguments = _parse(argument)
        self.build = LlamaBuild(folder, self.progress, context.cleanup)
        path = gguf_path(file, context.compute, self.progress)
        self.name = f"{model_stem(path)} ({' '.join(['llama.cpp', *self._own_arguments])})"
        self._file = GgufFile.read(path, self.progress)
        self.build.libraries()  # so that a build without them is refused at once
        self._running = context.cleanup.enter_context(ExitStack())
        self._next_row: int | None = None  # of the layout: what the process would give next
        self.computed_in = f"llama.cpp {self.build.version}"
        self.size_bytes = sum(part.stat().st_size for part in self._file.parts)
        self.storage = self._file.storage

    @classmethod
    def recognises(cls, argument: str) -> bool:
        return argument.startswith(PREFIX)

    def prepare(self) -> None:
        self.vocabulary = LlamaVocabulary(self._file, self.build)
        self.width = self.vocabulary.width
        self.context_limit = self._file.setting("context_length")

    @property
    def model_files(self) -> list[Path]:
        return self._file.parts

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
        longest = int(layout.prefix_length.max())
        self._context_length = max([longest, *(len(prompt) + TRAJECTORY_TOKENS for prompt in prompts)])
        self._note_blas()
        if self.context.decode and self._micro_batch > 1:
            self.context.warn(f"{self.name} was not fed token by token, because its own micro-batch size was given.")
        self.description = (
            f"{pinned_name(self._file.path)}, {self._file.type_text}, "
            f"on the kernels of llama.cpp {self.build.version} with {shlex.join(self.settings)}"
        )

    def process_memory(self) -> tuple[int, int]:
        assert self.size_bytes is not None
        logits = 4 * self.width * min(self._micro_batch, self._context_length)
        on_gpus = 0 if self._is_kept_on_cpu else sum(self.build.devices.values())
        compute = self.context.compute
        return int(memory_needed(self.size_bytes)) + logits, on_gpus or free_memory(compute.max_memory, compute.sharers)

    def load(self) -> None:
        if not self.is_loaded:
            self.progress.stage(f"Loading {self.name}")
            arguments = ["-m", self._file.path.absolute(), *self.settings]
            shape = min(self.batch_rows, self._context_length), self.width
            self._process = LlamaProcess(self.name, self.build, arguments, shape, self.progress, self._running)
            self._next_row, self.is_loaded = None, True
        if self._process.width != self.width:
            raise AnchorscopeError(f"{self.name} gives {self._process.width:,} logits for {self.width:,} tokens.")
        if self._process.context_length < self._context_length:
            raise AnchorscopeError(
                f"The input needs {self._context_length:,} tokens of context, "
                f"and {self.name} has {self._process.context_length:,}.",
                "Leave -c and -np out of its arguments, or use shorter sequences.",
            )

    def unload(self) -> None:
        self._running.close()
        del self._process
        self.is_loaded = False

    def read(self, layout: Layout, batch: Batch) -> np.ndarray:
        own = layout.rows_of(batch.sequence)
        row, self._next_row = self._next_row, None  # a read that fails half way leaves the process anywhere
        if row is None or not own.start < row <= batch.rows.start:
            self._process.start(layout.tokens_to_run(batch.sequence).tolist(), (layout.prefix_length[own] - 1).tolist())
            row = own.start
        logits = self._process.take(len(batch), skip=batch.rows.start - row)
        self._next_row = batch.rows.stop
        return logits

    def continue_greedily(self, prompt: Sequence[int], token_count: int) -> Continuation:
        self._next_row = None
        self._process.start(prompt, [len(prompt) - 1])
        tokens: list[int] = []
        scores = []
        for _ in range(token_count):
            [logits] = self._process.append(tokens[-1]) if tokens else self._process.take(1)
            likeliest = np.argsort(-logits, kind="stable")[:RECORDED_TOKENS].tolist()  # a tie goes to the lowest id
            tokens.append(likeliest[0])
            scores.append({token: float(logits[token]) for token in likeliest if np.isfinite(logits[token])})
            self.progress.advance()
        return Continuation(tokens, scores)

    def identify(self, role: str) -> Input:
        return self._file.identify(role, self.progress)

    @property
    def fingerprint(self) -> str:
        return f"llama.cpp {self.build.version}, {super().fingerprint}"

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
    def settings(self) -> list[str]:
        """Give llama.cpp's arguments: our defaults, and then the user's, which replace them."""
        compute = self.context.compute
        ours = {
            ("-c", "--ctx-size"): self._context_length,
            ("-b", "--batch-size"): self._context_length,
            _MICRO_BATCH: self._micro_batch,
            ("-t", "--threads"): compute.threads,
            _DEVICE: "none" if compute.device == "cpu" else None,
        }
        kept = [
            (flags[0], str(value))
            for flags, value in ours.items()
            if value and not set(flags) & set(self._own_arguments)
        ]
        return [*chain.from_iterable(kept), *self._own_arguments]

    @property
    def _is_kept_on_cpu(self) -> bool:
        return any(flag in _DEVICE and value == "none" for flag, value in pairwise(self.settings))

    def _note_blas(self) -> None:
        """Warn if BLAS will run on dequantised weights, which a user who asked for the kernels would not expect."""
        devices = list(self.build.devices)
        on_cpu = devices == ["BLAS"] or ("BLAS" in devices and self._is_kept_on_cpu)
        if on_cpu and self._file.main_type != "F32" and min(self._micro_batch, self._context_length) >= _BLAS_TOKENS:
            self.context.warn(
                f"This llama.cpp sends batches of {_BLAS_TOKENS} or more tokens to BLAS with widened weights, "
                f"so {self.name} shows little more than its weights. Add -ub 16 to run the quantised kernels."
            )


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
