"""Reads the journal of past runs, holds it to its rules, and keeps the runs as columns."""
