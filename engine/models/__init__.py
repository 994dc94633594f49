"""Devices, finding and loading models, and the child process that holds them."""
