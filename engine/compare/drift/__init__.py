"""Drift: which layer of a candidate does the damage."""
