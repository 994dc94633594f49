"""Exceptions mean "could not run". What a finished check found is data: see `findings`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from engine.core.redaction import without_credentials

_MAIN_MEMORY_SIGNS = "out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc", "unable to mmap"
_GPU_MEMORY_SIGNS = (
    *("cuda out of memory", "cuda error: out of memory", "[cuda]: out of memory", "status_alloc_failed"),
    *("mps backend out of memory", "invalid buffer size"),
)


class AnchorscopeError(Exception):
    """An error says what was found, and what the user can do next. It never quotes a key or password."""

    def __init__(self, cause: str, next_step: str = "") -> None:
        cause, next_step = without_credentials(cause), without_credentials(next_step)
        super().__init__(cause, next_step)
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause} {self.next_step}".strip()


class ConsentNeeded(AnchorscopeError):
    """The job would download a model or may not fit in memory, and its caller wanted to be asked first."""


class Fault(AnchorscopeError):
    """The machine let the job down, as by running out of memory. The same request may succeed if it is tried again."""


class Cancelled(BaseException):
    """The user stopped the job. Like KeyboardInterrupt, it passes through libraries' `except Exception`."""


def too_new(name: str, version: int) -> AnchorscopeError:
    return AnchorscopeError(
        f"{name} has format version {version}, which is newer than this program.", "Upgrade Anchorscope."
    )


def explain(error: BaseException) -> AnchorscopeError:
    """Put any exception in words for the user, keeping their mistakes apart from our bugs."""
    if isinstance(error, AnchorscopeError):
        return error
    if is_out_of_memory(error):
        return Fault("The job ran out of memory.", "Free some, or use a shorter context or another device.")
    if isinstance(error, FileNotFoundError) and error.filename:
        return AnchorscopeError(f"{error.filename} does not exist.", "Check the path.")
    if isinstance(error, OSError) and error.strerror:
        return AnchorscopeError(
            f"{error.filename or 'A file'} could not be used: {error.strerror}.",
            "Check the path, its permissions and the free space.",
        )
    return AnchorscopeError(
        f"Unexpected {type(error).__name__}: {first_line(error)}",
        "This may be a bug in Anchorscope. Report it with what `anchorscope diagnostics` prints.",
    )


@contextmanager
def explaining() -> Iterator[None]:
    """Raise a missing file or a full memory as an `AnchorscopeError`, for Python callers. A bug stays what it is."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or is_out_of_memory(error):
            raise explain(error) from error
        cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        if without_credentials(cause) != cause:  # a library quoted a password, which the caller's traceback would print
            raise error from None
        raise


def is_out_of_memory(error: BaseException) -> bool:
    """torch has an exception type of its own only for the tensors that it allocates on a CUDA device."""
    signs = (*_MAIN_MEMORY_SIGNS, *_GPU_MEMORY_SIGNS)
    is_ours = isinstance(error, AnchorscopeError)
    return isinstance(error, MemoryError) or (not is_ours and any(sign in str(error).lower() for sign in signs))


def is_out_of_gpu_memory(error: BaseException) -> bool:
    return any(sign in str(error).lower() for sign in _GPU_MEMORY_SIGNS)


def first_line(error: BaseException) -> str:
    """Return the opening line of a library's message, as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:! ") + "."
