"""Numeric loops are compiled with numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*liberties: str) -> Callable[[Function], Function]:
    """Compile on first use, cache on disk and release the GIL. `liberties` are LLVM's fast-math flags."""
    decorator: Callable[[Function], Function] = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath=set(liberties)
    )
    return decorator
