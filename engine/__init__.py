"""Anchorscope's engine: everything that the window and the command line compute. It imports no Qt."""

__version__ = "0.2.0"
