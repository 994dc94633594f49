"""This package chooses devices, finds and loads models, and runs the child process that holds them."""
