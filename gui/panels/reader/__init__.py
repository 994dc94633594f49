"""This package is the Reader panel."""
