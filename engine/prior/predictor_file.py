"""The predictor file is in the format of the car-topology crate, and holds no graphs, task ids or encoder name."""

from typing import Annotated, Any

import msgspec
import numpy as np

from engine.core import jsonio
from engine.core.errors import AnchorscopeError
from engine.core.wording import count
from engine.prior.errors import prior_error
from engine.prior.method.heads import Predictor, in_batches
from engine.prior.vectors import as_float32

TOLERANCE = 1e-3  # by which a norm or a sum may miss 1


class _Condition(msgspec.Struct):
    direction: list[float]
    has_direction: bool
    soft_target: list[float]


class _PredictorFile(msgspec.Struct):
    conditions: list[_Condition]
    codes: Annotated[int, msgspec.Meta(ge=0)]
    query_dim: Annotated[int, msgspec.Meta(ge=0)]
    temperature: float


def dump_predictor(predictor: Predictor) -> bytes:
    conditions = []
    for anchors in in_batches(np.arange(len(predictor.directions))):  # as Python's floats, all would take much memory
        directions, targets = _shortest(predictor.directions[anchors]), _shortest(predictor.soft_targets[anchors])
        fields = zip(directions, predictor.has_direction[anchors].tolist(), targets, strict=True)
        conditions += [msgspec.Raw(msgspec.json.encode(_Condition(*condition))) for condition in fields]
    [temperature] = _shortest(np.array([predictor.temperature], np.float32))
    sizes = {"codes": predictor.code_count, "query_dim": predictor.width}
    return msgspec.json.encode({"conditions": conditions, **sizes, "temperature": temperature}) + b"\n"


def parse_predictor(value: Any, where: str) -> Predictor:
    """Read a predictor. The crate's checks come first and in its order, followed by our own checks of the values."""
    try:
        file = jsonio.convert(value, _PredictorFile, where)
    except AnchorscopeError as error:
        raise prior_error("BadConfig", error.cause.removesuffix(".")) from error
    if file.codes == 0:
        raise prior_error("EmptyCodebook", f"{where} has no codes")
    if not file.conditions:
        raise prior_error("NoRecords", f"{where} has no condition")
    temperature = float(as_float32([file.temperature], f"{where}: temperature")[0])
    for index, condition in enumerate(file.conditions):
        if (found := len(condition.soft_target)) != file.codes:
            raise prior_error("BadConfig", f"{where}: soft_target {index} has {found} entries for {file.codes} codes")
        if (found := len(condition.direction)) != file.query_dim:
            raise prior_error(
                "QueryDimMismatch", f"{where}: direction {index} is {found} wide; expected {file.query_dim}"
            )
    directions = as_float32(np.array([condition.direction for condition in file.conditions]), f"{where}: a direction")
    targets = as_float32(np.array([condition.soft_target for condition in file.conditions]), f"{where}: a soft_target")
    if (targets < 0).any():
        raise prior_error(
            "BadConfig", f"{where}: soft_target {int((targets < 0).any(axis=1).argmax())} has a negative entry"
        )
    return Predictor(
        directions, np.array([condition.has_direction for condition in file.conditions]), targets, temperature
    )


def value_warnings(predictor: Predictor) -> list[str]:
    """Warn of values that load but that no fit would give."""
    norms = np.linalg.norm(predictor.directions.astype(np.float64), axis=1)
    sums, found = predictor.soft_targets.sum(axis=1, dtype=np.float64), []

    def warn_of(fault: str, anchors: np.ndarray) -> None:
        if anchors.any():
            found.append(f"{fault} in {count(int(anchors.sum()), 'anchor task')}, first number {anchors.argmax()}.")

    warn_of("The soft_target does not sum to 1", abs(sums - 1) > TOLERANCE)
    warn_of("The direction's norm is not 1", predictor.has_direction & (abs(norms - 1) > TOLERANCE))
    warn_of("The direction is flagged absent but is not zero", ~predictor.has_direction & (norms > 0))
    if predictor.temperature <= 0:
        found.append("The temperature is not above 0, so near anchor tasks count for no more than far ones.")
    if predictor.width == 0:
        found.append("query_dim is 0, so the query cannot matter.")
    return found


def _shortest(values: np.ndarray) -> Any:
    """Convert to lists of doubles that print with few digits, and still read back as these float32 values."""
    exact = values.astype(np.float64)
    shortest = exact.copy()
    with np.errstate(all="ignore"):  # a zero gives NaN, which equals nothing, and so stays as it is
        decades = 10 ** -np.floor(np.log10(abs(exact)))
        for digits in (9, 8, 7, 6):
            scale = decades * 10 ** (digits - 1)
            rounded = np.rint(exact * scale) / scale
            np.copyto(shortest, rounded, where=rounded.astype(np.float32) == values)
    return shortest.tolist()
