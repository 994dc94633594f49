"""Plots, tables and text views that more than one panel uses."""
