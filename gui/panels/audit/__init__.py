"""This package is the Audit panel."""
