"""Anchorscope's window. It computes nothing that the command line would also want."""
