"""The Reader panel."""
