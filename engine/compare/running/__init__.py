"""This package runs a comparison: it chooses the rows, loops over them, saves progress and divides the work."""
