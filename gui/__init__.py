"""Anchorscope's window computes nothing that the command line would also want."""
