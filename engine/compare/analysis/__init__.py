"""This package holds what was found of each candidate, and computes its statistics. It needs no model."""
