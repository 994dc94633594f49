"""A user's gate file holds either hf2q's thresholds or bounds in TOML."""

import tomllib
from pathlib import Path

from engine.compare.gates import GATE_KEYS, Gate
from engine.core.errors import AnchorscopeError, first_line
from engine.core.files import read_text
from engine.core.results import Input
from engine.hf2q import documents, schema

_MAX_GATE_BYTES = 2**20


def read_gate(path: Path) -> Gate:
    text = read_text(path, _MAX_GATE_BYTES)
    source = Input.from_file("gate", path)
    if text.lstrip().startswith("{"):
        return gate_of(documents.read_sound(path, schema.Thresholds).thresholds, source)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # a number of thousands of digits is no TOMLDecodeError
        raise AnchorscopeError(
            f"{path.name} is neither TOML nor hf2q's thresholds: {first_line(error)}", GATE_KEYS
        ) from error
    return Gate.of(table, path.name, source)


def gate_of(bounds: schema.Bounds, source: Input | None = None) -> Gate:
    limits = {
        "row_count": bounds.expected_row_count,
        "trajectory_count": bounds.required_trajectory_count,
        "max_abs": bounds.max_abs,
        "max_row_kl": bounds.max_row_kl_reference_to_native,
        "min_top1_rate": 1.0 if bounds.require_top1_match else 0.0,
        "min_first_divergence": bounds.min_first_divergence_index,
    }
    return Gate(limits, source)
