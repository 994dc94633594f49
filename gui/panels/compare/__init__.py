"""This package is the Compare panel."""
