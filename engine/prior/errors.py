"""The prior's errors carry the names that the car-topology crate gives them."""

from typing import Literal

from engine.core.errors import AnchorscopeError

ErrorCode = Literal[
    "TeamTooSmall",
    "NotSquare",
    "BadEdge",
    "SizeMismatch",
    "QueryDimMismatch",
    "EmptyCodebook",
    "NoRecords",
    "BadConfig",
]


def prior_error(code: ErrorCode, cause: str, next_step: str = "Correct the file.") -> AnchorscopeError:
    return AnchorscopeError(f"{cause} ({code}).", next_step)
