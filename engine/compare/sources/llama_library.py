"""A child process loads one model through a llama.cpp build's own libraries, and gives the logits of token ids.

The build's argument parser makes the settings, so every argument means what it does to llama.cpp's programs. The
settings are never looked into, since their layout changes from week to week. The name of a C++ function spells out its
types, so a build with another signature is refused before anything is called.

This runs as a script, on the standard library. A request is a line of JSON, and a reply is a line of numbers. The
logits are put into memory that both processes have mapped.
"""

import ctypes
import json
import mmap
import os
import sys
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_void_p
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

UNKNOWN_INTERFACE = 3  # an exit status; the last line of the log says why
FAILED = 1

_ERROR_LEVEL = 4  # of ggml's log
_ROOM = 2**20  # bytes, for an object that takes a few thousand
# Each function's names, as GCC and Clang spell them and then as Microsoft's compiler does. In the builds that have it,
# the last `bool` is to be false, and a function without it never sees it.
_SPELLINGS = {
    "common_preset_context": (
        "_ZN21common_preset_contextC1E13llama_exampleb",
        "_ZN21common_preset_contextC1E13llama_example",
        "??0common_preset_context@@QEAA@W4llama_example@@_N@Z",
        "??0common_preset_context@@QEAA@W4llama_example@@@Z",
    ),
    "common_params_parse": (
        "_Z19common_params_parseiPPcR13common_params13llama_examplePFviS0_E",
        "?common_params_parse@@YA_NHPEAPEADAEAUcommon_params@@W4llama_example@@P6AXH0@Z@Z",
    ),
    "common_init_from_params": (
        "_Z23common_init_from_paramsR13common_params",
        "_Z23common_init_from_paramsR13common_paramsb",
        *(
            "?common_init_from_params@@YA?AV?$unique_ptr@Ucommon_init_result@@"
            f"U?$default_delete@Ucommon_init_result@@@std@@@std@@AEAUcommon_params@@{last}@Z"
            for last in ("", "_N")
        ),
    ),
    "common_init_result::context": (
        "_ZN18common_init_result7contextEv",
        "?context@common_init_result@@QEAAPEAUllama_context@@XZ",
    ),
}


class _Batch(ctypes.Structure):
    _fields_ = (
        ("n_tokens", c_int),
        *((name, c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
        ("later", c_void_p * 8),  # so that any field that a newer build has added is 0
    )


class _Returned(ctypes.Structure):
    """It is too large for registers, so a function writes its result here, as it does with any C++ object."""

    _fields_ = (("words", c_void_p * 32),)


_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, and then the arguments
    "common_preset_context": (None, c_void_p, c_int, c_bool),
    "common_params_parse": (c_bool, c_int, POINTER(c_char_p), c_void_p, c_int, c_void_p),
    "common_init_from_params": (_Returned, c_void_p, c_bool),
    "common_init_result::context": (c_void_p, c_void_p),
    "llama_log_set": (None, c_void_p, c_void_p),
    "llama_backend_init": (None,),
    "llama_batch_init": (_Returned, c_int, c_int, c_int),
    "llama_get_model": (c_void_p, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_vocab_n_tokens": (c_int, c_void_p),
    "llama_n_ctx_seq": (c_int, c_void_p),
    "llama_n_ubatch": (c_int, c_void_p),
    "llama_get_memory": (c_void_p, c_void_p),
    "llama_memory_clear": (None, c_void_p, c_bool),
    "llama_decode": (c_int, c_void_p, _Batch),
    "llama_get_logits_ith": (c_void_p, c_void_p, c_int),
}


class _Model:
    def __init__(self, libraries: list[str], programs: str, arguments: list[str]) -> None:
        self._call = call = _functions([_opened(path) for path in libraries])
        _check_batch(call)
        self._settings = _parsed(call, programs, arguments)
        self._logger = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(_log_errors)  # it must outlive every call
        call["llama_log_set"](self._logger, None)
        call["llama_backend_init"]()
        loaded = call["common_init_from_params"](self._settings, False).words[0]
        self._context = call["common_init_result::context"](loaded) or _end(FAILED, "failed to load the model")
        self.width: int = call["llama_vocab_n_tokens"](
            call["llama_model_get_vocab"](call["llama_get_model"](self._context))
        )
        self.context_length: int = call["llama_n_ctx_seq"](self._context)

    def forget(self) -> None:
        self._call["llama_memory_clear"](self._call["llama_get_memory"](self._context), True)

    def rows(self, tokens: list[int], positions: set[int]) -> Iterator[Any]:
        """Feed the tokens a micro-batch at a time, so that no more logits than those exist at once."""
        step = self._call["llama_n_ubatch"](self._context)
        for start in range(0, len(tokens), step):
            fed = tokens[start : start + step]
            wanted = [start + place in positions for place in range(len(fed))]
            ids, outputs = (c_int * len(fed))(*fed), (ctypes.c_int8 * len(fed))(*wanted)
            batch = _Batch(len(fed), ctypes.addressof(ids), logits=ctypes.addressof(outputs))
            if status := self._call["llama_decode"](self._context, batch):
                _end(FAILED, f"failed to decode, with status {status}")
            for place in (place for place, is_wanted in enumerate(wanted) if is_wanted):
                address = self._call["llama_get_logits_ith"](self._context, place)
                yield (ctypes.c_float * self.width).from_address(address or _end(FAILED, "failed to give logits"))


def _log_errors(level: int, text: bytes, _: object) -> None:
    """llama.cpp's own log does not show which line is the error."""
    if level == _ERROR_LEVEL:
        os.write(2, b"error: " + text)


def _opened(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    except OSError as error:
        _end(UNKNOWN_INTERFACE, f"its library cannot be loaded ({error})")


def _functions(libraries: list[ctypes.CDLL]) -> dict[str, Any]:
    functions = {}
    for name, (result, *arguments) in _SIGNATURES.items():
        found = (one[spelt] for one in libraries for spelt in _SPELLINGS.get(name, [name]) if hasattr(one, spelt))
        if (function := next(found, None)) is None:
            _end(UNKNOWN_INTERFACE, f"it has no function {name} with a known signature")
        function.restype, function.argtypes = result, arguments
        functions[name] = function
    return functions


def _check_batch(call: dict[str, Any]) -> None:
    """A new batch has every array but the embeddings, which shows where its fields lie."""
    words = call["llama_batch_init"](1, 0, 1).words
    if [place for place in range(1, 7) if words[place]] != [1, 3, 4, 5, 6]:
        _end(UNKNOWN_INTERFACE, "its llama_batch has other fields")


def _parsed(call: dict[str, Any], programs: str, arguments: list[str]) -> Any:
    """The settings' own constructor is not exported. A preset context starts with them, and then refers to them."""
    settings, folder = (c_void_p * (_ROOM // ctypes.sizeof(c_void_p)))(), Path.cwd()
    words = [word.encode(errors="surrogateescape") for word in ("anchorscope", *arguments)]
    os.chdir(programs)  # llama.cpp loads its backends from the current folder, which may be a downloaded model's
    call["common_preset_context"](settings, 0, False)
    if ctypes.addressof(settings) not in settings[:]:
        _end(UNKNOWN_INTERFACE, "its common_preset_context does not start with the default settings")
    if not call["common_params_parse"](len(words), (c_char_p * (len(words) + 1))(*words), settings, 0, None):
        _end(FAILED, "failed to read the arguments")
    os.chdir(folder)
    return settings


def _end(status: int, reason: str) -> NoReturn:
    os.write(2, f"{reason}\n".encode())
    os._exit(status)


def _serve() -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # what llama.cpp prints belongs in the log
    requests = map(json.loads, sys.stdin)
    opening = next(requests)
    with Path(opening.pop("shared")).open("r+b") as file:
        shared = mmap.mmap(file.fileno(), 0)
    model = _Model(**opening)
    rows = model.rows([], set())
    os.write(replies, b"%d %d\n" % (model.width, model.context_length))
    for request in requests:
        if request["restart"]:
            model.forget()
        if request["tokens"]:
            rows = model.rows(request["tokens"], set(request["positions"]))
        shared.seek(0)
        written = sum(map(shared.write, islice(rows, request["skip"], request["skip"] + request["count"])))
        os.write(replies, b"%d\n" % written)


if __name__ == "__main__":
    _serve()
