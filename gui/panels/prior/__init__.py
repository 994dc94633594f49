"""This package is the Prior panel."""
