"""BRIDGE: views that have no presenter yet draw differences through this."""

from engine.core.document import CellInterval

intervals = CellInterval
